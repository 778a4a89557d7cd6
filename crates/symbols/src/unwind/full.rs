//! Unwinding that recovers every register it can, without a cache.

use gimli::{CfaRule, Register, RegisterRule, UnwindExpression};
use vakt_abi::frames::{
    ABOVE_FRAME_POINTER, CALLEE_SAVED, LINK_REGISTER, SIGNAL_CONTEXT, SIGNAL_CONTEXT_PC, without_signature,
};
use vakt_abi::instructions::{LONGEST_CALL, ends_with_call};

use super::LOWEST_CODE;
use super::cfi::{self, Description, Row};
use super::registers::{FP, RETURN_ADDRESS, Registers, SP};
use crate::Modules;
use crate::expression::{Environment, Memory};

/// A frame pointer further than this above the stack pointer is some other value.
const MAX_GUESSED_FRAME: u64 = 16 << 20;

/// A function's activation on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallFrame {
    pub pc: u64,
    /// `pc` follows a call. Otherwise it is the instruction at which the thread stopped.
    pub is_return_address: bool,
    pub registers: Registers,
    /// The canonical frame address: the caller's stack pointer before its call.
    pub cfa: Option<u64>,
}

impl CallFrame {
    /// A frame of which only the instruction is known.
    pub fn at(code_address: u64) -> Self {
        Self { pc: code_address, is_return_address: false, registers: Registers::default(), cfa: None }
    }

    /// A frame that has a frame pointer, of which the instruction and the canonical frame address are known.
    pub fn with_frame_pointer(code_address: u64, cfa: u64) -> Self {
        let registers = Registers::from_sp_fp(0, cfa.wrapping_sub(ABOVE_FRAME_POINTER));
        Self { cfa: Some(cfa), registers, ..Self::at(code_address) }
    }

    /// An address within the instruction that the frame is executing.
    pub fn code_address(&self) -> u64 {
        self.pc.wrapping_sub(u64::from(self.is_return_address))
    }

    /// The column of the return address doubles as the program counter, which linker stubs refer to.
    pub(crate) fn register(&self, register: Register) -> Option<u64> {
        if register == RETURN_ADDRESS && LINK_REGISTER.is_none() { Some(self.pc) } else { self.registers.get(register) }
    }

    /// The stack that the frame takes up, without the red zone below it.
    pub fn extent(&self) -> Option<std::ops::Range<u64>> {
        Some(self.registers.sp()?..self.cfa?)
    }
}

impl Modules {
    /// Up to `limit` frames with their registers, innermost first. `read` fetches eight bytes, or refuses.
    ///
    /// This takes about a microsecond a frame; use an [`Unwinder`](crate::Unwinder) where addresses are enough.
    pub fn call_frames(
        &self,
        pc: u64,
        registers: Registers,
        mut read: impl FnMut(u64) -> Option<u64>,
        limit: usize,
    ) -> Vec<CallFrame> {
        let mut frames = Vec::new();
        let mut next = Some(CallFrame { pc, is_return_address: false, registers, cfa: None });
        while let Some(mut frame) = next.filter(|_| frames.len() < limit) {
            next = step(self, &mut frame, &mut read);
            frames.push(frame);
        }
        frames
    }
}

/// Fills in the frame's CFA, and returns its caller.
pub(super) fn step(modules: &Modules, frame: &mut CallFrame, read: Memory) -> Option<CallFrame> {
    let module = modules.find(frame.code_address()).filter(|module| module.is_loaded());
    let caller = match module.as_ref().map(|module| cfi::describe(module, frame.code_address())) {
        Some(Description::Row(row)) => by_row(&row, frame, read),
        Some(Description::SignalReturn) => {
            // No call precedes the code that a handler returns to.
            frame.is_return_address = false;
            interrupted(frame.registers.sp()?, read)
        }
        Some(Description::Missing) | None => guess(modules, frame, read),
    }?;
    // A handler may run on another stack, and a signal may come from a jump to anywhere.
    let is_plausible = caller.pc >= LOWEST_CODE && caller.registers.sp()? >= frame.registers.sp()?;
    (is_plausible || !caller.is_return_address)
        .then_some(caller)
        .filter(|caller| (caller.pc, caller.registers.sp()) != (frame.pc, frame.registers.sp()))
}

fn by_row(row: &Row, frame: &mut CallFrame, read: Memory) -> Option<CallFrame> {
    let evaluate = |frame: &CallFrame, at: &UnwindExpression<usize>, read: Memory| {
        Environment::of(frame, read).value(row.expression(at), row.encoding, frame.cfa)
    };
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => frame.registers.get(*register)?.wrapping_add_signed(*offset),
        CfaRule::Expression(at) => evaluate(frame, at, read)?,
    };
    frame.cfa = Some(cfa);
    let mut recover = |register: Register| match row.rule(register) {
        None if register == SP => Some(cfa),
        None => frame
            .registers
            .get(register)
            .filter(|_| CALLEE_SAVED.contains(&register.0) || LINK_REGISTER == Some(register.0)),
        Some(RegisterRule::SameValue) => frame.registers.get(register),
        Some(RegisterRule::Offset(offset)) => read(cfa.wrapping_add_signed(offset)),
        Some(RegisterRule::ValOffset(offset)) => Some(cfa.wrapping_add_signed(offset)),
        Some(RegisterRule::Register(other)) => frame.registers.get(other),
        Some(RegisterRule::Expression(at)) => evaluate(frame, &at, read).and_then(&mut *read),
        Some(RegisterRule::ValExpression(at)) => evaluate(frame, &at, read),
        Some(RegisterRule::Constant(value)) => Some(value),
        Some(RegisterRule::Undefined | RegisterRule::Architectural) => None,
    };
    let pc = without_signature(recover(RETURN_ADDRESS)?);
    let mut registers = Registers::default();
    Registers::all().for_each(|register| registers.set(register, recover(register)));
    Some(CallFrame { pc, is_return_address: !row.is_signal_frame, registers, cfa: None })
}

fn interrupted(context: u64, read: Memory) -> Option<CallFrame> {
    let mut registers = Registers::default();
    for (register, offset) in Registers::all().zip(SIGNAL_CONTEXT) {
        registers.set(register, read(context.wrapping_add(offset)));
    }
    let pc = read(context.wrapping_add(SIGNAL_CONTEXT_PC))?;
    Some(CallFrame { pc, is_return_address: false, registers, cfa: None })
}

/// For code with no description: a call that has only just arrived, or else a chain of frame pointers.
fn guess(modules: &Modules, frame: &mut CallFrame, read: Memory) -> Option<CallFrame> {
    let sp = frame.registers.sp()?;
    let mut registers = Registers::default();
    let has_no_frame = |to: &u64| !frame.is_return_address && (frame.pc < LOWEST_CODE || follows_call(modules, *to));
    let (left_by_call, pushed) = match LINK_REGISTER {
        Some(link) => (frame.registers.get(Register(link)), 0),
        None => (read(sp), 8),
    };
    let (pc, cfa) = if let Some(return_address) = left_by_call.filter(has_no_frame) {
        CALLEE_SAVED.iter().for_each(|&number| registers.set(Register(number), frame.registers.get(Register(number))));
        (return_address, sp.checked_add(pushed)?)
    } else {
        let fp = frame.registers.fp().filter(|&fp| is_frame_pointer(fp, sp))?;
        registers.set(FP, read(fp));
        (without_signature(read(fp.checked_add(8)?)?), fp.checked_add(ABOVE_FRAME_POINTER)?)
    };
    frame.cfa = Some(cfa);
    registers.set(SP, Some(cfa));
    Some(CallFrame { pc, is_return_address: true, registers, cfa: None })
}

#[inline]
pub(super) fn is_frame_pointer(fp: u64, sp: u64) -> bool {
    fp.is_multiple_of(8) && fp.wrapping_sub(sp) < MAX_GUESSED_FRAME
}

fn follows_call(modules: &Modules, address: u64) -> bool {
    modules.find(address).is_some_and(|module| {
        let Some(code) = module.code_ranges().find(|code| code.contains(&address)) else { return false };
        let length = (address - code.start).min(LONGEST_CALL as u64);
        let before = module.file_bytes_at(address - length).and_then(|bytes| bytes.get(..length as usize));
        before.is_some_and(ends_with_call)
    })
}
