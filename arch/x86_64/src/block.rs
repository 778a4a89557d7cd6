//! Forms a block, and works out where the flags are dead so that added code may use them.

use crate::decode::{ALL_FLAGS, Decoded, Decoder, Truncated, flag_use, reader};
use crate::registers::{ALL_HIGH_VECTORS, MASK_CELL};
use iced_x86::{Code, EncodingKind, FlowControl, Mnemonic};
use vakt_ir::flow::Flow;
use vakt_ir::{Control, Describe, Instruction};

const MAX_INSTRUCTIONS: usize = 64;
/// No block is longer than this, even if it is all client requests.
pub const MAX_BLOCK_BYTES: usize = MAX_INSTRUCTIONS * 19;
const LOOK_AHEAD: usize = 48;

/// Executable memory around the block.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
    /// Whether it comes from a file and cannot change. Other code is not looked into or assumed to keep the ABI.
    pub settled: bool,
}

impl<'a> Source<'a> {
    /// A function that does nothing.
    pub fn only_return(start: u64) -> Self {
        Self { start, bytes: &[0xc3], settled: true }
    }

    fn from(&self, pc: u64) -> Option<&'a [u8]> {
        self.bytes.get(usize::try_from(pc.checked_sub(self.start)?).ok()?..)
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// The block ends at the conditional branch with this number.
    pub branches: usize,
    /// Whether anything will be added, and so needs to know about the flags.
    pub flags: bool,
}

#[derive(Default)]
pub struct DecodedBlock {
    decoder: Decoder,
    pub decoded: Vec<Decoded>,
    pub instructions: Vec<Instruction>,
    /// The block's bytes.
    pub bytes: Vec<u8>,
    /// It shows that flags outlive a call or a return, against the ABI. They must be kept from now on.
    pub returns_flags: bool,
    pub uses_avx512: bool,
}

impl DecodedBlock {
    pub fn decode(&mut self, source: Source, pc: u64, limits: Limits) -> Result<(), Truncated> {
        self.decoded.clear();
        self.instructions.clear();
        (self.returns_flags, self.uses_avx512) = (false, false);
        let bytes = source.from(pc).ok_or(Truncated)?;
        let mut reader = reader(bytes, pc);
        let mut branches = 0;
        while self.decoded.len() < MAX_INSTRUCTIONS {
            let Ok((decoded, summary)) = self.decoder.next(&mut reader, bytes) else { break };
            let calls = matches!(summary.control, Control::Call(_));
            if calls && limits.flags && flags_at(source, summary.next_pc()) == Use::Read {
                // What follows a call that never returns proves nothing, so wait until this one is about to run.
                if !self.decoded.is_empty() {
                    break;
                }
                self.returns_flags = true;
            }
            // A function that a signal's handler injects, such as Go's preemption, restores them for any instruction.
            let restores = matches!(decoded.instruction.mnemonic(), Mnemonic::Popfq | Mnemonic::Sahf);
            self.returns_flags |= restores && limits.flags && flags_at(source, summary.next_pc()) == Use::PassedOn;
            self.uses_avx512 |= decoded.instruction.encoding() == EncodingKind::EVEX
                || (decoded.instruction.encoding() == EncodingKind::VEX
                    && summary.writes & (MASK_CELL | ALL_HIGH_VECTORS) == MASK_CELL);
            self.decoded.push(decoded);
            self.instructions.push(summary);
            branches += usize::from(matches!(summary.control, Control::Branch(_)));
            if branches == limits.branches || !matches!(summary.control, Control::Next | Control::Branch(_)) {
                break;
            }
        }
        let end = self.instructions.last().ok_or(Truncated)?.next_pc();
        self.bytes.clear();
        self.bytes.extend_from_slice(&bytes[..(end - pc) as usize]);
        if limits.flags {
            self.find_live_flags(source, limits.branches == 1);
        }
        Ok(())
    }

    fn find_live_flags(&mut self, source: Source, thorough: bool) {
        let is_dead = |pc: u64| source.settled && matches!(flags_at(source, pc), Use::Dead | Use::PassedOn);
        let live_at = |pc: u64| if is_dead(pc) { 0 } else { ALL_FLAGS };
        let last = self.decoded.len() - 1;
        let mut live = match self.instructions[last].control {
            Control::Next | Control::Branch(_) => live_at(self.instructions[last].next_pc()),
            Control::Jump(Some(target)) | Control::Call(Some(target)) => live_at(target),
            Control::Jump(None) if !is_linkage_jump(&self.decoded[last].instruction) => ALL_FLAGS,
            Control::Jump(None) | Control::Call(None) if self.ends_with_unused_test() => ALL_FLAGS,
            Control::Jump(None) | Control::Call(None) | Control::Return if source.settled => 0,
            _ => ALL_FLAGS,
        };
        for index in (0..=last).rev() {
            if let Control::Branch(target) = self.instructions[index].control {
                // Straight after a comparison the answer changes nothing, unless conditions are being described.
                let just_set = index > 0 && self.decoded[index - 1].flags_killed == ALL_FLAGS;
                live |= if just_set && !thorough { ALL_FLAGS } else { live_at(target) };
            }
            self.decoded[index].flags_live_after = live;
            live = self.decoded[index].flags_live_before();
        }
    }

    /// Whether the flags were last set on purpose and not used since, so that they must be meant for the callee.
    fn ends_with_unused_test(&self) -> bool {
        use Mnemonic::{Bt, Clc, Cmc, Cmp, Popfq, Sahf, Stc, Test};
        let last = self.decoded.iter().rev().find(|decoded| decoded.flags_read | decoded.flags_killed != 0);
        last.is_some_and(|last| matches!(last.instruction.mnemonic(), Bt | Clc | Cmc | Cmp | Popfq | Sahf | Stc | Test))
    }
}

impl Describe for DecodedBlock {
    fn describe(&self, index: usize, flow: &mut Flow) {
        crate::flow::describe_in_block(&self.decoded, &self.instructions, index, flow);
    }
}

/// The jump in a procedure linkage table, which is part of a call.
fn is_linkage_jump(instruction: &iced_x86::Instruction) -> bool {
    instruction.is_ip_rel_memory_operand()
}

#[derive(PartialEq, Eq)]
enum Use {
    Dead,
    /// They reach a return or a call, where the ABI lets them die.
    PassedOn,
    Read,
    Unknown,
}

/// What the code at `pc` does with the flags that it is given.
fn flags_at(source: Source, pc: u64) -> Use {
    let Some(bytes) = source.from(pc) else { return Use::Unknown };
    let mut decoder = reader(bytes, pc);
    let mut instruction = iced_x86::Instruction::default();
    let mut given = ALL_FLAGS;
    for _ in 0..LOOK_AHEAD {
        decoder.decode_out(&mut instruction);
        let (read, killed) = flag_use(&instruction);
        if read & given != 0 {
            return if instruction.mnemonic() == Mnemonic::Pushfq { Use::Unknown } else { Use::Read };
        }
        given &= !killed;
        match (instruction.flow_control(), instruction.code()) {
            _ if given == 0 => return Use::Dead,
            (FlowControl::Next, _) => {}
            (_, Code::Jmp_rel8_64 | Code::Jmp_rel32_64 | Code::Call_rel32_64) => {
                let target = instruction.near_branch_target();
                let Some(bytes) = source.from(target) else { break };
                decoder = reader(bytes, target);
            }
            (FlowControl::Return | FlowControl::IndirectCall, _) => return Use::PassedOn,
            (FlowControl::IndirectBranch, _) if is_linkage_jump(&instruction) => return Use::PassedOn,
            _ => break,
        }
    }
    Use::Unknown
}
