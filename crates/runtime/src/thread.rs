//! What the runtime keeps for each thread.

use crate::arena::lock;
use crate::heap::Local;
use crate::stack::fake::FakeStack;
use crate::sys::{self, PAGE};
use crate::{heap, program, shadow, signals};
use std::cell::Cell;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed, Ordering::SeqCst, compiler_fence};
use std::sync::{Mutex, OnceLock};

/// How much of a stack with no limit is taken for the main thread's.
const LARGEST_STACK: u64 = 1 << 30;
const SIGNAL_STACK: u64 = 256 << 10;
/// The C library gives back an ended thread's stack, but for about this much.
const KEPT_STACK: u64 = 32 << 10;

/// It lies in a mapping of its own, which the leak search reads, and serves another thread when this one has ended.
pub struct Thread {
    /// The main thread is 1.
    pub number: Cell<u32>,
    stack: Cell<(u64, u64)>,
    /// The start routine and its argument, until the thread has them.
    launch: Cell<[u64; 2]>,
    pub signal_stack: Range<u64>,
    pub fake_stack: FakeStack,
    pub local: &'static Local,
}

struct Spare(&'static Thread);

// SAFETY: no thread uses a spare record, and one thread at a time takes it.
unsafe impl Send for Spare {}

static SPARE: Mutex<Vec<Spare>> = Mutex::new(Vec::new());
static COUNT: AtomicU32 = AtomicU32::new(0);
static END_KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();

thread_local! {
    static CURRENT: Cell<Option<&'static Thread>> = const { Cell::new(None) };
    /// It outlasts the record. 0 until the thread has had one.
    static NUMBER: Cell<u32> = const { Cell::new(0) };
    static BUSY_DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// Marks the thread as in the middle of the runtime's own work, which a signal handler must not disturb.
pub struct Busy {
    pub is_outermost: bool,
}

impl Busy {
    #[inline(always)]
    pub fn enter() -> Self {
        let depth = BUSY_DEPTH.replace(BUSY_DEPTH.get() + 1);
        compiler_fence(SeqCst);
        Self { is_outermost: depth == 0 }
    }

    pub fn is_now() -> bool {
        BUSY_DEPTH.get() != 0
    }
}

impl Drop for Busy {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        BUSY_DEPTH.set(BUSY_DEPTH.get() - 1);
    }
}

#[inline(always)]
pub fn current() -> Option<&'static Thread> {
    CURRENT.get()
}

pub fn number() -> u32 {
    NUMBER.get()
}

pub fn lock_for_fork() -> impl Sized {
    lock(&SPARE)
}

/// Takes on the main thread.
pub fn start() {
    unsafe extern "C" {
        safe static __libc_stack_end: u64;
    }
    let (mut key, mut limit) = (0, libc::rlimit { rlim_cur: LARGEST_STACK, rlim_max: 0 });
    // SAFETY: both write to the locals that they are given.
    unsafe {
        libc::pthread_key_create(&mut key, Some(end));
        libc::getrlimit(libc::RLIMIT_STACK, &mut limit);
    }
    _ = END_KEY.set(key);
    let top = __libc_stack_end.next_multiple_of(PAGE);
    if let Some(thread) = Thread::claim() {
        thread.begin(top - limit.rlim_cur.min(LARGEST_STACK) / PAGE * PAGE..top);
    }
}

/// Takes on a thread that the C library started without a call to `pthread_create`.
pub fn adopt() {
    if NUMBER.get() == 0 && END_KEY.get().is_some() {
        // Asking for the stack allocates.
        NUMBER.set(vakt_heap::Event::UNKNOWN_THREAD);
        Thread::claim().into_iter().for_each(|thread| thread.begin(own_stack()));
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
        let spare = lock(&SPARE).value.pop();
        let thread = spare.map(|spare| spare.0).or_else(Self::map)?;
        thread.number.set(COUNT.fetch_add(1, Relaxed) + 1);
        Some(thread)
    }

    fn map() -> Option<&'static Self> {
        let start = sys::map(None, SIGNAL_STACK + FakeStack::SIZE + PAGE, sys::READ_WRITE)?;
        let record = start + SIGNAL_STACK + FakeStack::SIZE;
        sys::advise(start..record, libc::MADV_NOHUGEPAGE);
        let thread = Self {
            number: Cell::new(0),
            stack: Cell::new((0, 0)),
            launch: Cell::new([0; 2]),
            signal_stack: start..start + SIGNAL_STACK,
            fake_stack: FakeStack::new(start + SIGNAL_STACK),
            local: Local::new()?,
        };
        // SAFETY: the last page is the record's, for ever.
        Some(unsafe { &mut *(record as *mut std::mem::MaybeUninit<Self>) }.write(thread))
    }

    fn begin(&'static self, stack: Range<u64>) {
        self.stack.set((stack.start, stack.end));
        NUMBER.set(self.number.get());
        CURRENT.set(Some(self));
        signals::use_stack(Some(&self.signal_stack));
        end_in_round(1);
    }

    #[inline(always)]
    pub fn stack(&self) -> Range<u64> {
        self.stack.get().0..self.stack.get().1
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
    let Some(thread) = CURRENT.take() else { return };
    signals::stop_using_stack(&thread.signal_stack);
    heap::flush(thread.local);
    thread.fake_stack.abandon_all();
    // A cancelled thread leaves guard zones behind, and any thread leaves pointers that would hide leaks.
    let (stack, unused) = (thread.stack(), sys::stack_pointer() - 512);
    shadow::fill(shadow::up(stack.start)..stack.end, 0);
    if stack.contains(&unused) {
        let stale = unused.saturating_sub(KEPT_STACK).max(stack.start);
        program::fill(stale, unused - stale, 0);
    }
    lock(&SPARE).value.push(Spare(thread));
}

extern "C" fn run(record: u64) -> u64 {
    // SAFETY: `pthread_create` passes a record that it claimed for this thread.
    let thread = unsafe { &*(record as *const Thread) };
    let [routine, argument] = thread.launch.take();
    NUMBER.set(thread.number.get());
    thread.begin(own_stack());
    // The stack may be that of a thread that a fork left behind.
    shadow::fill(shadow::up(thread.stack().start)..sys::stack_pointer(), 0);
    program::call(routine, [argument])
}

export! {
    fn pthread_create(handle: u64, attributes: u64, routine: u64, argument: u64) -> i32 {
        crate::checks::writes(handle, 8);
        let Some(thread) = Thread::claim() else { return libc::EAGAIN };
        thread.launch.set([routine, argument]);
        let record = std::ptr::from_ref(thread) as u64;
        let error = next!(pthread_create(handle, attributes, run as *const () as u64, record)) as i32;
        if error != 0 {
            thread.launch.take();
            lock(&SPARE).value.push(Spare(thread));
        }
        error
    }
}
