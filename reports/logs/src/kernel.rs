//! KASAN's reports in its generic and both tag-based modes: Linux's, plain or decoded, and Vakt's own runtime's.

use crate::evidence::{self, is_inside};
use crate::lexer::Token;
use crate::report::{Report, Section, offset, source_place};
use crate::rule::{Action, Rule, add, begin, resume};
use vakt_finding::{Frame, Kind, Object, Storage};

pub const RULES: &[Rule] = &[
    // A decoded report has a headline for each inlined function.
    Rule::new(
        Action::BeginUnless(|report| {
            report.section == Section::Culprit && report.culprit.last().is_some_and(|f| f.inlined)
        }),
        r"BUG:[[:space:]]?(KASAN|KFENCE|KMSAN|KCSAN): ((?:double-free or )?[a-z-]+)?",
        headline,
    ),
    begin(r"(KASAN): (?:maybe |probably )?([a-z-]+) in range \[{x}", |report, token| {
        headline(report, token);
        report.address = token.address(3);
    }),
    resume(r"(Read|Write)(?: of size {n})? (?:at addr (?:0x)?([0-9a-f]{4,16}|\(null\))|by task)", |report, token| {
        report.set_access(token.text(1), token.number(2), token.address(3));
        report.enter(Section::Stack);
    }),
    add("Free of addr ([0-9a-f]+)", |report, token| {
        report.address = token.address(1);
        report.enter(Section::Stack);
    }),
    add(r"Pointer tag: \[(\w+)\], memory tag: \[(\w+)\]", |report, token| {
        let note = format!("The pointer's tag was {}, and the memory's {}.", token.text(1), token.text(2));
        report.finding.notes = vec![note];
    }),
    add("Asynchronous fault: no details available", |report, _| {
        report.finding.notes =
            vec!["The fault was asynchronous: the access came some time before these calls.".to_owned()];
    }),
    add("Call [Tt]race:", |report, _| {
        if matches!(report.section, Section::Stack | Section::Culprit) && report.next_frame == 0 {
            report.finding.stack.clear();
        }
        report.enter(Section::Stack);
        report.next_frame = 1;
    }),
    add(r"Allocated(?: by task \d+|:)|page last allocated via", |report, _| report.enter(Section::Allocated)),
    add(r"Freed(?: by task \d+|:)", |report, _| report.enter(Section::Freed)),
    add(r"page last free (?:pid \d+ tgid \d+ )?stack trace", |report, _| {
        // A page that is in use was last freed in an earlier life.
        report.enter(if report.title == "use-after-free" && report.candidates.is_empty() {
            Section::Freed
        } else {
            Section::Skip
        });
    }),
    add(r"(?:Last|Second to last) (?:potentially related work creation|call_rcu\(\))", |report, _| {
        report.enter_related("work on the object was queued here");
    }),
    add("belongs to the object at ([0-9a-f]+)", |report, token| {
        describe(report, Storage::Heap).address = token.address(1);
    }),
    add(r"belongs to the cache (\S+) of size {n}", |report, token| {
        describe(report, Storage::Heap).pool = token.string(1);
    }),
    resume(r"The buggy address is located {n} bytes (inside|to the \w+) of", |report, token| {
        // The size comes on the next line; until then the offset counts from the nearer end.
        let object = describe(report, Storage::Heap);
        object.offset = offset(token.signed(1), token.text(2), Some(0));
        object.size = (token.text(2) == "to the right").then_some(0);
    }),
    add(r"(allocated |freed )?{n}-byte region(?: \[([0-9a-f]+))?", region),
    add(r"belongs to (?:the )?variable:?", |report, _| {
        describe(report, Storage::Global);
        report.section = Section::Variable;
    }),
    add("(?:belongs to|is located in) (?:the )?stack of task", |report, _| _ = describe(report, Storage::Stack)),
    add("at offset {n} in frame:", |report, token| {
        report.frame_offset = token.signed(1);
        report.enter(Section::Owner);
    }),
    add(r"belongs to (?:a (?:\d+-page )?vmalloc (?:region|virtual mapping)|the virtual mapping)", |report, _| {
        let is_heap = report.candidates.is_empty();
        report.enter(if is_heap { Section::Allocated } else { Section::Skip });
    }),
    add("belongs to the (?:physical )?page|Memory state around|Modules linked in:", |report, token| {
        if !token.phrase().starts_with("Modules") || report.section != Section::Culprit {
            report.enter(Section::Skip);
        }
    }),
    add(r"={66}|---\[ end trace|Kernel panic - ", |report, _| report.is_closed = true),
    add(r"(\? )?([A-Za-z_][\w.$]*)([+-])(0x[0-9a-f]+)/0x[0-9a-f]+(?: \[([\w-]+)(?: [0-9a-f]+)?\])?", symbol),
    add(r"(\? )?([A-Za-z_]\w*) ([\w./-]+:\d+) \[inline\]", |report, token| {
        push(report, token, Frame { inlined: true, ..source_place(token.text(3)) });
    }),
    add(r"(\? )?([A-Za-z_][\w.]*) \(([\w./-]+\.[chS]:\d+)", |report, token| {
        // Among frames that were not decoded, this is somebody else's output.
        if report.culprit.iter().all(|frame| frame.function_offset.is_none() || frame.line.is_some()) {
            push(report, token, source_place(token.text(3)));
        }
    }),
    add(r"\b(0x[0-9a-f]{8,16})\b", |report, token| {
        let stands_alone = token.lead().chars().next_back().is_none_or(char::is_whitespace);
        if stands_alone && report.culprit.iter().all(|frame| frame.function.is_none()) {
            report.push_frame(Frame { address: token.address(1), ..Frame::default() }, false);
        }
    }),
];

const TITLES: &[(&str, Kind)] = &[
    ("slab-out-of-bounds", Kind::HeapBufferOverflow),
    ("vmalloc-out-of-bounds", Kind::HeapBufferOverflow),
    ("stack-out-of-bounds", Kind::StackBufferOverflow),
    ("alloca-out-of-bounds", Kind::StackBufferOverflow),
    ("global-out-of-bounds", Kind::GlobalBufferOverflow),
    ("slab-use-after-free", Kind::HeapUseAfterFree),
    ("use-after-free", Kind::HeapUseAfterFree),
    ("use-after-scope", Kind::StackUseAfterScope),
    ("stack-use-after-scope", Kind::StackUseAfterScope),
    ("double-free", Kind::DoubleFree),
    ("invalid-free", Kind::BadFree),
    ("double-free or invalid-free", Kind::BadFree),
    ("null-ptr-deref", Kind::NullDereference),
    ("user-memory-access", Kind::WildAccess),
    ("wild-memory-access", Kind::WildAccess),
    ("uninit-value", Kind::UninitializedValue),
    ("data-race", Kind::DataRace),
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

fn headline(report: &mut Report, token: &Token<'_>) {
    let title = token.text(2);
    let kind = TITLES.iter().find(|(known, _)| *known == title).map_or(Kind::Other, |&(_, kind)| kind);
    report.name(kind, title);
    report.finding.tool = token.string(1);
    report.section = Section::Culprit;
}

/// The object that the report is describing.
fn describe(report: &mut Report, storage: Storage) -> &mut Object {
    report.enter(Section::Skip);
    if report.candidates.is_empty() {
        report.candidates.push(Object { storage: Some(storage), ..Object::default() });
    }
    &mut report.candidates[0]
}

fn region(report: &mut Report, token: &Token<'_>) {
    let (address, access_size) = (report.address, report.finding.access.as_ref().and_then(|access| access.size));
    let object = describe(report, Storage::Heap);
    let size = token.number(2);
    if object.size == Some(0) {
        object.offset = offset(object.offset, "right", size);
    }
    (object.size, object.address, object.freed) = (size, token.address(3), token.text(1).starts_with("freed"));
    // The place described may be the first bad byte of the access. The top byte of a pointer may be a tag.
    let exact = address.zip(object.address).map(|(at, start)| (at.0.wrapping_sub(start.0) << 8).cast_signed() >> 8);
    let is_close = |exact: &i64| object.offset.is_none_or(|said| said.abs_diff(*exact) <= access_size.unwrap_or(16));
    object.offset = exact.filter(is_close).or(object.offset);
    if !token.text(1).starts_with("allocated") && object.pool.as_ref().is_some_and(|pool| pool.contains("kmalloc-")) {
        report
            .finding
            .notes
            .push("The size is that of the block's slot in its cache; the block may be smaller.".to_owned());
    }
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

fn without_checker(stack: &mut Vec<Frame>) {
    let is_checker =
        |frame: &Frame| frame.function.as_ref().is_some_and(|name| CHECKER.iter().any(|s| name.starts_with(s)));
    let end = stack.iter().rposition(is_checker).map_or(0, |last| last + 1);
    stack.drain(..end);
}

/// Makes the stack begin at the headline's function.
fn start_at_culprit(stack: &mut Vec<Frame>, mut culprit: Vec<Frame>) {
    // Registers that an exception prints name the caller too.
    culprit.truncate(culprit.iter().position(|frame| !frame.inlined).map_or(culprit.len(), |last| last + 1));
    let same =
        |frame: &Frame| culprit.last().is_some_and(|c| c.function == frame.function && c.address == frame.address);
    match stack.iter().position(same) {
        Some(index) => _ = stack.drain(..=index),
        None => without_checker(stack),
    }
    stack.splice(..0, culprit);
}

pub fn conclude(report: &mut Report) {
    let finding = &mut report.finding;
    finding.tool.get_or_insert_with(|| "KASAN".to_owned());
    start_at_culprit(&mut finding.stack, std::mem::take(&mut report.culprit));
    let related = finding.related.iter_mut().map(|related| &mut related.stack);
    [&mut finding.allocated, &mut finding.freed].into_iter().chain(related).for_each(without_checker);
    if let Some(object) = &mut finding.object {
        // Where the log does not say that a slot is free, its last release may be that of an earlier block.
        let is_open = ["invalid-access", "double-free or invalid-free", ""].contains(&report.title.as_str());
        object.freed |= is_open && !finding.freed.is_empty() && is_inside(object) == Some(true);
        object.freed |= matches!(finding.kind, Kind::HeapUseAfterFree | Kind::DoubleFree);
        object.size = object.size.filter(|&size| size > 0 || object.address.is_some());
        if !object.freed {
            finding.freed.clear();
        }
    }
    if finding.kind == Kind::Other {
        let storage = finding.object.as_ref().and_then(|object| object.storage);
        let by_title = (report.title == "out-of-bounds").then(|| storage.map(evidence::overflow_of)).flatten();
        finding.kind = by_title.or(evidence::kind_of_access(finding)).unwrap_or(Kind::Other);
    }
}
