//! Where the log, the JSON and the XML go. Each record is one write, and processes take turns, so that they can
//! share a file, a pipe or a socket.

use crate::Error;
use crate::ledger::{Flag, Ledger};
use crate::text::printable;
use std::fmt;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use vakt_options::{FilePattern, Options};

/// A place that the caller is asked to open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// One that was open at the start; 2 is standard error.
    Descriptor(i32),
    /// Create it if need be, and always append.
    File {
        path: PathBuf,
        truncate: bool,
    },
    Socket(SocketAddr),
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Descriptor(2) => f.write_str("standard error"),
            Self::Descriptor(number) => write!(f, "descriptor {number}"),
            Self::File { path, .. } => f.write_str(&printable(&path.to_string_lossy())),
            Self::Socket(address) => address.fmt(f),
        }
    }
}

/// Opens an unbuffered output, out of the program's sight. It is called at the start, after `fork` for a file whose
/// name has `%p`, and for standard error when a write to the log has failed.
pub type Open = Box<dyn FnMut(&Destination) -> io::Result<Box<dyn Write + Send>> + Send>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stream {
    Log,
    Json,
    Xml,
}

impl Stream {
    pub const ALL: [Self; 3] = [Self::Log, Self::Json, Self::Xml];

    fn name(self) -> &'static str {
        ["the log", "the findings", "the XML"][self as usize]
    }

    fn file(self, options: &Options) -> Option<&FilePattern> {
        [&options.log_file, &options.json_file, &options.xml_file][self as usize].as_ref()
    }

    fn destination(self, options: &Options, pid: u32, truncate: bool) -> Option<Destination> {
        // Opened anew, a stream that leads to a file would be emptied, and then written at two positions.
        let file = self.file(options).map(|file| match file.expand(pid) {
            path if path.as_os_str() == "/dev/stdout" => Destination::Descriptor(1),
            path if path.as_os_str() == "/dev/stderr" => Destination::Descriptor(2),
            path => Destination::File { path, truncate },
        });
        match self {
            Self::Log => {
                let descriptor = Some(options.log_fd.unwrap_or(2)).filter(|&number| number >= 0);
                file.or(options.log_socket.map(Destination::Socket)).or(descriptor.map(Destination::Descriptor))
            }
            Self::Json => file,
            Self::Xml if options.xml => {
                file.or(options.xml_socket.map(Destination::Socket)).or(options.xml_fd.map(Destination::Descriptor))
            }
            Self::Xml => None,
        }
    }
}

struct Output {
    destination: Destination,
    writer: Box<dyn Write + Send>,
    has_failed: bool,
}

pub(super) struct Outputs {
    open: Open,
    options: Arc<Options>,
    ledger: Option<Ledger>,
    streams: [Option<Output>; 3],
    /// For each stream, the process whose id stands for `%p` in its file's name.
    pub files_of: [u32; 3],
    /// `--child-silent-after-fork` applies: only the JSON is written.
    pub is_silent: bool,
    /// What has been said of output that was lost.
    pub losses: Vec<String>,
}

impl Outputs {
    pub fn new(open: Open, options: Arc<Options>, ledger: Option<Ledger>) -> Self {
        let streams = [None, None, None];
        Self { open, options, ledger, streams, files_of: [0; 3], is_silent: false, losses: Vec::new() }
    }

    /// If this fails, what was open stays so.
    pub fn open(&mut self, stream: Stream, pid: u32, truncate: bool) -> Result<(), Error> {
        let truncate = truncate && stream != Stream::Json;
        if let Some(destination) = stream.destination(&self.options, pid, truncate) {
            match (self.open)(&destination) {
                Ok(writer) => self.streams[stream as usize] = Some(Output { destination, writer, has_failed: false }),
                // A program may be started with its standard error closed, and must still run.
                Err(_) if destination == Destination::Descriptor(2) && self.options.log_fd.is_none() => {}
                Err(error) => return Err(Error(format!("cannot write {} to {destination}: {error}", stream.name()))),
            }
        }
        self.files_of[stream as usize] = pid;
        Ok(())
    }

    pub fn close(&mut self, stream: Stream) {
        self.streams[stream as usize] = None;
    }

    /// Whether each process has a file of its own.
    pub fn is_per_process(&self, stream: Stream) -> bool {
        stream.file(&self.options).is_some_and(FilePattern::has_pid)
    }

    pub fn is_open(&self, stream: Stream) -> bool {
        self.streams[stream as usize].is_some()
    }

    /// Says whether the stream took the record. An XML document that has ended takes none.
    pub fn write(&mut self, stream: Stream, record: &str) -> bool {
        let _turn = self.ledger.filter(|_| self.is_open(stream)).map(Ledger::turn_to_write);
        self.write_in_turn(stream, record)
    }

    /// Writes the document's last record.
    pub fn end_xml(&mut self, record: &str) {
        let _turn = self.ledger.map(Ledger::turn_to_write);
        self.write_in_turn(Stream::Xml, record);
        self.shared_xml().inspect(|ledger| ledger.set(Flag::XmlEnded, true));
        self.close(Stream::Xml);
    }

    fn shared_xml(&self) -> Option<Ledger> {
        self.ledger.filter(|_| !self.is_per_process(Stream::Xml))
    }

    fn write_in_turn(&mut self, stream: Stream, record: &str) -> bool {
        let has_ended = stream == Stream::Xml && self.shared_xml().is_some_and(|ledger| ledger.is(Flag::XmlEnded));
        let is_wanted = !has_ended && (!self.is_silent || stream == Stream::Json);
        let Some(output) = self.streams[stream as usize].as_mut().filter(|_| is_wanted) else { return false };
        // A failed write may have left half a line, which must not spoil this one.
        let record = if output.has_failed { &format!("\n{record}") } else { record };
        let result = output.writer.write_all(record.as_bytes()).and_then(|()| output.writer.flush());
        let failed_before = std::mem::replace(&mut output.has_failed, result.is_err());
        if let Err(error) = result
            && !failed_before
        {
            let complaint = format!("cannot write {} to {}: {error}", stream.name(), output.destination);
            self.lose(&complaint);
        }
        true
    }

    /// Makes the run fail, and says why.
    pub fn lose(&mut self, complaint: &str) {
        let is_news = !self.losses.iter().any(|earlier| earlier == complaint);
        self.ledger.inspect(|ledger| ledger.set(Flag::OutputLost, true));
        if is_news {
            self.losses.push(complaint.to_owned());
            self.complain(complaint);
        }
    }

    /// On standard error, where it is seen even if the log is what failed.
    pub fn complain(&mut self, complaint: &str) {
        // If this fails too, there is nobody left to tell.
        _ = (self.open)(&Destination::Descriptor(2))
            .and_then(|mut error| error.write_all(format!("vakt: {complaint}\n").as_bytes()));
    }
}
