//! What few programs want at each allocation: hooks, fewer marks, a limit, and exemption from the leak search.

use super::limits;
use crate::linked::LINKED;
use crate::program::{self, call_optional};
use crate::settings::flags;
use crate::thread::Busy;
use crate::{report, shadow};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

static IS_WATCHED: AtomicBool = AtomicBool::new(false);
/// Pairs of hooks, for allocation and for release.
static HOOKS: [[AtomicU64; 2]; 5] = [const { [const { AtomicU64::new(0) }; 2] }; 5];

thread_local! {
    static EXEMPTIONS: Cell<u32> = const { Cell::new(0) };
}

pub fn start() {
    let hooks = LINKED.on_malloc | LINKED.on_free | LINKED.ignores_free;
    if hooks | flags().max_free_fill_size != 0
        || limits::are_watched()
        || !flags().poison_heap
        || !flags().poison_partial
    {
        watch();
    }
}

/// From now on, every allocation takes the slower way.
pub fn watch() {
    IS_WATCHED.store(true, Relaxed);
}

pub fn count_as_reachable(address: u64) {
    let _busy = Busy::enter();
    super::heap().ignore_leak(address);
}

#[inline(always)]
pub fn is_watched() -> bool {
    IS_WATCHED.load(Relaxed)
}

#[cold]
#[inline(never)]
pub fn allocated(start: u64, size: u64) {
    report::flush_postponed();
    if !flags().poison_heap {
        shadow::fill(start..start + size / 16 * 16 + 16, 0);
    } else if !flags().poison_partial {
        shadow::fill(start..shadow::up(start + size), 0);
    }
    if limits::are_watched() {
        limits::allocated(size);
    }
    if EXEMPTIONS.get() > 0 {
        count_as_reachable(start);
    }
    call_optional(LINKED.on_malloc, [start, size]);
    HOOKS.iter().for_each(|[hook, _]| _ = call_optional(hook.load(Relaxed), [start, size]));
}

/// Calls `release`, unless the program's hook keeps the block.
#[cold]
#[inline(never)]
pub fn releasing(start: u64, release: impl FnOnce()) {
    let size = super::live_block(start).map(|block| block.size);
    if let Some(size) = size {
        if call_optional(LINKED.ignores_free, [start]).is_some_and(|answer| answer as i32 != 0) {
            return;
        }
        call_optional(LINKED.on_free, [start]);
        HOOKS.iter().for_each(|[_, hook]| _ = call_optional(hook.load(Relaxed), [start]));
        program::fill(start, size.min(flags().max_free_fill_size), flags().free_fill_byte as u8);
    }
    release();
    if let Some(size) = size.filter(|_| !flags().poison_heap) {
        shadow::fill(start..start + size.next_multiple_of(16), 0);
    }
}

export! {
    fn __sanitizer_install_malloc_and_free_hooks(on_malloc: u64, on_free: u64) -> i32 {
        if on_malloc == 0 || on_free == 0 {
            return 0;
        }
        watch();
        let taken = HOOKS.iter().position(|[hook, _]| hook.compare_exchange(0, on_malloc, Relaxed, Relaxed).is_ok());
        taken.map_or(0, |at| {
            HOOKS[at][1].store(on_free, Relaxed);
            at as i32 + 1
        })
    }

    fn __lsan_disable() {
        watch();
        EXEMPTIONS.set(EXEMPTIONS.get() + 1);
    }

    fn __lsan_enable() {
        EXEMPTIONS.set(EXEMPTIONS.get().saturating_sub(1));
    }
}
