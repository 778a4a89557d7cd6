//! Loads, stores and atomic operations, of one register or two.

use super::Describer;
use crate::decode::{Index, Kind, Operand};
use crate::registers::{SP, ZERO};
use vakt_ir::flow::{Binary, Id, Relation};
use vakt_ir::{AccessKind, Exclusive, Order};

/// What a load or a store moves.
#[derive(Clone, Copy)]
struct Transfer {
    size: u8,
    is_load: bool,
    is_vector: bool,
    /// The size to which the sign is extended, or `size`.
    signed_size: u8,
}

impl Transfer {
    fn plain(size: u8, is_load: bool) -> Self {
        Self { size, is_load, is_vector: false, signed_size: size }
    }

    fn kind(self) -> AccessKind {
        if self.is_load { AccessKind::Read } else { AccessKind::Write }
    }
}

impl Describer<'_> {
    pub(super) fn load_or_store(&mut self) -> Option<()> {
        let word = self.word;
        match (word.bits(29, 28), word.bit(26), word.bit(24)) {
            (0, false, false) => self.exclusive_or_ordered(),
            (0, true, _) if !word.bit(31) => self.structure(),
            (1, _, false) => self.literal(),
            // `ldapur` and `stlur`.
            (1, false, true) if word.matches(0x0020_0c00, 0) => {
                let transfer = self.single_transfer()?;
                self.mark_atomic(transfer.is_load, !transfer.is_load);
                self.move_one(transfer, Operand::at(word.rn(), word.signed(20, 12)));
                Some(())
            }
            (2, ..) => self.pair(),
            (3, false, false) if word.matches(0x0020_0c00, 0x0020_0000) => self.atomic_operation(),
            (3, ..) => self.single(),
            _ => None,
        }
    }

    fn mark_atomic(&mut self, acquires: bool, releases: bool) {
        self.summary.atomic = true;
        self.summary.order = match (acquires, releases) {
            (false, false) => Order::Unmarked,
            (true, false) => Order::Acquire,
            (false, true) => Order::Release,
            (true, true) => Order::AcquireRelease,
        };
    }

    fn stored(&mut self, transfer: Transfer, number: u8) -> Id {
        if transfer.is_vector { self.vector(number, transfer.size) } else { self.read(number, transfer.size) }
    }

    fn receive(&mut self, transfer: Transfer, number: u8, value: Id) {
        if transfer.is_vector {
            return self.write_vector(number, value);
        }
        let extended = self.flow.resize(value, transfer.size, transfer.signed_size, true);
        self.write(number, extended);
    }

    fn move_register(&mut self, transfer: Transfer, number: u8, operand: Operand) {
        let access = self.access(operand, transfer.kind(), transfer.size.into());
        if transfer.is_load {
            let value = self.flow.load(access, 0, transfer.size);
            self.receive(transfer, number, value);
        } else {
            let value = self.stored(transfer, number);
            self.flow.store(access, 0, value);
        }
    }

    fn move_one(&mut self, transfer: Transfer, operand: Operand) {
        self.move_register(transfer, self.word.rd(), operand);
    }

    /// As one access.
    fn move_two(&mut self, transfer: Transfer, operand: Operand) {
        let (size, registers) = (transfer.size, [self.word.rd(), self.word.ra()]);
        let access = self.access(operand, transfer.kind(), (2 * size).into());
        if transfer.is_load {
            for (offset, number) in [0, size].into_iter().zip(registers) {
                let value = if size < 8 {
                    let both = self.flow.load(access, 0, 2 * size);
                    self.flow.extract(both, offset, size)
                } else {
                    self.flow.load(access, offset.into(), size)
                };
                self.receive(transfer, number, value);
            }
        } else {
            let [low, high] = registers.map(|number| self.stored(transfer, number));
            let both = self.flow.concat(low, high);
            self.flow.store(access, 0, both);
        }
    }

    pub(super) fn advance_base(&mut self, by: Id) {
        let base = self.read_or_sp(self.word.rn(), 8);
        let moved = self.flow.binary(Binary::Add, base, by);
        self.write_or_sp(self.word.rn(), moved);
    }

    /// `form` is 1 if the base moves after the access, and 3 if it moves before.
    fn indexed(&mut self, form: u32, offset: i64) -> Operand {
        if form % 2 == 1 {
            let by = self.flow.constant(offset as u64, 8);
            self.advance_base(by);
        }
        Operand::at(self.word.rn(), if form == 1 { 0 } else { offset })
    }

    /// `None` for a prefetch.
    fn single_transfer(&self) -> Option<Transfer> {
        let (word, size) = (self.word, 1 << self.word.bits(31, 30));
        Some(match (word.bit(26), word.bits(23, 22)) {
            (true, opcode) => {
                Transfer { is_vector: true, ..Transfer::plain(if opcode < 2 { size } else { 16 }, word.bit(22)) }
            }
            (false, opcode @ ..2) => Transfer::plain(size, opcode == 1),
            _ if size == 8 => return None,
            (false, opcode) => Transfer { signed_size: if opcode == 2 { 8 } else { 4 }, ..Transfer::plain(size, true) },
        })
    }

    fn single(&mut self) -> Option<()> {
        let (word, form) = (self.word, self.word.bits(11, 10));
        let has_index = !word.bit(24) && word.bit(21);
        (!has_index || form == 2).then_some(())?;
        let Some(transfer) = self.single_transfer() else {
            self.read_or_sp(word.rn(), 8);
            self.read(if has_index { word.rm() } else { ZERO }, 8);
            return Some(());
        };
        let operand = if word.bit(24) {
            Operand::at(word.rn(), i64::from(word.bits(21, 10)) * i64::from(transfer.size))
        } else if has_index {
            let shift = if word.bit(12) { transfer.size.ilog2() as u8 } else { 0 };
            let index = Index { register: word.rm(), extension: word.bits(15, 13) as u8, shift };
            Operand { index: (word.rm() != ZERO).then_some(index), ..Operand::at(word.rn(), 0) }
        } else {
            self.indexed(form, word.signed(20, 12))
        };
        self.move_one(transfer, operand);
        Some(())
    }

    /// Of a literal, or of each half of a pair. `None` for a prefetch.
    fn wide_transfer(&self, is_load: bool, signed_opcode: u32) -> Option<Transfer> {
        Some(match (self.word.bit(26), self.word.bits(31, 30)) {
            (_, 3) => return None,
            (true, opcode) => Transfer { is_vector: true, ..Transfer::plain(4 << opcode, is_load) },
            (false, opcode) if opcode == signed_opcode => Transfer { signed_size: 8, ..Transfer::plain(4, is_load) },
            (false, opcode) => Transfer::plain(if opcode == 0 { 4 } else { 8 }, is_load),
        })
    }

    fn literal(&mut self) -> Option<()> {
        self.decoded.kind = Kind::Dropped;
        if let Some(transfer) = self.wide_transfer(true, 2) {
            self.decoded.kind = Kind::Literal;
            self.move_one(transfer, Operand::fixed(self.summary.pc.wrapping_add_signed(4 * self.word.signed(23, 5))));
        }
        Some(())
    }

    fn pair(&mut self) -> Option<()> {
        let word = self.word;
        // A store that would extend the sign is one of MTE's.
        let transfer = self.wide_transfer(word.bit(22), 1).filter(|it| it.is_load || it.signed_size == it.size)?;
        let operand = self.indexed(word.bits(24, 23), word.signed(21, 15) * i64::from(transfer.size));
        if word.rn() == SP {
            self.move_two(transfer, operand);
        } else {
            // The program has written two accesses, of which only one may be wrong.
            let second = Operand::at(word.rn(), operand.displacement + i64::from(transfer.size));
            self.move_register(transfer, word.rd(), operand);
            self.move_register(transfer, word.ra(), second);
        }
        Some(())
    }

    fn exclusive_or_ordered(&mut self) -> Option<()> {
        let (word, size, is_load) = (self.word, 1 << self.word.bits(31, 30), self.word.bit(22));
        let (transfer, operand) = (Transfer::plain(size, is_load), Operand::at(word.rn(), 0));
        match (word.bit(23), word.bit(21)) {
            (true, true) => return self.compare_and_swap(size, 1),
            (false, true) if !word.bit(31) => return self.compare_and_swap(4 * size, 2),
            (false, true) => self.move_two(transfer, operand),
            (_, false) => self.move_one(transfer, operand),
        }
        let is_ordered = word.bit(15) || word.bit(23);
        self.mark_atomic(is_ordered && is_load, is_ordered && !is_load);
        if !word.bit(23) && is_load {
            (self.decoded.kind, self.summary.exclusive) = (Kind::ExclusiveLoad, Exclusive::Load);
        } else if !word.bit(23) {
            (self.decoded.kind, self.summary.exclusive) = (Kind::ExclusiveStore, Exclusive::Store);
            self.define(word.rm());
        }
        Some(())
    }

    fn compare_and_swap(&mut self, size: u8, count: u8) -> Option<()> {
        let word = self.word;
        (word.rm().is_multiple_of(count) && word.rd().is_multiple_of(count)).then_some(())?;
        self.mark_atomic(word.bit(22), word.bit(15));
        let access = self.access(Operand::at(word.rn(), 0), AccessKind::Modify, (count * size).into());
        let old = self.flow.load(access, 0, count * size);
        let [expected, new] = [word.rm(), word.rd()].map(|first| {
            let low = self.read(first, size);
            (count == 2).then(|| self.read(first + 1, size)).map_or(low, |high| self.flow.concat(low, high))
        });
        let lane = (count * size).min(8);
        let mut is_same = self.flow.compare_lanes(Relation::Unchanged, lane, old, expected);
        if count * size > 8 {
            // Each half is swapped only if both are the same.
            let halves = self.flow.constant(3, 1);
            let both = self.flow.compare(Relation::Equal, is_same, halves);
            is_same = self.negate(1, both);
        }
        let stored = self.flow.select_lanes(lane, is_same, new, old);
        self.flow.store(access, 0, stored);
        for index in 0..count {
            let part = self.flow.extract(old, index * size, size);
            self.write(word.rm() + index, part);
        }
        Some(())
    }

    fn atomic_operation(&mut self) -> Option<()> {
        use Binary::{Add, And, Max, MaxSigned, Min, MinSigned, Or, Xor};
        let (word, size, opcode) = (self.word, 1 << self.word.bits(31, 30), self.word.bits(15, 12));
        let operand = Operand::at(word.rn(), 0);
        self.mark_atomic(word.bit(23), word.bit(22));
        // `ldapr`.
        if opcode == 12 {
            self.move_one(Transfer::plain(size, true), operand);
            return Some(());
        }
        let access = self.access(operand, AccessKind::Modify, size.into());
        let (old, given) = (self.flow.load(access, 0, size), self.read(word.rm(), size));
        let new = match [Add, And, Xor, Or, MaxSigned, MinSigned, Max, Min].get(opcode as usize) {
            Some(And) => self.flow.and_not(given, old),
            Some(&op) => self.flow.binary(op, old, given),
            None => (opcode == 8).then_some(given)?,
        };
        self.flow.store(access, 0, new);
        self.write(word.rd(), old);
        Some(())
    }
}
