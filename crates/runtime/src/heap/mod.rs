//! The program's heap: blocks, their shadow and their stacks.

mod functions;
mod observers;
mod operators;
mod pages;

pub use observers::{count_as_reachable, watch};
pub use pages::Pages;

use crate::arena::{self, lock};
use crate::settings::{flags, settings};
use crate::stack::capture::{Call, Capturer};
use crate::thread::{self, Busy};
use crate::{process, program, report, shadow, sys};
use std::cell::UnsafeCell;
use std::sync::{Mutex, OnceLock};
use vakt_finding::{Kind, RequestProblem};
use vakt_heap::{Allocation, Block, Cache, Config, Event, Family, FreeError, Heap, Request, Totals};

static HEAP: OnceLock<Heap<Pages>> = OnceLock::new();
/// For a thread that has no record yet or any more, and for a signal handler that interrupts the allocator.
static SHARED_CACHE: Mutex<Cache> = Mutex::new(Cache::new());

pub fn start() -> Option<()> {
    let options = &settings().options;
    let config = Config { quarantine_bytes: options.freelist_vol, min_guard: options.redzone_size };
    observers::start();
    operators::start();
    HEAP.set(Heap::new(Pages::new()?, config)?).ok()
}

pub fn heap() -> &'static Heap<Pages> {
    HEAP.get().unwrap_or_else(|| sys::give_up("the runtime was called before it had started"))
}

pub fn lock_for_fork() -> impl Sized {
    (lock(&SHARED_CACHE), heap().lock_for_fork())
}

pub fn block_at(address: u64) -> Option<Block> {
    let _busy = Busy::enter();
    heap().block_at(address)
}

pub fn live_block(start: u64) -> Option<Block> {
    block_at(start).filter(|block| block.start == start && block.is_live())
}

/// Other threads' latest work is missing.
pub fn totals() -> Totals {
    let busy = Busy::enter();
    let mut totals = heap().totals();
    if let Some(thread) = thread::current().filter(|_| busy.is_outermost) {
        totals += thread.local.with(&busy, |cache, _| cache.pending_totals());
    }
    totals += lock(&SHARED_CACHE).value.pending_totals();
    totals
}

/// One thread's part.
pub struct Local(UnsafeCell<(Cache, Capturer)>);

impl Local {
    pub fn new() -> Option<&'static Self> {
        // SAFETY: both parts are all zero bytes when new, and the pages are this value's for ever.
        Some(unsafe { arena::reserve(size_of::<Self>())?.cast().as_ref() })
    }

    /// `busy` must be the outermost, and `self` the current thread's.
    #[inline(always)]
    fn with<T>(&self, busy: &Busy, work: impl FnOnce(&mut Cache, &mut Capturer) -> T) -> T {
        assert!(busy.is_outermost);
        // SAFETY: the type is not `Sync`, and a thread has one outermost `Busy` at a time.
        let (cache, capturer) = unsafe { &mut *self.0.get() };
        work(cache, capturer)
    }
}

pub fn flush(local: &Local) {
    let busy = Busy::enter();
    if busy.is_outermost {
        local.with(&busy, |cache, capturer| {
            heap().flush(cache);
            capturer.reset();
        });
    }
}

/// Runs `work` with a cache and the call's stack. `None` only while the runtime is starting.
#[inline(always)]
fn enter<T>(call: Call, work: impl FnOnce(&Heap<Pages>, &mut Cache, Event) -> T + Copy) -> Option<T> {
    let busy = Busy::enter();
    match (HEAP.get(), thread::current()) {
        (Some(heap), Some(thread)) if busy.is_outermost => Some(thread.local.with(&busy, |cache, capturer| {
            work(heap, cache, Event { stack: capturer.capture(call, thread.stack()), thread: thread.number.get() })
        })),
        _ => {
            drop(busy);
            enter_shared(call, work)
        }
    }
}

#[cold]
#[inline(never)]
fn enter_shared<T>(call: Call, work: impl FnOnce(&Heap<Pages>, &mut Cache, Event) -> T + Copy) -> Option<T> {
    process::start(None);
    let heap = HEAP.get()?;
    if !Busy::is_now() {
        thread::adopt();
        if thread::current().is_some() {
            return enter(call, work);
        }
    }
    let cache = &mut *lock(&SHARED_CACHE).value;
    Some(work(heap, cache, Event { stack: call.short_stack(), thread: thread::number() }))
}

/// What the program asked for, and through which function.
#[derive(Clone, Copy)]
struct Order {
    function: &'static str,
    size: u64,
    align: Option<u64>,
    family: Family,
}

impl Order {
    #[inline(always)]
    fn malloc(function: &'static str, size: u64) -> Self {
        Self { function, size, align: None, family: Family::Malloc }
    }

    /// Ends the program, unless it is one that copes with failure.
    #[cold]
    fn refuse(self, call: Call, problem: RequestProblem, count: Option<u64>) {
        if HEAP.get().is_some() && !flags().allocator_may_return_null {
            let Self { function, size, align: alignment, .. } = self;
            report::bad_request(call, vakt_report::Problem::Request { problem, function, size, count, alignment });
        }
        sys::set_errno(if matches!(problem, RequestProblem::TooLarge | RequestProblem::Overflow) {
            libc::ENOMEM
        } else {
            libc::EINVAL
        });
    }
}

/// Returns 0 if there is no block.
#[inline(always)]
fn allocate(call: Call, order: Order, is_cleared: bool) -> u64 {
    let Order { size, align, family, .. } = order;
    let work = |heap: &Heap<Pages>, cache: &mut Cache, event| {
        if size >= 1 << 20 && (1..=(size - 1) >> 20).contains(&flags().max_allocation_size_mb) {
            return None;
        }
        heap.allocate(cache, Request { size, align, family, event })
    };
    let Some(Allocation { start, zeroed, upcoming }) = enter(call, work).flatten() else {
        order.refuse(call, RequestProblem::TooLarge, None);
        return 0;
    };
    shadow::allow_block(start, size, upcoming);
    if is_cleared && !zeroed {
        program::fill(start, size, 0);
    }
    observers::allocated(start, size, is_cleared);
    start
}

/// What the program said of the block that it releases.
#[derive(Clone, Copy)]
pub struct Claim {
    pub family: Family,
    pub size: Option<u64>,
    pub align: Option<u64>,
}

impl Claim {
    const FREE: Self = Self { family: Family::Malloc, size: None, align: None };

    #[inline(always)]
    fn fits(self, block: &Block) -> bool {
        self.family == block.family
            && self.size.is_none_or(|size| size == block.size)
            && (self.family == Family::Malloc || self.align == block.align)
    }
}

#[inline(always)]
fn release(call: Call, address: u64, claim: Claim) {
    if address == 0 {
        return;
    }
    observers::releasing(address);
    let work = |heap: &Heap<Pages>, cache: &mut Cache, event| {
        let forbid = |block: &Block| shadow::fill(address..address + block.size.next_multiple_of(16), shadow::FREED);
        match heap.free(cache, address, event, forbid) {
            Ok(block) if claim.fits(&block) => None,
            outcome => Some(Box::new(outcome)),
        }
    };
    if let Some(outcome) = enter(call, work).flatten() {
        misreleased(call, address, claim, *outcome);
    }
}

#[cold]
fn misreleased(call: Call, address: u64, claim: Claim, outcome: Result<Block, FreeError>) {
    let (kind, block) = match outcome {
        Err(FreeError::Double(block)) => (Kind::DoubleFree, Some(block)),
        Err(FreeError::NotABlock) => (Kind::BadFree, None),
        Ok(block) => {
            let is_wanted = if block.family == claim.family {
                flags().new_delete_type_mismatch
            } else {
                // An `operator new` of the program's own may well get its memory from `malloc`.
                flags().alloc_dealloc_mismatch && !operators::are_replaced()
            };
            if !is_wanted {
                return;
            }
            (Kind::AllocDeallocMismatch, Some(Block { freed: None, ..block }))
        }
    };
    report::bad_release(call, kind, address, claim, block);
}
