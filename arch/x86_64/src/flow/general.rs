//! The rule of last resort: everything that an instruction writes depends on everything that it reads.

use super::Describer;
use super::conditions::SINGLE_FLAGS;
use super::operands::offset_of;
use crate::registers::{MACHINE, RSP, general, general_number};
use iced_x86::{InstructionInfoFactory, InstructionInfoOptions, OpAccess};
use vakt_ir::{AccessKind, Shape};

impl Describer<'_> {
    pub(super) fn general(&mut self) {
        let mut factory = InstructionInfoFactory::new();
        let used = factory.info_options(self.instruction, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers();
        let used = || used.iter().filter(|it| offset_of(it.register()).is_some());
        let accesses = || (0..).zip(self.summary.accesses()).filter(|(_, access)| access.shape != Shape::Repeated);

        let mut inputs = Vec::new();
        for read in used().filter(|it| it.access() != OpAccess::Write) {
            inputs.push(self.register(read.register()));
        }
        for (index, _) in accesses().filter(|(_, access)| access.kind != AccessKind::Write) {
            inputs.push(self.load(index));
        }
        for (condition, _) in SINGLE_FLAGS {
            if condition.flags() & self.instruction.rflags_read() != 0 {
                inputs.push(self.condition(condition));
            }
        }
        let any = self.flow.opaque(1, &inputs, 1);

        for written in used().filter(|it| !matches!(it.access(), OpAccess::Read | OpAccess::CondRead)) {
            let is_certain = matches!(written.access(), OpAccess::Write | OpAccess::ReadWrite);
            let register = if is_certain { self.as_named(written.register()) } else { written.register() };
            if general_number(register) != Some(RSP) {
                let value = self.flow.opaque(1, &[any], register.size() as u8);
                self.write_register(register, value);
            }
        }
        for (index, access) in accesses().filter(|(_, access)| access.kind != AccessKind::Read) {
            let value = self.flow.opaque(1, &[any], access.size as u8);
            self.flow.store(index, 0, value);
        }
        self.set_opaque_conditions(&[any]);
    }

    /// The decoder lists the whole of a register whose top is cleared; the operand says which part gets the result.
    fn as_named(&self, register: iced_x86::Register) -> iced_x86::Register {
        let named = self.instruction.op0_register();
        let cleared_above = named.is_gpr32() || named.is_vector_register();
        if cleared_above && named.full_register() == register { named } else { register }
    }

    /// For an instruction whose results come from outside the program, whatever its inputs hold.
    pub(super) fn define_general_registers(&mut self) {
        for number in (self.summary.writes & MACHINE.general).indexes() {
            self.define(general(number as u8), 8);
        }
    }
}
