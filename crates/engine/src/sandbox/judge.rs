//! What becomes of a system call under the thread's sandbox.

use super::rules::Subject;
use super::state::Sandbox;
use crate::loader::vdso;
use crate::runner::Runner;
use crate::signals::Info;
use crate::sys::failure;
use crate::threads::Thread;
use std::sync::atomic::Ordering::Relaxed;
use vakt_host::faults::Trap;
use vakt_report::Problem;
use vakt_syscalls::Args;

/// The codes of a `SIGSYS`.
const BY_SECCOMP: i32 = 1;
const BY_USER_DISPATCH: i32 = 2;
const LARGEST_ERROR: u16 = 4095;
const STRICT_CALLS: [i64; 4] = [libc::SYS_read, libc::SYS_write, libc::SYS_exit, libc::SYS_rt_sigreturn];

enum Refusal {
    Error(i32),
    Signal(Info),
    /// It ends the process too, if it is the last thread.
    EndThread(Info),
    EndProcess(Info),
}

fn dispatch(thread: &Thread, number: i64, next_pc: u64) -> Option<Refusal> {
    let request = thread.user_dispatch.as_ref().filter(|it| it.region.contains(&next_pc) == it.is_inclusive)?;
    let (info, mut selector) = (Info::refused_call(BY_USER_DISPATCH, 0, number, next_pc), [1]);
    if request.selector != 0 && thread.memory().read(request.selector, &mut selector).is_err() {
        return Some(Refusal::EndProcess(Info::fault(libc::SIGSEGV, libc::SI_KERNEL, 0)));
    }
    match selector {
        [0] => None,
        [1] => Some(Refusal::Signal(info)),
        _ => Some(Refusal::EndProcess(info)),
    }
}

fn filter(thread: &Thread, sandbox: &Sandbox, number: i64, args: &Args, next_pc: u64) -> Option<Refusal> {
    if sandbox.is_strict && !STRICT_CALLS.contains(&number) {
        return Some(Refusal::EndThread(Info::fault(libc::SIGKILL, libc::SI_KERNEL, 0)));
    }
    thread.block.supervised_call.store(-1, Relaxed);
    let (answer, filter) = sandbox.answer(&Subject::new(number, next_pc, args))?;
    let info = Info::refused_call(BY_SECCOMP, answer as u16, number, next_pc);
    match answer & libc::SECCOMP_RET_ACTION_FULL {
        libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG => None,
        libc::SECCOMP_RET_USER_NOTIF | libc::SECCOMP_RET_TRACE if filter.is_enforced => {
            thread.block.supervised_call.store(number, Relaxed);
            None
        }
        libc::SECCOMP_RET_USER_NOTIF | libc::SECCOMP_RET_TRACE => Some(Refusal::Error(libc::ENOSYS)),
        libc::SECCOMP_RET_ERRNO => Some(Refusal::Error(LARGEST_ERROR.min(answer as u16).into())),
        libc::SECCOMP_RET_TRAP => Some(Refusal::Signal(info)),
        libc::SECCOMP_RET_KILL_THREAD => Some(Refusal::EndThread(info)),
        _ => Some(Refusal::EndProcess(info)),
    }
}

impl Runner {
    /// Says whether the call is to be made. If not, this has done whatever happens in its place.
    pub(crate) fn passes_sandbox(&mut self, number: i64, args: &Args, next_pc: u64) -> bool {
        let (thread, threads) = (&self.thread, &self.thread.process.threads);
        let refusal = dispatch(thread, number, next_pc)
            .or_else(|| filter(thread, &threads.sandbox(thread.number())?, number, args, next_pc));
        // Natively, neither the tool's last functions nor the vDSO would make a call.
        let Some(refusal) = refusal.filter(|_| self.cleanup.is_none() && !vdso::is_in_copy(next_pc)) else {
            return true;
        };
        match refusal {
            Refusal::Error(error) => {
                let registers = &mut self.thread.context_mut().registers;
                registers.enter_syscall(next_pc);
                registers.set_result(failure(error) as u64);
            }
            Refusal::Signal(info) => {
                self.thread.context_mut().registers.enter_syscall(next_pc);
                self.force(info, Trap::default());
            }
            Refusal::EndThread(_) if !self.thread.is_child_process && threads.blocks().len() > 1 => {
                _ = self.exit_thread(0)
            }
            Refusal::EndThread(info) | Refusal::EndProcess(info) => self.die(info, Problem::Signal),
        }
        false
    }
}
