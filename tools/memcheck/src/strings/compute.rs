//! What each string function answers, and which bytes it needs for that. Nothing here changes memory.

use super::table::Job;
use vakt_engine::View;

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
    /// The locale's table of lower-case letters, or 0 for ASCII.
    pub lower_case: u64,
}

/// Bytes whose values decided the answer.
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
    /// `copied` bytes of the second string go to `target`, and `cleared` zeros after them.
    pub target: u64,
    pub copied: u64,
    pub cleared: u64,
}

impl Request {
    #[inline(always)]
    fn find(&self, view: View, start: u64, sought: [u32; 2], limit: u64) -> (Option<u64>, Examined) {
        let found = match (self.width, sought.map(|unit| unit as u8)) {
            (1, [one, other]) if one == other => view.find(start, one, limit),
            (1, [one, _]) => Some(view.find_or_end(start, one)),
            _ => (0..limit).find(|index| sought.contains(&view.unit(start + 4 * index, 4))).map(|index| 4 * index),
        };
        let size = found.map_or(limit.saturating_mul(self.width), |offset| offset + self.width);
        (found, Examined { start, size, sought: (self.width == 1).then(|| sought.map(|unit| unit as u8)) })
    }

    /// In bytes.
    #[inline(always)]
    fn length(&self, view: View, start: u64, limit: u64) -> (u64, Examined) {
        let (found, examined) = self.find(view, start, [0; 2], limit);
        (found.unwrap_or(examined.size), examined)
    }

    #[inline(always)]
    fn compare(&self, view: View) -> Answer {
        let Self { job, first, second, limit, width, lower_case, .. } = *self;
        let value = |address: u64| match (view.unit(address, width), job, lower_case) {
            (unit, Job::CompareIgnoringCase, 0) => i32::from((unit as u8).to_ascii_lowercase()),
            (unit, Job::CompareIgnoringCase, table) => view.unit(table + 4 * u64::from(unit), 4) as i32,
            (unit, ..) => unit as i32,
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
        let result = if width == 1 { a - b } else { a.cmp(&b) as i32 };
        let examined =
            [first, second].map(|start| Examined { start, size: limit.min(index + 1) * width, sought: None });
        Answer { result: u64::from(result as u32), examined, ..Answer::default() }
    }

    #[inline(always)]
    pub fn answer(&self, view: View) -> Answer {
        let Self { job, first, second, limit, width, gives_end, .. } = *self;
        let character = if width == 1 { (second as u8).into() } else { second as u32 };
        let from_first = |offset: Option<u64>| offset.map_or(0, |offset| first + offset);
        let exactly = |start: u64, size: u64| Examined { start, size, sought: None };
        let (result, examined) = match job {
            Job::CompareBytes | Job::CompareText | Job::CompareIgnoringCase => return self.compare(view),
            Job::Copy | Job::Fill => unreachable!("these examine nothing"),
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
                let found = Some(span).filter(|span| view.byte(first + span) != 0);
                let result = if job == Job::FindAny { from_first(found) } else { span };
                (result, [exactly(first, span + 1), self.length(view, second, limit).1])
            }
        };
        Answer { result, examined, ..Answer::default() }
    }
}
