//! aarch64 Linux, by Arm's procedure call standard.

mod calls;
mod contexts;
mod entries;

pub use calls::SavedCall;
pub(crate) use calls::replay;
pub(crate) use contexts::switch_stack;
pub use contexts::{here, return_address, return_from_signal, stack_pointer};

use core::ops::Range;

/// Compilers build this into every check: the shadow of an address is at `address / 8 + SHADOW_OFFSET`.
pub const SHADOW_OFFSET: u64 = 1 << 36;

/// A thread's static thread-local variables and glibc's record of it, from its `pthread_t` and glibc's two sizes.
pub fn thread_storage(handle: u64, whole_size: u64, record_size: u64) -> Range<u64> {
    handle..handle + record_size + whole_size
}

/// A `double` that is next to a `long double`, which is IEEE 754's binary128.
pub fn long_double(bits: u128) -> f64 {
    const BIAS: i64 = 16383;
    const DOUBLE_BIAS: i64 = 1023;
    let (fraction, head) = (bits << 16, (bits >> 112) as u16);
    let magnitude = match i64::from(head & 0x7fff) {
        0x7fff if fraction != 0 => f64::NAN,
        exponent => {
            let power = f64::from_bits(((exponent - BIAS + DOUBLE_BIAS).clamp(0, 0x7ff) as u64) << 52);
            ((fraction >> 65) as u64 | 1 << 63) as f64 / (1u64 << 63) as f64 * power
        }
    };
    if head >> 15 == 0 { magnitude } else { -magnitude }
}
