//! The frame in which a handler finds the interrupted state.

use crate::context::Registers;
use crate::faults::Trap;
use vakt_abi::SignalState;
use vakt_ir::ProgramMemory;

pub fn start(top: u64) -> Option<u64> {
    unimplemented!()
}

pub fn push(
    registers: &mut Registers,
    memory: &impl ProgramMemory,
    top: u64,
    handler_and_restorer: (u64, Option<u64>),
    cause: (&[u64; 16], Trap),
    state: SignalState,
) -> Option<()> {
    unimplemented!()
}

pub fn pop(registers: &mut Registers, memory: &impl ProgramMemory) -> Option<(u64, SignalState)> {
    unimplemented!()
}
