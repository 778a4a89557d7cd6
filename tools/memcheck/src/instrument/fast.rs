//! The version that runs while nothing is undefined or forbidden, and leaves for the full one as soon as something is.

use super::{CLEAN, FULL, GUARDED, IN_LEAF, NO_ARGUMENTS, any_undefined, frames};
use crate::Memcheck;
use crate::state::{DEFINED, UNDEFINED};
use crate::worker::helper;
use vakt_bounds::{Frame, Guards, Tracker};
use vakt_definedness::UNDEFINED_CELLS;
use vakt_engine::{MACHINE, Mapping};
use vakt_ir::{
    Access, AccessKind, Anchor, Block, Cells, Code, Control, Instruction, Op, Place, Pointer, Shape, StackChange, Test,
    Version,
};

/// Larger accesses save or restore the processor's whole state.
const LARGEST_CHECK: u16 = 64;
const MOST_REMEMBERED: usize = 8;
const LONGEST_RUN: usize = 8;

/// Bytes that this block has already found defined, or made so. It stores nothing else.
#[derive(Default)]
struct Known {
    /// Each is from a register, or from `FIXED`.
    ranges: [(i64, i64); MOST_REMEMBERED],
    bases: [u8; MOST_REMEMBERED],
    /// A bit for each range that is in use.
    valid: u8,
    /// Registers that have changed since their ranges were last looked at.
    stale: Cells,
    /// The range that is replaced next.
    oldest: usize,
}

const FIXED: u8 = u8::MAX;

fn cell_of(register: u16) -> u8 {
    (register / 8) as u8
}

impl Known {
    fn locate(access: &Access) -> Option<(u8, i64, i64)> {
        let (base, start) = match access.anchor {
            _ if access.shape != Shape::Plain => return None,
            Anchor::Stack(offset) => (cell_of(MACHINE.stack_pointer), offset.into()),
            Anchor::Frame(offset) => (cell_of(MACHINE.frame_pointer), offset.into()),
            Anchor::Register(cell, offset) => (cell, offset.into()),
            Anchor::Fixed(address) => (FIXED, address as i64),
            _ => return None,
        };
        Some((base, start, start.checked_add(access.size.into())?))
    }

    /// Says whether the access's bytes were known before.
    fn learn(&mut self, access: &Access) -> bool {
        let Some((base, start, end)) = Self::locate(access) else { return false };
        let (cell, mut alike) = (Cells(1_u64.unbounded_shl(base.into())), self.valid & self.with_base(base));
        if !(self.stale & cell).is_empty() {
            (self.valid, self.stale, alike) = (self.valid & !alike, self.stale & !cell, 0);
        }
        let covers = |at: usize| self.ranges[at].0 <= start && end <= self.ranges[at].1;
        let is_known = alike != 0 && (0..MOST_REMEMBERED).any(|at| alike & 1 << at != 0 && covers(at));
        if !is_known {
            let at = self.oldest % MOST_REMEMBERED;
            (self.ranges[at], self.bases[at], self.oldest) = ((start, end), base, at + 1);
            self.valid |= 1 << at;
        }
        is_known
    }

    fn with_base(&self, base: u8) -> u8 {
        self.bases.iter().rfold(0, |bits, &other| bits << 1 | u8::from(other == base))
    }

    fn forget_after(&mut self, instruction: &Instruction) {
        // Another thread's `free` may be ordered before what follows an atomic operation.
        let forgets_all = (instruction.stack != StackChange::None)
            | instruction.atomic
            | instruction.accesses().first().is_some_and(|access| access.shape == Shape::Repeated);
        self.valid = if forgets_all { 0 } else { self.valid };
        self.stale |= instruction.writes;
    }
}

pub fn instrument(checker: &Memcheck, block: &Block, code: &mut Code, watcher: Option<super::Watcher>) {
    let version = block.version;
    let (tracker, (is_managed, guards)) =
        (super::tracker(checker, block), super::frame_treatment(checker, block, true));
    let mut fast = Fast {
        checker,
        block,
        tracker,
        version,
        guards,
        is_managed,
        known: Known::default(),
        pushed_until: 0,
        popped_until: 0,
        released: 0,
    };
    let mut guarded = if version == GUARDED { Cells::NONE } else { MACHINE.scalar };
    let mut starts_run = true;
    code.push(Op::Successor(version));
    for (index, instruction) in block.instructions.iter().enumerate() {
        code.begin(index);
        if index == 0 {
            enter(code, version, watcher);
        }
        if starts_run && checker.tracks_values {
            let mut runs = block.instructions[index..].split_inclusive(|it| it.control != Control::Next);
            let cells = runs.next().into_iter().flatten().fold(Cells::NONE, |cells, it| cells | it.reads | it.writes);
            any_undefined(cells & !guarded).for_each(|test| code.exit_when(test, FULL));
            guarded |= cells;
        }
        starts_run = instruction.control != Control::Next;
        let accesses = instruction.accesses();
        if accesses.iter().any(|access| access.shape == Shape::Scattered || access.size > LARGEST_CHECK) {
            return code.push(Op::Exit(FULL));
        }
        fast.instruction(code, index);
    }
}

fn enter(code: &mut Code, version: Version, watcher: Option<super::Watcher>) {
    watcher.inspect(|watcher| watcher.call(code));
    if version == GUARDED {
        code.when(Test::NoBits { place: Place::Slot(UNDEFINED_CELLS), mask: MACHINE.scalar.0 as u32 }, |code| {
            let beyond_first_half = MACHINE.scalar & !Cells(u32::MAX.into());
            any_undefined(beyond_first_half).for_each(|test| code.when(test, |code| code.push(Op::Break)));
            code.exit_when(frames::has_used_red_zone(), IN_LEAF);
            code.push(Op::Exit(CLEAN));
        });
    }
}

struct Fast<'a> {
    checker: &'a Memcheck,
    block: &'a Block<'a>,
    version: Version,
    tracker: Option<Tracker<'a>>,
    guards: Option<Guards<'a>>,
    is_managed: bool,
    known: Known,
    /// The pushes and the pops before these indexes were dealt with along with the first of their run.
    pushed_until: usize,
    popped_until: usize,
    /// Bytes below the stack pointer that are still to be marked.
    released: i32,
}

/// A push or a pop of one word, with no other access.
fn moves_word(instruction: &Instruction, bytes: i32) -> bool {
    instruction.stack == StackChange::By(bytes) && instruction.accesses().len() == 1
}

fn touches_stack_only_to_release(instruction: &Instruction) -> bool {
    match instruction.stack {
        StackChange::By(8) => instruction.accesses().len() <= 1,
        StackChange::None => instruction.accesses().is_empty() && instruction.control == Control::Next,
        _ => false,
    }
}

impl Fast<'_> {
    /// How many pushes or pops follow from `index` with only work on registers between them, and where they end.
    fn run_of(&self, index: usize, bytes: i32) -> (u16, usize) {
        let is_member = |it: &Instruction| moves_word(it, bytes) && it.control != Control::Return;
        let is_between = |it: &Instruction| touches_stack_only_to_release(it) && it.stack == StackChange::None;
        let run =
            self.block.instructions[index..].iter().take(LONGEST_RUN).take_while(|it| is_member(it) || is_between(it));
        run.fold((0, index), |(count, end), it| (count + u16::from(is_member(it)), end + 1))
    }

    fn instruction(&mut self, code: &mut Code, index: usize) {
        let (checker, instruction) = (self.checker, &self.block.instructions[index]);
        let accesses = instruction.accesses();
        self.guards.inspect(|guards| guards.instruction(code, index, self.frame(instruction).is_some()));
        // Half of all instructions touch only registers.
        let stays_in_frame = matches!(instruction.control, Control::Next | Control::Branch(_));
        if accesses.is_empty() & (instruction.stack == StackChange::None) & stays_in_frame & self.tracker.is_none() {
            code.execute();
            return self.known.forget_after(instruction);
        }
        if self.version != CLEAN && frames::ends_red_zone(instruction) {
            frames::release_red_zone(code);
        }
        if instruction.control == Control::Return {
            // Its address was stored by a call.
        } else if accesses.first().is_some_and(|access| access.shape == Shape::Repeated) {
            code.call(helper::REPEAT, NO_ARGUMENTS);
        } else if checker.tracks_values && moves_word(instruction, -8) {
            if index >= self.pushed_until {
                let (count, end) = self.run_of(index, -8);
                code.fill(frames::at_sp(-8 * i32::from(count)), 8 * count, DEFINED);
                self.pushed_until = end;
            }
        } else if checker.tracks_values && moves_word(instruction, 8) {
            if index >= self.popped_until {
                let (count, end) = self.run_of(index, 8);
                code.exit_when(Test::Differs { place: frames::at_sp(0), size: 8 * count, byte: DEFINED }, FULL);
                self.popped_until = end;
            }
        } else {
            // Every way out comes before the first change, since the full version starts the instruction afresh.
            for reads in [true, false] {
                for (number, access) in (0..).zip(accesses).filter(|it| (it.1.kind != AccessKind::Write) == reads) {
                    if !self.known.learn(access) && !self.is_constant(access) {
                        self.check(code, instruction, number, access);
                    }
                }
            }
        }
        self.check_pops_early(code, index);
        if self.version == IN_LEAF && matches!(instruction.control, Control::Return | Control::Call(_)) {
            code.push(Op::Successor(CLEAN));
        }
        self.tracker.iter_mut().for_each(|tracker| tracker.instruction(code, index));
        frames::leave_known_frame(code, instruction, self.frame(instruction));
        self.execute(code, index);
        self.known.forget_after(instruction);
    }

    /// The addition that ends a frame sets the flags, which the return may have to keep. Before it they are free.
    fn check_pops_early(&mut self, code: &mut Code, index: usize) {
        let instruction = &self.block.instructions[index];
        if let (StackChange::By(bytes @ 1..), [], true) =
            (instruction.stack, instruction.accesses(), self.checker.tracks_values)
            && let (count @ 1.., end) = self.run_of(index + 1, 8)
        {
            code.exit_when(Test::Differs { place: frames::at_sp(bytes), size: 8 * count, byte: DEFINED }, FULL);
            self.popped_until = end;
        }
    }

    fn frame(&self, instruction: &Instruction) -> Option<&Frame> {
        super::known_frame(self.checker, &self.tracker, instruction)
    }

    /// Marks a run of pops all at once, with the last.
    fn execute(&mut self, code: &mut Code, index: usize) {
        let instructions = &self.block.instructions[index..];
        if self.is_managed {
            return code.execute();
        }
        if self.version == CLEAN && frames::released_late(self.block, index).is_some() {
            self.version = IN_LEAF;
            code.push(Op::Successor(IN_LEAF));
        }
        if !self.checker.tracks_values || !moves_word(&instructions[0], 8) {
            return frames::execute(self.checker, self.block, index, self.frame(&instructions[0]), code);
        }
        let mut rest = instructions[1..].iter().take_while(|next| touches_stack_only_to_release(next));
        let next_release = rest.find(|next| next.stack != StackChange::None);
        if next_release.is_some_and(|next| moves_word(next, 8)) && self.released < 8 * LONGEST_RUN as i32 {
            self.released += 8;
        } else {
            let released = std::mem::take(&mut self.released);
            if !frames::keeps_what_it_releases(self.block, index) {
                code.fill(frames::at_sp(-released), released as u16 + 8, UNDEFINED);
            }
        }
        code.execute();
    }

    /// Whether the access reads what a file gave, and the program cannot change.
    fn is_constant(&self, access: &Access) -> bool {
        let (Anchor::Fixed(address), AccessKind::Read) = (access.anchor, access.kind) else { return false };
        self.checker.process.mapping_at(address).is_some_and(|Mapping { range, attributes }| {
            attributes.from_file && !attributes.is_volatile() && address + u64::from(access.size) <= range.end
        })
    }

    fn check(&self, code: &mut Code, instruction: &Instruction, number: u8, access: &Access) {
        let (place, size) = (Place::Shadow(Pointer::Access(number), 0), access.size);
        let (tracks_values, differs) = (self.checker.tracks_values, |byte: u8| Test::Differs { place, size, byte });
        let is_in_frame = frames::is_in_frame(instruction, access)
            || access.shape == Shape::Plain && self.frame(instruction).is_some_and(|it| it.holds(instruction, access));
        if is_in_frame && (!tracks_values || access.kind == AccessKind::Write) {
            if tracks_values {
                code.fill(place, size, DEFINED);
            }
        } else if access.shape == Shape::Masked || tracks_values && access.kind != AccessKind::Write {
            code.exit_when(differs(DEFINED), FULL);
        } else {
            code.when(differs(DEFINED), |code| {
                code.exit_when(differs(UNDEFINED), FULL);
                frames::when_below_stack(code, number, access, |code| match frames::is_red_zone(instruction, access) {
                    true if self.version == CLEAN => code.push(Op::Exit(IN_LEAF)),
                    true => {
                        let sp = code.register(MACHINE.stack_pointer, 8);
                        frames::note_red_zone(code, sp);
                    }
                    false => code.push(Op::Exit(FULL)),
                });
                code.fill(place, size, DEFINED);
            });
        }
    }
}
