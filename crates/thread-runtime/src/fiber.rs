//! What the runtime keeps for each line of execution: a thread, or one of the fibers that a program tells of.

use crate::export::Caller;
use crate::process::{self, Pages};
use crate::recent::{self, Recent};
use crate::signal_safety::SignalSafety;
use crate::{report, threads};
use std::cell::{Cell, UnsafeCell};
use std::sync::Mutex;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};
use vakt_heap::Host;
use vakt_races::{Birth, Place, Site, ThreadState, mix};
use vakt_runtime::thread::Busy;
use vakt_runtime::{arena, linked, sys};

/// Deeper calls overwrite the outermost, and then reports have wrong callers.
const MOST_CALLS: usize = 1 << 18;

#[derive(Clone, Copy)]
struct Frame {
    return_address: u64,
    outer_hash: u64,
}

type Frames = [Cell<Frame>; MOST_CALLS];

/// The calls of checked functions that are in progress. A signal's handler may add and remove its own at any moment.
pub struct Calls {
    depth: Cell<usize>,
    hash: Cell<u64>,
    frames: &'static Frames,
}

struct SpareFrames(&'static Frames);

// SAFETY: no thread uses spare frames, and one thread at a time takes them.
unsafe impl Send for SpareFrames {}

static SPARE_FRAMES: Mutex<Vec<SpareFrames>> = Mutex::new(Vec::new());

pub fn lock_for_fork() -> impl Sized {
    arena::lock(&SPARE_FRAMES)
}

impl Calls {
    fn new() -> Self {
        let frames = arena::lock(&SPARE_FRAMES).value.pop().map(|spare| spare.0).unwrap_or_else(|| {
            let pages = Pages::reserve(size_of::<Frames>()).unwrap_or_else(|| sys::give_up(process::NO_ROOM));
            // SAFETY: the pages are zeroed, aligned and never taken back, and frames are integers.
            unsafe { pages.cast().as_ref() }
        });
        Self { depth: 0.into(), hash: 0.into(), frames }
    }

    #[inline(always)]
    pub fn push(&self, return_address: u64) {
        let (depth, outer_hash) = (self.depth.replace(self.depth.get() + 1), self.hash.get());
        compiler_fence(SeqCst);
        self.frames[depth % MOST_CALLS].set(Frame { return_address, outer_hash });
        self.hash.set(mix(outer_hash, return_address));
    }

    #[inline(always)]
    pub fn pop(&self) {
        if let Some(depth) = self.depth.get().checked_sub(1) {
            self.hash.set(self.frames[depth % MOST_CALLS].get().outer_hash);
            compiler_fence(SeqCst);
            self.depth.set(depth);
        }
    }

    pub fn depth(&self) -> usize {
        self.depth.get()
    }

    /// Whether the call at this depth is still in progress, and was made by the runtime.
    pub fn is_runtimes(&self, depth: usize) -> bool {
        depth < self.depth.get() && linked::own_code().contains(&self.frames[depth % MOST_CALLS].get().return_address)
    }

    /// The innermost first, without the runtime's own.
    fn return_addresses(&self) -> impl Iterator<Item = u64> {
        let frames = (0..self.depth.get()).rev().map(|depth| self.frames[depth % MOST_CALLS].get().return_address);
        frames.filter(|address| !linked::own_code().contains(address))
    }
}

impl Drop for Calls {
    fn drop(&mut self) {
        arena::lock(&SPARE_FRAMES).value.push(SpareFrames(self.frames));
    }
}

/// A call in which the thread may be cancelled, and that then never returns.
#[derive(Clone, Copy)]
pub enum Unfinished {
    Wait { condition: u64, mutex: u64, site: Site },
    Join,
}

pub struct Fiber {
    pub calls: Calls,
    pub recent: Box<Recent>,
    pub unfinished: Cell<Option<Unfinished>>,
    /// How many times over the program has asked that its atomics order nothing.
    pub ignores_order: Cell<u32>,
    pub signal_safety: SignalSafety,
    /// Reached only through [`with`] and [`try_access`].
    state: UnsafeCell<ThreadState>,
    /// The buffers of `setjmp`, each with the depth of the calls there.
    pub jump_targets: Cell<Vec<(u64, usize)>>,
}

thread_local! {
    static CURRENT: Cell<Option<&'static Fiber>> = const { Cell::new(None) };
    /// The current fiber's, at hand with no test.
    static RECENT: Cell<&'static Recent> = const { Cell::new(&recent::NOTHING) };
}

#[inline(always)]
pub fn recent() -> &'static Recent {
    RECENT.get()
}

#[inline(always)]
pub fn current() -> Option<&'static Fiber> {
    CURRENT.get()
}

pub fn switch_to(fiber: Option<&'static Fiber>) {
    RECENT.set(fiber.map_or(&recent::NOTHING, |fiber| &fiber.recent));
    CURRENT.set(fiber);
}

impl Fiber {
    /// It lives until [`end`](Self::end).
    pub fn new(birth: Birth) -> &'static Self {
        let (_busy, state) = (Busy::enter(), ThreadState::new(process::detector(), birth).into());
        let (unfinished, ignores_order, signal_safety, jump_targets) = Default::default();
        Box::leak(Box::new(Self {
            calls: Calls::new(),
            recent: Recent::new(),
            unfinished,
            ignores_order,
            signal_safety,
            state,
            jump_targets,
        }))
    }

    #[inline(always)]
    fn site(&self, state: &ThreadState, caller: Caller) -> Site {
        let (Caller { entry, return_address }, calls) = (caller, self.calls.hash.get());
        let place = match entry {
            0 => Place { pc: return_address - 1, calls, purpose: 0 },
            _ => Place { pc: entry, calls: mix(calls, return_address), purpose: 0 },
        };
        let innermost = if entry == 0 { 0 } else { return_address };
        state.known_site(place).map_or_else(|| self.new_site(state, place.pc, place.calls, innermost), |known| known.0)
    }

    /// `innermost` is a return address that the calls lack, or 0.
    #[cold]
    #[inline(never)]
    fn new_site(&self, state: &ThreadState, pc: u64, calls: u64, innermost: u64) -> Site {
        let callers = (innermost != 0).then_some(innermost).into_iter().chain(self.calls.return_addresses());
        state.new_site(Place { pc, calls, purpose: 0 }, 0, |into| {
            into.iter_mut().zip(callers).fold(0, |count, (to, address)| {
                *to = address;
                count + 1
            })
        })
    }

    /// # Safety
    /// No thread is running it, or will use it again.
    pub unsafe fn end(&'static self) {
        let _busy = Busy::enter();
        // SAFETY: `new` leaked the box, and the caller gives it up.
        unsafe { Box::from_raw(std::ptr::from_ref(self).cast_mut()) }.state.get_mut().end();
    }

    /// # Safety
    /// No thread is running it, and the result is dropped before one does.
    #[allow(clippy::mut_from_ref, reason = "the caller vouches that nothing else uses it")]
    pub unsafe fn idle_state(&self) -> &mut ThreadState {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.state.get() }
    }
}

/// The running fiber, in a call from the program.
pub struct Active<'a> {
    pub fiber: &'static Fiber,
    pub state: &'a mut ThreadState,
    pub caller: Caller,
}

impl Active<'_> {
    #[inline(always)]
    pub fn site(&self) -> Site {
        self.fiber.site(self.state, self.caller)
    }

    /// The call reads or writes these bytes.
    #[inline(always)]
    pub fn access(&mut self, start: u64, size: u64, writes: bool) {
        if size != 0 && !self.state.ignores(writes) && process::is_watched(start) {
            let site = self.site();
            self.state.access(start..start.saturating_add(size), writes, site);
        }
    }

    /// For a change to what the history holds of some memory.
    #[inline(always)]
    pub fn rewrite_history(&mut self, change: impl FnOnce(&mut ThreadState)) {
        self.fiber.recent.clear();
        change(self.state);
    }

    /// The thread has been cancelled, and is running its handlers.
    #[cold]
    #[inline(never)]
    fn finish_cancelled_call(&mut self) {
        match self.fiber.unfinished.take() {
            Some(Unfinished::Wait { condition, mutex, site }) => {
                self.state.end_wait(condition, mutex, false, Some(site))
            }
            Some(Unfinished::Join) => self.state.end_blocking(),
            None => {}
        }
    }
}

/// Runs `work` for the current fiber, and reports what it finds. `None` where nothing is checked: in the runtime's own
/// work, before it has started, and after the thread's end.
#[inline(always)]
pub fn with<T>(caller: Caller, work: impl FnOnce(&mut Active) -> T) -> Option<T> {
    let fiber = current().or_else(threads::adopt)?;
    let busy = Busy::enter();
    if !busy.is_outermost {
        return None;
    }
    // SAFETY: the fiber runs on this thread alone, and a thread has one outermost `Busy` at a time.
    let mut active = Active { fiber, state: unsafe { &mut *fiber.state.get() }, caller };
    if fiber.unfinished.get().is_some() {
        active.finish_cancelled_call();
    }
    let before = active.state.now();
    let result = work(&mut active);
    if active.state.now() != before {
        fiber.recent.clear();
    }
    if active.state.has_problems() {
        report::problems(&mut active, busy);
    }
    Some(result)
}

/// The same for an access.
#[inline(always)]
pub fn access(caller: Caller, start: u64, size: u64, writes: bool) {
    if process::is_watched(start) {
        with(caller, |active| active.access(start, size, writes));
    }
}

/// Records a plain access within one granule, if there is nothing more to it than that.
#[inline(always)]
pub fn try_access(caller: Caller, address: u64, size: u64, writes: bool) -> bool {
    let Some(fiber) = current().filter(|fiber| fiber.unfinished.get().is_none()) else { return false };
    let busy = Busy::enter();
    if !busy.is_outermost {
        return false;
    }
    // SAFETY: as in `with`.
    let state = unsafe { &mut *fiber.state.get() };
    let is_recorded = state.try_access(
        address,
        size,
        writes,
        #[inline(always)]
        |state| fiber.site(state, caller),
    );
    if is_recorded {
        fiber.recent.enter(fiber.recent.salt(), address, size, writes);
    }
    is_recorded
}
