//! Where `crates/thread-runtime` joins in, in a program that was linked with `-fsanitize=thread`.

use crate::linked::LINKED;
use crate::program;
use crate::settings::flags;
use crate::stack::capture::Call;
use std::any::Any;
use std::ops::Range;
use std::sync::OnceLock;

/// What it wants to hear of.
pub struct ThreadChecks {
    /// A block, and where a later one will probably start.
    pub allocated: fn(Call, Range<u64>, u64),
    /// The address may be that of no live block.
    pub releasing: fn(Call, u64),
    /// The thread is no longer busy, after a call of `Busy::pause_afterwards`.
    pub is_free_again: fn(),
    /// It takes its locks after that of reports, and before those of memory.
    pub lock_for_fork: fn() -> Box<dyn Any>,
    pub forked: fn(),
    /// After the program's own exit handlers.
    pub exiting: fn(),
}

static CHECKS: OnceLock<ThreadChecks> = OnceLock::new();

/// It is known before they have started.
pub fn are_linked() -> bool {
    LINKED.start_thread_checks != 0
}

pub fn add_thread_checks(checks: ThreadChecks) {
    _ = CHECKS.set(checks);
}

#[inline(always)]
pub fn get() -> Option<&'static ThreadChecks> {
    CHECKS.get()
}

/// The program's `__tsan_on_finalize` has the last word on whether the run has failed.
pub fn final_status(status: Option<i32>) -> Option<i32> {
    let hook = if are_linked() { LINKED.on_thread_checks_end } else { 0 };
    match program::call_optional(hook, [status.is_some().into()]) {
        Some(has_failed) => (has_failed as i32 != 0).then(|| status.unwrap_or(flags().exitcode as i32)),
        None => status,
    }
}
