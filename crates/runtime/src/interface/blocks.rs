//! What the program may ask about the heap and its blocks.

use super::print;
use super::symbols::stack_text;
use crate::heap::{self, heap};
use crate::program::{store, store_optional};
use crate::report::{Origin, visible, with_stop};
use crate::stack::capture::stacks;
use std::collections::BTreeMap;
use std::fmt::Write as _;
use vakt_heap::{Block, Event};

/// Gives the stack and the thread of a block's allocation or release, and says how many frames it has stored.
pub fn copy_stack(address: u64, event: impl Fn(Block) -> Option<Event>, to: u64, room: u64, thread: u64) -> u64 {
    let Some(event) = heap::block_at(address).and_then(event) else { return 0 };
    store_optional(thread, event.thread as i32 - 1);
    (0..room).zip(stacks().frames(event.stack)).map(|(at, &frame)| store(to + 8 * at, frame)).count() as u64
}

fn allocated_size(start: u64) -> u64 {
    let block = heap::live_block(start);
    if block.is_none() && start != 0 {
        let message = format!("no block that is in use starts at {start:#x}");
        crate::report::other("bad-__sanitizer_get_allocated_size", message);
    }
    block.map_or(0, |block| block.size)
}

/// The stacks that hold most of the heap, until they make up this share of it.
fn profile(percent: u64, most_stacks: u64) -> String {
    let mut by_stack = BTreeMap::<_, [u64; 2]>::new();
    for block in heap().live_blocks() {
        let [bytes, blocks] = by_stack.entry(block.allocated.stack).or_default();
        (*bytes, *blocks) = (*bytes + block.size, *blocks + 1);
    }
    let mut amounts = Vec::from_iter(by_stack);
    amounts.sort_by_key(|&(_, amount)| std::cmp::Reverse(amount));
    let [total, count] = [0, 1].map(|index| amounts.iter().map(|(_, amount)| amount[index]).sum::<u64>());
    let (mut text, mut shown) = (format!("Live Heap Allocations: {total} bytes in {count} chunks\n"), 0);
    for &(stack, [bytes, blocks]) in amounts.iter().take(most_stacks as usize) {
        let frames = stack_text(&visible(stacks().frames(stack)));
        _ = write!(text, "{bytes} byte(s) ({}%) in {blocks} allocation(s)\n{frames}", bytes * 100 / total.max(1));
        shown += bytes;
        if shown * 100 / total.max(1) > percent {
            break;
        }
    }
    text
}

export! {
    fn __sanitizer_get_allocated_size(start: u64) -> u64 {
        allocated_size(start)
    }

    fn __sanitizer_get_allocated_begin(address: u64) -> u64 {
        heap::block_at(address).filter(Block::is_live).map_or(0, |block| block.start)
    }

    fn __sanitizer_get_estimated_allocated_size(size: u64) -> u64 {
        size
    }

    fn __sanitizer_get_ownership(start: u64) -> i32 {
        heap::live_block(start).is_some().into()
    }

    fn __sanitizer_get_allocated_size_fast(start: u64) -> u64 {
        allocated_size(start)
    }

    fn __sanitizer_get_current_allocated_bytes() -> u64 {
        heap::bytes_in_use()
    }

    fn __sanitizer_get_heap_size() -> u64 {
        heap::size()
    }

    /// Guard zones and the quarantine count as free.
    fn __sanitizer_get_free_bytes() -> u64 {
        heap::size().saturating_sub(heap::bytes_in_use())
    }

    /// The heap drops pages, but never unmaps them.
    fn __sanitizer_get_unmapped_bytes() -> u64 {
        0
    }

    fn __sanitizer_print_memory_profile(percent: u64, most_stacks: u64) {
        with_stop(Origin::here(), |stop| {
            crate::modules::refresh();
            stop.session().print(&profile(percent, most_stacks));
        });
    }

    fn __asan_print_accumulated_stats() {
        let (totals, in_use) = (heap::totals(), heap::bytes_in_use());
        print(&format!("{} allocations, {} frees, {in_use} bytes in use", totals.allocations, totals.frees));
    }

    fn __asan_get_alloc_stack(address: u64, to: u64, room: u64, thread: u64) -> u64 {
        copy_stack(address, |block| Some(block.allocated), to, room, thread)
    }

    fn __asan_get_free_stack(address: u64, to: u64, room: u64, thread: u64) -> u64 {
        copy_stack(address, |block| block.freed, to, room, thread)
    }
}
