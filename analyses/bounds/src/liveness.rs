//! Which registers' tags a function may still look at, at each of its instructions. The others are not worked out.

use crate::linear::{self, Linear};
use vakt_engine::MACHINE;
use vakt_ir::flow::{Effect, Flow};
use vakt_ir::{Cells, Control, Instruction};

const ALL: Cells = Cells(u64::MAX);

/// What an instruction does with tags.
pub struct Step {
    pc: u64,
    control: Control,
    uses: Cells,
    /// These are used only if the tag of something that it writes is.
    passes_on: Cells,
    writes: Cells,
}

impl Step {
    pub fn new(instruction: &Instruction, flow: &Flow) -> Self {
        let stored = flow.effects().iter().filter_map(|effect| match *effect {
            Effect::Store { value, .. } => Some(Linear::of(flow, value).cells),
            _ => None,
        });
        let addresses = instruction.accesses().iter().map(|access| access.address_cells & !access.scaled_cells);
        let chosen = linear::choice(flow).map(|(_, one, other)| one | other);
        Self {
            pc: instruction.pc,
            control: instruction.control,
            uses: union(stored.chain(addresses)),
            passes_on: union(linear::results(flow).map(|(_, sum)| sum.cells).chain(chosen)),
            writes: instruction.writes,
        }
    }
}

fn union(sets: impl Iterator<Item = Cells>) -> Cells {
    sets.fold(Cells::NONE, |all, cells| all | cells)
}

/// By address: those that are needed before the instruction there.
pub struct Liveness(Vec<(u64, Cells)>);

impl Liveness {
    pub fn new(steps: &[Step]) -> Self {
        let arguments = union(MACHINE.arguments.iter().map(|&register| MACHINE.cell_of(register)));
        let mut this = Self(steps.iter().map(|step| (step.pc, Cells::NONE)).collect());
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (index, step) in steps.iter().enumerate().rev() {
                let next = this.0.get(index + 1).map_or(ALL, |next| next.1);
                let after = match step.control {
                    Control::Next => next,
                    Control::Branch(target) => next | this.before(target),
                    Control::Jump(Some(target)) => this.before(target),
                    Control::Call(_) => arguments,
                    Control::Return => MACHINE.cell_of(MACHINE.result),
                    _ => ALL,
                };
                let passed_on = if (after & step.writes).is_empty() { Cells::NONE } else { step.passes_on };
                let before = after & !step.writes | step.uses | passed_on;
                has_changed |= std::mem::replace(&mut this.0[index].1, before) != before;
            }
        }
        this
    }

    pub fn before(&self, pc: u64) -> Cells {
        self.0.binary_search_by_key(&pc, |entry| entry.0).map_or(ALL, |index| self.0[index].1)
    }

    pub fn after(&self, instruction: &Instruction) -> Cells {
        if instruction.control == Control::Next { self.before(instruction.next_pc()) } else { ALL }
    }
}
