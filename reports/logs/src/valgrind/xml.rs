//! The elements of Valgrind's XML. They are read one by one, so a file that is cut short or ill-formed still reads.

use super::death::die;
use super::unknown::unknown_detail;
use crate::clean::decode_entities;
use crate::report::{Report, Role, Section, thread};
use crate::rule::{Action, Rule, add, begin};
use crate::token::Token;
use vakt_finding::Frame;

/// An opening tag must not follow a name, or `std::vector<frame>` would be one.
pub const RULES: &[Rule] = &[
    Rule::new(Action::BeginUnless(|_| false), r"(?:^|\B)<(error|fatal_signal)>", |report, token| {
        report.is_xml = true;
        report.role = if token.text(1) == "error" { Role::Unknown } else { Role::Death };
    }),
    // Its thread and its stack are not those of the error before it.
    begin(r"(?:^|\B)<clientmsg>", |report, _| report.role = Role::Aside),
    add("</(?:error|fatal_signal)>", |report, _| {
        report.is_whole = true;
        report.is_closed = report.role == Role::Death;
        report.enter(Section::Skip);
    }),
    add(r"<kind>(\w+)</kind>", |report, token| report.finding.check = token.string(1)),
    add(r"<tid>{n}</tid>", |report, token| report.finding.thread = thread(token.number(1), 1)),
    add(r"(?:^|\B)<(?:what|auxwhat|text)>", |report, token| {
        if report.is_xml && !token.tail().is_empty() {
            unknown_detail(report, &decode_entities(token.tail()));
        }
    }),
    add("</(?:what|auxwhat|text|event)>", |_, _| {}),
    add(r"<signame>(\w+)</signame>", |report, token| die(report, token.text(1), None)),
    add("<siaddr>{x}</siaddr>", |report, token| report.address = token.address(1)),
    add("<ip>{x}</ip>", |report, token| {
        if report.is_xml {
            report.push_frame(Frame { address: token.address(1), ..Frame::default() }, false);
        }
    }),
    add("</stack>", |report, _| report.enter(Section::Skip)),
    add("<(obj|fn|dir|file|line)>([^<]*)</(?:obj|fn|dir|file|line)>", frame_field),
];

fn frame_field(report: &mut Report, token: &Token<'_>) {
    let is_xml = report.is_xml;
    let Some(frame) = report.frames().filter(|_| is_xml).and_then(|frames| frames.last_mut()) else { return };
    let text = decode_entities(token.text(2));
    match token.text(1) {
        "obj" => frame.module = Some(text),
        "fn" => frame.function = Some(text),
        "dir" => frame.file = Some(text + "/"),
        "file" if text.starts_with('/') => frame.file = Some(text),
        "file" => frame.file = Some(frame.file.take().filter(|dir| dir.ends_with('/')).unwrap_or_default() + &text),
        _ => frame.line = token.small_number(2),
    }
}
