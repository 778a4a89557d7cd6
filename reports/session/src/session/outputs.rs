//! Where the log, the JSON and the XML go. Each record is one write, so that processes can share a file.

use crate::Error;
use crate::text::printable;
use std::fmt;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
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

    pub fn file(self, options: &Options) -> Option<&FilePattern> {
        [&options.log_file, &options.json_file, &options.xml_file][self as usize].as_ref()
    }

    fn destination(self, options: &Options, pid: u32, truncate: bool) -> Option<Destination> {
        let file = self.file(options).map(|file| Destination::File { path: file.expand(pid), truncate });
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
    streams: [Option<Output>; 3],
    /// Something that belonged in the findings file was not written.
    pub lost_findings: bool,
}

impl Outputs {
    pub fn new(open: Open) -> Self {
        Self { open, streams: [None, None, None], lost_findings: false }
    }

    pub fn open(&mut self, stream: Stream, options: &Options, pid: u32, truncate: bool) -> Result<(), Error> {
        self.close(stream);
        let Some(destination) = stream.destination(options, pid, truncate) else { return Ok(()) };
        match (self.open)(&destination) {
            Ok(writer) => self.streams[stream as usize] = Some(Output { destination, writer, has_failed: false }),
            // A program may be started with its standard error closed, and must still run.
            Err(_) if destination == Destination::Descriptor(2) && options.log_fd.is_none() => {}
            Err(error) => return Err(Error(format!("cannot write {} to {destination}: {error}", stream.name()))),
        }
        Ok(())
    }

    pub fn close(&mut self, stream: Stream) {
        self.streams[stream as usize] = None;
    }

    pub fn is_open(&self, stream: Stream) -> bool {
        self.streams[stream as usize].is_some()
    }

    pub fn write(&mut self, stream: Stream, record: &str) {
        let Some(output) = &mut self.streams[stream as usize] else { return };
        // A failed write may have left half a line, which must not spoil this one.
        let record = if output.has_failed { &format!("\n{record}") } else { record };
        let result = output.writer.write_all(record.as_bytes()).and_then(|()| output.writer.flush());
        self.lost_findings |= stream == Stream::Json && result.is_err();
        let failed_before = std::mem::replace(&mut output.has_failed, result.is_err());
        if let Err(error) = result
            && !failed_before
        {
            let complaint = format!("cannot write {} to {}: {error}", stream.name(), output.destination);
            self.complain(&complaint);
        }
    }

    /// Says that output was lost, on standard error, where it is seen even if the log is what failed.
    pub fn complain(&mut self, complaint: &str) {
        // If this fails too, there is nobody left to tell.
        _ = (self.open)(&Destination::Descriptor(2))
            .and_then(|mut error| error.write_all(format!("vakt: {complaint}\n").as_bytes()));
    }
}
