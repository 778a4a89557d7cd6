//! What code outside the translator must know about the processor that Vakt is built for.
//!
//! The unwinder, the table of system calls and the `vakt-cc` runtime need such facts, but no decoder and no emitter.
//! So the facts live here, below the back ends, with the same files for each processor.
#![no_std]

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod processor;

pub use processor::*;

/// What a signal's frame holds besides the registers, and what the return from its handler puts back.
#[derive(Clone, Copy)]
pub struct SignalState {
    pub mask: u64,
    /// A `stack_t`.
    pub alternate_stack: [u64; 3],
    /// The program has asked the processor for a trap after each instruction.
    pub is_stepping: bool,
}

/// How a variadic argument is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Also a pointer.
    Integer,
    Double,
    LongDouble,
}

/// Moves `next` past an argument on the stack, and gives that one's address.
#[inline]
fn take_from_stack(next: &mut u64, class: Class) -> u64 {
    let size = if class == Class::LongDouble { 16 } else { 8 };
    let address = next.wrapping_add(size - 1) & !(size - 1);
    *next = address.wrapping_add(size);
    address
}

/// No system call has this number or a higher one. A call that this processor lacks is given one of them.
pub const FIRST_ABSENT_CALL: u32 = 0x8000;

/// The address that a load or a store through this pointer reaches.
#[inline(always)]
pub const fn without_tag(pointer: u64) -> u64 {
    pointer & UNTAGGED_BITS
}
