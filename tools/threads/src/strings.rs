//! The memory that a string function uses on its caller's behalf.

use crate::worker::Worker;
use std::ops::Range;
use vakt_engine::{Thread, View};

/// How far a string function goes from one of its pointers.
#[derive(Clone, Copy, PartialEq)]
pub enum Span {
    /// As many bytes as the third argument says.
    Counted,
    /// The string at this argument, with its terminator.
    String(usize),
    /// The same, but no more than the argument after it says.
    Prefix(usize),
    /// Up to the first byte that equals the second argument.
    Searched { is_counted: bool },
    /// Up to the first difference between the first two arguments.
    Compared { is_counted: bool, ends_at_zero: bool },
}

/// Where a string function writes.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Nowhere,
    /// At its first argument, as much as it reads.
    Start,
    /// There, as many bytes as the third argument says.
    Padded,
    /// At the end of the string there.
    End,
}

fn from(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(length)
}

fn string_size(view: View, start: u64, limit: u64) -> u64 {
    view.find(start, 0, limit).map_or(limit, |length| length + 1)
}

impl Span {
    fn length(self, view: View, arguments: [u64; 3]) -> u64 {
        let [first, second, count] = arguments;
        match self {
            Self::Counted => count,
            Self::String(at) => string_size(view, arguments[at], u64::MAX),
            Self::Prefix(at) => string_size(view, arguments[at], arguments[at + 1]),
            Self::Searched { is_counted: true } => view.find(first, second as u8, count).map_or(count, |at| at + 1),
            // Not a search for the terminator first, which would make a walk through a long text quadratic.
            Self::Searched { is_counted: false } => {
                (0..).take_while(|at| ![0, second as u8].contains(&view.byte(first + at))).count() as u64 + 1
            }
            Self::Compared { is_counted, ends_at_zero } => {
                let limit = if is_counted { count } else { u64::MAX };
                view.mismatch(first, second, limit, ends_at_zero).saturating_add(1).min(limit)
            }
        }
    }
}

impl Worker {
    /// At the start of a string function. `read` has the arguments that it reads through.
    pub fn touch_text(&mut self, thread: &mut Thread, target: Target, read: &[usize], span: Span) {
        let arguments @ [first, _, count] = [0, 1, 2].map(|at| thread.argument(at));
        let measure = |view: View| {
            let kept = if target == Target::End { string_size(view, first, u64::MAX) - 1 } else { 0 };
            (span.length(view, arguments), kept)
        };
        let Ok((length, kept)) = thread.memory().attempt(measure) else { return };
        read.iter().for_each(|&at| self.access_range(thread, from(arguments[at], length), false));
        self.access_range(thread, from(first, kept), false);
        if target != Target::Nowhere {
            self.access_range(thread, from(first + kept, if target == Target::Padded { count } else { length }), true);
        }
    }
}
