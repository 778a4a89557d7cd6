//! The main thread's stack, with the arguments, the environment and the auxiliary vector.

use super::resolve::{Resolved, Unrunnable};
use crate::memory::maps::Attributes;
use crate::process::Process;
use crate::sys::{self, READ_WRITE, page_ceil, page_floor, page_size};
use std::ffi::{CString, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

/// Stands in for an unlimited stack, where a size is needed.
pub const LARGEST_STACK: u64 = 1 << 30;
const AT_MINSIGSTKSZ: u64 = 51;
/// In the kernel's order. The two that describe restartable sequences are left out, as those are refused.
const AUXILIARY: [u64; 20] = [
    libc::AT_SYSINFO_EHDR,
    AT_MINSIGSTKSZ,
    libc::AT_HWCAP,
    libc::AT_PAGESZ,
    libc::AT_CLKTCK,
    libc::AT_PHDR,
    libc::AT_PHENT,
    libc::AT_PHNUM,
    libc::AT_BASE,
    libc::AT_FLAGS,
    libc::AT_ENTRY,
    libc::AT_UID,
    libc::AT_EUID,
    libc::AT_GID,
    libc::AT_EGID,
    libc::AT_SECURE,
    libc::AT_RANDOM,
    libc::AT_HWCAP2,
    libc::AT_EXECFN,
    libc::AT_PLATFORM,
];

/// The engine's own value for an entry of the auxiliary vector.
pub fn inherited(key: u64) -> u64 {
    match key {
        libc::AT_HWCAP => vakt_host::kernel::hardware_capabilities()[0],
        libc::AT_HWCAP2 => vakt_host::kernel::hardware_capabilities()[1],
        // SAFETY: it takes any key.
        _ => unsafe { libc::getauxval(key) },
    }
}

/// Returns the stack pointer, and how far the stack may grow.
pub fn build(
    process: &Process,
    program: &Resolved,
    environment: &[OsString],
    own: &[(u64, u64)],
    executable: bool,
    spare_stack: u64,
) -> Result<(u64, Range<u64>), Unrunnable> {
    let top = process.layout.stack_top.unwrap_or(page_floor(spare_stack) - page_size());
    let texts = || program.arguments.iter().chain(environment).chain([&program.name]).map(|text| text.as_bytes());
    let strings_start = top - 8 - texts().map(|text| text.len() as u64 + 1).sum::<u64>();
    let platform = (strings_start & !15) - 8;
    let random = platform - 16;

    let mut strings = Vec::new();
    let mut addresses = Vec::new();
    for text in texts() {
        addresses.push(strings_start + strings.len() as u64);
        strings.extend_from_slice(text);
        strings.push(0);
    }
    let name = addresses[addresses.len() - 1];
    let (arguments, variables) = addresses[..addresses.len() - 1].split_at(program.arguments.len());
    let placed = [(libc::AT_RANDOM, random), (libc::AT_EXECFN, name), (libc::AT_PLATFORM, platform)];
    let value = |key: u64| {
        own.iter().chain(&placed).find(|entry| entry.0 == key).map_or_else(|| inherited(key), |entry| entry.1)
    };
    let wanted = |entry: &[u64; 2]| entry[1] != 0 || ![libc::AT_SYSINFO_EHDR, AT_MINSIGSTKSZ].contains(&entry[0]);
    let auxiliary: Vec<u64> =
        AUXILIARY.iter().map(|&key| [key, value(key)]).filter(wanted).flatten().chain([0, 0]).collect();
    let words = [&[arguments.len() as u64], arguments, &[0], variables, &[0], &auxiliary].concat();
    let sp = (random - 8 * words.len() as u64) & !15;

    let protection = READ_WRITE | if executable { libc::PROT_EXEC } else { 0 };
    if process.layout.stack_top.is_some() {
        let start = page_floor(sp) - 32 * page_size();
        sys::map_fresh(Some(start), top - start, protection, libc::MAP_GROWSDOWN).ok_or(Unrunnable::NoRoom)?;
    }
    let mut seed = [0_u8; 16];
    // SAFETY: the kernel writes these sixteen bytes.
    unsafe { sys::syscall(libc::SYS_getrandom, [seed.as_mut_ptr() as u64, 16, 0]) };
    let memory = process.memory();
    (memory.write(strings_start, &strings))
        .and(memory.write(platform, &[vakt_abi::PLATFORM.as_bytes(), &[0]].concat()))
        .and(memory.write(random, &seed))
        .and(memory.write_words(sp, &words))
        .map_err(|_| Unrunnable::NoRoom)?;

    let size = process.options.main_stacksize.unwrap_or(sys::limit(libc::RLIMIT_STACK)[0].min(LARGEST_STACK));
    let stack = top - page_ceil(size)..top;
    crate::lock(&process.maps).insert(stack.clone(), Attributes { stack: true, ..Attributes::private(protection) });
    let environment_start = variables.first().copied().unwrap_or(name);
    tell_kernel(program, sp, [strings_start, environment_start, environment_start, name], &auxiliary);
    Ok((sp, stack))
}

/// Makes `/proc/self` and `ps` show the program's name, arguments, environment and auxiliary vector.
fn tell_kernel(program: &Resolved, sp: u64, strings: [u64; 4], auxiliary: &[u64]) {
    let name = std::path::Path::new(&program.name).file_name().and_then(|name| CString::new(name.as_bytes()).ok());
    // SAFETY: a break of 0 changes nothing, and the name is a C string.
    let own_break = unsafe {
        sys::syscall(libc::SYS_prctl, [libc::PR_SET_NAME as u64, name.unwrap_or_default().as_ptr() as u64]);
        sys::syscall(libc::SYS_brk, [0]) as u64
    };
    let code = tell_kernel as *const () as u64;
    let sizes = size_of_val(auxiliary) as u64 | u64::from(u32::MAX) << 32;
    let layout = [code, code + 1, code, code, own_break, own_break, sp];
    let map = [&layout[..], &strings, &[auxiliary.as_ptr() as u64, sizes]].concat();
    let request = [libc::PR_SET_MM as u64, libc::PR_SET_MM_MAP as u64, map.as_ptr() as u64, 8 * map.len() as u64];
    // SAFETY: the kernel only records these addresses, and the engine's break stays where it is.
    unsafe { sys::syscall(libc::SYS_prctl, request) };
}
