//! Builds a flow. Equal nodes are shared, so an operation on a value and itself is seen for what it is.

use super::{Binary, Effect, Flow, Id, Node, Operation, Relation, Unary};

/// The size of a mask with one bit for each lane.
fn mask_size(lanes: u8) -> u8 {
    lanes.div_ceil(8)
}

impl Flow {
    pub fn push(&mut self, operation: Operation, size: u8) -> Id {
        let mut computable = !matches!(operation, Operation::Unknown | Operation::Opaque { .. });
        // Two opaque nodes with the same inputs may stand for different results.
        if computable
            && let Some(index) = self.nodes.iter().position(|node| node.size == size && node.operation == operation)
        {
            return Id(index as u8);
        }
        operation.for_each_input(|input| computable &= self.node(input).computable);
        let id = Id(u8::try_from(self.nodes.len()).expect("an instruction has few nodes"));
        self.nodes.push(Node { operation, size, computable });
        id
    }

    pub fn constant(&mut self, value: u64, size: u8) -> Id {
        self.push(Operation::Constant(value & u64::MAX >> (64 - 8 * size.min(8))), size)
    }

    /// `size` bytes with the value in every lane.
    pub fn splat(&mut self, value: u64, lane: u8, size: u8) -> Id {
        let ones = u64::MAX >> (64 - 8 * lane);
        self.constant((value & ones) * (u64::MAX / ones), size)
    }

    pub fn is_zero(&self, id: Id) -> bool {
        self.node(id).operation == Operation::Constant(0)
    }

    pub fn unknown(&mut self, size: u8) -> Id {
        self.push(Operation::Unknown, size)
    }

    pub fn get(&mut self, offset: u16, size: u8) -> Id {
        self.push(Operation::Get(offset), size)
    }

    pub fn load(&mut self, access: u8, offset: u16, size: u8) -> Id {
        self.push(Operation::Load { access, offset }, size)
    }

    pub fn extract(&mut self, a: Id, offset: u8, size: u8) -> Id {
        let whole = self.size(a);
        let aligned = (size.is_power_of_two() || size.is_multiple_of(8)) && offset.is_multiple_of(size.min(8));
        match self.node(a).operation {
            _ if offset == 0 && size == whole => a,
            _ if offset >= whole || self.is_zero(a) => self.constant(0, size),
            Operation::Get(start) if aligned && offset + size <= whole => self.get(start + u16::from(offset), size),
            _ => self.push(Operation::Extract { a, offset }, size),
        }
    }

    /// Cuts a value, or extends it with zeros.
    pub fn fit(&mut self, a: Id, size: u8) -> Id {
        self.extract(a, 0, size)
    }

    pub fn concat(&mut self, low: Id, high: Id) -> Id {
        self.push(Operation::Concat { low, high }, self.size(low) + self.size(high))
    }

    /// `whole` with `part` in place of its bytes at an offset.
    pub fn insert(&mut self, whole: Id, offset: u8, part: Id) -> Id {
        let (end, mut result) = (offset + self.size(part), part);
        if offset > 0 {
            let below = self.fit(whole, offset);
            result = self.concat(below, result);
        }
        if end < self.size(whole) {
            let above = self.extract(whole, end, self.size(whole) - end);
            result = self.concat(result, above);
        }
        result
    }

    pub fn resize(&mut self, a: Id, from: u8, to: u8, signed: bool) -> Id {
        if from == to { a } else { self.push(Operation::Resize { a, from, to, signed }, self.size(a) / from * to) }
    }

    pub fn unary(&mut self, op: Unary, lane: u8, a: Id) -> Id {
        self.push(Operation::Unary { op, lane, a }, self.size(a))
    }

    pub fn lanes(&mut self, op: Binary, lane: u8, a: Id, b: Id) -> Id {
        use Binary::{Add, And, Mask, Max, MaxSigned, Min, MinSigned, Or, ShiftLeft, ShiftRight, Sub, Xor};
        let size = self.size(a);
        debug_assert_eq!(size, self.size(b));
        match op {
            And | Or | Min | Max | MinSigned | MaxSigned if a == b => a,
            Sub | Xor | Mask(Relation::Below | Relation::Less) if a == b => self.constant(0, size),
            Mask(_) if a == b => self.constant(u64::MAX, size),
            Add if a == b => self.lanes_with(ShiftLeft, lane, a, 1),
            Add | Sub | Or | Xor | ShiftLeft | ShiftRight if self.is_zero(b) => a,
            Add | Or | Xor if self.is_zero(a) => b,
            And | Or | Xor => self.push(Operation::Binary { op, lane: size.min(8), a, b }, size),
            _ => self.push(Operation::Binary { op, lane, a, b }, size),
        }
    }

    /// An operation on each lane and a constant.
    pub fn lanes_with(&mut self, op: Binary, lane: u8, a: Id, b: u64) -> Id {
        let b = self.splat(b, lane, self.size(a));
        self.lanes(op, lane, a, b)
    }

    /// An operation on scalars, or a bitwise one.
    pub fn binary(&mut self, op: Binary, a: Id, b: Id) -> Id {
        self.lanes(op, self.size(a).min(8), a, b)
    }

    pub fn binary_with(&mut self, op: Binary, a: Id, b: u64) -> Id {
        self.lanes_with(op, self.size(a).min(8), a, b)
    }

    pub fn not(&mut self, a: Id) -> Id {
        self.binary_with(Binary::Xor, a, u64::MAX)
    }

    /// `!a & b`.
    pub fn and_not(&mut self, a: Id, b: Id) -> Id {
        if a == b {
            return self.constant(0, self.size(a));
        }
        let inverse = self.not(a);
        self.binary(Binary::And, inverse, b)
    }

    pub fn logic(&mut self, table: u8, a: Id, b: Id, c: Id) -> Id {
        // An input that repeats an earlier one is made not to matter.
        let entry = |row: u8| {
            let first = row >> 2;
            let second = if b == a { first } else { row >> 1 & 1 };
            let third = [(a, first), (b, second)].iter().find(|input| input.0 == c).map_or(row & 1, |input| input.1);
            table >> (4 * first + 2 * second + third) & 1
        };
        match (0..8).map(|row| entry(row) << row).sum() {
            0 => self.constant(0, self.size(a)),
            u8::MAX => self.constant(u64::MAX, self.size(a)),
            table => self.push(Operation::Logic { table, a, b, c }, self.size(a)),
        }
    }

    pub fn compare_lanes(&mut self, relation: Relation, lane: u8, a: Id, b: Id) -> Id {
        debug_assert_eq!(self.size(a), self.size(b));
        let lanes = self.size(a) / lane;
        match relation {
            Relation::Below | Relation::Less if a == b => self.constant(0, mask_size(lanes)),
            _ if a == b => self.constant(u64::MAX >> (64 - lanes), mask_size(lanes)),
            _ => self.push(Operation::Compare { relation, lane, a, b }, mask_size(lanes)),
        }
    }

    pub fn compare(&mut self, relation: Relation, a: Id, b: Id) -> Id {
        self.compare_lanes(relation, self.size(a), a, b)
    }

    /// The condition that a value of any size is 0.
    pub fn equals_zero(&mut self, mut a: Id) -> Id {
        while self.size(a) > 8 {
            let half = self.size(a) / 2;
            let (low, high) = (self.fit(a, half), self.extract(a, half, half));
            a = self.binary(Binary::Or, low, high);
        }
        let zero = self.constant(0, self.size(a));
        self.compare(Relation::Equal, a, zero)
    }

    pub fn signs(&mut self, lane: u8, a: Id) -> Id {
        self.push(Operation::Signs { lane, a }, mask_size(self.size(a) / lane))
    }

    pub fn select_lanes(&mut self, lane: u8, mask: Id, a: Id, b: Id) -> Id {
        debug_assert_eq!(self.size(a), self.size(b));
        if a == b { a } else { self.push(Operation::Select { lane, mask, a, b }, self.size(a)) }
    }

    pub fn select(&mut self, condition: Id, a: Id, b: Id) -> Id {
        self.select_lanes(self.size(a), condition, a, b)
    }

    /// `size` bytes, in which each lane is the lane of `a` that `source` gives for it.
    pub fn shuffle(&mut self, lane: u8, a: Id, size: u8, source: impl Fn(u8) -> u8) -> Id {
        let pattern = self.patterns.len() as u16;
        self.patterns.extend((0..size / lane).map(source));
        self.push(Operation::Shuffle { lane, a, pattern }, size)
    }

    /// Repeats a value until it has this size.
    pub fn broadcast(&mut self, a: Id, size: u8) -> Id {
        let lane = self.size(a).min(8);
        let lanes = self.size(a) / lane;
        if self.size(a) == size { a } else { self.shuffle(lane, a, size, |index| index % lanes) }
    }

    /// `size` bytes, each part of which depends in some way on the same part of each input.
    pub fn opaque(&mut self, parts: u8, inputs: &[Id], size: u8) -> Id {
        match *inputs {
            [] => self.unknown(size),
            [a] => self.push(Operation::Opaque { parts, a, b: a }, size),
            [a, b] => self.push(Operation::Opaque { parts, a, b }, size),
            [a, ref rest @ ..] => {
                let b = self.opaque(parts, rest, size);
                self.push(Operation::Opaque { parts, a, b }, size)
            }
        }
    }

    pub fn put(&mut self, offset: u16, value: Id) {
        self.effects.push(Effect::Put { offset, value });
    }

    pub fn store(&mut self, access: u8, offset: u16, value: Id) {
        self.effects.push(Effect::Store { access, offset, value });
    }

    pub fn decide(&mut self, value: Id) {
        self.effects.push(Effect::Decide(value));
    }
}
