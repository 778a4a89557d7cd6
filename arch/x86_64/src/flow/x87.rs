//! The x87 unit, and the instructions that save and restore state. A stack entry is defined or not as a whole.

use super::Describer;
use super::conditions::Condition;
use crate::cpu::XSAVE_XMM;
use crate::registers::{MASKS, MMX, RAX, X87_STACK, X87_STATUS, vector};
use vakt_ir::flow::{Binary, Id};

const STATUS_CONDITIONS: u64 = 0x4700;
/// Where the stack entries lie in a state-saving area, sixteen bytes apart.
const SAVED_STACK: u16 = 32;

#[derive(Clone, Copy)]
pub enum Rule {
    Nothing,
    Load,
    Store,
    /// The first operand, or the top if the other is in memory, comes from both.
    Arithmetic,
    /// The top comes from itself and the entry below, and the status may tell of them.
    Remainder,
    /// The entry below the top comes from both.
    Merge,
    /// The top gives two results.
    Split,
    Exchange,
    MoveIf(Condition),
    CompareToStatus,
    CompareToFlags,
    Examine,
    StoreStatus,
    /// Stores something that does not come from the program's data.
    StoreControl,
    /// Turns the stack by so many entries.
    Turn(u8),
    Reset,
    Save,
    Restore,
    /// Restores the parts that the accumulator names.
    RestoreParts,
}

rows! {
    Fnop Fldcw Fldenv Fnclex Fclex Ffree Ffreep Emms Femms Fabs Fchs Fsqrt Frndint F2xm1 Fsin Fcos => Nothing;
    Ldmxcsr Vldmxcsr => Nothing;
    Fld Fild Fbld Fld1 Fldz Fldpi Fldl2e Fldl2t Fldlg2 Fldln2 => Load;
    Fst Fstp Fstpnce Fist Fistp Fisttp Fbstp => Store;
    Fadd Faddp Fiadd Fsub Fsubp Fisub Fsubr Fsubrp Fisubr => Arithmetic;
    Fmul Fmulp Fimul Fdiv Fdivp Fidiv Fdivr Fdivrp Fidivr => Arithmetic;
    Fprem Fprem1 Fscale => Remainder;
    Fpatan Fyl2x Fyl2xp1 => Merge;
    Fptan Fsincos Fxtract => Split;
    Fxch => Exchange;
    Fcmovb Fcmovnb => MoveIf(Condition::Carry);
    Fcmove Fcmovne => MoveIf(Condition::Zero);
    Fcmovbe Fcmovnbe => MoveIf(Condition::BelowOrEqual);
    Fcmovu Fcmovnu => MoveIf(Condition::Parity);
    Fcom Fcomp Fcompp Fucom Fucomp Fucompp Ficom Ficomp => CompareToStatus;
    Fcomi Fcomip Fucomi Fucomip => CompareToFlags;
    Ftst Fxam => Examine;
    Fnstsw Fstsw => StoreStatus;
    Fnstcw Fstcw Fnstenv Fstenv Stmxcsr Vstmxcsr => StoreControl;
    Fincstp => Turn(1);
    Fdecstp => Turn(7);
    Fninit Finit Fnsave Fsave Frstor => Reset;
    Fxsave Fxsave64 Xsave Xsave64 Xsavec Xsavec64 Xsaveopt Xsaveopt64 => Save;
    Fxrstor Fxrstor64 => Restore;
    Xrstor Xrstor64 => RestoreParts;
}

impl Describer<'_> {
    pub(super) fn x87(&mut self, rule: Rule) {
        let stack = self.flow.get(X87_STACK, 8);
        let (top, second) = (self.entry(0), self.entry(1));
        let count = self.instruction.op_count();
        let other = count.checked_sub(1).map_or(second, |last| self.x87_operand(last));
        let first_entry =
            if count > 0 && self.is_register(0) { self.instruction.op0_register().number() as u8 } else { 0 };
        let mut pushed = None;
        let changed = match rule {
            Rule::Nothing => stack,
            Rule::Load => {
                pushed = Some(self.flow.opaque(1, &[other][..count as usize], 1));
                stack
            }
            Rule::Store if self.is_register(0) => self.flow.insert(stack, first_entry, top),
            Rule::Store => {
                let value = self.flow.opaque(1, &[top], self.operand_size());
                self.write(0, value);
                stack
            }
            Rule::Arithmetic => {
                let own = self.entry(first_entry);
                self.mix(stack, first_entry, [own, other])
            }
            Rule::Remainder => {
                self.set_status([top, second]);
                self.mix(stack, 0, [top, second])
            }
            Rule::Merge => self.mix(stack, 1, [top, second]),
            Rule::Split => {
                pushed = Some(top);
                stack
            }
            Rule::Exchange => {
                let lowered = self.flow.insert(stack, self.instruction.op1_register().number() as u8, top);
                self.flow.insert(lowered, 0, other)
            }
            Rule::MoveIf(condition) => {
                let [holds, kept, moved] =
                    [self.condition(condition), self.flow.opaque(1, &[top], 1), self.flow.opaque(1, &[other], 1)];
                let chosen = if self.moves_if_not() { [kept, moved] } else { [moved, kept] };
                let result = self.flow.select(holds, chosen[0], chosen[1]);
                self.flow.insert(stack, 0, result)
            }
            Rule::CompareToStatus | Rule::Examine => {
                self.set_status([top, if matches!(rule, Rule::Examine) { top } else { other }]);
                stack
            }
            Rule::CompareToFlags => {
                self.set_opaque_conditions(&[top, other]);
                stack
            }
            Rule::StoreStatus => {
                let status = self.flow.get(X87_STATUS, 2);
                return self.write(0, status);
            }
            Rule::StoreControl => return self.store_defined(),
            Rule::Turn(entries) => {
                let turned = self.flow.shuffle(1, stack, 8, |entry| (entry + entries) % 8);
                return self.flow.put(X87_STACK, turned);
            }
            Rule::Reset => {
                self.store_defined();
                return self.define(X87_STACK, 16);
            }
            Rule::Save => return self.save(stack),
            Rule::Restore | Rule::RestoreParts => return self.restore(matches!(rule, Rule::RestoreParts)),
        };
        let moved = match pushed {
            Some(entry) => {
                let rest = self.flow.fit(changed, 7);
                self.flow.concat(entry, rest)
            }
            None => self.flow.extract(changed, self.instruction.fpu_stack_increment_info().increment().max(0) as u8, 8),
        };
        if moved != stack {
            self.flow.put(X87_STACK, moved);
        }
    }

    fn moves_if_not(&self) -> bool {
        use iced_x86::Mnemonic::{Fcmovnb, Fcmovnbe, Fcmovne, Fcmovnu};
        matches!(self.instruction.mnemonic(), Fcmovnb | Fcmovnbe | Fcmovne | Fcmovnu)
    }

    fn entry(&mut self, index: u8) -> Id {
        self.flow.get(X87_STACK + u16::from(index), 1)
    }

    fn x87_operand(&mut self, operand: u32) -> Id {
        match self.summary.accesses() {
            [] => self.entry(self.instruction.op_register(operand).number() as u8),
            [access, ..] => self.flow.load(0, 0, access.size.min(10) as u8),
        }
    }

    fn mix(&mut self, stack: Id, entry: u8, inputs: [Id; 2]) -> Id {
        let result = self.flow.opaque(1, &inputs, 1);
        self.flow.insert(stack, entry, result)
    }

    fn set_status(&mut self, inputs: [Id; 2]) {
        let any = self.flow.opaque(1, &inputs, 8);
        let status = self.flow.binary_with(Binary::And, any, STATUS_CONDITIONS);
        self.flow.put(X87_STATUS, status);
    }

    fn store_defined(&mut self) {
        if self.summary.accesses().iter().any(|access| access.kind == vakt_ir::AccessKind::Write) {
            let value = self.flow.unknown(self.operand_size());
            self.write(0, value);
        }
    }

    fn save(&mut self, stack: Id) {
        let (control, entries) = (self.flow.unknown(SAVED_STACK as u8), self.flow.opaque(8, &[stack], 128));
        self.flow.store(0, 0, control);
        self.flow.store(0, SAVED_STACK, entries);
        for number in 0..16 {
            let register = self.flow.get(vector(number), 16);
            self.flow.store(0, (XSAVE_XMM + 16 * number) as u16, register);
        }
    }

    /// Only the x87 and SSE registers have a fixed place in the area. Whatever else is restored becomes defined.
    fn restore(&mut self, in_parts: bool) {
        let wanted = self.general_register(RAX, 1);
        let restore_part = |this: &mut Self, part: u8, offset: u16, saved: Id| {
            let (wanted, old) = (this.bit(wanted, part), this.flow.get(offset, this.flow.size(saved)));
            let value = if in_parts { this.flow.select(wanted, saved, old) } else { saved };
            this.flow.put(offset, value);
        };
        let entries = self.flow.load(0, SAVED_STACK, 128);
        let stack = self.flow.opaque(8, &[entries], 8);
        restore_part(self, 0, X87_STACK, stack);
        self.define(X87_STATUS, 8);
        self.define(MMX, 64);
        for number in 0..16 {
            let saved = self.flow.load(0, (XSAVE_XMM + 16 * number) as u16, 16);
            restore_part(self, 1, vector(number), saved);
            if in_parts {
                self.define(vector(number) + 16, 48);
                self.define(vector(16 + number), 64);
            }
        }
        if in_parts {
            self.define(MASKS, 64);
        }
    }
}
