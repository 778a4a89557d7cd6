//! The calls that the compiler puts before each plain access, and around each function.

use crate::export::Caller;
use crate::{fiber, process, threads};
use vakt_runtime::program::{load, store};

/// Nearly every access is in the history already, and takes no more than this.
#[inline(always)]
fn check<const SIZE: u64, const WRITES: bool>(caller: Caller, address: u64) {
    let is_within_granule = address % 8 + SIZE <= 8;
    if !(is_within_granule && fiber::has_recorded(address, SIZE, WRITES)) && process::has_threads() {
        record::<WRITES>(address, SIZE, caller.return_address);
    }
}

#[inline(never)]
fn record<const WRITES: bool>(address: u64, size: u64, return_address: u64) {
    fiber::with(Caller { entry: 0, return_address }, |active| {
        if address % 8 + size > 8 {
            record_wide(active, address, size, WRITES);
        } else if !active.state.ignores(WRITES) {
            let site = active.site();
            active.state.access_within(address, size, WRITES, site);
        }
    });
}

#[inline(never)]
fn record_wide(active: &mut fiber::Active, address: u64, size: u64, writes: bool) {
    let is_recorded = |start| active.state.has_recorded(start, 8, writes);
    if !(size == 16 && address.is_multiple_of(8) && is_recorded(address) && is_recorded(address + 8)) {
        active.access(address, size, writes);
    }
}

/// The same for the forms that are given the place in the program.
fn access_from(pc: u64, address: u64, size: u64, writes: bool) {
    fiber::access(Caller { entry: 0, return_address: pc.max(1) }, address, size, writes);
}

macro_rules! checks {
    ($($size:literal)+) => {$(
        checks!(@forms $size, "" "unaligned_" "volatile_" "unaligned_volatile_");
        short! {
            ["__tsan_read_write", $size] => |caller, address, _, _| check::<$size, true>(caller, address);
            ["__tsan_unaligned_read_write", $size] => |caller, address, _, _| check::<$size, true>(caller, address);
            ["__tsan_read", $size, "_pc"] => |_, address, pc, _| access_from(pc, address, $size, false);
            ["__tsan_write", $size, "_pc"] => |_, address, pc, _| access_from(pc, address, $size, true);
        }
    )+};
    (@forms $size:literal, $($form:literal)+) => {$(
        short! {
            ["__tsan_", $form, "read", $size] => |caller, address, _, _| check::<$size, false>(caller, address);
            ["__tsan_", $form, "write", $size] => |caller, address, _, _| check::<$size, true>(caller, address);
        }
    )+};
}
checks!(1 2 4 8 16);

macro_rules! unaligned {
    ($($bits:literal $type:ty),+) => {$(
        short! {
            ["__sanitizer_unaligned_load", $bits] => |caller, address, _, _| {
                check::<{ $bits / 8 }, false>(caller, address);
                load::<$type>(address) as u64
            };
            ["__sanitizer_unaligned_store", $bits] => |caller, address, value, _| {
                check::<{ $bits / 8 }, true>(caller, address);
                store(address, value as $type)
            };
        }
    )+};
}
unaligned!(16 u16, 32 u32, 64 usize);

short! {
    __tsan_read_range => |caller, start, size, _| fiber::access(caller.as_check(), start, size, false);
    __tsan_write_range => |caller, start, size, _| fiber::access(caller.as_check(), start, size, true);
    __tsan_read_range_pc => |_, start, size, pc| access_from(pc, start, size, false);
    __tsan_write_range_pc => |_, start, size, pc| access_from(pc, start, size, true);
    __tsan_vptr_read => |caller, address, _, _| check::<8, false>(caller, address);
    // The first destructor to run sets an object's class to what it is already, before it can stop those that use it.
    __tsan_vptr_update => |caller, address, class, _| if load::<u64>(address) != class {
        check::<8, true>(caller, address);
    };
}

#[unsafe(export_name = symbol!(__tsan_func_entry))]
extern "C" fn enter_function(return_address: u64) {
    if let Some(fiber) = fiber::current().or_else(threads::adopt) {
        fiber.calls.push(return_address);
    }
}

#[unsafe(export_name = symbol!(__tsan_func_exit))]
extern "C" fn leave_function() {
    if let Some(fiber) = fiber::current() {
        fiber.calls.pop();
    }
}
