//! Memory that comes and goes: heap blocks, mappings and libraries.

use crate::export::Caller;
use crate::{fiber, process};
use std::ops::Range;
use vakt_races::ThreadState;
use vakt_runtime::modules::{self, MODULES};
use vakt_runtime::settings::settings;
use vakt_runtime::thread::Busy;
use vakt_runtime::{Call, sys};

/// The memory's past is of no account.
pub fn forget(range: Range<u64>) {
    begin_life(range, ThreadState::forget);
}

#[inline(always)]
fn begin_life(range: Range<u64>, tell: impl FnOnce(&mut ThreadState, Range<u64>)) {
    let work = |active: &mut fiber::Active| active.rewrite_history(|state| tell(state, range.clone()));
    if fiber::current().and_then(|_| fiber::with(Caller::NOBODY, work)).is_none() {
        forget_without_thread(range);
    }
}

#[cold]
fn forget_without_thread(range: Range<u64>) {
    if process::has_started() {
        let _busy = Busy::enter();
        process::detector().forget(range);
    }
}

pub fn allocated(block: Range<u64>, upcoming: u64) {
    process::detector().expect_block(upcoming);
    begin_life(block, ThreadState::allocate);
}

pub fn releasing(call: Call, block: Range<u64>) {
    let caller = Caller { entry: call.entry, return_address: call.return_address() };
    let is_write = process::has_threads() && settings().options.free_is_write && !caller.is_c_library();
    if fiber::current().is_some() {
        fiber::with(caller, |active| {
            let site = (is_write && !active.state.ignores(true)).then(|| active.site());
            active.rewrite_history(|state| state.free(block, site));
        });
    }
}

fn mapped(start: u64, length: u64) -> u64 {
    if start != libc::MAP_FAILED as u64 {
        forget(start..start + length.next_multiple_of(sys::PAGE));
    }
    start
}

long! {
    mmap => |_, [a, length, c, d, e, f]| mapped(next!(mmap(a, length, c, d, e, f)), length);
    mmap64 => |_, [a, length, c, d, e, f]| mapped(next!(mmap64(a, length, c, d, e, f)), length);
    mremap => |_, [old, old_length, length, flags, place, _]| {
        let start = next!(mremap(old, old_length, length, flags, place));
        let kept = if start == old { old_length.min(length) } else { 0 };
        mapped(start.wrapping_add(kept), length - kept).wrapping_sub(kept)
    };
}

short! {
    // What the dynamic linker or the C library maps there next is not seen.
    munmap => |_, start, length, _| {
        forget(start..start.saturating_add(length));
        next!(munmap(start, length))
    };
    dlclose => |_, handle, _, _| {
        modules::refresh();
        let before = MODULES.loaded();
        let result = next!(dlclose(handle));
        modules::refresh();
        before.iter().filter(|module| !module.is_loaded()).for_each(|module| forget(module.range()));
        result
    };
}
