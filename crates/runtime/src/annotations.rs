//! What programs and their libraries say about their own memory: pools, and the spare room of containers.

use crate::settings::flags;
use crate::shadow::{self, SPARE_ROOM, down, up};
use crate::{heap, program, report};
use std::ops::Range;

/// The whole granules of a container's storage, and the last one too if the rest of that is nobody's.
fn own_granules(storage: &Range<u64>) -> Range<u64> {
    up(storage.start)..if shadow::is_forbidden(storage.end) { up(storage.end) } else { down(storage.end) }
}

/// Makes `new` the part of `storage` that is in use. It takes time in proportion to the change.
fn move_contents(storage: Range<u64>, old: Range<u64>, new: Range<u64>) {
    if !flags().detect_container_overflow {
        return;
    }
    let lies_within =
        |part: &Range<u64>| storage.start <= part.start && part.start <= part.end && part.end <= storage.end;
    if !lies_within(&old) || !lies_within(&new) {
        let message = format!("{old:#x?} and {new:#x?} should both lie within {storage:#x?}");
        return report::other("bad-__sanitizer_annotate_contiguous_container", message);
    }
    let own = own_granules(&storage);
    let fill = |range: Range<u64>, byte| shadow::fill(range.start.max(own.start)..range.end.min(own.end), byte);
    let granules = |part: &Range<u64>| down(part.start)..if part.is_empty() { down(part.start) } else { up(part.end) };
    let (before, after) = (granules(&old), granules(&new));
    fill(before.start..before.end.min(after.start), SPARE_ROOM);
    fill(after.end.max(before.start)..before.end, SPARE_ROOM);
    fill(after.start..after.end.min(before.start), 0);
    fill(down(old.end).min(before.end).max(after.start)..after.end, 0);
    if !new.is_empty() && own.contains(&new.end) {
        shadow::end_object_at(new.end);
    }
}

/// The first byte of the storage whose state does not fit the contents, or 0.
fn misfit(storage: Range<u64>, contents: Range<u64>) -> u64 {
    if !flags().detect_container_overflow {
        return 0;
    }
    let own = own_granules(&storage);
    let front = own.start..if contents.is_empty() { contents.start } else { down(contents.start) };
    let back = contents.end.max(own.start)..own.end.min(storage.end);
    let allowed = |mut spare: Range<u64>| spare.find(|&address| !shadow::is_forbidden(address));
    let forbidden = || shadow::first_forbidden(contents.start, contents.end - contents.start);
    allowed(front).or_else(forbidden).or_else(|| allowed(back)).unwrap_or(0)
}

export! {
    fn __sanitizer_annotate_contiguous_container(start: u64, end: u64, old_end: u64, new_end: u64) {
        move_contents(start..end, start..old_end, start..new_end);
    }

    fn __sanitizer_annotate_double_ended_contiguous_container(
        start: u64, end: u64, old_start: u64, old_end: u64, new_start: u64, new_end: u64
    ) {
        move_contents(start..end, old_start..old_end, new_start..new_end);
    }

    fn __sanitizer_contiguous_container_find_bad_address(start: u64, used_end: u64, end: u64) -> u64 {
        misfit(start..end, start..used_end)
    }

    fn __sanitizer_verify_contiguous_container(start: u64, used_end: u64, end: u64) -> i32 {
        (misfit(start..end, start..used_end) == 0).into()
    }

    fn __sanitizer_double_ended_contiguous_container_find_bad_address(start: u64, from: u64, to: u64, end: u64) -> u64 {
        misfit(start..end, from..to)
    }

    fn __sanitizer_verify_double_ended_contiguous_container(start: u64, from: u64, to: u64, end: u64) -> i32 {
        (misfit(start..end, from..to) == 0).into()
    }

    fn __asan_poison_memory_region(start: u64, size: u64) {
        if flags().allow_user_poisoning {
            shadow::forbid(start..start + size, shadow::BY_REQUEST);
        }
    }

    fn __asan_unpoison_memory_region(start: u64, size: u64) {
        if flags().allow_user_poisoning {
            shadow::allow(start..start + size);
        }
    }

    fn __asan_address_is_poisoned(address: u64) -> i32 {
        shadow::first_forbidden(address, 1).is_some().into()
    }

    fn __asan_region_is_poisoned(start: u64, size: u64) -> u64 {
        shadow::first_forbidden(start, size).unwrap_or(0)
    }

    fn __asan_poison_intra_object_redzone(start: u64, size: u64) {
        shadow::forbid(start..start + size, shadow::BETWEEN_MEMBERS);
    }

    fn __asan_unpoison_intra_object_redzone(start: u64, size: u64) {
        shadow::allow(start..start + size);
    }

    /// Nothing would clear the mark in memory from the program's own `operator new[]`.
    fn __asan_poison_cxx_array_cookie(cookie: u64) {
        if flags().poison_array_cookie && heap::block_at(cookie).is_some_and(|block| block.family == vakt_heap::Family::NewArray) {
            shadow::set(cookie, shadow::ARRAY_COOKIE);
        }
    }

    /// A second `delete[]` runs no destructors, and so gets as far as the double free.
    fn __asan_load_cxx_array_cookie(cookie: u64) -> u64 {
        if flags().poison_array_cookie && shadow::get(cookie) == shadow::FREED { 0 } else { program::load(cookie) }
    }
}
