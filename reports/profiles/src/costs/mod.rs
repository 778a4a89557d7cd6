//! Costs by function and line, with calls or without: the files of Cachegrind and Callgrind.

mod own_lines;
mod read;
mod summary;
mod write;

pub use own_lines::is_own_file;
pub use summary::Totals;
pub(crate) use summary::is_recursive;
pub use write::Dump;

use rustc_hash::FxHashMap;
use std::sync::Arc;

pub type Name = Arc<str>;

/// What the formats have for a name that is not known.
pub const UNKNOWN: &str = "???";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    pub object: Name,
    pub file: Name,
    pub name: Name,
}

/// A line of 0 is not known, and neither is an address of 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub address: u64,
    pub file: Name,
    pub line: u32,
    /// For library code that was inlined, the nearest line of the program's own that it was inlined at.
    pub inlined_at: Option<(Name, u32)>,
}

/// The formats have no record for [`Position::inlined_at`], so a comment gives it for the costs that follow, up to the
/// next such comment or function.
const INLINED_AT: &str = "# inlined at";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub at: Position,
    /// An index of [`Costs::functions`].
    pub callee: usize,
    pub target: Position,
    pub count: u64,
    /// Those of the callee and of all that it called.
    pub costs: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Jump {
    pub at: Position,
    pub target: Position,
    pub count: u64,
    /// For a conditional one, how often it was reached.
    pub reached: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Function {
    pub identity: Identity,
    /// The function's own costs, one for each event.
    pub lines: Vec<(Position, Vec<u64>)>,
    pub calls: Vec<Call>,
    pub jumps: Vec<Jump>,
}

#[derive(Clone, Debug, Default)]
pub struct Costs {
    pub command: String,
    pub description: Vec<String>,
    pub events: Vec<String>,
    pub functions: Vec<Function>,
    indexes: FxHashMap<Identity, usize>,
}

pub(crate) fn add(sums: &mut [u64], costs: &[u64]) {
    sums.iter_mut().zip(costs).for_each(|(sum, cost)| *sum = sum.saturating_add(*cost));
}

impl Position {
    pub(crate) fn own_line(&self) -> Option<(&str, u32)> {
        self.inlined_at.as_ref().map(|(file, line)| (&**file, *line))
    }
}

impl Function {
    pub fn add(&mut self, at: &Position, costs: &[u64]) {
        match self.lines.last_mut() {
            Some((last, sums)) if last == at => add(sums, costs),
            _ if costs.iter().all(|&cost| cost == 0) => {}
            _ => self.lines.push((at.clone(), costs.to_vec())),
        }
    }

    /// Sorts the records, and makes one of those for the same place.
    fn tidy(&mut self) {
        self.lines.sort_by(|a, b| a.0.cmp(&b.0));
        self.lines.dedup_by(|next, kept| (next.0 == kept.0).then(|| add(&mut kept.1, &next.1)).is_some());
        self.calls.sort_by(|a, b| (&a.at, a.callee).cmp(&(&b.at, b.callee)));
        self.calls.dedup_by(|next, kept| {
            let is_same = (&next.at, next.callee) == (&kept.at, kept.callee);
            if is_same {
                kept.count = kept.count.saturating_add(next.count);
                add(&mut kept.costs, &next.costs);
            }
            is_same
        });
        self.jumps.sort();
        self.jumps.dedup_by(|next, kept| {
            let is_same =
                (&next.at, &next.target, next.reached.is_some()) == (&kept.at, &kept.target, kept.reached.is_some());
            if is_same {
                kept.count += next.count;
                kept.reached = kept.reached.zip(next.reached).map(|(a, b)| a + b);
            }
            is_same
        });
    }
}

impl Costs {
    pub fn new(command: String, events: Vec<String>) -> Self {
        Self { command, events, ..Self::default() }
    }

    /// The index of a function, which is added if it is new.
    pub fn function(&mut self, identity: Identity) -> usize {
        *self.indexes.entry(identity).or_insert_with_key(|identity| {
            self.functions.push(Function { identity: identity.clone(), ..Function::default() });
            self.functions.len() - 1
        })
    }

    pub fn tidy(&mut self) {
        self.functions.iter_mut().for_each(Function::tidy);
    }

    pub fn total(&self) -> Vec<u64> {
        let mut sums = vec![0; self.events.len()];
        self.functions.iter().flat_map(|function| &function.lines).for_each(|(_, costs)| add(&mut sums, costs));
        sums
    }

    /// Adds another profile of the same events.
    pub fn absorb(&mut self, other: Self) {
        let indexes: Vec<_> = other.functions.iter().map(|function| self.function(function.identity.clone())).collect();
        for (function, &index) in other.functions.into_iter().zip(&indexes) {
            let own = &mut self.functions[index];
            own.lines.extend(function.lines);
            own.calls.extend(function.calls.into_iter().map(|call| Call { callee: indexes[call.callee], ..call }));
            own.jumps.extend(function.jumps);
        }
    }
}
