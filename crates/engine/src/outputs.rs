//! Opens the log and its kin, on descriptors that the program cannot see.

use crate::descriptors::Hidden;
use std::fs::File;
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::fd::RawFd;
use std::sync::OnceLock;
use vakt_report::Destination;

/// The user's descriptors, as they were at the start: at most the log's, the XML's and standard error.
static KEPT: [OnceLock<(RawFd, Hidden)>; 3] = [const { OnceLock::new() }; 3];

/// Keeps what is open as `current`, under the number by which the user knows it.
pub fn keep(original: RawFd, current: RawFd) -> io::Result<&'static Hidden> {
    if let Some((_, hidden)) = KEPT.iter().filter_map(OnceLock::get).find(|kept| kept.0 == original) {
        return Ok(hidden);
    }
    let hidden = Hidden::duplicate(current)?;
    let free = KEPT.iter().find(|slot| slot.get().is_none()).ok_or(io::Error::from_raw_os_error(libc::EMFILE))?;
    Ok(&free.get_or_init(|| (original, hidden)).1)
}

/// Each kept descriptor's original number and its present one.
pub fn kept() -> Vec<(RawFd, RawFd)> {
    KEPT.iter().filter_map(OnceLock::get).map(|(original, hidden)| (*original, hidden.number())).collect()
}

pub fn open(destination: &Destination) -> io::Result<Box<dyn Write + Send>> {
    Ok(match destination {
        Destination::Descriptor(fd) => match keep(*fd, *fd) {
            Ok(hidden) => Box::new(hidden),
            // A program may be started with no standard error, and must still run.
            Err(_) if *fd == libc::STDERR_FILENO => Box::new(io::sink()),
            Err(error) => return Err(error),
        },
        Destination::File { path, truncate } => {
            let file = File::options().create(true).append(true).open(path)?;
            if *truncate && file.metadata()?.is_file() {
                file.set_len(0)?;
            }
            Box::new(Hidden::new(&file)?)
        }
        Destination::Socket(address) => Box::new(Hidden::new(&TcpStream::connect(address)?)?),
    })
}
