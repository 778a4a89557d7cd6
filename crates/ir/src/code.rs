//! The operations that a tool puts around the program's instructions.
//!
//! Values are 64 bits wide. A temporary lives until the next [`Op::Execute`] or [`Op::Begin`] at most, and no more than
//! [`Code::MAX_LIVE`] may be live at once; what must last longer goes into a per-thread slot. Control flow is
//! structured, so the back end's allocator is one pass. The program's registers and flags are never disturbed.

use crate::{Block, Routine};

/// A key that the tool owns, for translating one address in several ways. Branches go to the default version,
/// unless [`Op::Successor`] names another below 63. Versions 192 to 254 are the engine's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Version(pub u8);

/// Names one of the tool's Rust functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HelperId(pub u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Temp(pub u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Temp(Temp),
    Const(u64),
}

impl Value {
    pub const ZERO: Self = Self::Const(0);
    pub const ONES: Self = Self::Const(u64::MAX);
}

impl From<Temp> for Value {
    fn from(temp: Temp) -> Self {
        Self::Temp(temp)
    }
}

impl From<u64> for Value {
    fn from(constant: u64) -> Self {
        Self::Const(constant)
    }
}

/// An address in the program. The back end folds it into the operation that uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointer {
    /// The address of the current instruction's access with this index. Valid until the instruction executes.
    Access(u8),
    /// The value of the general register at this offset in the register file.
    Register(u16),
    Value(Value),
}

/// Bytes that an operation reads or writes. The second field is an offset in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The program's memory; a fault here is the current instruction's.
    Memory(Pointer, i32),
    /// The shadow of the program's memory, byte for byte.
    Shadow(Pointer, i32),
    /// The tool's storage for this thread.
    Slot(u16),
    /// More of the same, for a tool that has asked for a table. The tool keeps within it, and pays for what it touches.
    Table(u32),
    /// In the table, at `offset` plus `index` times `scale`, which is 1, 2, 4 or 8.
    Entry { offset: u32, index: Temp, scale: u8 },
}

impl Place {
    /// The most that a tool can ask for.
    pub const TABLE_SIZE: usize = 64 << 20;

    #[inline]
    pub fn plus(self, bytes: u16) -> Self {
        match self {
            Self::Memory(pointer, offset) => Self::Memory(pointer, offset + i32::from(bytes)),
            Self::Shadow(pointer, offset) => Self::Shadow(pointer, offset + i32::from(bytes)),
            Self::Slot(offset) => Self::Slot(offset + bytes),
            Self::Table(offset) => Self::Table(offset + u32::from(bytes)),
            Self::Entry { offset, index, scale } => Self::Entry { offset: offset + u32::from(bytes), index, scale },
        }
    }
}

/// Cuts bytes into runs that one load or store can move, each an offset and a size.
pub fn parts(mut offset: u16, size: u16) -> impl Iterator<Item = (u16, u8)> {
    let end = offset + size;
    std::iter::from_fn(move || {
        let size = 1 << (end - offset).min(8).checked_ilog2()?;
        offset += size;
        Some((offset - size, size as u8))
    })
}

/// Shifts and rotations take their count modulo 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    RotateLeft,
    /// 1 if the comparison holds, else 0.
    Compare(Comparison),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Below,
    NotBelow,
    LessSigned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnaryOp {
    Not,
    Negate,
    SwapBytes,
    /// From the low 1, 2 or 4 bytes.
    ZeroExtend(u8),
    SignExtend(u8),
    /// All ones if any bit is set, else 0.
    Spread,
}

impl Comparison {
    pub fn holds(self, a: u64, b: u64) -> bool {
        match self {
            Self::Equal => a == b,
            Self::NotEqual => a != b,
            Self::Below => a < b,
            Self::NotBelow => a >= b,
            Self::LessSigned => (a as i64) < b as i64,
        }
    }
}

impl BinaryOp {
    pub fn apply(self, a: u64, b: u64) -> u64 {
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft => a.wrapping_shl(b as u32),
            Self::ShiftRight => a.wrapping_shr(b as u32),
            Self::ShiftRightSigned => (a as i64).wrapping_shr(b as u32) as u64,
            Self::RotateLeft => a.rotate_left(b as u32),
            Self::Compare(comparison) => comparison.holds(a, b).into(),
        }
    }
}

impl UnaryOp {
    pub fn apply(self, a: u64) -> u64 {
        let unused = |size: u8| 64 - 8 * u32::from(size);
        match self {
            Self::Not => !a,
            Self::Negate => a.wrapping_neg(),
            Self::SwapBytes => a.swap_bytes(),
            Self::ZeroExtend(size) => a << unused(size) >> unused(size),
            Self::SignExtend(size) => ((a << unused(size)) as i64 >> unused(size)) as u64,
            Self::Spread => u64::from(a != 0).wrapping_neg(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    Compare(Comparison, Value, Value),
    /// Compares a value with the eight bytes at a place.
    CompareWith(Comparison, Value, Place),
    /// Whether any of `size` bytes differs from `byte`, which is 0 or 0xFF.
    Differs {
        place: Place,
        size: u16,
        byte: u8,
    },
    /// Whether the four bytes at a place have any bit of `mask`.
    AnyBits {
        place: Place,
        mask: u32,
    },
    /// The opposite of `AnyBits`.
    NoBits {
        place: Place,
        mask: u32,
    },
    /// Whether the address lies below the stack pointer, and not below the word in the slot `lowest`.
    BelowStack {
        pointer: Pointer,
        lowest: u16,
    },
    /// Has the back end carry out the function that starts here, and holds if it has not.
    Declines(Routine),
}

/// Sizes of single loads and stores are 1, 2, 4 or 8; loads extend with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// What follows belongs to the block's instruction with this index. A signal may be delivered here.
    Begin(u16),
    /// The program's instruction runs. What follows runs only if it goes on to the next instruction.
    Execute,
    /// Hands the thread to the engine before the current instruction, for what a call has left it to do.
    Yield,
    /// The program's branches from here on, and the end of the block, go to this version.
    Successor(Version),
    Assign {
        to: Temp,
        value: Value,
    },
    Load {
        to: Temp,
        place: Place,
        size: u8,
    },
    /// The word that follows the one at `place` if that one is `key`, else 0.
    Lookup {
        to: Temp,
        place: Place,
        key: Value,
    },
    Store {
        place: Place,
        size: u8,
        value: Value,
    },
    /// `place = place op value`, for `Add`, `And` or `Or`. Not atomic.
    Update {
        place: Place,
        size: u8,
        op: BinaryOp,
        value: Value,
    },
    /// Sets `size` bytes to `byte`, which is 0 or 0xFF.
    Fill {
        place: Place,
        size: u16,
        byte: u8,
    },
    /// Sets the shadow from `start` up to `end` to 0xFF, and perhaps up to 32 bytes below. For short ranges.
    FillShadow {
        start: Value,
        end: Value,
    },
    /// Reads bytes of a general register, a condition as 0 or 1, or a word of a [readable](crate::Machine::readable) vector.
    Register {
        to: Temp,
        offset: u16,
        size: u8,
    },
    Address {
        to: Temp,
        pointer: Pointer,
        offset: i32,
    },
    Unary {
        to: Temp,
        op: UnaryOp,
        a: Value,
    },
    Binary {
        to: Temp,
        op: BinaryOp,
        a: Value,
        b: Value,
    },
    /// `a` if `condition` is not 0, else `b`.
    Select {
        to: Temp,
        condition: Value,
        a: Value,
        b: Value,
    },
    /// Runs what follows, up to the matching `End`, if the test holds. That is laid out as the rare case.
    If(Test),
    End,
    /// Goes to the end of the outermost `If`.
    Break,
    /// Goes on at the current instruction, which has not run, in another version.
    Exit(Version),
    /// Calls Rust. Unless `clobbers`, which suits the entry of a function, vector registers and flags are kept.
    Call {
        to: Temp,
        helper: HelperId,
        arguments: [Value; 3],
        clobbers: bool,
    },
}

/// A translation in the making. Constants are folded as it is built.
#[derive(Debug, Default)]
pub struct Code {
    ops: Vec<Op>,
    temps: u16,
    /// It is for a trace, and so worth more work and more room.
    pub is_hot: bool,
}

impl Code {
    pub const MAX_LIVE: usize = 13;

    #[inline]
    pub fn ops(&self) -> &[Op] {
        &self.ops
    }

    pub fn ops_mut(&mut self) -> &mut Vec<Op> {
        &mut self.ops
    }

    pub fn clear(&mut self) {
        self.ops.clear();
        self.temps = 0;
    }

    #[inline(always)]
    pub fn push(&mut self, op: Op) {
        self.ops.push(op);
    }

    /// The block with nothing added.
    pub fn copy(&mut self, block: &Block) {
        for index in 0..block.instructions.len() {
            self.begin(index);
            self.execute();
        }
    }

    /// Instructions are begun and executed in order. If the tool stops early, the program goes on in a new block.
    #[inline]
    pub fn begin(&mut self, index: usize) {
        self.temps = 0;
        self.push(Op::Begin(index as u16));
    }

    /// Has `add` put more code at the start of each instruction, which it is given the index of.
    pub fn insert_at_each_begin(&mut self, mut add: impl FnMut(&mut Self, usize)) {
        let ops = std::mem::take(&mut self.ops);
        for group in ops.chunk_by(|_, next| !matches!(next, Op::Begin(_))) {
            self.push(group[0]);
            if let Op::Begin(index) = group[0] {
                // No operation defines more than one temporary, so these numbers are free.
                self.temps = group.len() as u16;
                add(self, index.into());
            }
            self.ops.extend_from_slice(&group[1..]);
        }
    }

    #[inline]
    pub fn execute(&mut self) {
        self.push(Op::Execute);
    }

    fn define(&mut self, op: impl FnOnce(Temp) -> Op) -> Temp {
        let temp = Temp(self.temps);
        self.temps += 1;
        self.push(op(temp));
        temp
    }

    /// A temporary that [`Code::assign`] may change, to carry a value out of an `If`.
    pub fn variable(&mut self, value: Value) -> Temp {
        self.define(|to| Op::Assign { to, value })
    }

    pub fn assign(&mut self, to: Temp, value: Value) {
        self.push(Op::Assign { to, value });
    }

    pub fn load(&mut self, place: Place, size: u8) -> Temp {
        self.define(|to| Op::Load { to, place, size })
    }

    pub fn lookup(&mut self, place: Place, key: Value) -> Value {
        self.define(|to| Op::Lookup { to, place, key }).into()
    }

    /// The place in the table at `offset` plus `scale` times the bits of `value` that are in `mask`.
    pub fn entry(&mut self, offset: u32, value: Value, mask: u32, scale: u8) -> Place {
        match self.binary(BinaryOp::And, value, u64::from(mask)) {
            Value::Const(index) => Place::Table(offset + index as u32 * u32::from(scale)),
            Value::Temp(index) => Place::Entry { offset, index, scale },
        }
    }

    #[inline]
    pub fn store(&mut self, place: Place, size: u8, value: impl Into<Value>) {
        self.push(Op::Store { place, size, value: value.into() });
    }

    pub fn update(&mut self, place: Place, size: u8, op: BinaryOp, value: impl Into<Value>) {
        self.push(Op::Update { place, size, op, value: value.into() });
    }

    #[inline]
    pub fn fill(&mut self, place: Place, size: u16, byte: u8) {
        self.push(Op::Fill { place, size, byte });
    }

    pub fn register(&mut self, offset: u16, size: u8) -> Value {
        self.define(|to| Op::Register { to, offset, size }).into()
    }

    pub fn address(&mut self, pointer: Pointer, offset: i32) -> Value {
        self.define(|to| Op::Address { to, pointer, offset }).into()
    }

    pub fn unary(&mut self, op: UnaryOp, a: Value) -> Value {
        match (op, a) {
            (_, Value::Const(a)) => Value::Const(op.apply(a)),
            (UnaryOp::ZeroExtend(8) | UnaryOp::SignExtend(8), _) => a,
            _ => self.define(|to| Op::Unary { to, op, a }).into(),
        }
    }

    pub fn binary(&mut self, op: BinaryOp, a: impl Into<Value>, b: impl Into<Value>) -> Value {
        use BinaryOp::{Add, And, Mul, Or, RotateLeft, ShiftLeft, ShiftRight, ShiftRightSigned, Sub, Xor};
        let (a, b) = (a.into(), b.into());
        match (op, a, b) {
            (_, Value::Const(a), Value::Const(b)) => Value::Const(op.apply(a, b)),
            (Add | Mul | And | Or | Xor, Value::Const(_), _) => self.binary(op, b, a),
            (Add | Sub | Or | Xor | ShiftLeft | ShiftRight | ShiftRightSigned | RotateLeft, _, Value::ZERO) => a,
            (And, _, Value::ONES) | (ShiftLeft | ShiftRight | ShiftRightSigned | RotateLeft, Value::ZERO, _) => a,
            (And | Mul, _, Value::ZERO) | (Or, _, Value::ONES) => b,
            (And | Or, _, _) if a == b => a,
            _ => self.define(|to| Op::Binary { to, op, a, b }).into(),
        }
    }

    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Value {
        match condition {
            Value::ZERO => b,
            Value::Const(_) => a,
            _ if a == b => a,
            _ => self.define(|to| Op::Select { to, condition, a, b }).into(),
        }
    }

    /// Adds a rare path. Temporaries that it defines end with it.
    #[inline(always)]
    pub fn when(&mut self, test: Test, body: impl FnOnce(&mut Self)) {
        if let Test::Compare(comparison, Value::Const(a), Value::Const(b)) = test
            && !comparison.holds(a, b)
        {
            return;
        }
        self.push(Op::If(test));
        body(self);
        self.push(Op::End);
    }

    #[inline(always)]
    pub fn exit_when(&mut self, test: Test, version: Version) {
        self.when(test, |code| code.push(Op::Exit(version)));
    }

    pub fn call(&mut self, helper: HelperId, arguments: [Value; 3]) -> Value {
        self.define(|to| Op::Call { to, helper, arguments, clobbers: false }).into()
    }

    /// For the entry of a function. It is cheaper if the vector registers may be lost.
    pub fn call_as_function(&mut self, helper: HelperId, arguments: [Value; 3], keeps_vectors: bool) -> Value {
        self.define(|to| Op::Call { to, helper, arguments, clobbers: !keeps_vectors }).into()
    }
}
