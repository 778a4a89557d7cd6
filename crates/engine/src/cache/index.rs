//! Which translations exist, which exits are linked to each, and how they are taken out again.

use super::lists::make_room;
use super::store::{Store, Tier, read_exit};
use rustc_hash::FxHashMap;
use std::ops::Range;
use vakt_host::block::MAX_BLOCK_BYTES;
use vakt_host::emit::{Placement, Translation};
use vakt_host::lookup::key;
use vakt_ir::Version;
use vakt_pages::SMALLEST_PAGE as PAGE;

const NONE: u32 = u32::MAX;
const FIRST_BUCKETS: usize = 8 << 10;
/// Blocks that start within this many bytes share a bucket.
const BUCKET_BYTES: u64 = 16;

/// Names a translated block until the next flush.
pub type Number = u32;

/// One block in one version. Offsets are from the start of the cache, and 0 where there is none.
pub struct Translated {
    pub pc: u64,
    pub length: u16,
    pub version: Version,
    pub tier: Tier,
    /// Some trace holds a copy of it.
    is_traced: bool,
    pub is_stub: bool,
    /// It starts a function that was found too long or too crooked to go into its callers' traces.
    pub is_never_inlined: bool,
    /// 0 once it has been discarded.
    pub entry: u32,
    pub entrance: u32,
    pub countdown: u32,
    /// How often it had run when its countdown was last wound up again.
    pub earlier_runs: u32,
    first_linked: u32,
    /// The next block that starts in the same page.
    next_in_page: Number,
    /// The next in the same bucket.
    next_nearby: Number,
}

/// The blocks that a trace was made from, and those of them that other code enters through it.
struct Trace {
    legs: Box<[Number]>,
    entries: Box<[Number]>,
}

pub struct Index {
    pub store: Store,
    blocks: Vec<Translated>,
    traces: Vec<Trace>,
    /// The first live block of each bucket. Neighbours in the program are neighbours here, which spares the data cache.
    buckets: Vec<Number>,
    by_page: FxHashMap<u64, Number>,
}

impl std::ops::Index<Number> for Index {
    type Output = Translated;
    fn index(&self, number: Number) -> &Translated {
        &self.blocks[number as usize]
    }
}

impl std::ops::IndexMut<Number> for Index {
    fn index_mut(&mut self, number: Number) -> &mut Translated {
        &mut self.blocks[number as usize]
    }
}

/// What [`Index::discard`] has dropped.
#[derive(Default)]
pub struct Discarded {
    pub blocks: u64,
    pub has_traces: bool,
}

impl Index {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            blocks: Vec::new(),
            traces: Vec::new(),
            buckets: vec![NONE; FIRST_BUCKETS],
            by_page: Default::default(),
        }
    }

    /// No thread may be in the cache.
    pub fn clear(&mut self) {
        self.store.reset();
        self.blocks.clear();
        self.traces.clear();
        self.buckets.fill(NONE);
        self.by_page.clear();
    }

    pub fn has_traces(&self) -> bool {
        !self.traces.is_empty()
    }

    fn bucket(&self, pc: u64) -> usize {
        (pc / BUCKET_BYTES) as usize & (self.buckets.len() - 1)
    }

    fn sharing_bucket_with(&self, pc: u64) -> impl Iterator<Item = Number> {
        let listed = |number: Number| (number != NONE).then_some(number);
        std::iter::successors(listed(self.buckets[self.bucket(pc)]), move |&number| listed(self[number].next_nearby))
    }

    fn add_to_bucket(&mut self, number: Number) {
        if self[number].entry != 0 {
            let bucket = self.bucket(self[number].pc);
            self[number].next_nearby = std::mem::replace(&mut self.buckets[bucket], number);
        }
    }

    fn take_from_bucket(&mut self, number: Number) {
        let (pc, next) = (self[number].pc, self[number].next_nearby);
        let (bucket, before) =
            (self.bucket(pc), self.sharing_bucket_with(pc).find(|&it| self[it].next_nearby == number));
        match before {
            Some(before) => self[before].next_nearby = next,
            None => self.buckets[bucket] = next,
        }
    }

    pub fn find(&self, pc: u64, version: Version) -> Option<Number> {
        self.sharing_bucket_with(pc).find(|&number| self[number].pc == pc && self[number].version == version)
    }

    /// Takes in the first translation of the `length` bytes at `pc`, which has been installed.
    pub fn add_block(&mut self, pc: u64, length: u16, version: Version, translation: &Translation) -> Number {
        let (number, offset) =
            (self.blocks.len() as Number, |it: Option<u64>| it.map_or(0, |it| self.store.offset(it)));
        make_room(&mut self.blocks, 1, (self.store.range().end - self.store.range().start) as usize / 1024);
        self.blocks.push(Translated {
            pc,
            length,
            version,
            tier: Tier::First,
            is_traced: false,
            is_stub: false,
            is_never_inlined: false,
            entry: self.store.offset(translation.entry),
            entrance: offset(translation.entrance),
            countdown: offset(translation.countdown),
            earlier_runs: 0,
            first_linked: 0,
            next_in_page: self.by_page.insert(pc / PAGE, number).unwrap_or(NONE),
            next_nearby: NONE,
        });
        if 2 * self.blocks.len() > self.buckets.len() {
            self.buckets = vec![NONE; 4 * self.buckets.len()];
            (0..number).for_each(|number| self.add_to_bucket(number));
        }
        self.add_to_bucket(number);
        self.link_exits(translation);
        number
    }

    /// Takes in a trace that has been installed, given its blocks and whether each is an entry.
    pub fn add_trace(&mut self, legs: &[(Number, bool)], translation: &Translation) {
        for (&(number, is_entry), placed) in legs.iter().zip(&translation.legs) {
            self[number].is_traced = true;
            if is_entry {
                // What led to the first translation comes back to the engine, which sends it here.
                self.cut_off(number);
                let entry = self.store.offset(placed.starts[0]);
                let block = &mut self[number];
                (block.tier, block.entry, block.entrance) = (Tier::Trace, entry, 0);
            }
        }
        self[legs[0].0].entrance = translation.entrance.map_or(0, |entrance| self.store.offset(entrance));
        let entries = legs.iter().filter(|leg| leg.1).map(|leg| leg.0).collect();
        self.traces.push(Trace { legs: legs.iter().map(|leg| leg.0).collect(), entries });
        self.link_exits(translation);
    }

    fn link_exits(&mut self, translation: &Translation) {
        for &record in &translation.links {
            let record = self.store.offset(record);
            let exit = read_exit(self.store.range(), record);
            if let Some(target) = self.find(exit.pc, Version(exit.version)) {
                self.link(record, target);
            }
        }
    }

    pub fn link(&mut self, record: u32, number: Number) {
        let block = &mut self.blocks[number as usize];
        if self.store.link(record, block.entry, block.first_linked) {
            block.first_linked = record;
        }
    }

    /// Lets indirect branches find the block. `buffers` serves to make an entrance, if it has none.
    pub fn open_entrance(&mut self, number: Number, buffers: &mut Translation) {
        let block = &mut self.blocks[number as usize];
        let key = key(block.pc, block.version);
        if block.entrance == 0 {
            let tier = if self.store.has_room(block.tier) { block.tier } else { Tier::First };
            let placement = Placement { entrance: true, ..self.store.placement(tier, None) };
            buffers.emit_entrance(&placement, key, placement.cache.start + u64::from(block.entry));
            self.store.install(tier, buffers);
            block.entrance = buffers.entrance.map_or(0, |entrance| self.store.offset(entrance));
        }
        self.store.add_to_chain(key, block.entrance);
    }

    /// Makes the block's present translation unreachable.
    fn cut_off(&mut self, number: Number) {
        let block = &mut self.blocks[number as usize];
        self.store.unlink_all(std::mem::take(&mut block.first_linked));
        if block.entrance != 0 {
            self.store.drop_chain(key(block.pc, block.version));
        }
    }

    fn remove(&mut self, number: Number, discarded: &mut Discarded) {
        if std::mem::take(&mut self[number].entry) != 0 {
            self.cut_off(number);
            self.take_from_bucket(number);
            discarded.blocks += 1;
        }
    }

    /// Drops every translation of a byte in `range`, and every trace that holds one.
    pub fn discard(&mut self, range: &Range<u64>) -> Discarded {
        let pages = range.start.saturating_sub(MAX_BLOCK_BYTES as u64) / PAGE..range.end.div_ceil(PAGE);
        let mut discarded = Discarded::default();
        if pages.end.saturating_sub(pages.start) > self.by_page.len() as u64 {
            let held: Vec<_> = self.by_page.keys().copied().filter(|page| pages.contains(page)).collect();
            held.into_iter().for_each(|page| self.discard_in_page(page, range, &mut discarded));
        } else {
            pages.for_each(|page| self.discard_in_page(page, range, &mut discarded));
        }
        if discarded.has_traces {
            let overlaps = |&number: &Number| self.blocks[number as usize].overlaps(range);
            let stale: Vec<_> = self.traces.extract_if(.., |trace| trace.legs.iter().any(overlaps)).collect();
            stale.iter().flat_map(|trace| &trace.entries).for_each(|&number| self.remove(number, &mut discarded));
            discarded.has_traces = !stale.is_empty();
        }
        discarded
    }

    fn discard_in_page(&mut self, page: u64, range: &Range<u64>, discarded: &mut Discarded) {
        let (mut next, mut kept) = (self.by_page.remove(&page).unwrap_or(NONE), NONE);
        while let Some(block) = self.blocks.get_mut(next as usize) {
            let number = std::mem::replace(&mut next, block.next_in_page);
            // One that went with a trace stays on its page's list, since it may be a leg of other traces too.
            if block.overlaps(range) {
                discarded.has_traces |= block.is_traced;
                self.remove(number, discarded);
            } else {
                block.next_in_page = std::mem::replace(&mut kept, number);
            }
        }
        if kept != NONE {
            self.by_page.insert(page, kept);
        }
    }
}

impl Translated {
    fn overlaps(&self, range: &Range<u64>) -> bool {
        self.pc < range.end && range.start < self.pc + u64::from(self.length)
    }
}
