//! Recognises the instruction sequences with which GCC and Clang keep a frame, and make room on the stack.
//!
//! No register here points to a fixed place in every frame, and an address takes several instructions to form. So a
//! function is restated as if its frame pointer held the caller's stack pointer, and as if constants had any width.

mod canary;
mod restate;
mod rooms;
mod switches;

pub use switches::labels_in_formed_tables;

use crate::registers::{FP, LARGE_RESULT, SP, general};
use crate::word::Word;
use vakt_abi::prologue::Prologue;
use vakt_ir::flow::Flow;
use vakt_ir::idiom::FrameIdioms;
use vakt_ir::{Instruction, StackChange};

/// The register in which a function returns the second half of a pair.
pub const SECOND_RESULT: u16 = general(1);
/// The registers besides its arguments in which a function may be passed a pointer.
pub const HIDDEN_ARGUMENTS: &[u16] = &[LARGE_RESULT];
/// How far a prologue lowers the stack pointer before it copies that to the frame pointer.
pub const SAVED_FRAME_POINTER: i32 = 0;

/// The canary is a global here, which no one instruction shows to be it.
pub fn reads_canary(_instruction: &Instruction) -> bool {
    false
}

/// No thread has a canary of its own.
pub fn canary_of(_thread_pointer: u64) -> u64 {
    0
}

/// `code` is a whole function, which `bytes` begin with.
pub fn of_frame(code: &mut [(Instruction, Flow)], bytes: &[u8]) -> FrameIdioms {
    let start = code.first().map_or(0, |first| first.0.pc);
    let word_at = |pc: u64| bytes.get((pc - start) as usize..).and_then(Word::at_start_of).unwrap_or(Word(0));
    let words = Vec::from_iter(code.iter().map(|it| word_at(it.0.pc)));
    let mut prologue = Prologue::of(bytes).unwrap_or_default();
    // `add sp, sp, x12`
    let releases =
        |at: usize| matches!(code[at].0.stack, StackChange::By(1..)) || words[at].matches(0xffe0_ffff, 0x8b20_63ff);
    let moves = Vec::from_iter((prologue.length..code.len()).filter(|&at| code[at].0.stack != StackChange::None));
    prologue.stack = prologue.stack.filter(|_| moves.iter().all(|&at| releases(at)));
    // Each epilogue's first move. One that restores the frame pointer is seen by that.
    let is_first = |at: &&usize| !moves.iter().any(|earlier| (1..=2).contains(&at.wrapping_sub(*earlier)));
    let ends = moves.iter().filter(|_| prologue.frame.is_none()).filter(is_first).map(|&at| code[at].0.pc).collect();
    let (register, depth) = prologue.frame.map_or((SP, prologue.stack.unwrap_or(0)), |depth| (FP, depth));
    let rooms = rooms::find(&words).into_iter().map(|(at, step)| (code[at].0.pc, step)).collect();
    restate::function(code, &words, &prologue);
    let (canary, bookkeeping) = canary::find(code, &words).unzip();
    FrameIdioms {
        // With nothing saved on top, an overrun meets the caller's frame.
        linkage: -(prologue.saved_on_top as i64)..16,
        canary,
        bookkeeping: bookkeeping.unwrap_or_default(),
        rooms,
        base: Some((general(register), depth as i32)),
        ends,
        prologue: prologue.length,
    }
}
