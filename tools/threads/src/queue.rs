//! Gathers the scattered accesses of hot code, which Rust then checks together.
//!
//! That spares a call for each, and their cells can be fetched all at once. Rust must know an access's site without its
//! stack, so the first comes as a call, and leaves a *ticket* under a key for the instruction and its callers. Translated
//! code that finds a ticket puts it in the queue, with the address. Like [runs](crate::runs), the queue is emptied before
//! anything can change the thread's clock or locks, or tell another thread that the accesses have been made.

use crate::filter::SHARED_READS;
use crate::manner::Manner;
use crate::slots::{self, QUEUED};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::{MACHINE, Thread};
use vakt_ir::BinaryOp::{Add, Mul, ShiftRight};
use vakt_ir::{Code, Comparison, Op, Place, Test, Value};
use vakt_races::{Guess, Nature, Site, mix};

/// In words of the thread's table. Each ticket follows its key, and each address in the queue has its ticket after it.
const TICKETS: usize = SHARED_READS;
const TICKET_WORDS: usize = 1 << 13;
const QUEUE: usize = TICKETS + TICKET_WORDS;
const QUEUE_WORDS: usize = 16;
pub const TABLE_SIZE: usize = (8 * (QUEUE + QUEUE_WORDS)).next_multiple_of(64 << 10);

/// Spreads a key over its highest bits. It fits in an instruction.
const SPREAD: u64 = 0x6c07_8965;
const SHIFT: u32 = u64::BITS - TICKET_WORDS.ilog2();

/// A key is the sum of this, the hash of the calls, and the stack pointer.
#[inline(always)]
fn instruction_key(pc: u64, size: u64, manner: Manner) -> u64 {
    mix(size << 8 | manner.flags(), pc)
}

/// Adds the code that queues an access, and leaves the rare path if it has. `calls` is their hash.
pub fn break_if_queued(code: &mut Code, (pc, size, manner): (u64, u64, Manner), address: Value, calls: Value) {
    let sp = code.register(MACHINE.stack_pointer, 8);
    let key = code.binary(Add, calls, sp);
    let key = code.binary(Add, key, instruction_key(pc, size, manner));
    let spread = code.binary(Mul, key, SPREAD);
    let index = code.binary(ShiftRight, spread, u64::from(SHIFT));
    let place = code.entry(8 * TICKETS as u32, index, TICKET_WORDS as u32 - 2, 8);
    let ticket = code.lookup(place, key);
    code.when(Test::Compare(Comparison::NotEqual, ticket, Value::ZERO), |code| {
        let queued = code.load(Place::Slot(QUEUED), 8);
        code.when(Test::Compare(Comparison::Below, queued.into(), Value::Const(QUEUE_WORDS as u64)), |code| {
            let end = Place::Entry { offset: 8 * QUEUE as u32, index: queued, scale: 8 };
            code.store(end, 8, address);
            code.store(end.plus(8), 8, ticket);
            let longer = code.binary(Add, queued, 2);
            code.store(Place::Slot(QUEUED), 8, longer);
            code.push(Op::Break);
        });
    });
}

/// For the access that the thread is about to make. Its site has no locks.
#[inline(always)]
pub fn leave_ticket(thread: &mut Thread, Guess { size, reads, writes, nature, site, .. }: Guess, manner: Manner) {
    let key = instruction_key(thread.pc(), size, manner).wrapping_add(slots::calls(thread)).wrapping_add(thread.sp());
    let ticket = u64::from_le_bytes([size as u8, reads.into(), writes.into(), nature as u8, 0, 0, 0, 0]);
    let place = &thread.table()[TICKETS + ((key.wrapping_mul(SPREAD) >> SHIFT) as usize & !1)..];
    place[0].store(key, Relaxed);
    place[1].store(ticket | u64::from(site.0) << 32, Relaxed);
}

#[inline(always)]
pub fn is_empty(thread: &Thread) -> bool {
    thread.slot(QUEUED) == 0
}

#[inline(always)]
pub fn is_full(thread: &Thread) -> bool {
    thread.slot(QUEUED) == QUEUE_WORDS as u64
}

/// Empties the queue. It gives the first of each row of accesses that are alike and side by side, and the bytes of them
/// all. The sites have no locks, and an address may be out of line.
#[inline(always)]
pub fn take(thread: &mut Thread) -> impl Iterator<Item = (Guess, Range<u64>)> + Clone + use<> {
    let words = &thread.table()[QUEUE..][..thread.slot(QUEUED) as usize];
    thread.set_slot(QUEUED, 0);
    let read = |entry: &[AtomicU64; 2]| entry.each_ref().map(|word| word.load(Relaxed));
    let follows = move |one: &_, next: &_| {
        let [address, ticket] = read(one);
        read(next) == [address.wrapping_add(ticket & 0xff), ticket]
    };
    words.as_chunks().0.chunk_by(follows).map(move |row| {
        let [address, ticket] = read(&row[0]);
        let [size, reads, writes, nature, ..] = ticket.to_le_bytes();
        let (size, nature, site) = (u64::from(size), Nature::from_bits(nature.into()), Site((ticket >> 32) as u32));
        let first = Guess { address, size, reads: reads != 0, writes: writes != 0, nature, site };
        (first, address..address.saturating_add(size * row.len() as u64))
    })
}
