//! The memory that a function of the C library uses on its caller's behalf, as `vakt-libc` tells it.

use crate::kernel::checks_buffer_of;
use crate::worker::Worker;
use vakt_engine::{MACHINE, Thread};
use vakt_intercept::{LibraryCall, text_effects};
use vakt_libc::text::{Job, Operation, WIDE};
use vakt_libc::{Access, Effect, Function, Wrapped};
use vakt_races::Site;

/// The functions that order threads have a meaning of their own, and `read` and `write` have only their buffer.
pub fn is_watched(function: &Function) -> bool {
    const WITHOUT_ADDRESS: usize = 4;
    let has_only_buffer = |call: Wrapped| checks_buffer_of(call.system_call) && call.argument_count <= WITHOUT_ADDRESS;
    !function.synchronises && !function.wrapped().is_some_and(has_only_buffer)
}

/// Translated code itself looks up buffers of up to this many bytes in the filter.
pub const SHORT_BUFFER: u64 = 16;

/// For a function whose first arguments are buffers, with their size in bytes as its third: whether it writes each.
#[inline]
pub fn sized_buffers(operation: Operation) -> Option<&'static [bool]> {
    match operation.job {
        _ if operation.has(WIDE) => None,
        Job::CompareBytes => Some(&[false, false]),
        Job::Copy => Some(&[true, false]),
        Job::Fill => Some(&[true]),
        _ => None,
    }
}

fn is_seen_in_kernel(function: &Function, effect: &Effect) -> bool {
    effect.argument == Some(1) && function.wrapped().is_some_and(|call| checks_buffer_of(call.system_call))
}

impl Worker {
    /// What the library only holds on to, or guards with a lock of its own, races with nothing.
    #[inline]
    fn access_effect(&mut self, thread: &mut Thread, effect: Effect, site: Site) {
        if matches!(effect.access, Access::Read | Access::Write) {
            self.access_range_at(thread, effect.range(), effect.access == Access::Write, Some(site));
        }
    }

    /// At the entry of a string function. What the library writes for itself is under locks that we leave out. So it is
    /// never recorded, and the library's reads can conflict only with the program's writes.
    #[inline]
    pub fn touch_text(&mut self, thread: &mut Thread, operation: Operation) {
        let (functions, arguments) =
            (&self.checker.functions, [thread.argument(0), thread.argument(1), thread.argument(2)]);
        if operation.job == Job::CompareBytes && !operation.has(WIDE) && arguments[2] <= SHORT_BUFFER {
            // `memcmp` may read past a difference. With all of both recorded, the next such call need not come here.
            for start in [arguments[0], arguments[1]] {
                self.access_range(thread, start..start.saturating_add(arguments[2]), false);
            }
            return;
        }
        text_effects(thread.memory(), operation, arguments, |effect| match effect.access {
            Access::Read => self.access_range(thread, effect.range(), false),
            Access::Write if !functions.is_system(thread.return_address().unwrap_or(0)) => {
                self.access_range(thread, effect.range(), true)
            }
            _ => {}
        });
    }

    /// At the entry of any other. Answers with the call if there is more to tell at its return.
    pub fn enter_library(&mut self, thread: &mut Thread, index: usize) -> Option<Box<LibraryCall>> {
        let (mut call, mut entry) = (self.checker.functions.library.call(index, thread), None);
        let function = call.named.function;
        call.before(&mut |effect: Effect| {
            if !is_seen_in_kernel(function, &effect) {
                let site = *entry.get_or_insert_with(|| self.site(thread));
                self.access_effect(thread, effect, site);
            }
        });
        function.has_effects_after().then(|| Box::new(call))
    }

    pub fn leave_library(&mut self, thread: &mut Thread, call: &LibraryCall, entry: Site) {
        call.after(thread.register(MACHINE.result), &mut |effect: Effect| {
            if !is_seen_in_kernel(call.named.function, &effect) {
                self.access_effect(thread, effect, entry);
            }
        });
    }
}
