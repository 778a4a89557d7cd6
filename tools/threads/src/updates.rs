//! Finds unlocked updates, such as `count++`, in a block's instructions.
//!
//! An update is a load, and a store to the same place of a value that depends on it, with no branch between. Unoptimised
//! code works the address out twice, in other registers. So each value gets a number that is the same wherever the same
//! steps compute it, and two addresses are the same if their numbers are.

use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::mem::discriminant;
use vakt_engine::MACHINE;
use vakt_ir::flow::{Effect, Flow, Operation};
use vakt_ir::{Access, AccessKind, Anchor, Block, Control, Instruction, Shape, StackChange};
use vakt_races::mix;

/// An update's load and store are at most this many instructions apart. Each has a bit in a word.
const WINDOW: usize = 64;

#[derive(Clone, Copy, Default)]
struct Value {
    number: u64,
    /// A bit for each instruction whose load went into it.
    loads: u64,
}

pub fn is_local(access: &Access) -> bool {
    matches!(access.anchor, Anchor::Stack(_) | Anchor::Frame(..0))
}

fn word_access(instruction: &Instruction, kind: AccessKind) -> Option<&Access> {
    let is_word = |access: &&Access| access.kind == kind && access.shape == Shape::Plain && access.size <= 8;
    instruction.accesses().iter().find(is_word).filter(|_| instruction.stack == StackChange::None)
}

/// The indexes of the load and the store of each.
pub fn find(block: &Block) -> Vec<(usize, usize)> {
    let (mut updates, mut first) = (Vec::new(), 0);
    for (index, instruction) in block.instructions.iter().enumerate() {
        if instruction.control != Control::Next {
            first = index + 1;
        } else if let Some(store) = word_access(instruction, AccessKind::Write) {
            let is_alike = |&at: &usize| {
                word_access(&block.instructions[at], AccessKind::Read).is_some_and(|load| match store.anchor {
                    Anchor::Fixed(_) | Anchor::Stack(_) | Anchor::Frame(..0) => load.anchor == store.anchor,
                    _ => !is_local(load) && (load.size, load.displacement) == (store.size, store.displacement),
                })
            };
            let window = first.max((index + 1).saturating_sub(WINDOW))..index;
            // Locals are updated all the time, and are not worth the data flow.
            let load = window.clone().rfind(is_alike).and_then(|latest| {
                if is_local(store) { Some(latest) } else { load_behind(block, window.start, index) }
            });
            updates.extend(load.map(|load| (load, index)));
        }
    }
    updates
}

#[derive(Default)]
struct Numbering {
    /// By word of the register file.
    registers: FxHashMap<u16, Value>,
    /// By the number of the address.
    memory: FxHashMap<u64, Value>,
}

fn hash(value: impl std::hash::Hash) -> u64 {
    mix(FxBuildHasher.hash_one(value), 1)
}

impl Numbering {
    fn register(&self, offset: u16) -> Value {
        self.registers.get(&(offset / 8)).copied().unwrap_or(Value { number: hash(offset / 8), loads: 0 })
    }

    fn address(&self, access: &Access) -> u64 {
        let base = match access.anchor {
            Anchor::Fixed(address) => return hash(address),
            Anchor::Stack(_) | Anchor::StackIndexed => self.register(MACHINE.stack_pointer).number,
            Anchor::ThreadLocal(_) => 1,
            _ => 0,
        };
        let term =
            |cell: usize| hash((self.register(MACHINE.cells[cell].start).number, access.scaled_cells.0 >> cell & 1));
        access.address_cells.indexes().map(term).fold(hash((base, access.displacement)), u64::wrapping_add)
    }

    /// Answers with the loads that went into what the instruction stores.
    fn step(&mut self, flow: &Flow, addresses: &[u64], own_bit: u64) -> u64 {
        let mut values = Vec::<Value>::with_capacity(flow.nodes().len());
        for node in flow.nodes() {
            let part = |whole: Value, offset: u16| {
                let number =
                    if (offset, node.size) == (0, 8) { whole.number } else { hash((whole.number, offset, node.size)) };
                Value { number, ..whole }
            };
            let mut value = match node.operation {
                Operation::Get(offset) => part(self.register(offset), offset % 8),
                Operation::Load { access, offset } => {
                    let address = addresses[usize::from(access)];
                    let held = self.memory.get(&address).copied().unwrap_or(Value { number: hash(address), loads: 0 });
                    part(Value { loads: held.loads | own_bit, ..held }, offset)
                }
                Operation::Constant(word) => Value { number: hash(word), loads: 0 },
                Operation::Binary { op, .. } => Value { number: hash((discriminant(&op), node.size)), loads: 0 },
                Operation::Resize { signed, .. } => Value { number: hash((signed, node.size)), loads: 0 },
                Operation::Unknown | Operation::Condition(_) => Value { number: hash((own_bit, 0)), loads: 0 },
                operation => Value { number: hash((discriminant(&operation), node.size)), loads: 0 },
            };
            node.operation.for_each_input(|input| {
                let input = values[input.index()];
                value = Value { number: hash((value.number, input.number)), loads: value.loads | input.loads };
            });
            values.push(value);
        }
        let mut stored = 0;
        for effect in flow.effects() {
            match *effect {
                Effect::Put { offset, value } => _ = self.registers.insert(offset / 8, values[value.index()]),
                Effect::Store { access, value, .. } => {
                    self.memory.insert(addresses[usize::from(access)], values[value.index()]);
                    stored |= values[value.index()].loads;
                }
                Effect::Decide(_) => {}
            }
        }
        stored
    }
}

/// The load, from `first` on, that the store at `last` updates.
fn load_behind(block: &Block, first: usize, last: usize) -> Option<usize> {
    let (mut numbering, mut flow, mut places, mut stored) = (Numbering::default(), Flow::default(), Vec::new(), 0);
    for (index, instruction) in block.instructions.iter().enumerate().take(last + 1).skip(first) {
        let kind = if index == last { AccessKind::Write } else { AccessKind::Read };
        places.push(word_access(instruction, kind).map(|access| (numbering.address(access), access.size)));
        let addresses: Vec<_> = instruction.accesses().iter().map(|access| numbering.address(access)).collect();
        block.flow.describe(index, &mut flow);
        stored = numbering.step(&flow, &addresses, 1 << (index - first));
    }
    let place = places.pop()?;
    (0..places.len()).rfind(|&at| places[at] == place && stored >> at & 1 != 0).map(|at| first + at)
}
