//! The passages between Rust and translated code.

use crate::context::{CallFrame, Context, Registers, SavedVectors};
use std::sync::atomic::AtomicU32;

pub const EXIT_INTERRUPTED: u32 = 0;
pub const EXIT_MISSED: u32 = 1;
pub const RESTART: i64 = -512;

pub type CallHandler = unsafe extern "C" fn(frame: *mut CallFrame, vectors: *const u8, kind: u64) -> u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub address: u64,
    pub write: bool,
}

pub struct ThreadStart {
    pub stack_top: u64,
    pub entry: extern "C" fn() -> !,
}

impl Context {
    pub fn new(registers: Registers, handler: CallHandler) -> Self {
        unimplemented!()
    }
}

pub fn save_all_vectors() {
    unimplemented!()
}

pub unsafe fn saved_vectors<'a>(vectors: *const u8, kind: u64) -> SavedVectors<'a> {
    unimplemented!()
}

pub unsafe fn enter(code: Option<u64>) {
    unimplemented!()
}

pub fn missed_address() -> u64 {
    unimplemented!()
}

pub fn signal_return_address() -> u64 {
    unimplemented!()
}

pub fn is_steppable(pc: u64) -> bool {
    unimplemented!()
}

pub unsafe fn syscall(number: u64, arguments: &[u64; 6]) -> i64 {
    unimplemented!()
}

pub unsafe fn supervised_syscall(number: u64, arguments: &[u64; 6]) -> i64 {
    unimplemented!()
}

pub fn supervised_address() -> u64 {
    unimplemented!()
}

pub unsafe fn guarded<T, F: FnOnce() -> T + Copy>(work: F) -> Result<T, Fault> {
    unimplemented!()
}

pub unsafe fn abandon(fault: Fault) -> ! {
    unimplemented!()
}

pub unsafe fn clone(number: u64, arguments: &[u64; 6], start: &ThreadStart) -> i64 {
    unimplemented!()
}

pub unsafe fn exit_thread(status: u64, finished: &AtomicU32) -> ! {
    unimplemented!()
}
