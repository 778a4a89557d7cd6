//! The commonest calls, when nothing is wrong. Anything else is left, untouched, to the general path.

use crate::state::{DEFINED, UNDEFINED};
use vakt_engine::{Shadow, View};
use vakt_libc::text::{BOUNDED, Job, MAY_OVERLAP, Operation};

const LONGEST: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Quick {
    pub shadow: Shadow,
    /// What lies this far below the stack pointer may be a frame that has returned.
    pub sp: u64,
    pub below_sp: u64,
    /// The bytes that the variables behind the first two arguments have left.
    pub room: [u64; 2],
}

impl Quick {
    #[inline(always)]
    fn is_defined(self, argument: usize, start: u64, size: u64) -> bool {
        size <= self.room[argument] && self.shadow.first_unlike(start, size, DEFINED).is_none()
    }

    #[inline(always)]
    fn define(self, start: u64, size: u64) -> Option<()> {
        (size <= self.room[0]).then_some(())?;
        if let Some(first) = self.shadow.first_unlike(start, size, DEFINED) {
            let (rest, is_live) = (start + size - first, self.sp.wrapping_sub(first).wrapping_sub(1) >= self.below_sp);
            (is_live && self.shadow.first_unlike(first, rest, UNDEFINED).is_none()).then_some(())?;
            self.shadow.fill(first, rest, DEFINED);
        }
        Some(())
    }

    #[inline(always)]
    pub fn call(
        self,
        view: View,
        Operation { job, flags }: &Operation,
        [first, second, third]: [u64; 3],
    ) -> Option<u64> {
        let limit = if flags & BOUNDED == 0 { u64::MAX } else { third };
        match job {
            _ if flags & !(BOUNDED | MAY_OVERLAP) != 0 => None,
            Job::Copy if third <= LONGEST && first.abs_diff(second) >= third && self.is_defined(1, second, third) => {
                self.define(first, third)?;
                view.copy(first, second, third);
                Some(first)
            }
            Job::Fill if third <= LONGEST => {
                self.define(first, third)?;
                view.fill(first, second as u8, third);
                Some(first)
            }
            Job::Length if flags & BOUNDED == 0 => {
                view.find(first, 0, limit).filter(|length| self.is_defined(0, first, length + 1))
            }
            Job::FindInBytes => {
                let found = view.find(first, second as u8, limit);
                self.is_defined(0, first, found.map_or(limit, |offset| offset + 1))
                    .then(|| found.map_or(0, |offset| first + offset))
            }
            Job::FindInText => {
                let offset = view.find_or_end(first, second as u8);
                let is_found = view.byte(first + offset) == second as u8;
                self.is_defined(0, first, offset + 1).then_some(if is_found { first + offset } else { 0 })
            }
            Job::CompareBytes | Job::CompareText => {
                let index = view.mismatch(first, second, limit, *job == Job::CompareText);
                let size = limit.min(index + 1);
                let byte = |start: u64| if index == limit { 0 } else { u32::from(view.byte(start + index)) };
                (self.is_defined(0, first, size) & self.is_defined(1, second, size))
                    .then(|| byte(first).wrapping_sub(byte(second)).into())
            }
            _ => None,
        }
    }
}
