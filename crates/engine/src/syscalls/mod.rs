//! The program's system calls. Most go to the kernel as they are; these modules hold the ones that the engine shares.

mod exec;
mod files;
pub mod limits;
mod memory;
pub mod open_files;
mod watch;

use crate::dispatch::Runner;
use crate::memory::program::Memory;
use crate::sys::failure;
use std::sync::atomic::Ordering;
use vakt_host::registers::MACHINE;
use vakt_host::switch::{self, RESTART};
use vakt_syscalls::{Args, Syscall, UNKNOWN};

/// A call's raw result, or an error number.
pub type Answer = Result<i64, i32>;

const SYS_IO_PGETEVENTS: i64 = 333;
const SET_USER_DISPATCH: i32 = 59;
const URING_HAS_STRUCTURE: u64 = 1 << 3;

impl vakt_syscalls::Memory for Memory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        Memory::read(*self, address, buffer).is_ok()
    }
}

/// Makes a call that leaves the engine's own memory, descriptors and signal handling alone.
pub fn forward(number: i64, args: Args) -> i64 {
    // SAFETY: `Runner::perform` keeps back every call that concerns the engine, and passes on only harmless forms.
    unsafe { switch::syscall(number as u64, &args) }
}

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
        if number == libc::SYS_rt_sigreturn {
            return self.return_from_handler();
        }
        self.tool.system_call_begins(&mut self.thread, call.name());
        let saved = process.needs.kernel_accesses.then(|| self.before_call(number, call, &args));
        self.thread.block.mailbox.was_disturbed();
        let result = self.perform(number, call, args, next_pc).unwrap_or_else(failure);
        let is_spurious = result == failure(libc::EINTR)
            && self.thread.block.mailbox.was_disturbed()
            && !self.has_signal_to_deliver();
        if result == RESTART || is_spurious {
            return;
        }
        if let Some(saved) = saved {
            self.after_call(number, call, &args, result, &saved);
        }
        self.tool.system_call_ended(&mut self.thread, call.name(), args, result);
        if process.open_files.is_some() {
            self.track_files(number, call, &args, result);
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
        self.guard_descriptors(call, &args)?;
        if ![SYS_readlink, SYS_readlinkat, SYS_lstat].contains(&number) {
            self.redirect_paths(call, &mut args);
        }
        let behind = |pointer: u64| self.thread.memory().word(pointer).unwrap_or(0);
        match number {
            SYS_brk => Ok(self.move_break(args[0]) as i64),
            SYS_mmap => self.map(args),
            SYS_munmap => self.unmap(args),
            SYS_mremap => self.remap(args),
            SYS_mprotect | SYS_pkey_mprotect => self.protect(number, args),
            SYS_madvise => self.advise(args),
            SYS_shmat => self.attach_segment(args),
            SYS_shmdt => self.detach_segment(args),

            SYS_rt_sigaction => self.change_action(args),
            SYS_rt_sigprocmask => self.change_mask(args),
            SYS_sigaltstack => self.change_alternate_stack(args),
            SYS_rt_sigpending => self.list_pending(args),
            SYS_rt_sigtimedwait => self.wait_for_signal(args),
            SYS_rt_sigsuspend => self.wait_under_mask(number, args, args[0]),
            SYS_ppoll => self.wait_under_mask(number, args, args[3]),
            SYS_epoll_pwait | SYS_epoll_pwait2 => self.wait_under_mask(number, args, args[4]),
            SYS_pselect6 | SYS_IO_PGETEVENTS if args[5] != 0 => self.wait_under_mask(number, args, behind(args[5])),
            SYS_io_uring_enter if args[4] != 0 => {
                let mask = if args[3] & URING_HAS_STRUCTURE == 0 { args[4] } else { behind(args[4]) };
                self.wait_under_mask(number, args, mask)
            }

            SYS_clone | SYS_clone3 | SYS_fork | SYS_vfork => Ok(self.clone_call(number, &args, next_pc)),
            SYS_execve => self.exec(number, args, [AT_FDCWD as u64, args[0], args[1], args[2], 0, 0]),
            SYS_execveat => self.exec(number, args, args),
            SYS_exit => Ok(self.exit_thread(args[0])),
            SYS_exit_group => Ok(self.exit_process(args[0])),
            SYS_arch_prctl => self.segment_bases(args),
            // The kernel would compare the program's addresses with those of translated code.
            SYS_rseq => Err(ENOSYS),
            SYS_prctl if args[0] as i32 == SET_USER_DISPATCH => Err(EINVAL),
            SYS_getrlimit => self.change_limit([0, args[0], 0, args[1], 0, 0]),
            SYS_setrlimit => self.change_limit([0, args[0], args[1], 0, 0, 0]),
            SYS_prlimit64 => self.change_limit(args),
            SYS_clock_gettime => self.read_clock(args),

            SYS_close_range => Ok(files::close_range(args)),
            SYS_getdents64 => self.list_folder(args),
            SYS_readlink => self.read_link([AT_FDCWD as u64, args[0], args[1], args[2], 0, 0]),
            SYS_readlinkat => self.read_link(args),
            _ => Ok(forward(number, args)),
        }
    }

    pub(crate) fn read_optional<const N: usize>(&self, address: u64) -> Result<Option<[u64; N]>, i32> {
        (address != 0).then(|| self.thread.memory().words(address).map_err(|_| libc::EFAULT)).transpose()
    }

    pub(crate) fn write_optional(&self, address: u64, words: &[u64]) -> Answer {
        if address == 0 || self.thread.memory().write_words(address, words).is_ok() { Ok(0) } else { Err(libc::EFAULT) }
    }

    fn segment_bases(&mut self, args: Args) -> Answer {
        const SET_GS: i32 = 0x1001;
        const SET_FS: i32 = 0x1002;
        const GET_FS: i32 = 0x1003;
        const GET_GS: i32 = 0x1004;
        const ENABLE_SHADOW_STACK: i32 = 0x5001;
        let memory = self.thread.memory();
        let registers = &mut self.thread.context_mut().registers;
        match args[0] as i32 {
            SET_FS | SET_GS if args[1] >= 1 << 47 => return Err(libc::EPERM),
            SET_FS => registers.fs_base = args[1],
            SET_GS => registers.gs_base = args[1],
            GET_FS => memory.write_words(args[1], &[registers.fs_base]).map_err(|_| libc::EFAULT)?,
            GET_GS => memory.write_words(args[1], &[registers.gs_base]).map_err(|_| libc::EFAULT)?,
            ENABLE_SHADOW_STACK => return Err(libc::EOPNOTSUPP),
            _ => return Ok(forward(libc::SYS_arch_prctl, args)),
        }
        Ok(0)
    }

    /// The program's copy of the vDSO makes real calls, so the engine's answers them.
    fn read_clock(&mut self, args: Args) -> Answer {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: it writes one `timespec`.
        if args[1] == 0 || unsafe { libc::clock_gettime(args[0] as i32, &mut time) } != 0 {
            return Ok(forward(libc::SYS_clock_gettime, args));
        }
        self.write_optional(args[1], &[time.tv_sec as u64, time.tv_nsec as u64])
    }
}
