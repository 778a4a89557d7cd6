//! Where reports are written, and the sanitizers' own lines that stand around them in a log that `log_path` asks for.

use crate::arena::lock;
use crate::flags::Sanitizer;
use crate::settings::{flags, settings};
use crate::{descriptors, shadow, sys};
use std::ffi::CString;
use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use vakt_finding::{Finding, Frame, Kind, LeakClass, Op, RequestProblem};
use vakt_report::{Destination, printable};
use vakt_symbols::Registers;

/// The latest report, for the program's hooks.
pub struct Latest {
    sanitizer: Sanitizer,
    pub text: String,
    pub summary: String,
    pub description: Option<CString>,
    pub finding: Option<Box<Finding>>,
    pub registers: Option<Registers>,
    /// The address and size of two things that the report compares.
    pub pair: Option<[[u64; 2]; 2]>,
    redirection: Option<Redirection>,
}

/// What the program has put in the place of `log_path`.
#[derive(Clone)]
pub enum Redirection {
    Descriptor(i32),
    /// What `log_path` takes.
    Path(String),
}

pub static LATEST: Mutex<Latest> = Mutex::new(Latest {
    sanitizer: Sanitizer::Address,
    text: String::new(),
    summary: String::new(),
    description: None,
    finding: None,
    registers: None,
    pair: None,
    redirection: None,
});
static HAS_LOST_OUTPUT: AtomicBool = AtomicBool::new(false);

pub fn begin(sanitizer: Sanitizer, registers: Option<Registers>) {
    let latest = &mut *lock(&LATEST).value;
    (latest.sanitizer, latest.registers, latest.pair) = (sanitizer, registers, None);
    latest.text.clear();
}

pub fn redirect(to: Redirection) {
    if let Redirection::Descriptor(number) = to {
        descriptors::add_log(number);
    }
    lock(&LATEST).value.redirection = Some(to);
}

fn place() -> Redirection {
    lock(&LATEST).value.redirection.clone().unwrap_or_else(|| Redirection::Path(flags().log_path.clone()))
}

pub fn is_redirected() -> bool {
    !matches!(place(), Redirection::Path(path) if path.is_empty())
}

/// The file that `log_path` names for this process.
pub fn log_file() -> Option<PathBuf> {
    let Redirection::Path(prefix) = place() else { return None };
    (!["", "stderr", "stdout"].contains(&&*prefix)).then_some(())?;
    let program = settings().command.first().and_then(|name| Path::new(name).file_name());
    let path = settings().environment.directory.join(prefix);
    let path = path.with_added_extension(program.filter(|_| flags().log_exe_name).unwrap_or_default());
    let mut path = path.with_added_extension(std::process::id().to_string()).into_os_string();
    path.push(&flags().log_suffix);
    Some(path.into())
}

/// Says so, and has the run fail: a job that looks only at the file would otherwise pass.
pub fn lose_output(what: &str, error: &io::Error) {
    sys::say(&printable(&format!("cannot write {what}: {error}")));
    HAS_LOST_OUTPUT.store(true, Relaxed);
}

pub fn status_for_lost_output() -> Option<i32> {
    /// `EX_IOERR`
    const OUTPUT_FAILED: i32 = 74;
    HAS_LOST_OUTPUT.load(Relaxed).then_some(OUTPUT_FAILED)
}

/// Standard error, unless `log_path` or the program says otherwise.
fn write_log(bytes: &[u8]) -> io::Result<usize> {
    let Some(path) = log_file() else {
        return match place() {
            Redirection::Descriptor(number) => sys::write(number, bytes),
            Redirection::Path(name) if name == "stdout" => sys::write(libc::STDOUT_FILENO, bytes),
            Redirection::Path(_) => sys::write(libc::STDERR_FILENO, bytes),
        };
    };
    let written =
        path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| descriptors::append(&path, bytes));
    written.or_else(|error| {
        lose_output(&format!("the log to {}", path.display()), &error);
        sys::write(libc::STDERR_FILENO, bytes)
    })
}

enum Output {
    Log,
    Descriptor(i32),
    File(PathBuf),
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Descriptor(number) => sys::write(*number, bytes),
            Self::File(path) => descriptors::append(path, bytes),
            Self::Log => {
                lock(&LATEST).value.text.push_str(&String::from_utf8_lossy(bytes));
                write_log(bytes)
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn open(destination: &Destination) -> io::Result<Box<dyn Write + Send>> {
    Ok(match destination {
        Destination::Descriptor(libc::STDERR_FILENO) => Box::new(Output::Log),
        Destination::Descriptor(number) => {
            descriptors::add_log(*number);
            Box::new(Output::Descriptor(*number))
        }
        Destination::File { path, truncate } => {
            File::options().create(true).write(true).truncate(*truncate).open(path)?;
            descriptors::add_output(path);
            Box::new(Output::File(path.clone()))
        }
        Destination::Socket(address) => {
            let socket = std::net::TcpStream::connect(address)?;
            descriptors::add_log(socket.as_raw_fd());
            Box::new(socket)
        }
    })
}

/// The sanitizers' name for the kind.
fn description(finding: &Finding) -> &str {
    let signal = finding.signal.as_ref().map(|signal| signal.name.trim_start_matches("SIG"));
    match (finding.kind, finding.request.as_ref().and_then(|request| request.problem)) {
        (Kind::NullDereference | Kind::WildAccess | Kind::FatalSignal, _) => signal.unwrap_or("unknown-crash"),
        (Kind::BadAllocation, Some(RequestProblem::Overflow)) => "calloc-overflow",
        (Kind::BadAllocation, Some(RequestProblem::TooLarge)) => "allocation-size-too-big",
        (Kind::BadAllocation, _) => "invalid-allocation-alignment",
        (Kind::AllocDeallocMismatch, _)
            if finding.release.as_ref().is_some_and(|it| it.allocated_with == it.released_with) =>
        {
            "new-delete-type-mismatch"
        }
        (Kind::StackBufferOverflow, _) => match finding.access.as_ref().and_then(|access| access.address) {
            Some(address) if shadow::reason(address.0) == shadow::FRAME_START => "stack-buffer-underflow",
            Some(address) if [shadow::BEFORE_ALLOCA, shadow::AFTER_ALLOCA].contains(&shadow::reason(address.0)) => {
                "dynamic-stack-buffer-overflow"
            }
            _ => "stack-buffer-overflow",
        },
        (Kind::Other, _) => finding.check.as_deref().unwrap_or("unknown-crash"),
        (kind, _) => kind.name(),
    }
}

fn source_place(frame: &Frame) -> String {
    let numbers: String = frame.line.iter().chain(&frame.column).map(|number| format!(":{number}")).collect();
    let (module, offset) = (frame.module.as_deref().unwrap_or("<unknown module>"), frame.module_offset);
    let in_module = || format!("({module}+{:#x})", offset.map_or(0, |offset| offset.0));
    printable(&frame.file.as_ref().map_or_else(in_module, |file| format!("{file}{numbers}"))).into_owned()
}

fn list(text: &mut String, heading: &str, stack: &[Frame]) {
    *text += heading;
    for (number, frame) in stack.iter().enumerate() {
        let function = frame.function.as_ref().map_or(String::new(), |name| format!("in {} ", printable(name)));
        _ = writeln!(text, "    #{number} {:#x} {function}{}", frame.address.map_or(0, |at| at.0), source_place(frame));
    }
    text.push('\n');
}

/// The sanitizers call the main thread 0.
fn thread_name(thread: Option<&vakt_finding::Thread>) -> String {
    format!("T{}", thread.and_then(|thread| thread.id).unwrap_or(1) - 1)
}

fn address_error(finding: &Finding, what: &str, text: &mut String) {
    let access = finding.access.clone().unwrap_or_default();
    let released = finding.release.as_ref().and_then(|release| release.address);
    let (address, thread) = (access.address.or(released).map_or(0, |at| at.0), thread_name(finding.thread.as_ref()));
    let event = match finding.kind {
        Kind::DoubleFree => "attempting double-free on".to_owned(),
        Kind::BadFree => "attempting free on address which was not malloc()-ed:".to_owned(),
        _ if finding.signal.is_some() && finding.kind != Kind::StackOverflow => format!("{what} on unknown address"),
        _ => format!("{what} on address"),
    };
    _ = writeln!(text, "=={}==ERROR: AddressSanitizer: {event} {address:#014x} in thread {thread}", std::process::id());
    if let Some((op, size)) = access.op.zip(access.size) {
        let op = if op == Op::Write { "WRITE" } else { "READ" };
        _ = writeln!(text, "{op} of size {size} at {address:#014x} thread {thread}");
    }
    list(text, "", &finding.stack);
    let allocated = if finding.freed.is_empty() { "allocated" } else { "previously allocated" };
    let events =
        [("freed", &finding.freed, &finding.freed_thread), (allocated, &finding.allocated, &finding.allocated_thread)];
    for (verb, stack, thread) in events.into_iter().filter(|(_, stack, _)| !stack.is_empty()) {
        list(text, &format!("{verb} by thread {} here:\n", thread_name(thread.as_ref())), stack);
    }
}

/// The lines before and after a finding. They are written only where a program is likely to read them.
pub fn surround(finding: &Finding) -> [String; 2] {
    let sanitizer = lock(&LATEST).value.sanitizer;
    let place = finding.place().cloned().unwrap_or_default();
    let what = match (sanitizer, &finding.overlap) {
        (Sanitizer::Undefined, _) => "undefined-behavior".to_owned(),
        (Sanitizer::Thread, _) if finding.kind == Kind::DataRace => "data race".to_owned(),
        (Sanitizer::Thread, _) if finding.kind == Kind::LockOrder => "lock-order-inversion".to_owned(),
        (_, Some(overlap)) => format!("{}-param-overlap", overlap.function.as_deref().unwrap_or_default()),
        _ => description(finding).to_owned(),
    };
    let function = place.function.as_ref().map_or(String::new(), |name| format!(" in {}", printable(name)));
    let mut summary = format!("SUMMARY: {}: {what} {}{function}", sanitizer.name(), source_place(&place));
    let mut text = String::new();
    if let Some(leak) = &finding.leak {
        _ = writeln!(text, "=={}==ERROR: LeakSanitizer: detected memory leaks\n", std::process::id());
        let heading =
            |how, bytes, blocks| format!("{how} leak of {bytes} byte(s) in {blocks} object(s) allocated from:\n");
        let (bytes, blocks) = (leak.bytes.unwrap_or(0), leak.blocks.unwrap_or(0));
        let how = if leak.class == LeakClass::Indirect { "Indirect" } else { "Direct" };
        list(&mut text, &heading(how, bytes, blocks), &finding.stack);
        leak.owned.iter().for_each(|it| list(&mut text, &heading("Indirect", it.bytes, it.blocks), &it.stack));
        summary = format!("SUMMARY: AddressSanitizer: {bytes} byte(s) leaked in {blocks} allocation(s).");
    } else if sanitizer == Sanitizer::Thread {
        list(&mut text, &format!("WARNING: ThreadSanitizer: {what} (pid={})\n", std::process::id()), &finding.stack);
    } else if sanitizer == Sanitizer::Undefined {
        let message = printable(finding.message.as_deref().unwrap_or(&finding.summary));
        list(&mut text, &format!("{}: runtime error: {message}\n", source_place(&place)), &finding.stack);
    } else {
        // The crash that a check foresaw.
        if let Some(message) = finding.message.as_ref().filter(|_| finding.signal.is_some()) {
            _ = writeln!(text, "{}: runtime error: {}", source_place(&place), printable(message));
        }
        address_error(finding, &what, &mut text);
    }

    let is_wanted = is_redirected();
    let closing = if flags().print_summary { format!("{summary}\n") } else { String::new() };
    let latest = &mut *lock(&LATEST).value;
    (latest.summary, latest.description) = (summary, CString::new(what).ok());
    latest.finding = Some(Box::new(finding.clone()));
    if is_wanted { [text, closing] } else { Default::default() }
}
