//! The kernel's vDSO. With a shadow it lies out of the program's reach, so the program gets a copy whose functions
//! make system calls; the engine answers the clock calls from the real one, without entering the kernel.

use super::stack::inherited;
use crate::memory::maps::Attributes;
use crate::process::Process;
use crate::sys::{self, READ_WRITE, page_ceil};
use object::LittleEndian as Le;
use object::elf::FileHeader64;

const CALLS: [(&[u8], i64); 5] = [
    (b"clock_gettime", libc::SYS_clock_gettime),
    (b"clock_getres", libc::SYS_clock_getres),
    (b"gettimeofday", libc::SYS_gettimeofday),
    (b"time", libc::SYS_time),
    (b"getcpu", libc::SYS_getcpu),
];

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
        for function in module.functions() {
            let name = function.name().strip_prefix(b"__vdso_").unwrap_or(function.name());
            // `mov eax, NUMBER; syscall; ret`. Any other function says that it is not there.
            let number = CALLS.iter().find(|call| call.0 == name).map(|call| call.1 as u32);
            let code = match number {
                Some(number) => [&[0xb8][..], &number.to_le_bytes(), &[0x0f, 0x05, 0xc3]].concat(),
                None => vec![0x48, 0xc7, 0xc0, -libc::ENOSYS as u8, 0xff, 0xff, 0xff, 0xc3],
            };
            memory.write(function.address, &code).ok();
        }
        // SAFETY: these are the pages that were mapped above.
        unsafe { sys::syscall(libc::SYS_mprotect, [start, size, protection as u64]) };
    }
    crate::lock(&process.maps)
        .insert(start..start + size, Attributes { from_file: true, ..Attributes::private(protection) });
    start
}
