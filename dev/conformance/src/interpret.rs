//! What each operation means, said as plainly as it can be.

use crate::world::{Space, World};
use std::collections::{BTreeSet, HashMap};
use vakt_engine::MACHINE;
use vakt_ir::{Op, Place, Pointer, Temp, Test, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// After the last operation.
    Last,
    Exit,
    Yield,
}

pub struct Prediction {
    pub world: World,
    pub ending: Ending,
    /// The arguments of each call.
    pub echoes: Vec<[u64; 3]>,
}

/// What a call answers.
pub fn echo([a, b, c]: [u64; 3]) -> u64 {
    a.rotate_left(7) ^ b.wrapping_sub(c)
}

struct Interpreter {
    world: World,
    temps: HashMap<u16, u64>,
}

impl Interpreter {
    fn value(&self, value: impl Into<Value>) -> u64 {
        match value.into() {
            Value::Temp(temp) => self.temps[&temp.0],
            Value::Const(constant) => constant,
        }
    }

    fn address(&self, pointer: Pointer, offset: i32) -> u64 {
        let base = match pointer {
            Pointer::Access(number) => self.world.addresses[usize::from(number)],
            Pointer::Register(register) => self.world.read((Space::Registers, register.into()), 8),
            Pointer::Value(value) => self.value(value),
        };
        base.wrapping_add_signed(offset.into())
    }

    fn locate(&self, place: Place) -> (Space, u64) {
        match place {
            Place::Memory(pointer, offset) => (Space::Memory, self.address(pointer, offset)),
            Place::Shadow(pointer, offset) => (Space::Shadow, self.address(pointer, offset)),
            Place::Slot(offset) => (Space::Slots, offset.into()),
            Place::Table(offset) => (Space::Table, offset.into()),
            Place::Entry { offset, index, scale } => {
                (Space::Table, u64::from(offset) + self.value(index) * u64::from(scale))
            }
        }
    }

    fn load(&self, place: Place, size: u8) -> u64 {
        self.world.read(self.locate(place), size)
    }

    fn store(&mut self, place: Place, bytes: &[u8]) {
        self.world.write(self.locate(place), bytes);
    }

    fn holds(&self, test: Test) -> (&'static str, bool) {
        match test {
            Test::Compare(comparison, a, b) => ("Compare", comparison.holds(self.value(a), self.value(b))),
            Test::CompareWith(comparison, a, place) => {
                ("CompareWith", comparison.holds(self.value(a), self.load(place, 8)))
            }
            Test::Differs { place, size, byte } => {
                ("Differs", (0..size).any(|at| self.load(place.plus(at), 1) != u64::from(byte)))
            }
            Test::AnyBits { place, mask } => ("AnyBits", self.load(place, 4) as u32 & mask != 0),
            Test::NoBits { place, mask } => ("NoBits", self.load(place, 4) as u32 & mask == 0),
            Test::BelowStack { pointer, lowest } => {
                let unused =
                    self.load(Place::Slot(lowest), 8)..self.address(Pointer::Register(MACHINE.stack_pointer), 0);
                ("BelowStack", unused.contains(&self.address(pointer, 0)))
            }
            Test::Declines(_) => unreachable!("a routine is a whole function, which no case is"),
        }
    }

    /// Carries out an operation that goes on to the next, and gives its name.
    fn operation(&mut self, op: Op) -> &'static str {
        let (name, result): (_, Option<(Temp, u64)>) = match op {
            Op::Assign { to, value } => ("Assign", Some((to, self.value(value)))),
            Op::Load { to, place, size } => ("Load", Some((to, self.load(place, size)))),
            Op::Lookup { to, place, key } => (
                "Lookup",
                Some((to, if self.load(place, 8) == self.value(key) { self.load(place.plus(8), 8) } else { 0 })),
            ),
            Op::Register { to, offset, size } => {
                ("Register", Some((to, self.world.read((Space::Registers, offset.into()), size))))
            }
            Op::Address { to, pointer, offset } => ("Address", Some((to, self.address(pointer, offset)))),
            Op::Unary { to, op, a } => ("Unary", Some((to, op.apply(self.value(a))))),
            Op::Binary { to, op, a, b } => ("Binary", Some((to, op.apply(self.value(a), self.value(b))))),
            Op::Select { to, condition, a, b } => {
                ("Select", Some((to, self.value(if self.value(condition) != 0 { a } else { b }))))
            }
            Op::Call { to, arguments, .. } => ("Call", Some((to, echo(arguments.map(|it| self.value(it)))))),
            Op::Store { place, size, value } => {
                self.store(place, &self.value(value).to_le_bytes()[..size.into()]);
                ("Store", None)
            }
            Op::Update { place, size, op, value } => {
                self.store(place, &op.apply(self.load(place, size), self.value(value)).to_le_bytes()[..size.into()]);
                ("Update", None)
            }
            Op::Fill { place, size, byte } => {
                self.store(place, &vec![byte; size.into()]);
                ("Fill", None)
            }
            Op::FillShadow { start, end } => {
                self.store(
                    Place::Shadow(Pointer::Value(start), 0),
                    &vec![0xff; (self.value(end) - self.value(start)) as usize],
                );
                ("FillShadow", None)
            }
            Op::Begin(_) | Op::Execute | Op::Successor(_) => unreachable!("they stand between cases"),
            Op::If(_) | Op::End | Op::Break | Op::Exit(_) | Op::Yield => unreachable!("`run` follows them"),
        };
        self.temps.extend(result.map(|(to, value)| (to.0, value)));
        name
    }
}

/// The position after the `End` that closes this many of the open `If`s.
fn skip(ops: &[Op], mut position: usize, mut open: usize) -> usize {
    while open > 0 {
        open = open + usize::from(matches!(ops[position], Op::If(_))) - usize::from(ops[position] == Op::End);
        position += 1;
    }
    position
}

/// Notes in `done` the name of each operation and test that runs.
pub fn run(ops: &[Op], world: World, done: &mut BTreeSet<&'static str>) -> Prediction {
    let mut state = Interpreter { world, temps: HashMap::new() };
    let (mut position, mut open, mut ending, mut echoes) = (0, 0, Ending::Last, Vec::new());
    while let Some(&op) = ops.get(position).filter(|_| ending == Ending::Last) {
        position += 1;
        if let Op::Call { arguments, .. } = op {
            echoes.push(arguments.map(|argument| state.value(argument)));
        }
        done.insert(match op {
            Op::If(test) => {
                let (name, holds) = state.holds(test);
                (position, open) = if holds { (position, open + 1) } else { (skip(ops, position, 1), open) };
                name
            }
            Op::End => {
                open -= 1;
                "End"
            }
            Op::Break => {
                (position, open) = (skip(ops, position, open), 0);
                "Break"
            }
            Op::Exit(_) => {
                ending = Ending::Exit;
                "Exit"
            }
            Op::Yield => {
                ending = Ending::Yield;
                "Yield"
            }
            _ => state.operation(op),
        });
    }
    Prediction { world: state.world, ending, echoes }
}
