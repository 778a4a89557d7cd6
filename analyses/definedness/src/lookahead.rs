//! Tells a branch on an undefined value that changes nothing from one that does.
//!
//! An optimiser may turn `if (valid && value > 0)` into a branch on `value` and then one on `valid`, or choose by a
//! branch between two values that nothing will use. Such a program is correct. So before a branch is reported, both
//! ways on from it are run on copies of the registers, for as long as they only compute. It is harmless if they meet
//! and are then alike. Only an optimiser speculates, so the caller does not ask about unoptimised code.

use crate::way::{Spot, Surroundings, Way, conditions, only_tests};
use arrayvec::ArrayVec;
use vakt_ir::{AccessKind, Cells, Control, Instruction, Machine, StackChange};

/// How many instructions are followed up to the meeting, and again after it.
const REACH: usize = 16;
/// Stands for the address of any return, since compilers make copies of a function's end.
const RETURN: u64 = u64::MAX;

pub fn instruction_at<S: Surroundings>(pc: u64, around: &mut S) -> Option<Instruction> {
    around.describe(pc).map(|described| *S::parts(&described).0)
}

/// Where the branch at `pc` may go, if an optimiser could have added it.
pub fn ways_from(pc: u64, around: &mut impl Surroundings) -> Option<[u64; 2]> {
    let branch = instruction_at(pc, around)?;
    let Control::Branch(target) = branch.control else { return None };
    // A branch over nothing is the program's own test, whose body has come to nothing.
    (only_tests(&branch) && target != branch.next_pc()).then_some([target, branch.next_pc()])
}

/// Whether it makes no difference which way the branch at `pc` goes.
pub fn is_harmless_branch<S: Surroundings>(machine: &Machine, pc: u64, around: &mut S) -> bool {
    let Some(starts) = ways_from(pc, around) else { return false };
    let new_sides = || [0, 1].map(|side| Side { way: Way::new(machine, starts[side]), rival: starts[1 - side] });
    let Some(distances) = meeting(new_sides(), around) else { return false };

    let mut sides = new_sides();
    for (side, distance) in sides.iter_mut().zip(distances) {
        (0..distance).for_each(|_| _ = side.step(around));
    }
    // What was only loaded for the other test may linger, as long as nothing is seen to use it.
    let [a, b] = &mut sides;
    let mut scratch = a.way.tested & !b.way.written | b.way.tested & !a.way.written;
    for _ in 0..REACH {
        let (differing, stale) = differences(&a.way, &b.way, around);
        let Some(next) = instruction_at(a.way.pc, around) else { return false };
        if (differing | stale).is_empty() {
            return true;
        }
        match (a.step(around), b.step(around)) {
            (Some(()), Some(())) if a.way.pc == b.way.pc => scratch = scratch & !next.writes,
            (None, None) => return (differing & (next.reads | !scratch) | next.reads & stale).is_empty(),
            _ => return false,
        }
    }
    (differences(&a.way, &b.way, around).0 & !scratch).is_empty()
}

/// The registers in which two ways differ; and the conditions, unless both last set them at one place and to the same.
fn differences(one: &Way, other: &Way, around: &impl Surroundings) -> (Cells, Cells) {
    let (machine, conditions) = (one.machine, conditions(one.machine));
    let cells = one.beside(other, around).into_iter().fold(Cells::NONE, |cells, (spot, [mine, theirs])| match spot {
        Spot::Register(offset) if mine != theirs => cells | machine.cell_of(offset),
        _ => cells,
    });
    (cells & !conditions, if one.compared_at == other.compared_at { cells & conditions } else { conditions })
}

/// How many steps each way takes to the first place that both reach. They go in turns, since most meet soon.
fn meeting<S: Surroundings>(mut sides: [Side; 2], around: &mut S) -> Option<[usize; 2]> {
    let mut routes = [const { ArrayVec::<u64, REACH>::new_const() }; 2];
    for (steps, side) in (0..REACH).flat_map(|steps| [(steps, 0), (steps, 1)]) {
        if routes[side].len() < steps || steps > 0 && sides[side].step(around).is_none() {
            continue;
        }
        let pc = sides[side].way.pc;
        let place =
            if instruction_at(pc, around).is_some_and(|it| it.control == Control::Return) { RETURN } else { pc };
        if let Some(other_steps) = routes[1 - side].iter().position(|&other| other == place) {
            return Some(if side == 0 { [steps, other_steps] } else { [other_steps, steps] });
        }
        routes[side].push(place);
    }
    None
}

struct Side<'a> {
    way: Way<'a>,
    /// Where the other way starts.
    rival: u64,
}

impl Side<'_> {
    /// Runs one instruction, unless it does more than compute or cannot be foreseen.
    fn step(&mut self, around: &mut impl Surroundings) -> Option<()> {
        let instruction = instruction_at(self.way.pc, around)?;
        let only_computes = instruction.accesses().iter().all(|access| access.kind == AccessKind::Read)
            && matches!(instruction.control, Control::Next | Control::Jump(Some(_)) | Control::Branch(_))
            && instruction.stack == StackChange::None
            && !instruction.atomic;
        if only_computes.then(|| self.way.step(around))?.is_err() {
            // It may be one more undefined test in the same chain.
            let ways = ways_from(instruction.pc, around)?;
            self.way.branch_to(ways[1 - ways.iter().position(|&pc| pc == self.rival)?]);
        }
        Some(())
    }
}
