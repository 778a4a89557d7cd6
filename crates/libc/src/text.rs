//! What each string function answers, and which bytes it needs for that. Nothing here changes memory.
//!
//! These are the hottest of the library's functions, so all of this is made to be inlined into each checker, where a
//! constant [`Operation`] leaves only its own code.

use crate::visit::{Access, Effect, Overlap};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    Copy,
    Fill,
    Length,
    /// `memchr`, and without a bound `rawmemchr`.
    FindInBytes,
    FindLastInBytes,
    FindInText,
    FindLastInText,
    CompareBytes,
    CompareText,
    CompareIgnoringCase,
    CopyText,
    Append,
    FindText,
    SpanInside,
    SpanOutside,
    FindAny,
}

/// It takes a limit as its last ordinary argument.
pub const BOUNDED: u8 = 1;
pub const WIDE: u8 = 2;
/// It answers with the end of what it wrote or searched, not with its start or a null pointer.
pub const GIVES_END: u8 = 4;
pub const MAY_OVERLAP: u8 = 8;
/// A last argument gives the size of the destination.
pub const FORTIFIED: u8 = 16;
/// A last argument names the locale.
pub const IN_LOCALE: u8 = 32;
/// The library makes it of other string functions, or of plain loops, so it reads nothing that it should not.
pub const COMPOSED: u8 = 64;

/// What a string function does: its job, and those of the flags above that apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    pub job: Job,
    pub flags: u8,
}

impl Operation {
    #[inline(always)]
    pub const fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub const fn argument_count(self) -> usize {
        let ordinary = if matches!(self.job, Job::Length) { 1 } else { 2 };
        ordinary + self.has(BOUNDED) as usize + self.has(FORTIFIED | IN_LOCALE) as usize
    }

    /// A call with these first arguments. Letters are compared as in ASCII.
    #[inline(always)]
    pub fn request(self, [first, second, third]: [u64; 3]) -> Request {
        let limit = match self.job {
            _ if !self.has(BOUNDED) => u64::MAX,
            Job::Length => second,
            _ => third,
        };
        let (width, gives_end, may_overlap) =
            (if self.has(WIDE) { 4 } else { 1 }, self.has(GIVES_END), self.has(MAY_OVERLAP));
        Request { job: self.job, first, second, limit, width, gives_end, may_overlap, lower_case: 0 }
    }
}

/// The program's memory, in which a bad address faults. Places are given as offsets in bytes.
pub trait Memory: Copy {
    /// One character of one or four bytes.
    fn unit(self, address: u64, width: u64) -> u32;
    /// The first `byte` among the first `limit`.
    fn find(self, address: u64, byte: u8, limit: u64) -> Option<u64>;
    /// The last `byte` among `length`.
    fn find_last(self, address: u64, byte: u8, length: u64) -> Option<u64>;
    /// The first byte that is `byte` or 0.
    fn find_or_end(self, address: u64, byte: u8) -> u64;
    /// The first place at which one string holds another.
    fn find_text(self, address: u64, text: u64) -> Option<u64>;
    /// How many of a string's first bytes are in the string `set`, or are not if `inverted`.
    fn span(self, address: u64, set: u64, inverted: bool) -> u64;
    /// The first byte that differs, or that is 0 if `ends_at_zero`; else `limit`.
    fn mismatch(self, a: u64, b: u64, limit: u64, ends_at_zero: bool) -> u64;

    /// The first wide character that is one of these, among the first `limit`.
    #[inline(always)]
    fn find_wide(self, address: u64, sought: [u32; 2], limit: u64) -> Option<u64> {
        find_wide(self, address, sought, limit)
    }
}

/// [`Memory::find_wide`], a character at a time.
#[inline(always)]
pub fn find_wide(view: impl Memory, address: u64, sought: [u32; 2], limit: u64) -> Option<u64> {
    (0..limit).find(|index| sought.contains(&view.unit(address + 4 * index, 4))).map(|index| 4 * index)
}

/// The name by which the programmer knows a function, whether or not the compiler chose its fortified form.
pub fn plain_name(name: &str) -> &str {
    name.trim_start_matches("__").trim_end_matches("_chk")
}

#[derive(Clone, Copy)]
pub struct Request {
    pub job: Job,
    pub first: u64,
    /// A second string, or a character.
    pub second: u64,
    /// In characters.
    pub limit: u64,
    pub width: u64,
    pub gives_end: bool,
    pub may_overlap: bool,
    /// The locale's table of lower-case letters, or 0 for ASCII.
    pub lower_case: u64,
}

/// Bytes that were copied, or whose values decided the answer.
#[derive(Clone, Copy, Default)]
pub struct Examined {
    pub start: u64,
    pub size: u64,
    /// It was only asked whether each is one of these, so one defined bit can be enough.
    pub sought: Option<[u8; 2]>,
}

#[derive(Clone, Copy, Default)]
pub struct Answer {
    pub result: u64,
    pub examined: [Examined; 2],
    /// `copied` bytes of the second string go to `target`, and `cleared` bytes after them are filled.
    pub target: u64,
    pub copied: u64,
    pub cleared: u64,
}

impl Request {
    #[inline(always)]
    fn find(&self, view: impl Memory, start: u64, sought: [u32; 2], limit: u64) -> (Option<u64>, Examined) {
        let found = match (self.width, sought.map(|unit| unit as u8)) {
            (1, [one, other]) if one == other => view.find(start, one, limit),
            (1, [one, _]) => Some(view.find_or_end(start, one)),
            _ => view.find_wide(start, sought, limit),
        };
        let size = found.map_or(limit.saturating_mul(self.width), |offset| offset + self.width);
        (found, Examined { start, size, sought: (self.width == 1).then(|| sought.map(|unit| unit as u8)) })
    }

    /// In bytes.
    #[inline(always)]
    fn length(&self, view: impl Memory, start: u64, limit: u64) -> (u64, Examined) {
        let (found, examined) = self.find(view, start, [0; 2], limit);
        (found.unwrap_or(examined.size), examined)
    }

    #[inline(always)]
    fn compare(&self, view: impl Memory) -> Answer {
        let Self { job, first, second, limit, width, lower_case, .. } = *self;
        let value = |address: u64| match (view.unit(address, width), job, lower_case) {
            (unit, Job::CompareIgnoringCase, 0) => i64::from((unit as u8).to_ascii_lowercase()),
            (unit, Job::CompareIgnoringCase, table) => (view.unit(table + 4 * u64::from(unit), 4) as i32).into(),
            // It has a sign on some processors.
            (unit, ..) => libc::wchar_t::from_ne_bytes(unit.to_ne_bytes()).into(),
        };
        let is_text = job != Job::CompareBytes;
        let stops = |&index: &u64| {
            let unit = value(first + width * index);
            unit != value(second + width * index) || is_text && unit == 0
        };
        let index = if width == 1 && job != Job::CompareIgnoringCase {
            view.mismatch(first, second, limit, is_text)
        } else {
            (0..limit).find(stops).unwrap_or(limit)
        };
        let [a, b] = [first, second].map(|start| if index == limit { 0 } else { value(start + width * index) });
        let result = if width == 1 { a - b } else { a.cmp(&b) as i64 };
        let examined =
            [first, second].map(|start| Examined { start, size: limit.min(index + 1) * width, sought: None });
        Answer { result: u64::from(result as u32), examined, ..Answer::default() }
    }

    /// The answer of a copy or a fill, which needs no look at memory.
    #[inline(always)]
    pub fn plain_answer(&self) -> Answer {
        let Self { job, first, second, limit, width, gives_end, .. } = *self;
        let size = limit.saturating_mul(width);
        let (copied, cleared) = if job == Job::Copy { (size, 0) } else { (0, size) };
        let examined = [Examined { start: second, size: copied, sought: None }, Examined::default()];
        Answer {
            result: if gives_end { first.wrapping_add(size) } else { first },
            examined,
            target: first,
            copied,
            cleared,
        }
    }

    #[inline(always)]
    pub fn answer(&self, view: impl Memory) -> Answer {
        let Self { job, first, second, limit, width, gives_end, .. } = *self;
        let character = if width == 1 { (second as u8).into() } else { second as u32 };
        let from_first = |offset: Option<u64>| offset.map_or(0, |offset| first + offset);
        let exactly = |start: u64, size: u64| Examined { start, size, sought: None };
        let (result, examined) = match job {
            Job::CompareBytes | Job::CompareText | Job::CompareIgnoringCase => return self.compare(view),
            Job::Copy | Job::Fill => return self.plain_answer(),
            Job::Length => {
                let (length, examined) = self.length(view, first, limit);
                (length / width, [examined, Examined::default()])
            }
            Job::FindInBytes => {
                let (found, examined) = self.find(view, first, [character; 2], limit);
                (from_first(found), [examined, Examined::default()])
            }
            Job::FindLastInBytes => {
                let found = view.find_last(first, character as u8, limit);
                let skipped = found.unwrap_or(0);
                let examined =
                    Examined { sought: Some([character as u8; 2]), ..exactly(first + skipped, limit - skipped) };
                (from_first(found), [examined, Examined::default()])
            }
            Job::FindInText => {
                let (found, examined) = self.find(view, first, [character, 0], limit);
                let found = found.filter(|offset| gives_end || view.unit(first + offset, width) == character);
                (from_first(found), [examined, Examined::default()])
            }
            Job::FindLastInText => {
                let size = self.length(view, first, limit).1.size;
                let found = match width {
                    1 => view.find_last(first, character as u8, size),
                    _ => (0..size / 4).map(|index| 4 * index).rfind(|offset| view.unit(first + offset, 4) == character),
                };
                (from_first(found), [exactly(first, size), Examined::default()])
            }
            Job::CopyText | Job::Append => {
                let (before, old) =
                    if job == Job::Append { self.length(view, first, u64::MAX) } else { Default::default() };
                let (copied, source) = self.length(view, second, limit);
                let pads = job == Job::CopyText && limit != u64::MAX;
                let cleared = if pads { limit.saturating_mul(width) - copied } else { width };
                let result = if gives_end { first + copied } else { first };
                return Answer { result, examined: [source, old], target: first + before, copied, cleared };
            }
            Job::FindText => {
                let ((length, text), found) = (self.length(view, second, limit), view.find_text(first, second));
                let size = found.map_or_else(|| self.length(view, first, limit).1.size, |offset| offset + length);
                (from_first(found), [exactly(first, size), text])
            }
            Job::SpanInside | Job::SpanOutside | Job::FindAny => {
                let span = view.span(first, second, job != Job::SpanInside);
                let found = Some(span).filter(|span| view.unit(first + span, 1) != 0);
                let result = if job == Job::FindAny { from_first(found) } else { span };
                (result, [exactly(first, span + 1), self.length(view, second, limit).1])
            }
        };
        Answer { result, examined, ..Answer::default() }
    }

    /// What is read, and then what is written. Some may be empty.
    #[inline(always)]
    pub fn effects(&self, answer: &Answer) -> [Effect; 3] {
        let read = |Examined { start, size, .. }: Examined| {
            let argument = Some(usize::from(start == self.second && start != self.first));
            Effect { access: Access::Read, start, size, argument }
        };
        let size = answer.copied.saturating_add(answer.cleared);
        let written = Effect { access: Access::Write, start: answer.target, size, argument: Some(0) };
        [read(answer.examined[0]), read(answer.examined[1]), written]
    }

    #[inline(always)]
    pub fn overlap(&self, answer: &Answer) -> Option<Overlap> {
        let (destination, source, length) = (self.first, self.second, answer.copied.saturating_add(answer.cleared));
        let is_forbidden = match self.job {
            // Compilers turn an assignment of a structure to itself into `memcpy`.
            Job::Copy => !self.may_overlap && destination != source,
            Job::CopyText => length != 0,
            Job::Append => answer.copied != 0,
            _ => false,
        };
        let whole = (answer.target.wrapping_sub(destination)).saturating_add(length);
        let shares_bytes =
            (destination.wrapping_sub(source) < answer.examined[0].size) | (source.wrapping_sub(destination) < whole);
        (shares_bytes && is_forbidden).then_some(Overlap { destination, source, length })
    }
}
