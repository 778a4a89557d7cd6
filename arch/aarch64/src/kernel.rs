//! What only this processor has of the kernel.

use crate::context::Registers;
use vakt_ir::ProgramMemory;

pub fn answer(
    number: i64,
    args: [u64; 6],
    registers: &mut Registers,
    memory: &impl ProgramMemory,
) -> Option<Result<(), i32>> {
    unimplemented!()
}

pub fn locate_table(table: u64) -> Result<(), &'static str> {
    unimplemented!()
}

pub fn hardware_capabilities() -> u64 {
    unimplemented!()
}
