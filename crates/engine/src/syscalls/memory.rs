//! Calls that change the address space. The cache's lock is held across each, so that the record of mappings changes
//! in the same order as the kernel's, and no code is translated while it goes away.

use super::kernel::{Answer, forward};
use crate::cache::Translations;
use crate::descriptors::path_of;
use crate::lock;
use crate::memory::maps::{Attributes, Mapping};
use crate::process::Process;
use crate::sys::{self, READ_WRITE, is_failure, page_ceil, page_size};
use crate::threads::Thread;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::FromRawFd;
use vakt_abi::ADDRESS_LIMIT;
use vakt_syscalls::Args;

const RIGHTS: i32 = READ_WRITE | libc::PROT_EXEC;
const INSTALL_GUARD: i32 = 102;

fn pages(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(page_ceil(length))
}

/// The translator reads code, so none may be execute-only.
fn readable_if_code(protection: u64) -> u64 {
    protection | u64::from(protection as i32 & libc::PROT_EXEC != 0)
}

fn lock_pages(range: Range<u64>, flags: u64) -> i64 {
    // SAFETY: it changes no contents.
    unsafe { sys::syscall(libc::SYS_mlock2, [range.start, range.end - range.start, flags]) }
}

impl Process {
    fn may_grow(&self, bytes: u64, attributes: Attributes) -> bool {
        let (limits, data) = (*lock(&self.limits), attributes.is_writable() && !attributes.shared);
        limits.allow(&lock(&self.maps), &self.layout, bytes, if data { bytes } else { 0 })
    }

    /// The program may do as it likes within a block that the tool's `malloc` gave it.
    fn is_forbidden(&self, range: &Range<u64>) -> bool {
        self.layout.is_reserved(range) && !self.layout.is_in_tool_heap(range)
    }

    fn refuse_place(&self, range: &Range<u64>) -> Result<(), i32> {
        if !self.is_forbidden(range) {
            return Ok(());
        }
        if range.end <= ADDRESS_LIMIT {
            self.warn_once(&format!(
                "the program asked for memory at {:#x}, where Vakt keeps its own; the call fails with ENOMEM",
                range.start
            ));
        }
        Err(libc::ENOMEM)
    }

    fn discard_code_in(&self, index: &mut Translations, range: &Range<u64>) {
        if lock(&self.maps).within(range.clone()).any(|mapping| mapping.attributes.is_executable()) {
            self.cache.discard(self, index, range.clone());
        }
    }

    /// What was in these pages is gone.
    fn forget(&self, index: &mut Translations, range: Range<u64>) {
        let held: Vec<_> = lock(&self.maps).within(range.clone()).collect();
        self.discard_code_in(index, &range);
        lock(&self.maps).remove(range.clone());
        if held.iter().any(|mapping| mapping.attributes.from_file) {
            let unloaded = self.modules.unmap(range.start, range.end - range.start);
            unloaded.iter().for_each(|module| lock(&self.traps.wrappers).module_unloaded(module));
            unloaded.iter().for_each(|module| self.tool().module_unloaded(module));
        }
        held.into_iter().for_each(|mapping| self.tool().memory_reset(mapping.range));
    }

    fn record(&self, index: &mut Translations, range: Range<u64>, attributes: Attributes) {
        self.forget(index, range.clone());
        let mut maps = lock(&self.maps);
        maps.insert(range.clone(), attributes);
        if let Some(flags) = maps.future_locks {
            lock_pages(range, flags);
        }
    }
}

pub fn move_break(process: &Process, wanted: u64) -> u64 {
    let mut index = process.cache.lock();
    let current = lock(&process.program_break).clone();
    let (old_end, new_end, attributes) = (page_ceil(current.end), page_ceil(wanted), Attributes::private(READ_WRITE));
    if wanted < current.start {
        return current.end;
    }
    if new_end > old_end {
        // Without `MAP_NORESERVE`, so that the kernel refuses what it would refuse natively.
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: no existing mapping is replaced.
        let map = || unsafe { sys::map(old_end, new_end - old_end, READ_WRITE, flags, -1, 0) };
        if !process.may_grow(new_end - old_end, attributes) || is_failure(map()) {
            return current.end;
        }
        process.record(&mut index, old_end..new_end, attributes);
    } else if new_end < old_end {
        // SAFETY: these pages were the end of the program's break.
        unsafe { sys::syscall(libc::SYS_munmap, [new_end, old_end - new_end]) };
        process.forget(&mut index, new_end..old_end);
    }
    lock(&process.program_break).end = wanted;
    wanted
}

pub fn map(process: &Process, [address, length, protection, flags, fd, offset]: Args) -> Answer {
    let has = |flag: i32| flags as i32 & flag != 0;
    let attributes = Attributes {
        protection: protection as i32 & RIGHTS,
        shared: has(libc::MAP_SHARED),
        from_file: !has(libc::MAP_ANONYMOUS),
        stack: has(libc::MAP_STACK | libc::MAP_GROWSDOWN),
    };
    if has(libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) {
        process.refuse_place(&pages(address, length))?;
    }
    // With five levels of page tables the kernel would follow such a hint, to where there is no shadow.
    let is_high_hint = !has(libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) && address > ADDRESS_LIMIT - page_size();
    let address = if is_high_hint && process.layout.has_shadow { 0 } else { address };
    let mut index = process.cache.lock();
    if !has(libc::MAP_FIXED) && !process.may_grow(length, attributes) {
        return Err(libc::ENOMEM);
    }
    let map = || forward(libc::SYS_mmap, [address, length, readable_if_code(protection), flags, fd, offset]);
    let may_be_module = attributes.from_file && offset == 0 && !has(libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE);
    let result = if may_be_module { process.map_clear_of_unloaded(fd as i32, length, map) } else { map() };
    if !is_failure(result) {
        let range = pages(result as u64, length);
        process.record(&mut index, range.clone(), attributes);
        if attributes.from_file && attributes.is_executable() {
            // SAFETY: the descriptor has just been mapped, and the file is never dropped.
            let file = ManuallyDrop::new(unsafe { File::from_raw_fd(fd as i32) });
            process.code_was_mapped(range, offset, &path_of(fd as i32).unwrap_or_default(), &file);
        }
    }
    Ok(result)
}

pub fn unmap(process: &Process, [address, length, ..]: Args) -> Answer {
    let range = pages(address, length);
    let is_too_high = range.end > ADDRESS_LIMIT && process.mapping_at(range.end - 1).is_none();
    if !address.is_multiple_of(page_size()) || range.is_empty() || is_too_high {
        return Err(libc::EINVAL);
    }
    let mut index = process.cache.lock();
    for part in vakt_pages::gaps(range, &process.layout.reserved) {
        match forward(libc::SYS_munmap, [part.start, part.end - part.start, 0, 0, 0, 0]) {
            0 => process.forget(&mut index, part),
            failed => return Ok(failed),
        }
    }
    Ok(0)
}

pub fn remap(process: &Process, args @ [address, old_length, new_length, flags, target, _]: Args) -> Answer {
    let has = |flag: i32| flags as i32 & flag != 0;
    let old = pages(address, old_length);
    if has(libc::MREMAP_FIXED) {
        process.refuse_place(&pages(target, new_length))?;
    }
    let mut index = process.cache.lock();
    let attributes = process.mapping_at(address).ok_or(libc::EFAULT)?.attributes;
    if process.layout.is_reserved(&old) {
        return Err(libc::EFAULT);
    }
    if !process.may_grow(new_length.saturating_sub(old_length), attributes) {
        return Err(libc::ENOMEM);
    }
    let result = forward(libc::SYS_mremap, args);
    if is_failure(result) {
        return Ok(result);
    }
    let new = pages(result as u64, new_length);
    if new.start == old.start {
        process.forget(&mut index, new.end.min(old.end)..old.end);
        lock(&process.maps).insert(new, attributes);
    } else {
        process.record(&mut index, new.clone(), attributes);
        process.tool().memory_moved(pages(address, old_length.min(new_length)), new.start);
        process.forget(&mut index, old.clone());
        if has(libc::MREMAP_DONTUNMAP) {
            lock(&process.maps).insert(old, attributes);
        }
    }
    Ok(result)
}

pub fn protect(thread: &Thread, number: i64, [address, length, protection, key, ..]: Args) -> Answer {
    let (process, mut range, rights) = (thread.process, pages(address, length), protection as i32 & RIGHTS);
    if process.is_forbidden(&range) {
        return Err(libc::ENOMEM);
    }
    let first = process.mapping_at(address);
    // Making data read-only while catching faults is how a write barrier works, and its handler sees the flags.
    if rights == libc::PROT_READ
        && first.as_ref().is_some_and(|first| !first.attributes.from_file)
        && thread.signals.has_handler(libc::SIGSEGV)
    {
        process.cache.keep_flags_exact(process);
    }
    let mut index = process.cache.lock();
    index.has_keys |= number == libc::SYS_pkey_mprotect;
    let result = forward(number, [address, length, readable_if_code(protection), key, 0, 0]);
    if result == 0 {
        if let Some(first) = first.filter(|_| protection as i32 & libc::PROT_GROWSDOWN != 0) {
            range.start = first.range.start;
        }
        if lock(&process.maps).within(range.clone()).any(|mapping| mapping.attributes.protection != rights) {
            process.discard_code_in(&mut index, &range);
            lock(&process.maps).protect(range, rights);
        }
    }
    Ok(result)
}

pub fn advise(process: &Process, args @ [address, length, advice, ..]: Args) -> Answer {
    let range = pages(address, length);
    if process.is_forbidden(&range) {
        return Err(libc::ENOMEM);
    }
    let result = forward(libc::SYS_madvise, args);
    if result == 0
        && [libc::MADV_DONTNEED, libc::MADV_DONTNEED_LOCKED, libc::MADV_REMOVE, INSTALL_GUARD]
            .contains(&(advice as i32))
    {
        process.discard_code_in(&mut process.cache.lock(), &range);
        process.tool().memory_reset(range);
    }
    Ok(result)
}

/// A call that takes a range and leaves the mappings as they are. To the program, the engine's memory is not mapped.
pub fn use_range(process: &Process, number: i64, args @ [address, length, ..]: Args) -> Answer {
    if process.is_forbidden(&pages(address, length)) { Err(libc::ENOMEM) } else { Ok(forward(number, args)) }
}

/// `mlockall`. The kernel's own would lock the engine's memory too, and fill the whole shadow.
pub fn lock_all(process: &Process, flags: i32) -> Answer {
    let has = |flag: i32| flags & flag != 0;
    if !has(libc::MCL_CURRENT | libc::MCL_FUTURE) || has(!(libc::MCL_CURRENT | libc::MCL_FUTURE | libc::MCL_ONFAULT)) {
        return Err(libc::EINVAL);
    }
    let (lazily, mut maps) = (u64::from(libc::MLOCK_ONFAULT), lock(&process.maps));
    let how = if has(libc::MCL_ONFAULT) { lazily } else { 0 };
    // An empty range asks only whether the process may lock memory at all.
    let mut result = lock_pages(0..0, 0);
    for Mapping { mut range, attributes } in maps.within(0..u64::MAX).filter(|_| has(libc::MCL_CURRENT)) {
        // The main stack is on record as far as it may grow.
        while attributes.stack && !range.is_empty() && !sys::is_mapped(range.start) {
            range.start += page_ceil((range.end - range.start) / 8);
        }
        // Only the limit makes this fail, while pages that cannot be filled are no reason for the whole call to.
        result = result.min(lock_pages(range.clone(), lazily));
        if result == 0 && !process.layout.is_in_tool_heap(&range) {
            lock_pages(range, how);
        }
    }
    if result == 0 {
        maps.future_locks = has(libc::MCL_FUTURE).then_some(how);
    } else {
        // SAFETY: it changes no contents.
        unsafe { sys::syscall(libc::SYS_munlockall, []) };
    }
    Ok(result)
}

pub fn unlock_all(process: &Process) -> i64 {
    lock(&process.maps).future_locks = None;
    forward(libc::SYS_munlockall, [0; 6])
}

pub fn attach_segment(process: &Process, args @ [id, address, flags, ..]: Args) -> Answer {
    const EXECUTABLE: i32 = 0o100_000;
    // SAFETY: the structure is plain numbers, which the kernel fills in.
    let size = unsafe {
        let mut about: libc::shmid_ds = std::mem::zeroed();
        libc::shmctl(id as i32, libc::IPC_STAT, &mut about);
        about.shm_segsz as u64
    };
    if address != 0 {
        process.refuse_place(&pages(address, size))?;
    }
    let mut index = process.cache.lock();
    let result = forward(libc::SYS_shmat, args);
    if !is_failure(result) {
        let protection = if flags as i32 & libc::SHM_RDONLY == 0 { READ_WRITE } else { libc::PROT_READ }
            | if flags as i32 & EXECUTABLE == 0 { 0 } else { libc::PROT_EXEC };
        let range = pages(result as u64, size);
        process.record(&mut index, range.clone(), Attributes { shared: true, ..Attributes::private(protection) });
        lock(&process.maps).segments.insert(range.start, range.end);
    }
    Ok(result)
}

pub fn detach_segment(process: &Process, args: Args) -> Answer {
    let mut index = process.cache.lock();
    let result = forward(libc::SYS_shmdt, args);
    let end = (result == 0).then(|| lock(&process.maps).segments.remove(&args[0])).flatten();
    if let Some(end) = end {
        process.forget(&mut index, args[0]..end);
    }
    Ok(result)
}
