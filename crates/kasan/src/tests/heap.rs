use std::collections::VecDeque;
use std::thread;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::kernel::{Kernel, config, console, kinds, pool, released};
use crate::runtime::generic::Generic;
use crate::runtime::tags::software::SoftwareTags;
use crate::runtime::{Mode, PoolRef, Runtime};
use crate::sys::Config;

const OUT_OF_BOUNDS: Option<&str> = Some("slab-out-of-bounds");
const USE_AFTER_FREE: Option<&str> = Some("slab-use-after-free");

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Unused,
    Live { block: usize, size: usize },
    Held { block: usize, size: usize },
}

/// Each step moves a slot on in its life, and then probes it. A plain model says what must be reported.
fn follows_the_model<M: Mode>(steps: &[(usize, usize, isize, usize)], held_slots: usize, seed: u32) {
    let kernel = Kernel::<M>::new(Config { seed, max_reports: 1, ..config(24) }, 128 * held_slots);
    let mut slots = [Slot::Unused; 12];
    let mut quarantine = VecDeque::new();
    for &(number, new_size, offset, length) in steps {
        match slots[number] {
            Slot::Unused => slots[number] = Slot::Live { block: kernel.alloc(number, new_size), size: new_size },
            Slot::Live { block, .. } if length == 1 => {
                assert!(kernel.runtime.resize(PoolRef::new(kernel.pool), block, new_size));
                slots[number] = Slot::Live { block, size: new_size };
            }
            Slot::Live { block, size } => {
                kernel.free(block);
                slots[number] = Slot::Held { block, size };
                quarantine.push_back(number);
            }
            Slot::Held { block, .. } => {
                kernel.free(block);
                assert_eq!(kinds(), ["double-free"]);
            }
        }
        let due: Vec<usize> = quarantine.drain(..quarantine.len().saturating_sub(held_slots)).collect();
        due.iter().for_each(|&number| slots[number] = Slot::Unused);
        assert_eq!(released(), due.iter().map(|&number| kernel.slot(number)).collect::<Vec<_>>());
        assert!(kinds().is_empty());
        match slots[number] {
            Slot::Live { block, size } => {
                let open = if M::TAGGED { size.next_multiple_of(16) } else { size };
                let inside = offset >= 0 && offset as usize + length <= open;
                assert_eq!(kernel.read(block.wrapping_add_signed(offset), length), OUT_OF_BOUNDS.filter(|_| !inside));
            }
            Slot::Held { block, size: size @ 1.. } => {
                assert_eq!(kernel.read(block + offset.unsigned_abs() % size, 1), USE_AFTER_FREE);
            }
            _ => {}
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_history_follows_the_model(
        steps in prop::collection::vec((0..12usize, 0..=96usize, -16..96isize, 1..=16usize), 1..200),
        held_slots in 0..6usize,
        seed: u32,
    ) {
        follows_the_model::<Generic>(&steps, held_slots, seed);
        follows_the_model::<SoftwareTags>(&steps, held_slots, seed);
    }
}

fn small_checks_agree_with_the_size<M: Mode>(check: fn(&Runtime<M>, usize, usize, bool)) {
    let kernel = Kernel::<M>::new(Config { max_reports: 1, ..config(64) }, 0);
    for size in 0..40usize {
        let block = kernel.alloc(size, size);
        let open = if M::TAGGED { size.next_multiple_of(16) } else { size };
        for (offset, length) in (0..48).flat_map(|offset| [1, 2, 4, 8, 16].map(|length| (offset, length))) {
            check(&kernel.runtime, block + offset, length, true);
            assert_eq!(kinds().len(), usize::from(offset + length > open), "{length} at {offset} of {size}");
        }
    }
}

#[test]
fn small_checks_are_exact_at_every_alignment() {
    small_checks_agree_with_the_size(Runtime::<Generic>::check_small);
    small_checks_agree_with_the_size(Runtime::<SoftwareTags>::check_small);
}

#[test]
fn a_long_range_is_bad_wherever_its_one_closed_granule_lies() {
    let kernel = Kernel::<Generic>::new(config(1), 0);
    for closed in (kernel.start..kernel.start + 512).step_by(8) {
        kernel.runtime.poison(closed, 8);
        assert!(kernel.read(kernel.start + 3, 509).is_some());
        assert_eq!(kernel.read(closed + 8, 512), None);
        kernel.runtime.unpoison(closed, 8);
    }
}

#[test]
fn neighbours_and_successors_never_share_a_tag() {
    let kernel = Kernel::<SoftwareTags>::new(config(8), 0);
    let pool = PoolRef::new(kernel.pool);
    let alloc = |at: usize| kernel.runtime.alloc(pool, kernel.start + 16 * at, 16, 0, 16);
    let mut taken = [alloc(0), alloc(2), 0].map(SoftwareTags::tag);
    for _ in 0..3000 {
        let block = alloc(1);
        assert!(!SoftwareTags::matches_all(block) && !taken.contains(&SoftwareTags::tag(block)));
        taken[2] = SoftwareTags::tag(block);
        kernel.free(block);
    }
}

#[test]
fn a_bad_release_changes_nothing() {
    let kernel = Kernel::<Generic>::new(config(8), 0);
    let block = kernel.alloc(0, 32);
    kernel.free(block + 8);
    kernel.free(8);
    kernel.runtime.free(PoolRef::new(pool(0)), block);
    kernel.free(0);
    assert_eq!(kinds(), ["invalid-free"; 3]);
    assert_eq!((kernel.read(block, 32), released()), (None, vec![]));
}

#[test]
fn the_quarantine_leaves_half_the_records_and_can_be_drained() {
    let kernel = Kernel::<Generic>::new(config(8), usize::MAX);
    (0..20).for_each(|slot| kernel.free(kernel.alloc(slot, 8)));
    assert_eq!(released().len(), 16);
    assert!(kernel.runtime.drain(PoolRef::new(kernel.pool)));
    assert_eq!(released().len(), 4);
    assert!(!kernel.runtime.drain(PoolRef::new(kernel.pool)));
    assert_eq!(console(), "");
}

#[test]
fn a_block_that_cannot_be_recorded_fails_aloud_and_gives_its_slot_back() {
    let kernel = Kernel::<Generic>::new(config(2), 0);
    assert_eq!([0, 1, 2, 3].map(|slot| kernel.alloc(slot, 8) != 0), [true, true, false, false]);
    assert_eq!(console(), "vakt-kasan: an allocation failed: raise max_blocks\n");
    assert_eq!(released(), [kernel.slot(2), kernel.slot(3)]);
    assert_eq!(kernel.alloc(4, 113), 0);
    assert!(console().contains("its slot is too small"));
    assert_eq!(kernel.runtime.alloc(PoolRef::new(kernel.pool), kernel.slot(5) + 4, 64, 0, 8), 0);
    assert!(console().contains("not aligned"));
}

#[test]
fn processors_share_the_checker_and_each_gets_its_own_reports() {
    let kernel = Kernel::<Generic>::new(config(64), 0);
    thread::scope(|scope| {
        for cpu in 0..4 {
            let kernel = &kernel;
            scope.spawn(move || {
                let pool = PoolRef::new(pool(0));
                for round in 0..300 {
                    let slot = kernel.slot(4 * (round % 8) + cpu);
                    let block = kernel.runtime.alloc(pool, slot, 128, 16, 40);
                    assert_eq!((kernel.read(block, 40), kernel.read(block, 41)), (None, OUT_OF_BOUNDS));
                    kernel.runtime.free(pool, block);
                    assert_eq!(released(), [slot]);
                }
                assert_eq!(console().matches("BUG: KASAN").count(), 300);
            });
        }
    });
}
