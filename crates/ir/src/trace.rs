//! Hot code is translated a second time, as a *trace*: the blocks along its usual way, one after another.
//!
//! Each block is instrumented just as it was the first time, and cut off where the usual way leaves it. Whatever goes
//! another way leaves the trace for the ordinary translation of its target, so a wrong guess costs only time.

use crate::{Block, Op};

/// Where a trace follows a branch, jump, call or return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    /// Of the instruction in its block. The leg's operations end with its [`Op::Execute`].
    pub index: usize,
    pub target: u64,
    /// It is a return that can go nowhere else, so nothing need be compared.
    pub is_certain: bool,
}

/// A branch, jump, call or return that seldom leaves the trace, or never. What leaving takes is put on a rare path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SideExit {
    /// Of the instruction in its block.
    pub index: usize,
    /// A slot, and what to add to its word on the way out. A tool can thus count ahead, and correct the count here.
    pub correction: Option<(u16, i32)>,
}

/// One block of a trace, which a tool may [improve](Leg::ops) now that it knows what comes before and after.
pub struct Leg<'a> {
    pub block: Block<'a>,
    pub ops: &'a mut Vec<Op>,
    pub side_exits: &'a mut [SideExit],
    /// Other code comes in here too, so nothing that earlier legs have found out holds any longer.
    pub is_entry: bool,
}
