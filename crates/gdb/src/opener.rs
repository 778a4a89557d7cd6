//! `--gdb`: the process that the shell waits for stays behind, and opens GDB when the checked one asks.

use crate::sys;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// The terminal sends the first two to the program as well.
const TAKEN: u64 = bit(libc::SIGINT)
    | bit(libc::SIGQUIT)
    | bit(libc::SIGTERM)
    | bit(libc::SIGHUP)
    | bit(libc::SIGUSR1)
    | bit(libc::SIGCHLD);

/// For the shell that GDB starts.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn open_gdb(process: u32, prefix: Option<&str>, mask: u64) -> io::Result<Child> {
    let prefix = prefix.map_or(String::new(), |prefix| quoted(&format!("--vgdb-prefix={prefix}")));
    let vakt = quoted(&std::env::current_exe()?.to_string_lossy());
    let mut gdb = Command::new("gdb");
    gdb.args([
        "-q",
        "-iex",
        "set sysroot /",
        "-ex",
        &format!("target remote | exec {vakt} vgdb --pid={process} {prefix}"),
    ]);
    // SAFETY: setting the mask is one system call, which is safe between `fork` and `exec`.
    unsafe { gdb.pre_exec(move || Ok(_ = sys::block_signals(mask))) };
    gdb.spawn()
}

fn has_gdb() -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join("gdb").is_file())
}

/// Returns only in a child, which is to run the program, with the id of the process that opens GDB.
pub fn become_opener(prefix: Option<&str>) -> Result<u32, String> {
    if !has_gdb() {
        return Err("--gdb needs gdb, which is not in PATH".into());
    }
    let (opener, mask) = (std::process::id(), sys::block_signals(TAKEN));
    let Some(child) = sys::fork().map_err(|error| format!("cannot start a process for --gdb: {error}"))? else {
        sys::block_signals(mask);
        return Ok(opener);
    };
    let (mut gdb, mut waiting, mut status) = (None::<Child>, Vec::new(), None);
    loop {
        match sys::take_signal(TAKEN, 200) {
            Some((libc::SIGUSR1, asker)) => waiting.push(asker),
            Some((signal @ (libc::SIGTERM | libc::SIGHUP), _)) if status.is_none() => _ = sys::kill(child, signal),
            _ => {}
        }
        gdb.take_if(|gdb| !matches!(gdb.try_wait(), Ok(None)));
        status = status.or_else(|| sys::reap(child));
        match (&gdb, status) {
            (None, _) if !waiting.is_empty() => {
                let opened = open_gdb(waiting.remove(0), prefix, mask);
                gdb = Some(opened.map_err(|error| format!("cannot run gdb: {error}"))?);
            }
            (None, Some(status)) => sys::end_like(status),
            _ => {}
        }
    }
}
