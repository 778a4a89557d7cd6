//! What a profile counts.

/// Each count of accesses is followed by its misses at the first level and at the last, and each of branches by those
/// that were mispredicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Event {
    Ir, I1mr, ILmr, Dr, D1mr, DLmr, Dw, D1mw, DLmw, Bc, Bcm, Bi, Bim, Ge, SysCount, SysTime, SysCpuTime,
    ILdmr, DLdmr, DLdmw, AcCost1, SpLoss1, AcCost2, SpLoss2,
}

pub const EVENTS: usize = Event::SpLoss2 as usize + 1;
/// The events before those that only [`Lines`](crate::Lines) counts.
pub const USUAL_EVENTS: usize = Event::ILdmr as usize;
pub type Tally = [u64; EVENTS];

impl Event {
    pub fn name(self) -> String {
        format!("{self:?}").replace("Sys", "sys")
    }

    /// Counts misses of this kind of event, at the first level and at the last.
    #[inline(always)]
    pub fn add_misses(self, tally: &mut Tally, [first, last]: [u64; 2]) {
        tally[self as usize + 1] += first;
        tally[self as usize + 2] += last;
    }
}

pub fn add_tally(sums: &mut Tally, costs: &Tally) {
    sums.iter_mut().zip(costs).for_each(|(sum, cost)| *sum += cost);
}
