//! One thread's part: makes a note when translated code says that a pointer is about to die.

use super::Losses;
use super::events::{Event, Release};
use super::function::Function;
use super::notes::{Cause, Note};
use super::registers::Liveness;
use super::unwinding::Unwinding;
use crate::WORD;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use vakt_engine::{MACHINE, Thread};
use vakt_heap::{Block, StackId};
use vakt_intercept::ProgramHeap;
use vakt_ir::Cells;
use vakt_symbols::{ABOVE_FRAME_POINTER, KnownStacks, StackShapes};

/// From this size on, only the pages that were ever used are searched for pointers.
const LARGE_RANGE: u64 = 1 << 20;

static KNOWN_STACKS: KnownStacks = KnownStacks::new();

/// What a thread remembers between calls.
#[derive(Default)]
pub struct ThreadLosses {
    liveness: Liveness,
    functions: FxHashMap<u64, Option<Arc<Function>>>,
    /// Of the modules, when those two were begun.
    generation: u64,
    /// The pointers that variables held when their blocks ended, by address. They are still there, but have died.
    spent: FxHashMap<u64, u64>,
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
    own: &'a mut ThreadLosses,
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
            self.wiped.drain(..).for_each(|address| _ = self.spent.remove(&address));
        }
        Visit { losses, heap, thread, own: self, stack: None }
    }

    /// For the helper that was given to [`Losses::new`].
    pub fn call(&mut self, shared: (&Losses, &ProgramHeap), thread: &mut Thread, [event, first, second]: [u64; 3]) {
        let mut visit = self.visit(shared, thread);
        match Event::ALL[event as usize] {
            Event::StoreToVariable => visit.variable_overwritten(first, second, Site::new(Cause::Overwritten)),
            Event::PlainStore => visit.overwritten(first, second, Site::new(Cause::Overwritten)),
            Event::StoreToOptimisedFrame => visit.erase(second),
            event @ (Event::OptimisedStore | Event::OptimisedExchange) => {
                let (registers, is_exchange) = (MACHINE.general, event == Event::OptimisedExchange);
                visit.overwritten(first, second, Site { registers, is_exchange, ..Site::new(Cause::Overwritten) });
            }
            Event::RepeatedStore => visit.repeated_store(first as usize),
            Event::LibraryWrite => visit.wiped(first..first.saturating_add(second), Site::call(Cause::Overwritten)),
            Event::Free => visit.freed(first),
            Event::EndOfBlock => visit.end_of_block(),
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

    pub fn function_at(&mut self, pc: u64) -> Option<Arc<Function>> {
        self.own.functions.entry(pc).or_insert_with(|| self.losses.function_at(pc)).clone()
    }

    #[inline]
    fn live_block(&self, pointer: u64) -> Option<Block> {
        self.heap.blocks.block_at(pointer).filter(Block::is_live)
    }

    fn stack(&mut self) -> StackId {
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
            self.losses.notes.write(block.start, None);
        }
    }

    /// Visits the defined words that point into the heap's range, with their addresses.
    pub fn for_each_pointer(&mut self, range: Range<u64>, mut visit: impl FnMut(&mut Self, u64, u64)) {
        const CHUNK: usize = 32;
        let (process, heap) = (self.losses.process, &self.losses.heap_range);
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
                    if heap.contains(&value) && process.shadow().word(address) == 0 {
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
    pub fn died(&mut self, pointer: u64, site: Site) {
        let Some(block) = self.live_block(pointer) else { return };
        let stack = self.stack();
        let first = site.place.map(|place| (place, self.heap.stacks.frames(stack).first().copied().unwrap_or(0)));
        let distance = first.map_or(Ok(0), |(place, first)| i32::try_from(place.wrapping_sub(first) as i64));
        let local = site.local.and_then(|local| u8::try_from(local).ok());
        let note = distance.ok().map(|distance| Note { stack, cause: site.cause, distance, local });
        let note = note.filter(|_| !self.lives_on(&block, site, stack));
        self.losses.notes.write(block.start, note);
        let slot = self.losses.older_frames_slot;
        self.thread.set_slot(slot, self.thread.slot(slot).min(self.thread.sp()));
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
            return self.died(pointer, site);
        }
        let frame = self.thread.frame_holding(address);
        let Some((function, (pc, cfa))) = frame.and_then(|(pc, _)| self.function_at(pc)).zip(frame) else {
            return self.erase(pointer);
        };
        // A pointer in any other part of an unoptimised frame is a copy that its statement is done with.
        let offset = address.wrapping_sub(cfa - ABOVE_FRAME_POINTER) as i64;
        if function.has_variable_at(pc, offset..offset + 1) {
            self.variable_overwritten(address, pointer, site);
        }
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
        self.for_each_pointer(block.range(), |visit, _, pointer| visit.died(pointer, Site::call(Cause::Freed)));
        self.losses.notes.write(start, None);
    }

    /// The statement by which the current frame is leaving.
    fn departure(&self, function: &Function, frame_pointer: u64) -> Option<u64> {
        Some(self.losses.departure(frame_pointer).load(Relaxed)).filter(|pc| function.code.contains(pc))
    }

    /// The variable goes out of scope, and its frame stays.
    pub fn spend(&mut self, variable: Range<u64>, site: Site) {
        self.for_each_pointer(variable, |visit, address, pointer| {
            if visit.own.spent.insert(address, pointer) != Some(pointer) {
                visit.died(pointer, site);
            }
        });
    }

    fn end_of_block(&mut self) {
        let (pc, frame_pointer) = (self.thread.pc(), self.thread.register(MACHINE.frame_pointer));
        let Some(function) = self.function_at(pc) else { return };
        let thrown_at = self.own.unwinding.thrown_at(frame_pointer);
        for &number in function.actions.get(&pc).iter().flat_map(|actions| &actions.ended) {
            let local = &function.locals[number];
            // Variables of different blocks may share their bytes.
            if !function.has_variable_at(pc, local.offsets.clone()) {
                let place = thrown_at.or_else(|| self.departure(&function, frame_pointer)).or(local.declared);
                let cause = if thrown_at.is_some() { Cause::Thrown } else { Cause::ScopeEnded };
                self.spend(local.memory(frame_pointer), Site { place, local: Some(number), ..Site::new(cause) });
            }
        }
    }

    /// The frame ends, and was at `pc`.
    pub fn leave_frame(&mut self, function: &Function, (pc, frame_pointer): (u64, u64), site: Site) {
        for (number, local) in function.locals.iter().enumerate() {
            self.for_each_pointer(local.memory(frame_pointer), |visit, address, pointer| {
                if visit.wipe_spent(address, pointer) {
                    // Its block has ended before.
                } else if local.is_this() && site.cause == Cause::Returned {
                    visit.died(pointer, Site { cause: Cause::HandedBack, place: None, ..site });
                } else if local.is_in_scope(pc) {
                    visit.died(pointer, Site { local: Some(number), ..site });
                } else if !function.has_variable_at(pc, local.offsets.clone()) {
                    visit.erase(pointer);
                }
            });
        }
    }

    fn epilogue(&mut self) {
        let (pc, frame_pointer) = (self.thread.pc(), self.thread.register(MACHINE.frame_pointer));
        let Some(function) = self.function_at(pc) else { return };
        let place = self.departure(&function, frame_pointer);
        self.leave_frame(&function, (pc, frame_pointer), Site { place, ..Site::new(Cause::Returned) });

        let handed_back = Site::new(Cause::HandedBack);
        let mut objects = [None; 2];
        if let Some(size) = function.result_size {
            let result = self.thread.register(MACHINE.result);
            self.died(result, handed_back);
            objects[0] = function.returns_object.then_some((result, size));
            if size == 2 * WORD {
                self.died(self.thread.register(MACHINE.second_result), handed_back);
            }
        }
        if let Some((size, this)) = function.constructed_size.zip(function.locals.iter().find(|it| it.is_this())) {
            objects[1] = self.thread.memory().word(this.memory(frame_pointer).start).zip(Some(size));
        }
        // An object in the caller's frame may be a temporary, whose end is not seen.
        for (start, size) in objects.into_iter().flatten() {
            if (frame_pointer..self.thread.stack().end).contains(&start) {
                self.for_each_pointer(start..start + size, |visit, address, pointer| {
                    // What the constructor has not set may be left from a variable of an earlier block.
                    if visit.own.spent.get(&address) != Some(&pointer) {
                        visit.died(pointer, handed_back);
                    }
                });
            }
        }
    }

    fn released(&mut self, end: u64, release: Release) {
        let next = Some(self.thread.pc() + release.length());
        self.for_each_pointer(self.thread.sp()..end, |visit, address, pointer| {
            let Some(block) = visit.live_block(pointer) else { return };
            if visit.losses.notes.read(block.start).1.is_none() {
                return;
            }
            let outlives_note = release.cell((end - address) / WORD - 1).is_none_or(|cell| {
                // Any other register is popped only to move the stack pointer.
                if (MACHINE.preserved & Cells::one(cell)).is_empty() {
                    return false;
                }
                let stack = visit.stack();
                let callers = visit.heap.stacks.frames(stack).get(1..).unwrap_or_default();
                visit.own.liveness.is_live(visit.thread, cell, next, callers)
            });
            if outlives_note {
                visit.losses.notes.write(block.start, None);
            }
        });
        self.thread.set_slot(self.losses.older_frames_slot, end);
    }
}
