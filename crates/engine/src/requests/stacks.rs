//! The stacks that the program has named, so that a move from one to another is never taken for a large frame.

use crate::lock;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
struct Table {
    lowest_by_id: FxHashMap<u64, u64>,
    /// The highest byte, by the lowest byte and the id.
    highest: BTreeMap<(u64, u64), u64>,
}

impl Table {
    fn holder(&self, address: u64) -> Option<u64> {
        let (&(_, id), &highest) = self.highest.range(..=(address, u64::MAX)).next_back()?;
        // An empty stack's pointer is just past its highest byte.
        (address <= highest.saturating_add(1)).then_some(id)
    }

    fn insert(&mut self, id: u64, one_end: u64, other_end: u64) {
        self.lowest_by_id.insert(id, one_end.min(other_end));
        self.highest.insert((one_end.min(other_end), id), one_end.max(other_end));
    }

    fn remove(&mut self, id: u64) -> bool {
        self.lowest_by_id.remove(&id).and_then(|lowest| self.highest.remove(&(lowest, id))).is_some()
    }
}

#[derive(Default)]
pub struct RegisteredStacks {
    table: Mutex<Table>,
    last_id: AtomicU64,
}

impl RegisteredStacks {
    pub(super) fn add(&self, one_end: u64, other_end: u64) -> u64 {
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        lock(&self.table).insert(id, one_end, other_end);
        id
    }

    pub(super) fn remove(&self, id: u64) {
        lock(&self.table).remove(id);
    }

    pub(super) fn change(&self, id: u64, one_end: u64, other_end: u64) {
        let mut table = lock(&self.table);
        if table.remove(id) {
            table.insert(id, one_end, other_end);
        }
    }

    /// Whether a stack pointer that went from one address to the other entered or left a registered stack.
    #[inline]
    pub fn is_switch(&self, from: u64, to: u64) -> bool {
        self.last_id.load(Relaxed) != 0 && {
            let table = lock(&self.table);
            table.holder(from) != table.holder(to)
        }
    }

    pub(crate) fn lock_for_fork(&self) -> impl Sized {
        lock(&self.table)
    }
}
