//! One pass over a call's parameters, before the call or after it.
//!
//! A structure is described once, by a function that says what is read, what may be written and what was written.
//! Each pass listens to its own part.

use std::ops::Range;

use linux_raw_sys::errno::EINTR;

use crate::param::{Field, Filled, Param, Reads};
use crate::{Access, Args, Effect, Memory, Name, is_error};

/// Reads never cross a multiple of this, so that one unmapped page cannot hide the bytes before it.
const CHUNK: u64 = 256;
/// How far behind a pointer an unknown call is watched for writes.
const GUESS_WINDOW: u64 = 4096;

/// What [`Syscall::after`](crate::Syscall::after) needs to know of the time before the call.
#[derive(Clone, Debug, Default)]
pub struct Saved {
    /// Lengths that the kernel overwrites, by address. Most calls have at most one, which needs no allocation.
    length: Option<(u64, u32)>,
    more_lengths: Vec<(u64, u32)>,
    snapshots: Vec<(u64, Vec<u8>)>,
}

pub(crate) enum Event {
    Wrote(Range<u64>),
    Opened(i32),
}

pub(crate) enum Phase<'a> {
    Before(&'a mut Saved, &'a mut dyn FnMut(Effect)),
    After(i64, &'a Saved, &'a mut dyn FnMut(Event)),
}

pub(crate) struct Visit<'a> {
    pub args: &'a Args,
    /// What effects are reported under; a walk may set the index.
    pub name: Name,
    pub memory: &'a dyn Memory,
    phase: Phase<'a>,
}

/// The address `offset` bytes into a structure. One that wraps becomes one that cannot be read.
pub(crate) fn at(address: u64, offset: u64) -> u64 {
    address.saturating_add(offset)
}

impl dyn Memory + '_ {
    fn bytes<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (address.checked_add(N as u64).is_some() && self.read(address, &mut bytes)).then_some(bytes)
    }

    pub(crate) fn u8(&self, address: u64) -> Option<u64> {
        self.bytes(address).map(u8::from_le_bytes).map(u64::from)
    }

    pub(crate) fn u16(&self, address: u64) -> Option<u64> {
        self.bytes(address).map(u16::from_le_bytes).map(u64::from)
    }

    pub(crate) fn u32(&self, address: u64) -> Option<u64> {
        self.bytes(address).map(u32::from_le_bytes).map(u64::from)
    }

    pub(crate) fn u64(&self, address: u64) -> Option<u64> {
        self.bytes(address).map(u64::from_le_bytes)
    }

    /// Hands `take` the readable bytes from `address` on, up to `limit`, for as long as it returns true.
    pub(crate) fn scan(&self, address: u64, limit: u64, mut take: impl FnMut(&[u8]) -> bool) {
        let mut buffer = [0; CHUNK as usize];
        let (mut next, end) = (address, at(address, limit));
        while next < end {
            let chunk = &mut buffer[..(CHUNK - next % CHUNK).min(end - next) as usize];
            if !self.read(next, chunk) || !take(chunk) {
                return;
            }
            next += chunk.len() as u64;
        }
    }

    /// The length of a string with its NUL, or with the first byte that cannot be read, but at most `limit`.
    pub(crate) fn string_size(&self, address: u64, limit: u64) -> u64 {
        let mut len = 0;
        self.scan(address, limit, |chunk| {
            let nul = chunk.iter().position(|&byte| byte == 0);
            len += nul.unwrap_or(chunk.len()) as u64;
            nul.is_none()
        });
        limit.min(len + 1)
    }

    fn snapshot(&self, address: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.scan(address, GUESS_WINDOW, |chunk| {
            bytes.extend_from_slice(chunk);
            true
        });
        bytes
    }
}

impl<'a> Visit<'a> {
    pub fn new(call: &'static str, args: &'a Args, phase: Phase<'a>, memory: &'a dyn Memory) -> Self {
        Self { args, name: Name::new(call, ""), memory, phase }
    }

    pub fn param(&mut self, param: &Param, address: u64) {
        if param.may_be_null && address == 0 {
            return;
        }
        self.name = Name::new(self.name.call, param.label);
        match param.reads {
            Reads::Walk(walk) => walk(self, address),
            Reads::Nothing => {}
            _ if !self.is_before() => {}
            Reads::Bytes(len) => self.read("", address, len.of(self.args)),
            Reads::Carried(len) => self.carry("", address, len.of(self.args)),
            Reads::String(limit) => self.string("", address, limit),
            Reads::Fields(fields) => self.fields(address, fields, u64::MAX),
        }
        if let Some((len, filled)) = param.writes {
            let len = len.of(self.args);
            self.may_write("", address, len);
            let written = match (filled, self.success()) {
                (Filled::Whole | Filled::EvenIfInterrupted, Some(_)) | (Filled::IfPositive, Some(1..)) => len,
                (Filled::ByResult, Some(result)) => result,
                (Filled::Items(size), Some(result)) => result.saturating_mul(size.into()),
                (Filled::IfInterrupted | Filled::EvenIfInterrupted, None) if self.failed_with(EINTR) => len,
                _ => 0,
            };
            self.wrote(address, written.min(len));
        }
    }

    pub fn is_before(&self) -> bool {
        matches!(self.phase, Phase::Before(..))
    }

    /// The result, if the call is over and went well.
    pub fn success(&self) -> Option<u64> {
        match self.phase {
            Phase::After(result, ..) if !is_error(result) => Some(result as u64),
            _ => None,
        }
    }

    pub fn failed_with(&self, errno: u32) -> bool {
        matches!(self.phase, Phase::After(result, ..) if result == -i64::from(errno))
    }

    fn effect(&mut self, access: Access, part: &'static str, address: u64, len: u64) {
        // A range cannot hold the last address, `(void *)-1`. The one before it is as far out of reach.
        let range = address.min(u64::MAX - u64::from(len > 0))..at(address, len);
        if let Phase::Before(_, effect) = &mut self.phase
            && !range.is_empty()
        {
            effect(Effect { access, range, name: Name { part, ..self.name } });
        }
    }

    pub fn read(&mut self, part: &'static str, address: u64, len: u64) {
        self.effect(Access::Read, part, address, len);
    }

    pub fn carry(&mut self, part: &'static str, address: u64, len: u64) {
        self.effect(Access::Carry, part, address, len);
    }

    pub fn may_write(&mut self, part: &'static str, address: u64, len: u64) {
        self.effect(Access::MayWrite, part, address, len);
    }

    pub fn string(&mut self, part: &'static str, address: u64, limit: u64) {
        if self.is_before() {
            self.read(part, address, self.memory.string_size(address, limit));
        }
    }

    /// Reads those of `fields` that lie within `len` bytes.
    pub fn fields(&mut self, address: u64, fields: &[Field], len: u64) {
        for &Field(part, offset, size) in fields.iter().filter(|Field(_, offset, size)| offset + size <= len) {
            self.read(part, at(address, offset), size);
        }
    }

    pub fn wrote(&mut self, address: u64, len: u64) {
        let range = address..at(address, len);
        if let Phase::After(.., event) = &mut self.phase
            && !range.is_empty()
        {
            event(Event::Wrote(range));
        }
    }

    /// A range that success fills.
    pub fn output(&mut self, part: &'static str, address: u64, len: u64) {
        self.may_write(part, address, len);
        if self.success().is_some() {
            self.wrote(address, len);
        }
    }

    /// Success stored a new descriptor at `address`.
    pub fn opened(&mut self, address: u64) {
        if let Phase::After(result, _, event) = &mut self.phase
            && !is_error(*result)
            && let Some(fd) = self.memory.u32(address)
        {
            event(Event::Opened(fd as i32));
        }
    }

    /// The `int` that was at `address` before the call, or 0 if it was negative or could not be read.
    pub fn earlier_length(&mut self, address: u64) -> u64 {
        match &mut self.phase {
            Phase::Before(saved, _) => {
                let length = crate::param::count(self.memory.u32(address).unwrap_or(0));
                saved.more_lengths.extend(saved.length.replace((address, length as u32)));
                length
            }
            Phase::After(_, saved, _) => {
                let found = saved.length.iter().chain(&saved.more_lengths).find(|(place, _)| *place == address);
                found.map_or(0, |&(_, length)| length.into())
            }
        }
    }

    /// For a call that the table does not know: if `address` is a pointer, everything from there to the last byte
    /// that changed counts as written.
    pub fn guess(&mut self, address: u64) {
        match &mut self.phase {
            Phase::Before(saved, _) => saved.snapshots.push((address, self.memory.snapshot(address))),
            Phase::After(_, saved, _) => {
                let Some((_, old)) = saved.snapshots.iter().find(|(place, _)| *place == address) else { return };
                let last = old.iter().zip(self.memory.snapshot(address)).rposition(|(&old, new)| old != new);
                // The high bytes of the last word may have been stored without changing.
                let len = last.map_or(0, |last| (last + 1).next_multiple_of(8).min(old.len()));
                self.wrote(address, len as u64);
            }
        }
    }
}
