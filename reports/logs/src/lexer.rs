//! Finds the rules' phrases in a line.

use crate::families;
use crate::pattern::{LazyPattern, any_bytes, bytes, expand};
use crate::report::Family;
use crate::rule::{Action, Rule};
use crate::token::{MAX_TAIL, Token};
use regex_automata::hybrid::dfa::DFA;
use regex_automata::hybrid::regex::{Cache, Regex};
use std::cell::RefCell;

/// A token, and the rule that it matched.
pub struct Phrase<'a> {
    pub family: Family,
    pub rule: &'static Rule,
    pub token: Token<'a>,
}

struct Entry {
    family: Family,
    rule: &'static Rule,
    pattern: LazyPattern,
}

pub struct Lexer {
    automaton: Regex,
    cache: RefCell<Cache>,
    entries: Vec<Entry>,
}

impl Default for Lexer {
    fn default() -> Self {
        let entries: Vec<_> = families::rules()
            .map(|(family, rule)| Entry { family, rule, pattern: LazyPattern::new(rule.pattern) })
            .collect();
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
    pub fn phrases<'a>(&'a self, line: &'a str) -> Vec<Phrase<'a>> {
        let mut phrases: Vec<Phrase<'a>> = Vec::new();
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
                // These details are too plain to say who is speaking.
                _ if matches!(entry.family, Family::Kernel | Family::Miri) => {}
                _ => speaker = Some(entry.family),
            }
            let mut lead_start = 0;
            if let Some(Phrase { token: last, .. }) = phrases.last_mut() {
                last.tail_end = found.start();
                lead_start = last.span.end;
            }
            let token = Token::new(&entry.pattern, line, lead_start, found.range());
            phrases.push(Phrase { family: entry.family, rule: entry.rule, token });
        }
        phrases
    }

    /// Where to cut the piece of a long line so that no phrase is parted from its tail.
    pub fn safe_cut(&self, text: &str) -> usize {
        let limit = text.floor_char_boundary(text.len().saturating_sub(MAX_TAIL));
        let phrases = self.phrases(text);
        let last = phrases.iter().map(|phrase| &phrase.token).rfind(|token| token.span.start <= limit);
        match last.filter(|token| limit - token.span.start < MAX_TAIL) {
            // The last word before a phrase may be its file's name.
            Some(token) => token.span.start - token.lead().trim_end().rsplit(' ').next().map_or(0, str::len),
            None => limit,
        }
    }
}
