//! What few programs want at each allocation: hooks, fill bytes and exemption from the leak search.

use crate::linked::LINKED;
use crate::program::{self, call_optional};
use crate::settings::flags;
use crate::thread::Busy;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

static IS_WATCHED: AtomicBool = AtomicBool::new(false);
/// Pairs of hooks, for allocation and for release.
static HOOKS: [[AtomicU64; 2]; 5] = [const { [const { AtomicU64::new(0) }; 2] }; 5];

thread_local! {
    static EXEMPTIONS: Cell<u32> = const { Cell::new(0) };
}

pub fn start() {
    if LINKED.on_malloc | LINKED.on_free | flags().max_malloc_fill_size | flags().max_free_fill_size != 0 {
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
pub fn allocated(start: u64, size: u64, is_cleared: bool) {
    #[cold]
    fn tell(start: u64, size: u64, is_cleared: bool) {
        crate::report::flush_postponed();
        if !is_cleared {
            program::fill(start, size.min(flags().max_malloc_fill_size), flags().malloc_fill_byte as u8);
        }
        if EXEMPTIONS.get() > 0 {
            count_as_reachable(start);
        }
        call_optional(LINKED.on_malloc, [start, size]);
        HOOKS.iter().for_each(|[hook, _]| _ = call_optional(hook.load(Relaxed), [start, size]));
    }
    if IS_WATCHED.load(Relaxed) {
        tell(start, size, is_cleared);
    }
}

#[inline(always)]
pub fn releasing(start: u64) {
    #[cold]
    fn tell(start: u64) {
        let Some(block) = super::live_block(start) else { return };
        call_optional(LINKED.on_free, [start]);
        HOOKS.iter().for_each(|[_, hook]| _ = call_optional(hook.load(Relaxed), [start]));
        program::fill(start, block.size.min(flags().max_free_fill_size), flags().free_fill_byte as u8);
    }
    if IS_WATCHED.load(Relaxed) {
        tell(start);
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
