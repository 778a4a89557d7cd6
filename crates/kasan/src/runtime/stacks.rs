//! Each distinct stack, stored once and for ever. The compilers' tables of globals are listed here too.
//!
//! The memory is words: the heads of the hash chains, then entries of `[next, length, words...]`.

use core::{iter, ptr, slice};

/// An entry's place among the words; 0 is none.
pub type StackId = u32;

const HEADER: usize = 2;

pub struct Stacks {
    words: &'static mut [usize],
    chain_count: usize,
    used: usize,
    global_tables: usize,
}

impl Stacks {
    /// # Safety
    /// `memory` is aligned, has `size` bytes and is ours for ever.
    pub unsafe fn new(memory: *mut u8, size: usize) -> Self {
        let count = (size / size_of::<usize>()).min(StackId::MAX as usize);
        let words = match count {
            0 => &mut [],
            // SAFETY: the caller's promise; the words are zeroed before use.
            _ => unsafe {
                ptr::write_bytes(memory.cast::<usize>(), 0, count);
                slice::from_raw_parts_mut(memory.cast(), count)
            },
        };
        let chain_count = count / 32 + 1;
        Self { words, chain_count, used: chain_count, global_tables: 0 }
    }

    pub fn get(&self, id: StackId) -> &[usize] {
        self.entry(id as usize).map_or(&[], |(_, words)| words)
    }

    /// An entry's link and contents.
    #[inline(always)]
    fn entry(&self, at: usize) -> Option<(usize, &[usize])> {
        match self.words.get(at..).filter(|_| at != 0)? {
            [next, length, rest @ ..] => Some((*next, rest.get(..*length)?)),
            _ => None,
        }
    }

    fn append(&mut self, next: usize, contents: &[usize]) -> Option<usize> {
        let at = self.used;
        let entry = self.words.get_mut(at..at + HEADER + contents.len())?;
        iter::zip(entry, [next, contents.len()].iter().chain(contents)).for_each(|(word, value)| *word = *value);
        self.used += HEADER + contents.len();
        Some(at)
    }

    /// `None` if there is no room.
    pub fn intern(&mut self, frames: &[usize]) -> Option<StackId> {
        if frames.is_empty() {
            return Some(0);
        }
        let hash = frames.iter().fold(0u32, |hash, &frame| (hash ^ frame as u32).wrapping_mul(0x9e37_79b1));
        let chain = ((u64::from(hash) * self.chain_count as u64) >> 32) as usize;
        let head = *self.words.get(chain)?;
        let mut at = head;
        while let Some((next, stored)) = self.entry(at) {
            // Word by word: `==` would call a `memcmp` that goes by bytes.
            if stored.len() == frames.len() && iter::zip(stored, frames).all(|(a, b)| a == b) {
                return Some(at as StackId);
            }
            at = next;
        }
        let at = self.append(head, frames)?;
        *self.words.get_mut(chain)? = at;
        Some(at as StackId)
    }

    /// The address and length of each table of globals.
    pub fn global_tables(&self) -> impl Iterator<Item = (usize, usize)> {
        iter::successors(self.entry(self.global_tables), |&(next, _)| self.entry(next))
            .filter_map(|(_, words)| Some((*words.first()?, *words.get(1)?)))
    }
}

#[cfg(any(test, feature = "generic"))]
impl Stacks {
    /// False if there is no room.
    pub fn add_global_table(&mut self, table: usize, count: usize) -> bool {
        self.append(self.global_tables, &[table, count]).map(|at| self.global_tables = at).is_some()
    }

    pub fn remove_global_table(&mut self, table: usize) {
        let mut at = self.global_tables;
        while let Some((next, words)) = self.entry(at) {
            if words.first() == Some(&table) {
                self.words[at + HEADER + 1] = 0;
            }
            at = next;
        }
    }
}
