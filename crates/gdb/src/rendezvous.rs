//! How `vgdb` and a checked process find each other.

use crate::sys;
use std::ffi::CString;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use vakt_engine::Hidden;

const MARK: &str = "vakt-vgdb:";
const CALLGRIND_MARK: &str = "vakt-callgrind";

fn address(process: u32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("vakt-vgdb-{}-{process}", sys::user()))
}

fn prefix_mark(prefix: &str) -> String {
    let mut hasher = DefaultHasher::new();
    prefix.hash(&mut hasher);
    format!("{MARK}{:016x}", hasher.finish())
}

/// A process that wants no `vgdb`, or only one with a prefix, says so in the name of a descriptor. Others need none.
pub fn mark(is_open: bool, prefix: Option<&str>) -> io::Result<()> {
    let Some(name) = (if is_open { prefix.map(prefix_mark) } else { Some(format!("{MARK}off")) }) else {
        return Ok(());
    };
    add_mark(&name)
}

/// Its command line is the program's, so `callgrind_control` has nothing else to go by.
pub fn mark_as_callgrind() -> io::Result<()> {
    add_mark(CALLGRIND_MARK)
}

fn add_mark(name: &str) -> io::Result<()> {
    Hidden::new(&sys::empty_file_named(&CString::new(name)?)?).map(std::mem::forget)
}

fn mark_starting_with(process: u32, start: &str) -> Option<String> {
    fs::read_dir(format!("/proc/{process}/fd")).ok()?.flatten().find_map(|entry| {
        let target = fs::read_link(entry.path()).ok()?;
        let name = target.to_str()?.strip_prefix("/memfd:")?.split(' ').next()?;
        name.starts_with(start).then(|| name.to_owned())
    })
}

pub fn runs_callgrind(process: u32) -> bool {
    mark_starting_with(process, CALLGRIND_MARK).is_some()
}

/// From the checked process: the connection to a `vgdb` of the same user's that is waiting for it.
pub fn connect() -> Option<Hidden> {
    let stream = UnixStream::connect_addr(&address(std::process::id()).ok()?).ok()?;
    sys::peer(&stream).filter(|&(_, user)| user == sys::user())?;
    Hidden::new(&stream).ok()
}

/// Whether it is a process of the user's that runs a program under Vakt, and answers to this prefix.
pub fn is_checked(process: u32, prefix: Option<&str>) -> bool {
    let path = |name: &str| format!("/proc/{process}/{name}");
    let identity = |path: &str| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let is_vakt = || {
        let is_named =
            fs::read_link(path("exe")).is_ok_and(|exe| exe.ends_with("vakt") || exe.ends_with("vakt (deleted)"));
        is_named || identity(&path("exe")).is_some_and(|exe| Some(exe) == identity("/proc/self/exe"))
    };
    // The knock would end a process in which the engine has not started.
    let has_engine = || {
        let status = fs::read_to_string(path("status")).unwrap_or_default();
        let caught = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigCgt:")?.trim(), 16).ok());
        caught.is_some_and(|caught| caught & 1 << (libc::SIGTRAP - 1) != 0)
    };
    let is_own = fs::metadata(path("")).is_ok_and(|folder| folder.uid() == sys::user());
    is_own && is_vakt() && has_engine() && mark_starting_with(process, MARK) == prefix.map(prefix_mark)
}

pub fn checked_processes(prefix: Option<&str>) -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    numbers.filter(|&process| is_checked(process, prefix)).collect()
}

pub fn command_line(process: u32) -> Vec<String> {
    let words = fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&words).split_terminator('\0').map(str::to_owned).collect()
}

pub fn knock(process: u32) -> io::Result<()> {
    sys::queue_signal(process, &vakt_engine::debug::KNOCK)
}

/// From `vgdb`: knocks until the process connects. The listener keeps a second `vgdb` away for as long as it lives.
pub fn call(process: u32, prefix: Option<&str>, seconds: u64) -> Result<(UnixStream, UnixListener), String> {
    const PAUSE: i32 = 500;
    let listener = address(process).and_then(|address| UnixListener::bind_addr(&address));
    let listener = listener.map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => format!("another vgdb is connected to process {process}"),
        _ => format!("cannot make a socket: {error}"),
    })?;
    let started = std::time::Instant::now();
    while started.elapsed().as_secs() < seconds {
        if !is_checked(process, prefix) || knock(process).is_err() {
            return Err(format!("process {process} has ended"));
        }
        if sys::is_readable(std::os::fd::AsRawFd::as_raw_fd(&listener), PAUSE)
            && let Ok((stream, _)) = listener.accept()
            && sys::peer(&stream) == Some((process, sys::user()))
        {
            return Ok((stream, listener));
        }
    }
    Err(format!("process {process} did not answer within {seconds} seconds"))
}
