//! Where pointers to blocks may be: all of the program's memory that it has written to, its own mappings included.
//!
//! The kernel lists the mappings. What is left out of them is the runtime's own, the unused parts of stacks, and the
//! kinds of memory that LeakSanitizer's `use_*` options switch off.

use super::pause::{Paused, Standing};
use super::regions;
use crate::heap::heap;
use crate::modules::MODULES;
use crate::settings::flags;
use crate::stack::fake::{self, FakeStack};
use crate::sys::{self, PAGE};
use crate::thread::{self, Places};
use crate::{arena, descriptors, program, shadow};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use vakt_heap::Memory as _;
use vakt_heap::leak::Inspect;
use vakt_pages::{gaps, page_size};

/// Of a range this long, the kernel is asked which pages were ever touched.
const LONG_RANGE: u64 = 256 << 10;

type Ranges = Vec<Range<u64>>;

pub struct Memory {
    pub roots: Ranges,
    /// The parts of the heap that the program has protected or never touched, in order.
    holes: Ranges,
    /// In order: the ends of blocks at which the program's pointer to them stands.
    pub ends_pointed_at: Vec<u64>,
}

fn sorted(mut ranges: Ranges) -> Ranges {
    ranges.sort_by_key(|range| range.start);
    ranges
}

/// The parts that may hold a pointer, and can be read. A mapping that the kernel lists as readable may still have
/// pages past the end of its file, and guard regions.
fn worth_reading(range: Range<u64>) -> Ranges {
    let touched = (range.end - range.start >= LONG_RANGE).then(|| vakt_pages::touched(range.clone())).flatten();
    let is_known_touched = touched.is_some();
    let readable = |part: Range<u64>| {
        let pages = part.start / page_size() * page_size()..part.end;
        let may_populate = is_known_touched || part.end - part.start < LONG_RANGE;
        if may_populate && sys::advise(pages.clone(), libc::MADV_POPULATE_READ) {
            return vec![part];
        }
        let absent = pages.step_by(PAGE as usize).filter(|&page| !sys::is_readable(page));
        gaps(part, &Vec::from_iter(absent.map(|page| page..page + PAGE)))
    };
    touched.unwrap_or_else(|| vec![range]).into_iter().flat_map(readable).collect()
}

/// The mappings that hold data.
fn data_mappings() -> Option<Ranges> {
    let mut mappings = Vec::new();
    for line in String::from_utf8_lossy(&descriptors::read_maps().ok()?).lines() {
        let mut fields = line.split_ascii_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        let (access, name) = (fields.next()?, fields.nth(3).unwrap_or_default());
        let is_device = name.starts_with("/dev/") && !name.starts_with("/dev/zero") && !name.starts_with("/dev/shm/");
        if (access.starts_with("rw") || access.starts_with('r') && name.is_empty()) && !is_device {
            mappings.push(range);
        }
    }
    Some(mappings)
}

/// The size of a thread's static thread-local storage with glibc's record of the thread, and that of the record.
static STORAGE_SIZES: LazyLock<Option<[u64; 2]>> = LazyLock::new(|| {
    let (mut whole, mut alignment) = (0u64, 0u64);
    program::call_optional(
        program::symbol(c"_dl_get_tls_static_info"),
        [&raw mut whole as u64, &raw mut alignment as u64],
    )?;
    let record = Some(program::symbol(c"_thread_db_sizeof_pthread")).filter(|&address| address != 0)?;
    Some([whole, program::load::<u32>(record).into()])
});

/// The dynamic linker cannot be asked once threads stand still, since one of them may hold its lock.
pub fn prepare() {
    if !(flags().use_tls && flags().use_stacks && flags().use_root_regions) {
        LazyLock::force(&STORAGE_SIZES);
    }
}

fn thread_storage(thread: &Places) -> Range<u64> {
    let sizes = LazyLock::get(&STORAGE_SIZES).copied().flatten().filter(|_| thread.is_running());
    sizes.map_or(0..0, |[whole, record]| vakt_native::thread_storage(thread.handle.load(Relaxed), whole, record))
}

/// What the options and the program have said is not to be searched.
fn switched_off(threads: &[&Places]) -> Ranges {
    let globals = Vec::from_iter(MODULES.loaded().iter().flat_map(|module| module.writable_ranges()));
    let storage = Vec::from_iter(threads.iter().map(|thread| thread_storage(thread)));
    let stacks = Vec::from_iter(threads.iter().flat_map(|thread| gaps(thread.stack(), &[thread_storage(thread)])));
    let kinds = [(globals, flags().use_globals), (storage, flags().use_tls), (stacks, flags().use_stacks)];
    let named = sorted(kinds.iter().flat_map(|(ranges, _)| ranges.clone()).collect());
    let all = std::iter::once(0..u64::MAX);
    let others = if flags().use_root_regions { regions::withdrawn() } else { all.collect() };
    let others = others.into_iter().flat_map(|range| gaps(range, &named));
    kinds.into_iter().filter(|(_, is_used)| !is_used).flat_map(|(ranges, _)| ranges).chain(others).collect()
}

/// The frames that the runtime keeps for a thread. Of one that has not paused, any may be in use.
fn kept_frames(thread: &Places, standing: Option<&Standing>) -> Ranges {
    let mut frames = fake::live_frames(thread.fake_stack(), standing.map_or(0..0, |it| it.unused_stack.clone()));
    if standing.map_or(thread.is_running(), |standing| standing.is_on_runtime_stack) {
        frames.extend(worth_reading(thread.runtime_stacks()));
    }
    frames
}

/// Small blocks lie close together, and each large one has a slot of which it touches only a part.
fn heap_holes() -> Ranges {
    let (pages, large) = (heap().memory(), heap().live_large_blocks().map(|block| block.range()));
    let parts = std::iter::once(pages.small_blocks()).chain(large).flat_map(worth_reading);
    gaps(pages.range(), &sorted(parts.collect()))
}

impl Memory {
    pub fn now(searcher: &Standing, paused: &Paused) -> Option<Self> {
        let (mappings, threads) = (data_mappings()?, thread::all());
        let standings = Vec::from_iter(paused.notices().map(|notice| &notice.standing).chain([searcher]));
        let mut left_out = switched_off(&threads);
        left_out.extend(shadow::mappings().into_iter().chain([arena::range(), heap().memory().range()]));
        left_out.extend(threads.iter().map(|it| it.runtime_stacks().start..it.fake_stack() + FakeStack::SIZE));
        left_out.extend(standings.iter().map(|standing| standing.unused_stack.clone()));
        // The library may have started a thread of its own there, which the runtime has not met.
        left_out.extend(
            thread::ended::stacks().into_iter().filter(|stack| standings.iter().all(|it| it.handle != stack.end)),
        );
        let left_out = sorted(left_out);

        let mut roots = Vec::from_iter(mappings.iter().flat_map(|mapping| gaps(mapping.clone(), &left_out)));
        if flags().use_root_regions {
            let unmapped = gaps(0..u64::MAX, &mappings);
            roots.extend(regions::registered().into_iter().flat_map(|region| gaps(region, &unmapped)));
        }
        let mut roots = Vec::from_iter(roots.into_iter().flat_map(worth_reading));
        if flags().use_stacks {
            let standing =
                |thread| standings.iter().copied().find(|it| it.places.is_some_and(|own| std::ptr::eq(own, thread)));
            roots.extend(threads.iter().flat_map(|&thread| kept_frames(thread, standing(thread))));
        }
        if flags().use_registers {
            roots.extend(paused.notices().flat_map(|notice| notice.registers.clone()));
        }
        Some(Self { roots, holes: heap_holes(), ends_pointed_at: Vec::new() })
    }

    /// A pointer, moved inside its block if it stands at one of [`Self::ends_pointed_at`].
    #[inline]
    pub fn inward(&self, value: u64) -> u64 {
        value - u64::from(!self.ends_pointed_at.is_empty() && self.ends_pointed_at.binary_search(&value).is_ok())
    }

    /// The blocks that the roots and `values` lead to when a pointer may lie at any address.
    pub fn reached_unaligned(&self, values: &[u64]) -> Vec<u64> {
        let (mut reached, mut queue) = (std::collections::BTreeSet::new(), self.roots.clone());
        let mut follow = |pointer, queue: &mut Ranges| {
            if let Some(block) = heap().block_at(pointer).filter(|block| block.is_live() && reached.insert(block.start))
            {
                queue
                    .extend(gaps(block.range(), &self.holes[self.holes.partition_point(|it| it.end <= block.start)..]));
            }
        };
        values.iter().for_each(|&value| follow(value, &mut queue));
        while let Some(range) = queue.pop() {
            for address in range.start..range.end.saturating_sub(7) {
                if heap().owns(self.word(address)) && self.counts(address) {
                    follow(self.word(address), &mut queue);
                }
            }
        }
        reached.into_iter().collect()
    }
}

impl Inspect for Memory {
    fn holes(&self) -> &[Range<u64>] {
        &self.holes
    }

    #[inline]
    fn word(&self, address: u64) -> u64 {
        self.inward(program::load(address))
    }

    /// A pool may keep its links in memory that it has forbidden.
    fn counts(&self, address: u64) -> bool {
        !shadow::is_forbidden(address) || flags().use_poisoned.unwrap_or(shadow::get(address) == shadow::BY_REQUEST)
    }

    fn is_code(&self, _address: u64) -> bool {
        false
    }
}
