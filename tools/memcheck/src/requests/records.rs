//! What the program has told Memcheck about its memory: blocks of its own allocators, names, and ranges to ignore.

use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use vakt_engine::lock;
use vakt_heap::leak::Leaks;
use vakt_heap::{Block, Event, StackId, Totals};

/// How many freed blocks are remembered, for reports of their later use.
const MOST_FREED: usize = 1 << 16;
/// An address this close to a block is blamed on it, as is any in a larger red zone.
const NEAR: u64 = 16;

/// Blocks by their start and end. Those of `MALLOCLIKE_BLOCK` may nest.
#[derive(Default)]
pub struct Pool {
    pub blocks: BTreeMap<(u64, u64), Block>,
    pub red_zone: u64,
    pub is_zeroed: bool,
    /// Freeing one of its blocks frees the loose blocks within.
    pub frees_contents: bool,
}

impl Pool {
    pub fn add(&mut self, block: Block) {
        self.blocks.insert((block.start, block.end()), block);
    }

    /// Takes out the smallest block that starts here.
    pub fn take(&mut self, start: u64) -> Option<Block> {
        let key = *self.blocks.range((start, 0)..=(start, u64::MAX)).next()?.0;
        self.blocks.remove(&key)
    }

    fn neighbours(&self, address: u64) -> impl Iterator<Item = &Block> {
        let (before, after) = (self.blocks.range(..=(address, u64::MAX)), self.blocks.range((address, u64::MAX)..));
        let is_near = move |block: &&Block| distance(block, address) <= self.red_zone.max(NEAR);
        before.rev().take(1).chain(after.take(1)).map(|entry| entry.1).filter(is_near)
    }
}

/// 0 within the block.
fn distance(block: &Block, address: u64) -> u64 {
    block.start.saturating_sub(address).max(address.saturating_add(1).saturating_sub(block.end()))
}

pub struct Name {
    pub range: Range<u64>,
    pub text: String,
    pub stack: StackId,
}

#[derive(Default)]
pub struct All {
    /// The blocks that belong to no pool.
    pub loose: Pool,
    pub pools: FxHashMap<u64, Pool>,
    pub names: BTreeMap<u64, Name>,
    pub totals: Totals,
    /// Of the latest search for leaks before the end.
    pub latest_search: Option<Leaks>,
    freed: VecDeque<Block>,
    ignored: Vec<Range<u64>>,
    names_given: u64,
}

impl All {
    pub fn note_freed(&mut self, block: Block, event: Event) {
        if self.freed.len() == MOST_FREED {
            self.freed.pop_front();
        }
        self.freed.push_back(Block { freed: Some(event), ..block });
        self.totals.frees += 1;
    }

    pub fn freed_at(&self, start: u64) -> Option<Block> {
        self.freed.iter().rev().find(|block| block.start == start).copied()
    }

    /// Answers with a handle.
    pub fn name(&mut self, range: Range<u64>, text: String, stack: StackId) -> u64 {
        self.names.insert(self.names_given, Name { range, text, stack });
        self.names_given += 1;
        self.names_given - 1
    }

    pub fn ignore(&mut self, range: Range<u64>, is_ignored: bool) {
        let rest = |old: &Range<u64>| [old.start..old.end.min(range.start), old.start.max(range.end)..old.end];
        self.ignored = self.ignored.iter().flat_map(rest).filter(|part| !part.is_empty()).collect();
        self.ignored.extend(is_ignored.then_some(range));
    }

    fn all_pools(&self) -> impl Iterator<Item = &Pool> {
        self.pools.values().chain([&self.loose])
    }
}

#[derive(Default)]
pub struct Records {
    pub all: Mutex<All>,
    /// Most programs tell nothing, and then no lock is taken.
    in_use: AtomicBool,
}

impl Records {
    pub(super) fn edit(&self) -> MutexGuard<'_, All> {
        self.in_use.store(true, Relaxed);
        lock(&self.all)
    }

    fn read(&self) -> Option<MutexGuard<'_, All>> {
        self.in_use.load(Relaxed).then(|| lock(&self.all))
    }

    pub fn ignores(&self, address: u64) -> bool {
        self.read().is_some_and(|all| all.ignored.iter().any(|range| range.contains(&address)))
    }

    /// The name that was last given to a range that holds the address, in a sentence, and where it was given.
    pub fn name_of(&self, address: u64) -> Option<(String, StackId)> {
        let all = self.read()?;
        let Name { range, text, stack } = all.names.values().rev().find(|name| name.range.contains(&address))?;
        let (offset, size) = (address - range.start, range.end - range.start);
        Some((format!("Address {address:#x} is {offset} bytes inside a {text} of size {size} client-defined"), *stack))
    }

    /// The block that holds the address, or the one that last did, or the live one beside it.
    pub fn block_near(&self, address: u64) -> Option<Block> {
        let all = self.read()?;
        let live = all.all_pools().flat_map(|pool| pool.neighbours(address));
        let live = live.min_by_key(|block| (distance(block, address), block.size));
        let freed = all.freed.iter().rev().find(|block| block.range().contains(&address));
        match (live, freed) {
            (Some(live), Some(freed)) if distance(live, address) == 0 && live.size <= freed.size => Some(*live),
            _ => freed.or(live).copied(),
        }
    }

    pub fn live_blocks(&self) -> Vec<Block> {
        self.read().map_or(Vec::new(), |all| all.all_pools().flat_map(|pool| pool.blocks.values()).copied().collect())
    }
}
