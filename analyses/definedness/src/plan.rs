//! What inline code for one instruction would compute, in which order, and whether that is affordable.

use crate::graph::{Expression, Graph, Operand, Term};
use crate::interpret::{Inputs, Interpreter, Words, words_of};
use crate::word::{Bits, Word, ones};
use crate::{cell_range, is_stack_pointer, spills};
use arrayvec::ArrayVec;
use vakt_ir::flow::{Effect, Flow};
use vakt_ir::{AccessKind, Cells, Code, Instruction, Machine, Shape, parts};

/// The temporaries that the tool's loads, stores and decisions may take.
const TOOL_TEMPORARIES: usize = 4;
/// Inline code writes no more words than this, and has no more parts of accesses.
const MAX_PUTS: usize = 24;
const MAX_PARTS: usize = 16;

/// The parts of the instruction's plain accesses, apart from those of one kind: the access, an offset and a size.
pub fn access_parts(instruction: &Instruction, except: AccessKind) -> impl Iterator<Item = (u8, u16, u8)> {
    let plain = (0..).zip(instruction.accesses()).filter(move |(_, it)| it.shape == Shape::Plain && it.kind != except);
    plain.flat_map(|(index, access)| parts(0, access.size).map(move |(offset, size)| (index, offset, size)))
}

#[derive(Clone, Copy)]
pub struct Store {
    pub access: u8,
    pub offset: u16,
    pub size: u8,
    pub shadow: Operand,
}

pub struct Plan {
    /// The terms to compute once the shadows of all loads are at hand.
    pub order: Vec<u16>,
    /// For each term, the slot that it waits in, if any.
    pub spills: Vec<Option<u16>>,
    /// The new shadows of words of the register file.
    pub puts: ArrayVec<(u16, Operand), MAX_PUTS>,
    pub stores: ArrayVec<Store, MAX_PARTS>,
    pub decision: Operand,
    /// The cells that change, those of them that must be looked at afterwards, and the new mask of the others.
    pub changed: Cells,
    pub unsure: Cells,
    pub undefined_cells: Operand,
    /// How many terms the rule takes beyond what a copy would.
    pub arithmetic: usize,
}

impl Plan {
    /// `None` if the instruction cannot be followed inline, or not with so little arithmetic.
    pub fn new(
        graph: &Graph,
        machine: &Machine,
        (instruction, flow): (&Instruction, &Flow),
        most: u16,
    ) -> Option<Self> {
        let mut results = Interpreter::new(flow);
        results.run(&mut Leaves { graph, machine }).ok()?;
        let mut puts = ArrayVec::<(u16, Expression), MAX_PUTS>::new();
        let mut stores = ArrayVec::new();
        let mut decision = Expression::from(0);
        for effect in flow.effects() {
            match *effect {
                Effect::Put { offset, .. } if is_stack_pointer(machine, offset) => {}
                Effect::Put { offset, value } => {
                    for (at, size) in words_of(flow.size(value)) {
                        merge(graph, &mut puts, offset + u16::from(at), size, results.word(value, at).shadow)?;
                    }
                }
                Effect::Store { access, offset, value } => {
                    for (at, size) in parts(0, flow.size(value).into()) {
                        let shadow = results.word(value, at as u8).shadow.shr(8 * u64::from(at % 8));
                        let shadow = shadow.masked(ones(size)).operand();
                        stores.try_push(Store { access, offset: offset + at, size, shadow }).ok()?;
                    }
                }
                Effect::Decide(value) => decision = decision | results.undefined_in(value, 0, flow.size(value)),
            }
        }
        puts.retain(|(offset, shadow)| shadow.operand() != slot(graph, *offset, 8).operand());
        puts.sort_unstable_by_key(|put| put.0);

        let mut plan = Self {
            order: Vec::with_capacity(graph.term_count()),
            spills: Vec::new(),
            puts: puts.iter().map(|(offset, shadow)| (*offset, shadow.operand())).collect(),
            stores,
            decision: decision.operand(),
            changed: Cells::NONE,
            unsure: Cells::NONE,
            undefined_cells: Operand::Constant(0),
            arithmetic: 0,
        };
        let mut seen = vec![false; graph.term_count()];
        for root in plan.results().collect::<ArrayVec<_, { MAX_PUTS + MAX_PARTS + 2 }>>() {
            plan.schedule(graph, root, &mut seen)?;
        }
        plan.arithmetic = plan.order.iter().filter(|&&term| graph.term(term).operands().next().is_some()).count();
        plan.find_cells(graph, machine, instruction, &puts);
        seen.resize(graph.term_count(), false);
        plan.schedule(graph, plan.undefined_cells, &mut seen)?;
        (!graph.is_full() && plan.arithmetic <= usize::from(most)).then_some(())?;
        plan.spills = spills::choose(graph, &plan.order, &Vec::from_iter(plan.results()), plan.room(instruction)?)?;
        Some(plan)
    }

    fn results(&self) -> impl Iterator<Item = Operand> {
        let stored = self.stores.iter().map(|store| store.shadow);
        self.puts.iter().map(|put| put.1).chain(stored).chain([self.decision, self.undefined_cells])
    }

    fn find_cells(&mut self, graph: &Graph, machine: &Machine, instruction: &Instruction, puts: &[(u16, Expression)]) {
        let mut mask = Expression::from(0);
        for index in instruction.writes.indexes() {
            let range = cell_range(machine, index);
            let new_word = |offset| puts.iter().find(|put| put.0 == offset).map(|put| put.1);
            let words = range.len() / 8;
            let written = puts.iter().filter(|put| range.contains(&put.0)).count();
            if written == 0 {
                continue;
            }
            self.changed |= Cells::one(index);
            if words > written + 1 {
                self.unsure |= Cells::one(index);
                continue;
            }
            let words = range.clone().step_by(8).map(|at| new_word(at).unwrap_or_else(|| slot(graph, at, 8)));
            mask = mask | words.fold(Expression::from(0), |any, word| any | word).any().shl(index as u64);
        }
        self.undefined_cells = mask.operand();
    }

    /// Orders the terms that an operand needs, each as late as it can be.
    fn schedule(&mut self, graph: &Graph, operand: Operand, seen: &mut [bool]) -> Option<()> {
        let Operand::Term(index) = operand else { return Some(()) };
        match graph.term(index) {
            Term::Unavailable => return None,
            Term::MemoryShadow { .. } => {}
            _ if std::mem::replace(&mut seen[usize::from(index)], true) => {}
            term => {
                term.operands().try_for_each(|operand| self.schedule(graph, operand, seen))?;
                self.order.push(index);
            }
        }
        Some(())
    }

    /// The temporaries that the rule may take, wherever [`crate::propagate`] puts it. `None` if the tool's own code
    /// would have too few.
    fn room(&self, instruction: &Instruction) -> Option<usize> {
        let (loads, stores) = (access_parts(instruction, AccessKind::Write).count(), self.stores.len() + 1);
        let carried = if self.is_short() { 0 } else { stores };
        (loads.max(stores) + TOOL_TEMPORARIES <= Code::MAX_LIVE).then(|| Code::MAX_LIVE - carried)
    }

    /// Whether the rule costs little more than finding out that it is not needed.
    pub fn is_short(&self) -> bool {
        self.arithmetic <= 6 + 2 * self.puts.iter().filter(|put| matches!(put.1, Operand::Term(_))).count()
    }
}

fn slot(graph: &Graph, offset: u16, size: u8) -> Expression<'_> {
    graph.add(Term::Slot { offset, size }, ones(size))
}

/// Adds a write of some bytes to the new words of the register file.
fn merge<'g>(
    graph: &'g Graph,
    puts: &mut ArrayVec<(u16, Expression<'g>), MAX_PUTS>,
    offset: u16,
    size: u8,
    shadow: Expression<'g>,
) -> Option<()> {
    let (start, place) = (offset & !7, 8 * u64::from(offset % 8));
    let old = match puts.iter().position(|put| put.0 == start) {
        Some(index) => puts.swap_remove(index).1,
        None => slot(graph, start, 8),
    };
    puts.try_push((start, old.masked(!(ones(size) << place)) | shadow.shl(place))).ok()
}

struct Leaves<'g> {
    graph: &'g Graph,
    machine: &'g Machine,
}

impl<'g> Inputs<Expression<'g>> for Leaves<'g> {
    fn register(&mut self, offset: u16, size: u8, valued: bool, into: &mut Words<Expression<'g>>) {
        let general = valued && !(self.machine.cell_of(offset) & self.machine.general).is_empty();
        for (at, size) in words_of(size) {
            let (offset, skipped) = (offset + u16::from(at), offset % 8);
            let value = match (valued, general) {
                (false, _) => 0.into(),
                (true, false) if (self.machine.readable)(offset) => {
                    self.graph.add(Term::Vector { offset, size }, ones(size))
                }
                (true, false) => self.graph.unavailable(),
                (true, true) => {
                    let read = if skipped == 0 { size } else { 8 };
                    let whole = self.graph.add(Term::Register { offset: offset - skipped, size: read }, ones(read));
                    whole.shr(8 * u64::from(skipped)).masked(ones(size))
                }
            };
            let shadow = if is_stack_pointer(self.machine, offset) { 0.into() } else { slot(self.graph, offset, size) };
            into.push(Bits { value, shadow });
        }
    }

    fn condition(&mut self, offset: u16, valued: bool) -> Bits<Expression<'g>> {
        Bits {
            value: if valued { self.graph.add(Term::Register { offset, size: 1 }, 1) } else { 0.into() },
            shadow: self.graph.add(Term::Slot { offset, size: 1 }, 1),
        }
    }

    fn memory(&mut self, access: u8, offset: u16, size: u8, valued: bool, into: &mut Words<Expression<'g>>) {
        for (at, size) in words_of(size) {
            let part = |(offset, size): (u16, u8)| {
                let read = |term| self.graph.add(term, ones(size)).shl(8 * u64::from(offset % 8));
                let value = if valued { read(Term::Memory { access, offset, size }) } else { 0.into() };
                Bits { value, shadow: read(Term::MemoryShadow { access, offset, size }) }
            };
            into.push(parts(offset + u16::from(at), size.into()).map(part).fold(Bits::defined(0), Bits::join));
        }
    }
}
