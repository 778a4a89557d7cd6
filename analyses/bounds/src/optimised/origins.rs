//! Works out, before an optimised function runs, which of its registers hold pointers that come from its arguments.
//!
//! An optimiser folds constants into addresses, and walks two arrays with one pointer and their distance. So a value
//! counts as an argument's only if it is that argument plus things that cannot be a distance between pointers. Whatever
//! is not understood is `Unknown`, and is not checked.

use crate::linear::Linear;
use crate::tags::cell_of;
use vakt_engine::MACHINE;
use vakt_ir::flow::{Binary, Effect, Flow, Id, Operation};
use vakt_ir::{Access, Anchor, Cells, Control, Instruction, StackChange};

/// No program lies below this address.
const LOWEST_ADDRESS: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Nothing is known to come here yet.
    Unreached,
    Constant(u64),
    /// A sum. `whole` has a bit for each argument that is a term of it, and `mixed` for each that has gone into it in
    /// some other way. Unless it `is_number`, any term may be a pointer.
    Sum {
        whole: u8,
        mixed: u8,
        is_number: bool,
    },
    /// This far from where the stack pointer stood at the function's entry. If `is_moved`, that is only where it began.
    Frame {
        offset: i64,
        is_moved: bool,
    },
    /// It began at this address.
    Moved(u64),
    Unknown,
}

use Origin::{Constant, Frame, Moved, Sum, Unknown, Unreached};

const NUMBER: Origin = Sum { whole: 0, mixed: 0, is_number: true };
/// What the program has stored, or a function has returned.
const VALUE: Origin = Sum { whole: 0, mixed: 0, is_number: false };

impl Origin {
    /// The arguments of which one, if any is a pointer, is the pointer that this comes from.
    pub fn arguments(self) -> u8 {
        if let Sum { whole, mixed, .. } = self { whole & !mixed } else { 0 }
    }

    pub fn is_moved(self) -> bool {
        matches!(self, Frame { is_moved: true, .. } | Moved(_))
    }

    /// Forgets a constant's value.
    fn roughly(self) -> Self {
        match self {
            Constant(value) if value.cast_signed().unsigned_abs() < LOWEST_ADDRESS => NUMBER,
            Constant(value) if value.cast_signed() > 0 => Moved(value),
            // It may be a global's address, taken away.
            Constant(_) => Unknown,
            other => other,
        }
    }

    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Unreached, _) | (_, Unreached) => return Unreached,
            (Constant(a), Constant(b)) => return Constant(a.wrapping_add(b)),
            (Frame { offset, is_moved }, Constant(added)) | (Constant(added), Frame { offset, is_moved }) => {
                return Frame { offset: offset.wrapping_add(added.cast_signed()), is_moved };
            }
            _ => {}
        }
        match (self.roughly(), other.roughly()) {
            (Sum { whole: a, mixed: b, is_number: c }, Sum { whole, mixed, is_number }) => {
                Sum { whole: a | whole, mixed: b | mixed | a & whole, is_number: c && is_number }
            }
            (Frame { offset, .. }, Sum { .. }) | (Sum { .. }, Frame { offset, .. }) => Frame { offset, is_moved: true },
            (Moved(address), Sum { .. }) | (Sum { .. }, Moved(address)) => Moved(address),
            _ => Unknown,
        }
    }

    fn minus(self, other: Self) -> Self {
        match other {
            Constant(value) => self.plus(Constant(value.wrapping_neg())),
            Unreached | Sum { is_number: true, .. } => self.plus(other),
            _ => Unknown,
        }
    }

    /// What is left when bits are moved or masked. A multiple of a pointer is none.
    fn reworked(self, becomes_number: bool) -> Self {
        match self.roughly() {
            Sum { whole, mixed, is_number } => {
                Sum { whole: 0, mixed: whole | mixed, is_number: is_number || becomes_number }
            }
            Unreached => Unreached,
            _ => Unknown,
        }
    }

    /// Where two ways meet.
    fn or(self, other: Self) -> Self {
        match (self, other) {
            (Unreached, one) | (one, Unreached) => return one,
            _ if self == other => return self,
            _ => {}
        }
        match (self.roughly(), other.roughly()) {
            (Sum { whole: a, mixed: b, is_number: c }, Sum { whole, mixed, is_number }) => {
                Sum { whole: a & whole, mixed: b | mixed | a ^ whole, is_number: c && is_number }
            }
            // Where a moved pointer began is only a hint, and any is better than none.
            (Frame { offset, .. }, Frame { .. } | Moved(_) | Sum { .. })
            | (Moved(_) | Sum { .. }, Frame { offset, .. }) => Frame { offset, is_moved: true },
            (Moved(address), Moved(_) | Sum { .. }) | (Sum { .. }, Moved(address)) => Moved(address),
            _ => Unknown,
        }
    }
}

/// By cell, before an instruction.
#[derive(Clone, PartialEq, Eq)]
pub struct Registers(Vec<Origin>);

impl Registers {
    fn all(origin: Origin) -> Self {
        Self(vec![origin; MACHINE.general.indexes().last().map_or(0, |last| last + 1)])
    }

    fn at_entry() -> Self {
        let mut registers = Self::all(Unknown);
        for (index, &register) in MACHINE.arguments.iter().enumerate() {
            registers.0[cell_of(register)] = Sum { whole: 1 << index, mixed: 0, is_number: false };
        }
        registers.0[cell_of(MACHINE.stack_pointer)] = Frame { offset: 0, is_moved: false };
        registers
    }

    /// Where an exception lands.
    fn out_of_nowhere() -> Self {
        let mut registers = Self::all(Unknown);
        registers.0[cell_of(MACHINE.stack_pointer)] = Unreached;
        registers
    }

    pub fn get(&self, register: u16) -> Origin {
        self.0.get(cell_of(register)).copied().unwrap_or(Unknown)
    }

    /// How far the stack pointer is from where it stood at the function's entry.
    pub fn depth(&self) -> Option<i64> {
        if let Frame { offset, is_moved: false } = self.get(MACHINE.stack_pointer) { Some(offset) } else { None }
    }

    pub fn address(&self, access: &Access) -> Origin {
        let base = match access.anchor {
            Anchor::Stack(_) | Anchor::StackIndexed => self.get(MACHINE.stack_pointer),
            Anchor::ThreadLocal(_) => Unknown,
            _ => Constant(0),
        };
        let term = |cell: usize| match (access.scaled_cells & Cells::one(cell)).is_empty() {
            true => self.0[cell],
            false => self.0[cell].reworked(true),
        };
        access.address_cells.indexes().map(term).fold(base.plus(Constant(access.displacement as u64)), Origin::plus)
    }

    /// Whether the access itself adds an index to a constant address.
    pub fn is_subscript(&self, access: &Access) -> bool {
        let Moved(address) = self.address(access) else { return false };
        let is_moved = |cell: usize| self.0[cell].is_moved();
        (access.displacement.cast_unsigned() == address || access.displacement == 0)
            && !access.address_cells.indexes().any(is_moved)
    }

    fn value(&self, step: &Step, id: Id) -> Origin {
        let (flow, of) = (step.flow, |id| self.value(step, id));
        let sum = Linear::of(flow, id);
        match flow.node(id).operation {
            _ if sum.is_constant() => Constant(sum.constant as u64),
            _ if flow.size(id) < 8 => NUMBER,
            _ if flow.size(id) > 8 => Unknown,
            Operation::Get(register) => self.get(register),
            Operation::Resize { a, .. } | Operation::Extract { a, .. } if flow.size(a) < 8 => NUMBER,
            Operation::Load { access, .. } => match self.address(&step.instruction.accesses()[usize::from(access)]) {
                // It may be anything that was spilled.
                Frame { is_moved: false, .. } => Unknown,
                Constant(address) => (step.table_entry)(address).map_or(VALUE, Constant),
                _ if self.depth().is_none() => Unknown,
                _ => VALUE,
            },
            Operation::Select { a, b, .. } => of(a).or(of(b)),
            Operation::Binary { op, lane: 8, a, b } => match (op, of(a), of(b)) {
                (Binary::Add, a, b) => a.plus(b),
                (Binary::Sub, a, b) => a.minus(b),
                (Binary::ShiftRight | Binary::ShiftRightSigned, ..) => NUMBER,
                (Binary::And, _, Constant(mask)) if mask <= u32::MAX.into() => NUMBER,
                (Binary::And | Binary::Or, a, Constant(_)) => a.reworked(false),
                (Binary::ShiftLeft, a, _) => a.reworked(true),
                (Binary::Mul, a, b) => a.reworked(true).plus(b.reworked(true)),
                _ => Unknown,
            },
            _ => Unknown,
        }
    }

    fn after(&self, step: &Step) -> Self {
        let (instruction, sp) = (step.instruction, MACHINE.stack_pointer);
        let mut after = self.clone();
        let is_call = matches!(instruction.control, Control::Call(_));
        let changed = if is_call { !MACHINE.preserved } else { instruction.writes };
        (changed & MACHINE.general).indexes().for_each(|cell| after.0[cell] = Unknown);
        if is_call {
            after.0[cell_of(MACHINE.result)] = VALUE;
            return after;
        }
        for effect in step.flow.effects() {
            if let Effect::Put { offset, value } = *effect
                && !(MACHINE.cell_of(offset) & MACHINE.general).is_empty()
            {
                after.0[cell_of(offset)] = self.value(step, value);
            }
        }
        after.0[cell_of(sp)] = match instruction.stack {
            StackChange::None => self.get(sp),
            StackChange::By(bytes) => self.get(sp).plus(Constant(i64::from(bytes) as u64)),
            StackChange::ToFrame(bytes) => self.get(MACHINE.frame_pointer).plus(Constant(i64::from(bytes) as u64)),
            StackChange::Adjusted | StackChange::Replaced => Unknown,
        };
        after
    }
}

struct Step<'a> {
    instruction: &'a Instruction,
    flow: &'a Flow,
    table_entry: &'a dyn Fn(u64) -> Option<u64>,
}

/// The registers before each instruction of `code`, which is in order of address.
///
/// `labels` are where its computed jumps may go. `table_entry` reads a word of the module's table of addresses.
pub fn trace(
    code: &[(Instruction, Flow)],
    entry: u64,
    labels: &[u64],
    table_entry: &dyn Fn(u64) -> Option<u64>,
) -> Vec<Option<Registers>> {
    let index_of = |pc: u64| code.binary_search_by_key(&pc, |it| it.0.pc).ok();
    let mut before: Vec<Option<Registers>> = vec![None; code.len()];
    let is_padding = |(it, flow): &(Instruction, Flow)| it.control == Control::Next && flow.effects().is_empty();
    let landings = (0..code.len()).filter(|&index| !is_padding(&code[index]));
    let landings = landings.map(|index| (index, Registers::out_of_nowhere as fn() -> Registers));
    for (start, seed) in index_of(entry).map(|index| (index, Registers::at_entry as _)).into_iter().chain(landings) {
        if before[start].is_some() {
            continue;
        }
        before[start] = Some(seed());
        // In order of address, so that most ways into an instruction are seen before it.
        let mut pending = std::collections::BTreeSet::from([start]);
        while let Some(index) = pending.pop_first() {
            let (instruction, flow) = &code[index];
            let step = Step { instruction, flow, table_entry };
            let Some(after) = before[index].as_ref().map(|registers| registers.after(&step)) else { continue };
            let next = instruction.next_pc();
            let targets = match instruction.control {
                Control::Return => &[][..],
                Control::Jump(None) => labels,
                Control::Jump(Some(target)) => &[target],
                Control::Branch(target) => &[target, next],
                _ => &[next],
            };
            for target in targets.iter().copied().filter_map(index_of) {
                let met = before[target].as_ref().map_or_else(
                    || after.clone(),
                    |old| Registers(old.0.iter().zip(&after.0).map(|(old, new)| old.or(*new)).collect()),
                );
                if before[target].as_ref() != Some(&met) {
                    before[target] = Some(met);
                    pending.insert(target);
                }
            }
        }
    }
    before
}
