//! `--gdb`: the process that the shell waits for stays behind as the *opener*. It starts GDB when the
//! checked one, its child, asks with `SIGUSR1`.

use crate::sys;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// The signals that the opener waits for. The terminal sends the first two to the program as well.
const AWAITED: u64 = bit(libc::SIGINT)
    | bit(libc::SIGQUIT)
    | bit(libc::SIGTERM)
    | bit(libc::SIGHUP)
    | bit(libc::SIGUSR1)
    | bit(libc::SIGCHLD);

/// Python for GDB. After a stop, it selects the frame with the line that the checked process calls its own.
const SELECT_OWN_FRAME: &str = r#"
import os, re

vakt_stops = [None]

def vakt_select_own_frame():
    if not vakt_stops:
        return
    vakt_stops.clear()
    try:
        answer = re.search(r'received: "((?:[0-9a-f]{2})+)"', gdb.execute("maint packet qVakt.OwnLine", to_string=True))
        frame = gdb.newest_frame() if answer else None
        while frame:
            place = frame.find_sal()
            line = place.symtab and "%s:%d" % (os.path.basename(place.symtab.filename), place.line)
            if line == bytes.fromhex(answer[1]).decode():
                frame.select()
                return frame == gdb.newest_frame() or gdb.execute("frame")
            frame = frame.older()
    except gdb.error:
        pass

gdb.events.stop.connect(vakt_stops.append)
gdb.events.before_prompt.connect(vakt_select_own_frame)
"#;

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
        // Without the C library's debug information, GDB would not know its type.
        "-iex",
        "macro define errno (*(int *) &errno)",
        "-iex",
        &format!("python exec({SELECT_OWN_FRAME:?})"),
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
    let (opener, mask) = (std::process::id(), sys::block_signals(AWAITED));
    let Some(child) = sys::fork().map_err(|error| format!("cannot start a process for --gdb: {error}"))? else {
        sys::block_signals(mask);
        return Ok(opener);
    };
    let (mut gdb, mut waiting, mut status) = (None::<Child>, Vec::new(), None);
    loop {
        match sys::take_signal(AWAITED, 200) {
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
