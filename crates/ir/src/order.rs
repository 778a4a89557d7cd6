//! What an instruction promises to other threads.

use crate::{Block, Code, Op};

/// The order that the instruction itself asks for, in the terms of C11.
///
/// Where the processor orders every move, as x86-64 does, compilers use plain ones to acquire and to release, and
/// those are `Unmarked` too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Order {
    #[default]
    Unmarked,
    Acquire,
    Release,
    AcquireRelease,
    SequentiallyConsistent,
}

impl Order {
    pub fn acquires(self) -> bool {
        !matches!(self, Self::Unmarked | Self::Release)
    }

    pub fn releases(self) -> bool {
        !matches!(self, Self::Unmarked | Self::Acquire)
    }
}

/// The instruction's part in an exclusive pair: a load, and a later store that succeeds only if the place has not been
/// written since. Any other access to memory between the two may make the store fail every time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Exclusive {
    #[default]
    No,
    Load,
    Store,
}

impl Code {
    /// Whether anything is added within an exclusive pair, or the block ends inside one. Tools need not care: the back
    /// end then carries the pair out as a compare-and-swap, instead of copying it.
    pub fn disturbs_exclusive_pair(&self, block: &Block) -> bool {
        let (mut current, mut is_open) = (Exclusive::No, false);
        for op in self.ops() {
            match *op {
                Op::Begin(index) => current = block.instructions[usize::from(index)].exclusive,
                Op::Execute if current != Exclusive::No => is_open = current == Exclusive::Load,
                Op::Execute | Op::Successor(_) => {}
                _ if is_open => return true,
                _ => {}
            }
        }
        is_open
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Describe, Instruction, Place, Version, flow::Flow};

    struct NoFlow;

    impl Describe for NoFlow {
        fn describe(&self, _: usize, _: &mut Flow) {}
    }

    #[test]
    fn only_what_lies_between_the_two_disturbs_a_pair() {
        let instructions = [Exclusive::Load, Exclusive::No, Exclusive::Store, Exclusive::No].map(|part| {
            let mut instruction = Instruction::new(0, 4);
            instruction.exclusive = part;
            instruction
        });
        let block = Block { version: Version::default(), instructions: &instructions, flow: &NoFlow };
        let disturbs = |store_before: usize, length: usize| {
            let mut code = Code::default();
            for index in 0..length {
                code.begin(index);
                if index == store_before {
                    code.store(Place::Slot(0), 8, 0);
                }
                code.execute();
            }
            code.disturbs_exclusive_pair(&block)
        };
        assert_eq!([0, 1, 2, 3].map(|before| disturbs(before, 4)), [false, true, true, false]);
        assert!(disturbs(0, 2));
    }
}
