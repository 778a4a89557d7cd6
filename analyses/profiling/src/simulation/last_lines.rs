//! The last level under [`Lines`](super::Lines), and the bills for the lines that have left any level.

use super::lines::{Bill, Payer, bill_of};
use crate::{Event, USUAL_EVENTS};
use std::ops::Range;
use vakt_options::CacheShape;

/// The core and the code that loaded a line, until they have paid.
pub type Debtor = (u32, Payer);

/// What a line costs that is accessed once. It costs a half of this if accessed twice, and so on.
const COST_OF_ONE_ACCESS: u32 = 1000;
const NO_LINE: u64 = u64::MAX;

/// What has happened to a line during its stay in one level.
#[derive(Clone, Copy, Default)]
pub struct Use {
    /// A bit for each byte, or for each 64th of a longer line.
    pub used: u64,
    pub accesses: u64,
    pub is_dirty: bool,
}

impl Use {
    #[inline(always)]
    pub fn add(&mut self, more: Self) {
        self.used |= more.used;
        self.accesses += more.accesses;
        self.is_dirty |= more.is_dirty;
    }
}

/// How many bytes of a line of this size one bit of [`Use::used`] stands for.
fn grain(size: u64) -> u64 {
    (size / 64).max(1)
}

/// The starts of the lines of this size that the bytes lie in, each with the bits for its share of them.
#[inline(always)]
pub fn divide(size: u64, bytes: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    let (shift, last_byte) = (grain(size).ilog2(), bytes.end.wrapping_sub(1));
    let next = move |start: &u64| start.checked_add(size).filter(|&next| next <= last_byte);
    std::iter::successors(Some(bytes.start & !(size - 1)).filter(|_| !bytes.is_empty()), next).map(move |start| {
        let [first, last] = [bytes.start.max(start), last_byte.min(start + (size - 1))];
        (start, u64::MAX << ((first - start) >> shift) & u64::MAX >> (63 - ((last - start) >> shift)))
    })
}

/// A thread may evict what another has loaded, so all share this.
pub struct SharedLines {
    shape: CacheShape,
    set_mask: u64,
    /// Each set's lines, the latest first: their starts, and their places in `stays`.
    order: Box<[(u64, usize)]>,
    stays: Box<[(Use, Option<Debtor>)]>,
    /// By core and payer.
    bills: Vec<Vec<Bill>>,
}

impl SharedLines {
    pub fn new(shape: CacheShape) -> Self {
        let count = (shape.size / shape.line) as usize;
        Self {
            shape,
            set_mask: shape.sets() - 1,
            order: (0..count).map(|place| (NO_LINE, place)).collect(),
            stays: vec![Default::default(); count].into(),
            bills: Vec::new(),
        }
    }

    pub fn add_core(&mut self) -> u32 {
        self.bills.push(Vec::new());
        self.bills.len() as u32 - 1
    }

    pub fn take_bills(&mut self, core: u32) -> Vec<Bill> {
        std::mem::take(&mut self.bills[core as usize])
    }

    /// `cost` is the event for the accesses of that level. The one for its unused bytes follows it.
    #[inline(always)]
    fn bill(&mut self, cost: Event, size: u64, stay: Use, debtor: Option<Debtor>) {
        let Some((core, payer)) = debtor else { return };
        let bill = &mut bill_of(&mut self.bills[core as usize], payer)[cost as usize - USUAL_EVENTS..];
        bill[0] += u64::from(COST_OF_ONE_ACCESS / stay.accesses.clamp(1, u32::MAX.into()) as u32);
        bill[1] += size - u64::from(stay.used.count_ones()) * grain(size);
    }

    #[inline(always)]
    fn set(&mut self, start: u64) -> &mut [(u64, usize)] {
        let ways = self.shape.ways as usize;
        &mut self.order[(start >> self.shape.line.trailing_zeros() & self.set_mask) as usize * ways..][..ways]
    }

    /// Makes a line its set's latest. If it was missing, says whether a dirty one had to make room.
    #[inline(always)]
    fn load_line(&mut self, start: u64, debtor: Option<Debtor>) -> Option<bool> {
        let (set, mut moved) = (self.set(start), (start, 0));
        let is_there = set.iter_mut().any(|way| {
            std::mem::swap(way, &mut moved);
            moved.0 == start
        });
        set[0].1 = moved.1;
        (!is_there).then(|| {
            let (stay, earlier) = std::mem::replace(&mut self.stays[moved.1], (Use::default(), debtor));
            self.bill(Event::AcCost2, self.shape.line, stay, earlier);
            stay.is_dirty
        })
    }

    /// The same for all the lines of these bytes.
    #[inline(always)]
    pub fn load(&mut self, bytes: Range<u64>, debtor: Option<Debtor>) -> Option<bool> {
        divide(self.shape.line, bytes).fold(None, |outcome, (start, _)| outcome.max(self.load_line(start, debtor)))
    }

    /// Says whether the line is there to take it.
    #[inline(always)]
    fn add_use(&mut self, start: u64, more: Use) -> bool {
        let place = self.set(start).iter().find(|way| way.0 == start).map(|way| way.1);
        place.map(|place| self.stays[place].0.add(more)).is_some()
    }

    /// Ends the stay of a line of `size` bytes in a first level. Says whether it is dirty and has no place in the last
    /// level, so that it must be written to memory.
    #[inline(always)]
    pub fn take_over(&mut self, start: u64, size: u64, stay: Use, debtor: Option<Debtor>) -> bool {
        if stay.used == 0 {
            return false;
        }
        self.bill(Event::AcCost1, size, stay, debtor);
        let is_kept =
            if size == self.shape.line { self.add_use(start, stay) } else { self.add_use_in_parts(start, size, stay) };
        stay.is_dirty && !is_kept
    }

    /// For a line of another size than the last level's, one run of used bytes at a time.
    #[inline(never)]
    fn add_use_in_parts(&mut self, line: u64, size: u64, stay: Use) -> bool {
        let (mut rest, mut counted, mut is_kept) = (stay.used, NO_LINE, true);
        while rest != 0 {
            let low = rest.trailing_zeros();
            let high = low + (rest >> low).trailing_ones();
            rest &= u64::MAX.checked_shl(high).unwrap_or(0);
            let [from, to] = [low, high].map(|bit| line + u64::from(bit) * grain(size));
            for (start, used) in divide(self.shape.line, from..to) {
                let accesses = if std::mem::replace(&mut counted, start) == start { 0 } else { stay.accesses };
                is_kept &= self.add_use(start, Use { used, accesses, ..stay });
            }
        }
        is_kept
    }

    /// Bills the lines that this core has loaded as if they were evicted now. They stay, and cost nothing more.
    pub fn settle(&mut self, core: u32) {
        for place in 0..self.stays.len() {
            let debtor = self.stays[place].1.take_if(|debtor| debtor.0 == core);
            self.bill(Event::AcCost2, self.shape.line, self.stays[place].0, debtor);
        }
    }

    /// Takes out the lines that have been paid for. The other cores' go when those are cleared.
    pub fn clear(&mut self) {
        for (start, place) in &mut self.order {
            if let (stay, None) = &mut self.stays[*place] {
                (*start, *stay) = (NO_LINE, Use::default());
            }
        }
    }
}
