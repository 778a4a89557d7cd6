//! The code in place of a function that Memcheck stands in for.

use super::{CLEAN, GUARDED, IN_RUST, any_undefined, frames};
use crate::Memcheck;
use crate::state::DEFINED;
use vakt_definedness::UNDEFINED_CELLS;
use vakt_engine::MACHINE;
use vakt_intercept::{AllocatorFunction, call_stand_in};
use vakt_ir::{BinaryOp, Cells, Code, HelperId, Op, Place, Routine, Test, Version};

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
            let (count, pointers) = arguments_of(routine);
            if may_be_undefined {
                settle_registers(code, count);
            }
            for index in (0..pointers).filter(|_| checker.bounds.is_some()) {
                vakt_bounds::exit_unless_argument_is_safe(code, index, count == 3, IN_RUST);
            }
            code.when(Test::Declines(routine), call);
        }
        None => call(code),
    }
    frames::release_return_address(checker, code);
    code.execute();
}

/// How many arguments it has, and how many of those are pointers that it goes through. A third is always their length.
fn arguments_of(routine: Routine) -> (usize, usize) {
    match routine {
        Routine::Shortcut(function) => (AllocatorFunction(function).argument_count(), 0),
        Routine::Length => (1, 1),
        Routine::FindInText => (2, 1),
        Routine::CompareText => (2, 2),
        Routine::Fill | Routine::FindInBytes => (3, 1),
        Routine::Copy { .. } | Routine::CompareBytes | Routine::CompareTextUpTo => (3, 2),
    }
}

/// Leaves for Rust if an argument is undefined. The other registers that the function may change become defined.
fn settle_registers(code: &mut Code, count: usize) {
    let arguments = MACHINE.arguments[..count].iter().fold(Cells::NONE, |cells, &it| cells | MACHINE.cell_of(it));
    any_undefined(arguments).for_each(|test| code.exit_when(test, IN_RUST));
    let dead = MACHINE.scalar & !MACHINE.preserved & !arguments;
    for test in any_undefined(dead) {
        code.when(test, |code| {
            for bytes in dead.indexes().map(|cell| &MACHINE.cells[cell]) {
                code.fill(Place::Slot(bytes.start), bytes.end - bytes.start, DEFINED);
            }
            code.update(Place::Slot(UNDEFINED_CELLS), 8, BinaryOp::And, !dead.0);
        });
    }
}
