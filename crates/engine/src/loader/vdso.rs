//! The kernel's vDSO. With a shadow it lies out of the program's reach, so the program gets a copy whose functions
//! make system calls; the engine answers the clock calls from the real one, without entering the kernel.

use super::stack::inherited;
use crate::memory::maps::Attributes;
use crate::process::Process;
use crate::sys::{self, READ_WRITE, page_ceil};
use object::LittleEndian as Le;
use object::elf::FileHeader64;
use std::ops::Range;
use std::sync::OnceLock;
use vakt_abi::instructions::{failing_function, is_signal_return, system_call_function};

const CALLS: [(&[u8], i64); 5] = [
    (b"clock_gettime", libc::SYS_clock_gettime),
    (b"clock_getres", libc::SYS_clock_getres),
    (b"gettimeofday", libc::SYS_gettimeofday),
    (b"time", sys::number::SYS_time),
    (b"getcpu", libc::SYS_getcpu),
];

const PREFIXES: [&[u8]; 2] = [b"__vdso_", b"__kernel_"];

static COPY: OnceLock<Range<u64>> = OnceLock::new();
/// Where the program has it, and what the kernel's holds.
static IMAGE: OnceLock<(u64, &[u8])> = OnceLock::new();

/// Where a handler returns to if the program names no place, on a processor whose vDSO has one.
pub fn signal_return() -> Option<u64> {
    static FOUND: OnceLock<Option<u64>> = OnceLock::new();
    let &(start, image) = IMAGE.get()?;
    *FOUND.get_or_init(|| {
        (0..image.len()).step_by(4).find(|&at| is_signal_return(&image[at..])).map(|at| start + at as u64)
    })
}

/// Whether a system call at this address is one that natively would not be made.
pub fn is_in_copy(pc: u64) -> bool {
    COPY.get().is_some_and(|copy| copy.contains(&pc))
}

/// The address for `AT_SYSINFO_EHDR`, or 0.
pub fn provide(process: &Process) -> u64 {
    let real = inherited(libc::AT_SYSINFO_EHDR);
    if real == 0 {
        return 0;
    }
    // SAFETY: the kernel maps the whole file there, for good, and its section table comes last.
    let image = unsafe {
        let header = &*(real as *const FileHeader64<Le>);
        let size = header.e_shoff.get(Le) + u64::from(header.e_shnum.get(Le)) * u64::from(header.e_shentsize.get(Le));
        std::slice::from_raw_parts(real as *const u8, size as usize)
    };
    let size = page_ceil(image.len() as u64);
    let place = if process.layout.has_shadow { sys::map_fresh(None, size, READ_WRITE, 0) } else { Some(real) };
    let Some(start) = place else { return 0 };
    let Ok((module, _)) = process.modules.register_image("[vdso]", image, start) else { return 0 };
    IMAGE.get_or_init(|| (start, image));
    let protection = libc::PROT_READ | libc::PROT_EXEC;
    if start != real {
        let memory = process.memory();
        memory.write(start, image).ok();
        COPY.get_or_init(|| start..start + size);
        for function in module.functions() {
            let name =
                PREFIXES.iter().find_map(|prefix| function.name().strip_prefix(*prefix)).unwrap_or(function.name());
            _ = match CALLS.iter().find(|call| call.0 == name) {
                Some(call) => memory.write(function.address, &system_call_function(call.1 as u32)),
                None if name == b"rt_sigreturn" => Ok(()),
                None => memory.write(function.address, &failing_function(libc::ENOSYS as u8)),
            };
        }
        // SAFETY: these are the pages that were mapped above.
        unsafe { sys::syscall(libc::SYS_mprotect, [start, size, protection as u64]) };
    }
    crate::lock(&process.maps)
        .insert(start..start + size, Attributes { from_file: true, ..Attributes::private(protection) });
    start
}
