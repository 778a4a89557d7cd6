//! The nodes and edges of one recorder's call graph.

use crate::ledger::{Cell, Ledger};
use rustc_hash::FxHashMap;

/// A function as the profile tells it apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Context {
    pub function: u32,
    /// Of recursion, from 0.
    pub level: u32,
    pub callers: Vec<u32>,
}

/// The number of a context is twice its function plus its level, unless it has one of these marks. With the first, the
/// rest is the cell of the call that a skipped function is charged to; with the second, an index.
pub const SKIPPED: u32 = 1 << 31;
const LISTED: u32 = 1 << 30;

pub struct Edge<const WIDTH: usize> {
    pub site: Cell,
    pub callee: u32,
    pub calls: u64,
    pub inclusive: [u64; WIDTH],
}

pub struct Graph<const WIDTH: usize> {
    /// The first takes the costs of what has no caller.
    pub edges: Vec<Edge<WIDTH>>,
    by_ends: FxHashMap<(Cell, u32), u32>,
    listed: Vec<Context>,
    numbers: FxHashMap<Context, u32>,
    /// From a cell to a segment.
    pub jumps: FxHashMap<(Cell, u32), u64>,
}

impl<const WIDTH: usize> Graph<WIDTH> {
    pub fn new() -> Self {
        let edges = vec![Edge { site: Cell(0), callee: u32::MAX, calls: 0, inclusive: [0; WIDTH] }];
        Self {
            edges,
            by_ends: Default::default(),
            listed: Vec::new(),
            numbers: Default::default(),
            jumps: Default::default(),
        }
    }

    #[cold]
    pub fn number(&mut self, context: Context) -> u32 {
        if context.level < 2 && context.callers.is_empty() {
            return context.function << 1 | context.level;
        }
        *self.numbers.entry(context).or_insert_with_key(|context| {
            self.listed.push(context.clone());
            LISTED | (self.listed.len() - 1) as u32
        })
    }

    pub fn context(&self, number: u32) -> Context {
        match number & LISTED {
            0 => Context { function: number >> 1, level: number & 1, callers: Vec::new() },
            _ => self.listed[(number & !LISTED) as usize].clone(),
        }
    }

    /// The site's note remembers its latest edge.
    #[inline(always)]
    pub fn edge(&mut self, ledger: &mut Ledger, site: Cell, callee: u32) -> u32 {
        let latest = ledger.note(site);
        if self.edges[*latest as usize].callee != callee {
            *latest = self.find(site, callee).into();
        }
        *latest as u32
    }

    #[inline(never)]
    fn find(&mut self, site: Cell, callee: u32) -> u32 {
        *self.by_ends.entry((site, callee)).or_insert_with(|| {
            self.edges.push(Edge { site, callee, calls: 0, inclusive: [0; WIDTH] });
            self.edges.len() as u32 - 1
        })
    }

    pub fn zero(&mut self) {
        self.edges.iter_mut().for_each(|edge| (edge.calls, edge.inclusive) = (0, [0; WIDTH]));
        self.jumps.clear();
    }
}
