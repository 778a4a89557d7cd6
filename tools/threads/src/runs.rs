//! Gathers the accesses of an instruction that walks through memory.
//!
//! A call to Rust costs more than the check that it makes, and a loop over an array would make one for each element. So
//! each call leaves, in a slot, a key for the address that would come next from the same instruction and callers.
//! Translated code that finds its own key there only moves it on. The accesses are checked together, before
//! anything can change the thread's clock or tell another thread that they have been made.

use crate::slots::{self, RUNS};
use std::ops::Range;
use vakt_engine::Thread;
use vakt_races::{Guess, Nature, mix};

/// A key is the sum of this, the hash of the calls, and the address.
#[inline(always)]
pub fn instruction_key(pc: u64, writes: bool) -> u64 {
    mix(0, pc << 1 | u64::from(writes))
}

#[derive(Default)]
pub struct Runs {
    /// What each slot holds when there is nothing new.
    keys: [u64; RUNS],
    /// The next access of each.
    next: [Option<Guess>; RUNS],
}

impl Runs {
    /// `made` is the access that Rust has just seen.
    #[inline(always)]
    pub fn open(&mut self, thread: &mut Thread, slot: usize, made: Guess, writes: bool) {
        let (slot, address) = (slot % RUNS, made.address + made.size);
        let key = instruction_key(thread.pc(), writes).wrapping_add(slots::calls(thread)).wrapping_add(address);
        (self.keys[slot], self.next[slot]) = (key, Some(Guess { address, ..made }));
        thread.set_slot(slots::run_end(slot), key);
    }

    /// For when the same instructions no longer have the same sites, or are to be left out.
    #[inline]
    pub fn close_all(&mut self, thread: &mut Thread) {
        self.keys = [0; RUNS];
        (0..RUNS).for_each(|slot| thread.set_slot(slots::run_end(slot), 0));
    }

    #[inline(always)]
    pub fn have_moved(&self, thread: &Thread) -> bool {
        (0..RUNS).fold(0, |moved, slot| moved | (thread.slot(slots::run_end(slot)) ^ self.keys[slot])) != 0
    }

    #[inline(always)]
    pub fn has_moved(&self, thread: &Thread, slot: usize) -> bool {
        thread.slot(slots::run_end(slot % RUNS)) != self.keys[slot % RUNS]
    }

    #[inline]
    pub fn is_plain(&self, slot: usize) -> bool {
        self.next[slot].is_some_and(|next| next.nature == Nature::Plain)
    }

    /// The first of the accesses that a run has gathered, and the bytes of them all.
    #[inline]
    pub fn take(&mut self, thread: &Thread, slot: usize) -> Option<(Guess, Range<u64>)> {
        let key = thread.slot(slots::run_end(slot));
        let length = key.wrapping_sub(std::mem::replace(&mut self.keys[slot], key));
        let next = self.next[slot].as_mut().filter(|_| length != 0)?;
        let first = *next;
        next.address += length;
        Some((first, first.address..next.address))
    }
}
