//! Where undefined values come from.
//!
//! Bytes that were never copied need no record: their address names a block or a frame. An origin is worked out when such
//! bytes are loaded, goes along beside the registers, and is recorded only where it is stored.

use crate::Memcheck;
use crate::state::{ESCAPED, UNDEFINED};
use std::ops::Range;
use vakt_engine::Thread;
use vakt_heap::StackId;

/// A kind in the top two bits. Below: a stack and two 16-bit numbers, or an instruction and one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin(pub u64);

const HEAP: u64 = 1;
const STACK: u64 = 2;
const REQUEST: u64 = 3;
const TOO_LARGE: u64 = 0xffff;
/// Only the distance from a frame's address matters once the frame is gone.
const NOMINAL_FRAME: u64 = 1 << 20;
/// Longer runs are not worth an entry for each word, and take the origin that their new address gives them.
const LONGEST_RECORDED_RUN: u64 = 16 << 10;

impl Origin {
    pub const UNKNOWN: Self = Self(0);

    pub fn request(stack: StackId) -> Self {
        Self(REQUEST << 62 | u64::from(stack.0) << 32)
    }
}

impl Memcheck {
    /// Of the undefined byte at this address.
    pub fn origin_at(&self, thread: &mut Thread, address: u64) -> Origin {
        if !self.tracks_origins {
            return Origin::UNKNOWN;
        }
        if self.state.shadow.get(address) == ESCAPED {
            return self.state.escaped(address).1;
        }
        let is_on_stack = address.wrapping_sub(thread.sp().wrapping_sub(128)) < thread.process.options.max_stackframe;
        if let Some((pc, cfa)) = is_on_stack.then(|| thread.frame_holding(address)).flatten() {
            return Origin(STACK << 62 | (pc & !(u64::MAX << 46)) << 16 | (cfa - address).min(TOO_LARGE));
        }
        self.origin_in_heap(address)
    }

    pub fn origin_in_heap(&self, address: u64) -> Origin {
        self.heap.blocks.nearest(address).map_or(Origin::UNKNOWN, |block| {
            let [size, offset] = [block.size, address.wrapping_sub(block.start)].map(|number| number.min(TOO_LARGE));
            Origin(HEAP << 62 | u64::from(block.allocated.stack.0) << 32 | size << 16 | offset)
        })
    }

    /// Records the origins of the bytes that were just copied from `from`, which are still there.
    pub fn record_origins(&self, to: Range<u64>, from: u64, mut origin_at: impl FnMut(u64) -> Origin) {
        let (shadow, mut next) = (self.state.shadow, to.start);
        while let Some(start) = shadow.find_either(next, to.end - next, UNDEFINED, UNDEFINED) {
            next = shadow.first_unlike(start, to.end - start, UNDEFINED).unwrap_or(to.end);
            if next - start <= LONGEST_RECORDED_RUN {
                self.mark_undefined(start..next, origin_at(from + (start - to.start)));
            }
        }
    }

    pub fn mark_undefined(&self, range: Range<u64>, origin: Origin) {
        const STEP: u64 = 256;
        if origin == Origin::UNKNOWN || range.end - range.start > 64 * LONGEST_RECORDED_RUN {
            return self.state.fill(range, UNDEFINED);
        }
        for start in range.clone().step_by(STEP as usize) {
            let bytes = &mut [UNDEFINED; STEP as usize][..STEP.min(range.end - start) as usize];
            self.state.encode(start, bytes, origin);
            self.state.shadow.write(start, bytes);
        }
    }

    pub fn describe_origin(&self, Origin(bits): Origin) -> Option<vakt_report::Origin<'_>> {
        let stack = || self.heap.stacks.frames(StackId((bits << 2 >> 34) as u32));
        let number = |shift: u32| Some(bits >> shift & TOO_LARGE).filter(|&number| number != TOO_LARGE);
        Some(match bits >> 62 {
            HEAP => vakt_report::Origin::Heap { allocated: stack(), size: number(16), offset: number(0) },
            STACK => vakt_report::Origin::Stack {
                pc: bits << 2 >> 18,
                address: number(0).map(|distance| NOMINAL_FRAME - distance),
                cfa: Some(NOMINAL_FRAME),
            },
            REQUEST => vakt_report::Origin::ClientRequest { stack: stack() },
            _ => return None,
        })
    }
}
