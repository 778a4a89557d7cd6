//! From a bad access to its kind, and to the object that the kernel most likely meant.

use core::ffi::CStr;

use super::blocks::{Block, Blocks, Life};
use super::generic::{ALLOCA_LEFT, ALLOCA_RIGHT, FRAME_END, FRAME_START, FREED, GLOBAL_RED_ZONE, OUT_OF_SCOPE};
use super::variables::{self, Frame, Global};
use super::{Access, FULL, Mode, Operation, Region, State};
use crate::sys::{Pool, Task};

const OUT_OF_BOUNDS: &CStr = c"slab-out-of-bounds";
const USE_AFTER_FREE: &CStr = c"slab-use-after-free";
const UNKNOWN: &CStr = c"invalid-access";

/// How far outside its slot an access is still put down to a block.
const REACH: usize = 64;

pub enum Object<'a> {
    Block(&'a Block),
    Global(&'a Global),
    Stack(Option<Frame>),
    Unknown,
}

pub struct Diagnosis<'a> {
    pub kind: &'static CStr,
    pub object: Object<'a>,
}

impl<'a> Diagnosis<'a> {
    fn of_block(kind: &'static CStr, block: Option<&'a Block>) -> Self {
        Self { kind, object: block.map_or(Object::Unknown, Object::Block) }
    }
}

pub fn diagnose<'a, M: Mode>(state: &'a State, region: Option<Region>, task: &Task, access: &Access) -> Diagnosis<'a> {
    match (access.operation, region) {
        (Operation::Free(pool), _) => not_live::<M>(&state.blocks, pool, access, [c"double-free", c"invalid-free"]),
        (Operation::Inspect(pool), _) => not_live::<M>(&state.blocks, pool, access, [USE_AFTER_FREE, UNKNOWN]),
        _ if access.size > isize::MAX as usize => Diagnosis::of_block(c"out-of-bounds", None),
        (Operation::Unknown, _) | (_, None) => Diagnosis::of_block(UNKNOWN, None),
        _ if M::TAGGED => by_tag::<M>(&state.blocks, task, access),
        (_, Some(region)) => by_shadow::<M>(state, region, access.bad),
    }
}

/// The block that was last allocated or freed, of those that `wanted` accepts.
#[inline(never)]
fn latest<'a>(blocks: &'a Blocks, wanted: &dyn Fn(&Block) -> bool) -> Option<&'a Block> {
    blocks.all().iter().filter(|block| wanted(block)).min_by_key(|block| blocks.age(block))
}

/// The closest block that an address lies outside of.
#[inline(never)]
fn nearest<'a>(blocks: &'a Blocks, address: usize, wanted: &dyn Fn(&Block) -> bool) -> Option<&'a Block> {
    let distance = |block: &Block| match address.checked_sub(block.address) {
        Some(offset) => offset - block.size,
        // Overflows are more common than underflows.
        None => (block.address - address).saturating_mul(2),
    };
    let outside = blocks.all().iter().filter(|block| !block.contains(address) && wanted(block));
    outside
        .filter(|block| block.slot_contains(address) || distance(block) < 2 * REACH)
        .min_by_key(|block| distance(block))
}

fn was_at<M: Mode>(block: &Block, address: usize) -> bool {
    block.life != Life::Live && address.wrapping_sub(block.address) < block.size.next_multiple_of(M::GRANULE)
}

fn not_live<'a, M: Mode>(
    blocks: &'a Blocks,
    pool: *const Pool,
    access: &Access,
    [if_freed, otherwise]: [&'static CStr; 2],
) -> Diagnosis<'a> {
    let same_tag = |block: &Block| M::matches_all(access.pointer) || M::tag(access.pointer) == block.tag;
    let around = |block: &Block| block.slot_contains(access.bad) && same_tag(block);
    let block = latest(blocks, &|block| around(block) && block.pool == pool).or_else(|| latest(blocks, &around));
    let freed = block.is_some_and(|block| block.life != Life::Live && block.address == access.bad);
    Diagnosis::of_block(if freed { if_freed } else { otherwise }, block)
}

fn by_tag<'a, M: Mode>(blocks: &'a Blocks, task: &Task, access: &Access) -> Diagnosis<'a> {
    if (M::address(task.stack_start)..M::address(task.stack_end)).contains(&access.bad) {
        return Diagnosis { kind: UNKNOWN, object: Object::Stack(None) };
    }
    let tag = M::tag(access.pointer);
    let freed = latest(blocks, &|block| block.tag == tag && was_at::<M>(block, access.bad));
    let alive = |block: &Block| block.tag == tag && block.life == Life::Live;
    let inside = latest(blocks, &|block| alive(block) && block.contains(access.bad));
    let live = nearest(blocks, access.bad, &alive);
    // The kernel itself closed this part of the block, unless the block is a slab with the culprit inside it.
    if let Some(inside) = inside
        && freed.iter().chain(&live).all(|other| blocks.age(inside) < blocks.age(other))
    {
        return Diagnosis::of_block(UNKNOWN, Some(inside));
    }
    match (freed, live) {
        // Tags repeat: a block that took over the slot later is the better guess.
        (Some(freed), Some(live)) if live.slot_contains(access.bad) && blocks.age(live) < blocks.age(freed) => {
            Diagnosis::of_block(OUT_OF_BOUNDS, Some(live))
        }
        (Some(_), _) => Diagnosis::of_block(USE_AFTER_FREE, freed),
        (None, Some(_)) => Diagnosis::of_block(OUT_OF_BOUNDS, live),
        (None, None) => Diagnosis::of_block(UNKNOWN, None),
    }
}

fn by_shadow<M: Mode>(state: &State, region: Region, bad: usize) -> Diagnosis<'_> {
    let blocks = &state.blocks;
    let mut code = M::state(region, bad);
    let partly_open = usize::from(code) < M::GRANULE;
    if partly_open && region.contains(bad + M::GRANULE) {
        code = M::state(region, bad + M::GRANULE);
    }
    let in_frame = |kind| Diagnosis { kind, object: Object::Stack(Frame::around::<M>(region, bad)) };
    match code {
        FRAME_START..=FRAME_END if FULL => in_frame(c"stack-out-of-bounds"),
        OUT_OF_SCOPE if FULL && !partly_open => in_frame(c"stack-use-after-scope"),
        ALLOCA_LEFT | ALLOCA_RIGHT if FULL => Diagnosis { kind: c"alloca-out-of-bounds", object: Object::Stack(None) },
        GLOBAL_RED_ZONE if FULL => Diagnosis {
            kind: c"global-out-of-bounds",
            object: variables::nearest_global(&state.stacks, bad).map_or(Object::Unknown, Object::Global),
        },
        FREED if !partly_open => Diagnosis::of_block(USE_AFTER_FREE, latest(blocks, &|block| was_at::<M>(block, bad))),
        _ => Diagnosis::of_block(OUT_OF_BOUNDS, nearest(blocks, bad, &|block| block.life != Life::Released)),
    }
}
