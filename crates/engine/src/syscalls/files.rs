//! Keeps the engine's descriptors and its executable out of the program's sight.

use super::{Answer, forward};
use crate::descriptors::{self, is_hidden};
use crate::dispatch::Runner;
use crate::sys::{self, is_failure};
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

impl Runner {
    pub(super) fn guard_descriptors(&self, call: &Syscall, args: &Args) -> Result<(), i32> {
        if !args.iter().any(|&argument| is_hidden(argument as i32)) {
            return Ok(());
        }
        for (register, fd) in call.descriptors(args).filter(|&(_, fd)| is_hidden(fd)) {
            match register.role {
                // The record of where the descriptor lies is the parent's.
                Role::NewFd if self.thread.is_guest => {}
                Role::NewFd => descriptors::vacate(fd),
                _ => return Err(libc::EBADF),
            }
        }
        Ok(())
    }

    /// Makes `/proc/self/exe` lead to the program.
    pub(super) fn redirect_paths(&self, call: &Syscall, args: &mut Args) {
        let (memory, original) = (self.thread.memory(), *args);
        for (register, address) in call.paths(&original) {
            if memory.word(address).is_some_and(|start| start.to_le_bytes().starts_with(b"/proc/"))
                && memory.string(address, 64).is_ok_and(|path| within_own_folder(&path) == Some(b"exe"))
            {
                args[register.index] = self.thread.process.executable.as_ptr() as u64;
            }
        }
    }

    /// Takes the arguments of `readlinkat`.
    pub(super) fn read_link(&mut self, args @ [folder, path, buffer, size, ..]: Args) -> Answer {
        let memory = self.thread.memory();
        let name = memory.string(path, 64).unwrap_or_default();
        let whole = match &name[..] {
            b"exe" => path_of(folder as i32).unwrap_or_default().join("exe").into_os_string().as_bytes().to_vec(),
            _ => name,
        };
        match within_own_folder(&whole) {
            Some(b"exe") if size as i32 > 0 => {
                let target = self.thread.process.executable.as_bytes();
                let target = &target[..target.len().min(size as u32 as usize)];
                memory.write(buffer, target).map(|()| target.len() as i64).map_err(|_| libc::EFAULT)
            }
            Some(rest) if rest.strip_prefix(b"fd/").is_some_and(names_hidden) => Err(libc::ENOENT),
            _ => Ok(forward(libc::SYS_readlinkat, args)),
        }
    }

    /// Leaves the engine's descriptors out of `/proc/self/fd`.
    pub(super) fn list_folder(&mut self, args: Args) -> Answer {
        let memory = self.thread.memory();
        loop {
            let result = forward(libc::SYS_getdents64, args);
            let mut listing = vec![0; if is_failure(result) { 0 } else { result as usize }];
            memory.read(args[1], &mut listing).map_err(|_| libc::EFAULT)?;
            let (mut rest, mut kept) = (&listing[..], Vec::new());
            while let Some(&length) = rest.get(ENTRY_LENGTH..).and_then(<[u8]>::first_chunk)
                && let Some((entry, after)) =
                    rest.split_at_checked(usize::from(u16::from_le_bytes(length)).max(ENTRY_NAME))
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
}
