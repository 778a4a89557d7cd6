//! The data flow of one instruction, in SSA form.
//!
//! Nodes compute values from the state *before* the instruction; effects then change that state, in order. A value is
//! 1 to 128 little-endian bytes, and most operations treat it as lanes of 1, 2, 4 or 8 bytes. A scalar is one lane.

mod build;
mod operation;

pub use operation::{Binary, Id, Operation, Relation, Search, Unary};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    pub operation: Operation,
    pub size: u8,
    /// Whether the flow says enough to work out the value: nothing opaque or unknown goes into it.
    pub computable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Writes the register file. The bytes lie within one aligned word, or are whole aligned words.
    Put { offset: u16, value: Id },
    /// Writes part of an access, from an offset that is a multiple of eight. Every byte of it is written once.
    Store { access: u8, offset: u16, value: Id },
    /// The value decides where the program goes next, or which bytes an access touches. A branch on a condition is
    /// taken if it is not 0.
    Decide(Id),
}

/// What one instruction computes. Accesses of [`crate::Shape::Repeated`] are left out.
#[derive(Clone, Debug, Default)]
pub struct Flow {
    nodes: Vec<Node>,
    effects: Vec<Effect>,
    patterns: Vec<u8>,
}

impl Flow {
    /// No finished flow has more nodes than this, nor more eight-byte words in all its values.
    pub const MAX_NODES: usize = 64;
    pub const MAX_WORDS: usize = 192;
    /// In the pattern of a shuffle, a lane of zeros.
    pub const ZERO_LANE: u8 = u8::MAX;

    /// A node's inputs come before it.
    #[inline]
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    #[inline]
    pub fn effects(&self) -> &[Effect] {
        &self.effects
    }

    #[inline]
    pub fn node(&self, id: Id) -> &Node {
        &self.nodes[id.index()]
    }

    #[inline]
    pub fn size(&self, id: Id) -> u8 {
        self.node(id).size
    }

    /// The source lane of each of a shuffle's `lanes` lanes.
    #[inline]
    pub fn pattern(&self, start: u16, lanes: u8) -> &[u8] {
        &self.patterns[start.into()..][..lanes.into()]
    }

    pub fn clear(&mut self) {
        self.nodes.clear();
        self.effects.clear();
        self.patterns.clear();
    }

    /// Drops the nodes that no effect depends on.
    pub fn finish(&mut self) {
        let mut live = [false; 256];
        for effect in &mut self.effects {
            live[effect.value_mut().index()] = true;
        }
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if live[index] {
                node.operation.for_each_input(|input| live[input.index()] = true);
            }
        }
        let mut renamed = [Id(0); 256];
        let mut kept = 0;
        for index in (0..self.nodes.len()).filter(|&index| live[index]) {
            let mut node = self.nodes[index];
            node.operation.for_each_input_mut(|input| *input = renamed[input.index()]);
            renamed[index] = Id(kept as u8);
            self.nodes[kept] = node;
            kept += 1;
        }
        self.nodes.truncate(kept);
        for value in self.effects.iter_mut().map(Effect::value_mut) {
            *value = renamed[value.index()];
        }
    }
}

impl Effect {
    fn value_mut(&mut self) -> &mut Id {
        let (Self::Put { value, .. } | Self::Store { value, .. } | Self::Decide(value)) = self;
        value
    }
}
