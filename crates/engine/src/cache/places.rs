//! From an address in the cache back to the program's instruction.

use super::lists::make_room;
use super::store::Tier;
use vakt_host::context::Borrowed;
use vakt_host::emit::Mark;

#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub pc: u64,
    /// Where the instruction's block starts.
    pub block: u64,
    pub borrowed: Borrowed,
    /// The thread can be stopped here, and go on later from `pc`.
    pub is_boundary: bool,
}

/// Everything is in order of offset, since that is how the cache fills.
#[derive(Default)]
struct Part {
    marks: Vec<Mark>,
    /// For each block with marks here, the index of its first, and its address.
    blocks: Vec<(u32, u64)>,
}

pub struct Places {
    /// For the parts of the cache that hold code, from the lowest up.
    parts: [Part; 3],
    cache_size: usize,
}

impl Places {
    pub fn for_cache_of(bytes: u64) -> Self {
        Self { parts: Default::default(), cache_size: bytes as usize }
    }

    pub fn add(&mut self, tier: Tier, pc: u64, [hot, cold]: [&[Mark]; 2]) {
        let marks = if tier == Tier::Trace { [hot, &[], cold] } else { [&[], hot, cold] };
        for (part, marks) in self.parts.iter_mut().zip(marks).filter(|(_, marks)| !marks.is_empty()) {
            make_room(&mut part.marks, marks.len(), self.cache_size / 128);
            make_room(&mut part.blocks, 1, self.cache_size / 1024);
            part.blocks.push((part.marks.len() as u32, pc));
            part.marks.extend_from_slice(marks);
        }
    }

    pub fn clear(&mut self) {
        for part in &mut self.parts {
            part.marks.clear();
            part.blocks.clear();
        }
    }

    pub fn find(&self, offset: u32) -> Option<Place> {
        let part =
            self.parts.iter().rev().find(|part| part.marks.first().is_some_and(|first| first.offset <= offset))?;
        let index = part.marks.partition_point(|mark| mark.offset <= offset) - 1;
        let block = part.blocks.partition_point(|&(first, _)| first as usize <= index) - 1;
        let (mark, block) = (part.marks[index], part.blocks[block].1);
        let (distance, is_boundary) = mark.locate(offset);
        Some(Place { pc: block + distance, block, borrowed: mark.borrowed(), is_boundary })
    }
}
