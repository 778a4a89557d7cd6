//! Turns a failed check into evidence for the reporting session, and decides whether the program goes on.

mod access;
mod log;
mod postponed;
mod repeats;
mod stop;
mod suppressions;

pub use access::{bad_access, bad_release, crash, is_exempt, locate, with_block};
pub use log::{LATEST, Redirection, log_file, lose_output, redirect};
pub use postponed::{Foreseen, Postponed, flush_postponed, line_at, postpone, take_postponed};
pub use stop::{Origin, Stop, after_fork, lock_for_fork, open_now, visible, with_stop};
pub use suppressions::Suppressions;

use crate::arena::lock;
use crate::flags::Sanitizer;
use crate::linked::LINKED;
use crate::program::call_optional;
use crate::settings::{flags, settings};
use crate::stack::capture::Call;
use crate::{signals, sys, thread};
use std::ffi::CString;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use vakt_finding::{Finding, Kind};
use vakt_report::Problem;

pub static ON_DEATH: AtomicU64 = AtomicU64::new(0);
pub static ON_REPORT: AtomicU64 = AtomicU64::new(0);
static DYING_THREAD: AtomicU64 = AtomicU64::new(0);

pub fn is_suppressed_by_name(kind: &str, name: &str) -> bool {
    settings().suppressions.matches(kind, name)
}

pub fn bad_request(call: Call, problem: Problem) {
    let is_error =
        with_stop(Origin::in_allocator(call), |stop| stop.report(Sanitizer::Address, stop.evidence(problem)));
    conclude(Sanitizer::Address, is_error, true);
}

/// An address error that has no kind of its own.
pub fn other(check: &str, message: String) {
    other_about(check, message, None);
}

/// The same for one that compares two things, each an address and a size.
#[inline(never)]
pub fn other_about(check: &str, message: String, pair: Option<[[u64; 2]; 2]>) {
    let is_error = with_stop(Origin::here(), |stop| {
        let finding = Finding { check: Some(check.into()), message: Some(message), ..Finding::new(Kind::Other) };
        let is_error = stop.report(Sanitizer::Address, stop.evidence(Problem::Described(&finding)));
        lock(&LATEST).value.pair = pair;
        is_error
    });
    conclude(Sanitizer::Address, is_error, true);
}

/// Tells the program's hooks of a report, and ends the program if that is due.
pub fn conclude(sanitizer: Sanitizer, is_error: bool, may_go_on: bool) {
    if !is_error {
        return;
    }
    thread::with_room(|| tell_hooks(sanitizer));
    if !may_go_on || flags().halt_on_error[sanitizer as usize] || settings().options.exit_on_first_error {
        die();
    }
}

pub fn tell_hooks(sanitizer: Sanitizer) {
    let latest = lock(&LATEST);
    let texts = [&latest.value.summary, &latest.value.text].map(|text| CString::new(text.as_str()).unwrap_or_default());
    drop(latest);
    let [summary, text] = texts.each_ref().map(|text| text.as_ptr() as u64);
    match sanitizer {
        Sanitizer::Address => [(LINKED.on_address_error, 0), (ON_REPORT.load(Relaxed), text)],
        Sanitizer::Undefined => [(LINKED.on_undefined_behavior, 0), (0, 0)],
        Sanitizer::Leak | Sanitizer::Thread => [(0, 0); 2],
    }
    .into_iter()
    .chain([(LINKED.on_summary, summary)])
    .for_each(|(hook, argument)| _ = call_optional(hook, [argument]));
}

pub fn die() -> ! {
    let me = sys::thread_id();
    match DYING_THREAD.compare_exchange(0, me, SeqCst, SeqCst) {
        Ok(_) => thread::with_room(|| {
            call_optional(ON_DEATH.load(Relaxed), []);
            crate::interface::coverage::dump();
            sys::sleep(flags().sleep_before_dying);
        }),
        Err(other) if other != me => loop {
            sys::sleep(1);
        },
        Err(_) => {}
    }
    let status = stop::finish().unwrap_or(flags().exitcode as i32);
    if flags().abort_on_error {
        signals::abort();
    }
    sys::exit(status)
}

/// Closes the outputs as the program exits. Returns a status to put in place of its own.
pub fn close(has_leaks: bool) -> Option<i32> {
    flush_postponed();
    let status = stop::finish();
    if has_leaks && flags().exitcode != 0 {
        if flags().abort_on_error {
            die();
        }
        call_optional(ON_DEATH.swap(0, Relaxed), []);
        return status.or(Some(flags().exitcode as i32));
    }
    status
}
