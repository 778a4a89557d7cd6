//! The cache's memory, and the table of indirect targets. Other threads may be running what is patched here.

use crate::memory::layout::{HUGE_PAGE, Layout};
use crate::sys;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use vakt_host::emit::{self, Exit, MISSED_OFFSET, PRELUDE_SIZE, Placement, Translation};
use vakt_host::lookup::{NEXT_SITE_DISTANCE, TABLE_ENTRIES, table_index};
use vakt_host::{patch, switch};

/// More than any one translation puts into a part.
const HEADROOM: u64 = 128 << 10;
/// A short run stays in small pages, which are cheaper to fault in than one huge page.
const SMALL_PAGES: u64 = 512 << 10;

/// Hot code, cold code and literals: the free end of each.
pub struct Store {
    cache: Range<u64>,
    table: &'static [AtomicU64],
    parts: [Range<u64>; 3],
}

pub fn read_exit(cache: &Range<u64>, record: u32) -> Exit {
    // SAFETY: the emitter put a record at this offset, and the cache has not been flushed since.
    unsafe { ((cache.start + u64::from(record)) as *const Exit).read_volatile() }
}

fn parts(cache: &Range<u64>) -> [Range<u64>; 3] {
    let at = |sixteenths: u64| {
        let share = cache.start + (cache.end - cache.start) / 16 * sixteenths;
        let before_huge_page = (share + SMALL_PAGES).next_multiple_of(HUGE_PAGE) - SMALL_PAGES;
        if cache.end - cache.start >= 32 * HUGE_PAGE { before_huge_page } else { share + PRELUDE_SIZE }
    };
    [at(0).max(cache.start + PRELUDE_SIZE)..at(7), at(7)..at(15), at(15)..cache.end]
}

impl Store {
    pub fn new(layout: &Layout) -> Self {
        sys::hint(layout.table..layout.table + 8 * TABLE_ENTRIES as u64, libc::MADV_POPULATE_WRITE);
        // SAFETY: the layout mapped the table for good, and only atomic stores and the processor's jumps touch it.
        let table = unsafe { std::slice::from_raw_parts(layout.table as *const AtomicU64, TABLE_ENTRIES) };
        let mut store = Self { cache: layout.cache.clone(), table, parts: parts(&layout.cache) };
        for part in store.parts[..2].iter().filter(|part| part.end - part.start > HUGE_PAGE) {
            sys::hint(
                sys::page_ceil(part.start + SMALL_PAGES)..sys::page_floor(part.end - HUGE_PAGE),
                libc::MADV_HUGEPAGE,
            );
        }
        store.write(store.cache.start, &emit::prelude(switch::missed_address()));
        store.reset();
        store
    }

    pub fn reset(&mut self) {
        self.parts = parts(&self.cache);
        self.table.iter().for_each(|entry| entry.store(self.missed(), Ordering::Relaxed));
    }

    fn missed(&self) -> u64 {
        self.cache.start + MISSED_OFFSET
    }

    pub fn is_full(&self) -> bool {
        let needs = [HEADROOM, HEADROOM, HEADROOM / 16];
        self.parts.iter().zip(needs).any(|(part, need)| part.end - part.start < need)
    }

    pub fn placement(&self) -> Placement {
        let [hot, cold, literals] = [0, 1, 2].map(|part| self.parts[part].start);
        Placement { cache: self.cache.clone(), hot, cold, literals, entrance: false, verify: false, exact_flags: false }
    }

    pub fn offset(&self, address: u64) -> u32 {
        (address - self.cache.start) as u32
    }

    fn address(&self, offset: u32) -> u64 {
        self.cache.start + u64::from(offset)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        assert!(self.cache.start <= address && address + bytes.len() as u64 <= self.cache.end);
        // SAFETY: the bytes lie in the cache, which is mapped for good and which no Rust value refers to.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), address as *mut u8, bytes.len()) };
        patch::publish(address..address + bytes.len() as u64);
    }

    /// Copies in what was made for the current [`placement`](Self::placement), and returns its size.
    pub fn install(&mut self, translation: &Translation) -> u64 {
        let contents = [translation.hot().0, translation.cold().0, &translation.literals];
        for (part, bytes) in contents.into_iter().enumerate() {
            let free = self.parts[part].clone();
            assert!(bytes.len() as u64 <= free.end - free.start, "a translation is too large for the code cache");
            self.write(free.start, bytes);
            self.parts[part].start += bytes.len() as u64;
        }
        contents.iter().map(|bytes| bytes.len() as u64).sum()
    }

    fn target_of(&self, site: u64) -> u64 {
        // SAFETY: the site is that of a jump in the cache.
        unsafe { patch::target_of(site) }
    }

    fn aim(&mut self, site: u64, target: u64) {
        // SAFETY: as in `target_of`.
        unsafe { patch::aim(site, target) };
    }

    /// Sends an exit straight to `entry`, unless another thread has done so. `next` continues the entry's list.
    pub fn link(&mut self, record: u32, entry: u32, next: u32) -> bool {
        let site = self.address(read_exit(&self.cache, record).site);
        let unlinked = self.target_of(site) == self.address(record) - Exit::STUB_SIZE;
        if unlinked {
            self.write(self.address(record) + std::mem::offset_of!(Exit, next_linked) as u64, &next.to_le_bytes());
            self.aim(site, self.address(entry));
        }
        unlinked
    }

    pub fn unlink_all(&mut self, mut record: u32) {
        while record != 0 {
            let exit = read_exit(&self.cache, record);
            self.aim(self.address(exit.site), self.address(record) - Exit::STUB_SIZE);
            record = exit.next_linked;
        }
    }

    pub fn add_to_chain(&mut self, key: u64, entrance: u32) {
        let (head, entrance) = (&self.table[table_index(key)], self.address(entrance));
        let first = head.load(Ordering::Relaxed);
        let next = |&link: &u64| (link != self.missed()).then(|| self.target_of(link - NEXT_SITE_DISTANCE));
        if !std::iter::successors(Some(first), next).any(|link| link == entrance) {
            self.aim(entrance - NEXT_SITE_DISTANCE, first);
            head.store(entrance, Ordering::Release);
        }
    }

    /// The other entrances of the chain come back as they are missed.
    pub fn drop_chain(&mut self, key: u64) {
        self.table[table_index(key)].store(self.missed(), Ordering::Release);
    }
}
