//! The reports of the kernels' checkers, plain or decoded, and of Vakt's own runtime for kernels.

mod bsd;
mod frames;
mod kasan;
mod kcsan;
mod kfence;
mod kmsan;
mod tags;
mod ubsan;

use crate::objects::{self, is_inside};
use crate::report::{Report, Section};
use crate::rule::{Action, Rule, add, begin};
use crate::token::Token;
use vakt_finding::Kind;

/// The BSDs' frames come first, since they begin as a sanitizer's do.
pub const TABLES: &[&[Rule]] = &[
    bsd::RULES,
    RULES,
    kasan::RULES,
    kcsan::RULES,
    kfence::RULES,
    kmsan::RULES,
    tags::RULES,
    ubsan::RULES,
    frames::RULES,
];

const RULES: &[Rule] = &[
    // A decoded report has a headline for each inlined function.
    Rule::new(
        Action::BeginUnless(|report| {
            report.section == Section::Culprit && report.culprit.last().is_some_and(|f| f.inlined)
        }),
        r"BUG:[[:space:]]?(KASAN|KFENCE|KMSAN|KCSAN): (memory corruption|invalid (?:free|read|write)|use of u\w+ memory|assert: race|(?:double-free or )?[a-z-]+)?",
        headline,
    ),
    begin(r"(KASAN): (?:maybe |probably )?([a-z-]+) in range \[{x}", |report, token| {
        headline(report, token);
        report.address = token.address(3);
    }),
    // These checkers end with the task and its registers, among which are functions.
    add(r"CPU: \d+ (?:UID|PID)(?:[^#]{0,100}#\d+)?", |report, _| {
        let is_last = ["KFENCE", "KMSAN", "KCSAN"].iter().any(|tool| report.is_from(tool));
        if is_last && (report.section != Section::Culprit || report.culprit.iter().filter(|it| !it.inlined).count() > 1)
        {
            report.enter(Section::Skip);
            report.is_whole = true;
        }
    }),
    add(r"={66}|---\[ end trace|Kernel panic - ", |report, _| report.is_closed = true),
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
    ("memory corruption", Kind::HeapBufferOverflow),
    ("invalid free", Kind::BadFree),
    ("invalid read", Kind::WildAccess),
    ("invalid write", Kind::WildAccess),
    ("uninit-value", Kind::UninitializedValue),
    ("use of uninitialized memory", Kind::UninitializedValue),
    ("use of unitialized memory", Kind::UninitializedValue),
    ("kernel-infoleak", Kind::UninitializedValue),
    ("kernel-infoleak-after-free", Kind::UninitializedValue),
    ("kernel-usb-infoleak", Kind::UninitializedValue),
    ("kernel-network-infoleak", Kind::UninitializedValue),
    ("assert: race", Kind::DataRace),
    ("data-race", Kind::DataRace),
];

fn headline(report: &mut Report, token: &Token<'_>) {
    let title = token.text(2);
    let kind = TITLES.iter().find(|(known, _)| *known == title).map_or(Kind::Other, |&(_, kind)| kind);
    report.name(kind, title);
    report.finding.tool = token.string(1);
    report.section = Section::Culprit;
    match (token.text(1), title) {
        ("KFENCE", "out-of-bounds") => report.finding.kind = Kind::HeapBufferOverflow,
        ("KMSAN", _) if title.contains("infoleak") => report.finding.check = Some("kernel-infoleak".to_owned()),
        ("KCSAN", _) => kcsan::headline(report, token),
        _ => {}
    }
}

pub fn conclude(report: &mut Report) {
    report.finding.tool.get_or_insert_with(|| "KASAN".to_owned());
    match report.is_from(ubsan::TOOL) {
        true => ubsan::place_on_stack(report),
        false => frames::start_at_culprit(report),
    }
    frames::drop_checker_from_histories(&mut report.finding);
    let is_settled_by_tags = report.title == "invalid-access" && tags::settle(report);
    let finding = &mut report.finding;
    if let Some(object) = &mut finding.object {
        // Where the log does not say that a slot is free, its last release may be that of an earlier block.
        let is_open = ["invalid-access", "double-free or invalid-free", ""].contains(&report.title.as_str());
        object.freed |= is_open && !is_settled_by_tags && !finding.freed.is_empty() && is_inside(object) == Some(true);
        object.freed |= matches!(finding.kind, Kind::HeapUseAfterFree | Kind::DoubleFree);
        object.size = object.size.filter(|&size| size > 0 || object.address.is_some());
        if !object.freed {
            finding.freed.clear();
        }
    }
    if finding.kind == Kind::Other {
        let storage = finding.object.as_ref().and_then(|object| object.storage);
        let by_title = (report.title == "out-of-bounds").then(|| storage.map(objects::overflow_of)).flatten();
        finding.kind = by_title.or(objects::kind_of_access(finding)).unwrap_or(Kind::Other);
    }
}
