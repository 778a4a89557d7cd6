//! The lists in a thread's table that translated code fills for the simulation.
//!
//! They have the accesses that pass a [`Filter`], the conditional branches, and the indirect ones. Following
//! each is one tight loop, with no branch that depends on the shape of the program.
//!
//! An entry's last word has a byte for the simulation, then five for the tool's *label*, and two more for the simulation.

use super::caches::FETCH;
use super::filter::{self, Filter};
use crate::{List, Segments};
use std::sync::atomic::AtomicU64;
use vakt_engine::Thread;
use vakt_ir::Place;
use vakt_options::Options;

/// No block has more probes than this.
const MOST_IN_BLOCK: usize = 256;
/// A [`Lister`](super::Lister) that makes no room needs the lists to be followed within this many segments.
pub const MOST_SEGMENTS: usize = 600;
/// A list is full with so many. It has room for as many again, which is more than one trace adds.
const ENTRIES: usize = 4096;
const FILTERS: usize = 8;
/// An address, and a word that starts with the distance to the last byte.
pub const ACCESSES: List = List { cursor: 0, start: FILTERS + filter::WORDS, capacity: 2 * ENTRIES };
/// A word that starts with the outcome.
pub const BRANCHES: List =
    List { cursor: 2, start: ACCESSES.start + 2 * MOST_IN_BLOCK * MOST_SEGMENTS, capacity: ENTRIES };
/// The target, and a word that ends with the lowest two bytes of the branch's own address.
pub const TARGETS: List = List { cursor: 4, start: BRANCHES.start + 2 * ENTRIES, capacity: 2 * ENTRIES };
pub const LISTS: [List; 3] = [ACCESSES, BRANCHES, TARGETS];
/// The first word of the table that is the tool's. It has room for one for each segment, and for a small list.
pub const SPARE: usize = TARGETS.start + 4 * ENTRIES;
const _: () = assert!(8 * (SPARE + 4096 + Segments::MOST) <= Place::TABLE_SIZE);

/// For data and for code.
pub fn filters(options: &Options) -> [Filter; 2] {
    let filters = [Filter::new(FILTERS, options.d1), Filter::new(FILTERS + 1, options.i1)];
    if super::follows_lines(options) { filters.map(Filter::open) } else { filters }
}

pub struct Batch {
    pub accesses: &'static [[AtomicU64; 2]],
    pub branches: &'static [AtomicU64],
    pub targets: &'static [[AtomicU64; 2]],
}

/// One thread's, or no thread's and then always empty.
#[derive(Clone, Copy)]
pub struct Lists {
    table: &'static [AtomicU64],
    filters: [Filter; 2],
}

impl Lists {
    pub fn new(options: &Options, thread: Option<&Thread>) -> Self {
        let lists = Self { table: thread.map_or(&[], Thread::table), filters: filters(options) };
        thread.inspect(|thread| LISTS.into_iter().for_each(|list| list.set_up(thread.table())));
        lists.clear_filters();
        lists
    }

    pub fn clear_filters(self) {
        self.filters.into_iter().filter(|_| !self.table.is_empty()).for_each(|filter| filter.clear(self.table));
    }

    /// For bytes that have been used without being listed.
    pub fn forget(self, address: u64, size: u64) {
        let filter = self.filters[usize::from(address & FETCH != 0)];
        [address, address.wrapping_add(size - 1)].into_iter().for_each(|byte| filter.forget(self.table, byte));
    }

    /// Empties the lists. What they held stays until the thread goes on.
    #[inline]
    pub fn take(self) -> Batch {
        let [accesses, branches, targets] = LISTS.map(|list| list.words(self.table));
        LISTS.into_iter().for_each(|list| list.truncate(self.table, 0));
        Batch { accesses: accesses.as_chunks().0, branches, targets: targets.as_chunks().0 }
    }

    pub fn take_back_branch(self) {
        BRANCHES.truncate(self.table, BRANCHES.words(self.table).len().saturating_sub(1));
    }
}

#[inline(always)]
pub fn label_in(word: u64) -> u64 {
    word << 16 >> 24
}
