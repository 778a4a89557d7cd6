//! Works out, before an optimised function runs, where the pointers in its registers come from.
//!
//! An optimiser folds constants into addresses, and walks two arrays with one pointer and their distance. But what the
//! function is passed, loads, or gets back from a call is one of the program's own pointers. A value counts as coming from
//! such a *root* only if it is that root plus things that cannot be a distance between pointers. Whatever is not understood
//! is `Unknown`, and is not checked.

use super::rooms::{ALIGNMENT, Room};
use super::sum::{Source, Sum};
use crate::linear::Linear;
use crate::tags::cell_of;
use rustc_hash::FxHashMap;
use vakt_engine::MACHINE;
use vakt_ir::flow::{Binary, Effect, Flow, Id, Operation};
use vakt_ir::{Access, Anchor, Cells, Control, Instruction, Shape, StackChange};

/// No program lies below this address.
const LOWEST_ADDRESS: u64 = 1 << 16;
/// From the stack pointer, anything this far up may be past a place for the arguments of calls.
const SMALLEST_ARGUMENT_AREA: i64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Nothing is known to come here yet.
    Unreached,
    Constant(u64),
    Terms(Sum),
    /// This far from where the stack pointer stood at the function's entry. If `is_moved`, that is only where it began.
    Frame {
        offset: i64,
        is_moved: bool,
    },
    /// It began at this address.
    Moved(u64),
    Unknown,
}

use Origin::{Constant, Frame, Moved, Terms, Unknown, Unreached};

const NUMBER: Origin = Terms(Sum::NUMBER);

impl Origin {
    pub fn sum(self) -> Sum {
        if let Terms(sum) = self { sum } else { Sum::NUMBER }
    }

    pub fn is_address(constant: u64) -> bool {
        matches!(Constant(constant).roughly(), Moved(_))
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
            (Terms(sum), Constant(added)) | (Constant(added), Terms(sum)) if Constant(added).roughly() == NUMBER => {
                return Terms(sum.plus_constant(added as i32));
            }
            _ => {}
        }
        match (self.roughly(), other.roughly()) {
            (Terms(a), Terms(b)) => Terms(a.plus(b)),
            (Frame { offset, .. }, Terms(_)) | (Terms(_), Frame { offset, .. }) => Frame { offset, is_moved: true },
            (Moved(address), Terms(_)) | (Terms(_), Moved(address)) => Moved(address),
            _ => Unknown,
        }
    }

    fn minus(self, other: Self) -> Self {
        match other {
            Constant(value) => self.plus(Constant(value.wrapping_neg())),
            Unreached | Terms(Sum { is_number: true, .. }) => self.plus(other),
            _ => Unknown,
        }
    }

    /// What is left when bits are moved or masked. A multiple of a pointer is none.
    fn reworked(self, becomes_number: bool) -> Self {
        match self.roughly() {
            Terms(sum) => Terms(sum.reworked(becomes_number)),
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
            (Terms(a), Terms(b)) => Terms(a.or(b)),
            // Where a moved pointer began is only a hint, and any is better than none.
            (Frame { offset, .. }, Frame { .. } | Moved(_) | Terms(_))
            | (Moved(_) | Terms(_), Frame { offset, .. }) => Frame { offset, is_moved: true },
            (Moved(address), Moved(_) | Terms(_)) | (Terms(_), Moved(address)) => Moved(address),
            _ => Unknown,
        }
    }
}

/// A register that is a known distance from where the stack pointer stood at the function's entry.
#[derive(Clone, Copy)]
pub struct Base {
    pub register: u16,
    pub depth: i32,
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
            registers.0[cell_of(register)] = Terms(Sum::argument(index));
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

    /// A function that makes room on the stack has a frame pointer.
    pub fn base(&self) -> Option<Base> {
        [MACHINE.stack_pointer, MACHINE.frame_pointer].into_iter().find_map(|register| match self.get(register) {
            Frame { offset, is_moved: false } => Some(Base { register, depth: offset.try_into().ok()? }),
            _ => None,
        })
    }

    /// While it stands at a room's start, it points into that room, unless the instruction adds too much to it.
    fn stack_pointer(&self, is_in_room: bool) -> Origin {
        match self.get(MACHINE.stack_pointer) {
            Terms(sum) if sum.added != Some(0) || !is_in_room => Unknown,
            origin => origin,
        }
    }

    /// Whether the bytes may be where the optimiser has put a register aside, which could hold anything.
    pub fn may_be_spill(&self, access: &Access) -> bool {
        match self.address(access) {
            Frame { is_moved, .. } => !is_moved,
            address => address == Unknown && self.depth().is_none(),
        }
    }

    pub fn address(&self, access: &Access) -> Origin {
        let base = match access.anchor {
            Anchor::Stack(_) | Anchor::StackIndexed => self.stack_pointer(access.displacement < SMALLEST_ARGUMENT_AREA),
            Anchor::ThreadLocal(_) => Unknown,
            _ => Constant(0),
        };
        let term = |cell: usize| match (access.scaled_cells & Cells::one(cell)).is_empty() {
            true => self.0[cell],
            false => self.0[cell].reworked(true),
        };
        // An index that is only part of a register is not among the cells.
        let is_indexed = matches!(access.anchor, Anchor::Unknown | Anchor::StackIndexed);
        let has_narrow_index = is_indexed && access.sum.is_none() && access.shape == Shape::Plain;
        let terms = access.address_cells.indexes().map(term).chain(has_narrow_index.then_some(NUMBER));
        terms.fold(base.plus(Constant(access.displacement as u64)), Origin::plus)
    }

    /// Whether the access itself adds an index to a constant address.
    pub fn is_subscript(&self, access: &Access) -> bool {
        let Moved(address) = self.address(access) else { return false };
        let is_moved = |cell: usize| self.0[cell].is_moved();
        (access.displacement.cast_unsigned() == address || access.displacement == 0)
            && !access.address_cells.indexes().any(is_moved)
    }

    pub fn value(&self, step: &Step, id: Id) -> Origin {
        let (flow, of) = (step.flow, |id| self.value(step, id));
        let sum = Linear::of(flow, id);
        match flow.node(id).operation {
            _ if sum.is_constant() => Constant(sum.constant as u64),
            _ if flow.size(id) < 8 => NUMBER,
            _ if flow.size(id) > 8 => Unknown,
            Operation::Get(register) if register == MACHINE.stack_pointer => {
                let added = crate::linear::results(flow).next().map_or(i64::MAX, |(_, sum)| sum.constant);
                self.stack_pointer(added < SMALLEST_ARGUMENT_AREA || added == ALIGNMENT as i64 - 1)
            }
            Operation::Get(register) => self.get(register),
            Operation::Resize { a, .. } | Operation::Extract { a, .. } if flow.size(a) < 8 => NUMBER,
            Operation::Load { access, .. } => match &step.instruction.accesses()[usize::from(access)] {
                access if access.size != 8 || access.shape != Shape::Plain => Unknown,
                // It puts back the caller's register.
                _ if step.instruction.stack != StackChange::None => Unknown,
                access if self.may_be_spill(access) => Terms(Sum::spilled(step.source)),
                access => {
                    let entry = if let Constant(at) = self.address(access) { (step.table_entry)(at) } else { None };
                    entry.map_or(Terms(Sum::of(step.source)), Constant)
                }
            },
            Operation::Select { a, b, .. } => of(a).or(of(b)),
            Operation::Binary { op, lane: 8, a, b } => match (op, of(a), of(b)) {
                (Binary::Add, a, b) => a.plus(b),
                (Binary::Sub, a, b) => a.minus(b),
                (Binary::ShiftRight | Binary::ShiftRightSigned, ..) => NUMBER,
                (Binary::And, _, Constant(mask)) if mask <= u32::MAX.into() => NUMBER,
                // Rounded up, a pointer stays in its object.
                (Binary::And, Terms(a), Constant(mask)) if a.added.map(i64::from) == Some(!mask as i64) => {
                    Terms(Sum { added: None, ..a })
                }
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
        let changed = step.changed_by_call.unwrap_or(instruction.writes);
        (changed & MACHINE.general & !MACHINE.cell_of(sp)).indexes().for_each(|cell| after.0[cell] = Unknown);
        if step.changed_by_call.is_some() {
            if !(changed & MACHINE.cell_of(MACHINE.result)).is_empty() {
                after.0[cell_of(MACHINE.result)] = Terms(Sum::of(step.source));
            }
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
            // The size of a large frame may not fit in an instruction.
            StackChange::Adjusted if after.depth().is_some() && after.depth() != self.depth() => after.get(sp),
            StackChange::Adjusted | StackChange::Replaced => Unknown,
        };
        if let Some(room) = step.room {
            after.0[cell_of(room.start)] = Terms(Sum::of(step.source));
        } else if instruction.stack == StackChange::Replaced {
            // What the stack pointer is given may be a room of another kind, worked out from the one above.
            let is_new_room = |cell: usize| self.0[cell].sum().added == Some(0);
            if !(instruction.reads & MACHINE.general).indexes().all(is_new_room) {
                after.0.iter_mut().filter(|it| it.sum().sources().next().is_some()).for_each(|it| *it = Unknown);
            }
        }
        after
    }
}

/// A function's instructions, in order of address.
#[derive(Clone, Copy)]
pub struct Listing<'a> {
    pub code: &'a [(Instruction, Flow)],
    /// By the index of the instruction that makes each.
    pub rooms: &'a FxHashMap<usize, Room>,
    /// What the small functions that it calls write, by address. GCC keeps values in the registers that they spare.
    pub leaves: &'a FxHashMap<u64, Option<Cells>>,
    /// Reads a word of the module's table of addresses.
    pub table_entry: &'a dyn Fn(u64) -> Option<u64>,
}

pub struct Step<'a> {
    pub instruction: &'a Instruction,
    pub flow: &'a Flow,
    /// The name of the pointer that it loads, gets or makes.
    pub source: Source,
    pub room: Option<&'a Room>,
    changed_by_call: Option<Cells>,
    table_entry: &'a dyn Fn(u64) -> Option<u64>,
}

impl<'a> Listing<'a> {
    pub fn step(&self, index: usize) -> Step<'a> {
        let ((instruction, flow), source) = (&self.code[index], Source::at(index));
        let changed_by_call = match instruction.control {
            Control::Call(target) => {
                let by_leaf = target.and_then(|target| *self.leaves.get(&target)?);
                Some(by_leaf.map_or(!MACHINE.preserved, |cells| (cells | instruction.writes) & !MACHINE.preserved))
            }
            _ => None,
        };
        Step { instruction, flow, source, room: self.rooms.get(&index), changed_by_call, table_entry: self.table_entry }
    }
}

/// The registers before each instruction. `labels` are where computed jumps may go.
pub fn trace(listing: &Listing, entry: u64, labels: &[u64]) -> Vec<Option<Registers>> {
    let code = listing.code;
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
            let (instruction, step) = (&code[index].0, listing.step(index));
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
