//! The code in place of a function that Memcheck stands in for.

use super::{CLEAN, GUARDED, IN_RUST, any_undefined, frames};
use crate::Memcheck;
use vakt_engine::MACHINE;
use vakt_intercept::call_stand_in;
use vakt_ir::{Code, HelperId, Op, Routine, Test, Version};

pub struct StandIn {
    pub helper: HelperId,
    pub argument: u64,
    pub keeps_vectors: bool,
    /// What the back end may do in place of the call, if nothing is wrong.
    pub routine: Option<Routine>,
}

pub fn instrument(checker: &Memcheck, stand_in: StandIn, version: Version, code: &mut Code) {
    let may_be_undefined = checker.tracks_values && [GUARDED, IN_RUST].contains(&version);
    let call = |code: &mut Code| call_stand_in(code, stand_in.helper, stand_in.argument, stand_in.keeps_vectors);
    code.push(Op::Successor(if may_be_undefined { GUARDED } else { CLEAN }));
    code.begin(0);
    match stand_in.routine.filter(|_| version != IN_RUST) {
        Some(routine) => {
            // A routine knows nothing of undefined registers, or of the variables that its arguments point into.
            let undefined = any_undefined(MACHINE.scalar & !MACHINE.preserved).filter(|_| may_be_undefined);
            let tagged = checker.bounds.iter().flat_map(|_| vakt_bounds::tests_for_tagged_arguments());
            undefined.chain(tagged).for_each(|test| code.exit_when(test, IN_RUST));
            code.when(Test::Declines(routine), call);
        }
        None => call(code),
    }
    frames::release_return_address(checker, code);
    code.execute();
}
