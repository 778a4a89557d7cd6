//! One match of a rule's pattern in a line.

use crate::clean::without_record_end;
use crate::pattern::{LazyPattern, hexadecimal, number};
use regex_automata::util::captures::Captures;
use regex_automata::{Anchored, Input};
use std::cell::OnceCell;
use std::ops::Range;
use vakt_finding::Address;

/// Text after a phrase is cut to this length. Names of C++ templates run to a few thousand bytes.
pub const MAX_TAIL: usize = 32 << 10;
/// Text before a phrase is cut to this length.
const MAX_LEAD: usize = 1 << 10;

/// A phrase, with the text on either side of it up to the next phrases.
pub struct Token<'a> {
    pattern: &'a LazyPattern,
    line: &'a str,
    lead_start: usize,
    pub span: Range<usize>,
    pub tail_end: usize,
    captures: OnceCell<Captures>,
}

impl<'a> Token<'a> {
    /// The lead begins at `lead_start`. The tail runs to the end of the line, until a later phrase cuts it.
    pub fn new(pattern: &'a LazyPattern, line: &'a str, lead_start: usize, span: Range<usize>) -> Self {
        Self { pattern, line, lead_start, span, tail_end: line.len(), captures: OnceCell::new() }
    }

    pub fn phrase(&self) -> &'a str {
        self.slice(self.span.clone())
    }

    /// What comes before the phrase.
    pub fn lead(&self) -> &'a str {
        self.slice(self.lead_start.max(self.span.start.saturating_sub(MAX_LEAD))..self.span.start)
    }

    /// What follows the phrase, with its spaces.
    pub fn raw_tail(&self) -> &'a str {
        self.through_tail(self.span.end)
    }

    pub fn tail(&self) -> &'a str {
        self.raw_tail().trim()
    }

    /// The phrase and its tail.
    pub fn sentence(&self) -> &'a str {
        self.through_tail(self.span.start).trim()
    }

    /// The text from the start of a capture to the end of the tail.
    pub fn from(&self, group: usize) -> &'a str {
        self.group(group).map_or("", |span| self.through_tail(span.start).trim())
    }

    /// A capture, or nothing if its part of the pattern did not match.
    pub fn text(&self, group: usize) -> &'a str {
        self.group(group).map_or("", |span| self.slice(span))
    }

    pub fn string(&self, group: usize) -> Option<String> {
        Some(self.text(group).to_owned()).filter(|text| !text.is_empty())
    }

    pub fn number(&self, group: usize) -> Option<u64> {
        number(self.text(group))
    }

    /// A capture that is a line, a column or the like.
    pub fn small_number(&self, group: usize) -> Option<u32> {
        self.number(group)?.try_into().ok()
    }

    pub fn signed(&self, group: usize) -> Option<i64> {
        self.number(group)?.try_into().ok()
    }

    /// A capture that is hexadecimal with or without `0x`.
    pub fn address(&self, group: usize) -> Option<Address> {
        hexadecimal(self.text(group)).map(Address)
    }

    fn through_tail(&self, start: usize) -> &'a str {
        without_record_end(self.slice(start..self.tail_end.min(start + MAX_TAIL)))
    }

    fn slice(&self, span: Range<usize>) -> &'a str {
        &self.line[self.line.floor_char_boundary(span.start)..self.line.floor_char_boundary(span.end)]
    }

    fn group(&self, group: usize) -> Option<Range<usize>> {
        let captures = self.captures.get_or_init(|| {
            self.pattern.captures(Input::new(self.line).span(self.span.clone()).anchored(Anchored::Yes))
        });
        captures.get_group(group).map(|span| span.range())
    }
}
