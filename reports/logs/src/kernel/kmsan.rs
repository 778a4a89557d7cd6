//! What KMSAN says of where an uninitialized value came from.

use crate::report::{Report, Section};
use crate::rule::{Rule, add};
use crate::token::Token;
use vakt_finding::{Creation, Object, Storage};

pub const RULES: &[Rule] = &[
    add("Uninit was stored to memory at:|chained origin:", |report, _| {
        report.enter_related("the value was copied here");
    }),
    add("Uninit was created at:|origin:", |report, _| {
        if report.is_from("KMSAN") {
            report.finding.undefined.get_or_insert_default().created = Some(Creation::Heap);
            report.enter(Section::Origin);
        }
    }),
    // Older compilers describe a variable as `----name@function`.
    add(r"Local variable (?:description: )?-*([\w.]+)(?:@\S+)?(?: created at:)?", local),
    add(r"Bytes? {n}(?:-{n})? of {n} (?:are|is) uninitialized", |report, token| {
        report.note(&format!("{}.", token.phrase()));
        report.enter(Section::Skip);
    }),
];

fn local(report: &mut Report, token: &Token<'_>) {
    if report.is_from("KMSAN") {
        // Inlining adds suffixes, as in `header.i`.
        let name = token.text(1).split('.').next().map(str::to_owned);
        report.finding.undefined.get_or_insert_default().created = Some(Creation::Stack);
        report.offer(Object { name, storage: Some(Storage::Stack), ..Object::default() });
        report.enter(Section::Origin);
    }
}
