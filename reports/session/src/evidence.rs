//! What a tool knows when it finds an error: addresses and numbers, with no names yet.
//!
//! A stack is innermost first. Its first address is an exact program counter and the rest are return addresses. The
//! stack of an allocation or a release starts at the entry of `malloc`, `free` or the operator itself.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use vakt_finding::{Address, Family, Finding, Frame, Kind, LeakClass, Object, Op, RequestProblem, Storage, Use};
use vakt_symbols::Registers;

/// One argument of a system call, as suppressions spell it: `write(buf)`.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Parameter<'a> {
    pub syscall: &'a str,
    pub name: &'a str,
}

/// What went wrong. It borrows everything, so making one costs nothing.
#[derive(Clone, Copy, Debug)]
pub enum Problem<'a> {
    /// `kind` is one of the overflows, the uses of what is gone, `NullDereference`, `WildAccess` or `StackOverflow`.
    /// For a range that a system call or a replaced function was given, pass the whole range. `size` 0 is unknown.
    Access { kind: Kind, op: Op, address: u64, size: u64, parameter: Option<Parameter<'a>> },
    /// `address` is that of the first undefined byte, when the value is in memory: a system call's buffer.
    Undefined { used_as: Use, size: u64, address: Option<u64>, parameter: Option<Parameter<'a>> },
    /// `kind` is `DoubleFree`, `BadFree` or `AllocDeallocMismatch`. `size` and `alignment` are the call's own
    /// arguments, if it has them.
    Release { kind: Kind, address: u64, family: Family, size: Option<u64>, alignment: Option<u64> },
    /// `count` is `calloc`'s.
    Request { problem: RequestProblem, function: &'a str, size: u64, count: Option<u64>, alignment: Option<u64> },
    /// `length` is the number of bytes copied.
    Overlap { function: &'a str, destination: u64, source: u64, length: Option<u64> },
    /// For [`Session::fatal`](crate::Session::fatal), when nothing is known but the signal.
    Signal,
    /// Anything else, such as UBSan's checks and thread errors: a finding that lacks only its stacks.
    Described(&'a Finding),
}

impl Problem<'_> {
    /// A load, store or jump by the program's own instruction.
    pub fn access(kind: Kind, op: Op, address: u64, size: u64) -> Self {
        Self::Access { kind, op, address, size, parameter: None }
    }

    /// An undefined value in a register.
    pub fn undefined(used_as: Use, size: u64) -> Self {
        Self::Undefined { used_as, size, address: None, parameter: None }
    }

    /// The address that the problem is about, if it has one.
    pub fn address(&self) -> Option<u64> {
        match *self {
            Self::Access { address, .. } | Self::Release { address, .. } => Some(address),
            Self::Undefined { address, .. } => address,
            Self::Described(finding) => Some(finding.access.as_ref()?.address?.0),
            Self::Request { .. } | Self::Overlap { .. } | Self::Signal => None,
        }
    }

    /// Hashes what stays the same when the error repeats.
    pub(crate) fn hash_identity(&self, state: &mut impl Hasher) {
        std::mem::discriminant(self).hash(state);
        match *self {
            Self::Access { kind, op, parameter, .. } => (kind, op, parameter).hash(state),
            Self::Undefined { used_as, parameter, .. } => (used_as, parameter).hash(state),
            Self::Release { kind, family, .. } => (kind, family).hash(state),
            Self::Request { problem, .. } => problem.hash(state),
            Self::Overlap { function, .. } => function.hash(state),
            Self::Signal => {}
            Self::Described(finding) => {
                (finding.kind, &finding.check, finding.other.first().and_then(|it| Some(it.address?.0))).hash(state);
            }
        }
    }
}

/// The heap block that an address lies in or beside.
#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    pub start: u64,
    pub size: u64,
    pub family: Family,
    /// The alignment that the program named, if any.
    pub alignment: Option<u64>,
    pub allocated: &'a [u64],
    /// `None` while the block is live.
    pub freed: Option<&'a [u64]>,
    /// Thread numbers, or 0 if not known.
    pub allocated_by: u32,
    pub freed_by: u32,
}

impl<'a> Block<'a> {
    /// A live block.
    pub fn new(start: u64, size: u64, family: Family, allocated: &'a [u64]) -> Self {
        Self { start, size, family, alignment: None, allocated, freed: None, allocated_by: 0, freed_by: 0 }
    }
}

pub(crate) fn heap_object(block: &Block, address: Option<u64>) -> Object {
    Object {
        storage: Some(Storage::Heap),
        size: Some(block.size),
        offset: address.map(|address| address.wrapping_sub(block.start) as i64),
        address: Some(Address(block.start)),
        freed: block.freed.is_some(),
        ..Object::default()
    }
}

/// Where an undefined value was created.
#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    /// `size` is the block's, and `offset` that of the undefined bytes in it.
    Heap {
        allocated: &'a [u64],
        size: Option<u64>,
        offset: Option<u64>,
    },
    /// `pc` is any instruction of the function whose frame held `address`. `cfa` is that frame's canonical frame
    /// address, which lets the variable be named after the function has returned.
    Stack {
        pc: u64,
        address: Option<u64>,
        cfa: Option<u64>,
    },
    ClientRequest {
        stack: &'a [u64],
    },
}

/// The thread as it stood at the stack's first address. It gives a report its variables and types.
#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub pc: u64,
    pub registers: Registers,
    /// Fills the buffer from the program's memory, or says that it cannot. It must not fault.
    pub read: &'a dyn Fn(u64, &mut [u8]) -> bool,
}

/// What a tool that tracks definedness knows of all memory. It lets a report name the value that is undefined.
pub trait Definedness {
    /// The first byte in the range that has an undefined bit.
    fn first_undefined(&self, range: Range<u64>) -> Option<u64>;

    /// The live heap block that holds this address.
    fn block_at(&self, address: u64) -> Option<Block<'_>>;
}

/// Build it as `Evidence { block, ..Evidence::new(problem, stack) }`.
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub problem: Problem<'a>,
    pub stack: &'a [u64],
    /// The main thread is 1.
    pub thread: u32,
    pub block: Option<Block<'a>>,
    /// A local or global variable, when the tool knows which one was meant. Its `address`, `size` and `offset` are
    /// enough: the name, the type and the declaration come from debug information.
    pub object: Option<&'a Object>,
    /// The call of the destructor that has ended `object`.
    pub destroyed: &'a [u64],
    pub origin: Option<Origin<'a>>,
    /// The other side of a race or of a lock order.
    pub other: &'a [u64],
    /// The stacks of a described finding's `related`, in their order.
    pub related: &'a [&'a [u64]],
    /// A sentence with the name that the program gave to the memory, and where it did so.
    pub named: Option<(&'a str, &'a [u64])>,
    pub machine: Option<Machine<'a>>,
    pub definedness: Option<&'a dyn Definedness>,
}

impl<'a> Evidence<'a> {
    pub fn new(problem: Problem<'a>, stack: &'a [u64]) -> Self {
        Self {
            problem,
            stack,
            thread: 1,
            block: None,
            object: None,
            destroyed: &[],
            origin: None,
            other: &[],
            related: &[],
            named: None,
            machine: None,
            definedness: None,
        }
    }
}

/// The signal that is ending the program, from its `siginfo`.
#[derive(Clone, Copy, Debug)]
pub struct FatalSignal {
    pub number: i32,
    pub code: i32,
    /// `si_addr`; it is ignored unless the signal is a fault.
    pub address: u64,
}

/// The blocks of one class that were allocated at one stack.
#[derive(Clone, Copy, Debug)]
pub struct LeakRecord<'a> {
    pub class: LeakClass,
    pub bytes: u64,
    pub blocks: u64,
    /// What is lost only through these blocks.
    pub indirect_bytes: u64,
    pub stack: &'a [u64],
    /// For indirect leaks, the allocation stack of the lost block that leads to them. May be empty.
    pub owner: &'a [u64],
    pub history: Option<&'a LeakHistory>,
}

/// What is known of how a record's blocks came to leak.
#[derive(Clone, Debug, Default)]
pub struct LeakHistory {
    /// The deaths of pointers were followed, whether or not that found anything.
    pub was_tracked: bool,
    /// Those with most blocks first.
    pub losses: Vec<LossSite>,
    /// See [`Leak::cycle`](vakt_finding::Leak::cycle).
    pub cycle: Vec<String>,
}

/// Where the last pointers to some blocks died.
#[derive(Clone, Debug)]
pub struct LossSite {
    pub how: vakt_finding::Losing,
    pub variable: Option<String>,
    pub blocks: u64,
    pub stack: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct HeapUsage {
    pub allocations: u64,
    pub frees: u64,
    pub bytes_allocated: u64,
    pub bytes_in_use: u64,
    pub blocks_in_use: u64,
}

/// What the debug information says of a place, as a finding holds it.
pub fn named_frame(found: vakt_symbols::Frame) -> Frame {
    let vakt_symbols::Frame { function, linkage_name, declared_name, file, line, column, inlined, .. } = found;
    let linkage_name = linkage_name.filter(|name| Some(name) != function.as_ref());
    Frame { function, linkage_name, declared_name, file, line, column, inlined, ..Frame::default() }
}
