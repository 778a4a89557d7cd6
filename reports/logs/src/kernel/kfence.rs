//! What KFENCE says of the access and the block.

use super::kasan::describe;
use crate::report::{Report, Section};
use crate::rule::{Rule, add};
use crate::token::Token;
use vakt_finding::{Access, Op, Storage};

pub const RULES: &[Rule] = &[
    add(
        r"(?:Out-of-bounds|Use-after-free|Invalid) (read|write) at 0x([0-9a-f]+|\(\w+\))(?: \({n}B (left|right) of kfence-#\d+\))?",
        |report, token| {
            report.set_access(token.text(1), None, token.address(2));
            // Both distances count from the block's start.
            if let Some(distance) = token.signed(3) {
                describe(report, Storage::Heap).offset =
                    Some(if token.text(4) == "left" { -distance } else { distance });
            }
            report.enter(Section::Stack);
        },
    ),
    add(r"(Invalid free of|Corrupted memory at) 0x([0-9a-f]+|\(\w+\))", |report, token| {
        report.address = token.address(2);
        if token.text(1).starts_with("Corrupted") {
            report.finding.access = Some(Access { op: Some(Op::Write), ..Access::default() });
            report.finding.check = Some("found-at-release".to_owned());
        }
        report.enter(Section::Stack);
    }),
    add(r"kfence-#\d+(?:: | \[)0x([0-9a-f]+|\(\w+\))-\S+ size={n}, cache=([^\s\]]+)", block),
    add(r"allocated by task \d+", |report, _| report.enter(Section::Allocated)),
    add(r"(?:freed|rcu freeing) by task \d+", |report, _| {
        describe(report, Storage::Heap).freed = true;
        report.enter(Section::Freed);
    }),
];

fn block(report: &mut Report, token: &Token<'_>) {
    /// Unless it is told not to, the kernel prints a hash of each address, and those lie far apart.
    const FARTHEST: u64 = 1 << 17;
    let address = report.address;
    let object = describe(report, Storage::Heap);
    (object.address, object.size, object.pool) = (token.address(1), token.number(2), token.string(3));
    let offset = address.zip(object.address).and_then(|(at, start)| at.0.checked_signed_diff(start.0));
    object.offset = object.offset.or(offset.filter(|offset| offset.unsigned_abs() < FARTHEST));
}
