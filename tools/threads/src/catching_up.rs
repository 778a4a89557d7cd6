//! Checks what the [runs](crate::runs) and the [queue](crate::queue) have gathered.

use crate::access::may_synchronize;
use crate::queue;
use crate::slots::RUNS;
use crate::worker::Worker;
use std::ops::Range;
use vakt_engine::Thread;
use vakt_races::{Guess, Nature, pieces};

impl Worker {
    #[inline(always)]
    pub fn has_gathered(&self, thread: &Thread) -> bool {
        self.runs.have_moved(thread) | !queue::is_empty(thread)
    }

    /// Loads that may acquire go first, since the order among the accesses is lost.
    #[inline(never)]
    pub fn catch_up(&mut self, thread: &mut Thread) {
        let (mut plain, mut unsettled) = (0_u32, Vec::new());
        self.state.begin_catching_up();
        self.catch_up_queue(thread, &mut unsettled);
        for slot in 0..RUNS {
            if !self.runs.has_moved(thread, slot) {
                continue;
            }
            if self.runs.is_plain(slot) {
                plain |= 1 << slot;
            } else if let Some((first, range)) = self.runs.take(thread, slot) {
                self.catch_up_loads(thread, first, range, &mut unsettled);
            }
        }
        if !unsettled.is_empty() {
            self.judge_unsettled(thread, unsettled);
        }
        while let Some((first, range)) =
            (plain != 0).then(|| self.runs.take(thread, plain.trailing_zeros() as usize)).flatten()
        {
            plain &= plain - 1;
            self.state.access(range.clone(), first.writes, first.site);
            self.filter.mark_range(thread, range, first.writes);
        }
        self.state.end_catching_up();
    }

    #[inline(always)]
    fn catch_up_queue(&mut self, thread: &mut Thread, unsettled: &mut Vec<Guess>) {
        let queued = queue::take(thread);
        queued.clone().for_each(|(first, _)| self.checker.detector.expect_access(first.address));
        for (first @ Guess { address, size, writes, nature, site, .. }, range) in queued {
            if self.is_left_out(writes) || self.filter.has(thread, range.clone(), writes) {
                continue;
            }
            let first = Guess { site: self.state.with_locks(site), ..first };
            let (is_word, is_alone) = (size <= 8 && address & (size - 1) == 0, range.end - address == size);
            // The compiler is told each kind, so that it leaves out the tests which that cannot fail.
            let (load, plain) =
                (Guess { writes: false, nature: Nature::Unknown, ..first }, Guess { nature: Nature::Plain, ..first });
            match (is_word && nature != Nature::Plain, is_word && is_alone) {
                (true, true) => self.catch_up_word(thread, load, unsettled),
                (true, false) => self.catch_up_loads(thread, load, range, unsettled),
                (false, true) => self.catch_up_word(thread, plain, unsettled),
                (false, false) => self.catch_up_pieces(thread, plain, range, unsettled),
            }
        }
    }

    #[inline(always)]
    fn catch_up_word(&mut self, thread: &mut Thread, guess: Guess, unsettled: &mut Vec<Guess>) {
        if self.state.guess_quickly(guess) { self.mark_word(thread, guess) } else { unsettled.push(guess) }
    }

    /// For plain accesses. What is wide or out of line is no atomic.
    #[inline(never)]
    fn catch_up_pieces(&mut self, thread: &mut Thread, first: Guess, range: Range<u64>, unsettled: &mut Vec<Guess>) {
        let mut is_all_tagged = true;
        for (address, size) in pieces(range) {
            let piece = Guess { address, size, nature: Nature::Plain, ..first };
            if self.state.guess_quickly(piece) {
                is_all_tagged &= self.filter.mark(thread, address, size, first.writes);
            } else {
                unsettled.push(piece);
            }
        }
        if !is_all_tagged && !first.writes {
            self.filter.note_shared_read(thread, first.address, first.size);
        }
    }

    #[inline]
    fn catch_up_loads(&mut self, thread: &mut Thread, first: Guess, range: Range<u64>, unsettled: &mut Vec<Guess>) {
        for (address, size) in pieces(range) {
            if self.state.guess_quickly(Guess { address, size, writes: false, ..first }) {
                self.filter.mark(thread, address, size, false);
            } else {
                let loads = (address..address + size).step_by(first.size as usize);
                unsettled.extend(loads.map(|address| Guess { address, ..first }));
            }
        }
    }

    #[inline(never)]
    fn judge_unsettled(&mut self, thread: &mut Thread, mut unsettled: Vec<Guess>) {
        unsettled.retain(|&guess| {
            guess.nature == Nature::Plain
                || !self.state.guess_only_atomic(guess, may_synchronize(self.checker, guess.address))
        });
        for guess in unsettled {
            if !self.access_word_slowly(thread, guess) {
                self.mark_word(thread, guess);
            }
        }
    }
}
