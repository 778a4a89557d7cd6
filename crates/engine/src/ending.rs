//! The end of the process: by exit, by signal, or by a failure of the engine's own.

use crate::debug::End;
use crate::file_limits::Lift;
use crate::runner::{Cleanup, Runner};
use crate::signals::{self, Info};
use crate::{outputs, sys, threads};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use vakt_host::switch::RESTART;
use vakt_report::{Evidence, FatalSignal, Outcome, Problem};

/// `EX_SOFTWARE`.
const INTERNAL_FAILURE: i32 = 70;
/// Where the tool's last functions return to. Nothing can be mapped there.
const CLEANUP_RETURN: u64 = 0xfe0;

/// One line on the user's standard error, wherever the program has put its own.
pub fn complain(text: &str) {
    outputs::write_error(format!("vakt: {text}\n").as_bytes());
}

/// Takes no lock and allocates nothing.
fn write_line(fd: i32, text: std::fmt::Arguments) {
    let mut line = std::io::Cursor::new([0; 4096]);
    writeln!(line, "{text}").ok();
    // SAFETY: the kernel reads this many bytes of the buffer.
    unsafe { libc::write(fd, line.get_ref().as_ptr().cast(), line.position() as usize) };
}

pub fn catch_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map_or(("", 0), |place| (place.file(), place.line()));
        fail(format_args!("{} ({}:{})", panic.payload_as_str().unwrap_or("a panic"), place.0, place.1))
    }));
}

/// Says that the failure is Vakt's and where the program was. Any lock may be held, so the surest comes first.
pub fn fail(cause: std::fmt::Arguments) -> ! {
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    // What follows may fail for the same cause.
    if HAS_FAILED.swap(true, Ordering::SeqCst) {
        sys::exit_process(INTERNAL_FAILURE);
    }
    write_line(2, format_args!("vakt: internal failure, which is a bug in Vakt and not in the program: {cause}"));
    if threads::current().is_some() {
        signals::die_after_seconds(3);
        // SAFETY: the runner is this thread's own, and the code that was using it never goes on.
        if let Some(runner) = unsafe { Runner::current().as_mut() } {
            write_line(
                2,
                format_args!("vakt: thread {} was last seen at {:#x}", runner.thread.number(), runner.thread.pc()),
            );
            for address in runner.thread.stack_trace() {
                let frame = runner.thread.process.modules.symbolize_name(address);
                let (function, module) = (frame.function.unwrap_or_default(), frame.module.unwrap_or_default());
                write_line(2, format_args!("    {function:?} at {:#x} in {module:?}", frame.offset));
            }
        }
    }
    sys::exit_process(INTERNAL_FAILURE)
}

/// Another process has truncated a file that the engine was reading through a mapping.
pub fn fail_for_lost_file() -> ! {
    write_line(2, format_args!("vakt: cannot go on: the program or one of its libraries was overwritten while it ran"));
    signals::die_by(libc::SIGBUS)
}

impl Runner {
    /// Returns only if the tool's last functions are to run first.
    pub(crate) fn exit_process(&mut self, status: u64) -> i64 {
        let (process, status) = (self.thread.process, status as i32);
        if self.thread.is_child_process {
            sys::exit_process(status);
        }
        if self.cleanup.is_none() {
            self.thread.debug_exit(status);
        }
        if self.cleanup.is_none() && process.threads.count() == 1 {
            let functions = process.tool().cleanup_functions();
            self.cleanup = Some(Cleanup { functions, status, general: self.thread.context().registers.general });
            self.thread.signals.mask = u64::MAX;
            self.thread.signals.host_mask_is_stale = true;
            self.thread.context_mut().registers.pc = CLEANUP_RETURN;
            return RESTART;
        }
        self.exit_now(self.cleanup.as_ref().map_or(status, |cleanup| cleanup.status))
    }

    /// Calls the tool's next function, if the thread has come back from one.
    pub(crate) fn continue_cleanup(&mut self) -> bool {
        let Some(cleanup) = self.cleanup.as_mut().filter(|_| self.thread.pc() == CLEANUP_RETURN) else { return false };
        let (status, memory) = (cleanup.status, self.thread.memory());
        let registers = &mut self.thread.context_mut().registers;
        registers.general = cleanup.general;
        let next = (!cleanup.functions.is_empty()).then(|| cleanup.functions.remove(0));
        let Some(pushed) = next.and_then(|function| registers.inject_call(&memory, function, CLEANUP_RETURN)) else {
            self.exit_now(status)
        };
        self.tool.signal_entered(&mut self.thread, pushed);
        true
    }

    fn exit_now(&mut self, status: i32) -> ! {
        let outcome = self.finish(|_| {});
        let status = outcome.exit_code.unwrap_or(status);
        self.thread.process.tell_debugger(End::Status(status));
        sys::exit_process(status)
    }

    /// `problem` is the cause of the signal, as far as it is known.
    pub(crate) fn die(&mut self, info: Info, problem: Problem) -> ! {
        if let Some(cleanup) = &self.cleanup {
            // The program had ended; it is the tool's own call that failed.
            self.exit_now(cleanup.status);
        }
        if !self.thread.is_child_process {
            self.thread.debug_death(info.signal());
            self.finish(|thread| {
                let stack = thread.stack_trace();
                let signal = FatalSignal { number: info.signal(), code: info.code(), address: info.address() };
                thread.with_machine(Evidence::new(problem, &stack), |evidence| {
                    thread.process.session.fatal(evidence, signal)
                });
            });
            self.thread.process.tell_debugger(End::Signal(info.signal()));
        }
        signals::die_by(info.signal())
    }

    fn finish(&mut self, first: impl FnOnce(&mut threads::Thread)) -> Outcome {
        let process = self.thread.process;
        sys::set_signal_mask(signals::ALL_BUT_FAULTS);
        let translation = process.cache.lock();
        let stopped = process.threads.stop_others();
        let room = Lift::both();
        first(&mut self.thread);
        process
            .open_files
            .iter()
            .for_each(|files| crate::lock(files).report_at_exit(&process.session, process.options.track_fds));
        let _keys = vakt_host::cpu::open_all_keys();
        self.tool.finish(&mut self.thread);
        if process.options.stats {
            process.session.print(&translation.statistics.describe(process.syscalls.load(Ordering::Relaxed)));
        }
        let outcome = process.session.finish();
        outputs::withdraw();
        drop(room);
        // The other threads must not run again, but another process in this memory outlives this one.
        if !process.threads.has_child_processes() {
            std::mem::forget((translation, stopped));
        }
        outcome
    }
}
