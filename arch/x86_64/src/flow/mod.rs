//! The data flow of each instruction.
//!
//! Each family has a table from mnemonics to rules. An instruction in no table gets the [`general`] rule.

/// A table from mnemonics to the rules of one family.
macro_rules! rows {
    ($($($mnemonic:ident)+ => $rule:expr;)*) => {
        pub(super) fn rule(mnemonic: iced_x86::Mnemonic) -> Option<Rule> {
            use Rule::*;
            match mnemonic {
                $($(iced_x86::Mnemonic::$mnemonic)|+ => Some($rule),)*
                _ => None,
            }
        }
    };
}

mod conditions;
mod general;
mod integer;
mod lanewise;
mod operands;
mod opmask;
mod shifts;
mod shuffles;
mod text;
mod transfers;
mod x87;

pub(crate) use transfers::{MaskedMemory, gathered_lanes, masked_memory};

use crate::decode::Decoded;
use crate::registers::general;
use conditions::ConditionSet;
use vakt_ir::flow::Flow;
use vakt_ir::{Control, Instruction};

/// Replaces `flow` with that of one instruction.
pub fn describe(decoded: &Decoded, summary: &Instruction, flow: &mut Flow) {
    describe_in_block(std::slice::from_ref(decoded), std::slice::from_ref(summary), 0, flow);
}

/// The same for an instruction in a block, where what follows shows which conditions matter.
pub fn describe_in_block(decoded: &[Decoded], summaries: &[Instruction], index: usize, flow: &mut Flow) {
    flow.clear();
    let live = ConditionSet::live_after(&decoded[index..], &summaries[index..]);
    Describer { instruction: &decoded[index].instruction, summary: &summaries[index], live, flow }.describe();
    flow.finish();
}

struct Describer<'a> {
    instruction: &'a iced_x86::Instruction,
    summary: &'a Instruction,
    /// The conditions that something may read afterwards.
    live: ConditionSet,
    flow: &'a mut Flow,
}

impl Describer<'_> {
    fn describe(&mut self) {
        let mnemonic = self.instruction.mnemonic();
        if matches!(self.summary.control, Control::Syscall | Control::Engine) {
            self.define_general_registers();
        } else if self.summary.control == Control::ClientRequest {
            self.summary.writes.indexes().for_each(|number| self.define(general(number as u8), 8));
        } else if self.instruction.is_string_instruction() {
            self.string();
        } else if let Some(rule) = integer::rule(mnemonic) {
            self.integer(rule);
        } else if let Some(rule) = shifts::rule(mnemonic) {
            self.bits(rule);
        } else if let Some(rule) = transfers::rule(mnemonic) {
            self.transfer(rule);
        } else if let Some(rule) = shuffles::rule(mnemonic) {
            self.shuffle(rule);
        } else if let Some(rule) = opmask::rule(mnemonic) {
            self.opmask(rule);
        } else if let Some(rule) = x87::rule(mnemonic) {
            self.x87(rule);
        } else if let Some(rule) = text::rule(mnemonic) {
            self.text(rule);
        } else if let Some(rule) = lanewise::rule_for(self.instruction) {
            self.lanewise(rule);
        } else {
            self.general();
        }
    }
}
