//! The version that runs while nothing is undefined or forbidden, and leaves for the full one as soon as something is.

use super::{FULL, NO_ARGUMENTS, any_undefined, frames};
use crate::Memcheck;
use crate::state::{DEFINED, UNDEFINED};
use crate::worker::helper;
use vakt_engine::MACHINE;
use vakt_ir::{
    Access, AccessKind, Anchor, Block, Cells, Code, Control, HelperId, Instruction, Op, Place, Pointer, Shape,
    StackChange, Test,
};

/// Larger accesses save or restore the processor's whole state.
const LARGEST_CHECK: u16 = 64;
const MOST_REMEMBERED: usize = 16;

/// Bytes that this block has already found defined, or made so. It stores nothing else.
#[derive(Default)]
struct Known {
    /// A register's cell or `FIXED`, and a range of distances from it.
    ranges: [(u8, i64, i64); MOST_REMEMBERED],
    count: usize,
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
        let Some(new @ (base, start, end)) = Self::locate(access) else { return false };
        let is_known = self.ranges[..self.count].iter().any(|old| old.0 == base && old.1 <= start && end <= old.2);
        if !is_known && self.count < MOST_REMEMBERED {
            self.ranges[self.count] = new;
            self.count += 1;
        }
        is_known
    }

    fn forget_after(&mut self, instruction: &Instruction) {
        // Another thread's `free` may be ordered before what follows an atomic operation.
        let forgets_all = instruction.stack != StackChange::None || instruction.atomic;
        let mut kept = 0;
        for index in 0..if forgets_all { 0 } else { self.count } {
            let range = self.ranges[index];
            self.ranges[kept] = range;
            kept += usize::from(range.0 == FIXED || (instruction.writes & Cells::one(range.0.into())).is_empty());
        }
        self.count = kept;
    }
}

/// `first` is called on entry.
pub fn instrument(checker: &Memcheck, block: &Block, code: &mut Code, first: Option<HelperId>) {
    let (mut known, mut guarded) = (Known::default(), Cells::NONE);
    let mut starts_run = true;
    for (index, instruction) in block.instructions.iter().enumerate() {
        code.begin(index);
        if let Some(helper) = first.filter(|_| index == 0) {
            code.call(helper, NO_ARGUMENTS);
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
        if accesses.first().is_some_and(|access| access.shape == Shape::Repeated) {
            code.call(helper::REPEAT, NO_ARGUMENTS);
        } else {
            // Every way out comes before the first change, since the full version starts the instruction afresh.
            for reads in [true, false] {
                for (number, access) in (0..).zip(accesses).filter(|it| (it.1.kind != AccessKind::Write) == reads) {
                    if instruction.control != Control::Return && !known.learn(access) {
                        check(checker, code, instruction, number, access);
                    }
                }
            }
        }
        frames::execute(checker, block, index, code);
        known.forget_after(instruction);
    }
}

fn check(checker: &Memcheck, code: &mut Code, instruction: &Instruction, number: u8, access: &Access) {
    let (place, size) = (Place::Shadow(Pointer::Access(number), 0), access.size);
    let differs = |byte: u8| Test::Differs { place, size, byte };
    if frames::is_in_frame(instruction, access) && (!checker.tracks_values || access.kind == AccessKind::Write) {
        if checker.tracks_values {
            code.fill(place, size, DEFINED);
        }
    } else if access.shape == Shape::Masked || checker.tracks_values && access.kind != AccessKind::Write {
        code.exit_when(differs(DEFINED), FULL);
    } else {
        code.when(differs(DEFINED), |code| {
            code.exit_when(differs(UNDEFINED), FULL);
            frames::when_below_stack(code, number, access, |code, _, sp| match frames::is_red_zone(access) {
                true => frames::note_red_zone(code, sp),
                false => code.push(Op::Exit(FULL)),
            });
            code.fill(place, size, DEFINED);
        });
    }
}
