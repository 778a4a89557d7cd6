//! `--pages-as-heap`: which site mapped each page.

use crate::history::History;
use std::collections::BTreeMap;
use std::ops::Range;
use vakt_engine::Process;
use vakt_heap::PAGE;

#[derive(Default)]
pub struct Pages {
    /// By start: the end, and the site unless it is ignored.
    mapped: BTreeMap<u64, (u64, Option<usize>)>,
    program_break: u64,
}

pub const CALLS: [&str; 6] = ["mmap", "munmap", "mremap", "brk", "shmat", "shmdt"];

fn pages(start: u64, length: u64) -> Range<u64> {
    start..start + length.next_multiple_of(PAGE)
}

impl History {
    /// Gives the bytes that came or went.
    fn unmap(&mut self, range: Range<u64>) -> u64 {
        let mut bytes = 0;
        while let Some((&start, &(end, site))) = self.pages.mapped.range(..range.end).next_back()
            && end > range.start
            && !range.is_empty()
        {
            self.pages.mapped.remove(&start);
            let kept = [start..range.start, range.end..end].into_iter().filter(|kept| !kept.is_empty());
            self.pages.mapped.extend(kept.map(|kept| (kept.start, (kept.end, site))));
            let gone = end.min(range.end) - start.max(range.start);
            site.into_iter().for_each(|site| self.change(site, -(gone as i64)));
            bytes += gone;
        }
        bytes
    }

    pub fn map(&mut self, range: Range<u64>, site: Option<usize>) -> u64 {
        if range.is_empty() {
            return 0;
        }
        let (replaced, bytes) = (self.unmap(range.clone()), range.end - range.start);
        self.pages.mapped.insert(range.start, (range.end, site));
        site.into_iter().for_each(|site| self.change(site, bytes as i64));
        bytes - replaced
    }

    /// Follows one of the [`CALLS`] that worked.
    pub fn follow(
        &mut self,
        process: &Process,
        name: &str,
        arguments: [u64; 6],
        result: u64,
        site: Option<usize>,
    ) -> u64 {
        let [address, length, new_length, ..] = arguments;
        match name {
            "mmap" => self.map(pages(result, length), site),
            "munmap" => self.unmap(pages(address, length)),
            "mremap" => self.unmap(pages(address, length)).abs_diff(self.map(pages(result, new_length), site)),
            "shmat" => process.mapping_at(result).map_or(0, |segment| self.map(result..segment.range.end, site)),
            "shmdt" => self.unmap(address..self.pages.mapped.get(&address).map_or(address, |segment| segment.0)),
            _ => {
                // A program asks where its break is before it moves it.
                let new = result.next_multiple_of(PAGE);
                let old =
                    Some(std::mem::replace(&mut self.pages.program_break, new)).filter(|&old| old != 0).unwrap_or(new);
                self.unmap(new..old) + self.map(old..new, site)
            }
        }
    }
}
