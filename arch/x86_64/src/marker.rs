//! The sequences with which a program speaks to its checker. Run natively, they change nothing.

use crate::registers::{RAX, RDX, general};

/// Four rotations of `rdi` that add up to nothing, then `xchg` of a register with itself, but for its last byte.
const OPENING: [u8; 18] =
    [0x48, 0xc1, 0xc7, 0x03, 0x48, 0xc1, 0xc7, 0x0d, 0x48, 0xc1, 0xc7, 0x3d, 0x48, 0xc1, 0xc7, 0x33, 0x48, 0x87];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    /// `rax` points at a request and five arguments.
    Request,
    /// A wrapper asks which function it stands for.
    FetchOriginal,
    /// A call to the address in `rax` that no wrapper catches.
    CallOriginal,
}

impl Marker {
    pub const LENGTH: usize = OPENING.len() + 1;
    /// The register that points at a request.
    pub const OPERAND: u16 = general(RAX);
    /// The register that takes the answer to a request.
    pub const ANSWER: u16 = general(RDX);
    /// The register that takes the original function's address, and the one through which that is called.
    pub const ORIGINAL: u16 = general(RAX);
    pub const CALLEE: u16 = general(RAX);

    pub fn at_start_of(bytes: &[u8]) -> Option<Self> {
        match bytes.strip_prefix(&OPENING)?.first()? {
            0xdb => Some(Self::Request),
            0xc9 => Some(Self::FetchOriginal),
            0xd2 => Some(Self::CallOriginal),
            _ => None,
        }
    }

    /// The register that takes the answer.
    pub fn answer(self) -> Option<u8> {
        match self {
            Self::Request => Some(RDX),
            Self::FetchOriginal => Some(RAX),
            Self::CallOriginal => None,
        }
    }
}
