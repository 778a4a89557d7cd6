//! The places, types and values that UBSan's checks pass.

use crate::program::{self, load};
use std::fmt;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Location {
    pub file: u64,
    pub line: u32,
    pub column: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", program::text(self.file), self.line, self.column)
    }
}

/// The address of a description: 16 bits of kind, 16 of size and sign, and the name in quotes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Type(u64);

const INTEGER: u16 = 0;
const FLOAT: u16 = 1;
const BIT_INTEGER: u16 = 2;

impl Type {
    fn kind(self) -> u16 {
        load(self.0)
    }

    fn info(self) -> u16 {
        load(self.0 + 2)
    }

    pub fn is_integer(self) -> bool {
        matches!(self.kind(), INTEGER | BIT_INTEGER)
    }

    pub fn is_signed(self) -> bool {
        self.is_integer() && self.info() & 1 != 0
    }

    pub fn bits(self) -> u32 {
        if self.is_integer() { 1 << (self.info() >> 1).min(16) } else { self.info().into() }
    }

    /// Without the quotes, and without what a typedef stands for.
    pub fn name(self) -> String {
        let quoted = self.to_string();
        quoted.split(" (aka ").next().unwrap_or_default().trim_matches('\'').to_owned()
    }

    /// A value that does not fit in a register is passed by its address.
    fn raw(self, value: u64) -> u128 {
        if self.bits() <= 64 { value.into() } else { load(value) }
    }

    fn unused_bits(self) -> u32 {
        128 - self.bits().clamp(1, 128)
    }

    pub fn integer(self, value: u64) -> i128 {
        let raised = self.raw(value) << self.unused_bits();
        if self.is_signed() { raised as i128 >> self.unused_bits() } else { (raised >> self.unused_bits()) as i128 }
    }

    pub fn show(self, value: u64) -> String {
        match (self.kind(), self.bits()) {
            (INTEGER | BIT_INTEGER, _) if self.is_signed() => self.integer(value).to_string(),
            (INTEGER | BIT_INTEGER, _) => (self.integer(value) as u128).to_string(),
            (FLOAT, 32) => short_float(f32::from_bits(value as u32)),
            (FLOAT, 64) => short_float(f64::from_bits(value)),
            (FLOAT, 80 | 96 | 128) if self.name().contains("long double") => {
                short_float(vakt_native::long_double(load(value)))
            }
            _ => "<unknown>".to_owned(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&program::text(self.0 + 4))
    }
}

fn short_float(number: impl fmt::Display + fmt::LowerExp) -> String {
    Some(number.to_string()).filter(|plain| plain.len() <= 20).unwrap_or_else(|| format!("{number:e}")).to_lowercase()
}
