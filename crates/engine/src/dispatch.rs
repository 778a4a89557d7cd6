//! A thread's main loop: find translated code, run it, and deal with whatever made it come back.

use crate::cache::{Arrival, NotExecutable};
use crate::runner::Runner;
use crate::signals::Info;
use crate::threads::{self, HelperCall, Thread};
use crate::traps;
use std::ptr::NonNull;
use std::sync::atomic::Ordering;
use vakt_host::context::CallFrame;
use vakt_host::emit::{Exit, ExitKind};
use vakt_host::faults::Trap;
use vakt_host::{cpu, lookup, switch};
use vakt_ir::{HelperId, Version};

/// How to get to the context's `pc`.
#[derive(Clone, Copy)]
enum Way {
    /// Through the table of indirect targets, which takes no lock.
    Table,
    Cache(Version, Arrival),
}

/// # Safety
/// Only the passages of [`switch`] call it, on a thread that is inside [`Runner::enter`].
pub unsafe extern "C" fn handle_call(frame: *mut CallFrame, vectors: *const u8, kind: u64) -> u64 {
    // SAFETY: `enter` lent the runner for as long as translated code runs.
    let runner = unsafe { &mut *threads::current().unwrap_unchecked().runner.load(Ordering::Relaxed).cast::<Runner>() };
    if switch::is_shortcut(kind) {
        // SAFETY: this is what that passage made.
        return runner.tool.shortcut(&mut runner.thread, unsafe { &*frame.cast() }).unwrap_or(switch::DECLINED);
    }
    // SAFETY: every other passage makes a frame.
    let frame = unsafe { NonNull::new_unchecked(frame) };
    // SAFETY: as above.
    let helper = HelperId(unsafe { frame.as_ref() }.helper());
    // SAFETY: as above. Each word has only just been stored, so one load of two would stall.
    let arguments = unsafe { frame.as_ref().arguments.each_ref().map(|word| std::ptr::read_volatile(word)) };
    runner.thread.call = Some(HelperCall { frame, vectors, kind });
    let result = runner.tool.call(&mut runner.thread, helper, arguments);
    runner.thread.call = None;
    result
}

impl Runner {
    pub fn run(thread: Thread) -> ! {
        Box::leak(Box::new(Self::new(thread))).start()
    }

    pub fn start(&mut self) -> ! {
        self.thread.block.note_identity();
        self.thread.signals.start();
        crate::sys::set_signal_mask(crate::signals::ALL_BUT_FAULTS);
        self.tool = self.thread.process.tool().start_thread(&mut self.thread);
        let mut way = Way::Table;
        loop {
            if self.attend() {
                way = Way::Table;
            }
            way = self.step(way);
        }
    }

    fn step(&mut self, way: Way) -> Way {
        let (process, block, pc) = (self.thread.process, self.thread.block, self.thread.pc());
        // Only a branch knows better than the tool which version the thread may run.
        let way = match (way, self.tool.version(&self.thread)) {
            (Way::Table, version) if version != Version::default() => Way::Cache(version, Arrival::Direct),
            (Way::Cache(chosen, _), _) if traps::is_past(chosen) => way,
            (Way::Cache(_, Arrival::Direct), version) => Way::Cache(version, Arrival::Direct),
            _ => way,
        };
        let entry = match way {
            Way::Table => None,
            Way::Cache(version, arrival) => match process.cache.entry(process, pc, version, arrival) {
                Ok(entry) => Some(entry),
                Err(NotExecutable(address)) => {
                    self.only_translates = false;
                    if !self.continue_cleanup() && !self.finish_unchecked_call() && !self.thread.stops_outside_code() {
                        self.bad_jump(address);
                    }
                    return Way::Table;
                }
            },
        };
        if !process.threads.go_inside(block) {
            return way;
        }
        let generation = process.cache.generation();
        if entry.is_some_and(|entry| entry.generation != generation) {
            block.inside.store(false, Ordering::Release);
            return way;
        }
        self.enter(entry.map(|entry| entry.address));
        let record = self.thread.context().exit;
        let exit = (record > switch::EXIT_MISSED).then(|| process.cache.exit_record(record));
        if record == switch::EXIT_INTERRUPTED
            && let Some((start, begun)) = block.mailbox.take_stop()
        {
            self.tool.cut_short(&mut self.thread, start, begun);
        }
        block.inside.store(false, Ordering::Release);
        self.only_translates =
            record == switch::EXIT_MISSED || exit.is_some_and(|exit| { exit.kind } == ExitKind::Link);
        match exit {
            Some(exit) => self.take_exit(exit, Arrival::Link { record, generation }),
            None if record == switch::EXIT_MISSED => self.take_miss(),
            // A thread that never got in must keep its version; one that did may have stopped anywhere.
            None if self.thread.pc() == pc && matches!(way, Way::Cache(Version(1..), Arrival::Link { .. })) => way,
            None => Way::Cache(Version::default(), Arrival::Direct),
        }
    }

    /// An indirect branch found no translation for the key that is in place of the thread's `pc`.
    fn take_miss(&mut self) -> Way {
        let (pc, version) = lookup::split_key(self.thread.pc());
        if pc >= vakt_abi::ADDRESS_LIMIT || !self.thread.process.tool().is_successor(version) {
            return Way::Cache(Version::default(), Arrival::Indirect);
        }
        self.thread.context_mut().registers.pc = pc;
        Way::Cache(version, Arrival::Indirect)
    }

    fn enter(&mut self, code: Option<u64>) {
        if self.thread.block.mailbox.is_stepping() {
            self.thread.context_mut().registers.set_stepping(true);
        }
        self.lend();
        // SAFETY: the thread runs in its block, counts as inside the cache, and has checked that the code is live.
        unsafe { switch::enter(code, self.only_translates) };
        self.thread.context_mut().registers.set_stepping(false);
    }

    fn take_exit(&mut self, exit: Exit, arrival: Arrival) -> Way {
        let (process, pc, next_pc) = (self.thread.process, exit.pc, exit.pc + u64::from(exit.length));
        let registers = &mut self.thread.context_mut().registers;
        registers.pc = pc;
        match exit.kind {
            ExitKind::Link => return Way::Cache(Version(exit.version), arrival),
            ExitKind::Hot => {
                process.cache.promote(process, pc, Version(exit.version));
                return Way::Cache(Version(exit.version), arrival);
            }
            ExitKind::Syscall => self.system_call(next_pc),
            ExitKind::Identify => {
                cpu::identify(registers, process.options.show_avx512 || !process.needs.shadow);
                registers.pc = next_pc;
            }
            ExitKind::ClientRequest => self.client_request(next_pc),
            ExitKind::Breakpoint | ExitKind::DebugTrap => {
                registers.pc = next_pc;
                let (code, address, trap) = Trap::breakpoint(exit.kind == ExitKind::Breakpoint, next_pc);
                self.force(Info::fault(libc::SIGTRAP, code, address), trap);
            }
            ExitKind::Unsupported => self.refuse_instruction(),
            ExitKind::Yield => {
                self.thread.stale_code.drain(..).for_each(|code| process.discard_translations(code));
                if let Some(access) = self.thread.failed_access.take() {
                    self.fail_access(access);
                } else if self.passes_trap() {
                    return Way::Cache(traps::past(self.tool.version(&self.thread)), Arrival::Direct);
                }
            }
            ExitKind::Stale => process.discard_translations(pc..next_pc),
        }
        Way::Table
    }
}
