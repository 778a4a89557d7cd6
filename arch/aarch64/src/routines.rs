//! The commonest string functions on short operands, which translated code calls without the passage into Rust.
//!
//! One that faults has changed nothing that its function would not change again, so it simply declines.

use crate::registers::{LINK, SPARE, TARGET};
use std::arch::global_asm;

pub(crate) use crate::routine_labels::{declining, entry, holds};

/// Longer operands are left to Rust. A signal waits while its thread is stepped through a routine.
const LONGEST: u64 = 512;
pub(crate) const ARGUMENTS: u32 = 0b111;
pub(crate) const RESULT: u32 = 1;
pub(crate) const SCRATCH: [u8; 5] = [13, 14, SPARE, TARGET, LINK];

global_asm!(include_str!("routines.s"), LONGEST = const LONGEST, PAGE = const vakt_abi::SMALLEST_PAGE);
