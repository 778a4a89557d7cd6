//! Follows the addresses that a function forms in several steps, and has the last step name the whole.

use crate::registers::{FP, MACHINE, SP, general};
use crate::word::Word;
use vakt_abi::prologue::Prologue;
use vakt_ir::flow::{Binary, Flow};
use vakt_ir::{AccessKind, Anchor, Cells, Control, Instruction, StackChange};

/// Past this size, Clang keeps registers that point into the middle of a frame, as bases for what is out of reach.
const SMALL_FRAME: u64 = 255;
/// It takes them from here up.
const FIRST_TEMPORARY: u8 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// Where the stack pointer was at the call.
    Frame,
    /// 0, for an address.
    Memory,
    /// 0, for a number.
    Number,
}

/// What a register holds.
#[derive(Clone, Copy)]
struct Known {
    origin: Origin,
    offset: i64,
    /// It is only a step on the way, and means no variable even if one lies there.
    is_partial: bool,
}

fn partial(origin: Origin, offset: i64) -> Known {
    Known { origin, offset, is_partial: true }
}

#[derive(Default)]
struct Follower {
    registers: [Option<Known>; 32],
    /// By offset: the words of the frame that a partial address was spilled to.
    spills: Vec<(i64, Known)>,
}

impl Follower {
    /// What the instruction gives its register, if that is known and is more than a step from a whole address.
    fn result(&self, word: Word, pc: u64) -> Option<Known> {
        let [first, second] = [word.rn(), word.rm()].map(|number| self.registers[usize::from(number)]);
        let signed = |amount: i64| if word.bit(30) { amount.wrapping_neg() } else { amount };
        let moved = |from: Known, by: i64, is_partial| {
            (from.is_partial && from.origin != Origin::Number).then_some(Known {
                origin: from.origin,
                offset: from.offset.wrapping_add(signed(by)),
                is_partial,
            })
        };
        if word.matches(0x1f00_0000, 0x1000_0000) {
            // A linker may turn `adrp` into `adr`.
            let address = word.relative_address(pc);
            Some(Known { is_partial: address.is_multiple_of(1 << 12), ..partial(Origin::Memory, address as i64) })
        } else if word.matches(0xbf80_0000, 0x9100_0000) {
            moved(first?, i64::from(word.bits(21, 10)) << (12 * word.bits(22, 22)), word.bit(22))
        } else if word.matches(0xbfe0_fc00, 0x8b20_6000) || word.matches(0xbfe0_fc00, 0x8b00_0000) && word.rn() != SP {
            let (first, added) = (first?, second.filter(|it| it.origin == Origin::Number)?.offset);
            let sum = || partial(Origin::Number, first.offset.wrapping_add(signed(added)));
            moved(first, added, false).or_else(|| (first.origin == Origin::Number).then(sum))
        } else if word.matches(0xff80_0000, 0xf280_0000) {
            // `movk`
            let old = self.registers[usize::from(word.rd())].filter(|it| it.origin == Origin::Number)?.offset;
            let shift = 16 * word.bits(22, 21);
            Some(partial(Origin::Number, old & !(0xffff << shift) | i64::from(word.bits(20, 5)) << shift))
        } else if word.matches(0xff80_0000, 0xd280_0000) || word.matches(0xff80_0000, 0x9280_0000) {
            let value = i64::from(word.bits(20, 5)) << (16 * word.bits(22, 21));
            Some(partial(Origin::Number, if word.bit(30) { value } else { !value }))
        } else {
            None
        }
    }

    /// Anchors the accesses whose addresses are known. Gives what a load brings back from a spill.
    fn anchor(&mut self, instruction: &mut Instruction, word: Word) -> Option<Known> {
        // An epilogue restores registers while the stack pointer is on its way up.
        let restores = !(instruction.writes & MACHINE.preserved).is_empty() && word.rn() == SP;
        let is_transfer = word.matches(0x0a00_0000, 0x0800_0000);
        let is_steady = instruction.stack == StackChange::None && !restores && is_transfer;
        let base = self.registers[usize::from(word.rn())].filter(|it| it.origin != Origin::Number && is_steady);
        let (mut reloaded, is_general) = (None, !instruction.vector);
        for access in instruction.accesses_mut() {
            let is_constant = matches!(access.anchor, Anchor::Stack(_) | Anchor::Frame(_) | Anchor::Register(..));
            let Some(base) = base.filter(|_| is_constant) else {
                if !(access.address_cells & Cells::one(FP.into())).is_empty() {
                    (access.anchor, access.address_cells) = (Anchor::StackIndexed, Cells::NONE);
                }
                continue;
            };
            let offset = base.offset.wrapping_add(access.displacement);
            (access.displacement, access.address_cells) = (offset, Cells::NONE);
            if base.origin == Origin::Memory {
                access.anchor = Anchor::Fixed(offset as u64);
                continue;
            }
            (access.anchor, access.address_cells) = (Anchor::Frame(offset as i32), Cells::one(FP.into()));
            if access.size == 8 && is_general && access.kind == AccessKind::Read {
                reloaded = self.spills.iter().find(|spill| spill.0 == offset).map(|spill| spill.1);
            } else if access.size == 8 && is_general && word.rd() < FP {
                let spilled = self.registers[usize::from(word.rd())];
                self.spills.retain(|spill| spill.0 != offset);
                self.spills
                    .extend(spilled.filter(|it| it.is_partial && it.origin != Origin::Number).map(|it| (offset, it)));
            }
        }
        reloaded
    }
}

/// Has the flow say only that the register is given this, or else something that is no variable's address.
fn give(flow: &mut Flow, register: u8, known: Option<Known>) {
    flow.clear();
    let value = match known.filter(|it| !it.is_partial).map(|it| (it.origin, it.offset)) {
        Some((Origin::Memory, address)) => flow.constant(address as u64, 8),
        Some((Origin::Frame, offset)) if offset != 0 => {
            let base = flow.get(general(FP), 8);
            flow.binary_with(Binary::Add, base, offset as u64)
        }
        _ => flow.unknown(8),
    };
    flow.put(general(register), value);
    flow.finish();
}

pub fn function(code: &mut [(Instruction, Flow)], words: &[Word], prologue: &Prologue) {
    let mut targets = Vec::from_iter(code.iter().filter_map(|it| match it.0.control {
        Control::Branch(target) | Control::Jump(Some(target)) => Some(target),
        _ => None,
    }));
    targets.sort_unstable();
    let mut follower = Follower::default();
    let mut makes_bases = prologue.stack.is_none_or(|size| size > SMALL_FRAME);
    for (index, ((instruction, flow), &word)) in code.iter_mut().zip(words).enumerate() {
        if targets.binary_search(&instruction.pc).is_ok() {
            follower.registers = Default::default();
        }
        for (register, depth) in [(FP, prologue.frame), (SP, prologue.stack)] {
            let depth = depth.filter(|_| index >= prologue.length);
            follower.registers[usize::from(register)] = depth.map(|depth| partial(Origin::Frame, -(depth as i64)));
        }
        let mut result = follower.anchor(instruction, word);
        if instruction.accesses().is_empty() && word.rd() != SP {
            result = follower.result(word, instruction.pc);
            if makes_bases && word.rd() >= FIRST_TEMPORARY {
                result = result
                    .map(|known| Known { is_partial: known.is_partial || known.origin == Origin::Frame, ..known });
            }
            let reads_frame = !(instruction.reads & Cells::one(FP.into())).is_empty();
            if result.map_or(reads_frame, |known| known.origin != Origin::Number) {
                give(flow, word.rd(), result);
            }
        }
        let is_spill = instruction.accesses().iter().any(|it| it.kind == AccessKind::Write)
            && word.rd() < FP
            && follower.registers[usize::from(word.rd())].is_some();
        makes_bases &= index < prologue.length || is_spill || result.is_some_and(|it| it.origin == Origin::Frame);
        (instruction.writes & MACHINE.general).indexes().for_each(|cell| follower.registers[cell] = None);
        match instruction.control {
            Control::Next if result.is_some() => follower.registers[usize::from(word.rd())] = result,
            Control::Next | Control::Branch(_) => {}
            _ => follower.registers = Default::default(),
        }
    }
}
