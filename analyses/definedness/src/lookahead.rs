//! Tells a branch on an undefined value that changes nothing from one that does.
//!
//! An optimiser may turn `if (valid && value > 0)` into a branch on `value` and then one on `valid`, or choose by a
//! branch between two values that nothing will use. Such a program is correct. So before a branch is reported, both
//! ways on from it are run on copies of the registers, for as long as they only compute. It is harmless if they meet
//! and are then alike. Only an optimiser speculates, so the caller does not ask about unoptimised code.

use crate::interpret::{Inputs, Interpreter, Words, words_of};
use crate::word::{Bits, ones};
use arrayvec::ArrayVec;
use std::hash::{DefaultHasher, Hash, Hasher};
use vakt_ir::flow::{Effect, Flow};
use vakt_ir::{AccessKind, Cells, Control, Instruction, Machine, RegisterFile, Shape, StackChange};

/// How many instructions are followed up to the meeting, and again after it.
const REACH: usize = 16;
const LARGEST_LOAD: usize = 64;
/// Stands for the address of any return, since compilers make copies of a function's end.
const RETURN: u64 = u64::MAX;

/// A thread that is about to branch, and the program around it. Nothing here changes either.
pub trait Surroundings {
    type Described;

    fn describe(&mut self, pc: u64) -> Option<Self::Described>;
    fn parts(described: &Self::Described) -> (&Instruction, &Flow);
    fn registers(&self) -> &dyn RegisterFile;
    /// The shadow of an aligned word of the register file.
    fn shadow(&self, offset: u16) -> u64;
    /// The value and the shadow of the instruction's only access, given these registers. False if it is not allowed.
    fn load(&self, described: &Self::Described, registers: &dyn RegisterFile, into: [&mut [u8]; 2]) -> bool;
}

/// Whether it makes no difference which way the branch at `pc` goes.
pub fn is_harmless_branch<S: Surroundings>(machine: &Machine, pc: u64, around: &mut S) -> bool {
    let Some(branch) = around.describe(pc).map(|described| *S::parts(&described).0) else { return false };
    let Control::Branch(target) = branch.control else { return false };
    // A branch over nothing is the program's own test, whose body has come to nothing. No optimiser adds one.
    if !only_tests(&branch) || target == branch.next_pc() {
        return false;
    }
    let starts = [target, branch.next_pc()];
    let new_ways =
        || [0, 1].map(|side| Way::new(machine, starts[side], starts[1 - side], machine.scalar & !machine.general));
    let Some(distances) = meeting(new_ways(), around) else { return false };

    let mut ways = new_ways();
    for (way, distance) in ways.iter_mut().zip(distances) {
        (0..distance).for_each(|_| _ = way.step(around));
    }
    // What was only loaded for the other test may linger, as long as nothing is seen to use it.
    let [a, b] = &mut ways;
    let mut scratch = a.tested & !b.written | b.tested & !a.written;
    for _ in 0..REACH {
        let differing = a.differences(b, around) | b.differences(a, around);
        let Some(next) = around.describe(a.pc).map(|described| *S::parts(&described).0) else { return false };
        if differing.is_empty() && a.stale(b, around).is_empty() {
            return true;
        }
        match (a.step(around), b.step(around)) {
            (Some(()), Some(())) if a.pc == b.pc => scratch = scratch & !next.writes,
            (None, None) => return (differing & (next.reads | !scratch) | next.reads & a.stale(b, around)).is_empty(),
            _ => return false,
        }
    }
    ((a.differences(b, around) | b.differences(a, around)) & !scratch).is_empty()
}

/// Whether a branch does nothing but look at the conditions, or at a register.
fn only_tests(branch: &Instruction) -> bool {
    branch.writes.is_empty() && branch.accesses().is_empty()
}

/// How many steps each way takes to the first place that both reach. They go in turns, since most meet soon.
fn meeting<S: Surroundings>(mut ways: [Way; 2], around: &mut S) -> Option<[usize; 2]> {
    let mut routes = [const { ArrayVec::<u64, REACH>::new_const() }; 2];
    for (steps, side) in (0..REACH).flat_map(|steps| [(steps, 0), (steps, 1)]) {
        if routes[side].len() < steps || steps > 0 && ways[side].step(around).is_none() {
            continue;
        }
        let place = ways[side].place(around);
        if let Some(other_steps) = routes[1 - side].iter().position(|&other| other == place) {
            return Some(if side == 0 { [steps, other_steps] } else { [other_steps, steps] });
        }
        routes[side].push(place);
    }
    None
}

/// The bytes of one word of the register file that a way has written.
#[derive(Clone, Copy)]
struct Change {
    offset: u16,
    mask: u64,
    bits: Bits<u64>,
}

/// One way on from the branch.
struct Way<'a> {
    machine: &'a Machine,
    pc: u64,
    /// Where the other way starts.
    rival: u64,
    conditions: Cells,
    /// The instruction that last set the conditions, if it is on this way.
    compared_at: Option<u64>,
    changes: Vec<Change>,
    written: Cells,
    /// The written cells that have been used since, and those of them that were so when a branch was passed.
    used: Cells,
    tested: Cells,
    /// For a cell whose value could not be worked out, a hash of what it was made from; otherwise 0.
    unknowns: Vec<u64>,
}

impl<'a> Way<'a> {
    fn new(machine: &'a Machine, pc: u64, rival: u64, conditions: Cells) -> Self {
        let (written, used, tested) = Default::default();
        let (changes, unknowns) = (Vec::new(), vec![0; machine.cells.len()]);
        Self { machine, pc, rival, conditions, compared_at: None, changes, written, used, tested, unknowns }
    }

    fn place<S: Surroundings>(&self, around: &mut S) -> u64 {
        let returns = around.describe(self.pc).is_some_and(|it| S::parts(&it).0.control == Control::Return);
        if returns { RETURN } else { self.pc }
    }

    /// The conditions, unless both ways last set them at the same place and to the same.
    fn stale(&self, other: &Self, around: &impl Surroundings) -> Cells {
        let is_alike = |cell| self.digest(cell, around) == other.digest(cell, around);
        if self.compared_at == other.compared_at && self.conditions.indexes().all(is_alike) {
            Cells::NONE
        } else {
            self.conditions
        }
    }

    /// A hash of all that is known of a cell.
    fn digest(&self, cell: usize, around: &impl Surroundings) -> u64 {
        let (view, mut hasher) = (View { way: self, around, loaded: [&[]; 2] }, DefaultHasher::new());
        let size = if Cells::one(cell) == self.conditions { 1 } else { 8 };
        for bits in self.machine.cells[cell].clone().step_by(size.into()).map(|offset| view.bits(offset, size)) {
            (bits.value, bits.shadow).hash(&mut hasher);
        }
        self.unknowns[cell].hash(&mut hasher);
        hasher.finish()
    }

    /// Names a result that cannot be worked out, so that it is like another only if made in the same way from the same.
    fn name_unknown(&self, instruction: &Instruction, loaded: &impl Hash, around: &impl Surroundings) -> u64 {
        let mut hasher = DefaultHasher::new();
        (instruction.pc, loaded).hash(&mut hasher);
        instruction.reads.indexes().for_each(|cell| self.digest(cell, around).hash(&mut hasher));
        hasher.finish() | 1
    }

    /// The cells that this way has changed to something else than the other holds, apart from the conditions.
    fn differences(&self, other: &Self, around: &impl Surroundings) -> Cells {
        let changed = self.changes.iter().map(|change| (change.offset, self.machine.cell_of(change.offset)));
        changed.filter(|&(_, cell)| cell != self.conditions).fold(Cells::NONE, |cells, (offset, cell)| {
            let [mine, theirs] = [self, other].map(|way| View { way, around, loaded: [&[]; 2] }.bits(offset, 8));
            let is_alike = (mine.value, mine.shadow) == (theirs.value, theirs.shadow)
                && cell.indexes().all(|index| self.unknowns[index] == other.unknowns[index]);
            if is_alike { cells } else { cells | cell }
        })
    }

    /// Runs one instruction, unless it does more than compute or cannot be foreseen.
    fn step<S: Surroundings>(&mut self, around: &mut S) -> Option<()> {
        let described = around.describe(self.pc)?;
        let (instruction, flow) = S::parts(&described);
        let mut loaded = [[0; LARGEST_LOAD]; 2];
        let view = View { way: self, around, loaded: [&[]; 2] };
        let only_computes = match instruction.accesses() {
            [] => true,
            [it] if it.kind == AccessKind::Read && it.shape == Shape::Plain && usize::from(it.size) <= LARGEST_LOAD => {
                let is_defined = |cell: usize| view.bits(self.machine.cells[cell].start, 8).shadow == 0;
                it.address_cells.indexes().all(is_defined)
                    && around.load(&described, &view, loaded.each_mut().map(|bytes| &mut bytes[..it.size.into()]))
            }
            _ => false,
        };
        if !only_computes || instruction.stack != StackChange::None || instruction.atomic {
            return None;
        }
        let mut results = Interpreter::new(flow);
        results.run_with_values(&mut View { loaded: loaded.each_ref().map(|bytes| &bytes[..]), ..view }).ok()?;
        let decision = flow.effects().iter().find_map(|effect| match *effect {
            Effect::Decide(value) => Some(results.word(value, 0)),
            _ => None,
        });
        self.pc = match (instruction.control, decision) {
            (Control::Next, None) => instruction.next_pc(),
            (Control::Jump(Some(target)), None) => target,
            (Control::Branch(target), Some(taken)) if only_tests(instruction) => {
                self.tested = self.used;
                match (taken.shadow, taken.value) {
                    (0, 0) => instruction.next_pc(),
                    (0, _) => target,
                    // One more undefined test in the same chain.
                    _ if target == self.rival => instruction.next_pc(),
                    _ if instruction.next_pc() == self.rival => target,
                    _ => return None,
                }
            }
            _ => return None,
        };
        let puts = flow.effects().iter().filter_map(|effect| match *effect {
            Effect::Put { offset, value } => Some((offset, value)),
            _ => None,
        });
        let is_unknown = instruction.reads.indexes().any(|cell| self.unknowns[cell] != 0)
            || puts.clone().any(|(_, value)| !flow.node(value).computable);
        let name = if is_unknown { self.name_unknown(instruction, &loaded, around) } else { 0 };
        instruction.writes.indexes().for_each(|cell| self.unknowns[cell] = 0);
        for (offset, value) in puts {
            for (at, size) in words_of(flow.size(value)) {
                let (offset, unknown) = (offset + u16::from(at), Bits { value: name, shadow: u64::MAX });
                let bits = if flow.node(value).computable { results.word(value, at) } else { unknown };
                // A result with no undefined bit owes nothing to an unknown input.
                if bits.shadow & ones(size) != 0 {
                    self.machine.cell_of(offset).indexes().for_each(|cell| self.unknowns[cell] = name);
                }
                self.write(offset, size, bits);
            }
        }
        self.note_use(instruction);
        Some(())
    }

    fn note_use(&mut self, instruction: &Instruction) {
        let compares = !(instruction.writes & self.conditions).is_empty();
        if compares {
            self.compared_at = Some(instruction.pc);
        }
        // Arithmetic may be done for the sake of its conditions.
        let own = if compares { instruction.reads & instruction.writes } else { Cells::NONE };
        self.used = (self.used | instruction.reads & self.written) & !instruction.writes | own;
        self.tested = self.tested & !instruction.writes;
        self.written |= instruction.writes;
    }

    fn write(&mut self, offset: u16, size: u8, bits: Bits<u64>) {
        let (offset, place) = (offset & !7, 8 * (offset % 8));
        let (mask, bits) = (ones(size) << place, bits.map(|word| (word & ones(size)) << place));
        match self.changes.iter_mut().find(|change| change.offset == offset) {
            Some(old) => {
                *old = Change { offset, mask: old.mask | mask, bits: old.bits.map(|it| it & !mask).join(bits) }
            }
            None => self.changes.push(Change { offset, mask, bits }),
        }
    }
}

/// The thread as it would be after a way's changes.
struct View<'a, S> {
    way: &'a Way<'a>,
    around: &'a S,
    loaded: [&'a [u8]; 2],
}

impl<S: Surroundings> View<'_, S> {
    /// Bytes within one word.
    fn bits(&self, offset: u16, size: u8) -> Bits<u64> {
        let (mut value, place) = ([0; 8], 8 * (offset % 8));
        self.around.registers().read(offset, &mut value[..size.into()]);
        let is_tracked = offset < self.way.machine.file_size && !crate::is_stack_pointer(self.way.machine, offset);
        let shadow = if is_tracked { self.around.shadow(offset & !7) } else { 0 };
        let mut bits = Bits { value: u64::from_le_bytes(value) << place, shadow };
        if let Some(change) = self.way.changes.iter().find(|change| change.offset == offset & !7) {
            bits = bits.map(|word| word & !change.mask).join(change.bits);
        }
        bits.map(|word| word >> place & ones(size))
    }
}

impl<S: Surroundings> RegisterFile for View<'_, S> {
    fn read(&self, offset: u16, into: &mut [u8]) {
        for (at, bytes) in (offset..).step_by(8).zip(into.chunks_mut(8)) {
            bytes.copy_from_slice(&self.bits(at, bytes.len() as u8).value.to_le_bytes()[..bytes.len()]);
        }
    }
}

impl<S: Surroundings> Inputs<u64> for View<'_, S> {
    fn register(&mut self, offset: u16, size: u8, _valued: bool, into: &mut Words<u64>) {
        into.extend(words_of(size).map(|(at, size)| self.bits(offset + u16::from(at), size)));
    }

    fn condition(&mut self, offset: u16, _valued: bool) -> Bits<u64> {
        self.bits(offset, 1).bit(0)
    }

    fn memory(&mut self, _access: u8, offset: u16, size: u8, _valued: bool, into: &mut Words<u64>) {
        let [value, shadow] = self.loaded.map(|bytes| &bytes[offset.into()..]);
        crate::evaluate::push_words(value, shadow, size, into);
    }
}
