//! Makes up cases that use all that [`Code`] allows, and nothing else.

use crate::world::WORDS;
use std::sync::Arc;
use vakt_engine::MACHINE;
use vakt_ir::flow::{Flow, Operation};
use vakt_ir::{
    AccessKind, BinaryOp, Block, Code, Comparison, HelperId, Instruction, Op, Place, Pointer, Shape, Slots, Temp, Test,
    UnaryOp, Value, Version,
};
use vakt_testkit::Random;

pub const PREDICT: HelperId = HelperId(0);
pub const CHECK: HelperId = HelperId(1);
pub const EXITED: HelperId = HelperId(2);
pub const WRONG_VERSION: HelperId = HelperId(3);
pub const ECHO: HelperId = HelperId(0x3fff);

pub const SUCCESSORS: [Version; 2] = [Version(0), Version(62)];
const AFTER_EXIT: Version = Version(255);

/// How many bytes a case may use of the slots, of the table, of the scratch page and of its shadow.
pub const AREA: u16 = 320;
/// And of the shadow on either side of an access, and of the stack pointer.
pub const NEAR: u16 = 32;

vakt_ir::slots! {
    from Slots::ALL;
    /// The version in which the next block must run.
    pub SUCCESSOR: 8;
    /// 0 in the run that follows a yield, so that the program gets on.
    pub MAY_YIELD: 8;
    pub FIRST_SLOT: AREA;
}

const SIZES: [u8; 4] = [1, 2, 4, 8];
const COMPARISONS: [Comparison; 5] =
    [Comparison::Equal, Comparison::NotEqual, Comparison::Below, Comparison::NotBelow, Comparison::LessSigned];
const BINARY: [BinaryOp; 10] = {
    use BinaryOp::*;
    [Add, And, Or, Sub, Mul, Xor, ShiftLeft, ShiftRight, ShiftRightSigned, RotateLeft]
};
/// An operation may have two temporaries for its addresses, and one for its result.
const MOST_KEPT: usize = Code::MAX_LIVE - 3;

/// Adds a case to some of the block's instructions, and to `cases`. Only the seed and the addresses decide which.
pub fn block(block: &Block, code: &mut Code, (seed, scratch): (u64, u64), cases: &mut Vec<Arc<[Op]>>) {
    let mut flow = Flow::default();
    for (index, instruction) in block.instructions.iter().enumerate() {
        let mut random = Random((seed << 32 ^ instruction.pc).wrapping_mul(0x9e37_79b9_7f4a_7c15).swap_bytes());
        let successor = *random.pick(&SUCCESSORS);
        code.begin(index);
        if index == 0 {
            enter(code, block.version, successor);
        }
        if (index, block.version) != (0, AFTER_EXIT) && random.below(3) == 0 {
            block.flow.describe(index, &mut flow);
            code.call(PREDICT, [cases.len() as u64, 0, 0].map(Value::Const));
            let (start, length) = (code.ops().len(), 1 + random.below(24));
            let most_kept = *random.pick(&[1, 3, MOST_KEPT]);
            Case { random, instruction, flow: &flow, scratch, most_kept, kept: Vec::new(), depth: 0 }.run(code, length);
            cases.push(code.ops()[start..].into());
            code.call(CHECK, [Value::ZERO; 3]);
        }
        code.execute();
    }
}

fn enter(code: &mut Code, version: Version, successor: Version) {
    if version == AFTER_EXIT {
        code.call(EXITED, [Value::ZERO; 3]);
    } else {
        let (found, wanted) = (Value::Const(version.0.into()), code.load(Place::Slot(SUCCESSOR), 8).into());
        let is_wrong = Test::Compare(Comparison::NotEqual, wanted, found);
        code.when(is_wrong, |code| _ = code.call(WRONG_VERSION, [found, wanted, Value::ZERO]));
    }
    code.store(Place::Slot(SUCCESSOR), 8, u64::from(successor.0));
    code.push(Op::Successor(successor));
}

struct Case<'a> {
    random: Random,
    instruction: &'a Instruction,
    flow: &'a Flow,
    scratch: u64,
    most_kept: usize,
    /// The temporaries that later operations may use, each with the depth at which it was defined.
    kept: Vec<(Temp, usize)>,
    /// How many `If`s are open.
    depth: usize,
}

impl Case<'_> {
    fn below(&mut self, limit: u16) -> u16 {
        self.random.below(limit.into()) as u16
    }

    fn value(&mut self) -> Value {
        match self.random.below(4) {
            1.. if !self.kept.is_empty() => self.random.pick(&self.kept).0.into(),
            _ => Value::Const(*self.random.pick(&WORDS)),
        }
    }

    /// A plain access of the instruction's, with its number.
    fn access(&mut self) -> Option<(u8, &vakt_ir::Access)> {
        let number = self.below(2) as u8;
        Some((number, self.instruction.accesses().get(usize::from(number)).filter(|it| it.shape == Shape::Plain)?))
    }

    fn place(&mut self, code: &mut Code, size: u16) -> Place {
        let offset = self.below(AREA - size + 1);
        let near = i32::from(self.below((2 * NEAR).saturating_sub(size) + 1)) - i32::from(NEAR);
        let either = if self.below(2) == 0 { Place::Memory } else { Place::Shadow };
        match (self.below(8), self.access().map(|access| access.0)) {
            (0 | 1, Some(number)) if size <= NEAR => Place::Shadow(Pointer::Access(number), near),
            (2, _) if size <= NEAR => Place::Shadow(Pointer::Register(MACHINE.stack_pointer), near),
            (3, _) => either(Pointer::Value(self.scratch.into()), offset.into()),
            (4, _) => {
                let address =
                    code.variable((self.scratch + u64::from(offset)).wrapping_add_signed((-near).into()).into());
                either(Pointer::Value(address.into()), near)
            }
            (5, _) if size <= 64 => {
                let index = self.value();
                code.entry((offset % 128).into(), index, 15, *self.random.pick(&SIZES))
            }
            (6, _) => Place::Table(offset.into()),
            _ => Place::Slot(FIRST_SLOT + offset),
        }
    }

    /// Also the memory that the instruction itself is about to read.
    fn source(&mut self, code: &mut Code, size: u16) -> Place {
        match self.access() {
            Some((number, access)) if access.kind == AccessKind::Read && access.size >= size => {
                Place::Memory(Pointer::Access(number), (access.size - size).into())
            }
            _ => self.place(code, size),
        }
    }

    fn register(&mut self, code: &mut Code) -> Value {
        // Only a condition that the instruction reads is sure to have been kept.
        let condition = self.flow.nodes().iter().find_map(|node| match node.operation {
            Operation::Condition(offset) => Some(offset),
            _ => None,
        });
        if let Some(offset) = condition.filter(|_| self.below(2) == 0) {
            return code.register(offset, 1);
        }
        let word = 8 * self.below(MACHINE.file_size / 8);
        if (MACHINE.readable)(word) {
            return code.register(word, 8);
        }
        let register = MACHINE.cells[*self.random.pick(&Vec::from_iter(MACHINE.general.indexes()))].start;
        let size = *self.random.pick(&SIZES);
        let within =
            if register == MACHINE.stack_pointer { 0 } else { self.below(8 / u16::from(size)) * u16::from(size) };
        code.register(register + within, size)
    }

    fn expression(&mut self, code: &mut Code) -> Value {
        let (size, [a, b, c]) = (*self.random.pick(&SIZES), [(); 3].map(|()| self.value()));
        match self.below(12) {
            0 | 1 => {
                let place = self.source(code, size.into());
                code.load(place, size).into()
            }
            2 => {
                let place = self.source(code, 16);
                code.lookup(place, a)
            }
            3 => self.register(code),
            4 => {
                let register = Pointer::Register(*self.random.pick(&[
                    MACHINE.stack_pointer,
                    MACHINE.frame_pointer,
                    MACHINE.result,
                ]));
                let other = *self.random.pick(&[register, Pointer::Value(a)]);
                let pointer = self.access().map_or(other, |access| Pointer::Access(access.0));
                code.address(pointer, *self.random.pick(&[0, 8, -129, 1 << 20]))
            }
            5 => {
                use UnaryOp::*;
                code.unary(*self.random.pick(&[Not, Negate, SwapBytes, ZeroExtend(size), SignExtend(size), Spread]), a)
            }
            6 => code.select(a, b, c),
            7 => code.binary(BinaryOp::Compare(*self.random.pick(&COMPARISONS)), a, b),
            8 => code.call(ECHO, [a, b, c]),
            _ => code.binary(*self.random.pick(&BINARY), a, b),
        }
    }

    fn test(&mut self, code: &mut Code) -> Test {
        let (comparison, [a, b]) = (*self.random.pick(&COMPARISONS), [(); 2].map(|()| self.value()));
        let (mask, size) = (*self.random.pick(&[1, 0x80, 0x100, 0x0180_0000, 1 << 31, u32::MAX]), 1 + self.below(64));
        match self.below(7) {
            6 => {
                let near_sp = code.address(Pointer::Register(MACHINE.stack_pointer), 8 * i32::from(self.below(4)) - 16);
                let pointer = self.access().map_or(Pointer::Value(near_sp), |access| Pointer::Access(access.0));
                let (lowest, value) = (FIRST_SLOT + 8 * self.below(AREA / 8), *self.random.pick(&[a, near_sp]));
                code.store(Place::Slot(lowest), 8, value);
                Test::BelowStack { pointer, lowest }
            }
            0 => Test::Compare(comparison, a, b),
            1 => Test::CompareWith(comparison, a, self.source(code, 8)),
            2 => Test::AnyBits { place: self.source(code, 4), mask },
            3 => Test::NoBits { place: self.source(code, 4), mask },
            _ => {
                let size = *self.random.pick(&[1, 2, 4, 8, 16, 32, size]);
                Test::Differs { place: self.source(code, size), size, byte: *self.random.pick(&[0, 0xff]) }
            }
        }
    }

    /// Stores a temporary where the check will see it, as its last use.
    fn retire(&mut self, code: &mut Code, temp: Temp) {
        code.store(Place::Slot(FIRST_SLOT + 8 * self.below(AREA / 8)), 8, temp);
    }

    fn statement(&mut self, code: &mut Code) {
        let (size, value) = (*self.random.pick(&SIZES), self.value());
        match self.below(16) {
            0 | 1 => {
                let place = self.place(code, size.into());
                code.store(place, size, value);
            }
            2 => {
                let place = self.place(code, size.into());
                code.update(place, size, *self.random.pick(&BINARY[..3]), value);
            }
            3 => {
                let longest = *self.random.pick(&[NEAR, 192]);
                let size = 1 + self.below(longest);
                let place = self.place(code, size);
                code.fill(place, size, *self.random.pick(&[0, 0xff]));
            }
            4 => {
                let start = self.scratch + 32 + u64::from(self.below(64));
                // It may or may not fill these too.
                code.fill(Place::Shadow(Pointer::Value(start.into()), -32), 32, 0xff);
                let [start, end] =
                    [start, start + 1 + u64::from(self.below(200))].map(|it| code.variable(it.into()).into());
                code.push(Op::FillShadow { start, end });
            }
            5 if !self.kept.is_empty() => code.assign(self.random.pick(&self.kept).0, value),
            6..=8 if self.depth < 3 => {
                let test = self.test(code);
                code.when(test, |code| self.rare_path(code));
            }
            _ => {
                let temp = match self.expression(code) {
                    Value::Temp(temp) if self.kept.iter().all(|it| it.0 != temp) => temp,
                    folded => code.variable(folded),
                };
                self.kept.push((temp, self.depth));
                if self.kept.len() > self.most_kept {
                    // One that was defined outside a rare path must live to that path's end.
                    let own = self.kept.iter().position(|it| it.1 == self.depth).expect("one was just defined");
                    let (temp, _) = self.kept.remove(own);
                    self.retire(code, temp);
                }
            }
        }
    }

    fn rare_path(&mut self, code: &mut Code) {
        self.depth += 1;
        let length = self.random.below(4);
        self.run(code, length);
        self.depth -= 1;
        match self.below(12) {
            0 | 1 => code.push(Op::Break),
            2 => code.push(Op::Exit(AFTER_EXIT)),
            3 => code
                .when(Test::Differs { place: Place::Slot(MAY_YIELD), size: 8, byte: 0 }, |code| code.push(Op::Yield)),
            _ => {}
        }
    }

    fn run(&mut self, code: &mut Code, length: usize) {
        (0..length).for_each(|_| self.statement(code));
        while let Some((temp, _)) = self.kept.pop_if(|it| it.1 == self.depth) {
            self.retire(code, temp);
        }
    }
}
