//! Vakt's own executable, as it lies in memory.

use std::ops::Range;

unsafe extern "C" {
    static __ehdr_start: libc::Elf64_Ehdr;
}

/// The first segment that is wanted, and its address.
fn segment(is_wanted: impl Fn(&libc::Elf64_Phdr) -> bool) -> Option<(&'static libc::Elf64_Phdr, u64)> {
    let base = &raw const __ehdr_start as u64;
    // SAFETY: the linker puts this symbol at the engine's own header; it and the segments stay mapped.
    let segments: &[libc::Elf64_Phdr] =
        unsafe { std::slice::from_raw_parts((base + __ehdr_start.e_phoff) as *const _, __ehdr_start.e_phnum.into()) };
    let lowest = segments.iter().find(|segment| segment.p_type == libc::PT_LOAD)?.p_vaddr;
    segments.iter().find(|segment| is_wanted(segment)).map(|segment| (segment, base + segment.p_vaddr - lowest))
}

/// The first values of the engine's thread-local variables, and the room that they all take.
pub fn thread_locals() -> (&'static [u8], u64) {
    segment(|segment| segment.p_type == libc::PT_TLS).map_or((&[], 0), |(locals, address)| {
        let end = (locals.p_vaddr + locals.p_memsz).next_multiple_of(locals.p_align.max(1));
        // SAFETY: the segment stays mapped, and nothing writes to it.
        (unsafe { std::slice::from_raw_parts(address as *const u8, locals.p_filesz as usize) }, end - locals.p_vaddr)
    })
}

/// All of its code, which includes the C library's.
pub fn code() -> Range<u64> {
    let code = segment(|segment| segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_X != 0);
    code.map_or(0..0, |(code, address)| address..address + code.p_memsz)
}
