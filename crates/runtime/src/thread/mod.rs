//! What the runtime keeps for each thread, from its start to its end.

mod busy;
pub mod ended;
mod places;

pub use busy::Busy;
pub use places::Places;

use crate::arena::lock;
use crate::heap::Local;
use crate::stack::fake::{self, FakeStack};
use crate::sys::{self, PAGE};
use crate::{heap, program, shadow, signals};
use std::cell::Cell;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use vakt_native::stack_pointer;

/// How much of a stack with no limit is taken for the main thread's.
const LARGEST_STACK: u64 = 1 << 30;
/// The C library gives back an ended thread's stack, but for about this much.
const KEPT_STACK: u64 = 32 << 10;

/// It lies at the end of the thread's mapping, where the leak search reads it, and serves another thread when this one
/// has ended.
pub struct Thread {
    /// The main thread is 1.
    pub number: Cell<u32>,
    /// The start routine and its argument, until the thread has them.
    launch: Cell<[u64; 2]>,
    has_library_stack: Cell<bool>,
    is_on_side_stack: Cell<bool>,
    pub places: Places,
    pub fake_stack: FakeStack,
    pub local: &'static Local,
}

struct Spare(&'static Thread);

// SAFETY: no thread uses a spare record, and one thread at a time takes it.
unsafe impl Send for Spare {}

struct Records {
    all: Vec<&'static Places>,
    spare: Vec<Spare>,
}

static RECORDS: Mutex<Records> = Mutex::new(Records { all: Vec::new(), spare: Vec::new() });
static COUNT: AtomicU32 = AtomicU32::new(0);
static END_KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();

thread_local! {
    static CURRENT: Cell<Option<&'static Thread>> = const { Cell::new(None) };
    /// It outlasts the record. 0 until the thread has had one.
    static NUMBER: Cell<u32> = const { Cell::new(0) };
}

#[inline(always)]
pub fn current() -> Option<&'static Thread> {
    CURRENT.get()
}

/// Takes on a thread that the C library started without a call to `pthread_create`, as it does for timers and `aio`.
pub fn current_or_new() -> Option<&'static Thread> {
    if NUMBER.get() == 0 && END_KEY.get().is_some() && !Busy::is_now() {
        // Asking for the stack allocates.
        NUMBER.set(vakt_heap::Event::UNKNOWN_THREAD);
        Thread::claim().into_iter().for_each(|thread| thread.begin(own_stack()));
        signals::let_faults_through();
    }
    current()
}

/// The thread is about to get its record, or has given it back.
pub fn is_starting_or_ending() -> bool {
    NUMBER.get() != 0 && current().is_none()
}

/// For a new thread or fiber.
pub fn next_number() -> u32 {
    COUNT.fetch_add(1, Relaxed) + 1
}

pub fn number() -> u32 {
    NUMBER.get()
}

/// The current thread's `pthread_t`.
pub fn handle() -> u64 {
    // SAFETY: it has no conditions.
    unsafe { libc::pthread_self() }
}

/// Those of ended threads too.
pub fn all() -> Vec<&'static Places> {
    lock(&RECORDS).value.all.clone()
}

pub fn lock_for_fork() -> impl Sized {
    (lock(&RECORDS), ended::lock_for_fork())
}

pub fn after_fork() {
    current().into_iter().for_each(|thread| thread.places.id.store(sys::thread_id(), Relaxed));
}

/// Runs `work` where it has tens of kilobytes of stack. A small thread or a fiber may have next to none.
///
/// No walk of the stack gets from inside `work` to the program, so take its starting point first.
#[inline(always)]
pub fn with_room<T>(work: impl FnOnce() -> T) -> T {
    let (mut work, mut result) = (Some(work), None);
    on_roomy_stack(&mut || result = work.take().map(|work| work()));
    result.expect("the work was done")
}

#[inline(never)]
fn on_roomy_stack(work: &mut dyn FnMut()) {
    let here = stack_pointer();
    let is_cramped =
        |thread: &&Thread| !thread.places.has_room(here) && !thread.places.runtime_stacks().contains(&here);
    let Some(thread) = current_or_new().filter(is_cramped).filter(|thread| !thread.is_on_side_stack.replace(true))
    else {
        return work();
    };
    // The kernel takes a signal stack that the thread has left for free, and would run the next handler on it.
    let is_in_handler = !thread.stack().contains(&here) && signals::stack_in_use().is_some_and(|it| it.contains(&here));
    let mask = is_in_handler.then(sys::hold_signals);
    // SAFETY: the side stack is this thread's, and the flag says that it was free.
    unsafe { vakt_native::call_on_stack(thread.places.side_stack().end, work) };
    thread.is_on_side_stack.set(false);
    drop(mask);
}

/// Takes on the main thread.
pub fn start() {
    unsafe extern "C" {
        safe static __libc_stack_end: u64;
    }
    let mut key = 0;
    // SAFETY: it writes to the local that it is given.
    unsafe { libc::pthread_key_create(&mut key, Some(end)) };
    _ = END_KEY.set(key);
    let top = __libc_stack_end.next_multiple_of(PAGE);
    if let Some(thread) = Thread::claim() {
        thread.begin(top - sys::limit(libc::RLIMIT_STACK).min(LARGEST_STACK) / PAGE * PAGE..top);
    }
}

fn own_stack() -> Range<u64> {
    let (mut attributes, mut start, mut size) = (std::mem::MaybeUninit::uninit(), std::ptr::null_mut(), 0);
    // SAFETY: the attributes are used only once they are filled in.
    sys::keeping_errno(|| unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    });
    start as u64..start as u64 + size as u64
}

impl Thread {
    fn claim() -> Option<&'static Self> {
        let spare = lock(&RECORDS).value.spare.pop();
        let thread = spare.map(|spare| spare.0).or_else(Self::map)?;
        thread.number.set(next_number());
        Some(thread)
    }

    fn map() -> Option<&'static Self> {
        const STACKS: u64 = places::SIDE_STACK + places::SIGNAL_STACK + FakeStack::SIZE;
        let start = sys::map(None, STACKS + size_of::<Self>() as u64, sys::READ_WRITE)?;
        sys::advise(start..start + STACKS, libc::MADV_NOHUGEPAGE);
        let places = Places::new(start);
        let thread = Self {
            number: Cell::new(0),
            launch: Cell::new([0; 2]),
            has_library_stack: Cell::new(false),
            is_on_side_stack: Cell::new(false),
            fake_stack: FakeStack::new(places.fake_stack()),
            places,
            local: Local::new()?,
        };
        // SAFETY: the end of the mapping is the record's, for ever.
        let thread: &Self = unsafe { &mut *((start + STACKS) as *mut std::mem::MaybeUninit<Self>) }.write(thread);
        lock(&RECORDS).value.all.push(&thread.places);
        Some(thread)
    }

    fn begin(&'static self, stack: Range<u64>) {
        ended::forget(handle());
        self.places.assign(stack, handle(), sys::thread_id());
        self.is_on_side_stack.set(false);
        NUMBER.set(self.number.get());
        CURRENT.set(Some(self));
        fake::follow_thread();
        signals::use_stack(Some(&self.places.signal_stack()));
        end_in_round(1);
    }

    fn retire(&'static self) {
        self.has_library_stack.set(false);
        self.places.assign(0..0, 0, 0);
        lock(&RECORDS).value.spare.push(Spare(self));
    }

    #[inline(always)]
    pub fn stack(&self) -> Range<u64> {
        self.places.stack()
    }
}

fn end_in_round(round: usize) {
    // SAFETY: the key exists, and its value is only a number.
    END_KEY.get().map(|&key| unsafe { libc::pthread_setspecific(key, round as *const c_void) });
}

/// It asks to be called again until the last round of destructors, so that the program's own come first.
extern "C" fn end(round: *mut c_void) {
    const ROUNDS: usize = 4;
    if (round as usize) < ROUNDS {
        return end_in_round(round as usize + 1);
    }
    crate::report::flush_postponed();
    let Some(thread) = current() else { return };
    with_room(|| heap::flush(thread.local));
    CURRENT.set(None);
    fake::follow_thread();
    signals::stop_using_stack(&thread.places.signal_stack());
    thread.fake_stack.abandon_all();
    // A cancelled thread leaves guard zones behind.
    shadow::fill(shadow::up(thread.stack().start)..thread.stack().end, 0);
    erase_stale_pointers(thread.stack());
    if thread.has_library_stack.get() {
        ended::note(handle(), thread.stack());
    }
    thread.retire();
}

/// Pointers that are left on the stack would hide leaks from within the frames of the next thread to have it.
fn erase_stale_pointers(stack: Range<u64>) {
    const OWN_FRAMES: u64 = 512;
    let unused = shadow::down(stack_pointer() - OWN_FRAMES);
    let lowest = if stack.contains(&unused) { unused.saturating_sub(KEPT_STACK).max(stack.start) } else { unused };
    let mut end = unused;
    // A stack that the program made may begin with a guard.
    while end > lowest && sys::is_readable((end - 1) / PAGE * PAGE) {
        let start = ((end - 1) / PAGE * PAGE).max(shadow::up(lowest));
        let words = (start..end).step_by(8);
        words.filter(|&at| heap::heap().owns(program::load(at))).for_each(|at| program::store(at, 0u64));
        end = if start < end { start } else { lowest };
    }
}

extern "C" fn run(record: u64) -> u64 {
    // SAFETY: `pthread_create` passes a record that it claimed for this thread.
    let thread = unsafe { &*(record as *const Thread) };
    NUMBER.set(thread.number.get());
    thread.begin(own_stack());
    // The stack may be that of a thread that a fork left behind.
    shadow::fill(shadow::up(thread.stack().start)..stack_pointer(), 0);
    let [routine, argument] = thread.launch.take();
    program::call(routine, [argument])
}

fn names_stack(attributes: u64) -> bool {
    let (mut start, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: it only fills in the locals. The library keeps a stack's end, which is null if none was named.
    attributes != 0
        && unsafe { libc::pthread_attr_getstack(attributes as *const _, &mut start, &mut size) } == 0
        && (start as usize).wrapping_add(size) != 0
}

/// `launch` is given the new thread's number, and answers with its routine and that routine's argument.
pub fn create(handle: u64, attributes: u64, launch: impl FnOnce(u32) -> [u64; 2]) -> i32 {
    crate::globals::relax_order();
    crate::intercept::rows::pthread_create.before(&[handle, attributes]);
    let Some(thread) = Thread::claim() else { return libc::EAGAIN };
    thread.launch.set(launch(thread.number.get()));
    thread.has_library_stack.set(!names_stack(attributes));
    let record = std::ptr::from_ref(thread) as u64;
    let error = next!(pthread_create(handle, attributes, run as *const () as u64, record)) as i32;
    if error != 0 {
        thread.launch.take();
        thread.retire();
    }
    error
}

export! {
    fn pthread_create(handle: u64, attributes: u64, routine: u64, argument: u64) -> i32 {
        create(handle, attributes, |_| [routine, argument])
    }
}
