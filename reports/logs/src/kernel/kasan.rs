//! What KASAN says of the access and the object, in its generic and both tag-based modes.

use crate::report::{Report, Section, offset};
use crate::rule::{Rule, add, resume};
use crate::token::Token;
use vakt_finding::{Object, Storage};

pub const RULES: &[Rule] = &[
    resume(r"(Read|Write)(?: of size {n})? (?:at addr (?:0x)?([0-9a-f]{4,16}|\(null\))|by task)", |report, token| {
        report.set_access(token.text(1), token.number(2), token.address(3));
        report.enter(Section::Stack);
    }),
    add("Free of addr ([0-9a-f]+)", |report, token| {
        report.address = token.address(1);
        report.enter(Section::Stack);
    }),
    add("Asynchronous fault: no details available", |report, _| {
        report.finding.notes =
            vec!["The fault was asynchronous: the access came some time before these calls.".to_owned()];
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
];

pub const SIZE_IS_THE_SLOTS: &str = "The size is that of the block's slot in its cache; the block may be smaller.";

/// The object that the report is describing.
pub fn describe(report: &mut Report, storage: Storage) -> &mut Object {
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
        report.note(SIZE_IS_THE_SLOTS);
    }
}
