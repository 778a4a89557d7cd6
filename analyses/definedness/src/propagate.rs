//! Emits the code that follows definedness through one instruction.
//!
//! A copy or a short rule is emitted as it is. Anything longer runs only if an input has an undefined bit: inline if
//! it can be, else through [`Inline::evaluate`]. There is no "else" for defined inputs. Outputs that are not also
//! inputs are cleared beforehand, and the others are then clear already.

use crate::graph::{Graph, Operand, Term};
use crate::plan::{Plan, access_parts};
use crate::word::ones;
use crate::{Inline, UNDEFINED_CELLS, cell_range, is_stack_pointer};
use arrayvec::ArrayVec;
use std::ops::Range;
use vakt_ir::flow::{Effect, Flow, Operation};
use vakt_ir::{
    AccessKind, BinaryOp, Cells, Code, Comparison, Instruction, Machine, Place, Pointer, Shape, Test, UnaryOp, Value,
    parts,
};

const MASK: Place = Place::Slot(UNDEFINED_CELLS);
/// Larger accesses are not worth checking inline.
const MAX_INLINE_ACCESS: u16 = 64;
/// A rule with more arithmetic than this is left to `evaluate`. Even a long one is many times as fast inline, which is
/// worth its room in hot code, until a block has so many operations.
const LONGEST_RULE: u16 = 112;
const LONGEST_HOT_RULE: u16 = 2000;
const ROOM_FOR_LONG_RULES: usize = 5000;

/// Adds code, to run before the instruction, that brings the shadow up to date with what it will do.
pub fn propagate(code: &mut Code, machine: &Machine, instruction: &Instruction, flow: &Flow, tool: &mut dyn Inline) {
    let accesses = instruction.accesses();
    if accesses.iter().any(|it| matches!(it.shape, Shape::Masked | Shape::Scattered) || it.size > MAX_INLINE_ACCESS) {
        return tool.evaluate(code);
    }
    if accesses.is_empty() && flow.effects().is_empty() {
        return;
    }
    let most = if code.is_hot && code.ops().len() < ROOM_FOR_LONG_RULES { LONGEST_HOT_RULE } else { LONGEST_RULE };
    // About half of the terms prove to be dead.
    let graph = Graph::new(2 * most);
    let plan = Plan::new(&graph, machine, (instruction, flow), most);
    let values = vec![Value::ZERO; graph.term_count()];
    let spills = plan.as_ref().map_or(&[][..], |plan| &plan.spills);
    let mut emitter = Emitter { machine, instruction, flow, graph: &graph, values, spills };
    match &plan {
        Some(plan) => emitter.inline(code, plan, tool),
        None => emitter.call_out(code, tool),
    }
}

fn not_zero(value: Value) -> Test {
    Test::Compare(Comparison::NotEqual, value, Value::ZERO)
}

fn clear(code: &mut Code, bytes: Range<u16>) {
    if bytes.len() > 8 {
        code.fill(Place::Slot(bytes.start), bytes.len() as u16, 0);
    } else {
        parts(bytes.start, bytes.len() as u16).for_each(|(offset, size)| code.store(Place::Slot(offset), size, 0));
    }
}

struct Emitter<'a> {
    machine: &'a Machine,
    instruction: &'a Instruction,
    flow: &'a Flow,
    graph: &'a Graph,
    /// The temporary of each term that has been emitted.
    values: Vec<Value>,
    spills: &'a [Option<u16>],
}

impl Emitter<'_> {
    fn inline(&mut self, code: &mut Code, plan: &Plan, tool: &mut dyn Inline) {
        let mut loaded = ArrayVec::<_, { Code::MAX_LIVE }>::new();
        for (access, offset, size) in access_parts(self.instruction, AccessKind::Write) {
            let shadow = tool.load(code, access, offset, size);
            if let Operand::Term(index) =
                self.graph.add(Term::MemoryShadow { access, offset, size }, ones(size)).operand()
                && let Some(value) = self.values.get_mut(usize::from(index))
            {
                *value = shadow;
            }
            loaded.push(shadow);
        }
        // The tool's own code may hold rare paths, so it stays outside this one.
        let for_tool = || plan.stores.iter().map(|store| store.shadow).chain([plan.decision]);
        let shadows: ArrayVec<_, { Code::MAX_LIVE }> = if plan.is_short() {
            self.rule(code, plan);
            for_tool().map(|operand| self.value(code, operand)).collect()
        } else {
            let any = loaded.into_iter().fold(Value::ZERO, |any, shadow| code.binary(BinaryOp::Or, any, shadow));
            let any = self.prepare(code, any);
            let carry = |operand| matches!(operand, Operand::Term(_)).then(|| code.variable(Value::ZERO));
            let variables: ArrayVec<_, { Code::MAX_LIVE }> = for_tool().map(carry).collect();
            code.when(not_zero(any), |code| {
                self.rule(code, plan);
                for (variable, operand) in variables.iter().zip(for_tool()) {
                    if let Some(variable) = *variable {
                        let value = self.value(code, operand);
                        code.assign(variable, value);
                    }
                }
            });
            variables.iter().map(|variable| variable.map_or(Value::ZERO, Value::from)).collect()
        };
        let decision = shadows[plan.stores.len()];
        if decision != Value::ZERO {
            tool.decide(code, decision);
            self.define_after_report(code, decision);
        }
        for (store, shadow) in plan.stores.iter().zip(shadows) {
            tool.store(code, store.access, store.offset, store.size, shadow);
        }
    }

    fn call_out(&self, code: &mut Code, tool: &mut dyn Inline) {
        let mut any = Value::ZERO;
        for (access, offset, size) in access_parts(self.instruction, AccessKind::Write) {
            let shadow = tool.load(code, access, offset, size);
            any = code.binary(BinaryOp::Or, any, shadow);
        }
        for (access, offset, size) in access_parts(self.instruction, AccessKind::Read) {
            if self.instruction.accesses()[usize::from(access)].kind == AccessKind::Write {
                tool.store(code, access, offset, size, Value::ZERO);
            }
        }
        let any = self.prepare(code, any);
        code.when(not_zero(any), |code| tool.evaluate(code));
    }

    fn define_after_report(&self, code: &mut Code, decision: Value) {
        let cells = self.instruction.reads | self.instruction.writes;
        if !cells.is_empty() {
            code.when(not_zero(decision), |code| {
                cells.indexes().for_each(|index| clear(code, cell_range(self.machine, index)));
                self.update_mask(code, cells, Value::ZERO, Cells::NONE);
            });
        }
    }

    /// The bytes of the register file that the flow reads.
    fn inputs(&self) -> impl Iterator<Item = Range<u16>> {
        self.flow.nodes().iter().filter_map(|node| match node.operation {
            Operation::Get(offset) | Operation::Condition(offset) if !is_stack_pointer(self.machine, offset) => {
                Some(offset..offset + u16::from(node.size))
            }
            _ => None,
        })
    }

    /// Clears the outputs that are not inputs, and returns `any` with the shadows of all input registers added.
    fn prepare(&self, code: &mut Code, mut any: Value) -> Value {
        for (offset, size) in self.inputs().flat_map(|input| parts(input.start, input.len() as u16)) {
            let shadow = code.load(Place::Slot(offset), size);
            any = code.binary(BinaryOp::Or, any, shadow);
        }
        let (mut changed, mut unsure) = (Cells::NONE, Cells::NONE);
        for index in self.instruction.writes.indexes() {
            let cell = cell_range(self.machine, index);
            let outputs = self.flow.effects().iter().filter_map(|effect| match *effect {
                Effect::Put { offset, value } => Some(offset..offset + u16::from(self.flow.size(value))),
                _ => None,
            });
            let (written, read) = (bytes_within(&cell, outputs), bytes_within(&cell, self.inputs()));
            let mut rest = written & !read;
            if rest != 0 {
                changed |= Cells::one(index);
                if rest.count_ones() as usize != cell.len() {
                    unsure |= Cells::one(index);
                }
            }
            while rest != 0 {
                let start = rest.trailing_zeros();
                let end = start + (rest >> start).trailing_ones();
                clear(code, cell.start + start as u16..cell.start + end as u16);
                rest &= u128::MAX.unbounded_shl(end);
            }
        }
        self.update_mask(code, changed, Value::ZERO, unsure);
        any
    }

    /// Computes the plan's terms and writes the shadows of registers.
    fn rule(&mut self, code: &mut Code, plan: &Plan) {
        for &index in &plan.order {
            let value = self.term(code, self.graph.term(index));
            self.values[usize::from(index)] = value;
            self.spills[usize::from(index)].inspect(|&slot| code.store(Place::Slot(slot), 8, value));
        }
        let adjoin = |a: &(u16, Operand), b: &(u16, Operand)| a.0 + 8 == b.0 && [a.1, b.1] == [Operand::Constant(0); 2];
        for run in plan.puts.chunk_by(adjoin) {
            match *run {
                [(offset, shadow)] => {
                    let shadow = self.value(code, shadow);
                    code.store(Place::Slot(offset), 8, shadow);
                }
                _ => clear(code, run[0].0..run[0].0 + 8 * run.len() as u16),
            }
        }
        let undefined = self.value(code, plan.undefined_cells);
        self.update_mask(code, plan.changed, undefined, plan.unsure);
    }

    /// Sets the bits of the `changed` cells: from `undefined`, or by looking at their shadows if `unsure`.
    fn update_mask(&self, code: &mut Code, changed: Cells, undefined: Value, unsure: Cells) {
        if undefined != Value::ZERO {
            let old = code.load(MASK, 8);
            let kept = code.binary(BinaryOp::And, old, !changed.0);
            let new = code.binary(BinaryOp::Or, kept, undefined);
            code.store(MASK, 8, new);
        } else if !changed.is_empty() {
            code.update(MASK, 8, BinaryOp::And, !changed.0);
        }
        for index in unsure.indexes() {
            let cell = cell_range(self.machine, index);
            let test = Test::Differs { place: Place::Slot(cell.start), size: cell.len() as u16, byte: 0 };
            code.when(test, |code| code.update(MASK, 8, BinaryOp::Or, Cells::one(index).0));
        }
    }

    fn value(&self, code: &mut Code, operand: Operand) -> Value {
        match operand {
            Operand::Constant(number) => number.into(),
            Operand::Term(index) => match self.spills[usize::from(index)] {
                Some(slot) => code.load(Place::Slot(slot), 8).into(),
                None => self.values[usize::from(index)],
            },
        }
    }

    fn term(&self, code: &mut Code, term: Term) -> Value {
        let mut operands = term.operands().map(|operand| self.value(code, operand));
        let [a, b, c] = [(); 3].map(|()| operands.next().unwrap_or(Value::ZERO));
        drop(operands);
        match term {
            Term::Slot { offset, size } => code.load(Place::Slot(offset), size).into(),
            Term::Register { offset, size } | Term::Vector { offset, size } => code.register(offset, size),
            Term::Memory { access, offset, size } => {
                code.load(Place::Memory(Pointer::Access(access), offset.into()), size).into()
            }
            Term::Unary(op, _) => code.unary(op, a),
            Term::Binary(BinaryOp::Xor, _, Operand::Constant(u64::MAX)) => code.unary(UnaryOp::Not, a),
            Term::Binary(BinaryOp::And, _, Operand::Constant(0xffff_ffff)) => code.unary(UnaryOp::ZeroExtend(4), a),
            Term::Binary(op, ..) => code.binary(op, a, b),
            Term::Select(..) => code.select(a, b, c),
            Term::Unavailable | Term::MemoryShadow { .. } => unreachable!("a plan does not order these"),
        }
    }
}

/// One bit for each byte of a cell that lies in any of the ranges.
fn bytes_within(cell: &Range<u16>, ranges: impl Iterator<Item = Range<u16>>) -> u128 {
    let from = |offset: u16| u128::MAX.unbounded_shl((offset.clamp(cell.start, cell.end) - cell.start).into());
    ranges.fold(0, |bytes, range| bytes | from(range.start) & !from(range.end))
}
