//! Carries out the program's calls of `malloc`, `new` and their kin.

use crate::call::{AllocatorFunction, Call};
use crate::heap::{Observer, ProgramHeap, reported_family};
use crate::own::OwnCall;
use crate::pools::Hearing;
use crate::stale::StalePointers;
use crate::{Outcome, RESUME};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use vakt_engine::{BadAccess, MACHINE, Thread};
use vakt_heap::{Block, Cache, Event, Family, FreeError, Request, StackId, Totals};
use vakt_ir::AccessKind;
use vakt_libc::allocators::{Action, Parameter, Provider, ROWS, Row};
use vakt_options::Personality;
use vakt_report::Problem;
use vakt_report::finding::{Kind, RequestProblem};
use vakt_symbols::{KnownStacks, StackShapes};

const ENOMEM: u64 = 12;
const EINVAL: u64 = 22;
/// The program's limits are consulted after this many bytes.
pub(crate) const BETWEEN_LIMIT_CHECKS: u64 = 256 << 10;

/// A process has one heap, whose stacks all keep the same number of frames.
pub(crate) static KNOWN_STACKS: KnownStacks = KnownStacks::new();

/// Apart from its caller, which would otherwise make room on its stack for all of them at each call.
#[cold]
#[inline(never)]
fn new_shapes() -> Box<StackShapes> {
    Box::default()
}

/// One thread's way into the heap.
pub struct Allocator {
    pub(crate) heap: &'static ProgramHeap,
    pub(crate) cache: Box<Cache>,
    frames: Vec<u64>,
    /// Made when first needed, since many threads never allocate.
    pub(crate) shapes: Option<Box<StackShapes>>,
    /// An operator that failed here, and whose own code now calls `malloc` and the handler until it works or throws.
    pub(crate) retrying: Option<Call>,
    pub(crate) own_calls: Vec<OwnCall>,
    /// The functions that need nothing but to be replaced: all the rows, or none if each call is to be shown.
    plain_functions: usize,
    has_admitted_gap: bool,
    error: u64,
    pub(crate) until_limit_check: u64,
    stale_pointers: StalePointers,
    pub(crate) hearing: Hearing,
}

impl Allocator {
    /// Stacks keep `depth` frames.
    pub fn new(heap: &'static ProgramHeap, depth: usize) -> Self {
        heap.users.fetch_add(1, Relaxed);
        Self {
            heap,
            cache: Box::default(),
            frames: vec![0; depth],
            shapes: None,
            retrying: None,
            own_calls: Vec::new(),
            plain_functions: if heap.functions.process.options.trace_malloc { 0 } else { ROWS.len() },
            has_admitted_gap: false,
            error: 0,
            until_limit_check: 0,
            stale_pointers: StalePointers::default(),
            hearing: Hearing::default(),
        }
    }

    /// Gives back what the thread holds, and makes the heap's totals count it.
    pub fn flush(&mut self) {
        self.heap.blocks.flush(&mut self.cache);
    }

    /// Counts this thread's calls in full, and those of the others that are running as far as they have told.
    pub fn totals(&self) -> Totals {
        let mut totals = self.heap.blocks.totals();
        totals += self.cache.pending_totals();
        totals
    }

    /// Where the thread is now.
    #[inline(always)]
    pub fn event(&mut self, thread: &mut Thread) -> Event {
        if !self.own_calls.is_empty() {
            return self.event_within_own_call(thread);
        }
        let memory = (&mut **self.shapes.get_or_insert_with(new_shapes), &KNOWN_STACKS);
        let id = thread.stack_id(memory, &mut self.frames, |frames| self.heap.stacks.intern(frames).0);
        Event { stack: StackId(id), thread: thread.number() }
    }

    #[inline(always)]
    pub(crate) fn needs_release_stack<O: Observer>(&self) -> bool {
        O::KEEPS_RELEASE_STACKS || self.heap.traffic.is_some()
    }

    /// Stands in for the function whose entry the thread has reached.
    #[inline]
    pub fn perform<O: Observer>(&mut self, thread: &mut Thread, function: AllocatorFunction, tool: &mut O) -> Outcome {
        let Some(row) = self.plain_row(function.0.into()) else { return self.perform_unusual(thread, function, tool) };
        match self.perform_usual(thread, &thread.function_entry(function.0), tool) {
            Some(0) => {}
            Some(start) => thread.set_register(MACHINE.result, start),
            None => return self.perform_any(thread, row, tool),
        }
        Outcome::Return
    }

    #[inline(always)]
    pub(crate) fn plain_row(&self, number: usize) -> Option<&'static Row> {
        ROWS.get(number).filter(|_| number < self.plain_functions)
    }

    #[inline(never)]
    fn perform_any(&mut self, thread: &mut Thread, row: &'static Row, tool: &mut impl Observer) -> Outcome {
        self.replace(thread, Call::new(row, thread), tool)
    }

    #[inline(never)]
    fn perform_unusual(
        &mut self,
        thread: &mut Thread,
        function: AllocatorFunction,
        tool: &mut impl Observer,
    ) -> Outcome {
        let Some(row) = function.row() else {
            if function == AllocatorFunction::RETURNED {
                return self.leave_own(thread, tool);
            }
            if function == AllocatorFunction::WITNESS {
                return self.hear_witness(thread);
            }
            _ = thread.memory().write(thread.register(MACHINE.result), &(self.error as u32).to_le_bytes());
            thread.set_register(MACHINE.result, 0);
            return Outcome::Return;
        };
        let call = Call::new(row, thread);
        if function.is_own() {
            return self.enter_own(thread, call, tool);
        }
        let spelled = Call::spelled(row, thread);
        let (outcome, result) = (self.replace(thread, call, tool), thread.register(MACHINE.result));
        let stored = || call.destination.and_then(|address| thread.memory().word(address)).filter(|_| result == 0);
        thread.process.session.trace(&match row.action {
            _ if outcome != Outcome::Return => spelled,
            Action::Release | Action::Summarize(_) => spelled,
            Action::Measure | Action::Answer(_) => format!("{spelled} = {result}"),
            _ if call.destination.is_some() => format!("{spelled} = 0x{:X}", stored().unwrap_or(0)),
            _ => format!("{spelled} = 0x{result:X}"),
        });
        outcome
    }

    #[inline(always)]
    fn replace<O: Observer>(&mut self, thread: &mut Thread, call: Call, tool: &mut O) -> Outcome {
        if self.heap.functions.has_branded_allocator() && self.is_left_to_allocator(thread, &call) {
            return Outcome::RunOriginal;
        }
        let result = match call.row.action {
            Action::Release => {
                if call.alignment.is_some_and(|alignment| !alignment.is_power_of_two()) {
                    Self::report_bad_alignment(thread, &call, tool);
                }
                if call.block != 0 {
                    let event = if self.needs_release_stack::<O>() { self.event(thread) } else { Event::default() };
                    self.release(thread, &call, event, tool);
                }
                return Outcome::Return;
            }
            Action::Allocate => self.allocate(thread, call, tool).map(|(start, _)| start),
            Action::AllocatePages(_) => self.allocate(thread, call.in_whole_pages(), tool).map(|(start, _)| start),
            Action::Reallocate => self.reallocate(thread, call, tool),
            Action::Measure => Ok(self.live_block(call.block).map_or(0, |block| block.size)),
            Action::Answer(answer) if self.heap.blocks.owns(call.block) => Ok(answer),
            Action::Summarize(field_size) => return self.summarize(thread, field_size.into(), tool),
            Action::Answer(_) | Action::Unchecked | Action::DropsLayout => return Outcome::RunOriginal,
        };
        match (result, call.destination) {
            (Ok(value), None) | (Err(value), Some(_)) => thread.set_register(MACHINE.result, value),
            (Ok(start), Some(address)) => return store(thread, address, &start.to_le_bytes(), 0, tool),
            (Err(error), None) => return self.fail(thread, call, error, tool),
        }
        Outcome::Return
    }

    /// Whether the call makes or takes a block that a replaced allocator still looks after itself.
    #[inline(never)]
    fn is_left_to_allocator(&mut self, thread: &Thread, call: &Call) -> bool {
        let (process, block) = (thread.process, call.block);
        let makes_one = call.row.action == Action::Unchecked
            || block == 0 && call.row.action == Action::Reallocate && call.row.parameters[0] == Parameter::Arena;
        if makes_one && !std::mem::replace(&mut self.has_admitted_gap, true) {
            let why = "mimalloc keeps the blocks of mi_heap_*, mi_*_at and mi_strdup to itself";
            self.heap.functions.admit(process.modules.find(thread.pc()).as_deref(), why);
        }
        let is_variable = || thread.stack().contains(&block) || process.modules.find(block).is_some();
        makes_one
            || block != 0 && !self.heap.blocks.owns(block) && process.mapping_at(block).is_some() && !is_variable()
    }

    /// The whole heap is told as one arena, with nothing in it to spare.
    #[cold]
    fn summarize(&self, thread: &mut Thread, field_size: usize, tool: &mut impl Observer) -> Outcome {
        const FIELDS: usize = 10;
        const ARENA: usize = 0;
        const IN_USE: usize = 7;
        let in_use = match (self.heap.users.load(Relaxed), self.totals()) {
            (1, totals) => totals.bytes_allocated - totals.bytes_freed,
            _ => self.heap.blocks.live_blocks().map(|block| block.size).sum(),
        };
        let mut fields = vec![0; FIELDS * field_size];
        for field in [ARENA, IN_USE] {
            fields[field * field_size..][..field_size].copy_from_slice(&in_use.to_le_bytes()[..field_size]);
        }
        let address = thread.register(vakt_engine::LARGE_RESULT);
        store(thread, address, &fields, address, tool)
    }

    #[cold]
    fn fail(&mut self, thread: &mut Thread, call: Call, error: u64, tool: &mut impl Observer) -> Outcome {
        if call.family != Family::Malloc {
            self.retrying.get_or_insert(call);
            return Outcome::RunOriginal;
        }
        self.error = error;
        thread.set_register(MACHINE.result, 0);
        if let Some(pushed) = self.heap.functions.errno_location().and_then(|it| thread.detour(it, RESUME)) {
            tool.wrote(thread, pushed);
        }
        Outcome::Return
    }

    pub(crate) fn live_block(&self, start: u64) -> Option<Block> {
        self.heap.blocks.block_at(start).filter(|block| block.start == start && block.is_live())
    }

    #[inline]
    fn allocate(&mut self, thread: &mut Thread, call: Call, tool: &mut impl Observer) -> Result<(u64, Event), u64> {
        let size = call.bytes();
        self.retrying.take_if(|first| first.size != call.size);
        let layout = if self.own_calls.is_empty() { None } else { self.notice_passing_on(thread, size) };
        if size > i64::MAX as u64 || call.alignment.is_some() {
            self.check_request(thread, &call, size, tool)?;
        }
        if size >= self.until_limit_check {
            let Totals { bytes_allocated, bytes_freed, .. } = self.totals();
            if !thread.process.has_room_for(bytes_allocated.saturating_sub(bytes_freed) + size) {
                return Err(ENOMEM);
            }
            self.stale_pointers.search_if_due(thread, self.heap, bytes_freed);
            self.until_limit_check = BETWEEN_LIMIT_CHECKS + size;
        }
        self.until_limit_check -= size;
        let (Call { family, alignment, .. }, event) = (self.retrying.unwrap_or(call), self.event(thread));
        let start = self.place(thread, &Call { family, alignment, ..call }, event, tool).ok_or(ENOMEM)?;
        self.retrying = None;
        if let Some(alignment) = layout {
            self.note_layout(start, alignment);
        }
        Ok((start, event))
    }

    /// Makes the block, with no question asked of the request.
    #[inline(always)]
    pub(crate) fn place(
        &mut self,
        thread: &mut Thread,
        call: &Call,
        event: Event,
        tool: &mut impl Observer,
    ) -> Option<u64> {
        let request = Request { size: call.bytes(), align: call.alignment, family: call.family, event };
        let allocation = self.heap.blocks.allocate(&mut self.cache, request)?;
        let filler =
            if call.clears { Some(0).filter(|_| !allocation.zeroed) } else { thread.process.options.malloc_fill };
        if let Some(byte) = filler {
            fill(thread, allocation.start..allocation.start + request.size, byte);
        }
        tool.allocated(thread, &allocation, &request, call.clears);
        self.heap.traffic.iter().for_each(|traffic| traffic.count(event.stack, false, request.size));
        Some(allocation.start)
    }

    #[cold]
    fn check_request(&self, thread: &mut Thread, call: &Call, size: u64, tool: &mut impl Observer) -> Result<(), u64> {
        let (alignment, name, options) = (call.alignment.unwrap_or(8), call.row.names, &thread.process.options);
        let is_misaligned = !alignment.is_power_of_two() || call.destination.is_some() && alignment < 8;
        let overflows = call.size.zip(call.count).is_some_and(|(size, count)| size.checked_mul(count).is_none());
        let is_valgrind = options.personality == Personality::Valgrind;
        let (problem, result) = match () {
            // To Valgrind, a product that is too large is an ordinary failure.
            _ if overflows => (Some(RequestProblem::Overflow).filter(|_| !is_valgrind), Err(ENOMEM)),
            _ if size > i64::MAX as u64 => (Some(RequestProblem::TooLarge), Err(ENOMEM)),
            // The C library's `memalign` rounds up, and the others refuse.
            _ if is_misaligned && name == "memalign" => (Some(RequestProblem::BadAlignment), Ok(())),
            _ if is_misaligned => (Some(RequestProblem::BadAlignment), Err(EINVAL)),
            _ if is_valgrind && name == "aligned_alloc" && !size.is_multiple_of(alignment) => {
                (Some(RequestProblem::SizeNotMultipleOfAlignment), Ok(()))
            }
            _ => (None, Ok(())),
        };
        let is_unportable = size == 0
            && options.show_realloc_size_zero
            && (call.row.provider, call.family) == (Provider::Standard, Family::Malloc)
            && call.row.parameters.contains(&Parameter::Alignment);
        let problems = problem.into_iter().chain(is_unportable.then_some(RequestProblem::ZeroSize));
        for problem in problems.filter(|_| self.retrying.is_none()) {
            tool.misused(thread, request_problem(problem, call), None);
        }
        result
    }

    fn reallocate(&mut self, thread: &mut Thread, call: Call, tool: &mut impl Observer) -> Result<u64, u64> {
        if call.block == 0 {
            return Ok(self.allocate(thread, call, tool)?.0);
        }
        let (old, is_emptied) = (self.live_block(call.block), call.bytes() == 0);
        if is_emptied && old.is_some() && thread.process.options.show_realloc_size_zero {
            tool.misused(thread, request_problem(RequestProblem::ZeroSize, &call), old);
        }
        let Some(old) = old.filter(|_| !is_emptied || !self.heap.functions.frees_on_zero()) else {
            let event = self.event(thread);
            self.release(thread, &call.as_release(), event, tool);
            return Ok(0);
        };
        // The block always moves, so that a pointer to its old place is caught.
        let new = self.allocate(thread, call, tool)?;
        self.move_block(thread, &call, &old, new, tool);
        Ok(new.0)
    }

    #[inline]
    pub(crate) fn move_block(
        &mut self,
        thread: &mut Thread,
        call: &Call,
        old: &Block,
        (start, event): (u64, Event),
        tool: &mut impl Observer,
    ) {
        if start != 0 {
            let length = old.size.min(call.bytes());
            _ = thread.memory().attempt(|view| view.copy(start, old.start, length));
            tool.moved(thread, old, start, length);
        }
        self.release(thread, &call.as_release(), event, tool);
    }

    #[inline(always)]
    pub(crate) fn release(&mut self, thread: &mut Thread, call: &Call, event: Event, tool: &mut impl Observer) {
        let heap = self.heap;
        let freed =
            heap.blocks.free(&mut self.cache, call.block, event, |block| Self::tell_release(heap, thread, block, tool));
        let (kind, block) = match freed {
            Ok(block) if self.matches(call, &block) || !thread.process.options.show_mismatched_frees => return,
            Ok(block) => return Self::report_mismatch(thread, call, block, tool),
            Err(FreeError::Double(block)) => (Kind::DoubleFree, Some(block)),
            Err(FreeError::NotABlock) => (Kind::BadFree, self.heap.blocks.nearest(call.block)),
        };
        tool.misused(thread, release_problem(kind, call), block);
    }

    #[inline(always)]
    pub(crate) fn tell_release(heap: &ProgramHeap, thread: &mut Thread, block: &Block, tool: &mut impl Observer) {
        if let Some(byte) = thread.process.options.free_fill {
            fill(thread, block.range(), byte);
        }
        tool.released(thread, block);
        if let Some((traffic, event)) = heap.traffic.as_ref().zip(block.freed) {
            traffic.count(event.stack, true, block.size);
        }
    }

    /// Of a release. For a block, Vakt's own rule is to report only that the alignment is not the block's.
    #[cold]
    fn report_bad_alignment(thread: &mut Thread, call: &Call, tool: &mut impl Observer) {
        if thread.process.options.personality == Personality::Valgrind {
            tool.misused(thread, request_problem(RequestProblem::BadAlignment, call), None);
        }
    }

    #[cold]
    pub(crate) fn report_mismatch(thread: &mut Thread, call: &Call, block: Block, tool: &mut impl Observer) {
        tool.misused(thread, release_problem(Kind::AllocDeallocMismatch, call), Some(Block { freed: None, ..block }));
    }

    #[inline(always)]
    fn matches(&self, call: &Call, block: &Block) -> bool {
        let functions = &self.heap.functions;
        if call.family != block.family {
            // Operators of the program's own are seen only as the `malloc` and `free` within them.
            return functions.merges_families()
                || functions.has_own_operators() && [call.family, block.family].contains(&Family::Malloc);
        }
        let names_alignment = call.family != Family::Malloc || call.alignment.is_some();
        call.size.is_none_or(|size| size == block.size) && (!names_alignment || call.alignment == block.align)
            || functions.merges_families()
    }
}

#[inline(never)]
fn fill(thread: &Thread, block: Range<u64>, byte: u8) {
    _ = thread.memory().attempt(|view| view.fill(block.start, byte, block.end - block.start));
}

/// Ends a call that stores `bytes` through a pointer of the program's, and answers with `result`.
fn store(thread: &mut Thread, address: u64, bytes: &[u8], result: u64, tool: &mut impl Observer) -> Outcome {
    if thread.memory().write(address, bytes).is_err() {
        thread.fail_access(BadAccess { address, access: Some((AccessKind::Write, bytes.len() as u64)) });
        return Outcome::Fault;
    }
    tool.wrote(thread, address..address + bytes.len() as u64);
    thread.set_register(MACHINE.result, result);
    Outcome::Return
}

fn release_problem(kind: Kind, call: &Call) -> Problem<'static> {
    let Call { block: address, family, size, alignment, .. } = *call;
    Problem::Release { kind, address, family: reported_family(family), size, alignment }
}

fn request_problem(problem: RequestProblem, call: &Call) -> Problem<'static> {
    let Call { row, family, size, count, alignment, .. } = *call;
    let function = match (family, row.action) {
        (Family::Malloc, _) => row.name(),
        (Family::New, Action::Release) => "operator delete",
        (Family::NewArray, Action::Release) => "operator delete[]",
        (Family::New, _) => "operator new",
        (Family::NewArray, _) => "operator new[]",
    };
    Problem::Request { problem, function, size: size.unwrap_or(0), count, alignment }
}
