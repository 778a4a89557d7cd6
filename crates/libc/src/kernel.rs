//! The functions that only hand their arguments to the kernel. The table of system calls says what that touches.
//!
//! A checker that sees the system call itself has no use for these.

use crate::visit::{Access, Caller, Effect, Listener};
use std::ops::Range;
use vakt_syscalls::{Args, Memory, Saved, Syscall};

/// A longer buffer may go out a little at a time, so it is held only to the bytes that the call took.
const LONGEST_WHOLE_BUFFER: u64 = 64 << 10;

#[derive(Clone, Copy)]
pub struct Wrapped {
    pub system_call: &'static str,
    /// The function takes this many of the system call's arguments, and the others are 0.
    pub argument_count: usize,
    /// Its result is a `long`, and not an `int`.
    pub(crate) returns_long: bool,
}

/// The kernel refuses a wild pointer, so looking there must not crash.
struct Careful<'a>(&'a dyn Caller);

impl Memory for Careful<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        let last = address.saturating_add(buffer.len().saturating_sub(1) as u64);
        self.0.can_read(address) && self.0.can_read(last) && self.0.read(address, buffer)
    }
}

impl Wrapped {
    /// It searches the table, so the answer is worth keeping.
    pub fn find(&self) -> Option<&'static Syscall> {
        vakt_syscalls::named(self.system_call)
    }

    /// `None` for a command that the table does not know, of which nothing is told.
    fn arguments(&self, system_call: &Syscall, caller: &dyn Caller) -> Option<Args> {
        let argument = |index| if index < self.argument_count { caller.argument(index) } else { 0 };
        Some(std::array::from_fn(argument)).filter(|arguments| system_call.is_known(arguments))
    }

    /// Tells of what the kernel will read. The result is for [`after`](Self::after).
    pub fn before(&self, system_call: &Syscall, caller: &dyn Caller, listener: &mut dyn Listener) -> Saved {
        let Some(arguments) = self.arguments(system_call, caller) else { return Saved::default() };
        system_call.before(&arguments, &Careful(caller), &mut |effect| {
            if effect.access != vakt_syscalls::Access::MayWrite {
                tell(listener, &arguments, Access::Read, effect.range);
            }
        })
    }

    /// Tells of what the kernel wrote, given the function's result and `errno`.
    pub fn after(
        &self,
        system_call: &Syscall,
        caller: &dyn Caller,
        (result, error): (u64, i32),
        saved: &Saved,
        listener: &mut dyn Listener,
    ) {
        let Some(arguments) = self.arguments(system_call, caller) else { return };
        let result = Some(self.widen(result)).filter(|&result| result != -1).unwrap_or(-i64::from(error.max(1)));
        system_call.after(&arguments, result, saved, &Careful(caller), &mut |range| {
            tell(listener, &arguments, Access::Write, range)
        });
    }

    fn widen(&self, result: u64) -> i64 {
        if self.returns_long { result as i64 } else { (result as i32).into() }
    }

    /// Both of those around a call that `perform` makes, for a checker that is to look at every byte.
    pub fn around(
        &self,
        system_call: &Syscall,
        caller: &dyn Caller,
        listener: &mut dyn Listener,
        perform: impl FnOnce() -> (u64, i32),
    ) {
        let (is_long, mut has_long_buffer) = (|effect: &Effect| effect.size > LONGEST_WHOLE_BUFFER, false);
        let saved = self.before(system_call, caller, &mut |effect: Effect| match is_long(&effect) {
            true => has_long_buffer = true,
            false => listener.effect(effect),
        });
        let outcome = perform();
        self.after(system_call, caller, outcome, &saved, listener);
        // Whether a child has ended yet is chance, so the room for its status must be there either way.
        if self.system_call == "wait4" && self.widen(outcome.0) == 0 {
            self.after(system_call, caller, (1, 0), &saved, &mut |effect: Effect| {
                listener.effect(Effect { access: Access::Keep, ..effect })
            });
        }
        if let (true, Ok(taken @ 1..)) = (has_long_buffer, u64::try_from(self.widen(outcome.0))) {
            self.before(system_call, caller, &mut |effect: Effect| {
                if is_long(&effect) {
                    listener.effect(Effect { size: effect.size.min(taken), ..effect });
                }
            });
        }
    }
}

fn tell(listener: &mut dyn Listener, arguments: &Args, access: Access, Range { start, end }: Range<u64>) {
    if start != 0 {
        let argument = arguments.iter().position(|&argument| argument == start);
        listener.effect(Effect { access, start, size: end - start, argument });
    }
}
