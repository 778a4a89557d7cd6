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
use vakt_abi::instructions::{failing_function, system_call_function};

const CALLS: [(&[u8], i64); 5] = [
    (b"clock_gettime", libc::SYS_clock_gettime),
    (b"clock_getres", libc::SYS_clock_getres),
    (b"gettimeofday", libc::SYS_gettimeofday),
    (b"time", sys::number::SYS_time),
    (b"getcpu", libc::SYS_getcpu),
];

static COPY: OnceLock<Range<u64>> = OnceLock::new();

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
    let protection = libc::PROT_READ | libc::PROT_EXEC;
    if start != real {
        let memory = process.memory();
        memory.write(start, image).ok();
        COPY.get_or_init(|| start..start + size);
        for function in module.functions() {
            let name = function.name().strip_prefix(b"__vdso_").unwrap_or(function.name());
            _ = match CALLS.iter().find(|call| call.0 == name) {
                Some(call) => memory.write(function.address, &system_call_function(call.1 as u32)),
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
