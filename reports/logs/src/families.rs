//! The list of readers. To read another tool's logs, write a table of its phrases and add it here.

use crate::report::{Family, Report};
use crate::rule::Rule;
use crate::{android, dr_memory, glibc, kernel, miri, sanitizer, valgrind};

const TABLES: &[(Family, &[&[Rule]])] = &[
    (Family::Kernel, kernel::TABLES),
    (Family::NumberedFrames, &[android::RULES, dr_memory::RULES, glibc::RULES]),
    (Family::NumberedFrames, sanitizer::TABLES),
    (Family::Valgrind, valgrind::TABLES),
    (Family::Miri, &[miri::RULES]),
];

/// Every rule. Of two that match at one place, the earlier wins.
pub fn rules() -> impl Iterator<Item = (Family, &'static Rule)> {
    TABLES.iter().flat_map(|&(family, tables)| tables.iter().copied().flatten().map(move |rule| (family, rule)))
}

/// Lets the report's own reader draw what follows from all its phrases together.
pub fn conclude(report: &mut Report) {
    match report.family {
        Family::NumberedFrames if report.is_from(dr_memory::TOOL) => dr_memory::conclude(report),
        Family::NumberedFrames if report.is_from(glibc::TOOL) => glibc::conclude(report),
        Family::NumberedFrames => sanitizer::conclude(report),
        Family::Valgrind => valgrind::conclude(report),
        Family::Kernel => kernel::conclude(report),
        Family::Miri => miri::conclude(report),
    }
}
