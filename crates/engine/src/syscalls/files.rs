//! Keeps the program from harming the engine's descriptors, or a running executable.

use super::kernel::forward;
use crate::descriptors::{self, is_hidden};
use crate::sys::number::{SYS_creat, SYS_open};
use crate::threads::Thread;
use crate::{executable, sys};
use vakt_syscalls::{Args, FdChange, Role, Syscall};

pub fn close_range([first, last, flags, ..]: Args) -> i64 {
    let (mut first, last) = (first as u32, last as u32);
    let close = |first: u32, last: u32| forward(libc::SYS_close_range, [first.into(), last.into(), flags, 0, 0, 0]);
    for hidden in descriptors::hidden_numbers().into_iter().map(|fd| fd as u32) {
        if (first..=last).contains(&hidden) {
            let result = if first < hidden { close(first, hidden - 1) } else { 0 };
            if result != 0 || hidden == last {
                return result;
            }
            first = hidden + 1;
        }
    }
    close(first, last)
}

/// Moves the engine's descriptors up when the program's come near. Says whether to make the call again.
#[inline]
pub fn make_room(thread: &Thread, call: &Syscall, args: &Args, result: i64) -> bool {
    let has_run_out = result == sys::failure(libc::EMFILE);
    if !(has_run_out || descriptors::is_near(result)) || thread.is_child_process {
        return false;
    }
    let mut has_opened = false;
    call.fd_changes(args, result, &thread.memory(), &mut |it| has_opened |= it == FdChange::Opened(result as i32));
    let has_moved = (has_run_out || has_opened) && descriptors::move_up(has_run_out);
    has_moved && has_run_out
}

pub fn guard_descriptors(thread: &Thread, call: &Syscall, args: &Args) -> Result<(), i32> {
    if !args.iter().any(|&argument| is_hidden(argument as i32)) {
        return Ok(());
    }
    for (register, fd) in call.descriptors(args).filter(|&(_, fd)| is_hidden(fd)) {
        match register.role {
            // The record of where the descriptor lies is the parent's.
            Role::NewFd if thread.is_child_process => {}
            Role::NewFd => descriptors::vacate(fd),
            _ => return Err(libc::EBADF),
        }
    }
    Ok(())
}

/// Refuses, as the kernel would, to let a file be written while a program runs from it.
#[allow(non_upper_case_globals)]
pub fn guard_executables(thread: &Thread, number: i64, args: &Args) -> Result<(), i32> {
    let here = libc::AT_FDCWD as u64;
    let [folder, path, flags, restrictions] = match number {
        SYS_open => [here, args[0], args[1], 0],
        libc::SYS_openat => [args[0], args[1], args[2], 0],
        SYS_creat | libc::SYS_truncate => [here, args[0], libc::O_WRONLY as u64, 0],
        libc::SYS_openat2 => {
            let [flags, _, restrictions] = thread.memory().words(args[2]).unwrap_or_default();
            [args[0], args[1], flags, restrictions]
        }
        _ => return Ok(()),
    };
    let has = |wanted: i32| flags as i32 & wanted == wanted;
    let writes = has(libc::O_WRONLY) != has(libc::O_RDWR) || has(libc::O_TRUNC);
    let spares_it = has(libc::O_PATH) || has(libc::O_DIRECTORY) || has(libc::O_CREAT | libc::O_EXCL);
    if writes && !spares_it && executable::is_busy(folder as i32, path, !has(libc::O_NOFOLLOW), restrictions) {
        return Err(libc::ETXTBSY);
    }
    Ok(())
}
