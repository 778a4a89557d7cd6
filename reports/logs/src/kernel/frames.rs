//! Linux's stack frames, and the checkers' own functions among them.

use super::kasan::describe;
use crate::report::{Report, Section, source_place};
use crate::rule::{Rule, add};
use crate::token::Token;
use vakt_finding::{Finding, Frame, Storage};

pub const RULES: &[Rule] = &[
    add("Call [Tt]race:", |report, _| {
        if matches!(report.section, Section::Stack | Section::Culprit) && report.next_frame == 0 {
            report.finding.stack.clear();
        }
        report.enter(Section::Stack);
        report.next_frame = 1;
    }),
    add(r"(\? )?([A-Za-z_][\w.$]*)([+-])(0x[0-9a-f]+)/0x[0-9a-f]+(?: \[([\w-]+)(?: [0-9a-f]+)?\])?", symbol),
    add(r"(\? )?([A-Za-z_]\w*) ([\w./-]+:\d+) \[inline\]", |report, token| {
        push(report, token, Frame { inlined: true, ..source_place(token.text(3)) });
    }),
    add(r"(\? )?([A-Za-z_][\w.]*) \(([\w./-]+\.[chS]:\d+)", |report, token| {
        // Among frames of another form, or after other words, this is somebody else's output.
        let is_in_form = match first_frames(report) {
            [] => report.section == Section::Culprit || !token.lead().trim_end().ends_with(char::is_alphabetic),
            frames => frames.iter().all(|frame| frame.function_offset.is_none() && !frame.inlined),
        };
        if is_in_form {
            push(report, token, source_place(token.text(3)));
        }
    }),
    add(r"\b(0x[0-9a-f]{8,16})\b", |report, token| {
        let stands_alone = token.lead().chars().next_back().is_none_or(char::is_whitespace);
        let (has_headline, follows_heading) = (report.finding.tool.is_some(), report.next_frame == 1);
        let is_in_form = match first_frames(report) {
            [] => report.section == Section::Culprit || !has_headline || (report.is_from("KASAN") && follows_heading),
            frames => frames.iter().all(|frame| frame.function.is_none()),
        };
        if stands_alone && is_in_form {
            report.push_frame(Frame { address: token.address(1), ..Frame::default() }, false);
        }
    }),
];

/// Beginnings of the names of the functions that check accesses and record or print stacks.
const CHECKER: &[&str] = &[
    "kasan_save_",
    "kasan_set_",
    "kasan_report",
    "kasan_record_",
    "kasan_slab_",
    "kasan_kmalloc",
    "kasan_check_",
    "__kasan_",
    "____kasan_",
    "__asan_",
    "__hwasan_",
    "kmsan_",
    "__msan_",
    "__ubsan_",
    "ubsan_",
    "poison_slab_object",
    "poison_kmalloc_redzone",
    "unpoison_slab_object",
    "save_stack",
    "set_track",
    "stack_trace_save",
    "dump_stack",
    "__dump_stack",
    "dump_backtrace",
    "show_stack",
    "print_report",
    "print_address_description",
];

/// The frames that show in which form this report writes them.
fn first_frames(report: &Report) -> &[Frame] {
    let is_only_a_place = |frame: &Frame| frame.function.is_none() && frame.address.is_none();
    if report.culprit.iter().all(is_only_a_place) { &report.finding.stack } else { &report.culprit }
}

/// Reads `name+0x1e/0x30`, which is a function or a variable.
fn symbol(report: &mut Report, token: &Token<'_>) {
    if report.section == Section::Variable {
        let object = describe(report, Storage::Global);
        object.name = token.string(2);
        object.offset = token.signed(4).map(|offset| if token.text(3) == "-" { -offset } else { offset });
        return;
    }
    let place = source_place(token.tail().trim_start_matches('(').split([' ', ')']).next().unwrap_or_default());
    let place = if place.line.is_some() { place } else { Frame::default() };
    let linkage_name = token.string(2).filter(|name| name.contains('.'));
    push(report, token, Frame { module: token.string(5), linkage_name, function_offset: token.address(4), ..place });
}

fn push(report: &mut Report, token: &Token<'_>, frame: Frame) {
    // The unwinder marks its guesses.
    if token.text(1).is_empty() {
        let function = token.text(2).split('.').next().map(str::to_owned);
        report.push_frame(Frame { function, ..frame }, false);
    }
}

pub fn drop_checker(stack: &mut Vec<Frame>) {
    let is_checker =
        |frame: &Frame| frame.function.as_ref().is_some_and(|name| CHECKER.iter().any(|s| name.starts_with(s)));
    let end = stack.iter().rposition(is_checker).map_or(0, |last| last + 1);
    stack.drain(..end);
}

pub fn drop_checker_from_histories(finding: &mut Finding) {
    let related = finding.related.iter_mut().map(|related| &mut related.stack);
    [&mut finding.allocated, &mut finding.freed, &mut finding.origin].into_iter().chain(related).for_each(drop_checker);
}

/// Makes the stack begin at the headline's function.
pub fn start_at_culprit(report: &mut Report) {
    let (mut culprit, has_no_heading) = (std::mem::take(&mut report.culprit), report.is_from("KMSAN"));
    let stack = &mut report.finding.stack;
    // What follows the function is KMSAN's stack, or else the caller as an exception's registers name it.
    let rest =
        culprit.split_off(culprit.iter().position(|frame| !frame.inlined).map_or(culprit.len(), |last| last + 1));
    if has_no_heading && !rest.is_empty() {
        *stack = rest;
    }
    let same =
        |frame: &Frame| culprit.last().is_some_and(|c| c.function == frame.function && c.address == frame.address);
    match stack.iter().position(same) {
        Some(index) => _ = stack.drain(..=index),
        None => drop_checker(stack),
    }
    stack.splice(..0, culprit);
}
