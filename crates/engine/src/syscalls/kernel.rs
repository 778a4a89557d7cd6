//! The way by which the program's system calls reach the kernel.

use crate::threads;
use std::sync::atomic::Ordering::Relaxed;
use vakt_host::switch;
use vakt_syscalls::Args;

/// A call's raw result, or an error number.
pub type Answer = Result<i64, i32>;

/// Makes a call that leaves the engine's own memory, descriptors and signal handling alone.
pub fn forward(number: i64, args: Args) -> i64 {
    let block = threads::current().expect("only the program's threads make its calls");
    let make = if block.supervised_call.load(Relaxed) == number { switch::supervised_syscall } else { switch::syscall };
    // SAFETY: `Runner::perform` keeps back every call that concerns the engine, and passes on only harmless forms.
    block.mailbox.lending_held(|| unsafe { make(number as u64, &args) })
}
