//! Vector clocks.

/// For each lane, the latest of its times that is known to have come before. Times start at 1.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Clock(Vec<u64>);

impl Clock {
    #[inline]
    pub fn of(&self, lane: u16) -> u64 {
        self.0.get(usize::from(lane)).copied().unwrap_or(0)
    }

    pub fn set(&mut self, lane: u16, time: u64) {
        self.0.resize(self.0.len().max(usize::from(lane) + 1), 0);
        self.0[usize::from(lane)] = time;
    }

    /// Says whether there was anything new.
    pub fn join(&mut self, other: &Self) -> bool {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        let raise = |is_new, (own, &time): (&mut u64, &u64)| is_new | (std::mem::replace(own, time.max(*own)) < time);
        self.0.iter_mut().zip(&other.0).fold(false, raise)
    }
}
