//! The calling convention.

use crate::context::Registers;
use std::ops::Range;
use vakt_ir::ProgramMemory;

impl Registers {
    pub fn call(&mut self, memory: &impl ProgramMemory, function: u64, return_to: u64) -> Option<Range<u64>> {
        unimplemented!()
    }

    pub fn inject_call(&mut self, memory: &impl ProgramMemory, function: u64, return_to: u64) -> Option<Range<u64>> {
        unimplemented!()
    }
}

pub fn detour(
    memory: &impl ProgramMemory,
    sp: u64,
    targets: [u64; 2],
    set: impl FnMut(u16, u64),
) -> Option<Range<u64>> {
    unimplemented!()
}

#[derive(Clone, Copy)]
pub struct VariableArguments;

impl VariableArguments {
    pub fn read(memory: &impl ProgramMemory, list: u64) -> Self {
        unimplemented!()
    }

    pub fn next_address(&mut self, is_float: bool) -> u64 {
        unimplemented!()
    }
}
