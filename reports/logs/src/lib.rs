//! Reads findings from other tools' logs, as people paste them.
//!
//! Pasting damages the lines of a log: it adds prefixes, joins them, and mixes them with others. The phrases survive.
//! So no reader here matches whole lines. Each tool has a table of phrases, one automaton finds them all anywhere in
//! the text, and each phrase goes to the open report that it fits best:
//!
//! bytes -> `lines` -> `clean` -> `lexer` -> `assemble` -> `sieve` -> `conclude` -> findings
//!
//! `families` lists the tables.
#![forbid(unsafe_code)]

mod android;
mod assemble;
mod clean;
mod conclude;
mod dr_memory;
mod event;
mod families;
mod glibc;
mod kernel;
mod lexer;
mod lines;
mod miri;
mod objects;
mod pattern;
mod report;
mod rule;
mod sanitizer;
mod sieve;
mod slot;
mod token;
mod ubsan_message;
mod valgrind;
mod writer;

pub use event::{Event, Notice};

use assemble::Assembler;
use lexer::Lexer;
use lines::{Lines, Piece};
use std::borrow::Cow;

/// Turns the bytes of a log into events, in bounded memory.
#[derive(Default)]
pub struct Reader {
    lines: Lines,
    parser: Parser,
}

impl Reader {
    /// Reads the next bytes. The log may be divided anywhere.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Event> {
        self.lines.feed(bytes, |piece| self.parser.read(piece));
        self.parser.assembler.take_events()
    }

    /// Call once a second on a live log. It releases reports that have no closing line and have stopped growing.
    pub fn tick(&mut self) -> Vec<Event> {
        self.parser.assembler.tick();
        self.parser.assembler.take_events()
    }

    /// Ends the log.
    pub fn finish(mut self) -> Vec<Event> {
        self.lines.finish(|piece| self.parser.read(piece));
        self.parser.assembler.finish();
        self.parser.assembler.take_events()
    }
}

thread_local! {
    /// The automaton is built as it is used, so readers share it.
    static LEXER: Lexer = Lexer::default();
}

#[derive(Default)]
struct Parser {
    assembler: Assembler,
    /// The end of a long line's last piece, which may be the start of a phrase.
    held_back: String,
    seen_long_line: bool,
    seen_junk: bool,
}

impl Parser {
    fn read(&mut self, piece: Piece<'_>) {
        // Most of a long log is plain lines, for which nothing below has any work.
        if !piece.unfinished
            && self.held_back.is_empty()
            && clean::is_plain(piece.bytes)
            && let Ok(line) = str::from_utf8(piece.bytes)
        {
            return LEXER.with(|lexer| self.assembler.read_line(line, &lexer.phrases(line)));
        }
        let text = str::from_utf8(piece.bytes).map_or_else(|_| String::from_utf8_lossy(piece.bytes), Cow::Borrowed);
        if !self.seen_junk && clean::is_junk(&text) {
            self.seen_junk = true;
            self.assembler.notify(Notice::NotText(piece.line));
        }
        if piece.unfinished && !std::mem::replace(&mut self.seen_long_line, true) {
            self.assembler.notify(Notice::LongLine(piece.line));
        }
        let mut text = clean::clean(&text);
        if !self.held_back.is_empty() {
            text = (std::mem::take(&mut self.held_back) + &text).into();
        }
        let cut = if piece.unfinished { LEXER.with(|lexer| lexer.safe_cut(&text)) } else { text.len() };
        self.held_back.push_str(&text[cut..]);
        for line in text[..cut].split('\n') {
            LEXER.with(|lexer| self.assembler.read_line(line, &lexer.phrases(line)));
        }
    }
}
