//! Checks of UBSan's that have seen a crash or an address error coming.
//!
//! Such a check waits. If what it foresaw follows, the two are one report, which knows more. Otherwise it is reported
//! at the next allocation, output, jump, report, fork or exit.

use super::stop::{Origin, Stop, with_stop};
use crate::arena::lock;
use crate::flags::Sanitizer;
use crate::modules::MODULES;
use crate::{heap, thread};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use vakt_finding::{Finding, Object};
use vakt_report::{Evidence, Problem};

#[derive(Clone, Copy, PartialEq)]
pub enum Foreseen {
    /// A crash through a null pointer, which may be at the address of a distant member.
    NullCrash,
    Crash,
    /// An address error, or a crash if the address is unmapped.
    BadAccess,
}

pub struct Postponed {
    pub finding: Finding,
    pub foreseen: Foreseen,
    /// What follows belongs to the check only if it is at this line.
    pub line: Option<u32>,
    /// The arrays that a bad index may have been used on, each with that index.
    pub suspects: Vec<Object>,
    pub stack: Vec<u64>,
    pub thread: u32,
}

static WAITING: Mutex<Vec<Postponed>> = Mutex::new(Vec::new());
static IS_ANY_WAITING: AtomicBool = AtomicBool::new(false);

pub fn lock_for_fork() -> impl Sized {
    lock(&WAITING)
}

pub fn line_at(address: u64) -> Option<u32> {
    MODULES.symbolize(address).first()?.line
}

pub fn postpone(checks: Vec<Postponed>) {
    if !checks.is_empty() {
        lock(&WAITING).value.extend(checks);
        IS_ANY_WAITING.store(true, Relaxed);
        heap::watch();
    }
}

pub fn take_postponed() -> Vec<Postponed> {
    let is_any = IS_ANY_WAITING.load(Relaxed) && !thread::Busy::is_now() && IS_ANY_WAITING.swap(false, Relaxed);
    if is_any { std::mem::take(&mut lock(&WAITING).value) } else { Vec::new() }
}

#[inline(always)]
pub fn flush_postponed() {
    #[cold]
    #[inline(never)]
    fn flush() {
        thread::with_room(|| tell(take_postponed()));
    }
    if IS_ANY_WAITING.load(Relaxed) {
        flush();
    }
}

fn tell(checks: Vec<Postponed>) {
    for Postponed { finding, stack, thread, .. } in checks {
        let evidence = Evidence { thread, ..Evidence::new(Problem::Described(&finding), &stack) };
        let is_error = with_stop(Origin::here(), |stop| stop.report(Sanitizer::Undefined, evidence));
        super::conclude(Sanitizer::Undefined, is_error, true);
    }
}

impl Postponed {
    /// Whether the thread has stopped in the same call of the same function, or in one that this has made.
    fn leads_to(&self, stop: &Stop) -> bool {
        let Some(depth) = stop.stack().len().checked_sub(self.stack.len()) else { return false };
        // The program's own function, or the library's that it called, comes straight after the check.
        let is_direct = depth == 0 || self.line.is_some();
        is_direct
            && stop.stack()[depth + 1..] == self.stack[1..]
            && self.line.is_none_or(|line| line_at(stop.stack()[depth] - u64::from(depth > 0)) == Some(line))
    }
}

/// Returns the waiting checks that foresaw what has now happened at `origin`, and reports the others.
pub fn settle(origin: Origin, fits: impl Fn(Foreseen) -> bool) -> Vec<Postponed> {
    let waiting = take_postponed();
    if waiting.is_empty() {
        return waiting;
    }
    let (fulfilled, others) =
        with_stop(origin, |stop| waiting.into_iter().partition(|check| fits(check.foreseen) && check.leads_to(stop)));
    tell(others);
    fulfilled
}
