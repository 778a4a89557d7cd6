//! The accesses that translated code could not settle, and those that functions make for the program.

use crate::deliberate::{holds_class, stores_same_word};
use crate::evidence::Answer;
use crate::manner::Manner;
use crate::slots;
use crate::worker::Worker;
use crate::{ThreadChecker, filter, queue};
use std::ops::Range;
use vakt_engine::Thread;
use vakt_races::{Entry, Guess, Nature, Place, Site, mix, pieces};

/// The notes of a site are the access's nature, and these.
const IS_ATOMIC: u32 = 4;
/// It replaces an object's pointer to its virtual functions.
const SETS_CLASS: u32 = 8;
const IS_RELAXED_STORE: u32 = 16;
/// While there is one thread every site is unwound anew, and so no further than this.
const FRAMES_WHILE_ALONE: usize = 7;

/// What a site is wanted for. Each has notes of its own.
#[derive(Clone, Copy)]
pub enum Purpose {
    Place,
    Load,
    Store,
    /// More is known of a store to a local once it is hot.
    HotStore,
    SystemCall,
}

impl Purpose {
    #[inline(always)]
    fn of(manner: Manner) -> Self {
        let store = if manner.has(Manner::MAY_QUEUE) { Self::HotStore } else { Self::Store };
        if manner.has(Manner::WRITES) { store } else { Self::Load }
    }
}

fn unwind_callers(thread: &mut Thread, into: &mut [u64], most: usize) -> usize {
    let mut frames = vec![0; 1 + into.len().min(most)];
    let count = thread.unwind(&mut frames).saturating_sub(1);
    into[..count].copy_from_slice(&frames[1..=count]);
    count
}

#[inline(always)]
fn place(thread: &mut Thread, purpose: Purpose) -> Place {
    Place { pc: thread.pc(), calls: mix(slots::calls(thread), thread.sp()), purpose: purpose as u64 }
}

/// Locked, wide or out of line.
#[inline(always)]
fn is_unusual(address: u64, size: u64, manner: Manner) -> bool {
    size > 8 || address & (size - 1) != 0 || manner.has(Manner::LOCKED)
}

/// A store that may be atomic must be known before another thread can see its value.
#[inline(always)]
fn may_wait(nature: Nature, manner: Manner) -> bool {
    nature == Nature::Plain || !manner.has(Manner::WRITES | Manner::UPDATE)
}

pub fn may_synchronize(checker: &ThreadChecker, address: u64) -> impl FnMut(Entry, Entry) -> bool {
    move |own, other| {
        checker.standard_stream_at(address).is_none() && checker.judge(address, [own, other]) != Answer::Race
    }
}

impl Worker {
    /// Where the thread is now.
    #[inline]
    pub fn site(&mut self, thread: &mut Thread) -> Site {
        if self.checker.detector.has_threads() {
            return self.noted_site(thread, Purpose::Place, |_| 0).0;
        }
        // Calls are not counted until there is a second thread.
        self.state.site_by_unwinding(thread.pc(), |into| unwind_callers(thread, into, FRAMES_WHILE_ALONE))
    }

    pub fn site_by_unwinding(&mut self, thread: &mut Thread) -> Site {
        self.state.site_by_unwinding(thread.pc(), |into| unwind_callers(thread, into, usize::MAX))
    }

    #[inline(always)]
    pub fn noted_site(
        &self,
        thread: &mut Thread,
        purpose: Purpose,
        notes: impl FnOnce(&mut Thread) -> u32,
    ) -> (Site, u32) {
        let place = place(thread, purpose);
        self.state.known_site(place).unwrap_or_else(|| {
            let notes = notes(thread);
            (self.state.new_site(place, notes, |into| unwind_callers(thread, into, usize::MAX)), notes)
        })
    }

    #[inline(always)]
    pub fn is_left_out(&self, writes: bool) -> bool {
        self.state.ignores(writes) || self.calls.hide_accesses()
    }

    /// Records an aligned word, if its site is known and nothing about it needs judging. The runs are left to grow
    /// unless the access could be what another thread waits for.
    #[inline(always)]
    pub fn access_quickly(&mut self, thread: &mut Thread, address: u64, size: u64, manner: Manner) -> bool {
        let (reads, writes) = (manner.has(Manner::READS), manner.has(Manner::WRITES));
        self.checker.detector.expect_access(address);
        if is_unusual(address, size, manner) || !self.state.is_settled() || self.is_left_out(writes) {
            return false;
        }
        let place = place(thread, Purpose::of(manner));
        let known = self.state.known_bare_site(place).filter(|known| known.1 & (IS_ATOMIC | SETS_CLASS) == 0);
        let Some((site, notes)) = known else { return false };
        let mut guess = Guess { address, size, reads, writes, nature: Nature::from_bits(notes.into()), site };
        if manner.has(Manner::MAY_QUEUE) && may_wait(guess.nature, manner) {
            queue::leave_ticket(thread, guess, manner);
        }
        guess.site = self.state.with_locks(site);
        // The commonest kinds are known to the compiler, which leaves out the tests that they cannot fail.
        // A `match` would jump through a table, which is predicted worse.
        if !writes && notes == Nature::Unknown as u32 {
            self.record_word(thread, Guess { writes: false, nature: Nature::Unknown, ..guess }, manner)
        } else if writes && notes == Nature::Plain as u32 {
            self.record_word(thread, Guess { writes: true, nature: Nature::Plain, ..guess }, manner)
        } else {
            self.record_word(thread, guess, manner)
        }
    }

    #[inline(always)]
    fn record_word(&mut self, thread: &mut Thread, guess: Guess, manner: Manner) -> bool {
        let must_catch_up = match may_wait(guess.nature, manner) {
            true => {
                manner.has(Manner::MAY_RUN) && self.runs.has_moved(thread, manner.run_slot()) || queue::is_full(thread)
            }
            false => self.has_gathered(thread),
        };
        if must_catch_up || !self.state.guess_quickly(guess) {
            return false;
        }
        self.note_word(thread, guess, manner.has(Manner::MAY_RUN) && may_wait(guess.nature, manner), manner);
        true
    }

    /// Tells translated code of a word that has been recorded.
    #[inline(always)]
    fn note_word(&mut self, thread: &mut Thread, guess: Guess, opens_run: bool, manner: Manner) {
        self.mark_word(thread, guess);
        if opens_run {
            self.runs.open(thread, manner.run_slot(), guess, guess.writes);
        }
    }

    #[inline(always)]
    pub fn mark_word(&mut self, thread: &mut Thread, Guess { address, size, writes, .. }: Guess) {
        if !self.filter.mark(thread, address, size, writes) && !writes {
            self.filter.note_shared_read(thread, address, size);
        }
    }

    /// By one instruction.
    #[inline(always)]
    pub fn access(&mut self, thread: &mut Thread, address: u64, size: u64, manner: Manner) {
        let (reads, writes) = (manner.has(Manner::READS), manner.has(Manner::WRITES));
        if self.is_left_out(writes) {
            return;
        }
        self.wipe_if_time_moved(thread);
        if is_unusual(address, size, manner) {
            return self.access_unusual(thread, address, size, manner);
        }
        let purpose = Purpose::of(manner);
        let (site, notes) =
            self.noted_site(thread, purpose, |thread| word_notes(self.checker, thread, address, manner));
        let mut guess = Guess { address, size, reads, writes, nature: Nature::from_bits(notes.into()), site };
        if notes & IS_RELAXED_STORE != 0 {
            return self.state.guessed_relaxed_store(guess);
        }
        if notes & IS_ATOMIC != 0 {
            return self.state.guessed_atomic(guess);
        }
        if notes & SETS_CLASS != 0 {
            guess.writes = !stores_same_word(thread, address);
        }
        if self.state.guess_quickly(guess) || !self.access_word_slowly(thread, guess) {
            let opens_run = manner.has(Manner::MAY_RUN) && notes & SETS_CLASS == 0 && may_wait(guess.nature, manner);
            self.note_word(thread, guess, opens_run, manner);
        }
    }

    /// Says whether it was taken for an atomic's.
    #[inline(never)]
    pub fn access_word_slowly(&mut self, thread: &mut Thread, guess: Guess) -> bool {
        if guess.nature == Nature::Plain {
            self.state.access_within(guess.address, guess.size, guess.writes, guess.site);
            return false;
        }
        let is_atomic = self.state.guess(guess, may_synchronize(self.checker, guess.address));
        if is_atomic {
            filter::clear(thread.process.shadow(), guess.address..guess.address + guess.size);
        }
        is_atomic
    }

    #[inline(never)]
    fn access_unusual(&mut self, thread: &mut Thread, address: u64, size: u64, manner: Manner) {
        let (reads, writes, site) = (manner.has(Manner::READS), manner.has(Manner::WRITES), self.site(thread));
        let range = address..address.saturating_add(size);
        if manner.has(Manner::LOCKED) {
            // Each half of a double word may also be read by itself.
            for (address, size) in pieces(range) {
                self.state.guessed_atomic(Guess { address, size, reads, writes, nature: Nature::Atomic, site });
            }
            return;
        }
        self.state.access(range.clone(), writes, site);
        if !self.filter.mark_range(thread, range, writes) && !writes && size.is_power_of_two() {
            self.filter.note_shared_read(thread, address, size);
        }
        let guess = Guess { address, size, reads, writes, nature: Nature::Plain, site };
        if manner.has(Manner::MAY_RUN) && size > 8 {
            self.runs.open(thread, manner.run_slot(), guess, writes);
        }
        // A word that is out of line this time may be an atomic's the next. Only a store would have to be known at once.
        if manner.has(Manner::MAY_QUEUE)
            && (size > 8 || may_wait(Nature::Unknown, manner))
            && let Some((site, _)) = self.state.known_bare_site(place(thread, Purpose::Place))
        {
            let nature = if size > 8 { Nature::Plain } else { Nature::Unknown };
            queue::leave_ticket(thread, Guess { site, nature, ..guess }, manner);
        }
    }

    pub fn access_pieces(&mut self, thread: &mut Thread, index: usize, manner: Manner) {
        let (Some(described), mut pieces) = (thread.instruction_at(thread.pc()), Vec::new()) else { return };
        described.for_each_piece(index, thread, &mut |piece| pieces.push(piece));
        for piece in pieces {
            self.access_range(
                thread,
                piece.address..piece.address.saturating_add(piece.size),
                manner.has(Manner::WRITES),
            );
        }
    }

    /// The call that the thread is in reads or writes this range. It also serves block instructions and the kernel.
    #[inline]
    pub fn access_range(&mut self, thread: &mut Thread, range: Range<u64>, writes: bool) {
        self.access_range_at(thread, range, writes, None);
    }

    /// The same at a [`site`](Self::site) that was taken earlier, such as the entry of a function that now returns.
    #[inline]
    pub fn access_range_at(&mut self, thread: &mut Thread, mut range: Range<u64>, writes: bool, site: Option<Site>) {
        const PLAUSIBLE_LENGTH: u64 = 1 << 20;
        if range.is_empty() || self.is_left_out(writes) {
            return;
        }
        if range.end - range.start > PLAUSIBLE_LENGTH {
            let block = self.checker.heap.blocks.block_at(range.start).map(|block| block.end());
            let end = block.or_else(|| Some(thread.process.mapping_at(range.start)?.range.end));
            range.end = range.end.min(end.unwrap_or(0).max(range.start.saturating_add(PLAUSIBLE_LENGTH)));
        }
        self.wipe_if_time_moved(thread);
        if !self.filter.has(thread, range.clone(), writes) {
            self.record_range(thread, range, writes, site);
        }
    }

    #[inline(never)]
    fn record_range(&mut self, thread: &mut Thread, range: Range<u64>, writes: bool, site: Option<Site>) {
        /// What a function has read of a longer range, the program seldom reads again.
        const LONGEST_MARKED_READ: u64 = 256;
        self.checker.detector.expect_access(range.start);
        let site = site.unwrap_or_else(|| self.site(thread));
        self.state.access(range.clone(), writes, site);
        if self.checker.detector.has_threads() && (writes || range.end - range.start <= LONGEST_MARKED_READ) {
            self.filter.mark_range(thread, range, writes);
        }
    }

    #[inline]
    pub fn free(&mut self, thread: &mut Thread, block: Range<u64>) {
        let checker = self.checker;
        let is_write = thread.process.options.free_is_write
            && checker.detector.has_threads()
            && !self.is_left_out(true)
            && thread.return_address().is_some_and(|caller| !checker.functions.is_system(caller));
        let site = is_write.then(|| self.site(thread));
        self.state.free(block, site);
    }
}

#[cold]
fn word_notes(checker: &ThreadChecker, thread: &mut Thread, address: u64, manner: Manner) -> u32 {
    let (nature, is_atomic) = checker.nature_of(thread.pc(), address, manner);
    if manner.has(Manner::WRITES) && !manner.has(Manner::LOCAL) && !is_atomic && holds_class(thread, address) {
        return Nature::Plain as u32 | SETS_CLASS;
    }
    let is_store = nature == Nature::Atomic && !manner.has(Manner::READS);
    let is_relaxed = is_store && checker.relaxed_at(thread.pc(), "store").is_some_and(|it| it.is_sure);
    nature as u32 | if is_atomic { IS_ATOMIC } else { 0 } | if is_relaxed { IS_RELAXED_STORE } else { 0 }
}
