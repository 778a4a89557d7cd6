//! Reads the formats of `printf` and `scanf`.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

/// What is left of a format.
pub struct Format<'a>(pub &'a [u8]);

impl Format<'_> {
    /// Moves past the next `%`.
    #[inline]
    pub fn find_conversion(&mut self) -> Option<()> {
        self.0 = &self.0[self.0.iter().position(|&byte| byte == b'%')? + 1..];
        Some(())
    }

    #[inline]
    pub fn take_if(&mut self, is_wanted: impl Fn(u8) -> bool) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| is_wanted(**first))?;
        self.0 = rest;
        Some(first)
    }

    #[inline]
    pub fn skip(&mut self, wanted: u8) -> bool {
        self.take_if(|byte| byte == wanted).is_some()
    }

    #[inline]
    pub fn number(&mut self) -> Option<u64> {
        let digits = core::iter::from_fn(|| self.take_if(|byte| byte.is_ascii_digit()));
        digits.map(|digit| u64::from(digit - b'0')).reduce(|all, digit| all.saturating_mul(10).saturating_add(digit))
    }

    /// The argument that `N$` names, from 0.
    #[inline]
    pub fn position(&mut self) -> Option<usize> {
        let mut ahead = Self(self.0);
        let number = ahead.number().filter(|_| ahead.skip(b'$'))?.checked_sub(1)?;
        *self = ahead;
        Some(number as usize)
    }

    /// The size of the integer that the length modifier stands for; 16 for those that make a `long double`.
    #[inline]
    pub fn length(&mut self) -> u64 {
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
pub enum Stored {
    Bytes(u64),
    /// With its terminator.
    String,
    WideString,
}

/// What the first `assigned` conversions of a `scanf` format store, and through which of the arguments after it. It ends
/// at a conversion that it does not know.
pub fn stores(format: &[u8], mut assigned: u64) -> impl Iterator<Item = (usize, Stored)> {
    let (mut format, mut unnumbered) = (Format(format), 0..);
    core::iter::from_fn(move || {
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
}
