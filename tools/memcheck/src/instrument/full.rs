//! The version that follows every undefined bit, and has errors reported.

use super::{NO_ARGUMENTS, any_undefined, frames, not_zero, use_in};
use crate::Memcheck;
use crate::evaluation::Part;
use crate::registers::{CURRENT_ORIGIN, origin_slot};
use crate::state::GUARD;
use crate::worker::helper;
use vakt_definedness::{Inline, propagate};
use vakt_engine::MACHINE;
use vakt_ir::flow::Flow;
use vakt_ir::{
    Access, AccessKind, BinaryOp, Block, Cells, Code, Comparison, Control, HelperId, Instruction, Op, Place, Pointer,
    ReturnAddress, Shape, Temp, Test, UnaryOp, Value, parts,
};
use vakt_report::finding::Use;

/// A return address this close to an instruction may be in the same function.
const NEARBY: u64 = 2048;

pub fn instrument(checker: &Memcheck, block: &Block, code: &mut Code) {
    let (mut flow, mut tracker) = (Flow::default(), super::tracker(checker, block));
    let (is_managed, guards) = super::frame_treatment(checker, block, false);
    for (index, instruction) in block.instructions.iter().enumerate() {
        code.begin(index);
        let has_tags = super::known_frame(checker, &tracker, instruction).is_some();
        guards.inspect(|guards| guards.instruction(code, index, has_tags));
        tracker.iter_mut().for_each(|tracker| tracker.instruction(code, index));
        let accesses = instruction.accesses();
        let address_cells = accesses.iter().fold(Cells::NONE, |cells, access| cells | access.address_cells);
        for test in any_undefined(address_cells).filter(|_| checker.tracks_values) {
            let arguments = [address_cells.0.into(), Value::ZERO, Value::ZERO];
            code.when(test, |code| _ = code.call(helper::UNDEFINED_ADDRESS, arguments));
        }
        if frames::ends_red_zone(instruction) {
            frames::release_red_zone(code);
        }
        let mut memory = Memory { checker, instruction };
        if accesses.first().is_some_and(|access| access.shape == Shape::Repeated) {
            code.call(helper::REPEAT, NO_ARGUMENTS);
        } else if !checker.tracks_values {
            memory.check_addresses(code);
        } else if instruction.control != Control::Return {
            block.flow.describe(index, &mut flow);
            if checker.tracks_origins {
                choose_origin(code, instruction);
            }
            propagate(code, &MACHINE, instruction, &flow, &mut memory);
            if checker.tracks_origins {
                pass_origin_on(code, instruction);
            }
        }
        let frame = super::known_frame(checker, &tracker, instruction);
        frames::leave_known_frame(code, instruction, frame);
        if is_managed { code.execute() } else { frames::execute(checker, block, index, frame, code) }
    }
}

/// Takes the origin of any undefined input register. An undefined load puts its own in place of that.
fn choose_origin(code: &mut Code, instruction: &Instruction) {
    for cell in instruction.reads.indexes() {
        for test in any_undefined(Cells::one(cell)) {
            code.when(test, |code| {
                let origin = code.load(Place::Slot(origin_slot(cell)), 8);
                code.store(Place::Slot(CURRENT_ORIGIN), 8, origin);
            });
        }
    }
}

fn pass_origin_on(code: &mut Code, instruction: &Instruction) {
    if !instruction.writes.is_empty() {
        let origin = code.load(Place::Slot(CURRENT_ORIGIN), 8);
        instruction.writes.indexes().for_each(|cell| code.store(Place::Slot(origin_slot(cell)), 8, origin));
    }
}

/// Whether any of a value's `size` bytes is one of the four special patterns.
fn has_special_byte(code: &mut Code, shadow: Value, size: u8) -> Test {
    let each = |byte: u8| UnaryOp::ZeroExtend(size).apply(u64::from_le_bytes([byte; 8]));
    let difference = code.binary(BinaryOp::Xor, shadow, each(GUARD));
    if size == 1 {
        return Test::Compare(Comparison::Below, difference, 4.into());
    }
    let borrowed = code.binary(BinaryOp::Sub, difference, each(4));
    let inverse = code.unary(UnaryOp::Not, difference);
    let small = code.binary(BinaryOp::And, borrowed, inverse);
    not_zero(code.binary(BinaryOp::And, small, each(0x80)))
}

struct Memory<'a> {
    checker: &'a Memcheck,
    instruction: &'a Instruction,
}

impl Memory<'_> {
    fn access(&self, number: u8) -> &Access {
        &self.instruction.accesses()[usize::from(number)]
    }

    fn part(&self, number: u8, offset: u16, size: u8) -> Part {
        let part = Part::of(self.access(number), offset, size);
        Part { may_dangle: part.may_dangle || frames::reaches_below(self.instruction, self.access(number)), ..part }
    }

    fn check_addresses(&mut self, code: &mut Code) {
        let accesses = self.instruction.accesses();
        if accesses.iter().any(|access| access.shape != Shape::Plain || access.size > 64) {
            return self.evaluate(code);
        }
        let is_trusted = |access: &Access| {
            frames::is_in_frame(self.instruction, access)
                || access.kind == AccessKind::Read && self.checker.functions.reads_past_strings(self.instruction)
        };
        let wanted = [0, 1].map(|number| accesses.get(number).is_some_and(|access| !is_trusted(access)));
        for (number, access) in (0..).zip(accesses).filter(|entry| wanted[usize::from(entry.0)]) {
            parts(0, access.size).for_each(|(offset, size)| self.store(code, number, offset, size, Value::ZERO));
        }
    }

    /// Has a helper work out `shadow` anew, and leaves the rare path.
    fn call(&self, code: &mut Code, helper: HelperId, number: u8, part: Part, shadow: Temp) {
        let address = code.address(Pointer::Access(number), 0);
        let result = code.call(helper, [address, part.pack().into(), shadow.into()]);
        code.assign(shadow, result);
        code.push(Op::Break);
    }

    /// Calls the helper if the access may be to a frame that has returned, and notes a use of the red zone.
    fn check_stack(&self, code: &mut Code, helper: HelperId, number: u8, part: Part, shadow: Temp) {
        let (access, stores) = (self.access(number), helper == helper::STORE);
        let is_red_zone = frames::is_red_zone(self.instruction, access);
        if is_red_zone && !stores {
            return;
        }
        frames::when_below_stack(code, number, access, |code| {
            let sp = code.register(MACHINE.stack_pointer, 8);
            if stores {
                frames::note_red_zone(code, sp);
            }
            if is_red_zone {
                return;
            }
            let address = code.address(Pointer::Access(number), 0);
            let depth = code.binary(BinaryOp::Sub, sp, address);
            let is_deep = code.binary(BinaryOp::Compare(Comparison::Below), u64::from(MACHINE.red_zone), depth);
            let last_call: Value = match MACHINE.return_address {
                ReturnAddress::OnStack => code.load(Place::Memory(Pointer::Value(sp), -8), 8).into(),
                ReturnAddress::InRegister(link) => code.register(link, 8),
            };
            let distance = code.binary(BinaryOp::Sub, last_call, self.instruction.pc.wrapping_sub(NEARBY));
            let is_near = code.binary(BinaryOp::Compare(Comparison::Below), distance, 2 * NEARBY);
            let is_suspect = code.binary(BinaryOp::Or, is_deep, is_near);
            code.when(not_zero(is_suspect), |code| self.call(code, helper, number, part, shadow));
        });
    }
}

impl Inline for Memory<'_> {
    fn load(&mut self, code: &mut Code, number: u8, offset: u16, size: u8) -> Value {
        if self.checker.functions.reads_past_strings(self.instruction) {
            return code.variable(Value::ZERO).into();
        }
        let part = self.part(number, offset, size);
        let shadow = code.load(Place::Shadow(Pointer::Access(number), offset.into()), size);
        code.when(not_zero(shadow), |code| {
            if self.checker.tracks_origins {
                return self.call(code, helper::LOAD, number, part, shadow);
            }
            let is_special = has_special_byte(code, shadow.into(), size);
            code.when(is_special, |code| self.call(code, helper::LOAD, number, part, shadow));
            self.check_stack(code, helper::LOAD, number, part, shadow);
        });
        shadow.into()
    }

    fn store(&mut self, code: &mut Code, number: u8, offset: u16, size: u8, bits: Value) {
        let access = self.access(number);
        let (part, place) = (self.part(number, offset, size), Place::Shadow(Pointer::Access(number), offset.into()));
        let is_in_frame = frames::is_in_frame(self.instruction, access);
        if is_in_frame && bits == Value::ZERO {
            return code.store(place, size, bits);
        }
        let shadow = code.variable(bits);
        if bits != Value::ZERO {
            code.when(not_zero(shadow), |code| {
                if self.checker.tracks_origins {
                    return self.call(code, helper::ENCODE, number, part, shadow);
                }
                let is_special = has_special_byte(code, shadow.into(), size);
                code.when(is_special, |code| self.call(code, helper::ENCODE, number, part, shadow));
            });
        }
        if !is_in_frame {
            let old = code.load(place, size);
            code.when(not_zero(old), |code| {
                let is_special = has_special_byte(code, old.into(), size);
                code.when(is_special, |code| self.call(code, helper::STORE, number, part, shadow));
                self.check_stack(code, helper::STORE, number, part, shadow);
            });
        }
        code.store(place, size, shadow);
    }

    fn decide(&mut self, code: &mut Code, shadow: Value) {
        let is_address = u64::from(use_in(self.instruction) == Use::Address);
        code.when(not_zero(shadow), |code| {
            let is_hoisted = code.call(helper::DECIDE, [is_address.into(), Value::ZERO, Value::ZERO]);
            crate::hoisted::yield_if(code, is_hoisted);
        });
    }

    fn evaluate(&mut self, code: &mut Code) {
        code.call(helper::EVALUATE, NO_ARGUMENTS);
    }
}
