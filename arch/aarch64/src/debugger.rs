//! The registers as GDB knows them.

use crate::context::Registers;

pub fn description() -> String {
    unimplemented!()
}

pub fn read_all(registers: &Registers) -> Vec<u8> {
    unimplemented!()
}

pub fn write(registers: &mut Registers, number: usize, bytes: &[u8]) -> Option<()> {
    unimplemented!()
}
