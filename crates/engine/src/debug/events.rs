//! The moments at which a thread may stop for the debugger.

use super::{Followed, Reason, Running};
use crate::runner::Runner;
use crate::signals::Info;
use crate::threads::{Thread, attention};
use crate::traps::{Watch, has_hidden_effects};
use crate::{lock, sys};
use std::sync::atomic::Ordering::SeqCst;
use vakt_ir::{AccessKind, Version};
use vakt_options::{StopAt, Vgdb};

impl Thread {
    fn is_debugged(&self) -> bool {
        self.process.debugging.is_attached.load(SeqCst) && !self.is_child_process
    }

    fn has_reached_error_threshold(&self) -> bool {
        self.process.options.vgdb != Vgdb::No
            && self.process.session.error_count() >= self.process.debugging.error_threshold.load(SeqCst)
    }

    fn stops_at(&self, moment: StopAt) -> bool {
        self.process.options.vgdb != Vgdb::No && self.process.options.vgdb_stop_at.contains(moment)
    }

    fn stop_between_instructions(&mut self, before: Running, reason: Reason) {
        if let Some(signal @ 1..) = self.stop(before, reason, true) {
            self.raise_for_debugger(signal);
        }
    }

    fn raise_for_debugger(&mut self, signal: i32) {
        self.traced.seen_signal = signal;
        sys::queue_signal(sys::process_id(), sys::thread_id(), &Info::fault(signal, libc::SI_TKILL, 0).0);
    }

    /// Before the first instruction of the program.
    pub(crate) fn debug_start(&mut self) {
        self.process.debugging.first_sp.store(self.sp(), SeqCst);
        if self.process.debugging.error_threshold.load(SeqCst) == 0 || self.stops_at(StopAt::Startup) {
            // It must be possible to end the wait with a signal.
            self.block.note_identity();
            sys::set_signal_mask(self.signals.mask & crate::signals::ALL_BUT_FAULTS);
            self.stop_between_instructions(self.wait_for_turn(true), Reason::Start);
        }
    }

    /// After the report of a new error.
    pub(crate) fn debug_finding(&mut self) {
        if self.is_child_process || !self.has_reached_error_threshold() {
            return;
        }
        match self.try_for_turn() {
            Some(before) => _ = self.stop(before, Reason::Finding, false),
            None => {
                self.traced.owes_stop = true;
                self.block.attention().fetch_or(attention::STOP, SeqCst);
            }
        }
    }

    /// Says whether the program is to get the signal.
    pub(crate) fn debug_signal(&mut self, info: &Info) -> bool {
        let signal = info.signal();
        if !self.is_debugged() || self.traced.seen_signal == signal {
            return true;
        }
        // A debugger that shares the terminal has had this Ctrl-C too, and sends an interruption of its own.
        if self.process.options.gdb && (signal, info.code()) == (libc::SIGINT, libc::SI_KERNEL) {
            return false;
        }
        if lock(&self.process.debugging.control).passed & 1 << (signal - 1) != 0 {
            return true;
        }
        let chosen = self.stop(self.wait_for_turn(true), Reason::Signal(signal), true).unwrap_or(signal);
        self.traced.seen_signal = chosen;
        if ![0, signal].contains(&chosen) {
            self.raise_for_debugger(chosen);
        }
        chosen == signal
    }

    /// The signal is about to end the program.
    pub(crate) fn debug_death(&mut self, signal: i32) {
        let is_crash = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT].contains(&signal);
        let is_wanted = self.is_debugged() && self.traced.seen_signal != signal
            || !self.is_debugged() && self.process.options.gdb && is_crash
            || self.stops_at(StopAt::Exit)
            || self.stops_at(StopAt::AbnormalExit);
        if is_wanted {
            self.stop(self.wait_for_turn(true), Reason::Death(signal), false);
        }
    }

    pub(crate) fn debug_exit(&mut self, status: i32) {
        if self.stops_at(StopAt::Exit) || status != 0 && self.stops_at(StopAt::AbnormalExit) {
            self.stop(self.wait_for_turn(true), Reason::Exit, false);
        }
    }

    /// In the engine's loop: finishes a stop of this thread's, sits out another's, and answers knocks.
    #[inline]
    pub(crate) fn debug_attend(&mut self) {
        if self.process.debugging.in_use.load(SeqCst) && !self.is_child_process {
            self.attend_to_debugger();
        }
    }

    #[cold]
    fn attend_to_debugger(&mut self) {
        let (process, debugging) = (self.process, &self.process.debugging);
        loop {
            if std::mem::take(&mut self.traced.owes_translation) {
                process.discard_translations(0..u64::MAX);
            }
            let before = self.wait_for_turn(false);
            let next = lock(&debugging.control).next.clone().filter(|_| before == Running::Only(self.number()));
            if let Some((running, points)) = next {
                if self.is_debugged() {
                    process.cache.keep_flags_exact(process);
                }
                process.set_points(points);
                lock(&debugging.control).next = None;
                self.give_up_turn(running);
            } else if debugging.knocked.load(SeqCst) {
                let Some(before) = self.take_knock() else { continue };
                self.stop_between_instructions(before, Reason::Knock);
            } else if std::mem::take(&mut self.traced.owes_stop) {
                self.stop_between_instructions(self.wait_for_turn(true), Reason::Finding);
            } else if [Running::All, Running::Only(self.number())].contains(&before) {
                return;
            }
        }
    }

    /// For a monitor command, which may run while the code cache is locked: all translations are dropped after it.
    pub fn translate_afresh_soon(&mut self) {
        self.traced.owes_translation = true;
        self.process.debugging.in_use.store(true, SeqCst);
        self.block.attention().fetch_or(attention::STOP, SeqCst);
    }

    /// The turn, if there is a knock that this thread is the first to answer.
    fn take_knock(&self) -> Option<Running> {
        let (debugging, before) = (&self.process.debugging, self.wait_for_turn(true));
        let is_answered = debugging.knocked.swap(false, SeqCst) && self.process.options.vgdb != Vgdb::No;
        if !is_answered {
            self.give_up_turn(before);
        }
        is_answered.then_some(before)
    }

    fn contents(&self, watch: &Watch) -> Vec<u8> {
        let mut bytes = vec![0; (watch.range.end - watch.range.start) as usize];
        _ = self.memory().read(watch.range.start, &mut bytes);
        bytes
    }

    /// The watch that the instruction before this one set off.
    fn watch_set_off(&mut self, watches: &[Watch]) -> Option<Watch> {
        let followed = self.traced.followed.take()?;
        _ = self.process.traps.followed.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        match followed {
            Followed::Touched(watch) => watches.contains(&watch).then_some(watch),
            Followed::Before(contents) => {
                let has_changed = |(watch, old): &(&Watch, Vec<u8>)| self.contents(watch) != *old;
                let changed = watches.iter().zip(contents).filter(|(watch, _)| watch.minds(AccessKind::Write));
                { changed }.find(has_changed).map(|(watch, _)| watch.clone())
            }
        }
    }

    /// Has the thread come back after the instruction that it is about to run, if that may set off a watch.
    fn follow_if_watched(&mut self, watches: &[Watch]) {
        let Some(described) = self.instruction_at(self.pc()) else { return };
        let mut followed = None;
        if has_hidden_effects(&described.instruction, self.process.tool().extent(self.pc(), Version::default())) {
            followed = Some(Followed::Before(watches.iter().map(|watch| self.contents(watch)).collect()));
        } else {
            for (index, access) in described.instruction.accesses().iter().enumerate() {
                described.for_each_piece(index, self, &mut |piece| {
                    let end = piece.address.saturating_add(piece.size);
                    let overlaps = |watch: &&Watch| piece.address < watch.range.end && watch.range.start < end;
                    if let Some(watch) = watches.iter().filter(overlaps).find(|watch| watch.minds(access.kind)) {
                        followed = Some(Followed::Touched(watch.clone()));
                    }
                });
            }
        }
        self.process.traps.followed.fetch_add(followed.is_some().into(), SeqCst);
        self.traced.followed = followed;
    }

    /// GDB has a function that it calls return to a breakpoint on the stack.
    pub(crate) fn stops_outside_code(&mut self) -> bool {
        self.is_debugged() && self.debug_trap()
    }

    /// Says whether the thread stopped, and so must look at the trap afresh.
    fn debug_trap(&mut self) -> bool {
        let (process, pc, number) = (self.process, self.pc(), self.number());
        let points = || lock(&process.traps.points);
        let watches = points().watches.clone();
        let watch = self.watch_set_off(&watches);
        let mut control = lock(&process.debugging.control);
        let step = control.step.as_mut().filter(|step| step.thread == number);
        let has_stepped = step.map(|step| step.from.take() != Some(pc));
        drop(control);
        let reason = match (watch, has_stepped) {
            (Some(watch), _) => Reason::Watch(watch),
            (_, Some(true)) => Reason::Step,
            (_, None) if points().breakpoints.contains(&pc) => Reason::Breakpoint,
            _ if watches.is_empty() => return false,
            _ => {
                self.follow_if_watched(&watches);
                return false;
            }
        };
        // While it waited, another thread's stop may have taken the reason away.
        let before = self.wait_for_turn(true);
        let still_holds = match &reason {
            Reason::Breakpoint => points().breakpoints.contains(&pc) && self.pc() == pc,
            Reason::Watch(watch) => points().watches.contains(watch),
            _ => lock(&process.debugging.control).step.is_some_and(|step| step.thread == number),
        };
        if still_holds {
            self.stop_between_instructions(before, reason)
        } else {
            self.give_up_turn(before)
        }
        true
    }
}

impl Runner {
    /// The thread has been handed over at what may be a trap. Says whether it is to go on past that.
    pub(crate) fn passes_trap(&mut self) -> bool {
        self.thread.process.traps.in_use.load(SeqCst)
            && !(self.thread.is_debugged() && self.thread.debug_trap())
            && !self.enter_wrapper()
    }
}
