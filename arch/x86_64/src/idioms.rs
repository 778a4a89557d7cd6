//! Recognises the instruction sequences with which GCC and Clang keep a frame, and make room on the stack.

use crate::registers::{MACHINE, RDX, general};
use vakt_ir::flow::{Binary, Flow, Node, Operation};
use vakt_ir::idiom::{FrameIdioms, RoomSize, RoomStep};
use vakt_ir::{AccessKind, Anchor, Cells, Control, Instruction, StackChange};

/// Where the thread's canary lies, from the thread pointer.
const CANARY: i32 = 0x28;
/// The register in which a function returns the second half of a pair.
pub const SECOND_RESULT: u16 = general(RDX);
/// The registers besides its arguments in which a function may be passed a pointer.
pub const HIDDEN_ARGUMENTS: &[u16] = &[];
/// How far a prologue lowers the stack pointer before it copies that to the frame pointer.
pub const SAVED_FRAME_POINTER: i32 = 8;
/// The saved frame pointer and the return address.
const ABOVE_FRAME_POINTER: i64 = 16;
const ALIGNMENT: u64 = 16;
/// GCC asks for more room when an object needs more alignment than this.
const ASSUMED_ALIGNMENT: u64 = 8;
/// `-fstack-clash-protection` puts a loop of probes between the steps, of fewer instructions than this.
const LONGEST_PROBE: usize = 16;

type Described = (Instruction, Flow);

/// Whether the instruction reads the thread's canary.
pub fn reads_canary(instruction: &Instruction) -> bool {
    instruction.accesses().iter().any(|access| access.anchor == Anchor::ThreadLocal(CANARY))
}

/// Where the canary of the thread with this thread pointer lies.
pub fn canary_of(thread_pointer: u64) -> u64 {
    thread_pointer.wrapping_add_signed(CANARY.into())
}

/// `code` is a whole function, which begins by pushing the frame pointer and setting its own.
pub fn of_frame(code: &mut [Described], _bytes: &[u8]) -> FrameIdioms {
    let code = &*code;
    let is_prologue = |it: &&Described| {
        matches!(it.0.stack, StackChange::None | StackChange::By(-8))
            && it.0.control == Control::Next
            && it.0.accesses().iter().all(|access| access.anchor == Anchor::Stack(-8))
    };
    let pushes = code.iter().take_while(is_prologue).filter(|it| it.0.stack != StackChange::None).count() as i64;
    let after_canary = code.iter().skip_while(|it| !reads_canary(&it.0)).nth(1);
    let canary = after_canary.and_then(|it| frame_word(&it.0)).filter(|word| word.1 == AccessKind::Write);
    let indexes = || 0..code.len();
    FrameIdioms {
        linkage: 8 - 8 * pushes..ABOVE_FRAME_POINTER,
        canary: canary.map(|word| word.0),
        bookkeeping: indexes().filter(|&at| is_bookkeeping(code, at)).map(|at| code[at].0.pc).collect(),
        rooms: indexes().filter_map(|at| room_by_gcc(code, at).or_else(|| room_by_clang(code, at))).flatten().collect(),
        ..FrameIdioms::default()
    }
}

/// The targets in those tables of a function whose addresses no one instruction shows. Here there are none.
pub fn labels_in_formed_tables(_code: &[u8], _start: u64, _read: impl Fn(u64) -> Option<u64>) -> Vec<u64> {
    Vec::new()
}

/// The word of the frame that the instruction touches at a constant offset.
fn frame_word(instruction: &Instruction) -> Option<(i64, AccessKind)> {
    let access = instruction.accesses().first().filter(|access| access.size == 8)?;
    if let Anchor::Frame(offset) = access.anchor { Some((offset.into(), access.kind)) } else { None }
}

fn is_bookkeeping(code: &[Described], at: usize) -> bool {
    let instruction = &code[at].0;
    let Some((offset, kind)) = frame_word(instruction) else { return false };
    let restores = !(instruction.writes & MACHINE.preserved).is_empty();
    let next_accesses = code.get(at + 1).map_or(&[][..], |next| next.0.accesses());
    // `__builtin_return_address` reads this function's, or follows the frame pointer to its caller's.
    let walks = offset == 8 || next_accesses.iter().any(|next| !(next.address_cells & instruction.writes).is_empty());
    let is_beside_canary = code[at.saturating_sub(1)..].iter().take(3).any(|near| reads_canary(&near.0));
    is_beside_canary || kind == AccessKind::Read && (restores || walks)
}

/// The one general register of a set.
fn only(cells: Cells) -> Option<usize> {
    let general = cells & MACHINE.general;
    general.indexes().next().filter(|_| general.0.count_ones() == 1)
}

fn constant_of(flow: &Flow, wanted: Binary) -> Option<u64> {
    flow.nodes().iter().find_map(|node| match node.operation {
        Operation::Binary { op, lane: 8, b, .. } if op == wanted => match flow.node(b).operation {
            Operation::Constant(constant) => Some(constant),
            _ => None,
        },
        _ => None,
    })
}

/// The register into which the stack pointer is copied.
fn copy_of_stack_pointer((instruction, flow): &Described) -> Option<usize> {
    let is_copy = matches!(flow.nodes(), [node] if node.operation == Operation::Get(MACHINE.stack_pointer));
    only(instruction.writes).filter(|_| is_copy)
}

fn works_on(instruction: &Instruction, cell: usize) -> bool {
    instruction.accesses().is_empty() && only(instruction.reads) == Some(cell) && only(instruction.writes) == Some(cell)
}

/// The last of the few instructions before `end` that `is_wanted`, with no call after it.
fn find_before(code: &[Described], end: usize, is_wanted: impl Fn(usize) -> bool) -> Option<usize> {
    let near = (0..end).rev().take(LONGEST_PROBE);
    near.take_while(|&at| !matches!(code[at].0.control, Control::Call(_))).find(|&at| is_wanted(at))
}

/// The register that the instruction at `at` divides, if the next multiplies it again.
fn dividend(code: &[Described], at: usize) -> Option<usize> {
    let [(divide, _), (multiply, _), ..] = &code[at..] else { return None };
    let cell = only(multiply.writes).filter(|&cell| works_on(multiply, cell))?;
    let [reads, writes] = [divide.reads, divide.writes].map(|cells| cells & MACHINE.general);
    let has_remainder = (reads.0.count_ones(), writes.0.count_ones()) == (3, 2);
    (has_remainder && !(reads & writes & Cells::one(cell)).is_empty()).then_some(cell)
}

/// GCC rounds the size up by a division, lowers the stack pointer, and then aligns the copy that is made at `at`.
fn room_by_gcc(code: &[Described], at: usize) -> Option<Vec<(u64, RoomStep)>> {
    let cell = copy_of_stack_pointer(&code[at])?;
    let steps = code[at + 1..].iter().take(3).take_while(|step| works_on(&step.0, cell)).count();
    let lowered = find_before(code, at, |it| code[it].0.stack == StackChange::Adjusted).filter(|_| steps > 0)?;
    // Clang copies the stack pointer in order to lower it.
    let ready = code.get(at + 1 + steps).filter(|it| it.0.stack != StackChange::Replaced)?.0.pc;
    let Some(division) = find_before(code, lowered, |it| dividend(code, it).is_some()) else {
        let start = RoomStep::Start { cell, size: RoomSize::UpToEnd };
        return (lowered + 1 == at).then(|| vec![(code[lowered].0.pc, RoomStep::End), (ready, start)]);
    };
    let is_fully_aligned = constant_of(&code[at + 1].1, Binary::Add) == Some(ALIGNMENT - 1);
    let padding = ALIGNMENT - 1 + if is_fully_aligned { ALIGNMENT - ASSUMED_ALIGNMENT } else { 0 };
    let size = RoomStep::Size { cell: dividend(code, division)?, padding };
    Some(vec![(code[division].0.pc, size), (ready, RoomStep::Start { cell, size: RoomSize::Noted })])
}

/// Clang rounds the size up by a mask, takes it from the copy that is made at `at`, and makes that the stack pointer.
fn room_by_clang(code: &[Described], at: usize) -> Option<Vec<(u64, RoomStep)>> {
    let cell = copy_of_stack_pointer(&code[at])?;
    let [(lower, lowering), (ready, _), ..] = &code[at + 1..] else { return None };
    code[at..].iter().take(LONGEST_PROBE).find(|it| it.0.stack == StackChange::Replaced)?;
    (only(lower.writes) == Some(cell)).then_some(())?;
    if let Some(added) = constant_of(lowering, Binary::Add).filter(|added| added.cast_signed() < 0) {
        return Some(vec![(ready.pc, RoomStep::Start { cell, size: RoomSize::Bytes(added.wrapping_neg()) })]);
    }
    let size = only(lower.reads & !Cells::one(cell))?;
    let rounded_at = find_before(code, at, |it| only(code[it].0.writes) == Some(size))?;
    let (rounding, mask) = &code[rounded_at];
    // A mask that leaves out high bits which are known to be 0 is too long for the instruction, and is loaded first.
    let is_long_mask = |node: &Node| match node.operation {
        Operation::Constant(bits) => bits >> u32::BITS != 0 && bits.wrapping_add(ALIGNMENT).is_power_of_two(),
        _ => false,
    };
    let is_masked = mask.nodes().iter().any(|node| matches!(node.operation, Operation::Binary { op: Binary::And, .. }));
    let has_long_mask = is_masked && code[rounded_at.checked_sub(1)?].1.nodes().iter().any(is_long_mask);
    (has_long_mask || constant_of(mask, Binary::And) == Some(ALIGNMENT.wrapping_neg())).then(|| {
        let noted = RoomStep::Size { cell: size, padding: ALIGNMENT - 1 };
        vec![(rounding.pc, noted), (ready.pc, RoomStep::Start { cell, size: RoomSize::Noted })]
    })
}
