use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Mutex;

use vakt_heap::{Block, Cache, Config, Event, Family, FreeError, Heap, Host, Memory, PAGE, Request, StackId};

use crate::{Random, System};

const BASE: u64 = 0x1000_0000_0000;

/// Remembers which pages were carved.
#[derive(Default)]
struct Pages(Mutex<HashSet<u64>>);

// SAFETY: as for `System`.
unsafe impl Host for Pages {
    fn reserve(len: usize) -> Option<NonNull<u8>> {
        System::reserve(len)
    }

    fn yield_now() {
        System::yield_now();
    }
}

impl Memory for Pages {
    fn range(&self) -> Range<u64> {
        BASE..BASE + (1 << 40)
    }

    fn discard(&self, pages: Range<u64>) {
        assert!(pages.start.is_multiple_of(PAGE) && pages.end.is_multiple_of(PAGE));
    }

    fn carved(&self, range: Range<u64>) {
        assert!(range.end - range.start < 1 << 20, "a block's body must not be carved");
        self.0.lock().unwrap().extend(range.start / PAGE..range.end.div_ceil(PAGE));
    }

    fn given_back(&self, pages: Range<u64>) {
        self.0.lock().unwrap().retain(|page| !pages.contains(&(page * PAGE)));
    }
}

fn heap(quarantine_bytes: u64) -> Heap<Pages> {
    Heap::new(Pages::default(), Config { quarantine_bytes, ..Config::default() }).unwrap()
}

fn request(size: u64) -> Request {
    Request { size, align: None, family: Family::Malloc, event: Event::default() }
}

fn malloc(heap: &Heap<Pages>, cache: &mut Cache, size: u64) -> u64 {
    heap.allocate(cache, request(size)).unwrap().start
}

fn free(heap: &Heap<Pages>, cache: &mut Cache, address: u64) -> Result<Block, FreeError> {
    heap.free(cache, address, Event::default(), |_| {})
}

#[test]
fn random_use_matches_a_model() {
    const QUARANTINE: u64 = 1 << 20;
    let (heap, mut cache, mut random) = (heap(QUARANTINE), Cache::new(), Random(1));
    let (mut live, mut starts) = (BTreeMap::<u64, Block>::new(), Vec::new());
    let (mut freed_at, mut freed_bytes) = (HashMap::new(), 0);
    for step in 0..120_000u32 {
        let event = Event { stack: StackId(step), thread: step * 8 };
        let growing = step / 10_000 % 2 == 0;
        if starts.is_empty() || random.below(10) < if growing { 7 } else { 3 } {
            let bound = if random.below(200) == 0 { 1 << 19 } else { 2 << random.below(12) };
            let size = random.below(bound);
            let align = (random.below(16) == 0).then(|| 1 << random.below(15));
            let family = [Family::Malloc, Family::New, Family::NewArray][random.below(3) as usize];
            let start = heap.allocate(&mut cache, Request { size, align, family, event }).unwrap().start;
            let block = Block { start, size, align, family, allocated: event, freed: None, ignored: false };
            assert!(start.is_multiple_of(align.unwrap_or(1).max(16)));
            assert!(live.range(..=start).next_back().is_none_or(|(_, below)| below.end() + 16 <= start));
            assert!(live.range(start..).next().is_none_or(|(&above, _)| block.end() + 16 <= above));
            assert!(freed_at.remove(&start).is_none_or(|then| freed_bytes - then >= QUARANTINE));
            let carved = heap.memory().0.lock().unwrap();
            assert!(carved.contains(&((start - 16) / PAGE)) && carved.contains(&((block.end() + 15) / PAGE)));
            assert_eq!(heap.block_at(start + size / 2), Some(block));
            assert_eq!(heap.nearest(block.end()), Some(block));
            assert_eq!(heap.nearest(start - 1), Some(block));
            live.insert(start, block);
            starts.push(start);
        } else {
            let start = starts.swap_remove(random.below(starts.len() as u64) as usize);
            let block = Block { freed: Some(event), ..live.remove(&start).unwrap() };
            assert_eq!(free(&heap, &mut cache, start + 1), Err(FreeError::NotABlock));
            assert_eq!(heap.free(&mut cache, start, event, |seen| assert_eq!(*seen, block)), Ok(block));
            assert_eq!(free(&heap, &mut cache, start), Err(FreeError::Double(block)));
            freed_bytes += block.size.max(1).next_multiple_of(16);
            freed_at.insert(start, freed_bytes);
        }
        if step % 7001 == 0 {
            heap.flush(&mut cache);
            assert!(heap.live_blocks().eq(live.values().copied()));
            let totals = heap.totals();
            assert_eq!(totals.allocations - totals.frees, live.len() as u64);
            assert_eq!(totals.bytes_allocated - totals.bytes_freed, live.values().map(|block| block.size).sum());
        }
    }
}

#[test]
fn guard_zones_grow_with_the_block() {
    let (heap, mut cache) = (heap(0), Cache::new());
    for (size, guard) in [(8, 16), (100, 64), (256, 192), (8000, 1000), (1 << 20, 16384)] {
        let (first, second) = (malloc(&heap, &mut cache, size), malloc(&heap, &mut cache, size));
        assert!(second - first >= size + guard, "{size}");
    }
}

#[test]
fn memory_is_reused_across_sizes_and_threads() {
    let heap = heap(1 << 20);
    let mut highest = 0;
    for size in (16..2000).step_by(16) {
        let mut cache = Cache::new();
        let blocks: Vec<_> = (0..(1 << 20) / size.max(512)).map(|_| malloc(&heap, &mut cache, size)).collect();
        highest = blocks.iter().fold(highest, |highest, &start| highest.max(start));
        blocks.iter().for_each(|&start| assert!(free(&heap, &mut cache, start).is_ok()));
        heap.flush(&mut cache);
    }
    assert!(highest - BASE < 16 << 20, "{} bytes in use", highest - BASE);
}

#[test]
fn huge_blocks_are_zero_remembered_and_bounded() {
    let (heap, mut cache) = (heap(1 << 20), Cache::new());
    for _ in 0..100 {
        let block = heap.allocate(&mut cache, request(20 << 30)).unwrap();
        assert!(block.zeroed);
        free(&heap, &mut cache, block.start).unwrap();
        assert!(!heap.block_at(block.start + (19 << 30)).unwrap().is_live());
    }
    for size in [1 << 41, u64::MAX / 2, u64::MAX - 4096, u64::MAX] {
        assert!(heap.allocate(&mut cache, request(size)).is_none());
    }
    assert!(heap.allocate(&mut cache, Request { align: Some(1 << 63), ..request(1) }).is_none());
    for address in [0, 1, BASE - 1, BASE, BASE + (1 << 40) - 1, u64::MAX] {
        assert_eq!(free(&heap, &mut cache, address), Err(FreeError::NotABlock));
        assert_eq!(heap.nearest(address), None);
    }
}

#[test]
fn a_reused_large_block_is_not_called_zero() {
    let (heap, mut cache) = (heap(1 << 20), Cache::new());
    let mut seen = HashSet::new();
    for _ in 0..20 {
        let block = heap.allocate(&mut cache, request(300_000)).unwrap();
        assert_eq!(block.zeroed, seen.insert(block.start));
        free(&heap, &mut cache, block.start).unwrap();
    }
    assert!(seen.len() < 8);
}

#[test]
fn of_racing_frees_one_succeeds() {
    let (heap, mut cache) = (heap(1 << 30), Cache::new());
    let blocks: Vec<_> = (0..50_000).map(|_| malloc(&heap, &mut cache, 24)).collect();
    let free_all = || {
        let mut cache = Cache::new();
        blocks.iter().filter(|&&start| free(&heap, &mut cache, start).is_ok()).count()
    };
    let freed = std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(free_all)).map(|t| t.join().unwrap()));
    assert_eq!(freed.iter().sum::<usize>(), blocks.len());
}

#[test]
fn a_block_that_is_kept_in_the_quarantine_is_reused_only_once_it_is_let_go() {
    let (heap, cache) = (heap(100_000), &mut Cache::default());
    let stale = malloc(&heap, cache, 200);
    free(&heap, cache, stale).unwrap();
    let mut is_reused_within = |rounds| {
        (0..rounds).any(|_| {
            let block = malloc(&heap, cache, 200);
            free(&heap, cache, block).unwrap();
            block == stale
        })
    };
    for _ in 0..40 {
        heap.keep_in_quarantine(stale + 8);
        assert!(!is_reused_within(200));
    }
    assert!(is_reused_within(5000));
}

/// Ever smaller blocks make the quarantine's ring grow while it wraps around.
#[test]
fn no_block_leaves_the_quarantine_early_as_it_grows() {
    const QUARANTINE: u64 = 400_000;
    let (heap, cache) = (heap(QUARANTINE), &mut Cache::default());
    let (mut freed_at, mut freed_bytes, mut reused) = (HashMap::new(), 0, 0);
    for size in [1024, 512, 256, 128, 64, 32, 16] {
        for _ in 0..3 * QUARANTINE / size {
            let block = malloc(&heap, cache, size);
            if let Some(then) = freed_at.get(&block) {
                assert!(freed_bytes - then >= QUARANTINE, "a block of {size} bytes");
                reused += 1;
            }
            free(&heap, cache, block).unwrap();
            freed_bytes += size;
            freed_at.insert(block, freed_bytes);
        }
    }
    assert!(reused > 50_000, "{reused}");
}
