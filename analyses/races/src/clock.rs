//! Vector clocks: for each lane, the latest of its times that is known to have come before. Times start at 1.

use crate::Record;
use crate::lanes::Lane;
use smallvec::SmallVec;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// A clock of up to this many lanes needs no allocation.
const IN_LINE: usize = 4;

/// What has been released to an atomic, a lock or the like.
#[derive(Clone, Debug, Default)]
pub struct Clock(SmallVec<[u64; IN_LINE]>);

impl Clock {
    pub fn of(&self, lane: u16) -> u64 {
        self.0.get(usize::from(lane)).copied().unwrap_or(0)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub fn join(&mut self, other: &Self) {
        self.raise(other.0.iter().copied());
    }

    /// Takes in the first `width` times of the thread in a lane.
    #[inline]
    pub fn join_lane(&mut self, lane: &Lane, width: usize) {
        self.raise(lane.times[..width].iter().map(|time| time.load(Relaxed)));
    }

    #[inline(always)]
    fn raise(&mut self, times: impl ExactSizeIterator<Item = u64>) {
        if self.0.is_empty() && times.len() <= IN_LINE {
            self.0 = SmallVec::from_buf_and_len([0; IN_LINE], times.len());
        }
        while self.0.len() < times.len() {
            self.0.push(0);
        }
        self.0.iter_mut().zip(times).for_each(|(own, time)| *own = time.max(*own));
    }

    /// For a lane that the clock reaches.
    pub fn set(&mut self, lane: u16, time: u64) {
        self.0[usize::from(lane)] = time;
    }
}

/// A thread's own clock. Only the thread changes it, and others can read it in its [`Lane`].
pub struct Timeline {
    pub lane: &'static Lane,
    /// The thread's lane and time, as its accesses record them.
    pub now: Record,
    /// The times from here on are 0.
    width: usize,
}

impl Timeline {
    /// For a lane's next thread, which follows `start` and begins at `time`.
    pub fn new(lane: &'static Lane, index: u16, time: u64, start: &Clock, lanes: usize) -> Self {
        (0..lanes).for_each(|other| lane.times[other].store(start.of(other as u16), Relaxed));
        lane.times[usize::from(index)].store(time, Relaxed);
        Self { lane, now: Record::at(index, time), width: start.0.len().max(usize::from(index) + 1) }
    }

    #[inline(always)]
    pub fn follows(&self, record: Record) -> bool {
        record.time() <= self.lane.time_of(record.lane())
    }

    #[inline]
    pub fn acquire(&mut self, clock: &Clock) {
        self.width = self.width.max(clock.0.len());
        for (own, &time) in self.lane.times.iter().zip(&clock.0) {
            if time > own.load(Relaxed) {
                self.lane.last_news.store(self.now.time(), Relaxed);
                own.store(time, Release);
            }
        }
    }

    /// Adds the thread's past to a clock. What it does from now on is not part of that.
    #[inline]
    pub fn release(&mut self, clock: &mut Clock) {
        clock.join_lane(self.lane, self.width);
        self.tick();
    }

    #[inline]
    pub fn tick(&mut self) {
        self.now = Record::at(self.now.lane(), self.now.time() + 1);
        self.lane.times[usize::from(self.now.lane())].store(self.now.time(), Relaxed);
    }
}
