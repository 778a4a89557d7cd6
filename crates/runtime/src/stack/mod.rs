//! The program's stacks: guard zones that the compiler asks for or leaves behind, and the variables between them.

pub mod capture;
pub mod fake;
mod fibers;
mod jumps;
pub mod variables;

use crate::shadow;

/// The compiler keeps this much free on both sides of an `alloca`, and aligns it so.
const ALLOCA_GUARD: u64 = 32;

macro_rules! shadow_setters {
    ($($digits:literal $byte:literal)+) => {
        export! {$(
            fn ["__asan_set_shadow_", $digits](shadow: u64, len: u64) {
                crate::program::fill(shadow, len, $byte);
            }
        )+}
    };
}

shadow_setters!("00" 0 "01" 1 "02" 2 "03" 3 "04" 4 "05" 5 "06" 6 "07" 7 "f1" 0xf1 "f2" 0xf2 "f3" 0xf3 "f5" 0xf5 "f8" 0xf8);

export! {
    fn __asan_poison_stack_memory(start: u64, size: u64) {
        shadow::forbid(start..start + size, shadow::OUT_OF_SCOPE);
    }

    fn __asan_unpoison_stack_memory(start: u64, size: u64) {
        shadow::allow(start..start + size);
    }

    fn __asan_alloca_poison(start: u64, size: u64) {
        let end = start + size;
        shadow::fill(start - ALLOCA_GUARD..start, shadow::BEFORE_ALLOCA);
        shadow::end_object_at(end);
        shadow::fill(shadow::up(end)..end.next_multiple_of(ALLOCA_GUARD) + ALLOCA_GUARD, shadow::AFTER_ALLOCA);
    }

    fn __asan_allocas_unpoison(low: u64, high: u64) {
        if low != 0 {
            shadow::fill(low..high, 0);
        }
    }
}

/// Whether the address is in this thread's stack, or in a frame that stands for a part of one.
pub fn is_local(address: u64) -> bool {
    fake::frame_at(address).is_some() || crate::thread::current().is_some_and(|it| it.stack().contains(&address))
}
