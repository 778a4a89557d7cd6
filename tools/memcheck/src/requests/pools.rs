//! The program's own allocators: blocks that are like `malloc`'s, and pools of them.

use super::records::{All, Pool};
use crate::Memcheck;
use crate::origin::Origin;
use crate::state::{DEFINED, FORBIDDEN};
use crate::worker::Worker;
use std::ops::Range;
use vakt_engine::Thread;
use vakt_heap::{Block, Event, Family};
use vakt_report::Problem;
use vakt_report::finding::{self, Finding, Kind};

const ALLOCATE: u64 = 0x1301;
const FREE: u64 = 0x1302;
const CREATE_POOL: u64 = 0x1303;
const DESTROY_POOL: u64 = 0x1304;
const ALLOCATE_IN_POOL: u64 = 0x1305;
const FREE_IN_POOL: u64 = 0x1306;
const TRIM_POOL: u64 = 0x1307;
const MOVE_POOL: u64 = 0x1308;
const CHANGE_IN_POOL: u64 = 0x1309;
const POOL_EXISTS: u64 = 0x130a;
const RESIZE: u64 = 0x130b;
const FREES_CONTENTS: u64 = 1;

enum Misuse {
    NoPool,
    NoBlock(u64),
}

/// One request, with the records locked.
struct Change<'a> {
    checker: &'a Memcheck,
    all: &'a mut All,
    event: Event,
}

impl Change<'_> {
    fn pool(&mut self, anchor: u64) -> Result<&mut Pool, Misuse> {
        self.all.pools.get_mut(&anchor).ok_or(Misuse::NoPool)
    }

    fn forbid(&self, start: u64, size: u64) {
        self.checker.state.fill(self.checker.requested_range(start, size), FORBIDDEN);
    }

    fn undefine(&self, range: Range<u64>) {
        self.checker.make_undefined(range, || Origin::request(self.event.stack));
    }

    fn new_block(&mut self, start: u64, size: u64, red_zone: u64, is_zeroed: bool) -> Block {
        let range = self.checker.requested_range(start, size);
        self.forbid(start.wrapping_sub(red_zone), red_zone);
        self.forbid(range.end, red_zone);
        if is_zeroed {
            self.checker.state.fill(range.clone(), DEFINED)
        } else {
            self.undefine(range.clone())
        }
        let size = range.end - start;
        self.all.totals.allocations += 1;
        self.all.totals.bytes_allocated += size;
        Block { start, size, align: None, family: Family::Malloc, allocated: self.event, freed: None, ignored: false }
    }

    fn release(&mut self, block: Block, with_contents: bool) {
        self.forbid(block.start, block.size);
        self.all.note_freed(block, self.event);
        let within = self.all.loose.blocks.range((block.start, 0)..(block.end(), 0)).take_while(|_| with_contents);
        for start in Vec::from_iter(within.map(|(key, _)| key.0)) {
            self.all.loose.take(start).into_iter().for_each(|inner| self.all.note_freed(inner, self.event));
        }
    }

    fn trim(&mut self, anchor: u64, kept: Range<u64>) -> Result<(), Misuse> {
        for block in std::mem::take(&mut self.pool(anchor)?.blocks).into_values() {
            let (start, end) = (block.start.max(kept.start), block.end().min(kept.end));
            if start < end || block.size == 0 && kept.contains(&block.start) {
                // Valgrind leaves what is cut off addressable, whatever its manual says, and programs may count on that.
                self.pool(anchor)?.add(Block { start, size: end - start, ..block });
            } else {
                self.release(block, false);
            }
        }
        Ok(())
    }

    fn resize(&mut self, start: u64, old_size: u64, new_size: u64, red_zone: u64) -> Result<(), Misuse> {
        let key = Some((start, start.wrapping_add(old_size))).filter(|_| new_size > 0);
        let old = key.and_then(|key| self.all.loose.blocks.remove(&key)).ok_or(Misuse::NoBlock(start))?;
        let end = self.checker.requested_range(start, new_size).end;
        self.undefine(old.end().min(end)..end);
        self.forbid(end, old.end().saturating_sub(end).saturating_add(red_zone));
        self.all.loose.add(Block { size: end - start, ..old });
        Ok(())
    }

    fn make(&mut self, request: u64, [first, second, third, fourth, _]: [u64; 5]) -> Result<u64, Misuse> {
        match request {
            ALLOCATE | FREE if first == 0 => {}
            ALLOCATE => {
                let block = self.new_block(first, second, third, fourth as u32 != 0);
                self.all.loose.red_zone = self.all.loose.red_zone.max(third);
                self.all.loose.add(block);
            }
            FREE => {
                let block = self.all.loose.take(first).ok_or(Misuse::NoBlock(first))?;
                self.release(block, false);
            }
            RESIZE => self.resize(first, second, third, fourth)?,
            CREATE_POOL => {
                let (is_zeroed, frees_contents) = (third as u32 != 0, fourth & FREES_CONTENTS != 0);
                self.all.pools.insert(first, Pool { red_zone: second, is_zeroed, frees_contents, ..Pool::default() });
            }
            DESTROY_POOL => {
                let pool = self.all.pools.remove(&first).ok_or(Misuse::NoPool)?;
                pool.blocks.into_values().for_each(|block| self.release(block, pool.frees_contents));
            }
            ALLOCATE_IN_POOL => {
                let &mut Pool { red_zone, is_zeroed, .. } = self.pool(first)?;
                let block = self.new_block(second, third, red_zone, is_zeroed);
                self.pool(first)?.add(block);
            }
            FREE_IN_POOL => {
                let pool = self.pool(first)?;
                let (block, with_contents) = (pool.take(second).ok_or(Misuse::NoBlock(second))?, pool.frees_contents);
                self.release(block, with_contents);
            }
            TRIM_POOL => self.trim(first, second..second.saturating_add(third))?,
            MOVE_POOL => {
                let pool = self.all.pools.remove(&first).ok_or(Misuse::NoPool)?;
                self.all.pools.insert(second, pool);
            }
            CHANGE_IN_POOL => {
                let size = self.checker.requested_range(third, fourth).end - third;
                let pool = self.pool(first)?;
                let old = pool.take(second).ok_or(Misuse::NoBlock(second))?;
                pool.add(Block { start: third, size, ..old });
            }
            _ => return Ok(self.all.pools.contains_key(&first).into()),
        }
        Ok(0)
    }
}

impl Worker {
    pub(super) fn answer_for_allocator(
        &mut self,
        thread: &mut Thread,
        request: u64,
        arguments: [u64; 5],
    ) -> Option<u64> {
        if !matches!(request, ALLOCATE..=POOL_EXISTS | RESIZE) {
            return None;
        }
        let (checker, event) = (self.checker, self.allocator.event(thread));
        let outcome = Change { checker, all: &mut checker.records.edit(), event }.make(request, arguments);
        match outcome {
            Ok(answer) => return Some(answer),
            Err(Misuse::NoPool) => {
                let (check, message) = (Some("Mempool".into()), Some("Illegal memory pool address".into()));
                let finding = Finding { check, message, ..Finding::new(Kind::Other) };
                checker.report(thread, Problem::Described(&finding), None, Origin::UNKNOWN);
            }
            Err(Misuse::NoBlock(address)) => {
                let freed = checker.records.edit().freed_at(address);
                let is_mallocs =
                    checker.heap.blocks.block_at(address).is_some_and(|it| it.start == address && it.is_live());
                let kind = match freed {
                    Some(_) => Kind::DoubleFree,
                    None if is_mallocs && request == FREE => Kind::AllocDeallocMismatch,
                    None => Kind::BadFree,
                };
                let problem =
                    Problem::Release { kind, address, family: finding::Family::Custom, size: None, alignment: None };
                checker.report(thread, problem, freed.or(checker.block_blamed(address, address)), Origin::UNKNOWN);
            }
        }
        Some(0)
    }
}
