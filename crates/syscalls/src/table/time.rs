//! Clocks, sleeps and timers.

use super::signals::notification;
use super::words::*;

const INTERVAL: Len = one::<linux::itimerspec>();
const TIMEZONE: Len = one::<linux::timezone>();
const CLOCK_TUNING: Len = Bytes(208);

const fn remaining(name: &'static str) -> Param {
    address(name).writes(TIMESPEC, Filled::IfInterrupted).or_null()
}

#[rustfmt::skip]
pub(super) const CALLS: &[Syscall] = &[
    call!(__NR_time, &[output("t", LONG).or_null()]),
    call!(__NR_gettimeofday, &[output("tv", TIMEVAL).or_null(), output("tz", TIMEZONE).or_null()]),
    call!(__NR_settimeofday, &[input("tv", TIMEVAL).or_null(), input("tz", TIMEZONE).or_null()]),
    call!(__NR_clock_gettime, &[int("clk_id"), output("tp", TIMESPEC)]),
    call!(__NR_clock_settime, &[int("clk_id"), input("tp", TIMESPEC)]),
    call!(__NR_clock_getres, &[int("clk_id"), output("res", TIMESPEC).or_null()]),
    call!(__NR_adjtimex, &[walk("buf", clock_tuning).labelled("timex").writes(CLOCK_TUNING, Filled::Whole)]),
    call!(__NR_clock_adjtime,
        &[int("id"), walk("buf", clock_tuning).labelled("timex").writes(CLOCK_TUNING, Filled::Whole)]),
    call!(__NR_nanosleep, &[input("req", TIMESPEC), remaining("rem")]),
    call!(__NR_clock_nanosleep, &[int("clkid"), int("flags"), input("rqtp", TIMESPEC),
        remaining("rmtp").only_if(|a| !has(a[1], linux::TIMER_ABSTIME))]),

    call!(__NR_alarm, &[int("seconds")]),
    call!(__NR_getitimer, &[int("which"), output("value", INTERVAL)]),
    call!(__NR_setitimer, &[int("which"),
        fields("value", &[Field("->it_interval", 0, 16), Field("->it_value", 16, 16)]).labelled("&value").or_null(),
        output("ovalue", INTERVAL).or_null()]),
    call!(__NR_timer_create, &[int("clockid"), walk("evp", notification).or_null(), output("timerid", INT)]),
    call!(__NR_timer_settime,
        &[int("timerid"), int("flags"), input("value", INTERVAL), output("ovalue", INTERVAL).or_null()]),
    call!(__NR_timer_gettime, &[int("timerid"), output("value", INTERVAL)]),
    call!(__NR_timer_getoverrun, &[int("timerid")]),
    call!(__NR_timer_delete, &[int("timerid")]),
    call!(__NR_timerfd_create, &[int("clockid"), int("flags")]).gives(Outcome::Fd),
    call!(__NR_timerfd_settime,
        &[fd("fd"), int("flags"), input("new_value", INTERVAL), output("old_value", INTERVAL).or_null()]),
    call!(__NR_timerfd_gettime, &[fd("fd"), output("curr_value", INTERVAL)]),
];

/// The fields of `struct timex`, each with the `ADJ_` bits that make it count.
const TUNABLES: &[(u32, Field)] = &[
    (0x1, Field("->offset", 8, 8)),
    (0x2, Field("->freq", 16, 8)),
    (0x4, Field("->maxerror", 24, 8)),
    (0x8, Field("->esterror", 32, 8)),
    (0x10, Field("->status", 40, 4)),
    (0x20 | 0x80, Field("->constant", 48, 8)),
    (0x100, Field("->time", 72, 16)),
    (0x4000, Field("->tick", 88, 8)),
];

fn clock_tuning(call: &mut Visit, tuning: u64) {
    const ADJ_OFFSET_SS_READ: u64 = 0xa001;
    call.read("->modes", tuning, 4);
    let modes = call.memory.u32(tuning).filter(|&modes| modes != ADJ_OFFSET_SS_READ).unwrap_or(0);
    for &(_, Field(part, offset, size)) in TUNABLES.iter().filter(|(bits, _)| has(modes, *bits)) {
        call.read(part, at(tuning, offset), size);
    }
}
