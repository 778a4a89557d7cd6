//! Massif's monitor commands.

use crate::history::Moment;
use crate::{Massif, profile};
use std::path::Path;
use vakt_engine::Thread;
use vakt_profiling::heap::Clock;
use vakt_profiling::write_on_request;

pub const COMMANDS: &[&str] =
    &["snapshot [FILE]", "detailed_snapshot [FILE]", "all_snapshots [FILE]", vakt_leaks::OWNERS_COMMAND];

const DEFAULT_FILE: &str = "massif.vgdb.out";
const STALE_POINTERS: &str = "A stale pointer in reused memory can make a block look shared or kept. \
    Start the program with --show-owners=yes to rule that out.\n";

impl Massif {
    pub(crate) fn run_command(&self, thread: &Thread, name: &str, words: &[&str]) -> Result<String, String> {
        let path = match (name, words) {
            ("owners", _) if !self.measures_blocks() => {
                return Err("owners needs the heap's blocks, which --pages-as-heap=yes and --heap=no leave out".into());
            }
            ("owners", _) => {
                let caveat = if self.process.options.show_owners { "" } else { STALE_POINTERS };
                return Ok(self.owners.answer(&self.inspector(), words)? + caveat);
            }
            (_, []) => Path::new(DEFAULT_FILE),
            (_, [file]) => Path::new(file),
            (_, [_, extra, ..]) => return Err(format!("{extra:?} is one word too many")),
        };
        let history = &mut *self.history.lock();
        let now = history.present(Clock::elapsed_in_all(thread));
        let moments = match name {
            "all_snapshots" => history.moments_up_to(now),
            "snapshot" => vec![(Moment { sites: None, ..now }, false)],
            _ => vec![(now, false)],
        };
        let timeline = profile::timeline(self, history, &moments);
        write_on_request(path, |out| timeline.write(out), |most| timeline.summary_of_latest(most))
    }
}
