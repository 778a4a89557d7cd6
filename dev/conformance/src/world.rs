//! A copy of all that a case may read or write.

use crate::generate::{AREA, FIRST_SLOT, MAY_YIELD, NEAR};
use std::sync::atomic::Ordering::Relaxed;
use vakt_engine::{MACHINE, Thread};
use vakt_ir::{AccessKind, RegisterFile, Shape};
use vakt_testkit::Random;

/// Few values, so that comparisons often find two equal, and each at an edge of some size.
pub const WORDS: [u64; 12] = [
    0,
    1,
    63,
    0x80,
    0xffff,
    0x7fff_ffff,
    0x8000_0000,
    0xffff_ffff,
    1 << 63,
    u64::MAX,
    -129_i64 as u64,
    0x0123_4567_89ab_cdef,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Memory,
    Shadow,
    Slots,
    Table,
    Registers,
}

struct Window {
    space: Space,
    start: u64,
    bytes: Vec<u8>,
}

pub struct World {
    /// They may overlap.
    windows: Vec<Window>,
    /// Of the instruction's accesses.
    pub addresses: [u64; 2],
}

fn fetch(thread: &mut Thread, space: Space, start: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    match space {
        Space::Memory => thread.memory().read(start, &mut bytes).expect("the program does not fault"),
        Space::Shadow => thread.process.shadow().read(start, &mut bytes),
        Space::Slots => bytes.copy_from_slice(&thread.slots()[start as usize..][..length]),
        Space::Table => {
            bytes = thread.table()[..length / 8].iter().flat_map(|it| it.load(Relaxed).to_le_bytes()).collect()
        }
        Space::Registers => {
            (start as u16..).step_by(8).zip(bytes.chunks_mut(8)).for_each(|(at, to)| thread.read(at, to))
        }
    }
    bytes
}

/// Long runs of zeros and of ones, which the tests of many bytes look for, with other words among them.
fn random_bytes(random: &mut Random, length: u16) -> Vec<u8> {
    let (usual, rarity) = (*random.pick(&[0, u64::MAX]), *random.pick(&[1, 2, 16]));
    (0..length / 8)
        .flat_map(|_| if random.below(rarity) == 0 { *random.pick(&WORDS) } else { usual }.to_le_bytes())
        .collect()
}

impl World {
    /// Gives random contents to all that is not the program's, and copies everything.
    pub fn scramble(thread: &mut Thread, scratch: u64, random: &mut Random) -> Self {
        let mut places = vec![(Space::Slots, MAY_YIELD.into(), 8), (Space::Slots, FIRST_SLOT.into(), AREA)];
        places.extend([(Space::Table, 0, AREA), (Space::Memory, scratch, AREA), (Space::Shadow, scratch, AREA)]);
        thread.slots()[FIRST_SLOT.into()..][..AREA.into()].copy_from_slice(&random_bytes(random, AREA));
        for (word, bytes) in thread.table().iter().zip(random_bytes(random, AREA).as_chunks().0) {
            word.store(u64::from_le_bytes(*bytes), Relaxed);
        }
        thread.memory().write(scratch, &random_bytes(random, AREA)).expect("the page is open");
        thread.process.shadow().write(scratch, &random_bytes(random, AREA));

        let (described, mut addresses) = (thread.instruction_at(thread.pc()).expect("it is running"), [thread.sp(); 2]);
        for (number, access) in
            described.instruction.accesses().iter().enumerate().filter(|it| it.1.shape == Shape::Plain)
        {
            described.for_each_piece(number, thread, &mut |piece| addresses[number] = piece.address);
            places.extend((access.kind == AccessKind::Read).then_some((Space::Memory, addresses[number], access.size)));
        }
        for start in [addresses[0], addresses[1], thread.sp()].map(|address| address - u64::from(NEAR)) {
            thread.process.shadow().write(start, &random_bytes(random, 2 * NEAR));
            places.push((Space::Shadow, start, 2 * NEAR));
        }
        places.push((Space::Registers, 0, MACHINE.file_size));
        let window = |(space, start, length): (_, _, u16)| Window {
            space,
            start,
            bytes: fetch(thread, space, start, length.into()),
        };
        Self { windows: places.into_iter().map(window).collect(), addresses }
    }

    fn byte(&self, space: Space, address: u64) -> u8 {
        let windows = self.windows.iter().filter(|window| window.space == space);
        *{ windows }
            .find_map(|it| it.bytes.get(address.wrapping_sub(it.start) as usize))
            .expect("cases keep to their world")
    }

    pub fn read(&self, (space, address): (Space, u64), size: u8) -> u64 {
        (0..u64::from(size)).map(|offset| u64::from(self.byte(space, address + offset)) << (8 * offset)).sum()
    }

    pub fn write(&mut self, (space, address): (Space, u64), bytes: &[u8]) {
        for window in self.windows.iter_mut().filter(|window| window.space == space) {
            for (at, &byte) in (address..).zip(bytes) {
                window.bytes.get_mut(at.wrapping_sub(window.start) as usize).into_iter().for_each(|old| *old = byte);
            }
        }
    }

    pub fn first_difference(&self, thread: &mut Thread) -> Option<String> {
        // Conditions that the program will never read may be lost. Its output shows whether the others are kept.
        let is_condition = |at: u64| !(MACHINE.cell_of(at as u16) & MACHINE.scalar & !MACHINE.general).is_empty();
        self.windows.iter().find_map(|Window { space, start, bytes }| {
            let found = Some(fetch(thread, *space, *start, bytes.len())).filter(|found| found != bytes)?;
            let mut differences =
                (*start..).zip(found.into_iter().zip(bytes)).filter(|(_, (found, expected))| found != *expected);
            let (at, (found, expected)) =
                differences.find(|(at, _)| *space != Space::Registers || !is_condition(*at))?;
            Some(format!("the byte at {at:#x} of {space:?} is {found:#x}, not {expected:#x}"))
        })
    }
}
