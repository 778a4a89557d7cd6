//! Order that is found after the fact, when plain moves turn out to have been the loads and stores of an atomic.
//!
//! Such a store did not move its thread's time on, so whoever acquires it is ordered after all that the thread did at that
//! time, before the store or after. The thread moves on when it next comes to Rust. Until then it may be waiting for
//! another such atomic, with loads that only seem to be ordered before the store that they will see.

use crate::filter::NO_TAG;
use crate::history::{Granule, Record};
use crate::objects::{atomic_key, lane_key};
use crate::worker::Worker;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use vakt_engine::{Thread, lock};

/// Keeps the times of neighbouring lanes in different cache lines.
const STRIDE: usize = 8;
/// Lanes past this many share places, and then some waiting goes unnoticed.
const TIMES: usize = 1 << 12;

/// For each lane, the time at which its thread is running, or 0 while it is in the kernel.
pub struct Running(Box<[AtomicU64]>);

impl Default for Running {
    fn default() -> Self {
        Self((0..TIMES * STRIDE).map(|_| AtomicU64::new(0)).collect())
    }
}

impl Running {
    #[inline]
    fn of(&self, lane: u16) -> &AtomicU64 {
        &self.0[usize::from(lane) % TIMES * STRIDE]
    }
}

impl Worker {
    #[inline]
    pub fn set_running(&self, is_running: bool) {
        if !self.is_guest {
            self.detector.running.of(self.lane).store(if is_running { self.clock.of(self.lane) } else { 0 }, SeqCst);
        }
    }

    /// Whether an access that counts as ordered before this thread's may be a load that is yet to be made, or made again.
    #[inline]
    pub fn may_be_waiting(&self, old: Record) -> bool {
        old.is_move()
            && !old.writes()
            && old.lane() != self.lane
            && old.time() == self.clock.of(old.lane())
            && old.time() == self.detector.running.of(old.lane()).load(SeqCst)
    }

    /// Makes the store that is about to happen a release to this lane's thread.
    #[cold]
    pub fn release_to(&mut self, thread: &mut Thread, lane: u16) {
        self.release(thread, lane_key(lane));
        lock(&self.detector.lanes).get(lane).owe(lane_key(lane));
    }

    /// The accesses so far were taken for plain ones. Those that are not ordered with this one now release and acquire.
    #[cold]
    pub fn make_atomic(&mut self, thread: &mut Thread, granule: Granule, address: u64, bytes: u8) {
        let (detector, key) = (self.detector, atomic_key(address));
        let readers = detector.with_object(key, |object| {
            let (records, has_dropped_records) = granule.change(|head| {
                head.atomic |= bytes;
                let take = |at: usize| {
                    let old = granule.record(at);
                    granule.set_record(at, old.with_bytes(old.bytes() & !bytes));
                    (old.bytes() & bytes != 0).then_some(old)
                };
                (Vec::from_iter((0..head.count.into()).filter_map(take)), head.has_dropped_records)
            });
            let mut readers = if has_dropped_records { lock(&detector.lanes).in_use() } else { Vec::new() };
            for record in records.into_iter().filter(|&record| !self.is_ordered(record)) {
                if record.writes() {
                    let lane = lock(&detector.lanes).get(record.lane());
                    let mut clock = lock(&lane.shared).clock.clone();
                    // What it has acquired since may follow its own later times, and order must stay transitive.
                    clock.set(record.lane(), record.time().max(clock.of(record.lane())));
                    object.clock.join(&clock);
                    lane.is_owed.store(true, SeqCst);
                } else {
                    readers.push(record.lane());
                }
            }
            readers
        });
        thread.process.shadow().fill(address & !7, 8, NO_TAG);
        self.filter.wipe(thread);
        for lane in readers.into_iter().filter(|&lane| lane != self.lane) {
            lock(&detector.lanes).get(lane).owe(key);
        }
    }
}
