//! Clocks, timers and calendars.

use super::words::*;
use libc::{time_t, timespec, timeval, tm};

const MOMENT: Parameter = reads::<time_t>();
const PARTS: Parameter = reads::<tm>();

#[rustfmt::skip]
pub(super) const CALLS: &[Function] = &[
    // The first five are answered without the kernel.
    call("time", &[writes::<time_t>()], "OBJ(time_t)"),
    call("gettimeofday", &[writes::<timeval>(), Writes(Bytes(8))], "OBJ(struct timeval), OBJ(struct timezone)"),
    call("clock_gettime", &[V, writes::<timespec>()], "CLOCK_MONOTONIC, OBJ(struct timespec)"),
    call("timespec_get", &[writes::<timespec>(), V], "OBJ(struct timespec), TIME_UTC"),
    call("clock_getres", &[V, writes::<timespec>()], "CLOCK_MONOTONIC, OBJ(struct timespec)"),
    call("clock_settime", &[V, reads::<timespec>()], "CLOCK_MONOTONIC, OBJ(struct timespec)"),
    call("clock_getcpuclockid", &[V, INT_OUT], "0, BUF(4)"),
    call("ftime", &[Writes(Bytes(14))], "BUF(14)"),
    transfer("times", "times", 1, "OBJ(struct tms)"),
    kernel("nanosleep", "nanosleep", 2, "OBJ(struct timespec), NULL"),
    kernel("getitimer", "getitimer", 2, "ITIMER_VIRTUAL, OBJ(struct itimerval)"),
    kernel("setitimer", "setitimer", 3, "ITIMER_VIRTUAL, OBJ(struct itimerval), OBJ(struct itimerval)"),
    call("timer_create", &[V, V, Writes(BytesIfZero(8))], "CLOCK_MONOTONIC, NULL, OBJ(timer_t)").versioned(),
    kernel("timer_gettime", "timer_gettime", 2, "timer(), OBJ(struct itimerspec)").versioned(),
    kernel("timer_settime", "timer_settime", 4, "timer(), 0, OBJ(struct itimerspec), OBJ(struct itimerspec)").versioned(),
    kernel("timerfd_gettime", "timerfd_gettime", 2, "timerfd_create(CLOCK_MONOTONIC, 0), OBJ(struct itimerspec)"),
    kernel("timerfd_settime", "timerfd_settime", 4,
        "timerfd_create(CLOCK_MONOTONIC, 0), 0, OBJ(struct itimerspec), OBJ(struct itimerspec)"),

    call("localtime gmtime", &[MOMENT], "OBJ(time_t)").keeps(one::<tm>()),
    call("localtime_r gmtime_r", &[MOMENT, writes::<tm>()], "OBJ(time_t), OBJ(struct tm)"),
    call("mktime timegm", &[writes::<tm>()], "OBJ(struct tm)"),
    call("ctime", &[MOMENT], "OBJ(time_t)").keeps(STRING),
    call("asctime", &[PARTS], "WHOLE(OBJ(struct tm))").keeps(STRING),
    call("ctime_r", &[MOMENT, TEXT_OUT], "OBJ(time_t), BUF(26)"),
    call("asctime_r", &[PARTS, TEXT_OUT], "WHOLE(OBJ(struct tm)), BUF(26)"),
    call("strftime", &[Walk(formatted::<1>, true), V, TEXT, PARTS], "BUF(5), 99, TEXT('%Y'), OBJ(struct tm)"),
    call("strftime_l", &[Walk(formatted::<1>, true), V, TEXT, PARTS, V], "BUF(5), 99, TEXT('%Y'), OBJ(struct tm), locale"),
    call("wcsftime", &[Walk(formatted::<WIDE>, true), V, WIDE_TEXT, PARTS], "BUF(20), 99, TEXT(L'%Y'), OBJ(struct tm)"),
    call("strptime", &[Walk(parsed, true), TEXT, writes::<tm>()], "CHARS('1999'), TEXT('%Y'), WHOLE(OBJ(struct tm))"),
];

/// A result of 0 may mean that nothing fitted.
fn formatted<const UNIT: u8>(call: &mut Visit, buffer: u64) {
    if let Some(length @ 1..) = call.count() {
        call.write(buffer, (length + 1) * u64::from(UNIT));
    }
}

/// The result points to the first character that was not used.
fn parsed(call: &mut Visit, text: u64) {
    call.read(text, call.result.unwrap_or(0).saturating_sub(text));
}
