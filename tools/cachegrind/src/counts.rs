//! How often each segment ran. It adds one to its own word of the thread's table.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::Thread;
use vakt_ir::{BinaryOp, Code, Place};
use vakt_profiling::{SPARE, Segments};

#[derive(Default)]
pub struct Counts {
    /// The counters of the threads that live, by their numbers.
    live: Vec<(u32, &'static [AtomicU64])>,
    /// The sums of the others.
    gathered: Vec<u64>,
}

impl Counts {
    pub fn add_thread(&mut self, thread: &Thread) {
        self.live.push((thread.number(), &thread.table()[SPARE..]));
    }

    /// Gives the sums of all the threads that are over, by segment.
    pub fn gather(&mut self, segments: &Segments, is_over: impl Fn(u32) -> bool) -> &[u64] {
        self.gathered.resize(segments.all().len(), 0);
        for (_, table) in self.live.extract_if(.., |(thread, _)| is_over(*thread)) {
            self.gathered.iter_mut().zip(table).for_each(|(sum, count)| *sum += count.load(Relaxed));
        }
        &self.gathered
    }
}

pub fn count(code: &mut Code, segment: u32) {
    code.update(Place::Table(8 * (SPARE as u32 + segment)), 8, BinaryOp::Add, 1);
}

pub fn change(thread: &Thread, segment: u32, by: i64) {
    let count = &thread.table()[SPARE + segment as usize];
    count.store(count.load(Relaxed).saturating_add_signed(by), Relaxed);
}
