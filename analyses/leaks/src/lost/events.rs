//! What translated code tells Rust.

use vakt_engine::MACHINE;
use vakt_ir::{Control, Instruction, StackChange};

/// Why translated code calls. The stores come with a word's address and the pointer in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Event {
    /// By unoptimised code, to one of its own variables.
    StoreToVariable,
    /// By unoptimised code, to anywhere.
    PlainStore,
    StoreToOptimisedFrame,
    OptimisedStore,
    OptimisedExchange,
    /// With the number of the access.
    RepeatedStore,
    /// At the entry of a function such as `memset`, with an address and a length.
    LibraryWrite,
    /// At the entry of an allocator's function, with its first argument.
    Free,
    /// A container ends its elements from one address up to another.
    Removal,
    /// For the variables that have no flag.
    EndOfBlock,
    /// With the number of a flagged variable, and the pointer in it.
    EndOfVariable,
    Epilogue,
    /// Optimised code gives up its stack as far as an address. With a [`Release`].
    Release,
    Throw,
    Resume,
    Catch,
    LongJump,
    /// With the value that the stack pointer is about to get.
    StackJump,
}

impl Event {
    pub fn is_in_unoptimised_code(self) -> bool {
        use Event::*;
        matches!(self, StoreToVariable | PlainStore | EndOfBlock | EndOfVariable | Epilogue)
    }

    pub const ALL: [Self; 18] = {
        use Event::*;
        [
            StoreToVariable,
            PlainStore,
            StoreToOptimisedFrame,
            OptimisedStore,
            OptimisedExchange,
            RepeatedStore,
            LibraryWrite,
            Free,
            Removal,
            EndOfBlock,
            EndOfVariable,
            Epilogue,
            Release,
            Throw,
            Resume,
            Catch,
            LongJump,
            StackJump,
        ]
    };
}

/// The instructions that give up a frame and restore registers from its end. The lowest byte is their length. Each
/// further one that is not 0 is one more than a register's cell, from the highest word down.
#[derive(Clone, Copy)]
pub(super) struct Release(pub u64);

impl Release {
    /// Also gives the bytes by which they move the stack pointer, and how many instructions they are.
    pub fn of(instructions: &[Instruction]) -> (Self, i32, usize) {
        let is_from_top = |it: &Instruction| it.accesses().len() == 1 && !matches!(it.stack, StackChange::By(9..));
        let restored = |it: &Instruction| (it.writes & MACHINE.general).indexes().next().filter(|_| is_from_top(it));
        let is_pop =
            |it: &&Instruction| it.control == Control::Next && it.stack == StackChange::By(8) && restored(it).is_some();
        let most = if matches!(instructions[0].stack, StackChange::By(_)) { 6 } else { 0 };
        let run = &instructions[..1 + instructions[1..].iter().take_while(is_pop).take(most).count()];
        let cells = run.iter().filter_map(restored).fold(0, |cells, cell| cells << 8 | (cell as u64 + 1));
        let bytes = run.iter().map(|it| if let StackChange::By(bytes) = it.stack { bytes } else { 0 }).sum();
        (Self(cells << 8 | run.iter().map(|it| u64::from(it.length)).sum::<u64>()), bytes, run.len())
    }

    pub fn length(self) -> u64 {
        self.0 & 0xff
    }

    /// The register that gets the word which lies this many below the highest.
    pub fn cell(self, depth: u64) -> Option<usize> {
        usize::from(*self.0.to_le_bytes().get(depth as usize + 1)?).checked_sub(1)
    }
}
