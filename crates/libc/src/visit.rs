//! One pass over a call's parameters, before the call or after it.

use crate::Function;
use crate::formats::{self, Class};
use crate::parameter::{Len, Parameter};
use std::borrow::Cow;
use std::ops::Range;

/// The program that makes a call.
pub trait Caller {
    /// Counts only integers and pointers.
    fn argument(&self, index: usize) -> u64;

    /// Fills in the values of the arguments after the first `fixed`, from the `...` or the `va_list`, and says how many
    /// it could. Only an integer's or a pointer's is of use.
    fn variadic(&self, fixed: usize, classes: &[Class], values: &mut [u64]) -> usize;

    /// Memory that the function itself is about to read. It may fail, or crash as the function would.
    fn read(&self, address: u64, into: &mut [u8]) -> bool;

    /// The same for the number of bytes before a terminator, up to `limit`.
    fn text_length(&self, address: u64, limit: u64) -> Option<u64>;

    /// The same for those bytes.
    fn text(&self, address: u64) -> Option<Cow<'_, [u8]>>;

    /// Whether [`read`](Self::read) is safe here. It never crashes.
    fn can_read(&self, _address: u64) -> bool {
        true
    }

    /// Whether a function that stops early in a string is held to all of it.
    fn wants_whole_strings(&self) -> bool {
        false
    }

    /// Whether the variadic arguments are not the call's own, but in a `va_list`.
    fn takes_list(&self) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// The bytes must be there for the library to use, though this call may not touch them.
    Keep,
    /// They are a stream or a lock, and the library orders the threads that use it.
    Share,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Effect {
    pub access: Access,
    pub start: u64,
    /// As the program gave it, which may be past all reason.
    pub size: u64,
    /// The argument that points there, if one does.
    pub argument: Option<usize>,
}

impl Effect {
    #[inline]
    pub fn range(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.size)
    }
}

/// A source and a destination that share bytes, where that is forbidden.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overlap {
    pub destination: u64,
    pub source: u64,
    pub length: u64,
}

pub trait Listener {
    /// Its size is never 0.
    fn effect(&mut self, effect: Effect);

    fn overlap(&mut self, _overlap: Overlap) {}
}

impl<F: FnMut(Effect)> Listener for F {
    fn effect(&mut self, effect: Effect) {
        self(effect);
    }
}

/// What a function's description noted before the call, for after it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Saved(pub(crate) [u64; 2]);

pub struct Visit<'a> {
    pub(crate) function: &'a Function,
    pub(crate) caller: &'a dyn Caller,
    pub(crate) listener: &'a mut dyn Listener,
    /// `None` before the call.
    pub(crate) result: Option<u64>,
    pub(crate) saved: Saved,
    /// The argument that is being described, and its value.
    pub(crate) pointer: Option<(usize, u64)>,
}

impl<'a> Visit<'a> {
    pub(crate) fn new(
        function: &'a Function,
        caller: &'a dyn Caller,
        listener: &'a mut dyn Listener,
        result: Option<u64>,
        saved: Saved,
    ) -> Self {
        Self { function, caller, listener, result, saved, pointer: None }
    }

    pub(crate) fn parameters(&mut self, parameters: &[Parameter]) {
        let is_before = self.result.is_none();
        for (index, parameter) in parameters.iter().enumerate() {
            let pointer = self.caller.argument(index);
            self.pointer = Some((index, pointer));
            match *parameter {
                Parameter::Room { buffer, wanted } if is_before => {
                    let start = self.argument(buffer);
                    self.pointer = Some((buffer.into(), start));
                    let wanted = self.size(start, wanted).filter(|&wanted| wanted > pointer);
                    self.write(start, wanted.unwrap_or(0));
                }
                _ if pointer == 0 => {}
                Parameter::Reads(len) => self.sized(Access::Read, pointer, len),
                Parameter::Writes(len) => self.sized(Access::Write, pointer, len),
                Parameter::Keeps(len) => self.sized(Access::Keep, pointer, len),
                Parameter::Handle(size) if is_before => self.effect(Access::Share, pointer, size.into()),
                Parameter::Format(style) => _ = formats::visit(self, style, index),
                Parameter::Walk(walk, after) if is_before || after => walk(self, pointer),
                _ => {}
            }
        }
    }

    pub(crate) fn own_storage(&mut self, result: u64, len: Len) {
        self.pointer = None;
        if result != 0 {
            self.write(result, self.size(result, len).unwrap_or(0));
        }
    }

    fn sized(&mut self, access: Access, pointer: u64, len: Len) {
        if len.is_known_after() == self.result.is_some() {
            self.effect(access, pointer, self.size(pointer, len).unwrap_or(0));
        }
    }

    fn size(&self, pointer: u64, len: Len) -> Option<u64> {
        let limit_of = |limit: Option<u8>| limit.map_or(u64::MAX, |limit| self.argument(limit));
        match len {
            Len::Bytes(size) => Some(size.into()),
            Len::Counted { count, unit } => Some(self.argument(count).saturating_mul(unit.into())),
            Len::Int(count) => u64::try_from(self.argument(count) as i32).ok(),
            Len::Product(count, size) => Some(self.argument(count).saturating_mul(self.argument(size))),
            Len::Text { unit, limit } => self.text_size(pointer, unit, limit_of(limit)),
            Len::Path => self.caller.can_read(pointer).then(|| self.text_size(pointer, 1, u64::MAX))?,
            Len::Integer { unit, .. } | Len::Float { unit } if self.caller.wants_whole_strings() => {
                self.text_size(pointer, unit, u64::MAX)
            }
            Len::Integer { unit, base } => {
                self.number_size(pointer, unit, Some(base.map_or(10, |at| self.argument(at) as u32)))
            }
            Len::Float { unit } => self.number_size(pointer, unit, None),
            Len::Result { unit, ends, limit } => {
                Some((self.count()? + u64::from(ends)).min(limit_of(limit)) * u64::from(unit))
            }
            Len::Items(size) => Some(self.count()?.saturating_mul(self.argument(size))),
            Len::TextIfPointer { unit } => (self.result? != 0).then(|| self.text_size(pointer, unit, u64::MAX))?,
            Len::TextIfZero(limit) => {
                (self.count()? == 0).then(|| self.text_size(pointer, 1, (self.argument(limit) as u32).into()))?
            }
            Len::BytesIfZero(size) => (self.count()? == 0).then_some(size.into()),
        }
    }

    pub(crate) fn argument(&self, index: u8) -> u64 {
        self.caller.argument(index.into())
    }

    /// The result as a count, unless it is a failure. Only its low half is used, since it may be an `int`.
    pub(crate) fn count(&self) -> Option<u64> {
        u64::try_from(self.result? as i32).ok()
    }

    /// An unsigned number of up to eight bytes.
    pub(crate) fn load(&self, address: u64, size: u8) -> Option<u64> {
        let mut bytes = [0; 8];
        (address != 0 && self.caller.read(address, &mut bytes[..size.into()])).then(|| u64::from_le_bytes(bytes))
    }

    /// The characters from `start` on, for as long as they can be read.
    pub(crate) fn characters(&self, start: u64, unit: u8) -> impl Iterator<Item = u32> {
        (start..u64::MAX).step_by(unit.into()).map_while(move |address| Some(self.load(address, unit)? as u32))
    }

    /// With the terminator, unless `limit` characters come before it.
    pub(crate) fn text_size(&self, start: u64, unit: u8, limit: u64) -> Option<u64> {
        let length = match unit {
            _ if start == 0 => return None,
            1 => self.caller.text_length(start, limit)?,
            _ => self.characters(start, unit).take(limit as usize).take_while(|&it| it != 0).count() as u64,
        };
        Some(limit.min(length + 1) * u64::from(unit))
    }

    /// A rare form, such as `inf`, is taken to end early, which misses a little and never blames too much.
    fn number_size(&self, start: u64, unit: u8, base: Option<u32>) -> Option<u64> {
        let mut radix = base.filter(|&base| base != 0).unwrap_or(10);
        (2..=36).contains(&radix).then_some(())?;
        let (mut size, mut digits, mut previous, mut marks) = (0, 0, ' ', ['.', 'e'].as_slice());
        for character in self.characters(start, unit) {
            size += u64::from(unit);
            let character = char::from_u32(character).unwrap_or('?').to_ascii_lowercase();
            let follows_zero = digits == 1 && previous == '0';
            match character {
                ' ' | '\t'..='\r' if previous == ' ' => continue,
                '+' | '-' if previous == ' ' || base.is_none() && previous == 'e' => {}
                'x' if follows_zero && matches!(base, Some(0 | 16)) => radix = 16,
                _ if character.is_digit(if follows_zero && base == Some(0) { 8 } else { radix }) => {
                    radix = if follows_zero && base == Some(0) { 8 } else { radix };
                    digits += 1;
                }
                _ => match marks.iter().position(|&mark| mark == character && (digits > 0 || mark == '.')) {
                    Some(at) if base.is_none() => marks = &marks[at + 1..],
                    _ => break,
                },
            }
            previous = character;
        }
        Some(size)
    }

    pub(crate) fn effect(&mut self, access: Access, start: u64, size: u64) {
        if start != 0 && size != 0 {
            let argument = self.pointer.filter(|pointer| pointer.1 == start).map(|pointer| pointer.0);
            self.listener.effect(Effect { access, start, size, argument });
        }
    }

    pub(crate) fn read(&mut self, start: u64, size: u64) {
        self.effect(Access::Read, start, size);
    }

    pub(crate) fn write(&mut self, start: u64, size: u64) {
        self.effect(Access::Write, start, size);
    }

    pub(crate) fn read_text(&mut self, start: u64, unit: u8, limit: u64) {
        self.read(start, self.text_size(start, unit, limit).unwrap_or(0));
    }
}
