//! The program's heap: blocks, their shadow and their stacks.

mod functions;
mod limits;
mod observers;
mod operators;
mod pages;

pub use limits::limit_address_space;
pub use observers::{count_as_reachable, watch};
pub use pages::Pages;

use crate::arena::{self, lock};
use crate::settings::{flags, settings};
use crate::stack::capture::{Call, Capturer, stacks};
use crate::thread::{self, Busy, Thread};
use crate::{deep_binding, process, program, report, shadow, sys};
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use vakt_finding::{Kind, RequestProblem};
use vakt_heap::{Allocation, Block, Cache, Config, Event, Family, FreeError, Heap, Request, StackId, Totals};

static HEAP: OnceLock<Heap<Pages>> = OnceLock::new();
/// For a thread that has no record yet or any more, and for a signal handler that interrupts the allocator.
static SHARED_CACHE: Mutex<Cache> = Mutex::new(Cache::new());
static SHARED_BYTES_IN_USE: AtomicU64 = AtomicU64::new(0);

pub fn start() -> Option<()> {
    let options = &settings().options;
    let config = Config { quarantine_bytes: options.freelist_vol, min_guard: options.redzone_size };
    observers::start();
    operators::start();
    HEAP.set(Heap::new(Pages::new()?, config)?).ok()
}

#[inline(always)]
pub fn heap() -> &'static Heap<Pages> {
    HEAP.get().unwrap_or_else(|| sys::give_up("the runtime was called before it had started"))
}

/// The thread checks keep a history of their own, and no code of theirs reads the shadow.
#[inline(always)]
fn is_shadowed() -> bool {
    !crate::thread_checks::are_linked()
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

/// All that the heap has taken for small blocks, and the large blocks that are in use.
pub fn size() -> u64 {
    let _busy = Busy::enter();
    let small = heap().memory().small_blocks();
    small.end - small.start + heap().live_large_blocks().map(|block| block.size).sum::<u64>()
}

pub fn bytes_in_use() -> u64 {
    let counts = thread::all().into_iter().map(|thread| &thread.bytes_in_use).chain([&SHARED_BYTES_IN_USE]);
    // While threads are at work, a release may be seen before its allocation.
    counts.fold(0i64, |sum, count| sum.wrapping_add(count.load(Relaxed) as i64)).max(0) as u64
}

/// Only one thread at a time changes a count.
#[inline(always)]
fn add(count: &AtomicU64, bytes: u64) {
    count.store(count.load(Relaxed).wrapping_add(bytes), Relaxed);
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

/// Empty where only the innermost frames could be had.
pub fn stack_of(call: Call) -> StackId {
    let is_shared = |count: &AtomicU64| std::ptr::eq(count, &SHARED_BYTES_IN_USE);
    enter(call, |_, _, count, event| if is_shared(count) { StackId::EMPTY } else { event.stack }).unwrap_or_default()
}

/// What is done to the heap, given a cache, the count of bytes that goes with it, and the call's stack.
trait Work<T>: FnOnce(&Heap<Pages>, &mut Cache, &AtomicU64, Event) -> T {}
impl<T, F: FnOnce(&Heap<Pages>, &mut Cache, &AtomicU64, Event) -> T> Work<T> for F {}

#[inline(always)]
fn as_thread<T>(heap: &Heap<Pages>, thread: &Thread, busy: &Busy, call: Call, work: impl Work<T>) -> T {
    thread.local.with(
        busy,
        #[inline(always)]
        |cache, capturer| {
            let event = Event { stack: capturer.capture(call, thread.stack()), thread: thread.number.get() };
            work(heap, cache, &thread.places.bytes_in_use, event)
        },
    )
}

/// `None` only while the runtime is starting. `work` is compiled twice, so a hot one must insist on being inlined.
#[inline(always)]
fn enter<T>(call: Call, work: impl FnOnce(&Heap<Pages>, &mut Cache, &AtomicU64, Event) -> T + Copy) -> Option<T> {
    let busy = Busy::enter();
    match (HEAP.get(), thread::current()) {
        (Some(heap), Some(thread)) if busy.is_outermost && thread.places.has_room(call.sp) => {
            Some(as_thread(heap, thread, &busy, call, work))
        }
        _ => {
            drop(busy);
            enter_slowly(call, work)
        }
    }
}

/// At the start, on a small stack, in a thread that has no record, or in a handler that has interrupted the runtime.
#[cold]
#[inline(never)]
fn enter_slowly<T>(call: Call, work: impl Work<T>) -> Option<T> {
    process::start(None);
    let heap = HEAP.get()?;
    Some(thread::with_room(|| {
        let busy = Busy::enter();
        if let Some(thread) = thread::current().filter(|_| busy.is_outermost) {
            return as_thread(heap, thread, &busy, call, work);
        }
        let event = Event { stack: call.short_stack(), thread: thread::number() };
        work(heap, &mut lock(&SHARED_CACHE).value, &SHARED_BYTES_IN_USE, event)
    }))
}

/// Has the block at this address count as allocated by this call. Says whether there is one.
fn reattribute(call: Call, address: u64) -> bool {
    enter(call, |heap, _, _, event| heap.reattribute(address, event)) == Some(true)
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
    let allocation = enter(
        call,
        #[inline(always)]
        move |heap, cache, in_use, event| {
            if limits::refuses(size) {
                return None;
            }
            heap.allocate(cache, Request { size, align, family, event }).inspect(|_| add(in_use, size))
        },
    );
    let Some(Allocation { start, zeroed, upcoming }) = allocation.flatten() else {
        order.refuse(call, RequestProblem::TooLarge, None);
        return 0;
    };
    if is_shadowed() {
        shadow::allow_block(start, size, upcoming);
    } else if let Some(checks) = crate::thread_checks::get() {
        (checks.allocated)(call, start..start + size, upcoming);
    }
    if !is_cleared {
        fill_new(start, size);
    } else if !zeroed {
        program::fill(start, size, 0);
    }
    if observers::is_watched() {
        observers::allocated(start, size);
    }
    start
}

/// Fresh memory is mostly zeros, with which a string that was never ended and a pointer that was never set would pass.
#[inline(always)]
fn fill_new(start: u64, size: u64) {
    const SHORT: u64 = 64;
    let (limit, byte) = (flags().max_malloc_fill_size, flags().malloc_fill_byte as u8);
    if size > SHORT || limit < SHORT {
        if limit != 0 {
            program::fill(start, size.min(limit), byte);
        }
        return;
    }
    // The stores may overlap, and the last may run on into the block's own guard zone.
    let last = size.saturating_sub(1) & !15;
    for offset in [0, last.min(16), last.min(32), last] {
        program::store(start + offset, [byte; 16]);
    }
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
    if observers::is_watched() {
        return observers::releasing(address, move || release_unwatched(call, address, claim));
    }
    release_unwatched(call, address, claim);
}

#[inline(always)]
fn release_unwatched(call: Call, address: u64, claim: Claim) {
    if !is_shadowed()
        && let Some(checks) = crate::thread_checks::get()
    {
        (checks.releasing)(call, address);
    }
    let failure = enter(
        call,
        #[inline(always)]
        move |heap, cache, in_use, event| {
            let freed = heap.free(
                cache,
                address,
                event,
                #[inline(always)]
                |block| {
                    if is_shadowed() {
                        shadow::fill(address..address + block.size.next_multiple_of(16), shadow::FREED);
                    }
                },
            );
            match freed.inspect(|block| add(in_use, block.size.wrapping_neg())) {
                Ok(block) if claim.fits(&block) => None,
                outcome => Some(Box::new(outcome)),
            }
        },
    );
    if let Some(outcome) = failure.flatten() {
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
                let by_c_function = match (block.family, claim.family) {
                    (Family::Malloc, _) => stacks().frames(block.allocated.stack).get(1).copied(),
                    (_, Family::Malloc) => Some(call.return_address()),
                    _ => None,
                };
                flags().alloc_dealloc_mismatch
                    && !operators::are_replaced()
                    && !by_c_function.is_some_and(deep_binding::may_bypass_operators)
            };
            if !is_wanted {
                return;
            }
            (Kind::AllocDeallocMismatch, Some(Block { freed: None, ..block }))
        }
    };
    report::bad_release(call, kind, address, claim, block);
}
