//! Words of Valgrind's that no rule knows. They are kept, as a report's name or as the heading of a stack.

use crate::report::{Report, Role, Section};
use vakt_finding::Kind;

pub fn unknown_headline(report: &mut Report, words: &str) {
    let name = words.split(|c: char| !c.is_ascii_alphabetic() && !" _-'".contains(c)).next().unwrap_or_default();
    report.name(Kind::Other, if name.trim().is_empty() { words } else { name.trim() });
    report.finding.message = Some(words.to_owned());
}

/// Takes words that no rule knows for the heading of a further stack.
pub fn unknown_detail(report: &mut Report, words: &str) {
    if !report.awaits_frames() {
        report.enter_related(words);
    } else if report.role == Role::Unknown && report.section == Section::Stack {
        unknown_headline(report, words);
    }
}
