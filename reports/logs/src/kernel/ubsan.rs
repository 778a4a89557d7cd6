//! The kernels' UBSan: a headline with the place, then the message, then the stack.

use super::frames::drop_checker;
use crate::report::{Report, Section, source_place};
use crate::rule::{Rule, add, begin};
use crate::token::Token;
use crate::ubsan_message;
use vakt_finding::{Frame, Kind};

pub const TOOL: &str = "UBSAN";

pub const RULES: &[Rule] = &[
    begin(r#"(?:UBSAN: (Undefined behaviour|[a-z-]+)|UBSan: Undefined Behavior) in ([^\s,"]+)(,)?"#, headline),
    add(
        r"index -?\d+ is out of range|shift exponent -?\d|left shift of|(-?\d+ [-+*] -?\d+ cannot be represented)|negation of -?\d|division (?:by zero|of -?\d)|load of value|(?:load of|store to|member access within) (?:null pointer|misaligned address|address)",
        |report, token| {
            if report.is_from(TOOL) && report.finding.message.is_none() {
                let lead = if token.text(1).is_empty() { "" } else { "signed integer overflow: " };
                message(report, &format!("{lead}{}", token.sentence()));
            }
        },
    ),
];

/// Linux's names for checks, where the message is missing, and the names that `-fsanitize=` takes.
const CHECKS: &[(&str, &str)] = &[
    ("array-index-out-of-bounds", "bounds"),
    ("shift-out-of-bounds", "shift"),
    ("signed-integer-overflow", "signed-integer-overflow"),
    ("negation-overflow", "signed-integer-overflow"),
    ("misaligned-access", "alignment"),
    ("alignment-assumption", "alignment"),
    ("object-size-mismatch", "object-size"),
    ("unreachable", "unreachable"),
    ("implicit-conversion", "implicit-conversion"),
];

fn headline(report: &mut Report, token: &Token<'_>) {
    let title = token.text(1);
    report
        .name(if title == "null-ptr-deref" { Kind::NullDereference } else { Kind::UndefinedBehavior }, token.phrase());
    report.finding.check = CHECKS.iter().find(|check| check.0 == title).map(|check| check.1.to_owned());
    report.finding.tool = Some(TOOL.to_owned());
    report.culprit = vec![source_place(token.text(2))];
    // NetBSD's message follows on the line, and its frames have no heading.
    match token.text(3).is_empty() {
        true => report.enter(Section::Skip),
        false if !token.tail().is_empty() => message(report, token.tail()),
        false => {}
    }
}

fn message(report: &mut Report, text: &str) {
    report.finding.message = Some(text.to_owned());
    ubsan_message::read(report, text);
}

/// Gives the headline's place to the function that made the check.
pub fn place_on_stack(report: &mut Report) {
    let Some(place) = report.culprit.pop() else { return };
    let stack = &mut report.finding.stack;
    drop_checker(stack);
    let is_place = |frame: &Frame| frame.line == place.line && frame.file_name() == place.file_name();
    stack.drain(..stack.iter().position(is_place).unwrap_or(0));
    match stack.first_mut() {
        Some(frame) => (frame.file, frame.line, frame.column) = (place.file, place.line, place.column),
        None => stack.push(place),
    }
}
