//! Keeps the engine's descriptors and its executable out of the program's sight.

use super::kernel::{Answer, forward};
use crate::descriptors::{self, is_hidden};
use crate::executable;
use crate::sys::number::{SYS_creat, SYS_lstat, SYS_open, SYS_readlink};
use crate::sys::{self, is_failure};
use crate::threads::Thread;
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use vakt_syscalls::{Args, Role, Syscall};

/// Where a `struct linux_dirent64` has its length and its name.
const ENTRY_LENGTH: usize = 16;
const ENTRY_NAME: usize = 19;

pub fn path_of(fd: i32) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/thread-self/fd/{fd}")).ok()
}

/// What follows `/proc/self/`, under any of that folder's names.
fn within_own_folder(path: &[u8]) -> Option<&[u8]> {
    let rest = path.strip_prefix(b"/proc/")?;
    let (folder, rest) = rest.split_at(memchr::memchr(b'/', rest)?);
    let is_own = matches!(folder, b"self" | b"thread-self") || folder == sys::process_id().to_string().as_bytes();
    is_own.then_some(&rest[1..])
}

fn names_hidden(name: &[u8]) -> bool {
    str::from_utf8(name).is_ok_and(|name| name.parse().is_ok_and(is_hidden))
}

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

pub fn guard_descriptors(thread: &Thread, call: &Syscall, args: &Args) -> Result<(), i32> {
    if !args.iter().any(|&argument| is_hidden(argument as i32)) {
        return Ok(());
    }
    for (register, fd) in call.descriptors(args).filter(|&(_, fd)| is_hidden(fd)) {
        match register.role {
            // The record of where the descriptor lies is the parent's.
            Role::NewFd if thread.is_guest => {}
            Role::NewFd => descriptors::vacate(fd),
            _ => return Err(libc::EBADF),
        }
    }
    Ok(())
}

/// Whether the path at `address`, from the folder with this descriptor, is `/proc/self/exe` under any of its names.
fn is_own_link(thread: &Thread, folder: i32, address: u64) -> bool {
    let memory = thread.memory();
    let ends_right = memory.attempt(move |view| {
        let length = view.find(address, 0, libc::PATH_MAX as u64).unwrap_or(0);
        length >= 3 && [3, 2, 1].map(|back| view.byte(address + length - back)) == *b"exe"
    });
    let is_own = || {
        let base = if folder == libc::AT_FDCWD { ".".into() } else { format!("/proc/thread-self/fd/{folder}") };
        let path = Path::new(&base).join(OsStr::from_bytes(&memory.string(address, libc::PATH_MAX as u64).ok()?));
        let parent = path.parent().filter(|_| path.ends_with("exe"))?.canonicalize().ok()?;
        let own = Path::new("/proc/self").canonicalize().ok()?;
        Some(parent == own || parent.parent()? == own.join("task"))
    };
    ends_right == Ok(true) && is_own() == Some(true)
}

/// Makes `/proc/self/exe` lead to the program, through another link of the kernel's so that flags about links hold.
/// The arguments point into the result.
#[allow(non_upper_case_globals)]
pub fn redirect_paths(thread: &Thread, number: i64, call: &Syscall, args: &mut Args) -> Option<CString> {
    let original = *args;
    let is_as_native = match number {
        SYS_readlink | libc::SYS_readlinkat | SYS_lstat => true,
        libc::SYS_newfstatat => original[3] as i32 & libc::AT_SYMLINK_NOFOLLOW != 0,
        libc::SYS_statx => original[2] as i32 & libc::AT_SYMLINK_NOFOLLOW != 0,
        // Each of the restrictions on the path makes the kernel refuse such a link.
        libc::SYS_openat2 => thread.memory().words(original[2]).is_ok_and(|[_, _, restrictions]| restrictions != 0),
        _ => false,
    };
    let folder_before = |index: usize| {
        let folder = call.registers(&original).find(|it| it.index + 1 == index && it.role == Role::DirFd);
        folder.map_or(libc::AT_FDCWD, |folder| original[folder.index] as i32)
    };
    let mut paths = call.paths(&original).filter(|_| !is_as_native);
    let (register, _) =
        paths.find(|&(register, address)| is_own_link(thread, folder_before(register.index), address))?;
    // The descriptor does not outlive an `exec`, after which a followed program is opened.
    let link = executable::link().filter(|_| ![libc::SYS_execve, libc::SYS_execveat].contains(&number));
    let link = link.and_then(|link| CString::new(link).ok());
    args[register.index] = link.as_ref().unwrap_or(&thread.process.executable).as_ptr() as u64;
    link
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

/// Takes the arguments of `readlinkat`.
pub fn read_link(thread: &Thread, args @ [folder, path, buffer, size, ..]: Args) -> Answer {
    let memory = thread.memory();
    if size as i32 > 0 && is_own_link(thread, folder as i32, path) {
        let present = executable::link().and_then(|link| std::fs::read_link(link).ok());
        let target = present.as_ref().map_or(thread.process.executable.as_bytes(), |path| path.as_os_str().as_bytes());
        let target = &target[..target.len().min(size as u32 as usize)];
        return memory.write(buffer, target).map(|()| target.len() as i64).map_err(|_| libc::EFAULT);
    }
    let name = memory.string(path, 64).unwrap_or_default();
    if within_own_folder(&name).and_then(|rest| rest.strip_prefix(b"fd/")).is_some_and(names_hidden) {
        return Err(libc::ENOENT);
    }
    Ok(forward(libc::SYS_readlinkat, args))
}

/// Leaves the engine's descriptors out of `/proc/self/fd`.
pub fn list_folder(thread: &Thread, args: Args) -> Answer {
    let memory = thread.memory();
    loop {
        let result = forward(libc::SYS_getdents64, args);
        let mut listing = vec![0; if is_failure(result) { 0 } else { result as usize }];
        memory.read(args[1], &mut listing).map_err(|_| libc::EFAULT)?;
        let (mut rest, mut kept) = (&listing[..], Vec::new());
        while let Some(&length) = rest.get(ENTRY_LENGTH..).and_then(<[u8]>::first_chunk)
            && let Some((entry, after)) = rest.split_at_checked(usize::from(u16::from_le_bytes(length)).max(ENTRY_NAME))
        {
            if !entry[ENTRY_NAME..].split(|&byte| byte == 0).next().is_some_and(names_hidden) {
                kept.extend_from_slice(entry);
            }
            rest = after;
        }
        let lists_descriptors = |path: &Path| {
            within_own_folder(path.as_os_str().as_bytes()).is_some()
                && (path.ends_with("fd") || path.ends_with("fdinfo"))
        };
        if kept.len() == listing.len() || !path_of(args[0] as i32).is_some_and(|path| lists_descriptors(&path)) {
            return Ok(result);
        }
        if !kept.is_empty() {
            return memory.write(args[1], &kept).map(|()| kept.len() as i64).map_err(|_| libc::EFAULT);
        }
    }
}
