//! Maps one ELF file's segments.

use super::resolve::{Image, Unrunnable};
use crate::memory::maps::Attributes;
use crate::process::Process;
use crate::sys::{self, page_ceil, page_floor, page_size};
use object::LittleEndian as Le;
use object::elf::{self, ProgramHeader64};
use std::os::fd::AsRawFd;

pub struct Mapped {
    pub bias: u64,
    pub entry: u64,
    pub end: u64,
    pub headers: u64,
    pub header_count: u64,
    pub executable_stack: bool,
}

fn protection(segment: &ProgramHeader64<Le>) -> i32 {
    let rights =
        [(elf::PF_R, libc::PROT_READ), (elf::PF_W, sys::READ_WRITE), (elf::PF_X, libc::PROT_READ | libc::PROT_EXEC)];
    rights.iter().filter(|(flag, _)| segment.p_flags.get(Le).contains(*flag)).fold(0, |all, (_, right)| all | right)
}

pub fn map(process: &Process, image: &Image) -> Result<Mapped, Unrunnable> {
    let loads = || image.of_type(elf::PT_LOAD);
    let low = page_floor(loads().map(|segment| segment.p_vaddr.get(Le)).min().unwrap_or(0));
    let high = page_ceil(loads().map(|segment| segment.p_vaddr.get(Le) + segment.p_memsz.get(Le)).max().unwrap_or(0));
    let movable = image.header.e_type.get(Le) == elf::ET_DYN;
    let alignments = loads().map(|segment| segment.p_align.get(Le)).filter(|align| movable && align.is_power_of_two());
    let align = alignments.max().unwrap_or(page_size()).clamp(page_size(), 1 << 30);
    let length = high - low + align - page_size();
    let room = sys::map_fresh((!movable).then_some(low), length, libc::PROT_NONE, 0).ok_or(Unrunnable::NoRoom)?;
    let bias = room.wrapping_sub(low).next_multiple_of(align);
    // SAFETY: the placeholder was made just now, and only to find room.
    unsafe { sys::syscall(libc::SYS_munmap, [room, length]) };
    loads().try_for_each(|segment| map_segment(process, image, segment, bias)).ok_or(Unrunnable::NoRoom)?;

    let path = image.path.canonicalize().unwrap_or_else(|_| image.path.clone());
    for segment in loads().filter(|segment| protection(segment) & libc::PROT_EXEC != 0) {
        let (start, offset) = (page_floor(segment.p_vaddr.get(Le) + bias), page_floor(segment.p_offset.get(Le)));
        process.code_was_mapped(start..start + page_ceil(segment.p_filesz.get(Le)), offset, &path, &image.file);
    }
    let table = image.header.e_phoff.get(Le);
    let holder = loads().find(|segment| table.wrapping_sub(segment.p_offset.get(Le)) < segment.p_filesz.get(Le));
    Ok(Mapped {
        bias,
        entry: image.header.e_entry.get(Le).wrapping_add(bias),
        end: high + bias,
        headers: holder.map_or(0, |segment| bias + segment.p_vaddr.get(Le) + table - segment.p_offset.get(Le)),
        header_count: image.segments.len() as u64,
        executable_stack: image.of_type(elf::PT_GNU_STACK).any(|segment| protection(segment) & libc::PROT_EXEC != 0),
    })
}

fn map_segment(process: &Process, image: &Image, segment: &ProgramHeader64<Le>, bias: u64) -> Option<()> {
    let (start, protection) = (segment.p_vaddr.get(Le) + bias, protection(segment));
    let (data_end, end) = (start + segment.p_filesz.get(Le), start + segment.p_memsz.get(Le));
    let zeros_start = if data_end == start { page_floor(start) } else { page_ceil(data_end) };
    let parts = [(page_floor(start)..zeros_start, true), (zeros_start..page_ceil(end), false)];
    for (range, from_file) in parts.into_iter().filter(|(range, _)| !range.is_empty()) {
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | if from_file { 0 } else { libc::MAP_ANONYMOUS };
        let (fd, offset) =
            if from_file { (image.file.as_raw_fd(), page_floor(segment.p_offset.get(Le))) } else { (-1, 0) };
        // SAFETY: the range lies in the room that was found for this image, and no other thread runs yet.
        if sys::is_failure(unsafe { sys::map(range.start, range.end - range.start, protection, flags, fd, offset) }) {
            return None;
        }
        crate::lock(&process.maps).insert(range, Attributes { from_file, ..Attributes::private(protection) });
    }
    if end > data_end && protection & libc::PROT_WRITE != 0 {
        process.memory().attempt(move |view| view.fill(data_end, 0, zeros_start.saturating_sub(data_end))).ok()?;
    }
    Some(())
}
