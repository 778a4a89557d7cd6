//! Finds the part of a source line that a report should underline.
//!
//! Debug information gives one column, and compilers disagree on which token of an expression it names: gcc's C++
//! front end picks the `]` of `a[k]`, clang the `a`, and both the `=` of a store. So this lists the line's expressions
//! and picks the one that fits both the column and what happened there. When none fits, the whole statement is marked.

use std::ops::Range;
use vakt_finding::Frame;

/// What happened on a line.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Read,
    Write,
    /// A read or a write.
    Address,
    /// A call, `new` or `delete`, with the callee's name if it is known.
    Call(Option<String>),
    Test,
    Name(String),
    Operator,
    Statement,
}

/// How a variable gets its first value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Declaration {
    Bare,
    Initialized,
    Parameter,
}

/// The search for expressions is cubic at worst, and a findings file may bring a line of any length.
const MAX_TOKENS: usize = 1000;
const KEYWORDS: &[&str] = &[
    "if", "while", "for", "switch", "return", "else", "do", "case", "delete", "new", "throw", "match", "in", "unsafe",
];
const ASSIGNMENTS: &[&str] = &["=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="];
const OTHER_OPERATORS: &[&str] = &["->", "::", "++", "--", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"];
const ARITHMETIC: &[&str] = &["+", "-", "*", "/", "%", "<<", ">>"];

/// A name or a bracketed group with what is applied to it, as token positions: `*p`, `points[i].y`, `v.push_back(4)`.
#[derive(Clone, Copy)]
struct Chain {
    first: usize,
    last: usize,
    /// How many `*`, `->` and `[]` it has outside brackets.
    dereferences: usize,
    /// The position of the name of the last function that it calls.
    callee: Option<usize>,
}

impl Chain {
    fn contains(&self, token: usize) -> bool {
        (self.first..=self.last).contains(&token)
    }
}

pub struct Line<'a> {
    text: &'a str,
    tokens: Vec<Range<usize>>,
    /// The token at the frame's column.
    cursor: Option<usize>,
}

impl<'a> Line<'a> {
    pub fn new(text: &'a str, column: Option<u32>) -> Self {
        let tokens = tokenize(text);
        let byte = column.and_then(|column| column.checked_sub(1));
        let cursor = byte.and_then(|byte| tokens.iter().position(|token| token.end > byte as usize));
        Self { text, tokens, cursor }
    }

    pub fn of(frame: &'a Frame) -> Option<Self> {
        Some(Self::new(frame.source.as_deref()?, frame.column))
    }

    /// The bytes to underline.
    pub fn span(&self, target: &Target) -> Range<usize> {
        match self.find(target).or_else(|| self.statement()) {
            Some((first, last)) => self.tokens[first].start..self.tokens[last].end,
            None => 0..0,
        }
    }

    /// The text of the expression, only if one was recognised.
    pub fn expression(&self, target: &Target) -> Option<&'a str> {
        self.find(target).map(|(first, last)| self.between(first, last))
    }

    /// The pointer that an access goes through, when there is only one: `p` of `*p`, `list.head` of `list.head->next`.
    pub fn pointer(&self, target: &Target) -> Option<&'a str> {
        let chain = self.access(target).filter(|chain| chain.dereferences == 1 && chain.callee.is_none())?;
        let first = chain.first + usize::from(self.at(chain.first) == "*");
        let end = (first..=chain.last).find(|&at| matches!(self.at(at), "[" | "->" | "++" | "--"));
        self.is_name(first).then(|| self.between(first, end.map_or(chain.last, |end| end - 1)))
    }

    /// What the line's only `->` is applied to: `find(key)` of `find(key)->price`.
    pub fn before_only_arrow(&self) -> Option<&'a str> {
        let mut arrows = (0..self.tokens.len()).filter(|&at| self.at(at) == "->");
        let arrow = arrows.next().filter(|_| arrows.next().is_none())?;
        let chain = self.chains().into_iter().rfind(|chain| chain.first < arrow && chain.contains(arrow))?;
        Some(self.between(chain.first, arrow - 1))
    }

    /// What stands in the last `[]` of an access.
    pub fn subscript(&self, target: &Target) -> Option<&'a str> {
        let chain = self.access(target)?;
        let close = (chain.first..=chain.last).rfind(|&at| self.at(at) == "]")?;
        let open = (chain.first..close).find(|&at| self.at(at) == "[" && self.closing(at) == close)?;
        (open + 1 < close).then(|| self.between(open + 1, close - 1))
    }

    /// The variable that the line's only assignment sets.
    pub fn assigned(&self) -> Option<&'a str> {
        let chain = self.left_of(self.only_assignment()?)?;
        (chain.dereferences == 0).then(|| self.between(chain.first, chain.last))
    }

    pub fn declaration(&self, name: &str) -> Option<Declaration> {
        let (at, _) = self.find(&Target::Name(name.to_owned()))?;
        let encloses = |open: usize| self.at(open) == "(" && self.closing(open) > at;
        let is_parameter = (1..at).any(|open| encloses(open) && self.is_name(open - 1));
        let mut next = at + 1;
        while self.at(next) == "[" {
            next = self.closing(next) + 1;
        }
        Some(match self.at(next) {
            _ if is_parameter => Declaration::Parameter,
            ";" | "," => Declaration::Bare,
            ")" => Declaration::Parameter,
            _ => Declaration::Initialized,
        })
    }

    /// The condition of a loop that begins on this line.
    pub fn loop_condition(&self) -> Option<&'a str> {
        let keyword = (0..self.tokens.len()).find(|&at| matches!(self.at(at), "for" | "while"))?;
        self.condition(keyword).map(|(first, last)| self.between(first, last))
    }

    pub fn words(&self) -> Vec<&'a str> {
        (0..self.tokens.len()).map(|at| self.at(at)).collect()
    }

    /// The line without indentation or comment.
    pub fn code(&self) -> &'a str {
        self.tokens.len().checked_sub(1).map_or("", |last| self.between(0, last))
    }

    fn find(&self, target: &Target) -> Option<(usize, usize)> {
        match target {
            Target::Read | Target::Write | Target::Address => {
                self.access(target).map(|chain| (chain.first, chain.last))
            }
            Target::Call(callee) => self.call(callee.as_deref()),
            Target::Test => self.test(),
            Target::Name(name) => {
                self.nearest((0..self.tokens.len()).filter(|&at| self.at(at) == name).map(|at| (at, at)))
            }
            Target::Operator => self.operation(),
            Target::Statement => None,
        }
    }

    fn access(&self, target: &Target) -> Option<Chain> {
        let mut through_pointers = self.chains();
        through_pointers.retain(|chain| chain.dereferences > 0 && !self.is_declared(chain));
        if let Some(cursor) = self.cursor {
            if ASSIGNMENTS.contains(&self.at(cursor)) {
                if *target == Target::Write || self.at(cursor) != "=" {
                    return self.left_of(cursor);
                }
                through_pointers.retain(|chain| chain.first > cursor);
                if through_pointers.is_empty() && *target == Target::Address {
                    return self.left_of(cursor);
                }
            }
            if let Some(chain) = through_pointers.iter().rfind(|chain| chain.contains(cursor)) {
                return Some(*chain);
            }
        }
        match (target, self.only_assignment(), &through_pointers[..]) {
            (Target::Write, Some(assignment), _) => self.left_of(assignment),
            (_, _, [only]) => Some(*only),
            _ => None,
        }
    }

    fn call(&self, callee: Option<&str>) -> Option<(usize, usize)> {
        let name = callee.map(|name| name.rsplit("::").next().unwrap_or(name));
        if let Some(keyword) = name.and_then(|name| name.strip_prefix("operator ")) {
            let keyword = keyword.trim_end_matches("[]");
            let uses = (0..self.tokens.len()).filter(|&at| self.at(at) == keyword);
            return self.nearest(uses.map(|at| (at, self.operand_end(at))));
        }
        let mut calls = self.chains();
        calls.retain(|chain| chain.callee.is_some() && !self.is_cast(chain.first));
        let named = calls.iter().filter(|chain| chain.callee.map(|at| self.at(at)) == name);
        self.nearest(named.map(|chain| (chain.first, chain.last))).or_else(|| {
            let chain = match (self.cursor, &calls[..]) {
                (Some(cursor), _) => calls.iter().rfind(|chain| chain.contains(cursor))?,
                (None, [only]) => only,
                (None, _) => return None,
            };
            Some((chain.first, chain.last))
        })
    }

    fn test(&self) -> Option<(usize, usize)> {
        let keywords = (0..self.tokens.len()).filter(|&at| matches!(self.at(at), "if" | "while" | "for" | "switch"));
        let (first, last) = self.nearest(keywords.filter_map(|at| self.condition(at)))?;
        self.cursor.is_none_or(|cursor| cursor <= last + 1).then_some((first, last))
    }

    fn condition(&self, keyword: usize) -> Option<(usize, usize)> {
        let (mut start, mut end) = match self.at(keyword + 1) {
            "(" => (keyword + 1, self.closing(keyword + 1)),
            _ => (keyword, (keyword..self.tokens.len()).find(|&at| self.at(at) == "{")?),
        };
        if self.at(keyword) == "for" {
            let mut semicolons = (start..end).filter(|&at| self.at(at) == ";");
            (start, end) = (semicolons.next()?, semicolons.next()?);
        } else if !matches!(self.at(end), ")" | "{") {
            end += 1;
        }
        (start + 1 < end).then(|| (start + 1, end - 1))
    }

    /// The operator at the cursor with its operands, or else the expression there.
    fn operation(&self) -> Option<(usize, usize)> {
        let cursor = self.cursor?;
        let chains = self.chains();
        if !ARITHMETIC.contains(&self.at(cursor)) && !ASSIGNMENTS.contains(&self.at(cursor)) {
            return chains.iter().rfind(|chain| chain.contains(cursor)).map(|chain| (chain.first, chain.last));
        }
        let right = chains.iter().find(|chain| chain.first == cursor + 1 || chain.first == cursor);
        Some((self.left_of(cursor).map_or(cursor, |left| left.first), right.map_or(cursor, |right| right.last)))
    }

    fn statement(&self) -> Option<(usize, usize)> {
        let last = (0..self.tokens.len()).rfind(|&at| !matches!(self.at(at), ";" | "{"));
        Some((0, last.or(self.tokens.len().checked_sub(1))?))
    }

    /// The span that holds the cursor or is closest to it.
    fn nearest(&self, spans: impl Iterator<Item = (usize, usize)>) -> Option<(usize, usize)> {
        let cursor = self.cursor.unwrap_or(0);
        spans.min_by_key(|&(first, last)| first.saturating_sub(cursor).max(cursor.saturating_sub(last)))
    }

    fn only_assignment(&self) -> Option<usize> {
        let mut assignments = (0..self.tokens.len()).filter(|&at| ASSIGNMENTS.contains(&self.at(at)));
        assignments.next().filter(|_| assignments.next().is_none())
    }

    fn left_of(&self, operator: usize) -> Option<Chain> {
        self.chains().into_iter().find(|chain| chain.last + 1 == operator)
    }

    /// `double y[20]` declares; it does not index.
    fn is_declared(&self, chain: &Chain) -> bool {
        chain.first.checked_sub(1).is_some_and(|before| self.is_name(before) || self.at(before) == "new")
    }

    /// Every chain, outer ones before those inside their brackets.
    fn chains(&self) -> Vec<Chain> {
        let starts = (0..self.tokens.len()).filter(|&at| {
            let before = at.checked_sub(1).map_or("", |before| self.at(before));
            let follows_value = at > 0 && self.ends_value(at - 1);
            let opens_statement = matches!(before, "if" | "while" | "for" | "switch");
            match self.at(at) {
                "(" => !follows_value && !opens_statement,
                _ => self.is_name(at) && !matches!(before, "." | "->" | "::"),
            }
        });
        starts.map(|start| self.chain_from(start)).collect()
    }

    fn chain_from(&self, start: usize) -> Chain {
        let mut chain = Chain { first: start, last: start, dereferences: 0, callee: None };
        if self.at(start) == "(" {
            chain.last = self.closing(start);
            chain.dereferences += usize::from(self.at(start + 1) == "*");
            chain.last += usize::from(self.is_cast(start));
        }
        loop {
            let next = chain.last + 1;
            chain.dereferences += usize::from(matches!(self.at(next), "[" | "->"));
            chain.last = match self.at(next) {
                "(" => {
                    chain.callee = Some(chain.last);
                    self.closing(next)
                }
                "[" => self.closing(next),
                "." | "->" | "::" if self.is_name(next + 1) => next + 1,
                "++" | "--" => next,
                _ => break,
            };
        }
        while chain.first > 0 && self.at(chain.first - 1) == "*" && self.is_unary(chain.first - 1) {
            chain.first -= 1;
            chain.dereferences += 1;
        }
        chain
    }

    fn is_cast(&self, open: usize) -> bool {
        self.at(open) == "(" && self.is_name(self.closing(open) + 1)
    }

    fn is_unary(&self, star: usize) -> bool {
        match (0..star).rfind(|&at| self.at(at) != "*") {
            Some(before) if self.at(before) == ")" => self.closes_condition(before),
            Some(before) => !self.ends_value(before),
            None => true,
        }
    }

    fn closes_condition(&self, close: usize) -> bool {
        (0..close).any(|at| matches!(self.at(at), "if" | "while" | "for") && self.closing(at + 1) == close)
    }

    fn ends_value(&self, at: usize) -> bool {
        self.is_name(at) || matches!(self.at(at), ")" | "]")
    }

    /// The last token of what follows `new` or `delete`.
    fn operand_end(&self, keyword: usize) -> usize {
        let mut last = keyword;
        loop {
            last = match self.at(last + 1) {
                "" | ";" | "," | ")" | "}" | ":" => return last,
                "(" | "[" | "{" => self.closing(last + 1),
                _ => last + 1,
            };
        }
    }

    /// The bracket that closes the one at `open`, or the line's last token.
    fn closing(&self, open: usize) -> usize {
        let mut depth = 0;
        let closes = |&at: &usize| {
            depth += match self.at(at) {
                "(" | "[" | "{" => 1,
                ")" | "]" | "}" => -1,
                _ => 0,
            };
            depth <= 0
        };
        (open..self.tokens.len()).find(closes).unwrap_or(self.tokens.len() - 1)
    }

    /// An identifier or a number.
    fn is_name(&self, at: usize) -> bool {
        self.at(at).starts_with(is_word_character) && !KEYWORDS.contains(&self.at(at))
    }

    fn at(&self, token: usize) -> &'a str {
        self.tokens.get(token).map_or("", |token| &self.text[token.clone()])
    }

    fn between(&self, first: usize, last: usize) -> &'a str {
        &self.text[self.tokens[first].start..self.tokens[last].end]
    }
}

fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn tokenize(text: &str) -> Vec<Range<usize>> {
    let mut tokens = Vec::new();
    let mut at = 0;
    while let Some(first) = text[at..].chars().next()
        && tokens.len() < MAX_TOKENS
    {
        let rest = &text[at..];
        if rest.starts_with("//") {
            break;
        }
        let comment = rest.strip_prefix("/*").map(|inside| inside.find("*/").map_or(rest.len(), |end| end + 4));
        let length = comment.unwrap_or_else(|| match first {
            '"' | '\'' => quoted_length(rest, first).unwrap_or(1),
            _ if is_word_character(first) => rest.find(|c| !is_word_character(c)).unwrap_or(rest.len()),
            _ => {
                let operator =
                    ASSIGNMENTS.iter().chain(OTHER_OPERATORS).filter(|operator| rest.starts_with(**operator));
                operator.map(|operator| operator.len()).max().unwrap_or(first.len_utf8())
            }
        });
        if comment.is_none() && !first.is_whitespace() {
            tokens.push(at..at + length);
        }
        at += length;
    }
    tokens
}

fn quoted_length(text: &str, quote: char) -> Option<usize> {
    let mut escaped = false;
    let closes = |&(_, c): &(usize, char)| {
        let closes = c == quote && !escaped;
        escaped = c == '\\' && !escaped;
        closes
    };
    // A Rust lifetime opens no literal.
    let limit = if quote == '"' { usize::MAX } else { 5 };
    text.char_indices().skip(1).take(limit).find(closes).map(|(at, _)| at + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `@` stands before the token that the compiler's column names.
    fn marked(line: &str, target: Target) -> String {
        let text = line.replace('@', "");
        let column = line.find('@').map(|at| at as u32 + 1);
        text[Line::new(&text, column).span(&target)].to_owned()
    }

    #[test]
    fn every_compilers_column_gives_the_same_expression() {
        let call = |name: &str| Target::Call(Some(name.to_owned()));
        for (line, target, expected) in [
            ("return @a[k];", Target::Read, "a[k]"),
            ("return a@[k];", Target::Read, "a[k]"),
            ("return a[k@];", Target::Read, "a[k]"),
            ("return a[k]; // b[1]", Target::Read, "a[k]"),
            ("x = a[@b[i]] + 1;", Target::Read, "b[i]"),
            ("x = a[b[i]@] + 1;", Target::Read, "a[b[i]]"),
            ("x = a[i] + b[i];", Target::Read, "x = a[i] + b[i]"),
            ("q[0] @= *p;", Target::Read, "*p"),
            ("p->age @= 20;", Target::Address, "p->age"),
            ("int y[2] = {p->x};", Target::Read, "p->x"),
            ("points[count].y @= q[1];", Target::Write, "points[count].y"),
            ("if (n) *p++ @= 7;", Target::Write, "*p++"),
            ("*(int *)p = 7;", Target::Write, "*(int *)p"),
            ("a->balance @+= 5;", Target::Read, "a->balance"),
            ("Account* a = new @Account;", call("operator new"), "new Account"),
            ("f(new int[3], 2);", call("operator new[]"), "new int[3]"),
            ("delete[] @a;", call("operator delete[]"), "delete[] a"),
            ("p = (char *)malloc(strlen(\")\"));", call("malloc"), "malloc(strlen(\")\"))"),
            ("v.push_back@(4);", call("std::vector::push_back"), "v.push_back(4)"),
            ("free(a); @free(b);", call("free"), "free(b)"),
            ("if @(sum(marks, 3) > 50) {", Target::Test, "sum(marks, 3) > 50"),
            ("for (i = 0; i @< n; i++)", Target::Test, "i < n"),
            ("if total > 3 {", Target::Test, "total > 3"),
            ("int n, total;", Target::Name("total".into()), "total"),
            ("return big @+ f(1);", Target::Operator, "big + f(1)"),
        ] {
            assert_eq!(marked(line, target), expected, "{line}");
        }
    }

    #[test]
    fn only_the_start_of_an_endless_line_is_read() {
        assert_eq!(Line::new(&"(*".repeat(100_000), None).words().len(), MAX_TOKENS);
    }

    #[test]
    fn a_pointer_is_named_only_when_there_is_one() {
        let pointer = |line| Line::new(line, None).pointer(&Target::Read);
        assert_eq!(pointer("return *p;"), Some("p"));
        assert_eq!(pointer("return list.head->next;"), Some("list.head"));
        assert_eq!(pointer("return a->b->c;"), None);
    }
}
