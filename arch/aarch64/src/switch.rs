//! The hand-written passages between Rust and translated code.
//!
//! All of them need the thread pointer to point [`CONTEXT_OFFSET`](context::CONTEXT_OFFSET) below a live [`Context`].
//! A thread that is wanted in the engine has `attention` set. Each way into translated code tests it, and from that
//! test on a signal handler can step the thread to the next instruction boundary: see [`is_steppable`].

use crate::context::{self, CallFrame, Context, Registers, SLOTS_SIZE, SavedVectors};
use crate::lookup::{TABLE_ENTRIES, TABLE_OFFSET};
use std::arch::global_asm;
use std::sync::atomic::{AtomicU32, Ordering};

pub use crate::passages::*;

/// A call that keeps the vector registers always keeps them all.
pub fn save_all_vectors() {}

global_asm!(
    include_str!("switch.s"),
    CONTEXT_OFFSET = const context::CONTEXT_OFFSET,
    GENERAL = const context::GENERAL,
    FLAGS = const context::FLAGS,
    PC = const context::PC,
    VECTORS = const context::VECTORS,
    ATTENTION = const context::ATTENTION,
    EXIT = const context::EXIT,
    SHADOW_OFFSET = const context::SHADOW_OFFSET,
    ENGINE_SP = const context::ENGINE_SP,
    CALL_HANDLER = const context::CALL_HANDLER,
    CALL_ARGUMENTS = const context::CALL_ARGUMENTS,
    CALL_RESULT = const context::CALL_RESULT,
    PARKED_LINK = const context::PARKED_LINK,
    PARKED_SHADOW = const context::PARKED_SHADOW,
    RECOVERY_SP = const context::RECOVERY_SP,
    FRAME_SIZE = const size_of::<CallFrame>(),
    TABLE_BITS = const TABLE_ENTRIES.ilog2(),
    TABLE_PAGES = const -(TABLE_OFFSET >> 12),
    TABLE_REST = const TABLE_OFFSET & 0xfff,
    EXIT_INTERRUPTED = const EXIT_INTERRUPTED,
    EXIT_MISSED = const EXIT_MISSED,
    RESTART = const RESTART,
    SYS_EXIT = const libc::SYS_exit,
    SYS_SIGNAL_RETURN = const libc::SYS_rt_sigreturn,
);

unsafe extern "C" {
    safe static vakt_asks_for_steps: u8;
}

/// `vectors` is null when none were saved. They have one layout here, so `kind` says nothing.
pub type CallHandler = unsafe extern "C" fn(frame: *mut CallFrame, vectors: *const u8, kind: u64) -> u64;

/// This back end declines every shortcut.
pub fn is_shortcut(_kind: u64) -> bool {
    false
}

/// # Safety
/// The arguments are those that a [`CallHandler`] got, and the result is not used after it returns.
pub unsafe fn saved_vectors<'a>(vectors: *const u8, _kind: u64) -> SavedVectors<'a> {
    // SAFETY: the passage stored this layout there, suitably aligned.
    unsafe { vectors.cast::<context::VectorState>().as_ref() }.map_or(SavedVectors::Lost, SavedVectors::Area)
}

impl Context {
    pub fn new(registers: Registers, handler: CallHandler) -> Self {
        Self {
            slots: [0; SLOTS_SIZE],
            registers,
            attention: AtomicU32::new(0),
            exit: EXIT_INTERRUPTED,
            shadow_offset: crate::kernel::SHADOW_OFFSET.load(Ordering::Relaxed),
            engine_sp: 0,
            gates: gates(),
            call_handler: handler as usize as u64,
            call_arguments: [0; 3],
            call_result: 0,
            parked_link: 0,
            parked_shadow: 0,
            detour_resume: 0,
            detour_caller: 0,
            recovery_sp: 0,
            step: Default::default(),
        }
    }
}

/// The breakpoint at which a thread stops that is wanted when a call returns.
pub(crate) fn asks_for_steps() -> u64 {
    address(&vakt_asks_for_steps)
}
