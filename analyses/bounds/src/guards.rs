//! Catches a write that runs off a local into what its function has saved, in any build.
//!
//! Locals lie below the canary, the saved registers and the return address, so an overrun meets the lowest of those
//! first. That word's shadow is marked while the frame stands. The mark means "defined, but tell me", so the tests that
//! Memcheck makes of every store anyway lead here, and cost nothing more. A mark is only a hint: the unwind tables have
//! the last word, and one that was left behind is dropped.
//!
//! Where calls use a link register, the mark is on the record in which a function saves that. Some compilers put the record
//! below the locals, so that an overrun meets the caller's.

use crate::check::describe_local;
use crate::function::decode;
use crate::linear::{self, Linear};
use crate::locals::{extent, is_aggregate};
use crate::tags::{LAST_OVERRUN, START, WATCHED_CALL_ENDS, point_reached, tags_of_arguments};
use std::ops::Range;
use std::sync::Arc;
use vakt_engine::{MACHINE, Process, Thread};
use vakt_host::idioms::{canary_of, reads_canary};
use vakt_ir::flow::Flow;
use vakt_ir::{
    Access, AccessKind, Anchor, Block, Cells, Code, Comparison, Control, Instruction, Place, Pointer, ReturnAddress,
    StackChange, Test, Value,
};
use vakt_report::finding::{Object, Storage};
use vakt_symbols::{ABOVE_FRAME_BASE, Module, SavedArea};

/// A smaller frame only aligns the stack.
const SMALLEST_FRAME: i32 = 16;
/// Padding keeps the canary at most this far below the saved registers.
const CANARY_REACH: u64 = 32;
/// Within this many instructions, a prologue has stored its canary and an epilogue has ended.
const NEARBY: usize = 10;
/// A loop around a store is looked for within this many bytes.
const LONGEST_LOOP: u64 = 512;

/// Adds the code that sets and lifts the marks of one block.
#[derive(Clone, Copy)]
pub struct Guards<'a> {
    pub process: &'a Process,
    pub block: &'a Block<'a>,
    /// The shadow byte that marks.
    pub mark: u8,
    /// This version of the block runs only while all that it pushes is defined.
    pub is_fast: bool,
}

fn shadow_at(register: u16, offset: i32) -> Place {
    Place::Shadow(Pointer::Register(register), offset)
}

/// The shadow of the word that the instruction touches at a constant place in its frame.
fn frame_word(instruction: &Instruction, kind: AccessKind) -> Option<Place> {
    match *instruction.accesses().first().filter(|access| access.size == 8 && access.kind == kind)? {
        Access { anchor: Anchor::Stack(offset), .. } => Some(shadow_at(MACHINE.stack_pointer, offset)),
        Access { anchor: Anchor::Frame(offset), .. } => Some(shadow_at(MACHINE.frame_pointer, offset)),
        _ => None,
    }
}

fn moves_stack(instruction: &&Instruction) -> bool {
    instruction.stack != StackChange::None
}

fn uses_preserved(cells: Cells) -> bool {
    !(cells & MACHINE.preserved).is_empty()
}

impl Guards<'_> {
    /// Half a word is enough, and fits in an instruction.
    fn marked_word(&self) -> Value {
        Value::Const(u32::from_le_bytes([self.mark; 4]).into())
    }

    fn replace(code: &mut Code, place: Place, old: Value, new: Value) {
        code.when(Test::CompareWith(Comparison::Equal, old, place), |code| code.store(place, 8, new));
    }

    /// The system's libraries have no locals of the program's.
    pub fn are_needed_in(module: &Module) -> bool {
        !module.is_system_library()
    }

    /// Adds code that must run before any test of the instruction's accesses. `has_tags` says that its function is covered.
    #[inline]
    pub fn instruction(&self, code: &mut Code, index: usize, has_tags: bool) {
        let (before, [instruction, ..]) = self.block.instructions.split_at(index) else { return };
        if let ReturnAddress::InRegister(link) = MACHINE.return_address {
            return self.follow_record(code, MACHINE.cell_of(link), before.last(), instruction);
        }
        let touches_frame = !instruction.ignores_stack_pointer
            | !instruction.accesses().is_empty()
            | !(instruction.reads & linear::frame_cell()).is_empty()
            | (instruction.stack != StackChange::None);
        if touches_frame | before.last().is_some_and(|last| !last.accesses().is_empty()) {
            self.follow_frame(code, index, has_tags || !touches_frame);
        }
    }

    #[inline(never)]
    fn follow_frame(&self, code: &mut Code, index: usize, spares_leaf: bool) {
        let (before, [instruction, after @ ..]) = self.block.instructions.split_at(index) else { return };
        if let Some((place, is_defined)) = self.word_to_mark(before, instruction, after) {
            self.set_mark(code, place, is_defined);
        }
        if !spares_leaf
            && self.may_overrun_leaf(index)
            && let Some(place) = self.saved_area(instruction)
        {
            Self::replace(code, place, Value::ZERO, self.marked_word());
        }
        if let Some(place) = self.word_to_unmark(before, instruction, after) {
            Self::replace(code, place, self.marked_word(), Value::ZERO);
        }
    }

    fn set_mark(&self, code: &mut Code, place: Place, is_defined: bool) {
        match is_defined {
            true => code.store(place, 8, self.marked_word()),
            false => Self::replace(code, place, Value::ZERO, self.marked_word()),
        }
    }

    fn follow_record(&self, code: &mut Code, link: Cells, previous: Option<&Instruction>, instruction: &Instruction) {
        let growth = |it: &Instruction| if let StackChange::By(bytes) = it.stack { bytes } else { 0 };
        // The link register may also be spilled like any other.
        let record = |it: &Instruction, kind: AccessKind, cells: Cells| match *it.accesses().first()? {
            Access { anchor: Anchor::Stack(offset), kind: own, .. } if own == kind && !(cells & link).is_empty() => {
                (growth(it) != 0 || !(cells & linear::frame_cell()).is_empty()).then_some(offset)
            }
            _ => None,
        };
        if let Some(offset) = previous.and_then(|it| Some(record(it, AccessKind::Write, it.reads)? - growth(it))) {
            self.set_mark(code, shadow_at(MACHINE.stack_pointer, offset), self.is_fast);
        }
        if let Some(offset) = record(instruction, AccessKind::Read, instruction.writes) {
            Self::replace(code, shadow_at(MACHINE.stack_pointer, offset), self.marked_word(), Value::ZERO);
        }
    }

    /// The word to mark once a frame is being made, and whether it is sure to be defined.
    fn word_to_mark(
        &self,
        before: &[Instruction],
        instruction: &Instruction,
        after: &[Instruction],
    ) -> Option<(Place, bool)> {
        if let [.., load, store] = before
            && !store.accesses().is_empty()
            && reads_canary(load)
        {
            return Some((frame_word(store, AccessKind::Write)?, true));
        }
        matches!(instruction.stack, StackChange::By(bytes) if bytes <= -SMALLEST_FRAME).then_some(())?;
        let has_canary = after.iter().take(NEARBY).any(reads_canary);
        let is_saved = |last: &Instruction| last.stack == StackChange::By(-8) && uses_preserved(last.reads);
        let last = before.iter().rfind(moves_stack);
        (!has_canary && last.is_none_or(is_saved))
            .then_some((shadow_at(MACHINE.stack_pointer, 0), self.is_fast && last.is_some()))
    }

    /// Whether the instruction indexes or points into a frame that the stack pointer may not have moved for.
    fn may_overrun_leaf(&self, index: usize) -> bool {
        let instruction = &self.block.instructions[index];
        let frame = linear::frame_cell();
        if let [access] = instruction.accesses() {
            let is_indexed = access.anchor == Anchor::StackIndexed
                || access.anchor == Anchor::Unknown && !(access.address_cells & frame).is_empty();
            return is_indexed && access.kind != AccessKind::Read && access.displacement < 0;
        }
        let writes_one = instruction.writes.0.count_ones() == 1 && !(instruction.writes & MACHINE.general).is_empty();
        writes_one && (instruction.reads & !frame).is_empty() && self.may_be_leaf() && {
            let mut flow = Flow::default();
            self.block.flow.describe(index, &mut flow);
            let bases = frame | MACHINE.cell_of(MACHINE.stack_pointer);
            linear::results(&flow).any(|(_, sum)| !(sum.cells & bases).is_empty() && sum.constant < 0)
        }
    }

    /// A function that calls has had its mark since its prologue.
    fn may_be_leaf(&self) -> bool {
        !matches!(self.block.instructions, [.., Instruction { control: Control::Call(_), .. }])
    }

    /// Where a leaf's saved area begins.
    fn saved_area(&self, instruction: &Instruction) -> Option<Place> {
        let pc = instruction.pc;
        self.may_be_leaf().then_some(())?;
        let module = self.process.modules.find(pc)?;
        let SavedArea { is_from_frame_pointer, start, .. } = module.saved_area_at(pc)?;
        // Without a frame pointer, that register is like any other.
        (is_from_frame_pointer || (instruction.reads & linear::frame_cell()).is_empty()).then_some(())?;
        let base = if is_from_frame_pointer { MACHINE.frame_pointer } else { MACHINE.stack_pointer };
        Some(shadow_at(base, start.try_into().ok()?))
    }

    /// The word that the function is about to read back. Where the fast version misses one, the full version lifts it.
    fn word_to_unmark(
        &self,
        before: &[Instruction],
        instruction: &Instruction,
        after: &[Instruction],
    ) -> Option<Place> {
        let next_move = || after.iter().take(NEARBY).find(moves_stack);
        if let Some(word) = frame_word(instruction, AccessKind::Read).filter(|_| instruction.control == Control::Next) {
            let leaves = |it: &Instruction| matches!(it.stack, StackChange::ToFrame(_));
            let is_restored =
                uses_preserved(instruction.writes) && (leaves(instruction) || next_move().is_some_and(leaves));
            let is_canary = before.last().into_iter().chain(after.first()).any(reads_canary);
            return (!self.is_fast || is_restored || is_canary).then_some(word);
        }
        let place = match instruction.stack {
            StackChange::By(bytes @ SMALLEST_FRAME..) => shadow_at(MACHINE.stack_pointer, bytes),
            StackChange::ToFrame(offset) => shadow_at(MACHINE.frame_pointer, offset),
            _ => return None,
        };
        let pops = next_move().is_some_and(|next| next.stack == StackChange::By(8) && next.control == Control::Next);
        let had_canary = before.iter().rev().take(NEARBY).any(reads_canary);
        (pops && !had_canary).then_some(place)
    }
}

/// A write that has run into a marked word.
pub struct Smash {
    /// An instruction of the function whose frame it is.
    pub pc: u64,
    /// What the word holds.
    pub what: &'static str,
    /// The variable that was overrun, as far as that is known.
    pub object: Object,
}

/// Whether the instruction at `pc` stores to an element: through an index, or through a pointer that a loop steps.
fn stores_element(process: &Process, pc: u64) -> Option<bool> {
    let module = process.modules.find(pc)?;
    let end = module.code_ranges().find(|code| code.contains(&pc))?.end.min(pc + LONGEST_LOOP);
    let ahead = decode(process, pc..end);
    let store = ahead.first()?.0.accesses().iter().find(|access| access.kind != AccessKind::Read)?;
    let base = match store.anchor {
        Anchor::Unknown | Anchor::StackIndexed => return Some(true),
        Anchor::Register(..) | Anchor::Frame(_) => store.address_cells,
        _ => return Some(false),
    };
    let around = ahead.iter().take_while(|it| it.0.control != Control::Return).find_map(|it| match it.0.control {
        Control::Branch(target) | Control::Jump(Some(target)) if (pc - LONGEST_LOOP..=pc).contains(&target) => {
            Some(target..it.0.next_pc())
        }
        _ => None,
    });
    let function = || module.function_at(pc).map(|symbol| symbol.address..pc);
    let code = decode(process, around.clone().or_else(function)?);
    let changes = code.iter().filter(|it| !(it.0.writes & base).is_empty());
    let sum_of =
        |(_, flow): &(Instruction, Flow)| linear::results(flow).find(|it| Cells::one(it.0) == base).map(|it| it.1);
    let is_step = |sum: Linear| sum.cells == base && !sum.is_indexed();
    let is_stepped =
        around.is_some() && changes.clone().count() > 0 && changes.clone().all(|it| sum_of(it).is_some_and(is_step));
    let last = changes.rev().find(|it| it.0.pc < pc);
    // Unoptimised code steps a pointer in its frame: `*p++` loads it, and stores it back moved.
    let steps_copy = around.is_some()
        && code.iter().skip_while(|it| Some(it.0.pc) != last.map(|last| last.0.pc)).skip(1).take(3).any(|it| {
            it.0.pc < pc && linear::results(&it.1).any(|(cell, sum)| Cells::one(cell) != base && sum.cells == base)
        });
    Some(is_stepped || steps_copy || last.and_then(sum_of).is_some_and(|sum| sum.is_indexed()))
}

/// The variable in which the write begins, or else the frame's only array or structure.
fn variable_overrun(module: &Arc<Module>, pc: u64, cfa: u64, address: u64) -> Option<Object> {
    let function = module.function_at(pc)?.address;
    let (locals, base) = (module.function_frame(function, true).ok()?.locals, cfa - ABOVE_FRAME_BASE);
    let holding = locals.iter().filter(|local| extent(local).contains(&(address.wrapping_sub(base) as i64)));
    let mut found = Vec::from_iter(holding);
    if found.is_empty() {
        found.extend(locals.iter().filter(|local| is_aggregate(&local.ty) && local.offset < 0));
    }
    let [local] = found[..] else { return None };
    Some(describe_local(local, function, base.wrapping_add_signed(local.offset), address))
}

/// Judges a write to these bytes, of which the first marked one is at `marked`. It is by the thread's own instruction, or
/// else by a function of the C library or by the kernel.
pub fn judge_write(thread: &mut Thread, touched: Range<u64>, marked: u64, is_instruction: bool) -> Option<Smash> {
    let word = marked & !7;
    (word >= thread.sp() && thread.slot(LAST_OVERRUN) != point_reached(thread)).then_some(())?;
    let (pc, cfa) = thread.frame_holding(word)?;
    let module = thread.process.modules.find(pc)?;
    let (memory, SavedArea { size: saved_size, above, .. }) = (thread.memory(), module.saved_area_at(pc)?);
    let canary = memory.word(canary_of(thread.thread_pointer()));
    // Unwinders, collectors and fibers replace whole saved words on purpose.
    let is_meant = || {
        touched == (word..word + 8) && !(is_instruction && stores_element(thread.process, thread.pc()) == Some(true))
    };
    let what = match (cfa - saved_size).checked_sub(word) {
        Some(below @ 1..) => {
            (below <= CANARY_REACH && memory.word(word) == canary).then_some("the stack protector's canary")?
        }
        _ if word >= cfa - above || is_meant() => return None,
        _ if saved_size <= MACHINE.pushed_by_call().into() => "the return address",
        _ => "the saved registers",
    };
    // With no locals of its own below the record, the frame has been reached from that of the function which it called.
    let below = (MACHINE.pushed_by_call() == 0 && word > thread.sp()).then(|| thread.frame_holding(word - 1)).flatten();
    let (owner, cfa) = below.unwrap_or((pc, cfa));
    // A variable that was passed to the function at work is checked when that returns, and can then be named.
    let passed = tags_of_arguments(thread).map(|tag| tag & START).into_iter().filter(|&start| start < word);
    let (is_call_watched, sp) = (thread.slot(WATCHED_CALL_ENDS) > thread.sp(), thread.sp());
    if is_call_watched
        && passed.filter(|&start| start >= sp).any(|start| thread.frame_holding(start).is_some_and(|it| it.1 == cfa))
    {
        return None;
    }
    let unnamed = Object { storage: Some(Storage::Stack), ..Object::default() };
    let object = thread.process.modules.find(owner).and_then(|it| variable_overrun(&it, owner, cfa, touched.start));
    Some(Smash { pc, what, object: object.unwrap_or(unnamed) })
}
