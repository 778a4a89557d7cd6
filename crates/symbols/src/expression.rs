//! Evaluates DWARF expressions against a frame.

use gimli::{DebugAddrIndex, Encoding, EvaluationResult, Expression, Location, Piece, Value};

use crate::CallFrame;
use crate::dwarf::Reader;

/// Stops an expression that loops.
const MAX_OPERATIONS: u32 = 1000;

/// Fetches eight bytes of the program's memory, or refuses.
pub(crate) type Memory<'a> = &'a mut dyn FnMut(u64) -> Option<u64>;

/// What an expression may ask for.
pub(crate) struct Environment<'a> {
    pub frame: &'a CallFrame,
    pub read: Memory<'a>,
    pub frame_base: Option<u64>,
    pub bias: u64,
    /// Looks in the unit's table of addresses.
    pub indexed_address: Option<Box<dyn Fn(DebugAddrIndex) -> Option<u64> + 'a>>,
}

impl<'a> Environment<'a> {
    pub fn of(frame: &'a CallFrame, read: Memory<'a>) -> Self {
        Self { frame, read, frame_base: None, bias: 0, indexed_address: None }
    }

    /// The number that the expression computes, from a stack that holds `initial`.
    pub fn value(&mut self, expression: Expression<Reader>, encoding: Encoding, initial: Option<u64>) -> Option<u64> {
        match self.pieces(expression, encoding, initial)?.first()?.location {
            Location::Address { address } => Some(address),
            Location::Register { register } => self.frame.registers.get(register),
            Location::Value { value } => value.to_u64(u64::MAX).ok(),
            _ => None,
        }
    }

    pub fn pieces<'data>(
        &mut self,
        expression: Expression<Reader<'data>>,
        encoding: Encoding,
        initial: Option<u64>,
    ) -> Option<Vec<Piece<Reader<'data>>>> {
        let mut evaluation = expression.evaluation(encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(value) = initial {
            evaluation.set_initial_value(value);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => return Some(evaluation.result()),
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    let value = (self.read)(address)? & (u64::MAX >> (64 - 8 * size));
                    evaluation.resume_with_memory(Value::Generic(value))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.frame.register(register)?))
                }
                EvaluationResult::RequiresCallFrameCfa => evaluation.resume_with_call_frame_cfa(self.frame.cfa?),
                EvaluationResult::RequiresFrameBase => evaluation.resume_with_frame_base(self.frame_base?),
                EvaluationResult::RequiresRelocatedAddress(offset) => {
                    evaluation.resume_with_relocated_address(offset.wrapping_add(self.bias))
                }
                EvaluationResult::RequiresIndexedAddress { index, relocate: true } => {
                    let offset = self.indexed_address.as_ref()?(index)?;
                    evaluation.resume_with_indexed_address(offset.wrapping_add(self.bias))
                }
                _ => return None,
            };
        }
    }
}
