//! The families of `printf` and `scanf`.

use super::io::uses_stream;
use super::wide::reads_wide_string;
use super::{after_int, reads_string, reads_string_within};
use crate::checks::writes;
use crate::program::{bytes, load, string_length};
use crate::{report, shadow, sys};
use vakt_conversions::{Format, Stored, stores};

/// Formats that number more arguments than this are checked up to here.
const MOST_NUMBERED: usize = 64;

/// A `va_list`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Arguments {
    next_integer: u32,
    next_float: u32,
    on_stack: u64,
    registers: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Integer,
    Double,
    LongDouble,
}

impl Arguments {
    /// Only an integer's or a pointer's value is of use.
    fn take(&mut self, class: Class) -> u64 {
        match class {
            Class::Integer if self.next_integer < 48 => {
                self.next_integer += 8;
                return load(self.registers + u64::from(self.next_integer) - 8);
            }
            Class::Double if self.next_float < 176 => self.next_float += 16,
            Class::Double => self.on_stack += 8,
            Class::LongDouble => self.on_stack = self.on_stack.next_multiple_of(16) + 16,
            Class::Integer => {
                self.on_stack += 8;
                return load(self.on_stack - 8);
            }
        }
        0
    }
}

/// Goes through a `printf` format, up to a conversion that it does not know. `argument` gives each one's value, or
/// `None` to have it go unchecked.
fn walk_output(
    mut format: Format,
    is_wide: bool,
    mut argument: impl FnMut(Option<usize>, Class) -> Option<u64>,
) -> Option<()> {
    loop {
        format.find_conversion()?;
        let position = format.position();
        while format.take_if(|byte| matches!(byte, b'-' | b'+' | b' ' | b'#' | b'0' | b'\'' | b'I')).is_some() {}
        let mut amount = |format: &mut Format| match format.skip(b'*') {
            true => argument(format.position(), Class::Integer).and_then(|value| u64::try_from(value as i32).ok()),
            false => format.number().or(Some(0)),
        };
        amount(&mut format);
        let precision = format.skip(b'.').then(|| amount(&mut format)).flatten();
        let (length, conversion) = (format.length(), format.take_if(|_| true)?);
        let class = match conversion {
            b'%' | b'm' => continue,
            b'a' | b'A' | b'e'..=b'g' | b'E'..=b'G' if length == 16 => Class::LongDouble,
            b'a' | b'A' | b'e'..=b'g' | b'E'..=b'G' => Class::Double,
            b'b' | b'B' | b'c' | b'C' | b'd' | b'i' | b'o' | b'u' | b'x' | b'X' | b'p' | b's' | b'S' | b'n' => {
                Class::Integer
            }
            _ => return None,
        };
        match (conversion, argument(position, class), precision) {
            // The library prints "(null)".
            (_, None | Some(0), _) => {}
            (b'n', Some(count), _) => writes(count, length.min(8)),
            (b's', Some(string), None) if length <= 4 => _ = reads_string(string),
            (b's', Some(string), Some(limit)) if length <= 4 => _ = reads_string_within(string, limit),
            (b's' | b'S', Some(string), _) => {
                // In a narrow format, a precision counts the bytes written, of which a wide character makes several.
                reads_wide_string(string, precision.unwrap_or(u64::MAX) / if is_wide { 1 } else { 6 });
            }
            _ => {}
        }
    }
}

fn prints(format: u64, list: u64) {
    report::flush_postponed();
    if format != 0 {
        reads_string(format);
        reads_arguments(bytes(format), false, list);
    }
}

fn prints_wide(format: u64, list: u64) {
    report::flush_postponed();
    if format != 0 {
        // Only ASCII has a meaning in a format.
        let narrow = |at: u64| u8::try_from(load::<u32>(format + 4 * at)).unwrap_or(b'?');
        reads_arguments(&Vec::from_iter((0..reads_wide_string(format, u64::MAX)).map(narrow)), true, list);
    }
}

fn reads_arguments(text: &[u8], is_wide: bool, list: u64) {
    let mut arguments = load::<Arguments>(list);
    let mut classes = [None; MOST_NUMBERED];
    walk_output(Format(text), is_wide, |position, class| match position {
        Some(position) => {
            classes.get_mut(position)?.replace(class);
            None
        }
        None => Some(arguments.take(class)),
    });
    // Where a numbered argument lies depends on the classes of all before it.
    if classes[0].is_some() {
        walk_output(Format(text), is_wide, |position, _| {
            let mut arguments = load::<Arguments>(list);
            classes.get(..=position?)?.iter().try_fold(0, |_, class| Some(arguments.take((*class)?)))
        });
    }
}

/// An overflow is found before it happens, since it could ruin the stack that the report needs.
fn prints_into(buffer: u64, room: u64, format: u64, list: u64) {
    prints(format, list);
    if room <= 1 << 16 && shadow::is_allowed(buffer, room) {
        return;
    }
    let mut copy = load::<Arguments>(list);
    let length = sys::keeping_errno(|| next!(vsnprintf(0, 0, format, &raw mut copy as u64)));
    after_int(length, |length| writes(buffer, room.min(length + 1)));
}

/// Checks the places that the first `assigned` conversions of a `scanf` format stored to.
fn scanned(format: u64, list: Arguments, assigned: u64) {
    for (position, stored) in stores(bytes(format), assigned) {
        let mut arguments = list;
        let place = (0..=position).fold(0, |_, _| arguments.take(Class::Integer));
        let size = match stored {
            Stored::Bytes(size) => size,
            Stored::String => string_length(place) + 1,
            Stored::WideString => 4 * (next!(wcslen(place)) + 1),
        };
        writes(place, size);
    }
}

fn scans(format: u64, list: u64, real: impl FnOnce() -> u64) -> u64 {
    reads_string(format);
    let arguments = load(list);
    after_int(real(), |assigned| scanned(format, arguments, assigned))
}

/// Defines a function that takes a `va_list` and, from it, its twin that takes `...`. The register is the one that
/// follows the fixed arguments.
macro_rules! formatters {
    ($($($name:ident / $with_list:ident($($argument:ident),+) $register:ident),+ => |$list:ident, $real:ident| $body:expr;)+) => {$($(
        const _: () = {
            #[inline(always)]
            extern "C" fn checked($($argument: u64,)+ $list: u64) -> u64 {
                let $real = || next!($with_list($($argument,)+ $list));
                $body
            }
            export! {
                fn $with_list($($argument: u64,)+ $list: u64) -> u64 {
                    checked($($argument,)+ $list)
                }
            }
            export_assembly!($name, [
                "sub rsp, 216",
                ".cfi_adjust_cfa_offset 216",
                "mov [rsp + 32], rdi; mov [rsp + 40], rsi; mov [rsp + 48], rdx",
                "mov [rsp + 56], rcx; mov [rsp + 64], r8; mov [rsp + 72], r9",
                "movups [rsp + 80], xmm0; movups [rsp + 96], xmm1; movups [rsp + 112], xmm2; movups [rsp + 128], xmm3",
                "movups [rsp + 144], xmm4; movups [rsp + 160], xmm5; movups [rsp + 176], xmm6; movups [rsp + 192], xmm7",
                "mov dword ptr [rsp], {fixed_bytes}; mov dword ptr [rsp + 4], 48",
                "lea rax, [rsp + 224]; mov [rsp + 8], rax",
                "lea rax, [rsp + 32]; mov [rsp + 16], rax",
                concat!("mov ", stringify!($register), ", rsp"),
                "call {checked}",
                "add rsp, 216",
                ".cfi_adjust_cfa_offset -216",
                "ret",
            ], fixed_bytes = const 8 * [$(stringify!($argument)),+].len(), checked = sym checked);
        };
    )+)+};
}

formatters! {
    printf / vprintf(format) rsi, __printf_chk / __vprintf_chk(level, format) rdx,
    dprintf / vdprintf(file, format) rdx, __dprintf_chk / __vdprintf_chk(file, level, format) rcx,
    syslog / vsyslog(priority, format) rdx, __syslog_chk / __vsyslog_chk(priority, level, format) rcx => |list, real| {
        prints(format, list);
        real()
    };
    fprintf / vfprintf(stream, format) rdx, __fprintf_chk / __vfprintf_chk(stream, level, format) rcx => |list, real| {
        uses_stream(stream);
        prints(format, list);
        real()
    };
    asprintf / vasprintf(result, format) rdx, __asprintf_chk / __vasprintf_chk(result, level, format) rcx => |list, real| {
        prints(format, list);
        writes(result, 8);
        real()
    };
    sprintf / vsprintf(to, format) rdx, __sprintf_chk / __vsprintf_chk(to, level, size, format) r8 => |list, real| {
        prints_into(to, u64::MAX, format, list);
        real()
    };
    snprintf / vsnprintf(to, room, format) rcx,
    __snprintf_chk / __vsnprintf_chk(to, room, level, size, format) r9 => |list, real| {
        prints_into(to, room, format, list);
        real()
    };
    wprintf / vwprintf(format) rsi, __wprintf_chk / __vwprintf_chk(level, format) rdx,
    fwprintf / vfwprintf(stream, format) rdx, __fwprintf_chk / __vfwprintf_chk(stream, level, format) rcx => |list, real| {
        prints_wide(format, list);
        real()
    };
    swprintf / vswprintf(to, room, format) rcx,
    __swprintf_chk / __vswprintf_chk(to, room, level, size, format) r9 => |list, real| {
        prints_wide(format, list);
        after_int(real(), |count| writes(to, 4 * (count + 1)))
    };
    scanf / vscanf(format) rsi, __isoc99_scanf / __isoc99_vscanf(format) rsi, __isoc23_scanf / __isoc23_vscanf(format) rsi
        => |list, real| scans(format, list, real);
    fscanf / vfscanf(stream, format) rdx, __isoc99_fscanf / __isoc99_vfscanf(stream, format) rdx,
    __isoc23_fscanf / __isoc23_vfscanf(stream, format) rdx => |list, real| {
        uses_stream(stream);
        scans(format, list, real)
    };
    sscanf / vsscanf(text, format) rdx, __isoc99_sscanf / __isoc99_vsscanf(text, format) rdx,
    __isoc23_sscanf / __isoc23_vsscanf(text, format) rdx => |list, real| {
        reads_string(text);
        scans(format, list, real)
    };
}
