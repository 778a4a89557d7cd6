//! The commonest string functions on short operands, which translated code calls without the passage into Rust.
//!
//! They run on the program's own stack, as its C library's would. One that faults has changed nothing that its
//! function would not change again, so it simply declines.

use crate::lookup::SHADOW_BIAS;
use crate::registers::{R8, R9, RCX, RDI, RDX, RSI};
use std::arch::global_asm;

pub(crate) use crate::routine_labels::{declining, entry, holds};

/// Longer operands are left to Rust. A signal waits while its thread is stepped through a routine.
const LONGEST: u64 = 512;
pub(crate) const ARGUMENTS: u16 = 1 << RDI | 1 << RSI | 1 << RDX;
pub(crate) const SCRATCH: [u8; 3] = [RCX, R8, R9];

global_asm!(include_str!("routines.s"), BIAS = const SHADOW_BIAS, LONGEST = const LONGEST);
