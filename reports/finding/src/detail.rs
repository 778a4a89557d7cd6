//! The parts of a finding that only some kinds have.

use crate::{Address, Frame};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Op {
    Read,
    Write,
    /// A jump, call or return to the address.
    Execute,
}

impl Op {
    /// The name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Execute => "execute",
        }
    }
}

record! {
    pub struct Access {
        pub op: Option<Op>,
        pub size: Option<u64>,
        pub address: Option<Address>,
        /// The type of what was read or written.
        #[serde(rename = "type")]
        pub type_name: Option<String>,
        pub atomic: bool,
    }
}

impl Access {
    pub fn new(op: Op, size: u64) -> Self {
        Self { op: Some(op), size: Some(size), ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LeakClass {
    /// No pointer to the block is left.
    #[default]
    Definite,
    /// Only lost blocks point to it.
    Indirect,
    /// Only pointers into its middle are left.
    Possible,
    /// Never freed, but still pointed to.
    Reachable,
}

impl LeakClass {
    pub const ALL: [Self; 4] = [Self::Definite, Self::Indirect, Self::Possible, Self::Reachable];

    /// The name in JSON, in options and in suppressions.
    pub fn name(self) -> &'static str {
        match self {
            Self::Definite => "definite",
            Self::Indirect => "indirect",
            Self::Possible => "possible",
            Self::Reachable => "reachable",
        }
    }
}

record! {
    pub struct Leak {
        #[always] pub class: LeakClass,
        ;
        /// Leaves out the blocks that are lost only through these.
        pub bytes: Option<u64>,
        pub blocks: Option<u64>,
        /// What is lost only through these blocks.
        pub indirect_bytes: Option<u64>,
        pub indirect_blocks: Option<u64>,
        /// For an indirect leak, where the lost block that leads to these was allocated.
        pub owner: Vec<Frame>,
        /// For a definite leak, the largest groups of blocks that are lost only through these.
        pub owned: Vec<Owned>,
        /// What happened at [`Finding::lost`](crate::Finding::lost). Present if that was looked for.
        pub loss: Option<Loss>,
        /// The members through which the blocks point to each other in a ring, in order.
        pub cycle: Vec<String>,
    }
}

/// What became of the last pointer to a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Losing {
    Overwritten,
    /// It lay in a block that was freed.
    OwnerFreed,
    /// It was an element that its container let go of.
    Removed,
    Return,
    /// A statement left the block of its variable.
    ScopeExit,
    /// The block of its variable ran to its end. The place is the variable's declaration.
    ScopeEnd,
    Exception,
    LongJump,
    /// It was a call's result or in a temporary, and was stored in no variable.
    NotKept,
}

record! {
    pub struct Loss {
        pub how: Option<Losing>,
        /// The local variable that held the pointer.
        pub variable: Option<String>,
        /// How many of the leak's blocks were lost so.
        pub blocks: Option<u64>,
    }
}

record! {
    pub struct Owned {
        #[always] pub bytes: u64,
        #[always] pub blocks: u64,
        ;
        pub stack: Vec<Frame>,
    }
}

/// What an undefined value did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Use {
    Branch,
    Address,
    /// It is itself an argument of `Finding::syscall`.
    SyscallArgument,
    /// It lies in memory that an argument of `Finding::syscall` points to.
    SyscallBuffer,
    /// The program asked for the check.
    ClientCheck,
}

/// How an undefined value came to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Creation {
    Heap,
    Stack,
    ClientRequest,
}

record! {
    pub struct Undefined {
        #[serde(rename = "use")]
        pub used_as: Option<Use>,
        /// The value's size in bytes.
        pub size: Option<u64>,
        /// What `Finding::origin` is the stack of.
        pub created: Option<Creation>,
        /// The expression that held the value where it was used: `job->priority`. It may have been copied there.
        pub holder: Option<String>,
        /// Of the first undefined byte in a buffer.
        pub address: Option<Address>,
    }
}

record! {
    pub struct Syscall {
        #[always] pub name: String,
        ;
        pub parameter: Option<String>,
    }
}

/// Functions that allocate and release together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    Malloc,
    New,
    NewArray,
    /// The program's own allocator, made known by client requests.
    Custom,
}

record! {
    /// A call that gave memory back, wrongly.
    pub struct Release {
        pub allocated_with: Option<Family>,
        pub released_with: Option<Family>,
        pub address: Option<Address>,
        /// The size that the call claimed, when the block's is another.
        pub size: Option<u64>,
        /// The alignment that the call claimed, when the block's is another.
        pub alignment: Option<u64>,
        pub allocated_alignment: Option<u64>,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RequestProblem {
    /// Larger than any block can be; often a negative number.
    TooLarge,
    /// `count` times `size` does not fit in a word.
    Overflow,
    /// Not a power of two, or too small for the function.
    BadAlignment,
    SizeNotMultipleOfAlignment,
    /// Zero bytes, from a function for which C libraries disagree on what that does.
    ZeroSize,
}

record! {
    /// An allocation that cannot be made.
    pub struct Request {
        pub problem: Option<RequestProblem>,
        pub function: Option<String>,
        /// The name of the argument at fault.
        pub parameter: Option<String>,
        pub size: Option<u64>,
        /// `calloc`'s number of elements.
        pub count: Option<u64>,
        pub alignment: Option<u64>,
    }
}

record! {
    pub struct Overlap {
        pub function: Option<String>,
        pub destination: Option<Address>,
        pub source: Option<Address>,
        pub destination_size: Option<u64>,
        pub source_size: Option<u64>,
    }
}

record! {
    /// The values in one of UBSan's checks, as the source would write them. `left` alone is an index, a loaded or
    /// converted value, or the operand of a unary operator.
    pub struct Operands {
        pub left: Option<String>,
        pub operator: Option<String>,
        pub right: Option<String>,
        /// The type that the operation was done in, or that was expected.
        #[serde(rename = "type")]
        pub type_name: Option<String>,
        /// The type that the value or object really has.
        pub actual_type: Option<String>,
        pub alignment: Option<u64>,
    }
}

record! {
    pub struct Signal {
        #[always]
        /// `SIGSEGV`.
        pub name: String,
        ;
        pub number: Option<i32>,
        /// The `si_code`'s name: `SEGV_MAPERR`, `SEGV_ACCERR`, `FPE_INTDIV`, `SI_USER`.
        pub code: Option<String>,
        pub address: Option<Address>,
    }
}

record! {
    pub struct Thread {
        /// As the finder counts: Vakt and Valgrind call the main thread 1, the sanitizers 0.
        pub id: Option<u64>,
        pub name: Option<String>,
        pub main: bool,
        /// The locks that it held, by name or address.
        pub locks: Vec<String>,
        pub created: Vec<Frame>,
    }
}

record! {
    pub struct Related {
        #[always]
        /// Reads as a label on the source line: `lock B taken here, while holding A`.
        pub label: String,
        ;
        pub stack: Vec<Frame>,
    }
}

record! {
    pub struct Variable {
        #[always] pub name: String,
        #[always]
        /// As the source would write it. A pointer's is hexadecimal, so a null one is `0x0`.
        pub value: String,
        ;
        #[serde(rename = "type")]
        pub type_name: Option<String>,
        pub parameter: bool,
    }
}
