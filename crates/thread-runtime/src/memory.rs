//! Memory that comes and goes: heap blocks, mappings and libraries.

use crate::export::Caller;
use crate::fiber::{self, Active};
use crate::process;
use std::ops::Range;
use vakt_runtime::modules::{self, MODULES};
use vakt_runtime::settings::settings;
use vakt_runtime::thread::Busy;
use vakt_runtime::{Call, heap, sys};

/// The memory's past is of no account.
pub fn forget(range: Range<u64>) {
    begin_life(Caller::NOBODY, range, |active, range| active.rewrite_history(|state| state.forget(range)));
}

#[inline(always)]
fn begin_life(caller: Caller, range: Range<u64>, tell: impl FnOnce(&mut Active, Range<u64>)) {
    if fiber::current().and_then(|_| fiber::with(caller, |active| tell(active, range.clone()))).is_none() {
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

pub fn allocated(call: Call, block: Range<u64>, upcoming: u64) {
    process::detector().expect_block(upcoming);
    begin_life(call.into(), block, |active, block| {
        active.check_use_of_heap();
        active.rewrite_history(|state| state.allocate(block));
    });
}

pub fn releasing(call: Call, start: u64) {
    process::detector().expect_block(start);
    let caller = Caller::from(call);
    let is_write = settings().options.free_is_write && !caller.is_c_library();
    if fiber::current().is_some() {
        fiber::with(caller, |active| {
            let Some(size) = heap().live_size(start) else { return };
            active.check_use_of_heap();
            let site = (is_write && !active.state.ignores(true)).then(|| active.site());
            active.rewrite_history(|state| state.free(start..start + size, site));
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
