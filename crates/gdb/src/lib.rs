//! GDB's remote protocol for a checked program, the `vgdb` command that carries it, and `--gdb`.
//!
//! A checked process has no socket until it is asked. `vgdb` listens on a local socket named after the process and
//! knocks with a signal; the process then connects. Each side makes sure that the other is the same user's.

mod opener;
mod packets;
mod rendezvous;
mod session;
mod signals;
mod stub;
mod sys;
pub mod vgdb;

use vakt_engine::debug::MakeDebugger;
use vakt_options::{Options, Vgdb};

/// With `--gdb`, this returns in a child process.
pub fn set_up(options: &mut Options) -> Result<MakeDebugger, String> {
    if options.gdb && options.gdb_opener.is_none() {
        let opener = opener::become_opener(options.vgdb_prefix.as_deref())?;
        options.gdb_opener = Some(opener);
        options.words.push(format!("--gdb-opener={opener}").into());
    }
    rendezvous::mark(options.vgdb != Vgdb::No, options.vgdb_prefix.as_deref())
        .map_err(|error| format!("cannot make the process known to vgdb: {error}"))?;
    Ok(stub::make)
}
