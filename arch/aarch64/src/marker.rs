//! The sequences with which a program speaks to its checker. Run natively, they change nothing.

use crate::registers::general;

/// Rotations of x12 by 3, 13, 51 and 61, which add up to nothing. An `orr` of a register with itself follows.
const OPENING: [[u8; 4]; 4] = [rotation(3), rotation(13), rotation(51), rotation(61)];

const fn rotation(count: u32) -> [u8; 4] {
    (0x93cc_018c | count << 10).to_le_bytes()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    /// The operand points at a request and five arguments.
    Request,
    /// A wrapper asks which function it stands for.
    FetchOriginal,
    /// A call that no wrapper catches.
    CallOriginal,
}

impl Marker {
    pub const LENGTH: usize = 20;
    /// The register that points at a request.
    pub const OPERAND: u16 = general(4);
    /// The register that takes the answer to a request.
    pub const ANSWER: u16 = general(3);
    /// The register that takes the original function's address, and the one through which that is called.
    pub const ORIGINAL: u16 = general(3);
    pub const CALLEE: u16 = general(8);

    pub fn at_start_of(bytes: &[u8]) -> Option<Self> {
        match u32::from_le_bytes(*bytes.strip_prefix(OPENING.as_flattened())?.first_chunk()?) {
            0xaa0a_014a => Some(Self::Request),
            0xaa0b_016b => Some(Self::FetchOriginal),
            0xaa0c_018c => Some(Self::CallOriginal),
            _ => None,
        }
    }
}
