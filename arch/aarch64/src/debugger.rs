//! The registers as GDB knows them.

use crate::context::Registers;

/// From the thread pointer to the word that points to the thread's vector of thread-local blocks.
pub const THREAD_VECTOR_OFFSET: u64 = 0;

pub fn description() -> String {
    unimplemented!()
}

pub fn read_all(registers: &Registers) -> Vec<u8> {
    unimplemented!()
}

pub fn write(registers: &mut Registers, number: usize, bytes: &[u8]) -> Option<()> {
    unimplemented!()
}
