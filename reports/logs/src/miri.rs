//! Miri's reports, which have the form of rustc's diagnostics.

use crate::pattern::{hexadecimal, number};
use crate::report::{Report, Section, access, source_place};
use crate::rule::{Rule, add, begin};
use crate::token::Token;
use vakt_finding::{Frame, Kind, Leak, Object, Op, Storage, Thread};

pub const RULES: &[Rule] = &[
    begin("error: Undefined Behavior: ", undefined_behavior),
    begin(r"error: memory leaked: alloc\d+ \([^,]*, size: {n}", |report, token| {
        headline(report, Kind::Leak, token.phrase());
        report.finding.leak = Some(Leak { bytes: token.number(1), blocks: Some(1), ..Leak::default() });
    }),
    begin("error: (?:deadlock: )?the evaluated program deadlocked", |report, token| {
        headline(report, Kind::LockOrder, token.phrase());
        report.finding.check = Some("Deadlock".to_owned());
    }),
    add(r"help: alloc\d+ was (de)?allocated here:", |report, token| {
        report.enter(if token.text(1).is_empty() { Section::Allocated } else { Section::Freed });
    }),
    add(r"help: and \(1\) occurred earlier here", |report, _| report.enter(Section::Other)),
    // The history of a pointer that the aliasing rules have made invalid.
    add(r"help: (<\d+> (?:was|is)|the (?:accessed|conflicting|protected) tag <\d+> (?:was|later))", |report, token| {
        report.enter_related(token.from(1).split(" -->").next().unwrap_or_default());
    }),
    add("note: the current function got called indirectly", |report, _| report.enter(Section::Skip)),
    add(r"--> ((?:[A-Z]:)?[^:]+\.rs:\d+:\d+)", |report, token| arrow(report, source_place(token.text(1)))),
    add(r"note: inside (?:`([^`]*)`|closure)(?: at ((?:[A-Z]:)?[^:]+\.rs:\d+:\d+))?", |report, token| {
        let function = token.string(1).or(Some("{closure}".to_owned()));
        push_call(report, Frame { function, ..source_place(token.text(2)) });
    }),
    add(r"note: stack backtrace:", |report, _| report.section = Section::Stack),
    add(r"at ((?:[A-Z]:)?[^:\s]+\.rs:\d+:\d+)", |report, token| {
        if let Some(function) = report.pending_function.take().or_else(|| numbered_function(token.lead())) {
            push_call(report, Frame { function: Some(function), ..source_place(token.text(1)) });
        }
    }),
    add("note: some details are omitted|error: aborting due to", |report, _| report.is_closed = true),
];

/// Words in a message, and its kind. An overflow or a use after free is taken to be the heap's until a place tells.
const KINDS: &[(&str, Kind)] = &[
    ("ace detected between", Kind::DataRace),
    ("ace condition detected between", Kind::DataRace),
    ("has been freed", Kind::HeapUseAfterFree),
    ("after this allocation got freed", Kind::HeapUseAfterFree),
    ("(use-after-free)", Kind::HeapUseAfterFree),
    ("dead local variable", Kind::StackUseAfterScope),
    ("incorrect layout on deallocation", Kind::AllocDeallocMismatch),
    ("heap memory, using", Kind::AllocDeallocMismatch),
    ("memory, using", Kind::BadFree),
    ("does not point to the beginning of an object", Kind::BadFree),
    ("called on overlapping ranges", Kind::Overlap),
    ("uninitialized", Kind::UninitializedValue),
    // Forming such a pointer or reference is an error of its own, with no access.
    ("pointer arithmetic", Kind::UndefinedBehavior),
    ("constructing invalid value", Kind::UndefinedBehavior),
    ("null pointer", Kind::NullDereference),
    ("dereferencing a null", Kind::NullDereference),
    ("end of the allocation", Kind::HeapBufferOverflow),
    ("beginning of the allocation", Kind::HeapBufferOverflow),
    ("starting at offset", Kind::HeapBufferOverflow),
    ("it has no provenance", Kind::WildAccess),
];

fn headline(report: &mut Report, kind: Kind, title: &str) {
    report.name(kind, title);
    report.finding.tool = Some("Miri".to_owned());
    report.read_plain_line = Some(plain_line);
}

fn undefined_behavior(report: &mut Report, token: &Token<'_>) {
    let message = token.tail();
    let kind = KINDS.iter().find(|(words, _)| message.contains(words)).map_or(Kind::UndefinedBehavior, |row| row.1);
    headline(report, kind, message);
    report.finding.message = Some(message.to_owned());
    let word_after = |words: &str| message.split_once(words)?.1.split([' ', ',']).next();
    let number_after = |choices: &[&str]| choices.iter().find_map(|words| number(word_after(words)?));
    match kind {
        Kind::DataRace => race(report, message),
        Kind::HeapBufferOverflow | Kind::NullDereference | Kind::WildAccess => {
            report.access().size = number_after(&["attempting to access ", "pointer to "]);
        }
        Kind::AllocDeallocMismatch => {
            let (size, claimed) = (number_after(&["has size "]), number_after(&["but gave size "]));
            let alignment = |part: &str| number(part.split_once("and alignment ")?.1.split([',', ' ']).next()?);
            let (made, released) = message.split_once("but gave").unwrap_or_default();
            let release = report.finding.release.get_or_insert_default();
            release.size = claimed.filter(|_| claimed != size);
            if alignment(made) != alignment(released) {
                (release.allocated_alignment, release.alignment) = (alignment(made), alignment(released));
            }
            report.offer(Object { storage: Some(Storage::Heap), size, ..Object::default() });
        }
        Kind::BadFree if message.contains("stack variable") => report.offer_storage(Storage::Stack),
        Kind::UndefinedBehavior if message.contains("alignment") && message.contains("required") => {
            report.finding.check = Some("alignment".to_owned());
        }
        _ => {}
    }
    if kind == Kind::HeapBufferOverflow {
        // `alloc7`, `alloc7+0x8` or `alloc7-0x4`
        let pointer = word_after("but got alloc").map(|it| it.trim_start_matches(|c: char| c.is_ascii_digit()));
        let offset = pointer.and_then(|pointer| match pointer.split_at_checked(1) {
            Some((sign, digits)) => {
                i64::try_from(hexadecimal(digits)?).ok().map(|it| if sign == "-" { -it } else { it })
            }
            None => Some(0),
        });
        let offset = offset.or_else(|| word_after("starting at offset ")?.parse().ok());
        let from_rest = || number_after(&["is only "])?.checked_add_signed(offset?);
        let size = number_after(&["allocation of size ", "has size "]).or_else(from_rest);
        report.offer(Object { storage: Some(Storage::Heap), size, offset, ..Object::default() });
    }
}

/// Reads ``between (1) non-atomic read on thread `a` and (2) non-atomic write on thread `b` at alloc1``.
fn race(report: &mut Report, message: &str) {
    let side = |text: &str| {
        let (what, thread) = text.split_once(" on thread `")?;
        let name = thread.split('`').next()?;
        let mut access = access(what, None, None);
        access.atomic &= !what.contains("non-atomic");
        access.op = access.op.or(what.contains("llocat").then_some(Op::Write));
        Some((access, Thread { main: name == "main", name: Some(name.to_owned()), ..Thread::default() }))
    };
    let Some((earlier, later)) = message.split_once("` and ") else { return };
    (report.finding.other_access, report.finding.other_thread) = side(earlier).unzip();
    (report.finding.access, report.finding.thread) = side(later).unzip();
}

/// `-->` gives the place of whatever was named last.
fn arrow(report: &mut Report, place: Frame) {
    let Some(frames) = report.frames() else { return };
    match frames.last_mut() {
        None => frames.push(place),
        Some(frame) if frame.file.is_none() => *frame = Frame { function: frame.function.take(), ..place },
        Some(_) => {}
    }
}

/// The backtrace begins with the place that the headline has given already.
fn push_call(report: &mut Report, call: Frame) {
    report.section = Section::Stack;
    match &mut report.finding.stack[..] {
        [only] if only.function.is_none() && (&only.file, only.line) == (&call.file, call.line) => {
            only.function = call.function;
        }
        _ => report.push_frame(call, false),
    }
}

/// Reads `2: std::mem::drop::<T>`, after any prefix.
fn numbered_function(text: &str) -> Option<String> {
    let is_after_number = |&at: &usize| text[..at].rsplit(' ').next().is_some_and(|word| word.parse::<u16>().is_ok());
    let colon = text.rmatch_indices(": ").map(|(at, _)| at).find(is_after_number)?;
    let name = text[colon + 2..].split(" - shim").next()?.trim();
    (!name.is_empty()).then(|| name.to_owned())
}

/// A line of source under its place, or a function above its place.
fn plain_line(report: &mut Report, line: &str) {
    if report.section == Section::Stack {
        report.pending_function = numbered_function(line).or(report.pending_function.take());
    }
    let Some(frame) = report.frames().and_then(|frames| frames.last_mut()) else { return };
    let Some(number) = frame.line.filter(|_| frame.source.is_none()) else { return };
    // The margin of a span over several lines, or a line that was shortened, would move the columns.
    let text = line.split_once(&format!("{number} | ")).map(|(_, text)| text.trim_end());
    let is_as_written = |text: &&str| !text.trim_start().starts_with(['/', '|']) && !text.contains("...");
    frame.source = text.filter(is_as_written).map(str::to_owned);
}

/// The line up to the frame's column, and from there on.
fn around_column(frame: &Frame) -> Option<(&str, &str)> {
    frame.source.as_deref()?.split_at_checked(frame.column? as usize - 1)
}

pub fn conclude(report: &mut Report) {
    let finding = &mut report.finding;
    // Miri says "allocated" of a local variable too, and points at its name.
    let local = finding.allocated.first().and_then(around_column).and_then(|(before, rest)| {
        let name = rest.trim_start_matches("mut ").split(|c: char| !c.is_alphanumeric() && c != '_').next()?;
        (before.ends_with("let ") && !name.is_empty()).then(|| name.to_owned())
    });
    let releases = |text: &str| ["dealloc", "realloc", "free("].iter().any(|word| text.contains(word));
    let is_release = finding.stack.first().is_some_and(|frame| {
        let called = around_column(frame).and_then(|(_, rest)| rest.split_inclusive('(').next());
        called.is_some_and(releases) || frame.is_library() && frame.function.as_deref().is_some_and(releases)
    });
    match (finding.kind, local) {
        (Kind::HeapUseAfterFree | Kind::HeapBufferOverflow, name @ Some(_)) => {
            let is_overflow = finding.kind == Kind::HeapBufferOverflow;
            finding.kind = if is_overflow { Kind::StackBufferOverflow } else { Kind::StackUseAfterScope };
            let (storage, declared) = (Some(Storage::Stack), finding.allocated.pop());
            finding.object = Some(Object { name, storage, declared, ..finding.object.take().unwrap_or_default() });
        }
        (Kind::HeapUseAfterFree, None) if is_release => finding.kind = Kind::DoubleFree,
        _ => {}
    }
}
