//! Accesses that follow one another close to one register, as a function's pushes and pops do.

use crate::{Event, Segment};
use vakt_ir::{Anchor, Instruction, Shape, StackChange};

/// The accesses that come next after a first one, and lie to one side of it.
#[derive(Default)]
pub struct Neighbours {
    /// The index of each one's probe, and its distance from the first.
    pub probes: Vec<(usize, i32)>,
    /// The distance of their farthest byte, unless they have none but the first's.
    pub farthest: Option<i32>,
}

impl Neighbours {
    /// Of the segment's probe with the index `first`. With that one they span no more than `reach` bytes.
    pub fn of(segment: &Segment, instructions: &[Instruction], first: usize, reach: i32) -> Self {
        let mut found = Self::default();
        let is_access = |&at: &usize| matches!(segment.probes[at].event, Event::Dr | Event::Dw);
        let accesses = instructions.iter().flat_map(Instruction::accesses);
        let mut accesses = (0..segment.probes.len()).filter(is_access).zip(accesses).skip_while(|&(at, _)| at < first);
        let Some((_, leader)) = accesses.next() else { return found };
        let own = 0..i32::from(segment.probes[first].size);
        let (mut span, mut moved, mut index) = (own.clone(), 0, usize::from(segment.probes[first].instruction));
        for (at, access) in accesses.take_while(|(_, it)| it.shape == Shape::Plain && leader.shape == Shape::Plain) {
            while index < segment.probes[at].instruction.into() {
                let passed = &instructions[index];
                moved += match (leader.anchor, passed.stack) {
                    (Anchor::Stack(_), StackChange::By(bytes)) => i64::from(bytes),
                    (Anchor::Stack(_), change) if change != StackChange::None => return found,
                    _ if (passed.writes & leader.address_cells).is_empty() => 0,
                    _ => return found,
                };
                index += 1;
            }
            let distance = match (leader.anchor, access.anchor) {
                (Anchor::Stack(from), Anchor::Stack(to))
                | (Anchor::Frame(from), Anchor::Frame(to))
                | (Anchor::Register(_, from), Anchor::Register(_, to))
                    if leader.address_cells == access.address_cells =>
                {
                    (moved + i64::from(to) - i64::from(from)).clamp((-reach).into(), reach.into()) as i32
                }
                _ => break,
            };
            span = span.start.min(distance)..span.end.max(distance + i32::from(segment.probes[at].size));
            if span.end - span.start > reach || span.start < own.start && span.end > own.end {
                break;
            }
            found.probes.push((at, distance));
            found.farthest = [span.start, span.end - 1].into_iter().find(|byte| !own.contains(byte));
        }
        found
    }
}
