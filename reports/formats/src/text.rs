//! The explainer's reports, one after another.

use crate::Merged;
use std::io::{self, Write};
use vakt_explain::Explainer;
use vakt_explain::text::printable;

pub fn write(merged: &Merged, explainer: &mut Explainer, out: &mut dyn Write) -> io::Result<()> {
    for entry in merged.entries() {
        writeln!(out, "{}", explainer.render(&entry.finding))?;
        let file = printable(&entry.first_file);
        match entry.times_seen() {
            1 => writeln!(out, "  seen once, in {file}\n")?,
            times => writeln!(out, "  seen {times} times, first in {file}\n")?,
        }
    }
    merged.caveats().iter().try_for_each(|line| writeln!(out, "{line}"))?;
    writeln!(out, "{}", merged.tally())
}
