//! The KASAN and KMSAN of FreeBSD and NetBSD, which say all in one line, and these kernels' stack frames.

use crate::report::{Report, source_place};
use crate::rule::{Rule, add, begin};
use crate::token::Token;
use vakt_finding::{Frame, Kind};

pub const RULES: &[Rule] = &[
    begin(r"(?:panic: )?ASan: Invalid access,? {n}-byte (read|write) at {x}(?:, (\w+))?", |report, token| {
        report.set_access(token.text(2), token.number(1), token.address(3));
        headline(report, token.text(4));
    }),
    begin(
        r"(?:panic: )?k?ASan: Unauthorized Access In 0x[0-9a-f]+: Addr {x} \[{n} bytes?, (read|write)(?:, (\w+))?",
        |report, token| {
            report.set_access(token.text(3), token.number(2), token.address(1));
            headline(report, token.text(4));
        },
    ),
    begin(r"(?:panic: )?MSan: Uninitialized (?:\w+ )?(?:[Mm]emory|[Vv]ariable)", |report, token| {
        report.name(Kind::UninitializedValue, token.phrase());
        report.finding.tool = Some("KMSAN".to_owned());
    }),
    add(r"(\w+)\(\) at (?:netbsd:)?\w+(?:\+{x})?(?:/frame 0x[0-9a-f]+)?(?: (\w+) ([\w./-]+:\d+) \[inline\])?", frame),
    add(r"#\d+ 0xffff[0-9a-f]{12} (?:in (\w+) <\w+>|at (\w+)\+{x})", |report, token| {
        let function = token.string(1).or(token.string(2));
        push(report, Frame { function, function_offset: token.address(3), ..Frame::default() });
    }),
    add(r"KDB: enter: |End traceback|Uptime: \d", |report, _| report.is_closed = true),
];

/// The names of shadow values. Others, such as that of a partly valid word, do not say what sort of object it is.
const SHADOWS: &[(&str, Kind)] = &[
    ("MallocRedZone", Kind::HeapBufferOverflow),
    ("KmemRedZone", Kind::HeapBufferOverflow),
    ("PoolRedZone", Kind::HeapBufferOverflow),
    ("UMAUseAfterFree", Kind::HeapUseAfterFree),
    ("PoolUseAfterFree", Kind::HeapUseAfterFree),
    ("StackLeft", Kind::StackBufferOverflow),
    ("StackMiddle", Kind::StackBufferOverflow),
    ("StackRight", Kind::StackBufferOverflow),
    ("UseAfterRet", Kind::StackUseAfterReturn),
    ("UseAfterScope", Kind::StackUseAfterScope),
];

/// They lie between a checker and the printing of its stack.
const PANIC: &[&str] = &["db_trace_self_wrapper", "db_trace_self", "kdb_backtrace", "vpanic", "panic"];

fn headline(report: &mut Report, shadow: &str) {
    let kind = SHADOWS.iter().find(|(name, _)| *name == shadow).map_or(Kind::Other, |&(_, kind)| kind);
    report.name(kind, if shadow.contains("RedZone") { "out-of-bounds" } else { "invalid-access" });
    report.finding.tool = Some("KASAN".to_owned());
}

fn frame(report: &mut Report, token: &Token<'_>) {
    if !token.text(3).is_empty() {
        return push(report, Frame { function: token.string(3), inlined: true, ..source_place(token.text(4)) });
    }
    let place = Some(source_place(token.tail().split(' ').next().unwrap_or_default())).filter(|it| it.line.is_some());
    push(report, Frame { function: token.string(1), function_offset: token.address(2), ..place.unwrap_or_default() });
}

fn push(report: &mut Report, frame: Frame) {
    let name = frame.function.as_deref().unwrap_or_default();
    // All that came before a function of the checker's is the checker's too.
    if PANIC.contains(&name) || name.starts_with("kasan_") {
        report.finding.stack.clear();
    } else {
        report.push_frame(frame, false);
    }
}
