//! The calls that the compiler makes in place of each atomic operation, with the memory order that the source gave.

use crate::export::Caller;
use crate::{fiber, process};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};
use vakt_races::{AtomicEffect, MemoryOrder};
use vakt_runtime::settings::flags;
use vakt_runtime::{arena, program};

/// The numbers are those of `memory_order`: relaxed, consume, acquire, release, both, and sequentially consistent. gcc
/// may add hints in the high bits.
#[inline(always)]
fn order(number: u64) -> MemoryOrder {
    let number = if flags().force_seq_cst_atomics { 5 } else { number & 0xff };
    MemoryOrder { acquires: matches!(number, 1 | 2 | 4..), releases: number >= 3 }
}

#[inline(always)]
pub fn effect(reads: bool, writes: bool, number: u64) -> AtomicEffect {
    AtomicEffect { reads, writes, order: order(number) }
}

/// Carries an operation out, once.
#[inline(always)]
pub fn operate<T>(caller: Caller, address: u64, size: u64, perform: impl Fn() -> (T, AtomicEffect)) -> T {
    if !process::is_watched(address) {
        return perform().0;
    }
    process::detector().expect_access(address);
    // SAFETY: the program is about to use this byte. A bad address faults here, and not with its granule locked.
    unsafe { (address as *const u8).read_volatile() };
    let checked = fiber::with(caller.as_check(), |active| {
        let (site, orders) = (active.site(), active.fiber.ignores_order.get() == 0);
        active.state.atomic(address, size, site, || {
            let (result, AtomicEffect { reads, writes, order }) = perform();
            let order = MemoryOrder { acquires: order.acquires && orders, releases: order.releases && orders };
            (result, AtomicEffect { reads, writes, order })
        })
    });
    checked.unwrap_or_else(|| perform().0)
}

macro_rules! atomics {
    ($($bits:literal $type:ty, $atomic:ty;)+) => {$(const _: () = {
        fn at(address: u64) -> &'static $atomic {
            // SAFETY: the program has an atomic of this size there, for the length of its call.
            unsafe { <$atomic>::from_ptr(address as *mut $type) }
        }

        #[inline(always)]
        fn update(caller: Caller, address: u64, order: u64, change: impl Fn(&$atomic) -> $type) -> u64 {
            operate(caller, address, $bits / 8, || (change(at(address)), effect(true, true, order))).into()
        }

        /// The old value, and whether it was the one expected.
        #[inline(always)]
        fn exchange_if(caller: Caller, [address, expected, new, success, failure, _]: [u64; 6]) -> (u64, bool) {
            operate(caller, address, $bits / 8, || match at(address).compare_exchange(expected as _, new as _, SeqCst, SeqCst) {
                Ok(old) => ((old.into(), true), effect(true, true, success)),
                Err(old) => ((old.into(), false), effect(true, false, failure)),
            })
        }

        fn exchange_or_tell(caller: Caller, mut arguments: [u64; 6]) -> i32 {
            let place = arguments[1];
            arguments[1] = program::load::<$type>(place).into();
            let (old, is_done) = exchange_if(caller, arguments);
            if !is_done {
                program::store(place, old as $type);
            }
            is_done.into()
        }

        short! {
            ["__tsan_atomic", $bits, "_load"] => |caller, address, order, _| {
                u64::from(operate(caller, address, $bits / 8, || (at(address).load(SeqCst), effect(true, false, order))))
            };
            ["__tsan_atomic", $bits, "_store"] => |caller, address, value, order| {
                let ordering = if order & 0xff == 5 { SeqCst } else { Release };
                operate(caller, address, $bits / 8, || (at(address).store(value as _, ordering), effect(false, true, order)))
            };
            ["__tsan_atomic", $bits, "_exchange"] => |caller, address, value, order| {
                update(caller, address, order, |atomic| atomic.swap(value as _, SeqCst))
            };
        }
        updates!($bits, fetch_add fetch_sub fetch_and fetch_or fetch_xor fetch_nand; update);
        long! {
            ["__tsan_atomic", $bits, "_compare_exchange_val"] => |caller, arguments| exchange_if(caller, arguments).0;
            ["__tsan_atomic", $bits, "_compare_exchange_strong"] => |caller, arguments| exchange_or_tell(caller, arguments);
            ["__tsan_atomic", $bits, "_compare_exchange_weak"] => |caller, arguments| exchange_or_tell(caller, arguments);
        }
    };)+};
}

macro_rules! updates {
    ($bits:literal, $($operation:ident)+; $update:ident) => {$(
        short! {
            ["__tsan_atomic", $bits, "_", stringify!($operation)] => |caller, address, value, order| {
                $update(caller, address, order, |atomic| atomic.$operation(value as _, SeqCst))
            };
        }
    )+};
}

atomics! {
    8 u8, AtomicU8;
    16 u16, AtomicU16;
    32 u32, AtomicU32;
    64 u64, AtomicU64;
}

/// Rust has no atomics of sixteen bytes, so all of those share a lock. `change` gives the new value, if there is one.
/// The place in the program is known only as far as the calling function's own caller.
fn operate_on_pair(entry: *const (), address: u64, change: impl Fn(u128) -> (Option<u128>, AtomicEffect)) -> u128 {
    static PAIRS: Mutex<()> = Mutex::new(());
    operate(Caller { entry: 0, return_address: entry as u64 + 1 }, address, 16, || {
        let _alone = arena::lock(&PAIRS);
        let old = program::load(address);
        let (new, effect) = change(old);
        new.into_iter().for_each(|new| program::store(address, new));
        (old, effect)
    })
}

macro_rules! pair_updates {
    ($($name:literal, $reads:literal, $change:expr;)+) => {$(const _: () = {
        #[unsafe(export_name = symbol!(["__tsan_atomic128_", $name]))]
        extern "C" fn update(address: u64, value: u128, order: u32) -> u128 {
            let change: fn(u128, u128) -> u128 = $change;
            operate_on_pair(update as _, address, |old| (Some(change(old, value)), effect($reads, true, order.into())))
        }
    };)+};
}

pair_updates! {
    "store", false, |_, value| value;
    "exchange", true, |_, value| value;
    "fetch_add", true, u128::wrapping_add;
    "fetch_sub", true, u128::wrapping_sub;
    "fetch_and", true, |old, value| old & value;
    "fetch_or", true, |old, value| old | value;
    "fetch_xor", true, |old, value| old ^ value;
    "fetch_nand", true, |old, value| !(old & value);
}

#[unsafe(export_name = symbol!(__tsan_atomic128_load))]
extern "C" fn load_pair(address: u64, order: u32) -> u128 {
    operate_on_pair(load_pair as _, address, |_| (None, effect(true, false, order.into())))
}

#[unsafe(export_name = symbol!(__tsan_atomic128_compare_exchange_val))]
extern "C" fn exchange_pair_if(address: u64, expected: u128, new: u128, success: u32, failure: u32) -> u128 {
    operate_on_pair(exchange_pair_if as _, address, |old| {
        let is_expected = old == expected;
        (is_expected.then_some(new), effect(true, is_expected, if is_expected { success } else { failure }.into()))
    })
}

macro_rules! pair_exchanges {
    ($($strength:literal)+) => {$(const _: () = {
        #[unsafe(export_name = symbol!(["__tsan_atomic128_compare_exchange_", $strength]))]
        extern "C" fn exchange_or_tell(address: u64, place: u64, new: u128, success: u32, failure: u32) -> i32 {
            let expected = program::load(place);
            let old = exchange_pair_if(address, expected, new, success, failure);
            if old != expected {
                program::store(place, old);
            }
            (old == expected).into()
        }
    };)+};
}
pair_exchanges!("strong" "weak");

short! {
    __tsan_atomic_thread_fence => |caller, number, _, _| {
        fence(SeqCst);
        fiber::with(caller.as_check(), |active| active.state.fence(order(number)))
    };
    // The call itself keeps the compiler from moving accesses across it.
    __tsan_atomic_signal_fence => |_, _, _, _| ();
}
