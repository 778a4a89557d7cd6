//! UndefinedBehaviorSanitizer's one-line reports.

use crate::report::{Report, Role, source_place};
use crate::rule::{Rule, add, begin};
use crate::token::Token;
use crate::ubsan_message;
use vakt_finding::{Frame, Kind};

pub const RULES: &[Rule] = &[
    begin(r"(?:Line {n}: Char {n})?: runtime error: ", runtime_error),
    add(
        r"0x[0-9a-f]+: note: (?:object is (?:of|base class subobject at offset \d+ within object of) type '([^']*)')?",
        |report, token| {
            if let Some(operands) = &mut report.finding.operands {
                operands.actual_type = token.string(1);
            }
            report.is_whole = true;
        },
    ),
];

fn runtime_error(report: &mut Report, token: &Token<'_>) {
    let mut message = token.tail();
    let mut place = place(token.lead());
    // An online judge's form has the file last.
    if let Some(line) = token.small_number(1) {
        let file = message.split_once(" (").filter(|(_, file)| !file.starts_with("aka"));
        let file = message.strip_suffix(')').and_then(|text| text.rsplit_once(" (")).or(file);
        let file = file.filter(|(_, file)| file.contains('.'));
        message = file.map_or(message, |(text, _)| text);
        let file = file.and_then(|(_, file)| file.split(')').next()).map(str::to_owned);
        place = Frame { file, line: Some(line), column: token.small_number(2), ..Frame::default() };
    }
    report.finding.tool = Some("UndefinedBehaviorSanitizer".to_owned());
    report.finding.message = Some(message.to_owned());
    report.is_whole = true;
    if !ubsan_message::read(report, message) {
        // Other languages say "runtime error" too.
        match place.column.is_some() && !place.file.as_ref().is_some_and(|file| file.ends_with(".go")) {
            true => report.name(Kind::UndefinedBehavior, "runtime error"),
            false => report.remark(Role::Aside),
        }
    }
    report.culprit.extend(Some(place).filter(|place| *place != Frame::default()));
}

/// Reads the `file:line:column` or `(module+0x12)` at the end of the text before a message.
fn place(lead: &str) -> Frame {
    let word = lead.rsplit([' ', '"']).next().unwrap_or_default();
    if word.starts_with('(') {
        return super::frame::parse(word);
    }
    // A folder's name may hold a space, but then the path has a beginning.
    let is_rest_of_path = word.contains(['/', '\\']) && !word.starts_with(['/', '.']) && !word.contains(":\\");
    let path_start = lead.find(":\\").and_then(|at| at.checked_sub(1)).or(lead.starts_with('/').then_some(0));
    let path = path_start.filter(|_| is_rest_of_path).and_then(|start| lead.get(start..)).unwrap_or(word);
    // Output that lacked its newline often ends in dots.
    let place = source_place(path.rsplit("...").next().unwrap_or(path));
    if place.line.is_some() { place } else { Frame::default() }
}
