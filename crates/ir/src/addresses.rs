//! Tells when two accesses on one path touch the same bytes, whichever registers lead to them.
//!
//! Each register holds a *symbol*, which stands for a number that is not known, plus a constant. Copying a register or
//! adding a constant to it keeps the symbol, and anything else makes a new one.

use crate::flow::{Binary, Effect, Flow, Id, Operation};
use crate::{Access, Anchor, Block, Cells, Instruction, Machine, Pointer, StackChange, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Symbol(u32);

const ZERO: Symbol = Symbol(0);
const THREAD: Symbol = Symbol(1);

/// The part of an address that is not known: a symbol, plus another that is multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Base(Symbol, Symbol, u8);

/// Some bytes of the program's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub base: Base,
    pub start: i64,
    pub end: i64,
}

impl Span {
    pub fn covers(&self, other: &Self) -> bool {
        self.base == other.base && self.start <= other.start && other.end <= self.end
    }

    /// Whether it is at the same address in every run of the code, or in every run by one thread.
    pub fn is_static(&self) -> bool {
        matches!(self.base, Base(ZERO | THREAD, ZERO, _))
    }
}

pub struct Addresses<'a> {
    machine: &'a Machine,
    /// By cell.
    registers: [(Symbol, i64); 64],
    symbols: u32,
    flow: Flow,
}

impl<'a> Addresses<'a> {
    /// Nothing is known of any register.
    pub fn new(machine: &'a Machine) -> Self {
        let registers = std::array::from_fn(|cell| (Symbol(2 + cell as u32), 0));
        Self { machine, registers, symbols: 2 + registers.len() as u32, flow: Flow::default() }
    }

    fn cell(&self, register: u16) -> Option<usize> {
        let cell = (self.machine.cell_of(register) & self.machine.general).indexes().next()?;
        (self.machine.cells[cell].start == register).then_some(cell)
    }

    fn register(&self, register: u16) -> Option<(Symbol, i64)> {
        Some(self.registers[self.cell(register)?])
    }

    fn of_access(&self, access: &Access) -> Option<(Base, i64)> {
        let plain = |(symbol, offset): (Symbol, i64), more: i64| (Base(symbol, ZERO, 0), offset.wrapping_add(more));
        Some(match access.anchor {
            Anchor::Stack(offset) => plain(self.register(self.machine.stack_pointer)?, offset.into()),
            Anchor::Frame(offset) => plain(self.register(self.machine.frame_pointer)?, offset.into()),
            Anchor::Register(cell, offset) => plain(self.registers[usize::from(cell)], offset.into()),
            Anchor::Fixed(address) => plain((ZERO, 0), address as i64),
            Anchor::ThreadLocal(offset) => plain((THREAD, 0), offset.into()),
            Anchor::StackIndexed | Anchor::Unknown => {
                let sum = access.sum?;
                let (base, offset) = sum.base.map_or((ZERO, 0), |cell| self.registers[usize::from(cell)]);
                let (index, steps) = self.registers[usize::from(sum.index)];
                let offset = offset.wrapping_add(steps.wrapping_mul(sum.scale.into()));
                (Base(base, index, if index == ZERO { 0 } else { sum.scale }), offset.wrapping_add(access.displacement))
            }
        })
    }

    /// The `size` bytes at `offset` from a pointer in the code around this instruction.
    pub fn span(&self, instruction: &Instruction, pointer: Pointer, offset: i32, size: u16) -> Option<Span> {
        let (base, start) = match pointer {
            Pointer::Access(number) => self.of_access(&instruction.accesses()[usize::from(number)])?,
            Pointer::Register(register) => self.register(register).map(|it| (Base(it.0, ZERO, 0), it.1))?,
            Pointer::Value(Value::Const(address)) => (Base(ZERO, ZERO, 0), address as i64),
            Pointer::Value(Value::Temp(_)) => return None,
        };
        let start = start.checked_add(offset.into())?;
        Some(Span { base, start, end: start.checked_add(size.into())? })
    }

    fn value(&self, id: Id) -> Option<(Symbol, i64)> {
        let node = Some(self.flow.node(id)).filter(|node| node.size == 8)?;
        match node.operation {
            Operation::Get(register) => self.register(register),
            Operation::Constant(number) => Some((ZERO, number as i64)),
            Operation::Binary { op: op @ (Binary::Add | Binary::Sub), lane: 8, a, b } => {
                match (self.value(a)?, op, self.value(b)?) {
                    ((symbol, a), Binary::Sub, (ZERO, b)) => Some((symbol, a.wrapping_sub(b))),
                    ((symbol, a), Binary::Add, (ZERO, b)) | ((ZERO, b), Binary::Add, (symbol, a)) => {
                        Some((symbol, a.wrapping_add(b)))
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// Follows the instruction at `index` as it runs.
    pub fn pass(&mut self, block: &Block, index: usize) {
        let (instruction, machine) = (&block.instructions[index], self.machine);
        let moved = |from: u16, by: i32| self.register(from).map(|it| (it.0, it.1.wrapping_add(by.into())));
        let sp = match instruction.stack {
            StackChange::None => moved(machine.stack_pointer, 0),
            StackChange::By(bytes) => moved(machine.stack_pointer, bytes),
            StackChange::ToFrame(offset) => moved(machine.frame_pointer, offset),
            StackChange::Adjusted | StackChange::Replaced => None,
        };
        let written = instruction.writes & machine.general;
        let mut known = None;
        if written.0.is_power_of_two() && instruction.accesses().is_empty() && !instruction.vector {
            self.flow.clear();
            block.flow.describe(index, &mut self.flow);
            for effect in self.flow.effects() {
                if let Effect::Put { offset, value } = *effect
                    && machine.cell_of(offset) == written
                {
                    known = self.value(value);
                }
            }
        }
        self.set(written, known);
        self.set(machine.cell_of(machine.stack_pointer), sp);
    }

    /// Any register may have changed.
    pub fn forget(&mut self) {
        self.set(self.machine.general, None);
    }

    fn set(&mut self, cells: Cells, value: Option<(Symbol, i64)>) {
        for cell in cells.indexes() {
            self.symbols += 1;
            self.registers[cell] = value.unwrap_or((Symbol(self.symbols), 0));
        }
    }
}
