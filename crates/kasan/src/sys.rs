//! The C interface. `include/vakt_kasan.h` describes each function.

use core::cell::Cell;
use core::ffi::c_char;
use core::ptr;

/// What the kernel knows of the running task.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Task {
    /// Shown in reports.
    pub id: u32,
    /// The processor that it runs on.
    pub cpu: u32,
    /// A C string, or null.
    pub name: *const c_char,
    /// The lowest address of the stack in use, or 0.
    pub stack_start: usize,
    /// The end of that stack, or 0.
    pub stack_end: usize,
}

/// The gist of a report that has just been made.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Report {
    /// A C string, as in the report's first line.
    pub kind: *const c_char,
    /// The pointer that was used, with its tag.
    pub address: usize,
    /// 0 for a release, and where the processor does not tell.
    pub size: usize,
    /// Whether the access was a write.
    pub write: bool,
}

/// What the kernel supplies. The callbacks must not allocate.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Required. Writes to the console without taking a lock.
    pub print: Option<unsafe extern "C" fn(text: *const u8, length: usize)>,
    /// Required. Masks interrupts and takes a spin lock.
    pub lock: Option<unsafe extern "C" fn() -> usize>,
    /// Required. Gets what `lock` returned.
    pub unlock: Option<unsafe extern "C" fn(saved: usize)>,
    /// Fills in what is known of the running task. Optional on one processor.
    pub task: Option<unsafe extern "C" fn(task: *mut Task)>,
    /// Stores return addresses, innermost first, and returns how many.
    pub backtrace: Option<unsafe extern "C" fn(frames: *mut usize, capacity: usize) -> usize>,
    /// Called after each report, without the lock. Panic here to stop; return to go on.
    pub reported: Option<unsafe extern "C" fn(report: *const Report)>,
    /// Room for records and stacks, aligned like a pointer.
    pub metadata: *mut u8,
    /// See [`Config::metadata_size`].
    pub metadata_size: usize,
    /// Live and quarantined blocks; the quarantine takes at most half.
    pub max_blocks: usize,
    /// How many reports to print; 0 for no limit.
    pub max_reports: usize,
    /// Seeds the choice of tags.
    pub seed: u32,
    /// Asynchronous faults, with hardware tags only.
    pub asynchronous: bool,
}

// SAFETY: a `Config` is only read; the memory behind `metadata` is reached under the kernel's lock.
unsafe impl Sync for Config {}

impl Config {
    /// Nothing set, for `..Config::EMPTY`.
    pub const EMPTY: Self = Self {
        print: None,
        lock: None,
        unlock: None,
        task: None,
        backtrace: None,
        reported: None,
        metadata: ptr::null_mut(),
        metadata_size: 0,
        max_blocks: 0,
        max_reports: 0,
        seed: 0,
        asynchronous: false,
    };

    /// Bytes of metadata for `blocks` blocks and `stack_bytes` of distinct stacks.
    pub const fn metadata_size(blocks: usize, stack_bytes: usize) -> usize {
        blocks * (4 * size_of::<usize>() + 36) + stack_bytes
    }
}

/// Gives a slot back to its allocator.
pub type Release = unsafe extern "C" fn(pool: *const Pool, slot: *mut u8, slot_size: usize, offset: usize);

/// One allocator, object cache or pool. It must stay in place while it has blocks.
#[repr(C)]
#[derive(Debug)]
pub struct Pool {
    pub(crate) name: *const c_char,
    pub(crate) release: Option<Release>,
    pub(crate) quarantine: usize,
    pub(crate) instrumented: bool,
    pub(crate) held: Cell<Queue>,
    pub(crate) held_bytes: Cell<usize>,
}

/// A list of records, by number; 0 is none.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Queue {
    pub oldest: usize,
    pub newest: usize,
}

impl Queue {
    pub const EMPTY: Self = Self { oldest: 0, newest: 0 };
}

// SAFETY: the cells are reached only by the library, under the kernel's lock.
unsafe impl Sync for Pool {}

impl Pool {
    /// A pool that holds back `quarantine` bytes of freed slots. If the allocator's own code is
    /// `instrumented`, slots are made accessible before they are released.
    pub const fn new(name: &'static core::ffi::CStr, release: Release, quarantine: usize, instrumented: bool) -> Self {
        let (held, held_bytes) = (Cell::new(Queue::EMPTY), Cell::new(0));
        Self { name: name.as_ptr(), release: Some(release), quarantine, instrumented, held, held_bytes }
    }
}

/// The registers of an aarch64 exception.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the fields are named after the registers")]
pub struct Exception {
    pub esr: u64,
    pub far: u64,
    pub elr: u64,
    pub spsr: u64,
    pub x0: u64,
    pub x1: u64,
}

#[expect(missing_docs, reason = "the header describes them")]
unsafe extern "C" {
    pub fn vakt_kasan_init(config: &'static Config) -> *const c_char;
    pub fn vakt_kasan_add_region(start: *mut u8, size: usize, shadow: *mut u8) -> *const c_char;
    pub fn vakt_kasan_init_cpu();
    pub fn vakt_kasan_alloc(pool: *const Pool, slot: *mut u8, slot_size: usize, offset: usize, size: usize) -> *mut u8;
    pub fn vakt_kasan_free(pool: *const Pool, block: *mut u8);
    pub fn vakt_kasan_drain(pool: *const Pool) -> bool;
    pub fn vakt_kasan_destroy_pool(pool: *const Pool);
    pub fn vakt_kasan_resize(pool: *const Pool, block: *mut u8, size: usize) -> bool;
    pub fn vakt_kasan_size(pool: *const Pool, block: *const u8) -> usize;
    pub fn vakt_kasan_note(pool: *const Pool, block: *const u8);
    pub fn vakt_kasan_poison(start: *const u8, size: usize);
    pub fn vakt_kasan_unpoison(start: *const u8, size: usize);
    pub safe fn vakt_kasan_check_read(start: *const u8, size: usize) -> bool;
    pub safe fn vakt_kasan_check_write(start: *const u8, size: usize) -> bool;
    pub safe fn vakt_kasan_untag(pointer: *const u8) -> *mut u8;
    pub fn vakt_kasan_exception(exception: &mut Exception) -> bool;
    pub safe fn vakt_kasan_poll();
}
