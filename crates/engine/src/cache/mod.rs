//! The code cache: translations, the links between them, and their removal.
//!
//! All threads run the same code. Memory is handed out in order and reused only after a flush, for which every thread
//! leaves the cache; so a translation that is no longer valid need only be made unreachable.

mod places;
mod store;
mod translate;

pub use places::Place;

use crate::memory::layout::Layout;
use crate::process::Process;
use places::Places;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};
use store::Store;
use translate::Workshop;
use vakt_host::block::MAX_BLOCK_BYTES;
use vakt_host::emit::Exit;
use vakt_host::lookup::key;
use vakt_ir::Version;
use vakt_pages::SMALLEST_PAGE as PAGE;

const NONE: u32 = u32::MAX;

struct Translated {
    pc: u64,
    length: u16,
    version: Version,
    /// Offsets in the cache; 0 where there is none.
    entry: u32,
    entrance: u32,
    first_linked: u32,
    /// The index of the next block that starts in the same page.
    next_in_page: u32,
}

/// How a thread came to need a translation.
#[derive(Clone, Copy)]
pub enum Arrival {
    /// Through the exit whose record was at this offset in this generation of the cache.
    Link {
        record: u32,
        generation: u64,
    },
    Indirect,
    /// The engine sent it there, and nothing is to be linked.
    Direct,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub address: u64,
    pub generation: u64,
}

/// The first address that the instruction needs and that may not be executed.
pub struct NotExecutable(pub u64);

#[derive(Clone, Copy, Default)]
pub struct Statistics {
    pub blocks: u64,
    pub other_versions: u64,
    pub instructions: u64,
    pub code_bytes: u64,
    pub discarded: u64,
    pub flushes: u64,
    pub nanoseconds: u64,
}

pub struct Index {
    store: Store,
    workshop: Workshop,
    blocks: Vec<Translated>,
    by_key: FxHashMap<u64, u32>,
    by_page: FxHashMap<u64, u32>,
    pub statistics: Statistics,
}

pub struct Cache {
    pub range: Range<u64>,
    index: Mutex<Index>,
    /// Apart from the index, because a signal handler reads it while a flush may be waiting for that thread.
    places: Mutex<Places>,
    generation: AtomicU64,
    /// Changes whenever a translation is dropped.
    pub epoch: AtomicU64,
    exact_flags: AtomicBool,
}

impl Cache {
    pub fn new(layout: &Layout) -> Self {
        let index = Index {
            store: Store::new(layout),
            workshop: Workshop::default(),
            blocks: Vec::new(),
            by_key: FxHashMap::default(),
            by_page: FxHashMap::default(),
            statistics: Statistics::default(),
        };
        Self {
            range: layout.cache.clone(),
            index: Mutex::new(index),
            places: Mutex::default(),
            generation: AtomicU64::new(0),
            epoch: AtomicU64::new(0),
            exact_flags: AtomicBool::new(false),
        }
    }

    /// While this is held nothing is translated, so the program's code can be unmapped.
    pub fn lock(&self) -> MutexGuard<'_, Index> {
        crate::lock(&self.index)
    }

    pub fn lock_places(&self) -> impl Sized {
        crate::lock(&self.places)
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::SeqCst)
    }

    /// Where in the program a thread is that is at `address` in the cache.
    pub fn place_of(&self, address: u64) -> Option<Place> {
        crate::lock(&self.places).find((address - self.range.start) as u32)
    }

    /// The record at `offset`. The calling thread must still count as inside the cache.
    pub fn exit_record(&self, offset: u32) -> Exit {
        store::read_exit(&self.range, offset)
    }

    /// Finds or makes the translation, and links the way by which the thread came.
    pub fn entry(
        &self,
        process: &Process,
        pc: u64,
        version: Version,
        arrival: Arrival,
    ) -> Result<Entry, NotExecutable> {
        let mut index = self.lock();
        if index.store.is_full() {
            self.flush(process, &mut index);
        }
        let indirect = matches!(arrival, Arrival::Indirect);
        let block = match index.by_key.get(&key(pc, version)) {
            Some(&block) if index.blocks[block as usize].pc == pc => block,
            _ => self.translate(process, &mut index, pc, version, indirect)?,
        };
        match arrival {
            Arrival::Link { record, generation } if generation == self.generation() => index.link(record, block),
            Arrival::Indirect => index.open_entrance(block),
            _ => {}
        }
        let address = self.range.start + u64::from(index.blocks[block as usize].entry);
        Ok(Entry { address, generation: self.generation() })
    }

    /// From now on keeps the flags even where they seem dead: the program has shown that it can tell.
    pub fn keep_flags_exact(&self, process: &Process) {
        if process.needs.adds_code && !self.exact_flags.load(Ordering::SeqCst) {
            self.start_exact_flags(process, &mut self.lock());
        }
    }

    fn start_exact_flags(&self, process: &Process, index: &mut Index) {
        if !self.exact_flags.swap(true, Ordering::SeqCst) {
            self.flush(process, index);
        }
    }

    pub fn flush(&self, process: &Process, index: &mut Index) {
        let _stopped = process.threads.stop_others();
        index.store.reset();
        index.blocks.clear();
        index.by_key.clear();
        index.by_page.clear();
        index.statistics.flushes += 1;
        crate::lock(&self.places).clear();
        self.generation.fetch_add(1, Ordering::SeqCst);
        self.epoch.fetch_add(1, Ordering::SeqCst);
    }

    /// Drops every translation of a byte in `range`.
    pub fn discard(&self, index: &mut Index, range: Range<u64>) {
        let pages = range.start.saturating_sub(MAX_BLOCK_BYTES as u64) / PAGE..range.end.div_ceil(PAGE);
        let before = index.statistics.discarded;
        if pages.end.saturating_sub(pages.start) > index.by_page.len() as u64 {
            let held: Vec<_> = index.by_page.keys().copied().filter(|page| pages.contains(page)).collect();
            held.into_iter().for_each(|page| index.discard_in_page(page, &range));
        } else {
            pages.for_each(|page| index.discard_in_page(page, &range));
        }
        if index.statistics.discarded != before {
            self.epoch.fetch_add(1, Ordering::SeqCst);
        }
    }
}

impl Index {
    fn insert(&mut self, mut block: Translated) -> u32 {
        let number = self.blocks.len() as u32;
        block.next_in_page = self.by_page.insert(block.pc / PAGE, number).unwrap_or(NONE);
        self.by_key.insert(key(block.pc, block.version), number);
        self.blocks.push(block);
        number
    }

    fn link(&mut self, record: u32, block: u32) {
        let block = &mut self.blocks[block as usize];
        if self.store.link(record, block.entry, block.first_linked) {
            block.first_linked = record;
        }
    }

    fn open_entrance(&mut self, block: u32) {
        let block = &mut self.blocks[block as usize];
        let key = key(block.pc, block.version);
        if block.entrance == 0 {
            block.entrance = self.workshop.add_entrance(&mut self.store, key, block.entry);
        }
        self.store.add_to_chain(key, block.entrance);
    }

    fn discard_in_page(&mut self, page: u64, range: &Range<u64>) {
        let (mut next, mut kept) = (self.by_page.remove(&page).unwrap_or(NONE), NONE);
        while let Some(block) = self.blocks.get_mut(next as usize) {
            let number = std::mem::replace(&mut next, block.next_in_page);
            if block.pc >= range.end || block.pc + u64::from(block.length) <= range.start {
                block.next_in_page = std::mem::replace(&mut kept, number);
                continue;
            }
            self.by_key.remove(&key(block.pc, block.version));
            self.store.unlink_all(block.first_linked);
            if block.entrance != 0 {
                self.store.drop_chain(key(block.pc, block.version));
            }
            self.statistics.discarded += 1;
        }
        if kept != NONE {
            self.by_page.insert(page, kept);
        }
    }
}

impl Statistics {
    pub fn describe(&self, syscalls: u64) -> String {
        let Self { blocks, other_versions, instructions, code_bytes, discarded, flushes, nanoseconds } = self;
        format!(
            "stats: translated blocks: {blocks} ({other_versions} in other versions), {instructions} instructions, \
             {code_bytes} bytes of code, in {} ms\n\
             stats: discarded blocks: {discarded}; flushes of the cache: {flushes}; system calls: {syscalls}",
            nanoseconds / 1_000_000
        )
    }
}
