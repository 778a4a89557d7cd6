//! The system calls that set a sandbox up.

use super::rules;
use super::state::{Filter, UserDispatch};
use crate::memory::own_image;
use crate::sys::{self, failure, is_failure};
use crate::syscalls::kernel::{Answer, forward};
use crate::threads::Thread;
use libc::{SECCOMP_FILTER_FLAG_NEW_LISTENER, SECCOMP_FILTER_FLAG_TSYNC, SECCOMP_SET_MODE_FILTER};
use vakt_syscalls::Args;

const SET_USER_DISPATCH: i32 = 59;

/// `prctl` or `seccomp`.
pub fn change(thread: &mut Thread, number: i64, args @ [command, second, third, ..]: Args) -> Answer {
    let answer = match (number, command as i32) {
        (libc::SYS_prctl, SET_USER_DISPATCH) => Some(set_user_dispatch(thread, args)),
        (libc::SYS_prctl, libc::PR_SET_SECCOMP) if second == u64::from(libc::SECCOMP_MODE_STRICT) => {
            Some(set_strict(thread))
        }
        (libc::SYS_prctl, libc::PR_SET_SECCOMP) if second == u64::from(libc::SECCOMP_MODE_FILTER) => {
            add_filter(thread, third, None)
        }
        (libc::SYS_prctl, _) => None,
        _ if command as u32 == SECCOMP_SET_MODE_FILTER => add_filter(thread, third, Some(second as u32 as u64)),
        _ if (command as u32, second as u32, third) == (libc::SECCOMP_SET_MODE_STRICT, 0, 0) => {
            Some(set_strict(thread))
        }
        _ => None,
    };
    answer.unwrap_or_else(|| Ok(forward(number, args)))
}

fn set_user_dispatch(thread: &mut Thread, [_, mode, start, length, selector, _]: Args) -> Answer {
    static ALLOW: u8 = 0;
    // Not every kernel has every mode, or any. So it is asked, with a selector that traps nothing.
    let tried_selector = if mode == 0 { selector } else { &raw const ALLOW as u64 };
    // SAFETY: no call is trapped between the two, and the second ends the mode.
    let [result, _] = [[mode, start, length, tried_selector], [0; 4]].map(|[mode, start, length, selector]| unsafe {
        sys::syscall(libc::SYS_prctl, [SET_USER_DISPATCH as u64, mode, start, length, selector])
    });
    if !is_failure(result) {
        let region = start..start.saturating_add(length);
        thread.user_dispatch = (mode != 0).then_some(UserDispatch { region, is_inclusive: mode == 2, selector });
    }
    Ok(result)
}

fn set_strict(thread: &Thread) -> Answer {
    // SAFETY: it only asks. A filter from outside Vakt rules the mode out too.
    if unsafe { sys::syscall(libc::SYS_prctl, [libc::PR_GET_SECCOMP as u64]) } != 0 {
        return Err(libc::EINVAL);
    }
    thread.process.threads.change_sandbox(thread.number(), false, |mut sandbox| {
        sandbox.is_strict = true;
        Some(sandbox)
    });
    Ok(0)
}

/// Gives the kernel a filter: through `seccomp` if there are flags, and else through the older `prctl`.
fn give_to_kernel(rules: &[u64], flags: Option<u64>) -> i64 {
    let program = [rules.len() as u64, rules.as_ptr() as u64];
    let (number, arguments) = match flags {
        Some(flags) => (libc::SYS_seccomp, [SECCOMP_SET_MODE_FILTER.into(), flags, &raw const program as u64]),
        None => (
            libc::SYS_prctl,
            [libc::PR_SET_SECCOMP as u64, libc::SECCOMP_MODE_FILTER.into(), &raw const program as u64],
        ),
    };
    // SAFETY: the kernel only reads, and each caller's rules let the engine's own calls pass.
    unsafe { sys::syscall(number, arguments) }
}

fn for_all_but_vakt(rules: &[u64]) -> Vec<u64> {
    rules::exempting(own_image::code(), vakt_host::switch::supervised_address(), rules)
}

/// `None` if there is no filter to be read at `program`, for which the kernel knows the right error.
fn add_filter(thread: &Thread, program: u64, flags: Option<u64>) -> Option<Answer> {
    let [length, start] = thread.memory().words(program).ok()?;
    let mut rules = vec![[0; 8]; Some(usize::from(length as u16)).filter(|&length| length != 0)?];
    thread.memory().read(start, rules.as_flattened_mut()).ok()?;
    let rules: Vec<_> = rules.into_iter().map(u64::from_le_bytes).collect();
    let has = |flag: u64| flags.is_some_and(|flags| flags & flag != 0);
    let is_enforced = has(SECCOMP_FILTER_FLAG_NEW_LISTENER) || rules::may_return(&rules, libc::SECCOMP_RET_TRACE);
    let mut result = 0;
    thread.process.threads.change_sandbox(thread.number(), has(SECCOMP_FILTER_FLAG_TSYNC), |mut sandbox| {
        result = give_to_kernel(&if is_enforced { for_all_but_vakt(&rules) } else { rules::dormant(&rules) }, flags);
        sandbox.filters.push(Filter { rules: rules.into(), is_enforced });
        // Any other positive result is the id of a thread that could not be given the filter.
        (result == 0 || result > 0 && has(SECCOMP_FILTER_FLAG_NEW_LISTENER)).then_some(sandbox)
    });
    Some(Ok(result))
}

/// Has the kernel enforce the thread's filters, for a program that is about to run natively.
pub fn enforce(thread: &Thread) -> Result<(), i32> {
    let mut result = 0;
    thread.process.threads.change_sandbox(thread.number(), false, |mut sandbox| {
        for filter in sandbox.filters.iter_mut().filter(|filter| !filter.is_enforced) {
            let rules = for_all_but_vakt(&filter.rules);
            result = give_to_kernel(&rules, None);
            if result == failure(libc::EACCES) {
                // SAFETY: it touches no memory. The program has given up the privilege with which it added the filter.
                unsafe { sys::syscall(libc::SYS_prctl, [libc::PR_SET_NO_NEW_PRIVS as u64, 1]) };
                result = give_to_kernel(&rules, None);
            }
            if is_failure(result) {
                break;
            }
            filter.is_enforced = true;
        }
        Some(sandbox)
    });
    if is_failure(result) { Err(-result as i32) } else { Ok(()) }
}
