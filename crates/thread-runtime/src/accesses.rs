//! The calls that the compiler puts before each plain access, and around each function.

use crate::export::Caller;
use crate::{fiber, process, threads};
use vakt_runtime::program::{load, store};

/// Nearly every access is among the recent ones, and takes no more than this.
#[inline(always)]
fn is_recent<const SIZE: u64, const WRITES: bool>(address: u64) -> bool {
    let recent = fiber::recent();
    recent.has(address, SIZE.min(8), WRITES) && (SIZE <= 8 || recent.has(address.wrapping_add(8), 8, WRITES))
}

#[inline(always)]
fn check<const SIZE: u64, const WRITES: bool>(caller: Caller, address: u64) {
    if !is_recent::<SIZE, WRITES>(address) {
        check_new::<SIZE, WRITES>(caller.return_address, address);
    }
}

#[inline(never)]
fn check_new<const SIZE: u64, const WRITES: bool>(return_address: u64, address: u64) {
    let (caller, word) = (Caller { entry: 0, return_address }, SIZE.min(8));
    let is_done = process::has_threads()
        && address % 8 + word <= 8
        && fiber::try_access(caller, address, word, WRITES)
        && (SIZE <= 8 || fiber::try_access(caller, address.wrapping_add(8), word, WRITES));
    if !is_done {
        check_slowly::<SIZE, WRITES>(return_address, address);
    }
}

#[inline(never)]
fn check_slowly<const SIZE: u64, const WRITES: bool>(return_address: u64, address: u64) {
    let Some(fiber) = fiber::current().or_else(threads::adopt) else { return };
    let salt = fiber.recent.salt();
    let record = |active: &mut fiber::Active| {
        if address % 8 + SIZE > 8 {
            active.access(address, SIZE, WRITES);
        } else if !active.state.ignores(WRITES) {
            let site = active.site();
            active.state.access_within(address, SIZE, WRITES, site);
        }
        !active.state.ignores(WRITES)
    };
    if !process::is_watched(address) || fiber::with(Caller { entry: 0, return_address }, record) == Some(true) {
        (0..SIZE).step_by(8).for_each(|at| fiber.recent.enter(salt, address.wrapping_add(at), SIZE.min(8), WRITES));
    }
}

/// The same for the forms that are given the place in the program.
fn access_from(pc: u64, address: u64, size: u64, writes: bool) {
    fiber::access(Caller { entry: 0, return_address: pc.max(1) }, address, size, writes);
}

macro_rules! checks {
    ($($size:literal)+) => {$(
        checks!(@usual $size, "read", false);
        checks!(@usual $size, "write", true);
        checks!(@forms $size, "unaligned_" "volatile_" "unaligned_volatile_");
        short! {
            ["__tsan_read_write", $size] => |caller, address, _, _| check::<$size, true>(caller, address);
            ["__tsan_unaligned_read_write", $size] => |caller, address, _, _| check::<$size, true>(caller, address);
            ["__tsan_read", $size, "_pc"] => |_, address, pc, _| access_from(pc, address, $size, false);
            ["__tsan_write", $size, "_pc"] => |_, address, pc, _| access_from(pc, address, $size, true);
        }
    )+};
    // It has no stub before it. Its last step is compiled as a jump, so the stub there finds the program's return address.
    (@usual $size:literal, $verb:literal, $writes:literal) => {const _: () = {
        short! {
            ["__vakt_new_", $verb, $size] => |caller, address, _, _| check_new::<$size, $writes>(caller.return_address, address);
        }
        unsafe extern "C" {
            #[link_name = symbol!(["__vakt_new_", $verb, $size])]
            #[cold]
            safe fn new_access(address: u64);
        }
        #[unsafe(export_name = symbol!(["__tsan_", $verb, $size]))]
        extern "C" fn access(address: u64) {
            if !is_recent::<$size, $writes>(address) {
                new_access(address);
            }
        }
    };};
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
