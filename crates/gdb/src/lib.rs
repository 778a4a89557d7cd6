//! GDB's remote protocol for a checked program, the `vgdb` command that carries it, `callgrind_control`,
//! and `--gdb`.
//!
//! A checked process has no socket until it is asked. `vgdb` listens on a local socket named after the process and
//! *knocks*, which is to send the process a signal that only Vakt sees; the process then connects. Each side makes sure that the other is the same user's.

pub mod callgrind_control;
mod opener;
mod packets;
mod rendezvous;
mod session;
mod signals;
mod stub;
mod sys;
mod thread_locals;
pub mod vgdb;

use vakt_engine::debug::MakeDebugger;
use vakt_options::{Options, Tool, Vgdb};

/// With `--gdb`, this returns in a child process.
pub fn set_up(options: &mut Options) -> Result<MakeDebugger, String> {
    if options.gdb && options.gdb_opener.is_none() {
        let opener = opener::become_opener(options.vgdb_prefix.as_deref())?;
        options.gdb_opener = Some(opener);
        options.words.push(format!("--gdb-opener={opener}").into());
    }
    rendezvous::mark(options.vgdb != Vgdb::No, options.vgdb_prefix.as_deref())
        .and_then(|()| if options.tool == Tool::Callgrind { rendezvous::mark_as_callgrind() } else { Ok(()) })
        .map_err(|error| format!("cannot make the process known to vgdb: {error}"))?;
    Ok(stub::make)
}
