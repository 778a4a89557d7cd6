//! The memory that the engine needs for one thread.
//!
//! The program's `clone` is made raw, so no C library sets the new thread up for Rust. From the bottom, this makes: a
//! stack, a stack for signal handlers, a copy of the engine's thread-local variables, the C library's control block
//! (where the thread pointer points), the [`ThreadBlock`], and the tool's table.

use crate::memory::arena;
use crate::memory::own_image::thread_locals;
use crate::signals::mailbox::Mailbox;
use crate::sys::{self, page_ceil};
use std::cell::UnsafeCell;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, AtomicU32, AtomicU64, Ordering};
use vakt_host::context::{CONTEXT_OFFSET, Context, Registers, TOOL_TABLE_OFFSET};
use vakt_host::switch::CallHandler;
use vakt_host::thread_block::{self, thread_pointer};

const STACK_SIZE: u64 = 1 << 20;
const SIGNAL_STACK_SIZE: u64 = 64 << 10;

/// Why a thread is wanted in the engine: the bits of its context's `attention`.
pub mod attention {
    pub const SIGNAL: u32 = 1;
    pub const STOP: u32 = 2;
    pub const STEP: u32 = 4;
}

/// What translated code, the signal handler and other threads can reach of a thread.
#[repr(C)]
pub struct ThreadBlock {
    pub context: UnsafeCell<Context>,
    /// The thread's `Runner`, while it has lent that.
    pub runner: AtomicPtr<()>,
    pub mailbox: Mailbox,
    /// The thread runs translated code, or a call from it, or is about to.
    pub inside: AtomicBool,
    pub process_id: AtomicU32,
    pub thread_id: AtomicU32,
    /// 1 once the thread has left this memory for good.
    pub finished: AtomicU32,
    /// The number of the system call in hand if the kernel must show it to a seccomp filter's supervisor, else -1.
    pub supervised_call: AtomicI64,
    pub(super) table_size: usize,
    pub(super) call_handler: CallHandler,
}

// SAFETY: other threads touch only atomics, and copy the context of a thread that they have stopped.
unsafe impl Sync for ThreadBlock {}

static IN_USE: AtomicBool = AtomicBool::new(false);

impl ThreadBlock {
    /// Sets up fresh memory, or that of a block whose thread has finished.
    pub(super) fn create(
        table_size: usize,
        call_handler: CallHandler,
        reused: Option<&'static Self>,
    ) -> Option<&'static Self> {
        let (image, locals_size) = thread_locals();
        let below = STACK_SIZE + SIGNAL_STACK_SIZE + page_ceil(locals_size);
        const { assert!(CONTEXT_OFFSET + size_of::<Self>() <= TOOL_TABLE_OFFSET) };
        let above = TOOL_TABLE_OFFSET + table_size;
        if let Some(table) = reused.map(|block| block.table().as_ptr_range()).filter(|table| !table.is_empty()) {
            // SAFETY: the pages are the table's alone, and its thread has gone.
            unsafe { sys::change_pages(libc::SYS_madvise, table.start as u64..table.end as u64, libc::MADV_DONTNEED) };
        }
        let pointer = match reused {
            Some(block) => block.thread_pointer(),
            None => arena::reserve(below as usize + above)?.as_ptr() as u64 + below,
        };
        let block = Self {
            context: UnsafeCell::new(Context::new(Registers::default(), call_handler)),
            runner: AtomicPtr::default(),
            mailbox: Mailbox::default(),
            inside: AtomicBool::new(false),
            process_id: AtomicU32::new(0),
            thread_id: AtomicU32::new(0),
            finished: AtomicU32::new(0),
            supervised_call: AtomicI64::new(-1),
            table_size,
            call_handler,
        };
        // SAFETY: all of this lies in memory that was reserved for one thread, and that none is using.
        unsafe {
            thread_block::prepare(pointer, image, locals_size);
            let place = (pointer + CONTEXT_OFFSET as u64) as *mut Self;
            place.write(block);
            Some(&*place)
        }
    }

    pub fn thread_pointer(&self) -> u64 {
        std::ptr::from_ref(self) as u64 - CONTEXT_OFFSET as u64
    }

    pub fn table(&self) -> &'static [AtomicU64] {
        let words = self.table_size / 8;
        // SAFETY: `create` reserved that many, they are never unmapped, and Rust reaches them through atomics alone.
        unsafe { std::slice::from_raw_parts((self.thread_pointer() as usize + TOOL_TABLE_OFFSET) as *const _, words) }
    }

    pub fn signal_stack(&self) -> Range<u64> {
        let end = self.thread_pointer() - page_ceil(thread_locals().1);
        end - SIGNAL_STACK_SIZE..end
    }

    pub fn stack_top(&self) -> u64 {
        self.signal_stack().start
    }

    #[inline]
    pub fn attention(&self) -> &AtomicU32 {
        // SAFETY: the field is an atomic, and lives as long as the block.
        unsafe { &(*self.context.get()).attention }
    }

    /// Called by the block's own thread, and again in the child of a `fork`.
    pub fn note_identity(&self) {
        self.process_id.store(sys::process_id(), Ordering::SeqCst);
        self.thread_id.store(sys::thread_id(), Ordering::SeqCst);
    }
}

/// This thread's block; there is none only until the program is about to be loaded.
#[inline]
pub fn current() -> Option<&'static ThreadBlock> {
    // SAFETY: from `move_to` on, every thread's pointer is that of a block, and blocks are never unmapped.
    IN_USE
        .load(Ordering::Relaxed)
        .then(|| unsafe { &*((thread_pointer() + CONTEXT_OFFSET as u64) as *const ThreadBlock) })
}

/// Moves the process's only thread into a block, and gives `then` the address at which its old stack is free.
pub fn move_to<F: FnOnce(u64) -> Infallible>(block: &'static ThreadBlock, then: F) -> ! {
    extern "C" fn arrive<F: FnOnce(u64) -> Infallible>(then: *mut F, spare_stack: u64) -> ! {
        IN_USE.store(true, Ordering::SeqCst);
        // SAFETY: `move_to` gave up the box for this call.
        match unsafe { Box::from_raw(then) }(spare_stack) {}
    }
    let then = Box::into_raw(Box::new(then));
    // SAFETY: there is one thread, the block has what Rust and the C library expect, and nothing returns here.
    unsafe { thread_block::move_to(block.thread_pointer(), block.stack_top(), arrive::<F>, then) }
}
