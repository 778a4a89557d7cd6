//! What a signal's handler must not do to the code that it interrupts: change `errno`, use the heap, or enter the C
//! library where that is in the middle of its own work.

use crate::export::Caller;
use crate::fiber::{self, Active, Fiber};
use std::cell::Cell;
use std::ffi::c_int;
use vakt_races::{HandlerMistake, Harm};
use vakt_runtime::settings::flags;
use vakt_runtime::sys;

/// What a handler finds in `errno`. No call sets this, so any change shows, even one to the value that was there.
const UNTOUCHED: c_int = 4095;

#[derive(Clone, Copy)]
struct Handler {
    signal: c_int,
    /// That of the checked calls, where it was entered.
    depth: usize,
    /// That of the interrupted code, if it has been set aside.
    errno: Option<c_int>,
    /// The unsafe function that the signal came in.
    interrupted: Option<&'static str>,
}

#[derive(Default)]
pub struct SignalSafety {
    handler: Cell<Option<Handler>>,
    /// The function in progress, if it is one that a handler must not call.
    unsafe_call: Cell<Option<&'static str>>,
}

impl Fiber {
    /// Runs the program's handler at `entry`. `minds_errno` is false if the thread has brought the signal on itself.
    /// `is_ending` is asked afterwards, and says that the interrupted code will never run again.
    pub fn run_handler(
        &self,
        signal: c_int,
        entry: u64,
        minds_errno: bool,
        run: impl FnOnce(),
        is_ending: impl FnOnce() -> bool,
    ) {
        let errno = (minds_errno && flags().report_signal_unsafe).then(sys::errno);
        let interrupted = self.signal_safety.unsafe_call.get();
        let outer =
            self.signal_safety.handler.replace(Some(Handler { signal, depth: self.calls.depth(), errno, interrupted }));
        errno.inspect(|_| sys::set_errno(UNTOUCHED));
        run();
        self.signal_safety.handler.set(outer);
        match (errno, sys::errno()) {
            (Some(before), UNTOUCHED) => sys::set_errno(before),
            (Some(_), left) if !is_ending() => {
                fiber::with(Caller { entry, return_address: 0 }, |active| {
                    active.blame(signal, Harm::SpoiledErrno(left))
                });
            }
            _ => {}
        }
    }

    /// Runs a function of the C library that a handler must not call in the middle of another such.
    pub fn call_unsafe<T>(&self, caller: Caller, name: &'static str, run: impl FnOnce() -> T) -> T {
        if let Some(Handler { signal, interrupted: Some(other), .. }) = self.handler() {
            fiber::with(caller, |active| active.blame(signal, Harm::Reentered(other)));
        }
        let outer = self.signal_safety.unsafe_call.replace(Some(name));
        let result = run();
        self.signal_safety.unsafe_call.set(outer);
        result
    }

    /// A jump has left every call past this depth.
    pub fn leave_handler_by_jump(&self, depth: usize) {
        self.signal_safety.unsafe_call.set(None);
        if let Some(handler) = self.signal_safety.handler.get().filter(|handler| handler.depth >= depth) {
            self.signal_safety.handler.set(None);
            handler.errno.filter(|_| sys::errno() == UNTOUCHED).into_iter().for_each(sys::set_errno);
        }
    }

    /// An exception may have left the handler unseen, but then its frame is gone.
    #[inline(always)]
    fn handler(&self) -> Option<Handler> {
        self.signal_safety.handler.get().filter(|handler| self.calls.is_runtimes(handler.depth))
    }
}

impl Active<'_> {
    #[inline(always)]
    pub fn check_use_of_heap(&mut self) {
        if let Some(handler) = self.fiber.handler() {
            self.blame(handler.signal, Harm::UsedHeap);
        }
    }

    #[cold]
    #[inline(never)]
    fn blame(&mut self, signal: c_int, harm: Harm) {
        let site = self.site();
        self.state.erred_in_handler(HandlerMistake { signal, site, harm });
    }
}
