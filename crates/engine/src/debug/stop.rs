//! Halting the threads, and what a debugger can do while they are halted.
//!
//! One thread at a time may talk to the debugger. It takes the *turn* first, which keeps all the others from running.

use super::{Reason, Resume, Running, Step};
use crate::signals::Info;
use crate::threads::{Thread, ThreadBlock, attention};
use crate::{lock, sys};
use std::ffi::CStr;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use vakt_host::context::Registers;
use vakt_host::cpu;
use vakt_host::registers::general;

/// How often a halted thread looks for a knock, which may have come to it.
const LOOK_FOR_KNOCK_EVERY: Duration = Duration::from_millis(50);
/// A thread that takes longer to halt is waiting for something, and is shown as it was last seen.
const LONGEST_HALT: Duration = Duration::from_secs(5);

pub struct Stop<'a> {
    /// The one that stopped.
    pub thread: &'a mut Thread,
    pub reason: Reason,
    /// It is between two instructions, and not in the middle of checking one.
    is_at_boundary: bool,
}

impl Stop<'_> {
    /// Each thread's number and the kernel's id for it, oldest first.
    pub fn threads(&self) -> Vec<(u32, u32)> {
        let blocks = self.thread.process.threads.blocks();
        let threads = blocks.into_iter().map(|(number, block)| (number, block.thread_id.load(SeqCst)));
        threads.filter(|&(_, id)| id != 0).collect()
    }

    fn block(&self, number: u32) -> Option<&'static ThreadBlock> {
        self.thread.process.threads.blocks().into_iter().find(|entry| entry.0 == number).map(|entry| entry.1)
    }

    pub fn registers(&self, number: u32) -> Option<Registers> {
        if number == self.thread.number() {
            return Some(self.thread.registers());
        }
        // SAFETY: they are plain numbers in memory that stays mapped, and their thread is halted or in the kernel.
        Some(unsafe { (&raw const (*self.block(number)?.context.get()).registers).read_volatile() })
    }

    /// Fails for a change that cannot be made: in the middle of a check, only general registers can change.
    pub fn set_registers(&mut self, number: u32, mut new: Registers) -> bool {
        let (Some(old), Some(block)) = (self.registers(number), self.block(number)) else { return false };
        new.keep_reserved_bits_of(&old);
        if number == self.thread.number() && !self.is_at_boundary {
            let is_possible = new.differs_only_in_general(&old);
            for (number, value) in (0..).zip(new.general).filter(|_| is_possible) {
                self.thread.set_register(general(number), value);
            }
            return is_possible;
        }
        // SAFETY: as in `registers`; the thread reads them afresh when it goes on.
        unsafe { (&raw mut (*block.context.get()).registers).write_volatile(new) };
        true
    }

    /// What a debugger stores counts as defined.
    pub fn write_memory(&mut self, address: u64, bytes: &[u8]) -> bool {
        let is_written = self.thread.memory().write(address, bytes).is_ok();
        if is_written {
            self.thread.process.tool().debugger_wrote(address..address + bytes.len() as u64);
        }
        is_written
    }

    pub fn executable(&self) -> &CStr {
        &self.thread.process.executable
    }

    pub fn auxiliary_vector(&self) -> Vec<u8> {
        let (memory, start) = (self.thread.memory(), self.thread.process.debugging.first_sp.load(SeqCst));
        let variables = start + 8 * (memory.word(start).unwrap_or(0) + 2);
        let words = (variables..).step_by(8).map_while(|address| memory.word(address));
        // `unsetenv` leaves more than one null pointer at the end of the variables.
        let mut words = words.skip_while(|&word| word != 0).skip_while(|&word| word == 0);
        let entries = std::iter::from_fn(|| Some([words.next().filter(|&key| key != 0)?, words.next()?]));
        entries.chain([[0, 0]]).flatten().flat_map(u64::to_le_bytes).collect()
    }

    /// Whether someone has asked the process to end, which is a reason to wait for a debugger no longer.
    pub fn is_asked_to_end(&self) -> bool {
        let ending = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM].map(|signal| 1 << (signal - 1));
        let is_pending = |block: &ThreadBlock| ending.iter().any(|bit| block.mailbox.pending() & bit != 0);
        self.thread.process.threads.blocks().into_iter().any(|(_, block)| is_pending(block))
    }
}

impl Thread {
    /// Waits until this thread may run, or must answer a knock. With `to_stop`, nobody may run after that, and the
    /// answer says who could before.
    pub(super) fn wait_for_turn(&self, to_stop: bool) -> Running {
        let debugging = &self.process.debugging;
        let mut control = lock(&debugging.control);
        loop {
            match control.running {
                Running::All => break,
                Running::Only(number) if number == self.number() => break,
                Running::Only(_) if control.next.is_none() && debugging.knocked.load(SeqCst) => break,
                Running::Only(number) if self.process.threads.blocks().iter().all(|entry| entry.0 != number) => {
                    control.running = Running::All;
                }
                _ => {
                    control = debugging
                        .changed
                        .wait_timeout(control, LOOK_FOR_KNOCK_EVERY)
                        .unwrap_or_else(PoisonError::into_inner)
                        .0
                }
            }
        }
        if to_stop { std::mem::replace(&mut control.running, Running::Nobody) } else { control.running }
    }

    /// Like [`wait_for_turn`](Self::wait_for_turn), for a thread that others would be waiting for in their turn.
    pub(super) fn try_for_turn(&self) -> Option<Running> {
        let running = &mut lock(&self.process.debugging.control).running;
        let is_free = [Running::All, Running::Only(self.number())].contains(running);
        is_free.then(|| std::mem::replace(running, Running::Nobody))
    }

    pub(super) fn give_up_turn(&self, before: Running) {
        lock(&self.process.debugging.control).running = before;
        self.process.debugging.changed.notify_all();
    }

    fn halt_others(&self) {
        let mut others = self.process.threads.blocks();
        others.retain(|entry| entry.0 != self.number());
        for (_, block) in &others {
            block.attention().fetch_or(attention::STOP, SeqCst);
            if block.inside.load(SeqCst) {
                sys::queue_signal(block.process_id.load(SeqCst), block.thread_id.load(SeqCst), &Info::POKE.0);
            }
        }
        let started = Instant::now();
        while others.iter().any(|(_, block)| block.inside.load(SeqCst)) && started.elapsed() < LONGEST_HALT {
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    /// Serves the debugger, on a turn that was taken from `before`. Answers with the signal to go on with, if it named
    /// one or none. Others go on only once this thread has been to the engine's loop.
    pub(super) fn stop(&mut self, before: Running, reason: Reason, is_at_boundary: bool) -> Option<i32> {
        let (process, debugging) = (self.process, &self.process.debugging);
        debugging.in_use.store(true, SeqCst);
        self.halt_others();
        let taken = lock(&debugging.control).debugger.take();
        let mut debugger = taken.unwrap_or_else(|| debugging.make.expect("with no stub, --vgdb is off")(process));
        let mut stop = Stop { thread: self, reason, is_at_boundary };
        let resume = cpu::with_default_rounding(|| {
            let _keys = cpu::open_all_keys();
            debugger.serve(&mut stop)
        });
        let step = resume.as_ref().and_then(|resume| resume.step);
        let step = step.map(|thread| Step { thread, from: stop.registers(thread).map(|registers| registers.pc) });

        let mut control = lock(&debugging.control);
        control.debugger = Some(debugger);
        control.running = Running::Only(self.number());
        self.block.attention().fetch_or(attention::STOP, SeqCst);
        let Some(Resume { is_attached, mut points, only, signal, passed, .. }) = resume else {
            control.next.get_or_insert_with(|| (before, lock(&process.traps.points).clone()));
            return None;
        };
        debugging.is_attached.store(is_attached, SeqCst);
        points.is_stepping = step.is_some();
        (control.step, control.passed) = (step, passed);
        control.next = Some((only.map_or(Running::All, Running::Only), points));
        is_attached.then_some(signal)
    }
}
