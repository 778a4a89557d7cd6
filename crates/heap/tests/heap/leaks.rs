use std::collections::HashMap;
use std::ops::Range;

use vakt_heap::leak::{self, Amount, Class, Heuristic, Heuristics, Inspect, Interior, Keepers, Leaks, Roots};
use vakt_heap::{Block, Event, Family, StackId};

use crate::Random;

const ROOT: u64 = 0x1000;
const VTABLE: u64 = 0x2000;
const CODE: u64 = 0x3000;
const STRICT: Interior = Interior::Possible(Heuristics::NONE);

#[derive(Default)]
struct Program {
    blocks: Vec<Block>,
    words: HashMap<u64, u64>,
    undefined: Option<u64>,
    unreadable: Range<u64>,
}

impl Inspect for Program {
    fn holes(&self) -> &[Range<u64>] {
        std::slice::from_ref(&self.unreadable)
    }

    fn word(&self, address: u64) -> u64 {
        assert!(!self.unreadable.contains(&address));
        self.words.get(&address).copied().unwrap_or(0)
    }

    fn counts(&self, address: u64) -> bool {
        self.undefined != Some(address)
    }

    fn is_code(&self, address: u64) -> bool {
        address == CODE
    }
}

impl Program {
    /// Each block has its own stack, and some lie far from the last.
    fn block(&mut self, size: u64) -> u64 {
        let count = self.blocks.len() as u32;
        let gap = if count % 17 == 16 { 1 << 30 } else { 16 };
        let start = self.blocks.last().map_or(1 << 20, |last| last.end().next_multiple_of(16) + gap);
        let allocated = Event { stack: StackId(count), thread: 0 };
        let family = Family::Malloc;
        self.blocks.push(Block { start, size, align: None, family, allocated, freed: None, ignored: false });
        start
    }

    fn search(&self, interior: Interior) -> Leaks {
        let roots = Roots { ranges: std::slice::from_ref(&(ROOT..ROOT + 64)), values: &[] };
        leak::search(self.blocks.iter().rev().copied(), roots, interior, self)
    }

    fn classes(&self, interior: Interior) -> Vec<Class> {
        let mut records = self.search(interior).records;
        records.sort_by_key(|record| record.stack);
        records.iter().map(|record| record.class).collect()
    }

    /// The blocks that `from` leads to, by the slowest and plainest method.
    fn closure(&self, from: Range<u64>, interior: bool) -> Vec<bool> {
        let (mut reached, mut ranges) = (vec![false; self.blocks.len()], vec![from]);
        while let Some(range) = ranges.pop() {
            for value in range.step_by(8).map(|address| self.word(address)) {
                let hit = |block: &Block| block.start == value || interior && block.range().contains(&value);
                if let Some(index) = self.blocks.iter().position(hit).filter(|&index| !reached[index]) {
                    reached[index] = true;
                    ranges.push(self.blocks[index].range());
                }
            }
        }
        reached
    }
}

#[test]
fn random_graphs_match_the_definitions() {
    let mut random = Random(3);
    for _ in 0..200 {
        let mut program = Program::default();
        let starts: Vec<_> = (0..40).map(|_| program.block(8 * random.below(6))).collect();
        let words = program.blocks.iter().flat_map(|block| block.range().step_by(8));
        for address in words.chain((ROOT..ROOT + 64).step_by(8)) {
            if random.below(5) < 2 {
                let offset = if random.below(4) == 0 { random.below(48) } else { 0 };
                program.words.insert(address, starts[random.below(40) as usize] + offset);
            }
        }
        let (sure, maybe) = (program.closure(ROOT..ROOT + 64, false), program.closure(ROOT..ROOT + 64, true));
        let leads: Vec<_> = program.blocks.iter().map(|block| program.closure(block.range(), true)).collect();
        let classes = program.classes(STRICT);
        for (index, &class) in classes.iter().enumerate() {
            let owned = (0..40).any(|other| other != index && classes[other] == Class::Definite && leads[other][index]);
            let lost = if owned { Class::Indirect } else { Class::Definite };
            assert_eq!(
                class,
                [(sure[index], Class::Reachable), (maybe[index], Class::Possible), (true, lost)]
                    .iter()
                    .find(|rule| rule.0)
                    .unwrap()
                    .1
            );
        }
        let leaks = program.search(STRICT);
        let attributed: u64 = leaks.records.iter().map(|record| record.indirect_bytes).sum();
        assert_eq!(attributed, leaks.total(Class::Indirect).bytes);
        assert!(program.classes(Interior::Reachable).iter().map(|&class| class == Class::Reachable).eq(maybe));
    }
}

#[test]
fn a_root_keeps_what_would_be_lost_without_it() {
    let mut random = Random(5);
    for _ in 0..200 {
        let mut program = Program::default();
        let starts: Vec<_> = (0..40).map(|_| program.block(8 * random.below(6))).collect();
        let roots = [ROOT, ROOT + 8, ROOT + 16, ROOT + 24];
        for address in program.blocks.iter().flat_map(|block| block.range().step_by(8)).chain(roots) {
            if random.below(5) < 2 || roots.contains(&address) {
                program.words.insert(address, starts[random.below(40) as usize] + random.below(2));
            }
        }
        // The last root is of a later round.
        let mut keepers = Keepers::new(program.blocks.iter().rev().map(Block::range), 40, &program);
        for round in [0..3, 3..4] {
            round.for_each(|root| keepers.hold(root, program.word(roots[root as usize]), || 0));
            keepers.end_round(|link| link.path + 1);
        }
        let leads = roots.map(|root| program.closure(root..root + 8, true));
        for (index, kept) in keepers.blocks().enumerate() {
            let mut holders: Vec<_> = (0..3).filter(|&root| leads[root as usize][index]).collect();
            holders.extend((holders.is_empty() && leads[3][index]).then_some(3));
            let told = Vec::from_iter(kept.root.into_iter().chain(kept.shared_with));
            assert!(told.len() == holders.len().min(2) && told.iter().all(|root| holders.contains(root)));
            assert!(kept.root.is_none() || kept.root != kept.shared_with);
        }
    }
}

#[test]
fn a_cycle_is_the_shortest_way_back_and_its_members_are_all_that_lead_there() {
    let mut program = Program::default();
    let [first, near, far, tail, alone] = [16, 16, 16, 16, 16].map(|size| program.block(size));
    program.words.extend([(first, far), (first + 8, near), (far, near), (far + 8, tail), (near + 8, first + 8)]);
    program.words.insert(alone, alone);
    let leaks = program.search(STRICT);
    let mut cycle = leaks.cycle_through(first, &program, &mut 100).unwrap();
    cycle.members.sort();
    assert_eq!(Vec::from_iter(cycle.ring.iter().map(|link| link.address)), [first + 8, near + 8]);
    assert_eq!(cycle.members, [first, near, far]);
    assert_eq!(leaks.cycle_through(alone, &program, &mut 100).unwrap().ring, []);
    assert!(leaks.cycle_through(first, &program, &mut 5).is_none());
}

#[test]
fn a_long_lost_ring_has_one_owner() {
    let mut program = Program::default();
    let starts: Vec<_> = (0..100_000).map(|_| program.block(8)).collect();
    program.blocks.iter_mut().for_each(|block| block.allocated.stack = StackId(1));
    program.words.extend(starts.iter().copied().zip(starts.iter().copied().cycle().skip(99_999)));
    let leaks = program.search(STRICT);
    assert_eq!(leaks.total(Class::Definite), Amount { bytes: 8, blocks: 1 });
    assert_eq!(leaks.records[1].indirect_bytes, 8 * 99_999);
    assert_eq!(leaks.blocks_of(&leaks.records[0]).count(), 99_999);
}

#[test]
fn undefined_unreadable_and_ignored() {
    let mut program = Program::default();
    let [holder, undefined, hidden, kept] = [64, 8, 8, 8].map(|size| program.block(size));
    program.blocks[0].ignored = true;
    program.words.extend([(holder, undefined), (holder + 16, hidden), (holder + 56, kept)]);
    (program.undefined, program.unreadable) = (Some(holder), holder + 16..holder + 32);
    assert_eq!(program.classes(STRICT), [Class::Reachable, Class::Definite, Class::Definite, Class::Reachable]);
}

#[test]
fn each_heuristic_explains_its_own_layout_only() {
    let layouts: [(Heuristic, u64, u64, &[u64]); 7] = [
        (Heuristic::StdString, 24 + 11, 24, &[7, 10]),
        (Heuristic::Length64, 48, 8, &[40]),
        (Heuristic::NewArray, 8 + 5 * 12, 8, &[5]),
        (Heuristic::MultipleInheritance, 32, 16, &[VTABLE, 1, VTABLE + 8]),
        (Heuristic::Header, 5 + 300 + 1, 5, &[300 << 16 | 12]),
        (Heuristic::Header, 1 + 20 + 1, 1, &[20 << 3]),
        (Heuristic::Tag, 24, 1, &[(1 << 20) + 1]),
    ];
    for (heuristic, size, offset, words) in layouts {
        let mut program = Program::default();
        let start = program.block(size);
        program.words.extend([(ROOT, start + offset), (VTABLE + 8, CODE)]);
        let only = Interior::Possible([heuristic].into_iter().collect());
        assert_eq!(program.classes(only), [Class::Possible]);
        program.words.extend((start..).step_by(8).zip(words.iter().copied()));
        assert_eq!(program.classes(STRICT), [Class::Possible]);
        assert_eq!(program.classes(only), [Class::Reachable]);
        let leaks = program.search(Interior::Possible(Heuristics::ALL));
        assert_eq!(leaks.reachable_by(heuristic), Amount { bytes: size, blocks: 1 });
    }
}
