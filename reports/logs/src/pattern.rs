//! The regular expressions in which the readers write their phrases.

use regex_automata::Input;
use regex_automata::nfa::thompson::{self, pikevm};
use regex_automata::util::{captures::Captures, syntax};
use std::cell::{OnceCell, RefCell};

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

pub fn bytes() -> syntax::Config {
    syntax::Config::new().unicode(false).utf8(false)
}

pub fn any_bytes() -> thompson::Config {
    thompson::Config::new().utf8(false)
}

/// Spells out the shorthands: a space for any number of them, `{x}` and `{n}` for numbers. Inside `[]`, write a
/// space as `\x20`.
pub fn expand(pattern: &str) -> String {
    pattern.replace(' ', "(?: +)").replace("{x}", "(0x[0-9a-fA-F]+)").replace("{n}", "([0-9]+(?:,[0-9]{3})*)")
}

/// Most patterns never match in a log, so each is compiled when its captures are first wanted.
pub struct LazyPattern {
    text: &'static str,
    compiled: OnceCell<Pattern>,
}

impl LazyPattern {
    pub fn new(text: &'static str) -> Self {
        Self { text, compiled: OnceCell::new() }
    }

    pub fn captures(&self, input: Input<'_>) -> Captures {
        self.compiled.get_or_init(|| Pattern::new(self.text)).captures(input)
    }
}

/// Reads `0x1f`, `31` or `1,024`.
pub fn number(text: &str) -> Option<u64> {
    if text.starts_with("0x") { hexadecimal(text) } else { text.replace(',', "").parse().ok() }
}

pub fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}
