//! Works out the shadow of every node of a flow, eight bytes at a time.

use crate::lanes::Lanes;
use crate::rules;
use crate::word::{Bits, Word, ones};
use arrayvec::ArrayVec;
use vakt_ir::Comparison::Equal;
use vakt_ir::flow::{Binary, Flow, Id, Node, Operation, Relation, Search, Unary};
use vakt_ir::{BinaryOp, UnaryOp};

/// The state before the instruction. Each method adds the words of one value to `into`; unless `valued`, only their
/// shadows matter.
pub trait Inputs<W> {
    fn register(&mut self, offset: u16, size: u8, valued: bool, into: &mut Words<W>);
    fn condition(&mut self, offset: u16, valued: bool) -> Bits<W>;
    fn memory(&mut self, access: u8, offset: u16, size: u8, valued: bool, into: &mut Words<W>);
}

pub type Words<W> = ArrayVec<Bits<W>, { Flow::MAX_WORDS }>;

/// The flow needs a number that is not known yet.
pub struct NeedsNumbers;

/// The offset and size of each word of a value.
#[inline(always)]
pub fn words_of(size: u8) -> impl Iterator<Item = (u8, u8)> {
    (0..size.div_ceil(8)).map(move |word| (8 * word, (size - 8 * word).min(8)))
}

/// The nodes whose values some rule looks at, one bit each.
fn valued_nodes(flow: &Flow) -> u64 {
    let mut valued = 0;
    for (index, node) in flow.nodes().iter().enumerate().rev() {
        let is_valued = valued >> index & 1 != 0;
        let mut need = |id: Id| valued |= u64::from(flow.node(id).computable) << id.index();
        match node.operation {
            operation if is_valued => operation.for_each_input(need),
            Operation::Binary { op, b, .. } if moves_bits(op) => need(b),
            Operation::Lookup { indexes: id, .. }
            | Operation::Compress { mask: id, .. }
            | Operation::Expand { mask: id, .. } => need(id),
            Operation::Binary { op: Binary::Xor, .. }
            | Operation::Unary { op: Unary::CountOnes | Unary::SwapBytes, .. }
            | Operation::Extract { .. }
            | Operation::Concat { .. }
            | Operation::Resize { .. }
            | Operation::Signs { .. }
            | Operation::Shuffle { .. }
            | Operation::Opaque { .. } => {}
            operation => operation.for_each_input(need),
        }
    }
    valued
}

/// Whether the first operand is only moved about, so that its value does not matter to its shadow.
fn moves_bits(op: Binary) -> bool {
    use Binary::{Collect, Deposit, RotateLeft, ShiftLeft, ShiftRight, ShiftRightSigned};
    matches!(op, ShiftLeft | ShiftRight | ShiftRightSigned | RotateLeft | Deposit | Collect)
}

pub struct Interpreter<'a, W> {
    flow: &'a Flow,
    words: Words<W>,
    /// Where each node's words begin.
    starts: [u8; Flow::MAX_NODES],
}

impl<'a, W: Word> Interpreter<'a, W> {
    #[inline(always)]
    pub fn new(flow: &'a Flow) -> Self {
        Self { flow, words: Words::new(), starts: [0; Flow::MAX_NODES] }
    }

    pub fn run(&mut self, inputs: &mut impl Inputs<W>) -> Result<(), NeedsNumbers> {
        self.run_valuing(valued_nodes(self.flow), inputs)
    }

    /// Also works out the value of every computable node.
    pub fn run_with_values(&mut self, inputs: &mut impl Inputs<W>) -> Result<(), NeedsNumbers> {
        self.run_valuing(u64::MAX, inputs)
    }

    fn run_valuing(&mut self, valued: u64, inputs: &mut impl Inputs<W>) -> Result<(), NeedsNumbers> {
        for (index, node) in self.flow.nodes().iter().enumerate() {
            self.starts[index] = self.words.len() as u8;
            self.node(node, valued >> index & 1 != 0, inputs)?;
        }
        Ok(())
    }

    /// The word of a value at an offset that is a multiple of eight.
    #[inline(always)]
    pub fn word(&self, id: Id, offset: u8) -> Bits<W> {
        self.words[usize::from(self.starts[id.index()]) + usize::from(offset / 8)]
    }

    /// Whether any of these bytes is undefined, as a word that is 0 if not.
    pub fn undefined_in(&self, id: Id, offset: u8, size: u8) -> W {
        words_of(size).fold(0.into(), |any, (at, size)| any | self.bytes(id, offset + at, size).shadow)
    }

    #[inline(always)]
    fn lane(&self, id: Id, size: u8, index: u8) -> Bits<W> {
        let offset = index * size;
        self.word(id, offset).map(|word| word.shr(8 * u64::from(offset % 8)).masked(ones(size)))
    }

    /// Up to eight bytes from anywhere, with zeros past the end of the value.
    #[inline(always)]
    fn bytes(&self, id: Id, offset: u8, size: u8) -> Bits<W> {
        let (end, skipped) = (self.flow.size(id), offset % 8);
        if offset >= end {
            return Bits::defined(0);
        }
        let mut bits = self.word(id, offset).map(|word| word.shr(8 * u64::from(skipped)));
        if skipped + size > 8 && offset - skipped + 8 < end {
            bits = bits.join(self.word(id, offset + 8).map(|word| word.shl(64 - 8 * u64::from(skipped))));
        }
        bits.map(|word| word.masked(ones(size)))
    }

    /// Adds a value, given each of its lanes.
    #[inline(always)]
    fn push_lanes(&mut self, size: u8, lane: u8, mut each: impl FnMut(&Self, u8) -> Bits<W>) {
        let mut index = 0;
        for (_, size) in words_of(size) {
            let (mut word, mut at) = (Bits::defined(0), 0);
            while at < size {
                word = word.join(each(self, index).map(|bits| bits.shl(8 * u64::from(at))));
                (index, at) = (index + 1, at + lane);
            }
            self.words.push(word);
        }
    }

    /// Adds a mask, given each of its bits.
    #[inline(always)]
    fn push_mask(&mut self, lanes: u8, each: impl Fn(&Self, u8) -> Bits<W>) {
        let place = |index| each(self, index).map(|bit| bit.shl(index.into()));
        let mask = (0..lanes).map(place).fold(Bits::defined(0), Bits::join);
        self.words.push(mask);
    }

    /// A sign is taken from its own lane, so that no lane's rule waits for all the others.
    #[inline(always)]
    fn mask_bit(&self, mask: Id, index: u8) -> Bits<W> {
        match self.flow.node(mask).operation {
            Operation::Signs { lane, a } if index < self.flow.size(a) / lane => {
                self.lane(a, lane, index).bit(8 * lane - 1)
            }
            _ => self.word(mask, 0).bit(index),
        }
    }

    fn computable(&self, id: Id) -> bool {
        self.flow.node(id).computable
    }

    #[inline(always)]
    fn node(&mut self, node: &Node, valued: bool, inputs: &mut impl Inputs<W>) -> Result<(), NeedsNumbers> {
        let size = node.size;
        match node.operation {
            Operation::Constant(value) => self.push_lanes(size, 8, |_, _| Bits::defined(value)),
            Operation::Unknown => self.push_lanes(size, 8, |_, _| Bits::defined(0)),
            Operation::Get(offset) => inputs.register(offset, size, valued, &mut self.words),
            Operation::Condition(offset) => self.words.push(inputs.condition(offset, valued)),
            Operation::Load { access, offset } => inputs.memory(access, offset, size, valued, &mut self.words),
            Operation::Extract { a, offset } => {
                self.push_lanes(size, 8, |this, word| this.bytes(a, offset + 8 * word, (size - 8 * word).min(8)));
            }
            Operation::Concat { low, high } => {
                let split = self.flow.size(low);
                self.push_lanes(size, 8, |this, word| match split.saturating_sub(8 * word) {
                    0 => this.bytes(high, 8 * word - split, 8),
                    8.. => this.word(low, 8 * word),
                    left => this.word(low, 8 * word).join(this.word(high, 0).map(|bits| bits.shl(8 * u64::from(left)))),
                });
            }
            Operation::Resize { a, from, to, signed } => self.push_lanes(size, to, |this, index| {
                let extend = |word: W| if signed { word.unary(UnaryOp::SignExtend(from)) } else { word };
                this.lane(a, from, index).map(|word| extend(word).masked(ones(to)))
            }),
            Operation::Unary { op, lane, a } if node.computable || op == Unary::CountOnes => {
                self.push_lanes(size, lane, |this, index| rules::unary(op, lane, this.lane(a, lane, index)));
            }
            Operation::Binary { op, lane, a, b } => self.binary(node, valued, op, lane, a, b),
            Operation::Logic { table, a, b, c } if node.computable => {
                self.push_lanes(size, 8, |this, word| rules::logic(table, [a, b, c].map(|id| this.word(id, 8 * word))));
            }
            Operation::Compare { relation, lane, a, b } if node.computable => {
                self.push_mask(self.flow.size(a) / lane, |this, index| {
                    rules::compare(relation, lane, this.lane(a, lane, index), this.lane(b, lane, index))
                });
            }
            Operation::Signs { lane, a } => {
                self.push_mask(self.flow.size(a) / lane, |this, index| this.lane(a, lane, index).bit(8 * lane - 1));
            }
            Operation::Select { lane, mask, a, b } if self.computable(mask) => {
                let piece = lane.min(8);
                self.push_lanes(size, piece, |this, index| {
                    let (a, b) = (this.lane(a, piece, index), this.lane(b, piece, index));
                    let may_differ = if node.computable { a.value ^ b.value } else { ones(piece).into() };
                    rules::select(this.mask_bit(mask, index / (lane / piece)), a, b, may_differ)
                });
            }
            Operation::Shuffle { lane, a, pattern } => {
                let pattern = self.flow.pattern(pattern, size / lane);
                self.push_lanes(size, lane, |this, index| match pattern[usize::from(index)] {
                    Flow::ZERO_LANE => Bits::defined(0),
                    source => this.lane(a, lane, source),
                });
            }
            Operation::Lookup { lane, group, table, indexes } if self.computable(indexes) => {
                self.lookup(size, lane, group, table, indexes)?;
            }
            Operation::Compress { lane, mask, a, rest } if self.computable(mask) => {
                self.compress(lane, mask, a, rest)?;
            }
            Operation::Expand { lane, mask, a, rest } if self.computable(mask) => self.expand(lane, mask, a, rest)?,
            Operation::Search { search, lane, pattern, pattern_mask, text, text_mask } if node.computable => {
                self.search(search, lane, [pattern, pattern_mask], [text, text_mask])?;
            }
            Operation::Opaque { parts, a, b } => self.opaque(size, parts, a, b),
            // The rule needs a value that the flow does not give.
            operation => {
                let mut any = W::from(0);
                operation.for_each_input(|id| any = any | self.undefined_in(id, 0, self.flow.size(id)));
                let shadow = any.spread().masked(ones(size.min(8)));
                self.push_lanes(size, 8, |_, _| Bits { value: 0.into(), shadow });
            }
        }
        Ok(())
    }

    fn binary(&mut self, node: &Node, valued: bool, op: Binary, lane: u8, a: Id, b: Id) {
        let (a_known, b_known) = (self.computable(a), self.computable(b));
        // In place of a value that is not known, assume the one that hides nothing.
        let neutral = match op {
            Binary::And => u64::MAX,
            Binary::Or | Binary::Xor => 0,
            _ if b_known && (a_known || moves_bits(op)) => 0,
            _ => return self.opaque(node.size, node.size / lane, a, b),
        };
        let assume = |bits: Bits<W>, known| if known { bits } else { Bits { value: neutral.into(), ..bits } };
        for (offset, size) in words_of(node.size) {
            let (a, b) = (assume(self.word(a, offset), a_known), assume(self.word(b, offset), b_known));
            let skip = !valued && (a.shadow | b.shadow).number() == Some(0);
            self.words.push(if skip { Bits::defined(0) } else { binary_in_word(op, lane, size, a, b) });
        }
    }

    fn opaque(&mut self, size: u8, parts: u8, a: Id, b: Id) {
        let part = size / parts;
        let piece = if parts == 1 { 8 } else { part.min(8) };
        let (a_part, b_part) = (self.flow.size(a) / parts, self.flow.size(b) / parts);
        self.push_lanes(size, piece, |this, index| {
            let (number, left) = (index * piece / part, size - index * piece);
            let any = this.undefined_in(a, number * a_part, a_part) | this.undefined_in(b, number * b_part, b_part);
            Bits { value: 0.into(), shadow: any.spread().masked(ones(piece.min(left))) }
        });
    }

    /// A mask or an index that says where to look: its value and its shadow.
    fn numbers(&self, id: Id) -> Result<(u64, u64), NeedsNumbers> {
        let bits = self.word(id, 0);
        bits.value.number().zip(bits.shadow.number()).ok_or(NeedsNumbers)
    }

    fn lookup(&mut self, size: u8, lane: u8, group: u8, table: Id, indexes: Id) -> Result<(), NeedsNumbers> {
        if group * lane < 8 {
            self.numbers(indexes)?;
        }
        let last = group - 1;
        self.push_lanes(size, lane, |this, place| {
            let index = this.lane(indexes, lane, place).map(|word| word.masked(last.into()));
            let found = match index.value.number() {
                Some(index) => this.lane(table, lane, place & !last | index as u8),
                None => this.unknown_lane(table, lane, (place & !last) * lane, group * lane, index.value),
            };
            Bits { shadow: found.shadow | index.shadow.spread().masked(ones(lane)), ..found }
        });
        Ok(())
    }

    /// The lane with an index that is known only at run time, among the whole words in `size` bytes from `start`.
    fn unknown_lane(&self, id: Id, lane: u8, start: u8, size: u8, index: W) -> Bits<W> {
        let bit = index.shl(u64::from(8 * lane).ilog2().into());
        let word = (1..size / 8).fold(self.word(id, start), |found, number| {
            let (is_here, here) = (bit.shr(6).is(Equal, u64::from(number).into()), self.word(id, start + 8 * number));
            Bits { value: is_here.select(here.value, found.value), shadow: is_here.select(here.shadow, found.shadow) }
        });
        word.map(|word| word.binary(BinaryOp::ShiftRight, bit.masked(63)).masked(ones(lane)))
    }

    fn compress(&mut self, lane: u8, mask: Id, a: Id, rest: Id) -> Result<(), NeedsNumbers> {
        let (size, (mask, undefined)) = (self.flow.size(a), self.numbers(mask)?);
        let lanes = size / lane;
        let mut picked = (0..lanes).filter(|index| (mask | undefined) >> index & 1 != 0);
        let certain = (undefined.trailing_zeros() as u8).min(lanes);
        self.push_lanes(size, lane, |this, place| match picked.next() {
            Some(index) if index < certain => this.lane(a, lane, index),
            Some(_) => Bits { value: 0.into(), shadow: ones(lane).into() },
            None => this.lane(rest, lane, place),
        });
        Ok(())
    }

    fn expand(&mut self, lane: u8, mask: Id, a: Id, rest: Id) -> Result<(), NeedsNumbers> {
        let (mask, undefined) = self.numbers(mask)?;
        self.push_lanes(self.flow.size(a), lane, |this, place| match (mask | undefined) >> place & 1 {
            0 => this.lane(rest, lane, place),
            _ if u32::from(place) >= undefined.trailing_zeros() => Bits { value: 0.into(), shadow: ones(lane).into() },
            _ => this.lane(a, lane, (mask & ((1 << place) - 1)).count_ones() as u8),
        });
        Ok(())
    }

    fn search(&mut self, search: Search, lane: u8, pattern: [Id; 2], text: [Id; 2]) -> Result<(), NeedsNumbers> {
        let (mask, undefined) = self.numbers(pattern[1])?;
        let length = (mask | undefined).checked_ilog2().map_or(0, |last| last as u8 + 1);
        let lanes = self.flow.size(text[0]) / lane;
        let order = if search == Search::SignedRanges { Relation::LessOrEqual } else { Relation::BelowOrEqual };
        self.push_mask(lanes, |this, place| {
            let element = |[vector, _]: [Id; 2], index| this.lane(vector, lane, index);
            let valid = |[_, mask]: [Id; 2], index| this.word(mask, 0).bit(index);
            let equal = |index, at| rules::compare(Relation::Equal, lane, element(pattern, index), element(text, at));
            let in_range = |index: u8| {
                let [low, here, high] = [element(pattern, index - 1), element(text, place), element(pattern, index)];
                rules::and(rules::compare(order, lane, low, here), rules::compare(order, lane, here, high))
            };
            if search == Search::Substring {
                let agrees = |index| rules::and(valid(text, place + index), equal(index, place + index));
                let steps = (0..length.min(lanes - place)).map(|at| rules::or(valid(pattern, at).flip(1), agrees(at)));
                return steps.fold(Bits::defined(1), rules::and);
            }
            let hits = (0..length).map(|index| match search {
                Search::Set => rules::and(valid(pattern, index), equal(index, place)),
                _ if index % 2 == 1 => rules::and(valid(pattern, index), in_range(index)),
                _ => Bits::defined(0),
            });
            rules::and(valid(text, place), hits.fold(Bits::defined(0), rules::or))
        });
        Ok(())
    }
}

/// Applies a rule to each lane in the low `size` bytes of a word.
#[inline(always)]
fn binary_in_word<W: Word>(op: Binary, lane: u8, size: u8, a: Bits<W>, b: Bits<W>) -> Bits<W> {
    if let Some(all) = (size == 8 && lane < 8).then(|| Lanes(lane).binary(op, a, b)).flatten() {
        return all;
    }
    let (mut word, mut at) = (Bits::defined(0), 0);
    while at < 8 * u64::from(size) {
        let cut = |bits: Bits<W>| bits.map(|word| word.shr(at).masked(ones(lane)));
        word = word.join(rules::binary(op, lane, cut(a), cut(b)).map(|bits| bits.shl(at)));
        at += 8 * u64::from(lane);
    }
    word
}
