//! `/proc/self`, which the kernel fills in for Vakt, as it would look for the program.

use super::kernel::{Answer, forward};
use crate::descriptors::is_hidden;
use crate::descriptors::path_of;
use crate::executable;
use crate::memory::listing::text_for;
use crate::served_file::ServedFile;
use crate::sys::number::{SYS_lstat, SYS_readlink};
use crate::sys::{self, is_failure};
use crate::threads::Thread;
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use vakt_syscalls::{Args, Role, Syscall};

/// Where a `struct linux_dirent64` has its length and its name.
const ENTRY_LENGTH: usize = 16;
const ENTRY_NAME: usize = 19;

/// The program has opened its own `mem`, through which it can change code that is not writable.
static HAS_OPENED_MEMORY: AtomicBool = AtomicBool::new(false);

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

/// Whether the path at `address` ends with these bytes. Nearly none does, so this copies nothing.
fn ends_with(thread: &Thread, address: u64, end: &[u8]) -> bool {
    let answer = thread.memory().attempt(move |view| {
        let start = view.find(address, 0, libc::PATH_MAX as u64)?.checked_sub(end.len() as u64)?;
        Some((address + start..).zip(end).all(|(at, &byte)| view.byte(at) == byte))
    });
    answer == Ok(Some(true))
}

fn is_open_on(fd: u64, name: &str) -> bool {
    path_of(fd as i32)
        .is_some_and(|path| path.ends_with(name) && within_own_folder(path.as_os_str().as_bytes()).is_some())
}

/// Whether the path at `address`, from the folder with this descriptor, is `/proc/self/exe` under any of its names.
fn is_own_link(thread: &Thread, folder: i32, address: u64) -> bool {
    let memory = thread.memory();
    let is_own = || {
        let base = if folder == libc::AT_FDCWD { ".".into() } else { format!("/proc/thread-self/fd/{folder}") };
        let path = Path::new(&base).join(OsStr::from_bytes(&memory.string(address, libc::PATH_MAX as u64).ok()?));
        let parent = path.parent().filter(|_| path.ends_with("exe"))?.canonicalize().ok()?;
        let own = Path::new("/proc/self").canonicalize().ok()?;
        Some(parent == own || parent.parent()? == own.join("task"))
    };
    ends_with(thread, address, b"exe") && is_own() == Some(true)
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

/// `open` or `openat`, of the path at this address.
pub fn open(thread: &mut Thread, number: i64, args: Args, path: u64) -> i64 {
    let result = forward(number, args);
    let is_opened =
        |name: &str| result >= 0 && ends_with(thread, path, name.as_bytes()) && is_open_on(result as u64, name);
    if is_opened("mem") {
        HAS_OPENED_MEMORY.store(true, Relaxed);
    } else if is_opened("maps") {
        thread.listing = Some(ServedFile::new(result as i32));
    }
    result
}

/// `None` unless the call is a `read`, a `pread64` or an `lseek` of the list of mappings that this thread opened last.
pub fn use_listing(thread: &mut Thread, number: i64, [fd, second, third, fourth, ..]: Args) -> Option<Answer> {
    let (process, memory) = (thread.process, thread.memory());
    let is_wanted = [libc::SYS_read, libc::SYS_pread64, libc::SYS_lseek].contains(&number);
    thread.listing.as_ref().filter(|listing| is_wanted && listing.fd == fd as i32)?;
    thread.listing.take_if(|_| !is_open_on(fd, "maps"));
    let listing = thread.listing.as_mut()?;
    if number == libc::SYS_lseek {
        let base =
            [(libc::SEEK_SET, 0), (libc::SEEK_CUR, listing.position)].into_iter().find(|it| it.0 == third as i32);
        listing.position = base?.1.checked_add_signed(second as i64)?;
        return Some(Ok(listing.position as i64));
    }
    let offset = if number == libc::SYS_read { listing.position } else { fourth };
    let bytes = listing.bytes(offset, third, || text_for(process))?;
    let length = memory.write(second, bytes).map(|()| bytes.len() as u64).map_err(|_| libc::EFAULT);
    listing.position += length.ok().filter(|_| number == libc::SYS_read).unwrap_or(0);
    Some(length.map(|length| length as i64))
}

/// `write` or `pwrite64`.
pub fn write(thread: &Thread, number: i64, args @ [fd, _, _, offset, ..]: Args) -> i64 {
    let result = forward(number, args);
    if result > 0 && HAS_OPENED_MEMORY.load(Relaxed) && is_open_on(fd, "mem") {
        // SAFETY: it only asks.
        let position = || unsafe { sys::syscall(libc::SYS_lseek, [fd, 0, libc::SEEK_CUR as u64]) };
        let start = if number == libc::SYS_write { position().wrapping_sub(result) as u64 } else { offset };
        let written = start..start.saturating_add(result as u64);
        thread.process.discard_translations(written.clone());
        thread.process.tool().debugger_wrote(written);
    }
    result
}
