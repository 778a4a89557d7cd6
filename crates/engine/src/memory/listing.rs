//! The text of `/proc/self/maps` for the program.
//!
//! A program that reads all its memory must not find Vakt's there, and one that looks for a free place must not take it
//! for one. So whatever is not the program's is shown as mapped, with no name and no rights.

use super::maps::kernel_mappings;
use crate::process::Process;
use crate::{loader, lock};
use std::io::Write;
use std::ops::Range;
use vakt_pages::gaps;

const NO_RIGHTS: &[u8] = b"---p 00000000 00:00 0 ";
/// The kernel pads a line to this length before a name.
const NAME_COLUMN: usize = 73;

pub fn text_for(process: &Process) -> Option<Vec<u8>> {
    let (all, heap) = (kernel_mappings()?, lock(&process.program_break).clone());
    let (maps, mut lines) = (lock(&process.maps), Vec::<(Range<u64>, &[u8])>::new());
    for (range, rest) in &all {
        let own: Vec<_> = maps.within(range.clone()).map(|mapping| mapping.range).collect();
        let is_kernels = rest.ends_with(b"[vsyscall]") || !process.layout.has_shadow && rest.ends_with(b"[vvar]");
        let foreign = if is_kernels { Vec::new() } else { gaps(range.clone(), &own) };
        lines.extend(gaps(range.clone(), &foreign).into_iter().map(|part| (part, &rest[..])));
        lines.extend(foreign.into_iter().map(|part| (part, NO_RIGHTS)));
    }
    lines.sort_by_key(|line| line.0.start);
    let mut text = Vec::new();
    for (range, rest) in lines {
        let start = text.len();
        _ = write!(text, "{:08x}-{:08x} ", range.start, range.end);
        text.extend(rest);
        let is_heap = range.start < heap.end && heap.start < range.end;
        let name = if is_heap { Some("[heap]") } else { loader::vdso::is_in_copy(range.start).then_some("[vdso]") };
        if let Some(name) = name.filter(|_| rest.ends_with(b" 0 ")) {
            text.resize(start + NAME_COLUMN, b' ');
            text.extend(name.as_bytes());
        }
        text.push(b'\n');
    }
    Some(text)
}
