//! UBSan's checks. The compiler has found the fault, and passes a record of the place and the types, and the values.

mod classes;
mod handlers;
mod index;
mod value;

use crate::flags::Sanitizer;
use crate::report::{self, Foreseen, Origin, Postponed, Stop, with_stop};
use crate::settings::{flags, settings};
use crate::{process, program, shadow, signals, thread};
use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use vakt_finding::{Finding, Kind, Object, Operands, Storage};
use vakt_report::Problem;
use value::{Location, Type};

/// The kinds that a suppression file may name.
pub const CHECKS: &str = "undefined null pointer-overflow alignment object-size signed-integer-overflow \
    unsigned-integer-overflow integer-divide-by-zero float-divide-by-zero builtin invalid-builtin-use \
    implicit-unsigned-integer-truncation implicit-signed-integer-truncation implicit-integer-sign-change \
    shift-base shift-exponent bounds local-bounds unreachable return vla-bound float-cast-overflow bool enum function \
    returns-nonnull-attribute nullability-return nonnull-attribute nullability-arg nullability-assign vptr vptr_check cfi";

/// The column that marks a place as reported.
const REPORTED: u32 = u32::MAX;

thread_local! {
    /// The file and line of the latest bad index, which GCC's check of the object's size then finds again.
    static LATEST_INDEX: Cell<(u64, u32)> = const { Cell::new((0, 0)) };
}

/// One failed check.
struct Fault {
    finding: Finding,
    /// What the operation that comes next will most likely lead to.
    foreseen: Option<Foreseen>,
    /// The array's type and the index, if the check is of one.
    index: Option<(Type, i64)>,
}

impl Fault {
    /// `message` has UBSan's form, which other programs match.
    fn new(check: &str, message: String) -> Self {
        let finding =
            Finding { check: Some(check.into()), message: Some(message), ..Finding::new(Kind::UndefinedBehavior) };
        Self { finding, foreseen: None, index: None }
    }

    /// A crash is waited for only if it would be reported.
    fn foreseeing(self, foreseen: Option<Foreseen>) -> Self {
        Self { foreseen: foreseen.filter(|&it| it == Foreseen::BadAccess || signals::catches_faults()), ..self }
    }

    /// Makes a bad index the overflow of a variable, if it must be one. Returns the variables that it may be of.
    fn blame_array(&mut self, stop: &Stop) -> Vec<Object> {
        let suspects = self.index.and_then(|(array, index)| index::suspects(stop, &array.to_string(), index));
        let Some(index::Suspects { arrays, is_certain }) = suspects else {
            // A variable-length array is never a member, so its guard zones come next.
            let has_guards = self.index.is_some_and(|(array, _)| index::has_variable_length(&array.to_string()));
            if has_guards && process::HAS_ADDRESS_CHECKS.load(Relaxed) {
                self.foreseen = Some(Foreseen::BadAccess);
            }
            return Vec::new();
        };
        let storage = arrays[0].storage;
        if is_certain && arrays.iter().all(|array| array.storage == storage) {
            let is_global = storage == Some(Storage::Global);
            self.finding.kind = if is_global { Kind::GlobalBufferOverflow } else { Kind::StackBufferOverflow };
            let unnamed = Object { storage, index: arrays[0].index, ..Object::default() };
            self.finding.object = Some(if let [only] = &arrays[..] { only.clone() } else { unnamed });
        }
        let may_fail = |array: &Object| match array.address.zip(array.offset) {
            Some((start, offset)) => {
                let element = start.0.wrapping_add_signed(offset);
                shadow::first_forbidden(element, 1).is_some() || !program::read(element, &mut [0])
            }
            None => process::HAS_ADDRESS_CHECKS.load(Relaxed),
        };
        self.foreseen = arrays.iter().any(may_fail).then_some(Foreseen::BadAccess);
        arrays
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
        let origin = Origin::here();
        thread::with_room(|| describe().into_iter().for_each(|fault| tell(origin, place, fault, may_go_on)));
    }
}

#[inline(never)]
fn tell(origin: Origin, place: u64, mut fault: Fault, may_go_on: bool) {
    let location: Location = program::load(place);
    // SAFETY: compilers put the record in writable memory, for this very purpose.
    let column = unsafe { AtomicU32::from_ptr((place + 12) as *mut u32) };
    if column.swap(REPORTED, Relaxed) == REPORTED && may_go_on {
        return;
    }
    let line = (location.file, location.line);
    if may_go_on && fault.finding.check.as_deref() == Some("object-size") && LATEST_INDEX.get() == line {
        return;
    }
    let halts =
        !may_go_on || flags().halt_on_error[Sanitizer::Undefined as usize] || settings().options.exit_on_first_error;
    // Several checks of one operation may foresee the same, so the earlier ones go on waiting beside this one.
    let mut waiting = report::take_postponed();
    let is_due = with_stop(origin, |stop| {
        if fault.is_suppressed(location, &stop.stack()[..1]) {
            return false;
        }
        if fault.index.is_some() {
            LATEST_INDEX.set(line);
        }
        let line = report::line_at(stop.stack()[0]);
        if location.file != 0 && line.is_none() {
            fault.finding.notes.push(format!("the check is at {location}."));
        }
        let suspects = fault.blame_array(stop);
        let Some(foreseen) = fault.foreseen.filter(|_| !halts) else { return true };
        // These two stand just before the access, which an optimiser may have given another line.
        let line = line.filter(|_| !matches!(fault.finding.check.as_deref(), Some("null" | "object-size")));
        let (finding, stack) = (std::mem::take(&mut fault.finding), stop.stack().into());
        waiting.push(Postponed { finding, foreseen, line, suspects, stack, thread: thread::number() });
        false
    });
    report::postpone(waiting);
    if is_due {
        report_now(origin, &fault, may_go_on);
    }
    // The compiler has put no code after this call.
    if !may_go_on {
        report::die();
    }
}

fn report_now(origin: Origin, fault: &Fault, may_go_on: bool) {
    let problem = Problem::Described(&fault.finding);
    let is_error = with_stop(origin, |stop| stop.report(Sanitizer::Undefined, stop.evidence(problem)));
    report::conclude(Sanitizer::Undefined, is_error, may_go_on);
}

/// For a check that was compiled to loop for ever when it fails.
pub fn trapped(origin: Origin) {
    report_now(origin, &Fault::new("trap-loop", "a check has failed, and loops for ever".into()), false);
    report::die();
}
