//! The code cache: translations, the links between them, and their removal.
//!
//! All threads run the same code. Memory is handed out in order and reused only after a flush, for which every thread
//! leaves the cache; so a translation that is no longer valid need only be made unreachable.

mod index;
mod lists;
mod perf;
mod places;
mod reader;
mod statistics;
mod store;
mod tracer;
mod translate;

pub use places::Place;
pub use reader::NotExecutable;

use crate::memory::layout::Layout;
use crate::process::Process;
use crate::{BusyGuard, BusyLock};
use index::Index;
use places::Places;
use reader::{Instrumented, Reader};
use statistics::Statistics;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use store::{Store, Tier};
use tracer::TracedBlock;
use vakt_host::cpu;
use vakt_host::emit::{Exit, Translation};
use vakt_ir::Version;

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

/// All that the cache's lock protects.
pub struct Translations {
    index: Index,
    /// The program has shown that it passes flags through a return or a call, so traces must not let them die there.
    calls_keep_flags: bool,
    /// The program has given some of its memory a protection key, which may bar the reading of its code.
    pub has_keys: bool,
    pub statistics: Statistics,
    // The rest are buffers, kept from one translation to the next.
    reader: Reader,
    first: Instrumented,
    legs: Vec<TracedBlock>,
    translation: Translation,
}

pub struct Cache {
    pub range: Range<u64>,
    translations: BusyLock<Translations>,
    /// Apart from those, because a signal handler reads it while a flush may be waiting for that thread.
    places: BusyLock<Places>,
    generation: AtomicU64,
    /// Changes whenever a translation is dropped.
    pub epoch: AtomicU64,
    exact_flags: AtomicBool,
}

impl Cache {
    pub fn new(layout: &Layout) -> Self {
        let translations = Translations {
            index: Index::new(Store::new(layout)),
            calls_keep_flags: false,
            has_keys: false,
            statistics: Statistics::default(),
            reader: Reader::default(),
            first: Instrumented::default(),
            legs: Vec::new(),
            translation: Translation::default(),
        };
        Self {
            range: layout.cache.clone(),
            translations: BusyLock::new(translations),
            places: BusyLock::new(Places::for_cache_of(layout.cache.end - layout.cache.start)),
            generation: AtomicU64::new(0),
            epoch: AtomicU64::new(0),
            exact_flags: AtomicBool::new(false),
        }
    }

    /// While this is held nothing is translated, so the program's code can be unmapped.
    pub fn lock(&self) -> BusyGuard<'_, Translations> {
        self.translations.lock()
    }

    pub fn lock_places(&self) -> impl Sized {
        self.places.lock()
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::SeqCst)
    }

    /// Where in the program a thread is that is at `address` in the cache.
    pub fn place_of(&self, address: u64) -> Option<Place> {
        self.places.lock().find((address - self.range.start) as u32)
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
        let all = &mut *self.lock();
        let _keys = all.has_keys.then(cpu::open_all_keys);
        if !all.index.store.has_room(Tier::First) {
            self.flush(process, all);
        }
        let indirect = matches!(arrival, Arrival::Indirect);
        if indirect && all.index.find(pc, version).is_some() {
            self.heed_given_flags(process, all, pc);
        }
        let block = match all.index.find(pc, version) {
            Some(block) => block,
            None => self.translate(process, all, (pc, version), indirect)?,
        };
        match arrival {
            Arrival::Link { record, generation } if generation == self.generation() => all.index.link(record, block),
            Arrival::Indirect => all.index.open_entrance(block, &mut all.translation),
            _ => {}
        }
        Ok(Entry { address: self.range.start + u64::from(all.index[block].entry), generation: self.generation() })
    }

    /// For the target of a return, or of any other branch that is worked out at run time.
    fn heed_given_flags(&self, process: &Process, all: &mut Translations, pc: u64) {
        if !all.calls_keep_flags
            && all.reader.source(process, pc).is_ok_and(|(source, ..)| source.reads_given_flags(pc))
        {
            self.let_calls_keep_flags(process, all);
        }
    }

    fn let_calls_keep_flags(&self, process: &Process, all: &mut Translations) {
        all.statistics.keeps_flags = true;
        if !std::mem::replace(&mut all.calls_keep_flags, true) && all.index.has_traces() {
            self.flush(process, all);
        }
    }

    /// From now on keeps the flags even where they are dead: a handler of faults can see them.
    pub fn keep_flags_exact(&self, process: &Process) {
        if !self.exact_flags.load(Ordering::SeqCst) {
            let all = &mut *self.lock();
            if !self.exact_flags.swap(true, Ordering::SeqCst) {
                self.flush(process, all);
            }
        }
    }

    pub fn flush(&self, process: &Process, all: &mut Translations) {
        let _stopped = process.threads.stop_others();
        all.index.clear();
        all.statistics.flushes += 1;
        self.places.lock().clear();
        self.generation.fetch_add(1, Ordering::SeqCst);
        self.epoch.fetch_add(1, Ordering::SeqCst);
    }

    /// Drops every translation of a byte in `range`.
    pub fn discard(&self, process: &Process, all: &mut Translations, range: Range<u64>) {
        let discarded = all.index.discard(&range);
        all.reader.forget_mappings(&range);
        all.statistics.discarded += discarded.blocks;
        if discarded.has_traces {
            // A thread within a trace could learn that the code has changed, and still run on into its old copy.
            drop(process.threads.stop_others());
        }
        if discarded.blocks > 0 {
            self.epoch.fetch_add(1, Ordering::SeqCst);
        }
    }
}
