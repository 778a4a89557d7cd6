//! Finds the rules' phrases in a line.

use crate::rule::{self, Action, Family, Rule};
use regex_automata::hybrid::dfa::DFA;
use regex_automata::hybrid::regex::{Cache, Regex};
use regex_automata::nfa::thompson::{self, pikevm};
use regex_automata::util::{captures::Captures, syntax};
use regex_automata::{Anchored, Input};
use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use vakt_finding::Address;

/// Text after a phrase is cut to this length. Names of C++ templates run to a few thousand bytes.
const MAX_TAIL: usize = 32 << 10;
/// Text before a phrase is cut to this length.
const MAX_LEAD: usize = 1 << 10;

/// A regular expression over bytes, with captures.
pub struct Pattern {
    machine: pikevm::PikeVM,
    cache: RefCell<pikevm::Cache>,
}

impl Pattern {
    pub fn new(pattern: &str) -> Self {
        let machine = pikevm::PikeVM::builder().syntax(bytes()).thompson(any_bytes()).build(&expand(pattern));
        let machine = machine.expect("the tests compile every pattern");
        Self { cache: machine.create_cache().into(), machine }
    }

    pub fn captures(&self, input: Input<'_>) -> Captures {
        let mut captures = self.machine.create_captures();
        self.machine.search(&mut self.cache.borrow_mut(), &input, &mut captures);
        captures
    }
}

fn bytes() -> syntax::Config {
    syntax::Config::new().unicode(false).utf8(false)
}

fn any_bytes() -> thompson::Config {
    thompson::Config::new().utf8(false)
}

fn expand(pattern: &str) -> String {
    pattern.replace(' ', "(?: +)").replace("{x}", "(0x[0-9a-fA-F]+)").replace("{n}", "([0-9]+(?:,[0-9]{3})*)")
}

struct Entry {
    family: Family,
    rule: &'static Rule,
    pattern: OnceCell<Pattern>,
}

pub struct Lexer {
    automaton: Regex,
    cache: RefCell<Cache>,
    entries: Vec<Entry>,
}

impl Default for Lexer {
    fn default() -> Self {
        let entries: Vec<_> =
            rule::all().map(|(family, rule)| Entry { family, rule, pattern: OnceCell::new() }).collect();
        let patterns: Vec<_> = entries.iter().map(|entry| expand(entry.rule.pattern)).collect();
        let automaton = Regex::builder()
            .syntax(bytes())
            .thompson(any_bytes())
            .dfa(DFA::config().cache_capacity(16 << 20))
            .build_many(&patterns)
            .expect("the tests compile every pattern");
        Self { cache: automaton.create_cache().into(), automaton, entries }
    }
}

impl Lexer {
    pub fn tokens<'a>(&'a self, line: &'a str) -> Vec<Token<'a>> {
        let mut tokens: Vec<Token<'a>> = Vec::new();
        let (mut speaker, mut has_pid) = (None, false);
        for found in self.automaton.find_iter(&mut self.cache.borrow_mut(), line) {
            let entry = &self.entries[found.pattern()];
            // One tool's free text, such as a function's name, may look like another's detail.
            match entry.rule.action {
                Action::Process => (speaker, has_pid) = (None, true),
                Action::Begin | Action::BeginUnless(_) => (speaker, has_pid) = (Some(entry.family), false),
                Action::AddToAny => {}
                _ if speaker.is_some_and(|family| family != entry.family) => continue,
                _ if entry.family == Family::Kernel && has_pid => continue,
                // The kernel's details are too plain to say who is speaking.
                _ if entry.family == Family::Kernel => {}
                _ => speaker = Some(entry.family),
            }
            let mut lead_start = 0;
            if let Some(last) = tokens.last_mut() {
                last.tail_end = found.start();
                lead_start = last.span.end;
            }
            let (span, tail_end) = (found.range(), line.len());
            tokens.push(Token { entry, line, lead_start, span, tail_end, captures: OnceCell::new() });
        }
        tokens
    }

    /// Where to cut the piece of a long line so that no phrase is parted from its tail.
    pub fn safe_cut(&self, text: &str) -> usize {
        let limit = text.floor_char_boundary(text.len().saturating_sub(MAX_TAIL));
        let tokens = self.tokens(text);
        let last = tokens.iter().rfind(|token| token.span.start <= limit);
        match last.filter(|token| limit - token.span.start < MAX_TAIL) {
            // The last word before a phrase may be its file's name.
            Some(token) => token.span.start - token.lead().trim_end().rsplit(' ').next().map_or(0, str::len),
            None => limit,
        }
    }
}

/// A phrase, with the text on either side of it up to the next phrases.
pub struct Token<'a> {
    entry: &'a Entry,
    line: &'a str,
    lead_start: usize,
    span: Range<usize>,
    tail_end: usize,
    captures: OnceCell<Captures>,
}

impl<'a> Token<'a> {
    pub fn family(&self) -> Family {
        self.entry.family
    }

    pub fn rule(&self) -> &'static Rule {
        self.entry.rule
    }

    pub fn phrase(&self) -> &'a str {
        self.slice(self.span.clone())
    }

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

    pub fn small(&self, group: usize) -> Option<u32> {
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
        self.slice(start..self.tail_end.min(start + MAX_TAIL))
    }

    fn slice(&self, span: Range<usize>) -> &'a str {
        &self.line[self.line.floor_char_boundary(span.start)..self.line.floor_char_boundary(span.end)]
    }

    fn group(&self, group: usize) -> Option<Range<usize>> {
        let captures = self.captures.get_or_init(|| {
            let pattern = self.entry.pattern.get_or_init(|| Pattern::new(self.entry.rule.pattern));
            pattern.captures(Input::new(self.line).span(self.span.clone()).anchored(Anchored::Yes))
        });
        captures.get_group(group).map(|span| span.range())
    }
}

/// Reads `0x1f`, `31` or `1,024`.
pub fn number(text: &str) -> Option<u64> {
    if text.starts_with("0x") { hexadecimal(text) } else { text.replace(',', "").parse().ok() }
}

pub fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}
