//! Runs one way on from a branch, on copies of the registers and of memory.

use crate::interpret::{Inputs, Interpreter, Words, words_of};
use crate::word::{Bits, ones};
use rustc_hash::FxHashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use vakt_ir::flow::{Effect, Flow, Id, Operation};
use vakt_ir::{Access, AccessKind, Anchor, Cells, Control, Instruction, Machine, RegisterFile, Shape};

const LARGEST_ACCESS: usize = 64;
/// A frame pointer lies no further than this above the stack pointer. Otherwise that register is like any other.
const LARGEST_FRAME: u64 = 1 << 16;

/// A thread that has stopped, and the program around it. Nothing here changes either.
pub trait Surroundings {
    type Described;

    fn describe(&mut self, pc: u64) -> Option<Self::Described>;
    fn parts(described: &Self::Described) -> (&Instruction, &Flow);
    /// What the instruction does, whatever its registers.
    fn operation(described: &Self::Described) -> u64;
    /// That of the instruction's only access, given these registers.
    fn address(described: &Self::Described, registers: &dyn RegisterFile) -> u64;
    fn registers(&self) -> &dyn RegisterFile;
    /// The shadow of an aligned word of the register file.
    fn shadow(&self, offset: u16) -> u64;
    /// Gives the value and the shadow of some bytes, and says whether the program may touch them.
    fn read(&self, address: u64, into: [&mut [u8]; 2]) -> bool;
}

/// An aligned word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Spot {
    Register(u16),
    Memory(u64),
}

/// A result that cannot be worked out, such as a sum of floats, counts as undefined and has a `name`: a hash of what it
/// was made from. So it is like another only if made in the same way from the same. Anything else has the name 0.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Content {
    pub value: u64,
    pub shadow: u64,
    pub name: u64,
}

/// The bytes of one word that a way has written.
#[derive(Clone, Copy, Default)]
pub struct Change {
    pub mask: u64,
    pub content: Content,
    /// They were written as a part of the function's own frame.
    pub is_in_frame: bool,
}

impl Change {
    fn over(&self, old: Content) -> Content {
        let Content { value, shadow, name } = self.content;
        Content { value: old.value & !self.mask | value, shadow: old.shadow & !self.mask | shadow, name }
    }
}

/// Why a way cannot take its next step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Halt {
    /// With its target.
    Call(u64),
    /// A branch on an undefined value, with the way that the thread would take and the other.
    Fork([u64; 2]),
    /// The instruction cannot be followed, or is decided by a result that could not be worked out.
    Unforeseeable,
    /// It would be an error.
    Wrong,
}

#[derive(Clone)]
pub struct Way<'a> {
    pub machine: &'a Machine,
    pub pc: u64,
    pub changes: FxHashMap<Spot, Change>,
    pub has_returned: bool,
    /// The instruction that last set the conditions, if it is on this way.
    pub compared_at: Option<u64>,
    pub written: Cells,
    /// The written cells that have been used since, and those of them that were so when a branch was passed.
    pub used: Cells,
    pub tested: Cells,
}

pub fn conditions(machine: &Machine) -> Cells {
    machine.scalar & !machine.general
}

/// What the thread itself has there.
pub fn word_at(machine: &Machine, spot: Spot, around: &impl Surroundings) -> Content {
    Way::new(machine, 0).word(spot, around)
}

/// Whether a branch does nothing but look at the conditions, or at a register.
pub fn only_tests(branch: &Instruction) -> bool {
    branch.writes.is_empty() && branch.accesses().is_empty()
}

fn is_plain(access: &Access) -> bool {
    access.shape == Shape::Plain && usize::from(access.size) <= LARGEST_ACCESS
}

fn only_moves(flow: &Flow) -> bool {
    use Operation::{Concat, Constant, Extract, Get, Load, Resize};
    let moves = |it| matches!(it, Constant(_) | Get(_) | Load { .. } | Extract { .. } | Concat { .. } | Resize { .. });
    flow.nodes().iter().all(|node| moves(node.operation))
}

fn hash(of: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    hasher.finish() | 1
}

/// Cuts bytes where words end: each part's word, its place in that word, its place in the whole, and its size.
fn by_words(start: u64, size: u8) -> impl Iterator<Item = (u64, u8, u8, u8)> {
    let first = size.min(8 - start as u8 % 8);
    let parts = [(start & !7, start as u8 % 8, 0, first), ((start & !7) + 8, 0, first, size - first)];
    parts.into_iter().filter(|part| part.3 > 0)
}

impl<'a> Way<'a> {
    pub fn new(machine: &'a Machine, pc: u64) -> Self {
        let (changes, written, used, tested) = Default::default();
        Self { machine, pc, changes, has_returned: false, compared_at: None, written, used, tested }
    }

    /// Up to eight bytes of a register, within one word.
    pub fn register(&self, offset: u16, size: u8, around: &impl Surroundings) -> Content {
        let (change, place) = (self.changes.get(&Spot::Register(offset & !7)), 8 * (offset % 8));
        let mut old = Content::default();
        if change.is_none_or(|change| ones(size) << place & !change.mask != 0) {
            let mut value = [0; 8];
            around.registers().read(offset, &mut value[..size.into()]);
            let is_tracked = offset < self.machine.file_size && !crate::is_stack_pointer(self.machine, offset);
            old.shadow = if is_tracked { around.shadow(offset & !7) } else { 0 };
            old.value = u64::from_le_bytes(value) << place;
        }
        let Content { value, shadow, name } = change.map_or(old, |change| change.over(old));
        let [value, shadow] = [value, shadow].map(|word| word >> place & ones(size));
        Content { value, shadow, name: if shadow == 0 { 0 } else { name } }
    }

    pub fn word(&self, spot: Spot, around: &impl Surroundings) -> Content {
        match spot {
            // Conditions can only be read one by one.
            Spot::Register(offset) if self.machine.cell_of(offset) == conditions(self.machine) => {
                let each = (offset..offset + 8).rev().map(|offset| self.register(offset, 1, around));
                each.fold(Content::default(), |all, one| Content {
                    value: all.value << 8 | one.value & 1,
                    shadow: all.shadow << 8 | one.shadow & 1,
                    name: all.name | one.name,
                })
            }
            Spot::Register(offset) => self.register(offset, 8, around),
            Spot::Memory(address) => {
                let mut bytes = [[0; 8]; 2];
                around.read(address, bytes.each_mut().map(|bytes| &mut bytes[..]));
                let [value, shadow] = bytes.map(u64::from_le_bytes);
                let old = Content { value, shadow, name: 0 };
                self.changes.get(&spot).map_or(old, |change| change.over(old))
            }
        }
    }

    pub fn sp(&self, around: &impl Surroundings) -> u64 {
        self.register(self.machine.stack_pointer, 8, around).value
    }

    /// The words that either way has written, with what each has there.
    pub fn beside(&self, other: &Self, around: &impl Surroundings) -> Vec<(Spot, [Content; 2])> {
        let spots = self.changes.keys().chain(other.changes.keys().filter(|it| !self.changes.contains_key(it)));
        spots.map(move |&spot| (spot, [self, other].map(|way| way.word(spot, around)))).collect()
    }

    /// Goes on from a branch.
    pub fn branch_to(&mut self, pc: u64) {
        (self.pc, self.tested) = (pc, self.used);
    }

    /// Runs one instruction. If it cannot, it changes nothing.
    pub fn step<S: Surroundings>(&mut self, around: &mut S) -> Result<(), Halt> {
        let described = around.describe(self.pc).ok_or(Halt::Wrong)?;
        let (instruction, flow) = S::parts(&described);
        if let Control::Call(Some(target)) = instruction.control {
            return Err(Halt::Call(target));
        }
        let is_call = instruction.control == Control::Call(None);
        // The last access of a call may be for its return address.
        let accesses = instruction.accesses().iter().filter(|it| !is_call || it.kind == AccessKind::Read);
        let mut view = View { way: self, around, loaded: [[0; LARGEST_ACCESS]; 2], address: 0, inputs: Vec::new() };
        let mut touched = None;
        for access in accesses {
            (is_plain(access) && touched.replace(access).is_none()).then_some(()).ok_or(Halt::Unforeseeable)?;
            for cell in access.address_cells.indexes() {
                decisive(self.register(self.machine.cells[cell].start, 8, around))?;
            }
            view.address = S::address(&described, &view);
            let into = view.loaded.each_mut().map(|bytes| &mut bytes[..access.size.into()]);
            around.read(view.address, into).then_some(()).ok_or(Halt::Wrong)?;
        }
        let mut results = Interpreter::new(flow);
        results.run_with_values(&mut view).map_err(|_| Halt::Unforeseeable)?;
        let (address, name) = (view.address, name_of_results(S::operation(&described), flow, &view.inputs));
        let result = |id: Id, at: u8| match (flow.node(id).computable, results.word(id, at)) {
            (false, _) => Content { value: hash((name, at)), shadow: u64::MAX, name },
            // A result with no undefined bit owes nothing to an unknown input.
            (_, Bits { value, shadow }) => Content { value, shadow, name: if shadow == 0 { 0 } else { name } },
        };
        let decision = flow.effects().iter().find_map(|effect| match *effect {
            Effect::Decide(value) => Some(result(value, 0)),
            _ => None,
        });
        match (instruction.control, decision) {
            (Control::Next, None) => self.pc = instruction.next_pc(),
            (Control::Jump(Some(target)), None) => self.pc = target,
            (Control::Jump(None) | Control::Return, Some(target)) => self.pc = decisive(target)?,
            (Control::Call(None), Some(target)) => return Err(Halt::Call(decisive(target)?)),
            (Control::Branch(target), Some(taken)) if only_tests(instruction) => {
                let mut ways = [target, instruction.next_pc()];
                ways.rotate_left((taken.value == 0).into());
                decisive(taken).map_err(|halt| if halt == Halt::Wrong { Halt::Fork(ways) } else { halt })?;
                self.branch_to(ways[0]);
            }
            _ => return Err(Halt::Unforeseeable),
        }
        let is_in_frame = touched.is_some_and(|access| match access.anchor {
            Anchor::Frame(_) => address.wrapping_sub(self.sp(around)) < LARGEST_FRAME,
            anchor => matches!(anchor, Anchor::Stack(_)),
        });
        // All the old bytes go first, so that their names do not linger.
        for is_clearing in [true, false] {
            for effect in flow.effects() {
                let (spot, start, id): (fn(u64) -> Spot, _, _) = match *effect {
                    Effect::Put { offset, value } => (|at| Spot::Register(at as u16), offset.into(), value),
                    Effect::Store { offset, value, .. } => (Spot::Memory, address + u64::from(offset), value),
                    Effect::Decide(_) => continue,
                };
                for (at, size) in words_of(flow.size(id)) {
                    let content = if is_clearing { Content::default() } else { result(id, at) };
                    self.write(spot, start + u64::from(at), size, content, is_in_frame);
                }
            }
        }
        self.note_use(instruction);
        Ok(())
    }

    fn note_use(&mut self, instruction: &Instruction) {
        let compares = !(instruction.writes & conditions(self.machine)).is_empty();
        if compares {
            self.compared_at = Some(instruction.pc);
        }
        // Arithmetic may be done for the sake of its conditions.
        let own = if compares { instruction.reads & instruction.writes } else { Cells::NONE };
        self.used = (self.used | instruction.reads & self.written) & !instruction.writes | own;
        self.tested = self.tested & !instruction.writes;
        self.written |= instruction.writes;
        self.has_returned |= instruction.control == Control::Return;
    }

    fn write(&mut self, spot: fn(u64) -> Spot, start: u64, size: u8, new: Content, is_in_frame: bool) {
        for (word, place, skipped, size) in by_words(start, size) {
            let placed = |bits: u64| (bits >> (8 * skipped) & ones(size)) << (8 * place);
            let (change, mask) = (self.changes.entry(spot(word)).or_default(), placed(u64::MAX));
            let Content { value, shadow, name } = change.content;
            let kept = if shadow & !mask == 0 || name == new.name { 0 } else { name };
            let added = if placed(new.shadow) == 0 && name != new.name { 0 } else { new.name };
            let (value, shadow) = (value & !mask | placed(new.value), shadow & !mask | placed(new.shadow));
            let content = Content { value, shadow, name: kept.wrapping_add(added) };
            *change = Change { mask: change.mask | mask, content, is_in_frame };
        }
    }
}

/// The value of something that decides where the program goes, or which bytes it touches.
fn decisive(content: Content) -> Result<u64, Halt> {
    match content {
        Content { shadow: 0, value, .. } => Ok(value),
        Content { name: 0, .. } => Err(Halt::Wrong),
        _ => Err(Halt::Unforeseeable),
    }
}

/// A copy keeps its name.
fn name_of_results(operation: u64, flow: &Flow, inputs: &[Content]) -> u64 {
    let mut names = inputs.iter().map(|input| input.name).filter(|&name| name != 0);
    match names.next() {
        None if flow.nodes().iter().all(|node| node.computable) => 0,
        Some(first) if only_moves(flow) && names.all(|name| name == first) => first,
        _ => hash((operation, inputs)),
    }
}

/// The thread as it would be after a way's changes.
struct View<'a, S> {
    way: &'a Way<'a>,
    around: &'a S,
    /// Where the instruction's access goes, and the value and shadow that the thread has there.
    address: u64,
    loaded: [[u8; LARGEST_ACCESS]; 2],
    /// All that the instruction has taken in.
    inputs: Vec<Content>,
}

impl<S: Surroundings> View<'_, S> {
    fn take_in(&mut self, content: Content) -> Bits<u64> {
        self.inputs.push(content);
        Bits { value: content.value, shadow: content.shadow }
    }

    fn load(&self, offset: u16, size: u8) -> Content {
        let mut all = Content::default();
        for (word, place, skipped, size) in by_words(self.address + u64::from(offset), size) {
            let [value, shadow] = self.loaded.each_ref().map(|bytes| {
                let part = &bytes[usize::from(offset) + usize::from(skipped)..][..size.into()];
                part.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)) << (8 * place)
            });
            let old = Content { value, shadow, name: 0 };
            let new = self.way.changes.get(&Spot::Memory(word)).map_or(old, |change| change.over(old));
            let placed = |bits: u64| (bits >> (8 * place) & ones(size)) << (8 * skipped);
            (all.value, all.shadow) = (all.value | placed(new.value), all.shadow | placed(new.shadow));
            all.name |= if placed(new.shadow) == 0 { 0 } else { new.name };
        }
        all
    }
}

impl<S: Surroundings> RegisterFile for View<'_, S> {
    fn read(&self, offset: u16, into: &mut [u8]) {
        for (at, bytes) in (offset..).step_by(8).zip(into.chunks_mut(8)) {
            let value = self.way.register(at, bytes.len() as u8, self.around).value;
            bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
        }
    }
}

impl<S: Surroundings> Inputs<u64> for View<'_, S> {
    fn register(&mut self, offset: u16, size: u8, _valued: bool, into: &mut Words<u64>) {
        for (at, size) in words_of(size) {
            into.push(self.take_in(self.way.register(offset + u16::from(at), size, self.around)));
        }
    }

    fn condition(&mut self, offset: u16, _valued: bool) -> Bits<u64> {
        self.take_in(self.way.register(offset, 1, self.around)).bit(0)
    }

    fn memory(&mut self, _access: u8, offset: u16, size: u8, _valued: bool, into: &mut Words<u64>) {
        for (at, size) in words_of(size) {
            into.push(self.take_in(self.load(offset + u16::from(at), size)));
        }
    }
}
