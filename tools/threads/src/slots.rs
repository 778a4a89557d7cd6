//! What translated code and Rust share: each thread's slots, and the helpers that the one calls in the other.

use vakt_engine::Thread;
use vakt_ir::HelperId;

/// How many runs a thread can have open.
pub const RUNS: usize = 8;

vakt_ir::slots! {
    from vakt_ir::Slots::ALL;
    /// A return with the stack pointer here or higher leaves a function that is being watched.
    pub WATCHED_SP: 8;
    /// The sum of the squares of the return addresses on the stack, which tells one chain of calls from another.
    pub CALLS: 8;
    pub SALT: 8;
    /// How many words the queue has.
    pub QUEUED: 8;
    /// The address of the thread's `errno`, or 0 until the thread has asked for it.
    pub ERRNO: 8;
    TAGS: 5 * 8;
    RUN_ENDS: 8 * RUNS as u16;
}

/// As the high half of a word. It is loaded in the width in which it is stored, or the load would have to wait.
#[inline(always)]
pub fn calls(thread: &mut Thread) -> u64 {
    let sum = thread.slots()[CALLS.into()..].first_chunk().expect("the slot has room");
    u64::from(u32::from_le_bytes(*sum)) << 32
}

/// This many copies of the tag for bytes that the thread has written.
pub fn tag(size: u16) -> u16 {
    TAGS + 8 * size.trailing_zeros() as u16
}

#[inline(always)]
pub fn run_end(index: usize) -> u16 {
    RUN_ENDS + 8 * index as u16
}

pub const ACCESS: HelperId = HelperId(0);
/// For an instruction whose bytes must be worked out.
pub const PIECES: HelperId = HelperId(1);
pub const ENTER: HelperId = HelperId(2);
pub const LEAVE: HelperId = HelperId(3);
pub const ALLOCATOR: HelperId = HelperId(4);
