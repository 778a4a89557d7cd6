//! The sequences with which a program speaks to its checker.

use crate::registers::general;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Marker {
    Request,
    FetchOriginal,
    CallOriginal,
}

impl Marker {
    pub const LENGTH: usize = 20;
    pub const OPERAND: u16 = general(4);
    pub const ANSWER: u16 = general(3);

    pub fn at_start_of(bytes: &[u8]) -> Option<Self> {
        unimplemented!()
    }
}
