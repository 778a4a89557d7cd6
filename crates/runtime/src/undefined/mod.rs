//! UBSan's checks. The compiler has found the fault, and passes a record of the place and the types, and the values.

mod classes;
mod handlers;
mod value;

use crate::flags::Sanitizer;
use crate::modules::MODULES;
use crate::program;
use crate::report::{self, Origin, with_stop};
use crate::settings::{flags, settings};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use vakt_finding::{Finding, Kind, Operands};
use vakt_report::Problem;
use value::Location;

/// The kinds that a suppression file may name.
pub const CHECKS: &str = "undefined null pointer-overflow alignment object-size signed-integer-overflow \
    unsigned-integer-overflow integer-divide-by-zero float-divide-by-zero builtin invalid-builtin-use \
    implicit-unsigned-integer-truncation implicit-signed-integer-truncation implicit-integer-sign-change \
    shift-base shift-exponent bounds local-bounds unreachable return vla-bound float-cast-overflow bool enum function \
    returns-nonnull-attribute nullability-return nonnull-attribute nullability-arg nullability-assign vptr vptr_check cfi";

/// The column that marks a place as reported.
const REPORTED: u32 = u32::MAX;

/// One failed check.
struct Fault {
    finding: Finding,
    /// The access that comes next will most likely crash, or fail its address check.
    foresees_more: bool,
}

impl Fault {
    /// `message` has UBSan's form, which other programs match.
    fn new(check: &str, message: String) -> Self {
        let finding =
            Finding { check: Some(check.into()), message: Some(message), ..Finding::new(Kind::UndefinedBehavior) };
        Self { finding, foresees_more: false }
    }

    fn with(mut self, operands: Operands) -> Self {
        self.finding.operands = Some(operands);
        self
    }

    fn is_suppressed(&self, location: Location, pc: &[u64]) -> bool {
        let suppressions = &settings().suppressions;
        let check = self.finding.check.as_deref().unwrap_or_default();
        let types = self.finding.operands.iter().flat_map(|it| [&it.type_name, &it.actual_type]).flatten();
        let kinds = [check, "undefined", if check == "builtin" { "invalid-builtin-use" } else { check }];
        kinds.iter().any(|kind| {
            suppressions.matches(kind, &program::text(location.file)) || suppressions.matches_stack(kind, pc)
        }) || (check == "vptr" && { types }.any(|name| suppressions.matches("vptr_check", name)))
    }
}

/// Reports the check whose location is at `place`, unless it has been reported before. `describe` may yet acquit.
#[inline(always)]
fn handle(place: u64, may_go_on: bool, describe: impl FnOnce() -> Option<Fault>) {
    let location: Location = program::load(place);
    if location.column != REPORTED || !may_go_on {
        describe().into_iter().for_each(|fault| tell(place, fault, may_go_on));
    }
}

#[inline(never)]
fn tell(place: u64, mut fault: Fault, may_go_on: bool) {
    let location: Location = program::load(place);
    // SAFETY: compilers put the record in writable memory, for this very purpose.
    let column = unsafe { AtomicU32::from_ptr((place + 12) as *mut u32) };
    if column.swap(REPORTED, Relaxed) == REPORTED && may_go_on {
        return;
    }
    let halts =
        !may_go_on || flags().halt_on_error[Sanitizer::Undefined as usize] || settings().options.exit_on_first_error;
    let is_error = with_stop(Origin::here(), |stop| {
        if fault.is_suppressed(location, &stop.stack()[..1]) {
            return false;
        }
        if location.file != 0 && MODULES.symbolize(stop.stack()[0]).iter().all(|frame| frame.line.is_none()) {
            fault.finding.notes.push(format!("the check is at {location}."));
        }
        if fault.foresees_more && !halts {
            report::postpone(fault.finding, stop.stack());
            return false;
        }
        stop.report(Sanitizer::Undefined, stop.evidence(Problem::Described(&fault.finding)))
    });
    report::conclude(Sanitizer::Undefined, is_error, may_go_on);
    // The compiler has put no code after this call.
    if !may_go_on {
        report::die();
    }
}
