//! Works out where the flags are dead, so that added code may use them without saving them.
//!
//! The calling convention lets flags die at calls and returns, but hand-written code passes them through both. So they
//! count as dead only where the instructions that follow show it, unless the engine has watched the code and says
//! that [calls keep no flags](Limits::calls_keep_flags).

use crate::block::{Limits, Source};
use crate::decode::{ALL_FLAGS, Decoded, flag_use, reader};
use iced_x86::{Code, FlowControl, Mnemonic};
use vakt_ir::{Control, Instruction};

const LOOK_AHEAD: usize = 48;

/// What some code does with the flags that it is given, from the most harmless on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Dead,
    /// They reach a return, or a call whose target is worked out at run time.
    PassedOn,
    Unknown,
    Read,
}

/// Reads the code around a block. Making a decoder takes as long as several instructions, so one serves for all.
pub struct Scout<'a> {
    source: Source<'a>,
    pub reader: iced_x86::Decoder<'a>,
}

impl<'a> Scout<'a> {
    pub fn new(source: Source<'a>) -> Self {
        Self { source, reader: reader(source.bytes, source.start) }
    }

    /// Says whether the source has this address.
    #[inline]
    pub fn go_to(&mut self, pc: u64) -> bool {
        self.reader.set_ip(pc);
        self.source.from(pc).is_some() && self.reader.set_position((pc - self.source.start) as usize).is_ok()
    }

    pub fn fate_at(&mut self, pc: u64) -> Fate {
        self.follow(pc, ALL_FLAGS, &mut { LOOK_AHEAD })
    }

    fn follow(&mut self, pc: u64, mut given: u8, budget: &mut usize) -> Fate {
        if !self.go_to(pc) {
            return Fate::Unknown;
        }
        let mut instruction = iced_x86::Instruction::default();
        while *budget > 0 {
            *budget -= 1;
            self.reader.decode_out(&mut instruction);
            let (read, killed) = flag_use(&instruction);
            if read & given != 0 {
                return Fate::Read;
            }
            given &= !killed;
            let target = instruction.near_branch_target();
            match (instruction.flow_control(), instruction.code()) {
                _ if given == 0 => return Fate::Dead,
                (FlowControl::Next, _) => {}
                (_, Code::Jmp_rel8_64 | Code::Jmp_rel32_64 | Code::Call_rel32_64) => {
                    return self.follow(target, given, budget);
                }
                (FlowControl::ConditionalBranch, _) => {
                    return self.follow(instruction.next_ip(), given, budget).max(self.follow(target, given, budget));
                }
                (FlowControl::Return | FlowControl::IndirectCall | FlowControl::IndirectBranch, _) => {
                    return fate_at_transfer(self.source, &instruction);
                }
                _ => break,
            }
        }
        Fate::Unknown
    }
}

/// For a return, or a jump or call whose target is worked out at run time.
fn fate_at_transfer(source: Source, instruction: &iced_x86::Instruction) -> Fate {
    match instruction.flow_control() {
        // The dynamic linker's own code may run between a stub and its function, so no program can rely on them there.
        _ if source.stubs.iter().any(|stubs| stubs.contains(&instruction.ip())) => Fate::Dead,
        // A jump through one fixed pointer ends a function with a call. Other jumps may stay within theirs.
        FlowControl::IndirectBranch if !instruction.is_ip_rel_memory_operand() => Fate::Unknown,
        _ => Fate::PassedOn,
    }
}

/// Whether the instruction puts saved flags back for a return to carry, as a function does that a signal's handler has
/// injected: Go preempts its threads that way.
pub fn restores_for_return(source: Source, instruction: &iced_x86::Instruction) -> bool {
    matches!(instruction.code(), Code::Popfq | Code::Sahf)
        && Scout::new(source).fate_at(instruction.next_ip()) == Fate::PassedOn
}

/// Whether the flags were last set on purpose and not used since, so that they must be meant for the code that follows.
fn ends_with_unused_test(decoded: &[Decoded]) -> bool {
    use Mnemonic::{Bt, Clc, Cmc, Cmp, Popfq, Sahf, Stc, Test};
    let last = decoded.iter().rev().find(|decoded| decoded.flags_read | decoded.flags_killed != 0);
    last.is_some_and(|last| matches!(last.instruction.mnemonic(), Bt | Clc | Cmc | Cmp | Popfq | Sahf | Stc | Test))
}

/// Fills in [`Decoded::flags_live_after`] for a block.
pub fn find_live(scout: &mut Scout, limits: Limits, decoded: &mut [Decoded], instructions: &[Instruction]) {
    let source = scout.source;
    let most_harmful_dead = if limits.calls_keep_flags { Fate::Dead } else { Fate::PassedOn };
    let live_if = |fate: Fate| if source.settled && fate <= most_harmful_dead { 0 } else { ALL_FLAGS };
    let mut live_at = |pc: u64| if source.settled { live_if(scout.fate_at(pc)) } else { ALL_FLAGS };
    // Straight after a comparison what follows a branch changes nothing, unless conditions are being described.
    let is_just_set = |decoded: &[Decoded], branch: usize| {
        limits.branches > 1 && branch > 0 && decoded[branch - 1].flags_killed == ALL_FLAGS
    };
    let last = decoded.len() - 1;
    let mut live = match instructions[last].control {
        Control::Branch(_) if is_just_set(decoded, last) => ALL_FLAGS,
        Control::Next | Control::Branch(_) => live_at(instructions[last].next_pc()),
        Control::Jump(Some(target)) | Control::Call(Some(target)) => live_at(target),
        Control::Jump(None) | Control::Call(None) if ends_with_unused_test(decoded) => ALL_FLAGS,
        Control::Jump(None) | Control::Call(None) | Control::Return => {
            live_if(fate_at_transfer(source, &decoded[last].instruction))
        }
        _ => ALL_FLAGS,
    };
    for index in (0..=last).rev() {
        if let Control::Branch(target) = instructions[index].control {
            live |= if is_just_set(decoded, index) { ALL_FLAGS } else { live_at(target) };
        }
        decoded[index].flags_live_after = live;
        live = decoded[index].flags_live_before();
    }
}
