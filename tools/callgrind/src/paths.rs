//! Segments that follow one another within a function share one record where code is hot.
//!
//! The first segment of such a *path* adds its record as usual. Each later one overwrites that with the record of the
//! path up to itself, so the record is right wherever the thread leaves. Rust then takes one step for the whole path.

use crate::trace::{self, Leaving, Record};
use rustc_hash::FxHashMap;
use std::sync::Mutex;
use vakt_engine::lock;
use vakt_ir::{Code, Control, Leg, Op};
use vakt_profiling::{AppendOnly, Segment, Segments};

/// Paths are numbered on from the segments, as far as a record stays a positive 32-bit number.
const FIRST: u32 = Segments::MOST as u32;
const MOST: usize = (1 << 23) - Segments::MOST;
/// The words that a trace may add between two looks at the room that is left.
const UNCHECKED_WORDS: usize = 32;

#[derive(Clone, Copy)]
pub struct Path {
    /// The numbers of its first segment and of its last.
    pub first: u32,
    pub last: u32,
    /// Of all but the last segment.
    pub before: Record,
}

/// Only translation takes its lock, and the engine does not translate across a `fork`.
pub struct Paths {
    all: AppendOnly<Path>,
    numbers: Mutex<FxHashMap<(u32, u32), u32>>,
}

/// What the code of a trace has recorded so far.
struct Progress<'a> {
    /// The record that the next segment may lengthen, and the segment that it ends with.
    open: Option<(Record, &'a Segment)>,
    unchecked_words: usize,
}

impl Progress<'_> {
    const NONE: Self = Self { open: None, unchecked_words: UNCHECKED_WORDS };
}

impl Paths {
    pub fn new() -> Result<Self, String> {
        let all = AppendOnly::new(MOST).ok_or("cannot reserve address space for the profile")?;
        Ok(Self { all, numbers: Mutex::default() })
    }

    /// `None` if the number is a segment's.
    #[inline(always)]
    pub fn get(&self, number: u32) -> Option<Path> {
        number.checked_sub(FIRST).and_then(|index| self.all.all().get(index as usize)).copied()
    }

    /// The segment that a record with this number starts with.
    #[inline(always)]
    pub fn first_of(&self, number: u32) -> u32 {
        self.get(number).map_or(number, |path| path.first)
    }

    /// The segments of a path but for its last, backwards. A segment has none.
    pub fn earlier_segments(&self, number: u32) -> impl Iterator<Item = u32> {
        let before = |&number: &u32| Some(self.get(number)?.before.number());
        std::iter::successors(before(&number), before).map(|number| self.get(number).map_or(number, |path| path.last))
    }

    fn lengthened(&self, before: Record, last: u32, segment: &Segment) -> Option<Record> {
        let mut numbers = lock(&self.numbers);
        if before.length() + u64::from(segment.length) > Record::LONGEST || numbers.len() == MOST {
            return None;
        }
        let number = *numbers.entry((before.number(), last)).or_insert_with(|| {
            self.all.push(Path { first: self.first_of(before.number()), last, before });
            FIRST + self.all.all().len() as u32 - 1
        });
        Some(Record::new(number, segment).after(before))
    }

    /// Leaves the trace as it is if it holds code that is not the tool's own, such as a breakpoint's.
    pub fn join(&self, segments: &Segments, legs: &mut [Leg]) {
        let mut progress = Progress::NONE;
        let joined = legs.iter().map(|leg| self.join_leg(segments, leg, &mut progress)).collect::<Option<Vec<_>>>();
        legs.iter_mut().zip(joined.into_iter().flatten()).for_each(|(leg, ops)| *leg.ops = ops);
    }

    fn join_leg<'a>(&self, segments: &'a Segments, leg: &Leg, progress: &mut Progress<'a>) -> Option<Vec<Op>> {
        if leg.is_entry {
            *progress = Progress::NONE;
        }
        let (mut joined, mut instructions) = (Vec::new(), leg.ops.chunk_by(|_, next| !matches!(next, Op::Begin(_))));
        for (number, segment, indexes) in segments.divide(&leg.block)? {
            let ops = Vec::from_iter(instructions.by_ref().take(indexes.len()).flatten().copied());
            // An instruction that branches to itself may be passed over with no record made.
            let first = &leg.block.instructions[indexes.start];
            if ops.is_empty() || segment.is_irregular || first.control == Control::Branch(first.pc) {
                *progress = Progress::NONE;
                joined.extend(ops);
                continue;
            }
            let own = Record::new(number, segment);
            let starting = |add: &dyn Fn(&mut Code)| {
                let mut code = Code::default();
                code.begin(indexes.start);
                add(&mut code);
                std::mem::take(code.ops_mut())
            };
            let adding = |makes_room: bool| starting(&|code| trace::add_record(code, own, makes_room));
            let rest = [false, true].into_iter().find_map(|makes_room| ops.strip_prefix(&adding(makes_room)[..]))?;
            if rest.iter().any(|op| matches!(op, Op::Call { .. })) {
                return None;
            }
            let open = progress.open.filter(|(_, latest)| latest.owner == segment.owner);
            let longer = open.and_then(|(before, _)| self.lengthened(before, number, segment));
            let makes_room = longer.is_none() && progress.unchecked_words >= UNCHECKED_WORDS;
            joined.extend(match longer {
                Some(longer) => starting(&|code| trace::replace_record(code, longer)),
                None => adding(makes_room),
            });
            joined.extend_from_slice(rest);
            let earlier_words = if makes_room { 0 } else { progress.unchecked_words };
            progress.unchecked_words = earlier_words + own.words() - usize::from(longer.is_some());
            progress.open = (own.leaving() == Leaving::No).then_some((longer.unwrap_or(own), segment));
        }
        Some(joined)
    }
}
