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
    Hidden::new(&sys::empty_file_named(&CString::new(name)?)?).map(std::mem::forget)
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
    let own_mark = || {
        fs::read_dir(path("fd")).ok()?.flatten().find_map(|entry| {
            let target = fs::read_link(entry.path()).ok()?;
            let name = target.to_str()?.strip_prefix("/memfd:")?.split(' ').next()?;
            name.starts_with(MARK).then(|| name.to_owned())
        })
    };
    let is_own = fs::metadata(path("")).is_ok_and(|folder| folder.uid() == sys::user());
    is_own && is_vakt() && has_engine() && own_mark() == prefix.map(prefix_mark)
}

pub fn checked_processes(prefix: Option<&str>) -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    numbers.filter(|&process| is_checked(process, prefix)).collect()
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
