//! What the program has mapped.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    pub protection: i32,
    pub shared: bool,
    pub from_file: bool,
    /// The program said that it is a stack.
    pub stack: bool,
}

impl Attributes {
    pub fn private(protection: i32) -> Self {
        Self { protection, ..Self::default() }
    }

    pub fn is_readable(&self) -> bool {
        self.protection != libc::PROT_NONE
    }

    pub fn is_writable(&self) -> bool {
        self.protection & libc::PROT_WRITE != 0
    }

    pub fn is_executable(&self) -> bool {
        self.protection & libc::PROT_EXEC != 0
    }

    /// Whether the contents can change with no system call to say so.
    pub fn is_volatile(&self) -> bool {
        self.is_writable() || self.shared
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub attributes: Attributes,
}

#[derive(Default)]
pub struct Maps {
    /// By start. Neighbours with the same attributes are one entry.
    entries: BTreeMap<u64, (u64, Attributes)>,
    /// The end of each System V segment, by its start.
    pub segments: BTreeMap<u64, u64>,
    /// The flags of `mlock2` for each new mapping, if the program wants those locked.
    pub future_locks: Option<u64>,
}

impl Maps {
    pub fn at(&self, address: u64) -> Option<Mapping> {
        let (&start, &(end, attributes)) = self.entries.range(..=address).next_back()?;
        (address < end).then_some(Mapping { range: start..end, attributes })
    }

    /// The mappings in `range`, cut to it.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Mapping> {
        let first = self.at(range.start).map_or(range.start, |mapping| mapping.range.start);
        self.entries.range(first..range.end.max(first)).map(move |(&start, &(end, attributes))| Mapping {
            range: start.max(range.start)..end.min(range.end),
            attributes,
        })
    }

    pub fn remove(&mut self, range: Range<u64>) {
        while let Some((&start, &(end, attributes))) = self.entries.range(..range.end).next_back()
            && end > range.start
            && !range.is_empty()
        {
            self.entries.remove(&start);
            if end > range.end {
                self.entries.insert(range.end, (end, attributes));
            }
            if start < range.start {
                self.entries.insert(start, (range.start, attributes));
            }
        }
    }

    pub fn insert(&mut self, range: Range<u64>, attributes: Attributes) {
        if range.is_empty() {
            return;
        }
        self.remove(range.clone());
        // Stacks stay apart, so that each thread's can be told from the next.
        let alike = |mapping: &Mapping| mapping.attributes == attributes && !attributes.stack;
        let start = self.at(range.start.wrapping_sub(1)).filter(alike).map_or(range.start, |below| below.range.start);
        let end = self.at(range.end).filter(alike).map_or(range.end, |above| {
            self.entries.remove(&above.range.start);
            above.range.end
        });
        self.entries.insert(start, (end, attributes));
    }

    pub fn protect(&mut self, range: Range<u64>, protection: i32) {
        for Mapping { range, attributes } in self.within(range).collect::<Vec<_>>() {
            self.insert(range, Attributes { protection, ..attributes });
        }
    }
}

/// What the kernel has mapped, for the program or for the engine: each range, and the rest of its line.
pub fn kernel_mappings() -> Option<Vec<(Range<u64>, Vec<u8>)>> {
    let parse = |line: &[u8]| {
        let (range, rest) = line.split_at(memchr::memchr(b' ', line)?);
        let (start, end) = str::from_utf8(range).ok()?.split_once('-')?;
        Some((u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?, rest[1..].to_vec()))
    };
    let text = std::fs::read("/proc/thread-self/maps").ok()?;
    text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()).map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn agrees_with_a_table_of_pages(steps in prop::collection::vec((0..3, 0..40_u64, 0..20_u64, 0..3), 0..40)) {
            let (mut maps, mut pages) = (Maps::default(), [None; 64]);
            for (action, start, length, protection) in steps {
                let (range, cells) = (start..start + length, &mut pages[start as usize..(start + length) as usize]);
                match action {
                    0 => (maps.insert(range, Attributes::private(protection)), cells.fill(Some(protection))),
                    1 => (maps.remove(range), cells.fill(None)),
                    _ => (maps.protect(range, protection), cells.iter_mut().flatten().for_each(|cell| *cell = protection)),
                };
            }
            for (page, expected) in pages.iter().enumerate() {
                prop_assert_eq!(maps.at(page as u64).map(|mapping| mapping.attributes.protection), *expected);
            }
        }
    }
}
