//! The program's branches where a trace goes on after them.

use super::Emitter;
use crate::assembler::{Alu, Condition, Memory};
use crate::decode::Operand;
use crate::registers::{RSP, general_number};
use vakt_ir::{BinaryOp, Control, Op, Place, SideExit, Turn, Value};

impl Emitter<'_> {
    /// Runs the current instruction, and falls through if it goes to the turn's target.
    pub(super) fn turn(&mut self, Turn { target, is_certain, .. }: Turn) {
        let (summary, instruction) = (self.summary(), &self.decoded().instruction);
        match summary.control {
            Control::Branch(_) => self.leave_if(self.condition().inverse(), summary.next_pc()),
            Control::Jump(None) | Control::Call(None) => {
                let register = general_number(instruction.op0_register());
                self.expect(target, register.ok_or_else(|| Operand::explicit(instruction)), Self::indirect);
            }
            Control::Return => {
                if !is_certain {
                    self.expect(target, Err(Operand::at(RSP, 0)), Self::return_to_caller);
                }
                self.code().lea(RSP, Memory::at(RSP, instruction.stack_pointer_increment().into()));
            }
            _ => {}
        }
        self.push_return_address();
    }

    /// For an ordinary conditional jump. At a side exit, what is borrowed stays so on the way that goes on.
    pub(super) fn leave_if(&mut self, condition: Condition, pc: u64) {
        let is_borrowing = self.registers.state.clobbered != 0;
        if !self.side_exit().is_some_and(|exit| is_borrowing || exit.correction.is_some()) {
            self.give_back_all();
            return self.go_on(Some(condition), pc);
        }
        self.give_back_flags();
        self.out.sites.clear();
        self.jump_to_body(Some(condition));
        self.executed = true;
        self.leave_rarely(|emitter| {
            emitter.correct();
            emitter.give_back_all();
            emitter.go_on(None, pc);
        });
    }

    /// Compares a register, or else an operand, with the target. The flags are dead.
    fn expect(&mut self, target: u64, found: Result<u8, Operand>, otherwise: fn(&mut Self)) {
        self.give_back_flags();
        self.out.sites.clear();
        match (found, i32::try_from(target)) {
            (Ok(register), small) => {
                self.give_back(1 << register);
                match small {
                    Ok(target) => self.code().alu_immediate(Alu::Cmp, register, target),
                    Err(_) => {
                        let literal = self.literal(target);
                        self.code().with_memory(8, &[0x3b], register, literal);
                    }
                }
            }
            (Err(operand), small) => {
                let memory = self.address(operand);
                if let Ok(target) = small {
                    self.mark(false);
                    self.code().alu_memory_immediate(Alu::Cmp, 8, memory, target);
                } else if self.has_free_scratch() || operand.base != Some(RSP) {
                    let expected = self.in_register(target.into());
                    self.mark(false);
                    self.code().with_memory(8, &[0x3b], expected, memory);
                } else {
                    // No other thread changes this word between its halves.
                    self.mark(false);
                    self.code().alu_memory_immediate(Alu::Cmp, 4, memory, target as i32);
                    self.jump_to_body(Some(Condition::NOT_EQUAL));
                    self.code().alu_memory_immediate(Alu::Cmp, 4, memory.plus(4), (target >> 32) as i32);
                }
            }
        }
        self.jump_to_body(Some(Condition::NOT_EQUAL));
        self.registers.unpin_all();
        self.leave_rarely(|emitter| {
            emitter.correct();
            otherwise(emitter);
        });
    }

    fn side_exit(&self) -> Option<SideExit> {
        self.leg.side_exits.iter().find(|exit| exit.index == self.index).copied()
    }

    fn correct(&mut self) {
        if let Some((slot, amount)) = self.side_exit().and_then(|exit| exit.correction) {
            let value = Value::Const(i64::from(amount) as u64);
            self.operation(&Op::Update { place: Place::Slot(slot), size: 8, op: BinaryOp::Add, value });
        }
    }
}
