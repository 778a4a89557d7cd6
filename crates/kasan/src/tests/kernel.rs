//! A kernel for one test. Its console and its lists are those of the calling thread.

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::{ptr, slice, thread};

use crate::runtime::{Mode, PoolRef, Runtime};
use crate::sys::{Config, Pool, Report, Task};

pub const MEMORY: usize = 1 << 16;

thread_local! {
    static CONSOLE: RefCell<String> = const { RefCell::new(String::new()) };
    static KINDS: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) };
    static RELEASED: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    static ID: u32 = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    /// The innermost frame of the kernel's in each backtrace.
    pub static PLACE: Cell<usize> = const { Cell::new(0x1000) };
}

static NEXT_ID: AtomicU32 = AtomicU32::new(1);
static LOCK: AtomicBool = AtomicBool::new(false);

/// What has been printed since the last call.
pub fn console() -> String {
    CONSOLE.take()
}

/// The kinds that have been reported since the last call.
pub fn kinds() -> Vec<&'static str> {
    KINDS.take()
}

/// The slots that have been given back since the last call.
pub fn released() -> Vec<usize> {
    RELEASED.take()
}

pub fn task_id() -> u32 {
    ID.with(|id| *id)
}

extern "C" fn print(text: *const u8, length: usize) {
    assert!(LOCK.load(Ordering::Relaxed));
    // SAFETY: the checker passes a slice.
    let text = str::from_utf8(unsafe { slice::from_raw_parts(text, length) }).unwrap();
    CONSOLE.with_borrow_mut(|console| console.push_str(text));
}

extern "C" fn lock() -> usize {
    while LOCK.swap(true, Ordering::Acquire) {
        thread::yield_now();
    }
    task_id() as usize
}

extern "C" fn unlock(saved: usize) {
    assert_eq!(saved, task_id() as usize);
    LOCK.store(false, Ordering::Release);
}

extern "C" fn task(task: *mut Task) {
    // SAFETY: the checker passes its own variable.
    unsafe { ((*task).id, (*task).name) = (task_id(), c"test\x1b".as_ptr()) };
}

extern "C" fn backtrace(frames: *mut usize, capacity: usize) -> usize {
    let stack = [0x500, super::text().start, super::text().start + 4, PLACE.get(), 0x2000];
    assert!(capacity >= stack.len());
    // SAFETY: there is room.
    unsafe { frames.cast::<[usize; 5]>().write(stack) };
    stack.len()
}

extern "C" fn reported(report: *const Report) {
    // SAFETY: the checker passes a report, whose kind is a literal.
    let kind = unsafe { CStr::from_ptr((*report).kind) };
    KINDS.with_borrow_mut(|kinds| kinds.push(kind.to_str().unwrap()));
}

extern "C" fn release(_: *const Pool, slot: *mut u8, _: usize, _: usize) {
    RELEASED.with_borrow_mut(|released| released.push(slot.addr()));
}

/// Memory that is aligned for anything here, and full of junk.
pub fn memory(size: usize) -> usize {
    let words = vec![u128::MAX / 3; size / 16 + 16].leak();
    words.as_mut_ptr().expose_provenance().next_multiple_of(256)
}

pub fn config(max_blocks: usize) -> Config {
    let metadata_size = Config::metadata_size(max_blocks, 4096);
    Config {
        print: Some(print),
        lock: Some(lock),
        unlock: Some(unlock),
        task: Some(task),
        backtrace: Some(backtrace),
        reported: Some(reported),
        metadata: ptr::with_exposed_provenance_mut(memory(metadata_size)),
        metadata_size,
        max_blocks,
        ..Config::EMPTY
    }
}

pub fn pool(quarantine: usize) -> &'static Pool {
    Box::leak(Box::new(Pool::new(c"things", release, quarantine, false)))
}

pub fn init<M: Mode>(runtime: &Runtime<M>, config: Config) -> Result<(), &'static str> {
    // SAFETY: the tests' configurations have memory of their own.
    unsafe { runtime.init(Box::leak(Box::new(config))) }.map_err(|why| why.to_str().unwrap())
}

pub fn add_region<M: Mode>(runtime: &Runtime<M>, start: usize, size: usize) -> Result<(), &'static str> {
    // SAFETY: the shadow is new, and large enough for any region that is accepted.
    unsafe { runtime.add_region(start, size, memory(size.min(MEMORY) / 8)) }.map_err(|why| why.to_str().unwrap())
}

pub struct Kernel<M> {
    pub runtime: Runtime<M>,
    /// Of the one region, which has `MEMORY` bytes.
    pub start: usize,
    pub pool: &'static Pool,
}

impl<M: Mode> Kernel<M> {
    pub fn new(config: Config, quarantine: usize) -> Self {
        _ = (console(), kinds(), released());
        let kernel = Self { runtime: Runtime::new(), start: memory(MEMORY), pool: pool(quarantine) };
        init(&kernel.runtime, config).unwrap();
        add_region(&kernel.runtime, kernel.start, MEMORY).unwrap();
        kernel
    }

    /// Where one of the slots of 128 bytes starts.
    pub fn slot(&self, number: usize) -> usize {
        self.start + 128 * number
    }

    /// A block of up to 96 bytes, 16 bytes into its slot.
    pub fn alloc(&self, slot: usize, size: usize) -> usize {
        self.runtime.alloc(PoolRef::new(self.pool), self.slot(slot), 128, 16, size)
    }

    pub fn free(&self, block: usize) {
        self.runtime.free(PoolRef::new(self.pool), block);
    }

    /// The kind of the report that a read causes.
    pub fn read(&self, pointer: usize, size: usize) -> Option<&'static str> {
        let fine = self.runtime.check(pointer, size, false);
        let kinds = kinds();
        assert_eq!(kinds.len(), usize::from(!fine));
        kinds.first().copied()
    }
}
