//! The program's system calls. Most go to the kernel as they are; these modules hold the ones that the engine shares.

mod exec;
mod files;
pub mod kernel;
mod limits;
mod memory;
mod own_folder;
mod track_files;
mod unloaded;
mod watch;

use crate::runner::Runner;
use crate::sys::{self, failure};
use crate::threads::Thread;
use crate::{sandbox, signals};
use kernel::{Answer, forward};
use std::sync::atomic::Ordering;
use vakt_host::registers::MACHINE;
use vakt_host::switch::RESTART;
use vakt_syscalls::{Args, Syscall, UNKNOWN};

const URING_HAS_STRUCTURE: u64 = 1 << 3;

impl Runner {
    /// The thread's `pc` is the call's own until it has been made.
    pub(crate) fn system_call(&mut self, next_pc: u64) {
        let (process, memory) = (self.thread.process, self.thread.memory());
        let number = i64::from(self.thread.register(MACHINE.syscall_number) as i32);
        let args = MACHINE.syscall_arguments.map(|offset| self.thread.register(offset));
        let call = vakt_syscalls::lookup(number as u64).unwrap_or(&UNKNOWN);
        if process.options.stats {
            process.syscalls.fetch_add(1, Ordering::Relaxed);
        }
        if process.options.trace_syscalls && [libc::SYS_exit, libc::SYS_exit_group, libc::SYS_execve].contains(&number)
        {
            process.session.print(&call.trace(&args, None, &memory));
        }
        if !self.passes_sandbox(number, &args, next_pc) {
            return;
        }
        if number == libc::SYS_rt_sigreturn {
            return self.return_from_handler();
        }
        self.tool.system_call_begins(&mut self.thread, call.name());
        let saved = process.needs.kernel_accesses.then(|| self.before_call(number, call, &args));
        self.thread.block.mailbox.was_disturbed();
        let mut result = self.perform(number, call, args, next_pc).unwrap_or_else(failure);
        let is_spurious = result == failure(libc::EINTR)
            && self.thread.block.mailbox.was_disturbed()
            && !signals::calls::has_signal_to_deliver(&self.thread);
        if result == RESTART || is_spurious || files::make_room(&self.thread, call, &args, result) {
            return;
        }
        if let Some(saved) = saved {
            self.after_call(number, call, &args, result, &saved);
        }
        self.tool.system_call_ended(&mut self.thread, call.name(), args, result);
        if process.open_files.is_some() {
            result = track_files::after_call(&mut self.thread, number, call, &args, result);
        }
        process.retranslate_wrapped();
        if process.options.trace_syscalls {
            process.session.print(&call.trace(&args, Some(result), &memory));
        }
        let registers = &mut self.thread.context_mut().registers;
        registers.enter_syscall(next_pc);
        registers.set_result(result as u64);
    }

    #[allow(non_upper_case_globals)]
    fn perform(&mut self, number: i64, call: &Syscall, mut args: Args, next_pc: u64) -> Answer {
        use libc::*;
        use signals::calls as signal;
        use sys::number::{
            SYS_fork, SYS_getrlimit, SYS_io_pgetevents, SYS_open, SYS_readlink, SYS_setrlimit, SYS_vfork,
        };
        let (process, memory, thread) = (self.thread.process, self.thread.memory(), &mut self.thread);
        files::guard_descriptors(thread, call, &args)?;
        let _redirected = own_folder::redirect_paths(thread, number, call, &mut args);
        files::guard_executables(thread, number, &args)?;
        if let Some(answer) = vakt_host::kernel::answer(number, args, &mut thread.context_mut().registers, &memory) {
            return answer.map(|()| 0);
        }
        if let Some(answer) = own_folder::use_listing(thread, number, args) {
            return answer;
        }
        let behind = |pointer: u64| memory.word(pointer).unwrap_or(0);
        match number {
            SYS_write | SYS_pwrite64 => Ok(own_folder::write(thread, number, args)),
            SYS_open => Ok(own_folder::open(thread, number, args, args[0])),
            SYS_openat => Ok(own_folder::open(thread, number, args, args[1])),

            SYS_brk => Ok(memory::move_break(process, args[0]) as i64),
            SYS_mmap => memory::map(process, args),
            SYS_munmap => memory::unmap(process, args),
            SYS_mremap => memory::remap(process, args),
            SYS_mprotect | SYS_pkey_mprotect => memory::protect(thread, number, args),
            SYS_madvise => memory::advise(process, args),
            SYS_msync | SYS_mincore | SYS_mlock | SYS_mlock2 | SYS_munlock => memory::use_range(process, number, args),
            SYS_mlockall => memory::lock_all(process, args[0] as i32),
            SYS_munlockall => Ok(memory::unlock_all(process)),
            SYS_shmat => memory::attach_segment(process, args),
            SYS_shmdt => memory::detach_segment(process, args),

            SYS_rt_sigaction => signal::change_action(thread, args),
            SYS_rt_sigprocmask => signal::change_mask(thread, args),
            SYS_sigaltstack => signal::change_alternate_stack(thread, args),
            SYS_rt_sigtimedwait => signal::wait_for_signal(thread, args),
            SYS_read => signal::read(thread, args),
            SYS_rt_sigsuspend => signal::wait_under_mask(thread, number, args, args[0]),
            SYS_ppoll => signal::wait_under_mask(thread, number, args, args[3]),
            SYS_epoll_pwait | SYS_epoll_pwait2 => signal::wait_under_mask(thread, number, args, args[4]),
            SYS_pselect6 | SYS_io_pgetevents if args[5] != 0 => {
                signal::wait_under_mask(thread, number, args, behind(args[5]))
            }
            SYS_io_uring_enter if args[4] != 0 => {
                let mask = if args[3] & URING_HAS_STRUCTURE == 0 { args[4] } else { behind(args[4]) };
                signal::wait_under_mask(thread, number, args, mask)
            }

            SYS_clone | SYS_clone3 | SYS_fork | SYS_vfork => Ok(self.clone_call(number, &args, next_pc)),
            SYS_execve => self.exec(number, args, [AT_FDCWD as u64, args[0], args[1], args[2], 0, 0]),
            SYS_execveat => self.exec(number, args, args),
            SYS_exit => Ok(self.exit_thread(args[0])),
            SYS_exit_group => Ok(self.exit_process(args[0])),
            // The kernel would compare the program's addresses with those of translated code.
            SYS_rseq => Err(ENOSYS),
            SYS_prctl | SYS_seccomp => sandbox::change(thread, number, args),
            SYS_getrlimit => limits::change(thread, [0, args[0], 0, args[1], 0, 0]),
            SYS_setrlimit => limits::change(thread, [0, args[0], args[1], 0, 0, 0]),
            SYS_prlimit64 => limits::change(thread, args),
            SYS_clock_gettime => read_clock(thread, args),

            SYS_close_range => Ok(files::close_range(args)),
            SYS_getdents64 => own_folder::list_folder(thread, args),
            SYS_readlink => own_folder::read_link(thread, [AT_FDCWD as u64, args[0], args[1], args[2], 0, 0]),
            SYS_readlinkat => own_folder::read_link(thread, args),
            _ => Ok(forward(number, args)),
        }
    }
}

/// The program's copy of the vDSO makes real calls, so the engine's answers them.
fn read_clock(thread: &Thread, args: Args) -> Answer {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes one `timespec`.
    if args[1] == 0 || unsafe { libc::clock_gettime(args[0] as i32, &mut time) } != 0 {
        return Ok(forward(libc::SYS_clock_gettime, args));
    }
    thread.memory().write_optional(args[1], &[time.tv_sec as u64, time.tv_nsec as u64])
}
