//! The caller's memory that a function of the C library has used, where that is known only once it returns.

use Buffer::*;
use std::ops::Range;
use vakt_conversions::{Stored, stores};
use vakt_engine::Memory;

const WIDE: u64 = 4;
const BROKEN_DOWN_TIME: u64 = 56;
const LONGEST_FORMAT: u64 = 1 << 16;

/// Each is at the first argument and is written, unless it says otherwise.
#[derive(Clone, Copy, PartialEq)]
pub enum Buffer {
    /// Characters of this size, as many as the result says and a terminator, but no more than this argument says.
    Printed(u64, Option<usize>),
    /// As many items as the result says, of the size that the second argument says.
    Items { writes: bool },
    /// As many items as the second argument says, of the size that the third says.
    Sorted,
    /// The string at this argument, or one of the library's own, to which the result points.
    Text(Option<usize>),
    /// The same for a `struct tm`.
    Time(Option<usize>),
    /// Eight bytes at this argument, unless it is null.
    Word(usize),
    /// What the conversions of the format at this argument have stored through those after it.
    Scanned(usize),
}

pub const BUFFERS: &[(Buffer, &[&str])] = &[
    (Printed(1, None), &["sprintf", "vsprintf", "__sprintf_chk", "__vsprintf_chk"]),
    (Printed(1, Some(1)), &["snprintf", "vsnprintf", "__snprintf_chk", "__vsnprintf_chk", "strftime"]),
    (Printed(1, Some(2)), &["wcstombs", "strxfrm"]),
    (Printed(WIDE, Some(1)), &["swprintf", "vswprintf", "wcsftime"]),
    (Printed(WIDE, Some(2)), &["mbstowcs"]),
    (Items { writes: true }, &["fread", "fread_unlocked"]),
    (Items { writes: false }, &["fwrite", "fwrite_unlocked"]),
    (Sorted, &["qsort", "qsort_r"]),
    (Text(Some(0)), &["fgets", "fgets_unlocked", "__fgets_chk", "gets", "getcwd"]),
    (Text(Some(1)), &["ctime_r", "asctime_r", "realpath"]),
    (Text(Some(2)), &["inet_ntop"]),
    (Text(None), &["ctime", "asctime"]),
    (Time(Some(1)), &["localtime_r", "gmtime_r"]),
    (Time(None), &["localtime", "gmtime"]),
    // `strtok` jumps here, with the address of its one position.
    (Word(2), &["strtok_r"]),
    (Scanned(0), &["scanf", "__isoc99_scanf", "__isoc23_scanf"]),
    (Scanned(1), &["fscanf", "__isoc99_fscanf", "__isoc23_fscanf", "sscanf", "__isoc99_sscanf", "__isoc23_sscanf"]),
];

pub struct Used {
    /// The one that points to it.
    pub argument: Option<usize>,
    pub range: Range<u64>,
}

fn string_size(memory: Memory, start: u64) -> u64 {
    memory.attempt(|view| view.find(start, 0, u64::MAX)).ok().flatten().map_or(0, |length| length + 1)
}

impl Buffer {
    pub fn writes(self) -> bool {
        self != Items { writes: false }
    }

    /// Arguments that are passed on the stack are left out.
    pub fn used(self, memory: Memory, arguments: [u64; 6], result: u64) -> Vec<Used> {
        let used = |argument: Option<usize>, start: u64, size: u64| {
            (start != 0).then(|| Used { argument, range: start..start.saturating_add(size) })
        };
        let at = |index: usize, size: u64| used(Some(index), *arguments.get(index)?, size);
        // With a null pointer for a buffer, some of these allocate one.
        let at_result = |index: Option<usize>, size| used(index.filter(|&at| arguments[at] == result), result, size);
        let [_, second, third, ..] = arguments;
        Vec::from_iter(match self {
            Printed(unit, limit) => {
                let count = u64::try_from(result as i32).map_or(0, |length| length + 1);
                at(0, unit * count.min(limit.map_or(u64::MAX, |limit| arguments[limit])))
            }
            Items { .. } => at(0, result.saturating_mul(second)),
            Sorted => at(0, if second > 1 { second.saturating_mul(third) } else { 0 }),
            Text(index) if result != 0 => at_result(index, string_size(memory, result)),
            Text(_) => None,
            Time(index) => at_result(index, BROKEN_DOWN_TIME),
            Word(index) => at(index, 8),
            Scanned(index) => {
                let format = memory.string(arguments[index], LONGEST_FORMAT).unwrap_or_default();
                let place = |(position, stored): (usize, Stored)| {
                    let index = position.checked_add(index + 1)?;
                    match stored {
                        Stored::Bytes(size) => at(index, size),
                        Stored::String => at(index, string_size(memory, *arguments.get(index)?)),
                        Stored::WideString => at(index, WIDE),
                    }
                };
                return stores(&format, u64::try_from(result as i32).unwrap_or(0)).filter_map(place).collect();
            }
        })
    }
}
