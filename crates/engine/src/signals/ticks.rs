//! A periodic timer must leave the program time to run.
//!
//! Under a tool, a handler can come to take longer than its timer's period. The next tick is then always waiting when the
//! handler returns, and the code that it interrupted never goes on. The kernel merges the ticks that come while one is
//! pending; here the one that waits is merged with the next, so the program has the rest of that period.

use super::info::Info;
use crate::sys;

/// So many returns in a row that meet a waiting tick are no longer chance.
const MOST_IN_A_ROW: u8 = 4;

#[derive(Default)]
pub struct Ticks {
    /// A handler has returned, and the program has not run since.
    pub handler_returned: bool,
    met_in_a_row: u8,
}

impl Ticks {
    /// Whether to drop `waiting`, which is what came as soon as the program's mask was back in force.
    pub fn would_starve(&mut self, waiting: Option<Info>) -> bool {
        if !std::mem::take(&mut self.handler_returned) {
            return false;
        }
        let is_tick = waiting.is_some_and(|info| will_come_again(&info));
        self.met_in_a_row = if is_tick { self.met_in_a_row.saturating_add(1) } else { 0 };
        self.met_in_a_row > MOST_IN_A_ROW
    }
}

/// Whether a timer sent the signal, and is set to send it again and again.
fn will_come_again(info: &Info) -> bool {
    let (call, timer) = match (info.code(), info.signal()) {
        (libc::SI_TIMER, _) => (libc::SYS_timer_gettime, info.0[2] as i32),
        (libc::SI_KERNEL, libc::SIGALRM) => (libc::SYS_getitimer, libc::ITIMER_REAL),
        (libc::SI_KERNEL, libc::SIGVTALRM) => (libc::SYS_getitimer, libc::ITIMER_VIRTUAL),
        (libc::SI_KERNEL, libc::SIGPROF) => (libc::SYS_getitimer, libc::ITIMER_PROF),
        _ => return false,
    };
    let mut times = [[0_u64; 2]; 2];
    // SAFETY: either call writes two times of two words each: the period, and what is left of it.
    unsafe { sys::syscall(call, [timer as u64, &raw mut times as u64]) };
    times[0] != [0, 0]
}
