//! Atomics whose memory orders are known, as they are in compiled checks.
//!
//! Each atomic has a clock of its own, which a release adds to and an acquire takes in. The operation is carried out while
//! its granule is locked, so the clock is exactly that of the value read. A relaxed operation goes through the clocks of
//! the thread's fences instead.

use crate::clock::Clock;
use crate::history::Open;
use crate::objects::{Atomic, Spares};
use crate::record::first_granule;
use crate::{Entry, Nature, Site, ThreadState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryOrder {
    pub acquires: bool,
    pub releases: bool,
}

/// What an operation turned out to do. A compare-and-exchange that fails only reads.
#[derive(Clone, Copy)]
pub struct AtomicEffect {
    pub reads: bool,
    pub writes: bool,
    pub order: MemoryOrder,
}

#[derive(Default)]
pub(crate) struct Fences {
    /// The thread's past at its latest release fence, which each later store passes on.
    released: Clock,
    /// What its relaxed loads have seen, which its next acquire fence takes in.
    seen: Clock,
}

impl Open {
    /// The clocks that a load of these bytes takes in. One atomic may be used in several widths.
    #[inline(always)]
    pub fn atomic_clocks(&self, bytes: u8) -> impl Iterator<Item = &Clock> {
        let atomics = self.annex().map_or(&[][..], |annex| &annex.atomics);
        atomics.iter().filter(move |atomic| atomic.bytes & bytes != 0).map(|atomic| &atomic.clock)
    }

    #[inline(always)]
    pub fn make_atomic(&mut self, bytes: u8, spares: &mut Spares) -> &mut Atomic {
        self.set_atomic_bytes(self.atomic_bytes() | bytes);
        let atomics = &mut self.make_annex(spares).atomics;
        let at = atomics.iter().position(|atomic| atomic.bytes == bytes).unwrap_or_else(|| {
            atomics.push(Atomic { bytes, releaser: 0, clock: Clock::default() });
            atomics.len() - 1
        });
        &mut atomics[at]
    }
}

impl ThreadState {
    /// `perform` carries out the operation. It must not fault.
    #[inline(always)]
    pub fn atomic<T>(&mut self, address: u64, size: u64, site: Site, perform: impl FnOnce() -> (T, AtomicEffect)) -> T {
        let open = self.detector.history.open(address);
        open.iter().for_each(Open::prefetch_annex);
        let (result, effect) = perform();
        if let Some(mut open) = open {
            self.apply_atomic(&mut open, address, size, site, effect);
        }
        result
    }

    #[inline(always)]
    fn apply_atomic(&mut self, open: &mut Open, address: u64, size: u64, site: Site, effect: AtomicEffect) {
        let (AtomicEffect { reads, writes, order }, bytes) = (effect, first_granule(address, size).1);
        for clock in open.atomic_clocks(if reads { bytes } else { 0 }) {
            if order.acquires { self.timeline.acquire(clock) } else { self.fences.seen.join(clock) }
        }
        let now = self.timeline.now;
        if !self.ignores(writes) {
            let record = now.doing(writes, Nature::Atomic).with_bytes(bytes);
            self.record_atomic(open, address..address + size, Entry { record, site });
        }
        let passes_on = order.releases || !self.fences.released.is_empty();
        if !writes || !passes_on && (reads || open.atomic_bytes() & bytes == 0) {
            return;
        }
        let atomic = open.make_atomic(bytes, &mut self.spares);
        // An update continues what others released, and a store does not. Before C++20 a thread's own store did.
        if !reads && atomic.releaser != now.lane() {
            atomic.clock.clear();
        }
        if passes_on {
            atomic.releaser = now.lane();
        }
        if order.releases { self.timeline.release(&mut atomic.clock) } else { atomic.clock.join(&self.fences.released) }
    }

    pub fn fence(&mut self, order: MemoryOrder) {
        if order.acquires {
            self.timeline.acquire(&self.fences.seen);
        }
        if order.releases {
            self.timeline.release(&mut self.fences.released);
        }
    }
}
