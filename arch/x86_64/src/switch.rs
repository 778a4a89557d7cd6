//! The hand-written passages between Rust and translated code.
//!
//! All of them need `fs` to point [`CONTEXT_OFFSET`](crate::context::CONTEXT_OFFSET) below a live [`Context`].
//! A thread that is wanted in the engine has `attention` set. Each way into translated code tests it, and from that
//! test on a signal handler can single-step the thread to the next instruction boundary: see [`is_steppable`].

use crate::context::{self, CallFrame, Context, Registers, SLOTS_SIZE, SavedVectors, TRAP_FLAG, XSAVE_SIZE};
use crate::cpu::{self, SAVED_COMPONENTS};
use crate::lookup::TABLE_OFFSET;
use std::arch::global_asm;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

pub use crate::passages::*;

/// Whether calls save every vector register. Sixteen `ymm` registers are enough until the program uses AVX-512.
static SAVE_ALL_VECTORS: AtomicBool = AtomicBool::new(false);
static DEFAULT_MXCSR: u32 = 0x1f80;
const SHORTCUT: u64 = 3;

pub fn save_all_vectors() {
    SAVE_ALL_VECTORS.store(true, Ordering::SeqCst);
}

global_asm!(
    include_str!("switch.s"),
    GENERAL = const context::GENERAL,
    FLAGS = const context::FLAGS,
    PC = const context::PC,
    VECTORS = const context::VECTORS,
    ATTENTION = const context::ATTENTION,
    EXIT = const context::EXIT,
    ENGINE_SP = const context::ENGINE_SP,
    TARGET = const context::TARGET,
    CALL_RESULT = const context::CALL_RESULT,
    CALL_HANDLER = const context::CALL_HANDLER,
    RECOVERY_SP = const context::RECOVERY_SP,
    TABLE_OFFSET = const TABLE_OFFSET,
    COMPONENTS = const SAVED_COMPONENTS,
    XSAVE_SIZE = const XSAVE_SIZE,
    XSAVE_HEADER = const cpu::XSAVE_HEADER,
    XSAVE_MXCSR = const cpu::XSAVE_MXCSR,
    XSAVE_XMM = const cpu::XSAVE_XMM,
    XSAVE_EXTENDED = const cpu::XSAVE_EXTENDED,
    SHORTCUT = const SHORTCUT,
    DECLINED = const DECLINED as i64,
    TRAP_FLAG = const TRAP_FLAG,
    DIRECTION_FLAG = const context::DIRECTION_FLAG,
    EXIT_INTERRUPTED = const EXIT_INTERRUPTED,
    EXIT_MISSED = const EXIT_MISSED,
    RESTART = const RESTART,
    SAVE_ALL_VECTORS = sym SAVE_ALL_VECTORS,
    DEFAULT_MXCSR = sym DEFAULT_MXCSR,
);

/// `kind` is 0 when no vectors were saved, 1 for sixteen `ymm` registers, and 2 for a whole state area.
pub type CallHandler = unsafe extern "C" fn(frame: *mut CallFrame, vectors: *const u8, kind: u64) -> u64;

/// Whether a [`CallHandler`] has been given a [`FunctionEntry`](vakt_ir::FunctionEntry) in place of its frame.
#[inline(always)]
pub fn is_shortcut(kind: u64) -> bool {
    kind == SHORTCUT
}

/// # Safety
/// The arguments are those that a [`CallHandler`] got, and the result is not used after it returns.
pub unsafe fn saved_vectors<'a>(vectors: *const u8, kind: u64) -> SavedVectors<'a> {
    match kind {
        // SAFETY: the passage stored this layout there, suitably aligned.
        1 => SavedVectors::Ymm(unsafe { &*vectors.cast() }),
        // SAFETY: as above.
        2 => SavedVectors::Area(unsafe { &*vectors.cast() }),
        _ => SavedVectors::Lost,
    }
}

impl Context {
    pub fn new(registers: Registers, handler: CallHandler) -> Self {
        if !cpu::features().avx {
            save_all_vectors();
        }
        Self {
            registers,
            attention: AtomicU32::new(0),
            exit: EXIT_INTERRUPTED,
            borrowed_flags: 0,
            borrowed_vector: [0; 16],
            engine_sp: 0,
            target: 0,
            call_result: 0,
            gates: gates(),
            call_handler: handler as usize as u64,
            recovery_sp: 0,
            slots: [0; SLOTS_SIZE],
        }
    }
}
