//! Carries out the program's calls of `malloc`, `new` and their kin.

use crate::arena::Arena;
use crate::functions::{Action, AllocatorFunction, AllocatorFunctions, Call};
use crate::{Outcome, RESUME};
use std::ops::Range;
use vakt_engine::{BadAccess, MACHINE, Process, Thread};
use vakt_heap::{
    Allocation, Block, Cache, Config, Event, Family, FreeError, Heap, PAGE, Request, StackId, Stacks, Totals,
};
use vakt_ir::AccessKind;
use vakt_options::Personality;
use vakt_report::Problem;
use vakt_report::finding::{self, Kind, RequestProblem};
use vakt_symbols::{KnownStacks, StackShapes};

const ENOMEM: u64 = 12;
const EINVAL: u64 = 22;
/// The program's limits are consulted after this many bytes.
const BETWEEN_LIMIT_CHECKS: u64 = 256 << 10;

/// A process has one heap, whose stacks all keep the same number of frames.
static KNOWN_STACKS: KnownStacks = KnownStacks::new();

/// What a tool hears of the heap.
pub trait Observer {
    /// Whether `free` is worth a stack.
    const KEEPS_RELEASE_STACKS: bool = true;

    /// The block holds zeros for the program if `cleared`.
    fn allocated(&mut self, _thread: &mut Thread, _allocation: &Allocation, _request: &Request, _cleared: bool) {}

    /// `realloc` has copied this many bytes to the block just allocated, and is about to release the old one.
    fn moved(&mut self, _thread: &mut Thread, _old: &Block, _new_start: u64, _length: u64) {}

    /// No thread can have been given the memory again yet.
    fn released(&mut self, _thread: &mut Thread, _block: &Block) {}

    /// A stand-in has stored into the program's memory.
    fn wrote(&mut self, _thread: &mut Thread, _range: Range<u64>) {}

    fn misused(&mut self, _thread: &mut Thread, _problem: Problem, _block: Option<Block>) {}
}

/// The heap that all threads share.
pub struct ProgramHeap {
    pub functions: AllocatorFunctions,
    pub blocks: Heap<Arena>,
    pub stacks: Stacks,
}

impl ProgramHeap {
    /// With `forbidden`, that is the shadow of all that lies between blocks. The tool needs a shadow either way.
    pub fn new(process: &'static Process, quarantine_bytes: u64, forbidden: Option<u8>) -> Result<Self, String> {
        Self::at_most(u64::MAX, process, quarantine_bytes, forbidden)
    }

    /// The same, in only the first `bytes` of the range that the engine offers.
    pub fn at_most(
        bytes: u64,
        process: &'static Process,
        quarantine_bytes: u64,
        forbidden: Option<u8>,
    ) -> Result<Self, String> {
        let config = Config { quarantine_bytes, min_guard: process.options.redzone_size };
        let blocks = Arena::new(process, bytes, forbidden).and_then(|arena| Heap::new(arena, config));
        let (blocks, stacks) = blocks.zip(Stacks::new::<Arena>()).ok_or("cannot reserve address space for the heap")?;
        Ok(Self { functions: AllocatorFunctions::new(process), blocks, stacks })
    }

    pub fn lock_for_fork(&self) -> impl Sized {
        (self.blocks.lock_for_fork(), self.stacks.lock_for_fork())
    }

    /// The block as a report takes it.
    pub fn describe(&self, block: &Block) -> vakt_report::Block<'_> {
        let number = |event: Event| if event.thread == Event::UNKNOWN_THREAD { 0 } else { event.thread };
        let allocated = self.stacks.frames(block.allocated.stack);
        vakt_report::Block {
            alignment: block.align,
            freed: block.freed.map(|event| self.stacks.frames(event.stack)),
            allocated_by: number(block.allocated),
            freed_by: block.freed.map_or(0, number),
            ..vakt_report::Block::new(block.start, block.size, reported_family(block.family), allocated)
        }
    }
}

fn reported_family(family: Family) -> finding::Family {
    match family {
        Family::Malloc => finding::Family::Malloc,
        Family::New => finding::Family::New,
        Family::NewArray => finding::Family::NewArray,
    }
}

/// One thread's way into the heap.
pub struct Allocator {
    heap: &'static ProgramHeap,
    cache: Box<Cache>,
    frames: Vec<u64>,
    /// Made when first needed, since many threads never allocate.
    shapes: Option<Box<StackShapes>>,
    /// An operator that failed here, and whose own code now calls `malloc` and the handler until it works or throws.
    retrying: Option<Call>,
    error: u64,
    until_limit_check: u64,
}

impl Allocator {
    /// Stacks keep `depth` frames.
    pub fn new(heap: &'static ProgramHeap, depth: usize) -> Self {
        Self {
            heap,
            cache: Box::default(),
            frames: vec![0; depth],
            shapes: None,
            retrying: None,
            error: 0,
            until_limit_check: 0,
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
    #[inline]
    pub fn event(&mut self, thread: &mut Thread) -> Event {
        let memory = (&mut **self.shapes.get_or_insert_default(), &KNOWN_STACKS);
        let id = thread.stack_id(memory, &mut self.frames, |frames| self.heap.stacks.intern(frames).0);
        Event { stack: StackId(id), thread: thread.number() }
    }

    /// Stands in for the function whose entry the thread has reached.
    #[inline]
    pub fn perform<O: Observer>(&mut self, thread: &mut Thread, function: AllocatorFunction, tool: &mut O) -> Outcome {
        let mut call = function.call(thread);
        let result = match call.action {
            Action::Release => {
                if call.block != 0 {
                    let event = if O::KEEPS_RELEASE_STACKS { self.event(thread) } else { Event::default() };
                    self.release(thread, &call, event, tool);
                }
                return Outcome::Return;
            }
            Action::Allocate => self.allocate(thread, call, tool).map(|(start, _)| start),
            Action::AllocatePages(whole) => {
                call.alignment = Some(PAGE);
                call.size =
                    call.size.map(|size| size.checked_next_multiple_of(if whole { PAGE } else { 1 }).unwrap_or(size));
                self.allocate(thread, call, tool).map(|(start, _)| start)
            }
            Action::Reallocate => self.reallocate(thread, call, tool),
            Action::Measure => Ok(self.live_block(call.block).map_or(0, |block| block.size)),
            Action::SetError => {
                _ = thread.memory().write(thread.register(MACHINE.result), &(self.error as u32).to_le_bytes());
                Ok(0)
            }
        };
        match (result, call.destination) {
            (Ok(value), None) | (Err(value), Some(_)) => thread.set_register(MACHINE.result, value),
            (Ok(start), Some(address)) => {
                if thread.memory().write_words(address, &[start]).is_err() {
                    thread.fail_access(BadAccess { address, access: Some((AccessKind::Write, 8)) });
                    return Outcome::Fault;
                }
                tool.wrote(thread, address..address + 8);
                thread.set_register(MACHINE.result, 0);
            }
            (Err(error), None) => return self.fail(thread, call, error, tool),
        }
        Outcome::Return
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

    fn live_block(&self, start: u64) -> Option<Block> {
        self.heap.blocks.block_at(start).filter(|block| block.start == start && block.is_live())
    }

    #[inline]
    fn allocate(&mut self, thread: &mut Thread, call: Call, tool: &mut impl Observer) -> Result<(u64, Event), u64> {
        let asked = call.size.unwrap_or(0);
        let size = asked.saturating_mul(call.count.unwrap_or(1));
        self.retrying.take_if(|first| first.size != call.size);
        if size > i64::MAX as u64 || call.alignment.is_some() {
            self.check_request(thread, &call, size, tool)?;
        }
        if size >= self.until_limit_check {
            let Totals { bytes_allocated, bytes_freed, .. } = self.totals();
            if !thread.process.has_room_for(bytes_allocated.saturating_sub(bytes_freed) + size) {
                return Err(ENOMEM);
            }
            self.until_limit_check = BETWEEN_LIMIT_CHECKS + size;
        }
        self.until_limit_check -= size;
        let Call { family, alignment, .. } = self.retrying.unwrap_or(call);
        let request = Request { size, align: alignment, family, event: self.event(thread) };
        let allocation = self.heap.blocks.allocate(&mut self.cache, request).ok_or(ENOMEM)?;
        self.retrying = None;
        let fill =
            if call.clears { Some(0).filter(|_| !allocation.zeroed) } else { thread.process.options.malloc_fill };
        if let Some(byte) = fill {
            _ = thread.memory().attempt(|view| view.fill(allocation.start, byte, size));
        }
        tool.allocated(thread, &allocation, &request, call.clears);
        Ok((allocation.start, request.event))
    }

    #[cold]
    fn check_request(&self, thread: &mut Thread, call: &Call, size: u64, tool: &mut impl Observer) -> Result<(), u64> {
        let alignment = call.alignment.unwrap_or(8);
        let is_misaligned = !alignment.is_power_of_two() || call.destination.is_some() && alignment < 8;
        let overflows = call.size.zip(call.count).is_some_and(|(size, count)| size.checked_mul(count).is_none());
        let is_strict = thread.process.options.personality == Personality::Valgrind;
        let (problem, result) = match () {
            _ if overflows => (RequestProblem::Overflow, Err(ENOMEM)),
            _ if size > i64::MAX as u64 => (RequestProblem::TooLarge, Err(ENOMEM)),
            // The C library's `memalign` rounds up, and the others refuse.
            _ if is_misaligned && call.name == "memalign" => (RequestProblem::BadAlignment, Ok(())),
            _ if is_misaligned => (RequestProblem::BadAlignment, Err(EINVAL)),
            _ if is_strict && call.name == "aligned_alloc" && !size.is_multiple_of(alignment) => {
                (RequestProblem::SizeNotMultipleOfAlignment, Ok(()))
            }
            _ => return Ok(()),
        };
        if self.retrying.is_none() {
            tool.misused(thread, request_problem(problem, call), None);
        }
        result
    }

    fn reallocate(&mut self, thread: &mut Thread, call: Call, tool: &mut impl Observer) -> Result<u64, u64> {
        if call.block == 0 {
            return Ok(self.allocate(thread, call, tool)?.0);
        }
        let release = Call { size: None, alignment: None, ..call };
        let old = self.live_block(call.block);
        let Some(old) = old.filter(|_| call.size != Some(0) || !self.heap.functions.is_glibc()) else {
            if old.is_some() && thread.process.options.show_realloc_size_zero {
                tool.misused(thread, request_problem(RequestProblem::ZeroSize, &call), old);
            }
            let event = self.event(thread);
            self.release(thread, &release, event, tool);
            return Ok(0);
        };
        // The block always moves, so that a pointer to its old place is caught.
        let (start, event) = self.allocate(thread, call, tool)?;
        let length = old.size.min(call.size.unwrap_or(0));
        _ = thread.memory().attempt(|view| view.copy(start, old.start, length));
        tool.moved(thread, &old, start, length);
        self.release(thread, &release, event, tool);
        Ok(start)
    }

    #[inline]
    fn release(&mut self, thread: &mut Thread, call: &Call, event: Event, tool: &mut impl Observer) {
        let freed = self.heap.blocks.free(&mut self.cache, call.block, event, |block| {
            if let Some(byte) = thread.process.options.free_fill {
                _ = thread.memory().attempt(|view| view.fill(block.start, byte, block.size));
            }
            tool.released(thread, block);
        });
        let (kind, block) = match freed {
            Ok(block) if self.matches(call, &block) || !thread.process.options.show_mismatched_frees => return,
            Ok(block) => (Kind::AllocDeallocMismatch, Some(Block { freed: None, ..block })),
            Err(FreeError::Double(block)) => (Kind::DoubleFree, Some(block)),
            Err(FreeError::NotABlock) => (Kind::BadFree, self.heap.blocks.nearest(call.block)),
        };
        let Call { block: address, family, size, alignment, .. } = *call;
        tool.misused(
            thread,
            Problem::Release { kind, address, family: reported_family(family), size, alignment },
            block,
        );
    }

    #[inline]
    fn matches(&self, call: &Call, block: &Block) -> bool {
        if call.family != block.family {
            // Operators of the program's own are seen only as the `malloc` and `free` within them.
            return self.heap.functions.has_own_operators() && [call.family, block.family].contains(&Family::Malloc);
        }
        let names_alignment = call.family != Family::Malloc || call.alignment.is_some();
        call.size.is_none_or(|size| size == block.size) && (!names_alignment || call.alignment == block.align)
    }
}

fn request_problem(problem: RequestProblem, call: &Call) -> Problem<'static> {
    let Call { name, family, size, count, alignment, .. } = *call;
    let function = match family {
        Family::Malloc => name,
        Family::New => "operator new",
        Family::NewArray => "operator new[]",
    };
    Problem::Request { problem, function, size: size.unwrap_or(0), count, alignment }
}
