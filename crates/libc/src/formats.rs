//! The formats of `printf` and `scanf`, and the memory that their arguments point to.

use crate::parameter::WIDE;
use crate::visit::{Overlap, Visit};
use std::borrow::Cow;
pub use vakt_abi::Class;

/// A format with more arguments than this is checked up to here.
const MOST_ARGUMENTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Print,
    WidePrint,
    Scan,
    WideScan,
}

/// What is left of a format.
struct Format<'a>(&'a [u8]);

impl Format<'_> {
    /// Moves past the next `%`.
    fn find_conversion(&mut self) -> Option<()> {
        self.0 = &self.0[self.0.iter().position(|&byte| byte == b'%')? + 1..];
        Some(())
    }

    fn take_if(&mut self, is_wanted: impl Fn(u8) -> bool) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| is_wanted(**first))?;
        self.0 = rest;
        Some(first)
    }

    fn skip(&mut self, wanted: u8) -> bool {
        self.take_if(|byte| byte == wanted).is_some()
    }

    fn number(&mut self) -> Option<u64> {
        let digits = std::iter::from_fn(|| self.take_if(|byte| byte.is_ascii_digit()));
        digits.map(|digit| u64::from(digit - b'0')).reduce(|all, digit| all.saturating_mul(10).saturating_add(digit))
    }

    /// The argument that `N$` names, from 0.
    fn position(&mut self) -> Option<usize> {
        let mut ahead = Self(self.0);
        let number = ahead.number().filter(|_| ahead.skip(b'$'))?.checked_sub(1)?;
        *self = ahead;
        Some(number as usize)
    }

    /// The size of the integer that the length modifier stands for; 16 for those that make a `long double`.
    fn length(&mut self) -> u64 {
        match self.take_if(|byte| matches!(byte, b'h' | b'l' | b'L' | b'q' | b'j' | b'z' | b'Z' | b't')) {
            None => 4,
            Some(b'h') => 2 - u64::from(self.skip(b'h')),
            Some(b'l') if self.skip(b'l') => 16,
            Some(b'L' | b'q') => 16,
            Some(_) => 8,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stored {
    Bytes(u64),
    /// With its terminator.
    String,
    WideString,
}

/// What the first `assigned` conversions of a `scanf` format store, and through which of the arguments after it. It ends
/// at a conversion that it does not know.
fn stores(format: &[u8], mut assigned: u64) -> impl Iterator<Item = (usize, Stored)> {
    let (mut format, mut unnumbered) = (Format(format), 0..);
    std::iter::from_fn(move || {
        loop {
            format.find_conversion()?;
            let position = format.position();
            let mut is_discarded = false;
            while let Some(flag) = format.take_if(|byte| matches!(byte, b'*' | b'\'' | b'I')) {
                is_discarded |= flag == b'*';
            }
            let (width, allocates) = (format.number(), format.skip(b'm'));
            let (length, conversion) = (format.length(), format.take_if(|_| true)?);
            if conversion == b'[' {
                _ = (format.skip(b'^'), format.skip(b']'));
                while format.take_if(|_| true)? != b']' {}
            }
            if is_discarded || conversion == b'%' {
                continue;
            }
            // A `%n` is not counted, so whether one after the last assignment was reached is not known.
            assigned = assigned.checked_sub(1)? + u64::from(conversion == b'n');
            let is_wide = length > 4 || matches!(conversion, b'C' | b'S');
            let stored = match conversion {
                _ if allocates => Stored::Bytes(8),
                b'p' => Stored::Bytes(8),
                b'b' | b'd' | b'i' | b'n' | b'o' | b'u' | b'x' | b'X' => Stored::Bytes(length.min(8)),
                // Before C99, `%as` allocated a string.
                b'a' if matches!(format.0.first(), Some(b's' | b'S' | b'[')) => return None,
                b'a' | b'A' | b'e'..=b'g' | b'E'..=b'G' => Stored::Bytes(length.min(10)),
                b'c' | b'C' => Stored::Bytes(width.unwrap_or(1).saturating_mul(if is_wide { 4 } else { 1 })),
                b's' | b'S' | b'[' if is_wide => Stored::WideString,
                b's' | b'[' => Stored::String,
                _ => return None,
            };
            return Some((position.or_else(|| unnumbered.next())?, stored));
        }
    })
}

/// One conversion of a `printf` format. Arguments are counted from the one after the format.
struct Printed {
    /// The arguments that hold the width and the precision.
    stars: [Option<usize>; 2],
    precision: Option<u64>,
    length: u64,
    letter: u8,
    argument: usize,
    class: Class,
}

/// The conversions that take an argument, up to one that is not known.
fn prints(format: &[u8]) -> impl Iterator<Item = Printed> {
    let (mut format, mut unnumbered) = (Format(format), 0..);
    std::iter::from_fn(move || {
        loop {
            format.find_conversion()?;
            let position = format.position();
            while format.take_if(|byte| matches!(byte, b'-' | b'+' | b' ' | b'#' | b'0' | b'\'' | b'I')).is_some() {}
            let mut amount = |format: &mut Format| match format.skip(b'*') {
                true => (format.position().or_else(|| unnumbered.next()), None),
                false => (None, format.number().or(Some(0))),
            };
            let (width_star, _) = amount(&mut format);
            let (precision_star, precision) = if format.skip(b'.') { amount(&mut format) } else { (None, None) };
            let (length, letter) = (format.length(), format.take_if(|_| true)?);
            let class = match letter {
                b'%' | b'm' => continue,
                b'a' | b'A' | b'e'..=b'g' | b'E'..=b'G' if length == 16 => Class::LongDouble,
                b'a' | b'A' | b'e'..=b'g' | b'E'..=b'G' => Class::Double,
                _ if b"bBcCdiouxXpsSn".contains(&letter) => Class::Integer,
                _ => return None,
            };
            let argument = position.or_else(|| unnumbered.next())?;
            return Some(Printed { stars: [width_star, precision_star], precision, length, letter, argument, class });
        }
    })
}

/// The values of the arguments after a format.
struct Arguments {
    classes: [Class; MOST_ARGUMENTS],
    values: [u64; MOST_ARGUMENTS],
    count: usize,
    fixed: usize,
}

impl Arguments {
    /// Where an argument lies depends on the classes of all before it, so they end at one that the format skips.
    fn fetch(call: &Visit, fixed: usize, used: impl Iterator<Item = (usize, Class)>) -> Self {
        let (mut classes, mut values, mut known) = ([Class::Integer; MOST_ARGUMENTS], [0; MOST_ARGUMENTS], 0u64);
        for (index, class) in used.filter(|entry| entry.0 < MOST_ARGUMENTS) {
            (classes[index], known) = (class, known | 1 << index);
        }
        let count = call.caller.variadic(fixed, &classes[..known.trailing_ones() as usize], &mut values);
        Self { classes, values, count, fixed }
    }

    fn get(&self, index: usize) -> Option<u64> {
        self.values[..self.count].get(index).copied()
    }

    /// Makes this the argument that the next effects come from.
    fn follow(&self, call: &mut Visit, index: usize) -> Option<u64> {
        let pointer = self.get(index).filter(|&pointer| pointer != 0)?;
        let before = self.classes[..index].iter().filter(|&&class| class == Class::Integer).count();
        call.pointer = (!call.caller.takes_list()).then_some((self.fixed + before, pointer));
        Some(pointer)
    }
}

/// Describes the format at the argument `index`, and those after it.
pub(crate) fn visit(call: &mut Visit, style: Style, index: usize) -> Option<()> {
    let (caller, is_before) = (call.caller, call.result.is_none());
    let (start, is_print) = (caller.argument(index), matches!(style, Style::Print | Style::WidePrint));
    let unit = if matches!(style, Style::Print | Style::Scan) { 1 } else { WIDE };
    (is_before || !is_print).then_some(())?;
    let format = match unit {
        1 => caller.text(start)?,
        // Only ASCII has a meaning in a format.
        _ => Cow::from_iter(call.characters(start, unit).take_while(|&it| it != 0).map(|it| it.min(0x7f) as u8)),
    };
    if is_before {
        read_printed(call, start, (format.len() as u64 + 1) * u64::from(unit));
    }
    match call.count() {
        _ if is_print => printing(call, &format, index + 1, unit),
        Some(assigned) => scanned(call, &format, index + 1, assigned),
        None => {}
    }
    Some(())
}

fn printing(call: &mut Visit, format: &[u8], fixed: usize, unit: u8) {
    /// The most bytes that a wide character becomes.
    const LONGEST_CHARACTER: u64 = 6;
    let follows_pointer = |printed: &Printed| matches!(printed.letter, b's' | b'S' | b'n');
    if !prints(format).any(|printed| follows_pointer(&printed)) {
        return;
    }
    let used = prints(format).flat_map(|Printed { stars, argument, class, .. }| {
        stars.into_iter().flatten().map(|star| (star, Class::Integer)).chain([(argument, class)])
    });
    let arguments = Arguments::fetch(call, fixed, used);
    for Printed { stars: [_, star], precision, length, letter, argument, .. } in prints(format).filter(follows_pointer)
    {
        // The library prints "(null)" for a null pointer.
        let Some(pointer) = arguments.follow(call, argument) else { continue };
        let limit = match star.map(|star| arguments.get(star)) {
            Some(None) => continue,
            Some(Some(value)) => u64::try_from(value as i32).unwrap_or(u64::MAX),
            None => precision.unwrap_or(u64::MAX),
        };
        match letter {
            b'n' => call.write(pointer, length.min(8)),
            b's' if length <= 4 => read_printed(call, pointer, call.text_size(pointer, 1, limit).unwrap_or(0)),
            // In a narrow format, a precision counts the bytes written.
            _ => call.read_text(pointer, WIDE, if unit == 1 { limit / LONGEST_CHARACTER } else { limit }),
        }
    }
}

/// A string that is printed must not lie where the output goes, which takes at least as many bytes, or the limit.
fn read_printed(call: &mut Visit, source: u64, size: u64) {
    call.read(source, size);
    let Some(limit) = call.function.prints_into_memory() else { return };
    let is_format = source == call.caller.argument(call.function.argument_count() - 1);
    let written = limit.map_or(u64::MAX, |limit| call.caller.argument(limit)).min(if is_format { 1 } else { size });
    let destination = call.argument(0);
    if written != 0 && size > 1 && source < destination.saturating_add(written) && destination < source + size {
        call.listener.overlap(Overlap { destination, source, length: size });
    }
}

fn scanned(call: &mut Visit, format: &[u8], fixed: usize, assigned: u64) {
    let count = stores(format, assigned).map(|store| store.0 + 1).max().unwrap_or(0).min(MOST_ARGUMENTS);
    let arguments = Arguments::fetch(call, fixed, (0..count).map(|index| (index, Class::Integer)));
    for (index, stored) in stores(format, assigned) {
        let Some(pointer) = arguments.follow(call, index) else { continue };
        let size = match stored {
            Stored::Bytes(size) => Some(size),
            Stored::String => call.text_size(pointer, 1, u64::MAX),
            Stored::WideString => call.text_size(pointer, WIDE, u64::MAX),
        };
        call.write(pointer, size.unwrap_or(0));
    }
}

#[cfg(test)]
mod tests {
    use super::Stored::{Bytes, String, WideString};
    use super::*;

    #[test]
    fn conversions_store_through_their_arguments() {
        let all = |format: &str, assigned| Vec::from_iter(stores(format.as_bytes(), assigned));
        assert_eq!(all("%hhd %*s %% %lf %7c", 3), [(0, Bytes(1)), (1, Bytes(8)), (2, Bytes(7))]);
        assert_eq!(all("%[^]%d] %ls %ms", 3), [(0, String), (1, WideString), (2, Bytes(8))]);
        assert_eq!(all("%2$Lg %1$hu", 2), [(1, Bytes(10)), (0, Bytes(2))]);
        assert_eq!(all("%n%d%n %d", 1), [(0, Bytes(4)), (1, Bytes(4))]);
        assert_eq!(all("%d %y %d", 3), [(0, Bytes(4))]);
    }

    #[test]
    fn conversions_print_their_arguments() {
        let all = |format: &str| Vec::from_iter(prints(format.as_bytes()).map(|it| (it.stars, it.argument, it.class)));
        assert_eq!(
            all("%% %*.*s %m %Lf"),
            [([Some(0), Some(1)], 2, Class::Integer), ([None; 2], 3, Class::LongDouble)]
        );
        assert_eq!(all("%2$.*3$s %1$g %y %d"), [([None, Some(2)], 1, Class::Integer), ([None; 2], 0, Class::Double)]);
    }
}
