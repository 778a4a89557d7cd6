//! `vakt explain`: another tool's log in, explanations out, as the log arrives.

use super::binary::Binary;
use super::{current_folder, ignore_closed_pipe, stdout_has_colour, warn};
use clap::{ArgMatches, Command, arg, value_parser};
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use vakt_finding::Twins;
use vakt_logs::{Event, Reader};
use vakt_report::{Explainer, Style};

const CHUNK: usize = 256 << 10;
const TICK: Duration = Duration::from_secs(1);

pub fn command() -> Command {
    Command::new("vakt explain")
        .about("Explains the reports in the log of a sanitizer, Valgrind, a kernel or another checker")
        .arg(arg!([FILE] "The log [default: standard input]").value_parser(value_parser!(PathBuf)))
        .arg(arg!(--json "Print each finding as a line of JSON"))
        .arg(
            arg!(--binary <PATH> "Take names, lines and types from this program, library or kernel")
                .value_parser(value_parser!(PathBuf)),
        )
        .arg(super::source_map_argument())
        .arg(arg!(-v --verbose "Add every stack whole, with its addresses"))
}

enum Failure {
    Input(io::Error),
    Output(io::Error),
}

pub fn run(matches: &ArgMatches) -> Result<u8, String> {
    let binary = matches.get_one::<PathBuf>("binary").map(|path| Binary::open(path)).transpose()?;
    let path = matches.get_one::<PathBuf>("FILE").filter(|path| path.as_os_str() != "-");
    let name = path.map_or_else(|| "standard input".to_owned(), |path| path.display().to_string());
    let cannot_read = |error| format!("cannot read {name}: {error}");
    let input: Box<dyn Read + Send> = match path {
        Some(path) => Box::new(File::open(path).map_err(cannot_read)?),
        None => Box::new(io::stdin()),
    };
    if path.is_none() && io::stdin().is_terminal() {
        warn("paste the log, then press Ctrl-D on a line of its own");
    }
    let (colour, verbose) = (stdout_has_colour(), matches.get_flag("verbose"));
    let mut printer = Printer {
        explainer: Explainer::new(Style {
            colour,
            verbose,
            from_log: true,
            folder: current_folder(),
            source_map: super::source_map(matches),
        }),
        binary,
        json: matches.get_flag("json"),
        name: &name,
        findings: 0,
        twins: Twins::default(),
    };
    match follow(&chunks(input), &mut printer) {
        Ok(()) if printer.findings == 0 => {
            warn(format!("{name} holds no report from a sanitizer, Valgrind or KASAN"));
            // `vakt report` takes an empty file for a job that never ran.
            if printer.json {
                ignore_closed_pipe(writeln!(io::stdout(), "{}", vakt_formats::Merged::default().opening_record()))
                    .map_err(|error| format!("cannot write the findings: {error}"))?;
            }
        }
        Ok(()) => printer.binary.iter().filter_map(Binary::complaint).for_each(warn),
        Err(Failure::Input(error)) => return Err(cannot_read(error)),
        Err(Failure::Output(error)) => {
            ignore_closed_pipe(Err(error)).map_err(|error| format!("cannot write the findings: {error}"))?;
        }
    }
    Ok(0)
}

/// Reads on a thread of its own, so that waiting for a quiet program holds back no finished report.
fn chunks(mut input: Box<dyn Read + Send>) -> Receiver<io::Result<Vec<u8>>> {
    let (sender, receiver) = mpsc::sync_channel(4);
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK];
        loop {
            let chunk = match input.read(&mut buffer) {
                Ok(0) => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.map(|length| buffer[..length].to_vec()),
            };
            if sender.send(chunk).is_err() {
                return;
            }
        }
    });
    receiver
}

fn follow(chunks: &Receiver<io::Result<Vec<u8>>>, printer: &mut Printer<'_>) -> Result<(), Failure> {
    let mut reader = Reader::default();
    // Only time spent waiting counts, so a log that is all there reads the same on a slow machine.
    let mut waited = Duration::ZERO;
    let end = loop {
        let start = Instant::now();
        let chunk = chunks.recv_timeout(TICK.saturating_sub(waited));
        waited += start.elapsed();
        match chunk {
            Ok(Ok(bytes)) => printer.print(reader.feed(&bytes))?,
            Ok(Err(error)) => break Err(Failure::Input(error)),
            Err(RecvTimeoutError::Disconnected) => break Ok(()),
            Err(RecvTimeoutError::Timeout) => {}
        }
        if waited >= TICK {
            waited = Duration::ZERO;
            printer.print(reader.tick())?;
        }
    };
    printer.print(reader.finish()).and(end)
}

struct Printer<'a> {
    explainer: Explainer,
    binary: Option<Binary>,
    json: bool,
    name: &'a str,
    findings: u64,
    twins: Twins,
}

impl Printer<'_> {
    fn print(&mut self, events: Vec<Event>) -> Result<(), Failure> {
        let mut out = BufWriter::new(io::stdout().lock());
        events
            .into_iter()
            .try_for_each(|event| self.print_one(event, &mut out))
            .and_then(|()| out.flush())
            .map_err(Failure::Output)
    }

    fn print_one(&mut self, event: Event, out: &mut impl Write) -> io::Result<()> {
        let mut finding = match event {
            Event::Finding(finding) => *finding,
            Event::Notice(notice) => return out.flush().map(|()| warn(format!("{}: {notice}", self.name))),
        };
        super::binary::demangle_names(&mut finding);
        if let Some(binary) = &mut self.binary {
            binary.enrich(&mut finding, &mut self.explainer);
        }
        self.findings += 1;
        if self.json {
            finding.fingerprint = Some(self.twins.fingerprint(&finding));
            self.explainer.complete(&mut finding);
            writeln!(out, "{}", finding.to_json())
        } else {
            write!(out, "{}{}", if self.findings > 1 { "\n" } else { "" }, self.explainer.render(&finding))
        }
    }
}
