//! x86-64 Linux, by the System V ABI.

mod calls;
mod contexts;
mod entries;

pub use calls::SavedCall;
pub(crate) use calls::replay;
pub(crate) use contexts::switch_stack;
pub use contexts::{here, return_address, return_from_signal, stack_pointer};

use core::ops::Range;

/// Compilers build this into every check: the shadow of an address is at `address / 8 + SHADOW_OFFSET`.
pub const SHADOW_OFFSET: u64 = 0x7fff_8000;

/// A thread's static thread-local variables and glibc's record of it, from its `pthread_t` and glibc's two sizes.
pub fn thread_storage(handle: u64, whole_size: u64, record_size: u64) -> Range<u64> {
    handle + record_size - whole_size..handle + record_size
}

/// The nearest `double` to a `long double`.
pub fn long_double(bits: u128) -> f64 {
    const BIAS: i64 = 16383;
    const DOUBLE_BIAS: i64 = 1023;
    let (mantissa, head) = (bits as u64, (bits >> 64) as u16);
    let magnitude = match i64::from(head & 0x7fff) {
        0x7fff if mantissa << 1 != 0 => f64::NAN,
        exponent => {
            let power = f64::from_bits(((exponent - BIAS + DOUBLE_BIAS).clamp(0, 0x7ff) as u64) << 52);
            mantissa as f64 / (1u64 << 63) as f64 * power
        }
    };
    if head >> 15 == 0 { magnitude } else { -magnitude }
}
