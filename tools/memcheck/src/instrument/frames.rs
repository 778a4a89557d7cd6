//! Marks what the stack releases as undefined.

use super::{NO_ARGUMENTS, not_zero};
use crate::Memcheck;
use crate::registers::{OLD_SP, RED_ZONE_TOP, STACK_LOW};
use crate::state::UNDEFINED;
use crate::worker::helper;
use std::ops::Range;
use vakt_bounds::Frame;
use vakt_engine::MACHINE;
use vakt_ir::{
    Access, AccessKind, Anchor, BinaryOp, Block, Code, Comparison, Control, Instruction, Op, Place, Pointer,
    StackChange, Test, Value,
};
use vakt_symbols::Module;

const LONGEST_FILL: i32 = 160;
const LONGEST_LOOP: u64 = 2048;
/// A function that uses its red zone has no more of a frame than this, or it goes unmarked.
const LARGEST_LEAF: u64 = 16 << 10;
/// From the stack pointer. Probes lie further off. Go saves its frame pointer just below, red zone or not.
const NO_PLACE_TO_STORE: Range<i32> = -2048..-128;

pub fn at_sp(offset: i32) -> Place {
    Place::Shadow(Pointer::Register(MACHINE.stack_pointer), offset)
}

/// Whether the access is to the part of the stack that is in use once the instruction has run.
pub fn is_in_frame(instruction: &Instruction, access: &Access) -> bool {
    let growth = if let StackChange::By(bytes) = instruction.stack { bytes.min(0) } else { 0 };
    matches!(access.anchor, Anchor::Stack(offset) if offset >= growth)
}

/// Whether an access below the stack pointer would be the function's own use of its red zone, or a probe.
pub fn is_red_zone(instruction: &Instruction, access: &Access) -> bool {
    matches!(access.anchor, Anchor::Stack(_) | Anchor::StackIndexed | Anchor::Frame(..0))
        && !reaches_below(instruction, access)
}

/// Whether the instruction names bytes below the red zone, and is no probe of the stack. A probe only tests them, or
/// writes far away.
pub fn reaches_below(instruction: &Instruction, access: &Access) -> bool {
    let (Anchor::Stack(offset), StackChange::None) = (access.anchor, instruction.stack) else { return false };
    let conditions = MACHINE.scalar & !MACHINE.general;
    match access.kind {
        AccessKind::Read => offset < -i32::from(MACHINE.red_zone) && !(instruction.writes & !conditions).is_empty(),
        _ => NO_PLACE_TO_STORE.contains(&offset),
    }
}

pub fn when_below_stack(code: &mut Code, number: u8, access: &Access, body: impl FnOnce(&mut Code)) {
    if !matches!(access.anchor, Anchor::Fixed(_) | Anchor::ThreadLocal(_)) {
        code.when(Test::BelowStack { pointer: Pointer::Access(number), lowest: STACK_LOW }, body);
    }
}

pub fn note_red_zone(code: &mut Code, sp: Value) {
    code.store(Place::Slot(RED_ZONE_TOP), 8, sp);
}

pub fn has_used_red_zone() -> Test {
    Test::Differs { place: Place::Slot(RED_ZONE_TOP), size: 8, byte: 0 }
}

pub fn release_red_zone(code: &mut Code) {
    code.when(has_used_red_zone(), |code| {
        let (top, sp) = (Value::from(code.load(Place::Slot(RED_ZONE_TOP), 8)), code.register(MACHINE.stack_pointer, 8));
        code.store(Place::Slot(RED_ZONE_TOP), 8, 0);
        let frame = code.binary(BinaryOp::Sub, sp, top);
        code.when(Test::Compare(Comparison::Below, frame, LARGEST_LEAF.into()), |code| {
            let size = MACHINE.red_zone;
            code.fill(Place::Shadow(Pointer::Value(top), -i32::from(size)), size, UNDEFINED);
        });
    });
}

pub fn release_return_address(checker: &Memcheck, code: &mut Code) {
    if checker.tracks_values {
        release(code, MACHINE.stack_pointer, 0..MACHINE.pushed_by_call().into());
    }
}

/// From the stack pointer up to `end`.
fn release_up_to(code: &mut Code, end: Value) {
    let start = code.register(MACHINE.stack_pointer, 8);
    let length = code.binary(BinaryOp::Sub, end, start);
    let end = code.variable(end);
    code.when(Test::Compare(Comparison::Below, LONGEST_LOOP.into(), length), |code| {
        code.call(helper::RELEASE, [start, end.into(), Value::ZERO]);
        // The loop then marks only a little of what lies below both.
        let lowest = code.binary(BinaryOp::Compare(Comparison::Below), end, start);
        let lowest = code.select(lowest, end.into(), start);
        let lowest = code.binary(BinaryOp::Sub, lowest, u64::from(MACHINE.red_zone));
        code.assign(end, lowest);
    });
    code.push(Op::FillShadow { start, end: end.into() });
}

/// Go and generated code set every variable, and their collectors may look at the whole of a frame or reuse a stack as
/// heap. So what they release is left as it is.
pub fn is_managed(checker: &Memcheck, pc: u64, module: Option<&Module>) -> bool {
    checker.functions.is_go(pc) || module.is_none()
}

/// Whether what follows reads bytes that the instruction leaves below the stack pointer. They are in the red zone, where
/// hand-written code such as libffi's may rely on them.
pub fn keeps_what_it_releases(block: &Block, index: usize) -> bool {
    let instruction = &block.instructions[index];
    let keeps_frame = |it: &Instruction| (it.writes & MACHINE.cell_of(MACHINE.frame_pointer)).is_empty();
    let mut frame_end = match instruction.stack {
        StackChange::None | StackChange::By(..=0) => return false,
        StackChange::ToFrame(offset) => Some(offset).filter(|_| keeps_frame(instruction)),
        _ => None,
    };
    for next in block.instructions[index + 1..].iter().take_while(|next| next.stack == StackChange::None) {
        let is_below = |access: &Access| match access.anchor {
            Anchor::Stack(offset) => offset < 0,
            Anchor::Frame(offset) => frame_end.is_some_and(|end| offset < end),
            _ => false,
        };
        if next.accesses().iter().any(|access| access.kind != AccessKind::Write && is_below(access)) {
            return true;
        }
        frame_end = frame_end.filter(|_| keeps_frame(next));
    }
    false
}

/// How many bytes the instruction releases, if it adds a constant to the stack pointer and the function then goes where
/// this block cannot see. Those that stay in the red zone are marked only at the next call or return.
pub fn released_late(block: &Block, index: usize) -> Option<i32> {
    let instruction = &block.instructions[index];
    let (StackChange::By(bytes @ 1..), 1..) = (instruction.stack, MACHINE.red_zone) else { return None };
    let is_linkage = |it: &Instruction| it.accesses().iter().any(|access| matches!(access.anchor, Anchor::Fixed(_)));
    let mut rest = block.instructions[index + 1..].iter().take_while(|next| next.stack == StackChange::None);
    let goes_on_unseen = |next: &Instruction| match next.control {
        Control::Branch(_) => true,
        Control::Jump(None) => !is_linkage(next),
        _ => false,
    };
    let is_late = instruction.accesses().is_empty() && bytes != i32::from(MACHINE.red_zone) && rest.any(goes_on_unseen);
    is_late.then_some(bytes)
}

/// Whether the red zone is dead from this instruction on.
pub fn ends_red_zone(instruction: &Instruction) -> bool {
    let reads_it = |access: &Access| access.kind == AccessKind::Read && matches!(access.anchor, Anchor::Stack(..0));
    MACHINE.red_zone != 0
        && matches!(instruction.control, Control::Return | Control::Call(_))
        && !instruction.accesses().iter().any(reads_it)
}

/// At these distances from a register.
fn release(code: &mut Code, register: u16, offsets: Range<i32>) {
    let (base, bytes) = (Pointer::Register(register), offsets.end.saturating_sub(offsets.start));
    if bytes > LONGEST_FILL {
        let (start, end) = (code.address(base, offsets.start), code.address(base, offsets.end));
        if bytes as u64 <= LONGEST_LOOP {
            code.push(Op::FillShadow { start, end });
        } else {
            code.call(helper::RELEASE, [start, end, Value::ZERO]);
        }
    } else if bytes > 0 {
        code.fill(Place::Shadow(base, offsets.start), bytes as u16, UNDEFINED);
    }
}

/// A leaf whose frame is known does not note that it uses its red zone, so that goes when the frame pointer does.
pub fn leave_known_frame(code: &mut Code, instruction: &Instruction, frame: Option<&Frame>) {
    if let Some(frame) = frame.filter(|_| Frame::ends_at(instruction)) {
        release(code, MACHINE.frame_pointer, frame.red_zone());
    }
}

/// Runs the instruction, with what must come just before and after it.
pub fn execute(checker: &Memcheck, block: &Block, index: usize, frame: Option<&Frame>, code: &mut Code) {
    let instruction = &block.instructions[index];
    if instruction.stack == StackChange::None {
        return code.execute();
    }
    if let Some(bytes) = released_late(block, index) {
        release(code, MACHINE.stack_pointer, 0..bytes - i32::from(MACHINE.red_zone));
        let top = code.address(Pointer::Register(MACHINE.stack_pointer), bytes);
        note_red_zone(code, top);
        return code.execute();
    }
    if keeps_what_it_releases(block, index) {
        return code.execute();
    }
    match instruction.stack {
        // Without values to track, only a pointer to a local can have changed the shadow.
        StackChange::By(..=16) if !checker.tracks_values && !instruction.accesses().is_empty() => {}
        // Assembly within a leaf steps over the red zone, which is in use again afterwards.
        StackChange::By(bytes) if bytes == i32::from(MACHINE.red_zone) && !returns_soon(block, index) => {}
        StackChange::By(bytes) => release(code, MACHINE.stack_pointer, 0..bytes),
        StackChange::ToFrame(offset) => match frame.and_then(Frame::size) {
            Some(size) => release(code, MACHINE.frame_pointer, -size..offset),
            None => {
                let end = code.address(Pointer::Register(MACHINE.frame_pointer), offset);
                release_up_to(code, end);
            }
        },
        StackChange::Adjusted | StackChange::Replaced => {
            let sp = code.register(MACHINE.stack_pointer, 8);
            code.store(Place::Slot(OLD_SP), 8, sp);
        }
        StackChange::None => {}
    }
    code.execute();
    if matches!(instruction.stack, StackChange::Adjusted | StackChange::Replaced)
        && instruction.control == Control::Next
    {
        let (old, sp) = (Value::from(code.load(Place::Slot(OLD_SP), 8)), code.register(MACHINE.stack_pointer, 8));
        let has_risen = code.binary(BinaryOp::Compare(Comparison::Below), old, sp);
        code.when(not_zero(has_risen), |code| match instruction.stack {
            StackChange::Adjusted => _ = code.call(helper::RELEASE, [old, sp, Value::ZERO]),
            _ => _ = code.call(helper::STACK_JUMP, NO_ARGUMENTS),
        });
    }
}

fn returns_soon(block: &Block, index: usize) -> bool {
    let is_epilogue = |next: &&Instruction| next.control == Control::Next && next.accesses().len() <= 1;
    let end = block.instructions[index + 1..].iter().take(12).find(|next| !is_epilogue(next));
    end.is_some_and(|end| end.control == Control::Return)
        && block.instructions[index + 1..]
            .iter()
            .flat_map(|next| next.accesses())
            .all(|it| it.anchor == Anchor::Stack(0))
}
