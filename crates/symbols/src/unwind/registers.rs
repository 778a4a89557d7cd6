//! A frame's registers, by DWARF's numbers.

use gimli::Register;
use vakt_abi::frames::{self, MACHINE_ORDER, REGISTERS as COUNT};

pub(crate) const SP: Register = Register(frames::SP);
pub(crate) const FP: Register = Register(frames::FP);
pub(crate) const RETURN_ADDRESS: Register = Register(frames::RETURN_ADDRESS);

/// The general registers, each known or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    values: [u64; COUNT],
    known: u32,
}

impl Registers {
    pub fn from_sp_fp(sp: u64, fp: u64) -> Self {
        let mut registers = Self::default();
        registers.set(SP, Some(sp));
        registers.set(FP, Some(fp));
        registers
    }

    /// From values in the order of the instruction encoding.
    pub fn from_machine_order(values: [u64; COUNT]) -> Self {
        Self::from_dwarf_order(MACHINE_ORDER.map(|index| values[index]))
    }

    pub fn from_dwarf_order(values: [u64; COUNT]) -> Self {
        Self { values, known: u32::MAX >> (32 - COUNT) }
    }

    pub fn sp(&self) -> Option<u64> {
        self.get(SP)
    }

    pub fn fp(&self) -> Option<u64> {
        self.get(FP)
    }

    pub fn link(&self) -> Option<u64> {
        self.get(Register(frames::LINK_REGISTER?))
    }

    /// The values that are known.
    pub fn values(&self) -> impl Iterator<Item = u64> {
        Self::all().filter_map(|register| self.get(register))
    }

    pub(crate) fn all() -> impl Iterator<Item = Register> {
        (0..COUNT as u16).map(Register)
    }

    pub(crate) fn get(&self, register: Register) -> Option<u64> {
        self.values.get(usize::from(register.0)).copied().filter(|_| self.known & (1 << register.0) != 0)
    }

    pub(crate) fn set(&mut self, register: Register, value: Option<u64>) {
        self.values[usize::from(register.0)] = value.unwrap_or(0);
        self.known = self.known & !(1 << register.0) | u32::from(value.is_some()) << register.0;
    }
}
