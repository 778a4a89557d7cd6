//! The line with which glibc aborts a program, and the stack that GDB or an older glibc prints after it.

use crate::pattern::hexadecimal;
use crate::report::{Report, Section, source_place};
use crate::rule::{Action, Rule, add};
use crate::token::Token;
use vakt_finding::{Address, Frame, Kind, Signal};

pub const TOOL: &str = "glibc";

pub const RULES: &[Rule] = &[
    Rule::new(
        Action::BeginUnless(is_in_argument),
        concat!(
            r"(?:\*\*\* (?:Error in `[^']*':|glibc detected \*\*\*(?: \S+:)?) )?(",
            r"(?:free|malloc|realloc|munmap_chunk|mremap_chunk|malloc_consolidate|tcache_thread_shutdown)\(\): ",
            r"(?:double free|invalid|corrupted|unaligned|memory corruption|mismatching|too many chunks|\w+ double linked)",
            r"[a-z_\x20]*(?:\(\w+\))?",
            r"|double free or corruption \(!?\w+\)|corrupted (?:size vs\. prev_size|double-linked list)",
            r"|invalid fastbin entry|malloc assertion failure in sysmalloc|sysmalloc: Assertion",
            r"|\*\*\* (?:stack smashing|buffer overflow) detected \*\*\*)",
        ),
        headline,
    ),
    add(r"(?:\((\w*)\+{x}\))?\[(0x[0-9a-f]{6,16})\]", backtrace_line),
    add("= Memory map: =", |report, _| report.is_closed |= report.is_from(TOOL)),
];

/// Words in a message, its kind, and what else can cause it. The rest tell of damage that was done earlier.
const MESSAGES: &[(&str, Kind, &str)] = &[
    ("double free detected", Kind::DoubleFree, ""),
    ("(fasttop)", Kind::DoubleFree, ""),
    ("(top)", Kind::DoubleFree, OR_DAMAGE),
    ("(!prev)", Kind::DoubleFree, OR_DAMAGE),
    ("invalid pointer", Kind::BadFree, OR_DAMAGE),
    ("stack smashing", Kind::StackBufferOverflow, ""),
];

const OR_DAMAGE: &str = "glibc says the same when a write outside a block has damaged its records.";

/// The functions that are given the message as an argument, which GDB shows.
const MESSENGERS: &[&str] = &["malloc_printerr", "__libc_message", "__fortify_fail"];

/// Parts of the names of glibc's functions that find such errors or abort.
const INSIDES: &[&str] =
    &["malloc_printerr", "_int_free", "_int_malloc", "_int_realloc", "__libc_", "__GI_", "_chk", "fortify_fail"];

fn is_in_argument(report: &Report) -> bool {
    let last = report.finding.stack.last().and_then(|frame| frame.function.as_deref());
    report.is_from(TOOL) && last.is_some_and(|name| MESSENGERS.iter().any(|messenger| name.contains(messenger)))
}

fn headline(report: &mut Report, token: &Token<'_>) {
    if !report.is_from(TOOL) {
        let message = token.text(1).trim_matches(['*', ' ']);
        report.name(MESSAGES.iter().find(|row| message.contains(row.0)).map_or(Kind::Other, |row| row.1), message);
        report.finding.tool = Some(TOOL.to_owned());
        report.read_frame = Some(gdb_frame);
        report.is_whole = true;
    }
}

/// Reads `drop (name=0x5555 "a") at twice.c:2` or `?? () from /lib/libc.so.6`.
fn gdb_frame(text: &str) -> Frame {
    let is_outside_template = |&at: &usize| text[..at].matches('<').count() <= text[..at].matches('>').count();
    let starts = || text.match_indices(" (").map(|(at, _)| at).take(64);
    let end = starts().find(is_outside_template).or(starts().next()).unwrap_or(text.len());
    let last_word_after = |mark| text.rsplit_once(mark).and_then(|(_, rest)| rest.split_whitespace().next());
    let place = last_word_after(" at ").map(source_place).filter(|place| place.line.is_some());
    Frame {
        function: Some(text[..end].trim().to_owned()).filter(|name| name != "??"),
        module: last_word_after(") from ").map(str::to_owned),
        ..place.unwrap_or_default()
    }
}

/// Reads `/lib/libc.so.6(cfree+0x4c)[0x7f12]` or `./a.out[0x4005d6]`.
fn backtrace_line(report: &mut Report, token: &Token<'_>) {
    if report.is_from(TOOL) && report.section == Section::Stack {
        let (function, offset) = (token.string(1), token.address(2));
        let frame = Frame {
            module: token.lead().rsplit(' ').next().map(str::to_owned),
            address: hexadecimal(token.text(3)).map(Address),
            function_offset: offset.filter(|_| function.is_some()),
            module_offset: offset.filter(|_| function.is_none()),
            function,
            ..Frame::default()
        };
        report.push_frame(frame, false);
    }
}

pub fn conclude(report: &mut Report) {
    let title = report.title.clone();
    if let Some((.., other_cause)) = MESSAGES.iter().find(|row| title.contains(row.0) && !row.2.is_empty()) {
        report.note(other_cause);
    }
    let finding = &mut report.finding;
    finding.check = match finding.kind {
        Kind::StackBufferOverflow => Some("stack-protector"),
        Kind::Other if title.contains("buffer overflow") => Some("fortify-source"),
        Kind::Other => Some("heap-corruption"),
        _ => None,
    }
    .map(str::to_owned);
    finding.message = Some(title);
    finding.signal = Some(Signal { name: "SIGABRT".to_owned(), ..Signal::default() });
    // With glibc's debug information, GDB gives its frames files and no library.
    let is_inside =
        |frame: &Frame| frame.function.as_ref().is_some_and(|name| INSIDES.iter().any(|it| name.contains(it)));
    let inside = finding.stack.iter().take_while(|frame| !frame.is_start_up()).enumerate();
    let last = inside.filter(|(_, frame)| is_inside(frame)).last().map_or(0, |(at, _)| at + 1);
    finding.stack[..last].iter_mut().for_each(|frame| _ = frame.module.get_or_insert_with(|| "libc.so.6".to_owned()));
}
