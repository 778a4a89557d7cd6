//! One thread's part: makes a note when translated code says that a pointer is about to die.

use super::Losses;
use super::events::{Event, Release};
use super::function::Function;
use super::notes::{Cause, Note, Written};
use super::registers::Liveness;
use super::unwinding::Unwinding;
use crate::WORD;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use vakt_engine::{MACHINE, Thread};
use vakt_heap::{Block, StackId};
use vakt_intercept::ProgramHeap;
use vakt_ir::Cells;
use vakt_symbols::{ABOVE_FRAME_BASE, KnownStacks, StackShapes};

/// From this size on, only the pages that were ever used are searched for pointers.
const LARGE_RANGE: u64 = 1 << 20;

static KNOWN_STACKS: KnownStacks = KnownStacks::new();

/// What a thread remembers between calls.
#[derive(Default)]
pub struct ThreadLosses {
    pub(super) liveness: Liveness,
    functions: FxHashMap<u64, Option<Arc<Function>>>,
    /// Of the modules, when those two were begun.
    generation: u64,
    /// The pointers that variables held when their blocks ended, by address. They are still there, but have died.
    pub(super) spent: FxHashMap<u64, u64>,
    /// Those that the instruction `latest` is wiping out. They are kept until it is past, since it may call again.
    wiped: Vec<u64>,
    latest: (u64, u64),
    unwinding: Unwinding,
    found: Vec<(u64, u64)>,
    /// Made when first needed, with room for a stack.
    stacks: Option<(Box<StackShapes>, Vec<u64>)>,
}

/// Where a pointer dies.
#[derive(Clone, Copy)]
pub(super) struct Site {
    pub cause: Cause,
    /// The instruction to name, if it is not the current one.
    pub place: Option<u64>,
    pub local: Option<usize>,
    /// The registers in which the pointer may live on.
    pub registers: Cells,
    /// The current instruction is the entry of a function that is seen as a whole.
    pub is_call: bool,
    /// It puts the old pointer into a register.
    pub is_exchange: bool,
}

impl Site {
    pub fn new(cause: Cause) -> Self {
        Self { cause, place: None, local: None, registers: MACHINE.preserved, is_call: false, is_exchange: false }
    }

    fn call(cause: Cause) -> Self {
        Self { is_call: true, ..Self::new(cause) }
    }
}

/// One call from translated code.
pub(super) struct Visit<'a> {
    pub losses: &'a Losses,
    pub heap: &'a ProgramHeap,
    pub thread: &'a mut Thread,
    pub own: &'a mut ThreadLosses,
    /// The stack for notes. It is the thread's, found when first needed, unless one is put here.
    pub stack: Option<StackId>,
}

impl ThreadLosses {
    fn visit<'a>(&'a mut self, (losses, heap): (&'a Losses, &'a ProgramHeap), thread: &'a mut Thread) -> Visit<'a> {
        let generation = losses.process.modules.generation();
        if std::mem::replace(&mut self.generation, generation) != generation {
            (self.liveness, self.functions) = Default::default();
        }
        if std::mem::replace(&mut self.latest, (thread.pc(), thread.sp())) != self.latest {
            for address in self.wiped.drain(..) {
                if self.spent.remove(&address).is_none() {
                    losses.removed.forget(address);
                }
            }
        }
        Visit { losses, heap, thread, own: self, stack: None }
    }

    /// For the helper that was given to [`Losses::new`].
    pub fn call(&mut self, shared: (&Losses, &ProgramHeap), thread: &mut Thread, [event, first, second]: [u64; 3]) {
        let (event, losses) = (Event::ALL[event as usize], shared.0);
        if event.is_in_unoptimised_code() {
            losses.ages.catch_up(thread, losses.notes.now());
        }
        let mut visit = self.visit(shared, thread);
        match event {
            Event::StoreToVariable => visit.variable_overwritten(first, second, Site::new(Cause::Overwritten)),
            Event::PlainStore => visit.overwritten(first, second, Site::new(Cause::Overwritten)),
            Event::StoreToOptimisedFrame => visit.erase(second),
            Event::OptimisedStore | Event::OptimisedExchange => {
                let (registers, is_exchange) = (MACHINE.general, event == Event::OptimisedExchange);
                visit.overwritten(first, second, Site { registers, is_exchange, ..Site::new(Cause::Overwritten) });
            }
            Event::RepeatedStore => visit.repeated_store(first as usize),
            Event::LibraryWrite => visit.wiped(first..first.saturating_add(second), Site::call(Cause::Overwritten)),
            Event::Free => visit.freed(first),
            Event::Removal => visit.removed(first..second),
            Event::EndOfBlock => visit.end_of_block(),
            Event::EndOfVariable => visit.end_of_variable(first as usize, second),
            Event::Epilogue => visit.epilogue(),
            Event::Release => visit.released(first, Release(second)),
            Event::Throw => visit.begin_unwinding(Cause::Thrown, false),
            Event::Resume => visit.begin_unwinding(Cause::Thrown, true),
            Event::LongJump => visit.begin_unwinding(Cause::Jumped, false),
            Event::Catch => visit.caught(),
            Event::StackJump => visit.end_unwinding(first),
        }
    }

    /// The kernel is about to write to this memory, or to unmap it.
    pub fn kernel_wipes(
        &mut self,
        shared: (&Losses, &ProgramHeap),
        thread: &mut Thread,
        (range, unmaps): (Range<u64>, bool),
    ) {
        let site = Site::call(if unmaps { Cause::Freed } else { Cause::Overwritten });
        self.visit(shared, thread).wiped(range, site);
    }
}

impl Visit<'_> {
    pub fn unwinding(&mut self) -> &mut Unwinding {
        &mut self.own.unwinding
    }

    #[inline]
    pub fn function_at(&mut self, pc: u64) -> Option<Arc<Function>> {
        if let Some(known) = self.own.functions.get(&pc) {
            return known.clone();
        }
        self.own.functions.entry(pc).or_insert(self.losses.function_at(pc)).clone()
    }

    #[inline]
    pub fn live_block(&self, pointer: u64) -> Option<Block> {
        self.heap.blocks.block_at(pointer).filter(Block::is_live)
    }

    pub fn stack(&mut self) -> StackId {
        *self.stack.get_or_insert_with(|| {
            let fresh =
                || (Box::new(StackShapes::within_functions()), vec![0; self.losses.process.session.stack_depth()]);
            let (shapes, frames) = self.own.stacks.get_or_insert_with(fresh);
            StackId(
                self.thread
                    .stack_id((&mut **shapes, &KNOWN_STACKS), frames, |frames| self.heap.stacks.intern(frames).0),
            )
        })
    }

    pub fn erase(&mut self, pointer: u64) {
        if let Some(block) = self.live_block(pointer) {
            self.write_note(&block, pointer, None);
        }
    }

    pub fn write_note(&mut self, block: &Block, pointer: u64, note: Option<Note>) -> Written {
        let Losses { notes, ages, busy, .. } = self.losses;
        let written = notes.write(block.start, note);
        ages.ticked(self.thread, (written.now - 1, written.now));
        if written.is_busy() {
            busy.add(self.thread.pc(), pointer, block.range(), notes);
        }
        written
    }

    /// Visits the defined words that point into the heap's range, with their addresses.
    pub fn for_each_pointer(&mut self, range: Range<u64>, mut visit: impl FnMut(&mut Self, u64, u64)) {
        const CHUNK: usize = 32;
        let (process, heap) = (self.losses.process, &self.losses.heap_range);
        let defined = [0, self.losses.destroyed];
        let is_pointer = |address, value| heap.contains(&value) && defined.contains(&process.shadow().word(address));
        if range.end.wrapping_sub(range.start) == WORD && range.start.is_multiple_of(WORD) {
            let pointer = process.memory().word(range.start).filter(|&value| is_pointer(range.start, value));
            return pointer.into_iter().for_each(|pointer| visit(self, range.start, pointer));
        }
        let mut found = std::mem::take(&mut self.own.found);
        let mut search = |part: Range<u64>| {
            let mut address = part.start.next_multiple_of(WORD);
            while address + WORD <= part.end {
                let count = (((part.end - address) / WORD) as usize).min(CHUNK);
                let mut words = [[0; WORD as usize]; CHUNK];
                if process.memory().read(address, words[..count].as_flattened_mut()).is_err() {
                    return;
                }
                for value in words[..count].iter().map(|&bytes| u64::from_ne_bytes(bytes)) {
                    if is_pointer(address, value) {
                        found.push((address, value));
                    }
                    address += WORD;
                }
            }
        };
        match range.end.saturating_sub(range.start) {
            ..WORD => {}
            WORD..LARGE_RANGE => search(range),
            _ if process.has_shadow_for(&range) || heap.contains(&range.start) => {
                process.touched_within(range).into_iter().for_each(search);
            }
            _ => {}
        }
        found.drain(..).for_each(|(address, pointer)| visit(self, address, pointer));
        self.own.found = found;
    }

    /// Makes the note, or erases it if the pointer lives on in a register.
    pub fn died(&mut self, pointer: u64, site: Site) -> Option<Written> {
        // The entry of a function such as `free` serves all its callers, and so is never taken for busy.
        if !site.is_call && self.losses.busy.erase(self.thread.pc(), pointer, &self.losses.notes) {
            return None;
        }
        let block = self.live_block(pointer)?;
        let stack = self.stack();
        let first = site.place.map(|place| (place, self.heap.stacks.frames(stack).first().copied().unwrap_or(0)));
        let distance = first.map_or(Ok(0), |(place, first)| i32::try_from(place.wrapping_sub(first) as i64));
        let local = site.local.and_then(|local| u8::try_from(local).ok());
        let note = distance.ok().map(|distance| Note { stack, cause: site.cause, distance, local });
        let note = note.filter(|_| !self.lives_on(&block, site, stack));
        self.losses.ages.age_all(self.thread);
        Some(self.write_note(&block, pointer, note))
    }

    fn lives_on(&mut self, block: &Block, site: Site, stack: StackId) -> bool {
        let holds = |&cell: &usize| {
            self.thread.register(MACHINE.cells[cell].start).wrapping_sub(block.start) < block.size.max(1)
        };
        let holding = (site.registers & MACHINE.general).indexes().filter(holds);
        let mut holding = holding.fold(Cells::NONE, |cells, cell| cells | Cells::one(cell));
        if holding.is_empty() && !site.is_exchange {
            return false;
        }
        let mut next = (!site.is_call).then(|| self.thread.pc());
        if site.registers == MACHINE.general
            && let Some(store) = self.thread.instruction_at(self.thread.pc())
        {
            holding |= if site.is_exchange { store.instruction.writes & MACHINE.general } else { Cells::NONE };
            next = Some(store.instruction.next_pc());
        }
        let callers = self.heap.stacks.frames(stack).get(1..).unwrap_or_default();
        holding.indexes().any(|cell| self.own.liveness.is_live(self.thread, cell, next, callers))
    }

    /// Whether this pointer died when its variable's block ended. The word is about to be overwritten or released.
    pub fn wipe_spent(&mut self, address: u64, pointer: u64) -> bool {
        let spent = self.own.spent.get(&address).copied();
        self.own.wiped.extend(spent.map(|_| address));
        spent == Some(pointer)
    }

    fn variable_overwritten(&mut self, address: u64, pointer: u64, site: Site) {
        if !self.wipe_spent(address, pointer) {
            self.died(pointer, site);
        }
    }

    fn overwritten(&mut self, address: u64, pointer: u64, site: Site) {
        if !self.thread.stack().contains(&address) {
            return self.died_unless_removed(address, pointer, site);
        }
        let frame = self.thread.frame_holding(address);
        let Some((function, (pc, cfa))) = frame.and_then(|(pc, _)| self.function_at(pc)).zip(frame) else {
            return self.erase(pointer);
        };
        // A pointer in any other part of an unoptimised frame is a copy that its statement is done with.
        let offset = address.wrapping_sub(cfa - ABOVE_FRAME_BASE) as i64;
        if function.has_variable_at(pc, offset..offset + 1) {
            self.variable_overwritten(address, pointer, site);
        }
    }

    /// The word is about to be overwritten or freed.
    fn died_unless_removed(&mut self, address: u64, pointer: u64, site: Site) {
        match self.losses.removed.has(address, pointer) {
            true => self.own.wiped.push(address),
            false => _ = self.died(pointer, site),
        }
    }

    fn removed(&mut self, elements: Range<u64>) {
        self.for_each_pointer(elements, |visit, address, pointer| {
            visit.losses.removed.add(address, pointer);
            visit.died(pointer, Site::call(Cause::Removed));
        });
    }

    fn wiped(&mut self, range: Range<u64>, site: Site) {
        self.for_each_pointer(range, |visit, address, pointer| visit.overwritten(address, pointer, site));
    }

    fn repeated_store(&mut self, access: usize) {
        let Some(described) = self.thread.instruction_at(self.thread.pc()) else { return };
        let mut range = 0..0;
        described.for_each_piece(access, self.thread, &mut |it| range = it.address..it.address.saturating_add(it.size));
        let is_plain = self.function_at(self.thread.pc()).is_some();
        let registers = if is_plain { MACHINE.preserved } else { MACHINE.general };
        self.wiped(range, Site { registers, ..Site::new(Cause::Overwritten) });
    }

    /// What `realloc` copies lives on, and gets a later note.
    fn freed(&mut self, start: u64) {
        let Some(block) = self.live_block(start).filter(|block| block.start == start) else { return };
        self.for_each_pointer(block.range(), |visit, address, pointer| {
            visit.died_unless_removed(address, pointer, Site::call(Cause::Freed))
        });
        if self.losses.notes.clear(start) {
            self.losses.busy.forget(block.range());
        }
    }
}
