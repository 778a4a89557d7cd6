//! Moves, arithmetic and control flow in the general registers.

use super::Describer;
use super::conditions::{Condition, SINGLE_FLAGS};
use crate::decode::Operand;
use crate::registers::{RAX, RBP, RBX, RCX, RDX, general};
use iced_x86::{OpKind, Register};
use vakt_ir::flow::{Binary, Id, Operation, Relation, Unary};
use vakt_ir::{Control, Shape};

#[derive(Clone, Copy)]
pub enum Rule {
    Nothing,
    /// The results do not come from the program's data.
    Fresh,
    Move,
    MoveSigned,
    MoveSwapped,
    Exchange,
    /// Extends the accumulator from this size to twice that.
    Widen(u8),
    /// Fills the data register with the sign of the accumulator, at this size.
    SpreadSign(u8),
    Address,
    Translate,
    Push,
    Pop,
    Enter,
    Leave,
    Add,
    AddWithCarry,
    /// Takes and leaves its carry in this condition alone.
    AddThrough(Condition),
    ExchangeAdd,
    Subtract,
    SubtractWithBorrow,
    Compare,
    Increment,
    Decrement,
    Negate,
    Logical(Binary),
    Test,
    Not,
    Multiply,
    MultiplyWithoutFlags,
    Divide,
    Checksum,
    CompareExchange,
    CompareExchangePair,
    Set,
    MoveIf,
    Branch,
    /// Tests this many bytes of the count register.
    BranchOnCount(u8),
    Loop,
    Jump,
    Return,
    FlagsToAccumulator,
    FlagsFromAccumulator,
    PushFlags,
    PopFlags,
}

rows! {
    Nop Reservednop Endbr32 Endbr64 Pause Lfence Mfence Sfence Cld Std Wait Rdsspd Rdsspq => Nothing;
    Prefetch Prefetchnta Prefetcht0 Prefetcht1 Prefetcht2 Prefetchw Prefetchwt1 => Nothing;
    Rdtsc Rdtscp Rdpid Rdpkru Rdpmc Xgetbv Xbegin => Fresh;
    Mov Movzx Movnti Movdiri => Move;
    Movsx Movsxd => MoveSigned;
    Movbe Bswap => MoveSwapped;
    Xchg => Exchange;
    Cbw => Widen(1);
    Cwde => Widen(2);
    Cdqe => Widen(4);
    Cwd => SpreadSign(2);
    Cdq => SpreadSign(4);
    Cqo => SpreadSign(8);
    Lea => Address;
    Xlatb => Translate;
    Push => Push;
    Pop => Pop;
    Enter => Enter;
    Leave => Leave;
    Add => Add;
    Adc => AddWithCarry;
    Adcx => AddThrough(Condition::Carry);
    Adox => AddThrough(Condition::Overflow);
    Xadd => ExchangeAdd;
    Sub => Subtract;
    Sbb => SubtractWithBorrow;
    Cmp => Compare;
    Inc => Increment;
    Dec => Decrement;
    Neg => Negate;
    And => Logical(Binary::And);
    Or => Logical(Binary::Or);
    Xor => Logical(Binary::Xor);
    Test => Test;
    Not => Not;
    Mul Imul => Multiply;
    Mulx => MultiplyWithoutFlags;
    Div Idiv => Divide;
    Crc32 => Checksum;
    Cmpxchg => CompareExchange;
    Cmpxchg8b Cmpxchg16b => CompareExchangePair;
    Seta Setae Setb Setbe Sete Setg Setge Setl Setle Setne Setno Setnp Setns Seto Setp Sets => Set;
    Cmova Cmovae Cmovb Cmovbe Cmove Cmovg Cmovge Cmovl Cmovle Cmovne Cmovno Cmovnp Cmovns Cmovo Cmovp Cmovs => MoveIf;
    Ja Jae Jb Jbe Je Jg Jge Jl Jle Jne Jno Jnp Jns Jo Jp Js => Branch;
    Jecxz => BranchOnCount(4);
    Jrcxz => BranchOnCount(8);
    Loop Loope Loopne => Loop;
    Jmp Call => Jump;
    Ret => Return;
    Lahf => FlagsToAccumulator;
    Sahf => FlagsFromAccumulator;
    Pushf Pushfq => PushFlags;
    Popf Popfq => PopFlags;
}

impl Describer<'_> {
    pub(super) fn integer(&mut self, rule: Rule) {
        match rule {
            Rule::Nothing => {}
            Rule::Fresh => self.define_general_registers(),
            Rule::Exchange => {
                let [a, b] = [0, 1].map(|operand| self.read(operand));
                self.write(0, b);
                self.write(1, a);
            }
            Rule::Widen(size) => {
                let narrow = self.general_register(RAX, size);
                let wide = self.flow.resize(narrow, size, 2 * size, true);
                self.write_general(RAX, wide);
            }
            Rule::SpreadSign(size) => {
                let value = self.general_register(RAX, size);
                let signs = self.flow.binary_with(Binary::ShiftRightSigned, value, 63);
                self.write_general(RDX, signs);
            }
            Rule::Translate => {
                let (index, entry) = (self.general_register(RAX, 1), self.load(0));
                self.flow.decide(index);
                self.write_general(RAX, entry);
            }
            Rule::Push => {
                let value = if self.immediate().is_some() { self.flow.constant(0, 8) } else { self.read(0) };
                self.push(value);
            }
            Rule::Enter => {
                let frame = self.general_register(RBP, 8);
                self.push(frame);
                self.define(general(RBP), 8);
            }
            Rule::Leave => {
                let frame = self.pop();
                self.write_general(RBP, frame);
            }
            Rule::Compare => {
                let [a, b] = [0, 1].map(|operand| self.read(operand));
                self.subtract(a, b, None);
            }
            Rule::Test => {
                let [a, b] = [0, 1].map(|operand| self.read(operand));
                let result = self.flow.binary(Binary::And, a, b);
                self.set_logical_conditions(result);
            }
            Rule::Multiply if self.instruction.op_count() == 1 => self.multiply_wide(),
            Rule::Divide => self.divide(),
            Rule::CompareExchange => self.compare_exchange(),
            Rule::CompareExchangePair => self.compare_exchange_pair(),
            Rule::Branch | Rule::BranchOnCount(_) | Rule::Loop | Rule::Jump | Rule::Return => self.control(rule),
            Rule::FlagsToAccumulator => {
                let flags = self.flags_register(1);
                self.write_register(Register::AH, flags);
            }
            Rule::FlagsFromAccumulator => {
                let flags = self.register(Register::AH);
                self.set_flags_register(flags);
            }
            Rule::PushFlags => {
                let flags = self.flags_register(2);
                self.push(flags);
            }
            Rule::PopFlags => {
                let flags = self.pop();
                self.set_flags_register(flags);
            }
            _ => {
                let result = self.result(rule);
                self.write(0, result);
            }
        }
    }

    /// What the first operand becomes.
    fn result(&mut self, rule: Rule) -> Id {
        let size = self.size_of(0);
        match rule {
            Rule::Address => return self.address(size),
            Rule::Pop => return self.pop(),
            _ => {}
        }
        let last = self.instruction.op_count() - 1;
        let (a, b) = (self.read(last.saturating_sub(1)), self.read(last));
        match rule {
            Rule::MoveSigned => self.flow.resize(b, self.flow.size(b), size, true),
            Rule::MoveSwapped => self.flow.unary(Unary::SwapBytes, size, b),
            Rule::Add => self.add(a, b, None),
            Rule::AddWithCarry => self.add(a, b, Some(Condition::Carry)),
            Rule::AddThrough(carry) => self.add(a, b, Some(carry)),
            Rule::ExchangeAdd => {
                self.write(1, a);
                self.add(a, b, None)
            }
            Rule::Subtract => self.subtract(a, b, None),
            Rule::SubtractWithBorrow => self.subtract(a, b, Some(Condition::Carry)),
            Rule::Increment | Rule::Decrement => {
                let step = self.flow.constant(if matches!(rule, Rule::Increment) { u64::MAX } else { 1 }, size);
                self.subtract(a, step, None)
            }
            Rule::Negate => {
                let zero = self.flow.constant(0, size);
                self.subtract(zero, a, None)
            }
            Rule::Logical(op) => {
                let result = self.flow.binary(op, a, b);
                self.set_logical_conditions(result);
                result
            }
            Rule::Not => self.flow.not(a),
            Rule::Multiply => {
                self.set_opaque_conditions(&[a, b]);
                self.flow.binary(Binary::Mul, a, b)
            }
            Rule::MultiplyWithoutFlags => {
                let factor = self.general_register(RDX, size);
                let low = self.flow.binary(Binary::Mul, factor, b);
                self.write(1, low);
                self.flow.opaque(1, &[factor, b], size)
            }
            Rule::Checksum => {
                let sum = self.flow.fit(a, 4);
                self.flow.opaque(1, &[sum, b], 4)
            }
            Rule::Set => self.holds(),
            Rule::MoveIf => {
                let (condition, opposite) = self.tested();
                if opposite { self.flow.select(condition, a, b) } else { self.flow.select(condition, b, a) }
            }
            _ => b,
        }
    }

    fn stack_access(&self) -> u8 {
        self.summary.accesses().len() as u8 - 1
    }

    fn push(&mut self, value: Id) {
        let access = self.stack_access();
        let value = self.flow.fit(value, self.summary.accesses()[usize::from(access)].size as u8);
        self.flow.store(access, 0, value);
    }

    fn pop(&mut self) -> Id {
        self.load(self.stack_access())
    }

    fn address(&mut self, size: u8) -> Id {
        let Operand { base, index, scale, displacement, narrow, .. } = Operand::explicit(self.instruction);
        let size = if narrow { size.min(4) } else { size };
        let [base, index] = [base, index].map(|number| match number {
            Some(number) => self.general_register(number, size),
            None => self.flow.constant(0, size),
        });
        let scaled = self.flow.binary_with(Binary::ShiftLeft, index, scale.ilog2().into());
        let sum = self.flow.binary(Binary::Add, base, scaled);
        self.flow.binary_with(Binary::Add, sum, displacement as u64)
    }

    /// Whether `a` is below `b`, or also if they are equal when the condition `or_equal` holds.
    fn ordered(&mut self, signed: bool, a: Id, b: Id, or_equal: Option<Id>) -> Id {
        use Relation::{Below, BelowOrEqual, Less, LessOrEqual};
        let strictly = self.flow.compare(if signed { Less } else { Below }, a, b);
        let Some(or_equal) = or_equal else { return strictly };
        let loosely = self.flow.compare(if signed { LessOrEqual } else { BelowOrEqual }, a, b);
        self.flow.select(or_equal, loosely, strictly)
    }

    /// Sets the conditions, and returns the sum.
    fn add(&mut self, a: Id, b: Id, carry_in: Option<Condition>) -> Id {
        let size = self.flow.size(a);
        let carry = carry_in.map(|condition| self.condition(condition));
        let mut sum = self.flow.binary(Binary::Add, a, b);
        if let Some(carry) = carry {
            let carry = self.flow.fit(carry, size);
            sum = self.flow.binary(Binary::Add, sum, carry);
        }
        // Comparing the operands loses less than looking at the sum: `a + b` is `b - !a - 1`.
        self.set_conditions(|this, condition| {
            let inverse = this.flow.not(a);
            match (condition, this.flow.node(b).operation) {
                _ if condition == carry_in.unwrap_or(Condition::Carry) => Some(this.ordered(false, inverse, b, carry)),
                (Condition::Less, _) => {
                    let not_less = this.ordered(true, inverse, b, carry);
                    Some(this.opposite(not_less))
                }
                (Condition::Zero, Operation::Constant(step)) if carry.is_none() => {
                    let target = this.flow.constant(step.wrapping_neg(), size);
                    Some(this.flow.compare(Relation::Equal, a, target))
                }
                (Condition::Overflow, _) => Some(this.overflow(a, b, sum)),
                _ => this.of_result(condition, sum),
            }
        });
        sum
    }

    /// Whether two terms have one sign and their sum the other.
    fn overflow(&mut self, a: Id, b: Id, sum: Id) -> Id {
        let [a, b, sum] = [a, b, sum].map(|value| self.sign(value));
        let overflow = self.flow.logic(0b0100_0010, a, b, sum);
        self.flow.binary_with(Binary::And, overflow, 1)
    }

    /// Sets the conditions, and returns the difference.
    fn subtract(&mut self, a: Id, b: Id, borrow_in: Option<Condition>) -> Id {
        let borrow = borrow_in.map(|condition| self.condition(condition));
        let mut difference = self.flow.binary(Binary::Sub, a, b);
        if let Some(borrow) = borrow {
            let borrow = self.flow.fit(borrow, self.flow.size(a));
            difference = self.flow.binary(Binary::Sub, difference, borrow);
        }
        self.set_conditions(|this, condition| match (condition, borrow) {
            (Condition::Carry, _) => Some(this.ordered(false, a, b, borrow)),
            (Condition::Less, _) => Some(this.ordered(true, a, b, borrow)),
            (Condition::Zero, None) => Some(this.flow.compare(Relation::Equal, a, b)),
            (Condition::BelowOrEqual, None) => Some(this.flow.compare(Relation::BelowOrEqual, a, b)),
            (Condition::LessOrEqual, None) => Some(this.flow.compare(Relation::LessOrEqual, a, b)),
            (Condition::Overflow, _) if a == b || this.flow.is_zero(b) && borrow.is_none() => None,
            (Condition::Overflow, _) => Some(this.overflow(b, difference, a)),
            _ => this.of_result(condition, difference),
        });
        difference
    }

    /// Writes the two halves of a product, or a quotient and its remainder.
    fn write_pair(&mut self, low: Id, high: Id) {
        self.write_general(RAX, low);
        if self.flow.size(high) == 1 { self.write_register(Register::AH, high) } else { self.write_general(RDX, high) }
    }

    fn multiply_wide(&mut self) {
        let size = self.size_of(0);
        let (a, b) = (self.general_register(RAX, size), self.read(0));
        let (low, high) = (self.flow.binary(Binary::Mul, a, b), self.flow.opaque(1, &[a, b], size));
        self.write_pair(low, high);
        self.set_opaque_conditions(&[a, b]);
    }

    fn divide(&mut self) {
        let size = self.size_of(0);
        let high = if size == 1 { self.register(Register::AH) } else { self.general_register(RDX, size) };
        let inputs = [self.general_register(RAX, size), high, self.read(0)];
        let result = self.flow.opaque(1, &inputs, size);
        self.write_pair(result, result);
        self.set_conditions(|_, _| None);
    }

    /// Writes a general register only if a condition holds. Otherwise even its upper half stays.
    pub(super) fn write_general_if(&mut self, number: u8, condition: Id, value: Id) {
        let size = if self.flow.size(value) == 4 { 8 } else { self.flow.size(value) };
        let (new, old) = (self.flow.fit(value, size), self.general_register(number, size));
        let chosen = self.flow.select(condition, new, old);
        self.write_general(number, chosen);
    }

    fn compare_exchange(&mut self) {
        let [old, new] = [0, 1].map(|operand| self.read(operand));
        let expected = self.general_register(RAX, self.size_of(0));
        let equal = self.flow.compare(Relation::Unchanged, expected, old);
        let others = self.some_condition(&[expected, old]);
        self.set_conditions(|_, condition| Some(if condition == Condition::Zero { equal } else { others }));
        let differs = self.opposite(equal);
        self.write_general_if(RAX, differs, old);
        let target = self.instruction.op0_register();
        if target.is_gpr32() {
            self.write_general_if(target.number() as u8, equal, new);
        } else {
            let result = self.flow.select(equal, new, old);
            self.write(0, result);
        }
    }

    fn compare_exchange_pair(&mut self) {
        let (old, half) = (self.read(0), self.operand_size() / 2);
        let [expected, new] = [[RAX, RDX], [RBX, RCX]].map(|pair| {
            let [low, high] = pair.map(|number| self.general_register(number, half));
            self.flow.concat(low, high)
        });
        let (halves, both) =
            (self.flow.compare_lanes(Relation::Unchanged, half, expected, old), self.flow.constant(3, 1));
        let equal = self.flow.compare(Relation::Equal, halves, both);
        let (result, differs) = (self.flow.select(equal, new, old), self.opposite(equal));
        self.write(0, result);
        for (number, offset) in [(RAX, 0), (RDX, half)] {
            let found = self.flow.extract(old, offset, half);
            self.write_general_if(number, differs, found);
        }
        self.set_conditions(|_, _| Some(equal));
    }

    fn control(&mut self, rule: Rule) {
        let decisive = match rule {
            Rule::Branch => self.holds(),
            Rule::BranchOnCount(size) => {
                let count = self.general_register(RCX, size);
                self.flow.equals_zero(count)
            }
            Rule::Loop => self.count_down(),
            Rule::Return => self.pop(),
            _ if matches!(self.instruction.op0_kind(), OpKind::Register | OpKind::Memory) => self.read(0),
            _ => self.flow.constant(0, 8),
        };
        if !self.flow.is_zero(decisive) {
            self.flow.decide(decisive);
        }
        if matches!(self.summary.control, Control::Call(_)) {
            let return_address = self.flow.constant(0, 8);
            self.push(return_address);
        }
    }

    /// Takes one from the count register, and returns whether a loop goes on.
    fn count_down(&mut self) -> Id {
        use iced_x86::Code::{Loop_rel8_64_ECX, Loope_rel8_64_ECX, Loopne_rel8_64_ECX};
        let is_narrow = matches!(self.instruction.code(), Loop_rel8_64_ECX | Loope_rel8_64_ECX | Loopne_rel8_64_ECX);
        let size = if is_narrow { 4 } else { 8 };
        let (count, one) = (self.general_register(RCX, size), self.flow.constant(1, size));
        let (left, done) = (self.flow.binary(Binary::Sub, count, one), self.flow.compare(Relation::Equal, count, one));
        self.write_general(RCX, left);
        let (more, holds) = (self.opposite(done), if self.instruction.is_loopcc() { Some(self.holds()) } else { None });
        holds.map_or(more, |holds| self.flow.binary(Binary::And, more, holds))
    }

    /// The low bytes of the flags register.
    fn flags_register(&mut self, size: u8) -> Id {
        let mut flags = self.flow.unknown(size);
        for (condition, place) in SINGLE_FLAGS.into_iter().filter(|flag| flag.1 < 8 * size) {
            let bit = self.condition(condition);
            let wide = self.flow.fit(bit, size);
            let placed = self.flow.binary_with(Binary::ShiftLeft, wide, place.into());
            flags = self.flow.binary(Binary::Xor, flags, placed);
        }
        flags
    }

    fn set_flags_register(&mut self, flags: Id) {
        self.set_conditions(|this, condition| {
            SINGLE_FLAGS.iter().find(|flag| flag.0 == condition).map(|flag| this.bit(flags, flag.1))
        });
    }

    /// The pointers keep their shadows: they move by a defined amount, and are checked as addresses.
    pub(super) fn string(&mut self) {
        let accesses = self.summary.accesses();
        if accesses.iter().any(|access| access.shape == Shape::Repeated) {
            return self.define(general(RCX), 8);
        }
        let [(to, a), (_, b)] = [0, 1].map(|operand| {
            if self.is_register(operand) {
                return (None, self.read(operand));
            }
            // The access at `rsi` comes first, but a move names its destination first.
            let at_rdi = matches!(self.instruction.op_kind(operand), OpKind::MemoryESRDI | OpKind::MemoryESEDI);
            let access = if at_rdi { accesses.len() as u8 - 1 } else { 0 };
            (Some(access), self.load(access))
        });
        let steps = matches!(self.summary.control, Control::Branch(_));
        if steps {
            let count = self.general_register(RCX, 8);
            self.flow.decide(count);
        }
        if self.instruction.rflags_modified() != 0 {
            self.subtract(a, b, None);
            if steps {
                let equal = self.flow.compare(Relation::Equal, a, b);
                self.flow.decide(equal);
            }
        } else if let Some(access) = to {
            let value = self.flow.fit(b, self.flow.size(a));
            self.flow.store(access, 0, value);
        } else if self.instruction.op0_register() != Register::DX {
            self.write(0, b);
        }
    }
}
