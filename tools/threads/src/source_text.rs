//! What the text of a store or a load says about whether it is atomic.
//!
//! The compiler gives a line and a column. Whatever a macro or a built-in function does is placed at its name, and an
//! assignment at its operator. So an operator there is a plain access, a name that only the compiler or the standard may
//! define is what it says, and any other name settles nothing.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Plain,
    Atomic,
    Unclear,
}

/// What a line says of an atomic operation's memory order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Relaxed,
    PerhapsRelaxed,
    Other,
}

/// A place in the text that was compiled.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub file: &'a str,
    pub line: &'a str,
    pub line_before: &'a str,
    /// Counted in bytes from 1.
    pub column: Option<u32>,
}

const BUILT_IN: [&str; 3] = ["__atomic_", "__c11_atomic_", "__sync_"];
const STANDARD: [&str; 6] =
    ["atomic_load", "atomic_store", "atomic_flag_clear", "atomic_flag_test", "atomic_init", "atomic_exchange"];
const KEYWORDS: [&str; 10] = ["if", "while", "for", "switch", "return", "sizeof", "new", "delete", "do", "else"];
const COPYING: [&str; 7] = ["memcpy", "memmove", "memset", "strcpy", "strncpy", "strcat", "bzero"];

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn last_name(text: &str) -> &str {
    text.trim_end().rsplit(|character| !is_in_name(character)).next().unwrap_or("")
}

fn is_plain_name(name: &str) -> bool {
    name.is_empty()
        || KEYWORDS.contains(&name)
        || COPYING.contains(&name.trim_start_matches("__builtin_").trim_start_matches('_').trim_end_matches("_chk"))
}

/// Whether the text begins with a variable, its members and its elements, and then assigns to them.
fn is_assignment(text: &str) -> bool {
    let (mut depth, mut rest) = (0, text);
    while let Some(next) = rest.chars().next() {
        depth += i32::from(next == '[') - i32::from(next == ']');
        if rest.starts_with("->") {
            rest = &rest[2..];
        } else if depth > 0 || is_in_name(next) || " \t.:]".contains(next) {
            rest = &rest[next.len_utf8()..];
        } else {
            break;
        }
    }
    let after_operator =
        ["<<", ">>", "+", "-", "*", "/", "%", "&", "|", "^", ""].iter().find_map(|it| rest.strip_prefix(it));
    rest.starts_with("++")
        || rest.starts_with("--")
        || after_operator.is_some_and(|it| it.starts_with('=') && !it.starts_with("=="))
}

/// The last argument of the call whose opening parenthesis comes just before `text`, if the call ends there.
fn last_argument(text: &str) -> Option<&str> {
    let (mut depth, mut start) = (0, 0);
    for (at, character) in text.char_indices() {
        match character {
            ')' if depth == 0 => return Some(text[start..at].trim()),
            ',' if depth == 0 => start = at + 1,
            _ => depth += i32::from("([{".contains(character)) - i32::from(")]}".contains(character)),
        }
    }
    None
}

impl Text<'_> {
    fn code(&self) -> &str {
        self.line.split("//").next().unwrap_or("")
    }

    /// The names that are followed by an opening parenthesis, but for those that cannot hide an atomic.
    fn callees(&self) -> impl Iterator<Item = &str> {
        let code = self.code();
        code.match_indices('(').map(|(at, _)| last_name(&code[..at])).filter(|name| !is_plain_name(name))
    }

    fn is_atomic_name(&self, name: &str) -> bool {
        let is_redefined = || {
            let defines = |line: &str| line.contains("define") && line.split('(').next().map(last_name) == Some(name);
            self.file.lines().any(defines)
        };
        BUILT_IN.iter().any(|start| name.starts_with(start))
            || STANDARD.contains(&name.trim_end_matches("_explicit")) && !is_redefined()
    }

    fn is_under_atomic_pragma(&self) -> bool {
        [self.line, self.line_before]
            .iter()
            .any(|line| line.contains("omp atomic") && line.to_lowercase().contains("pragma"))
    }

    pub fn of_store(&self) -> Reading {
        if self.is_under_atomic_pragma() {
            return Reading::Atomic;
        }
        let split = self.column.and_then(|column| self.line.split_at_checked((column as usize).checked_sub(1)?));
        let Some((before, rest)) = split else {
            let assigns = self.callees().next().is_none() && self.code().contains(['=', '+', '-']);
            return if assigns { Reading::Plain } else { Reading::Unclear };
        };
        // g++ places a call at its parenthesis.
        let name = if rest.starts_with('(') {
            last_name(before)
        } else {
            rest.split(|it| !is_in_name(it)).next().unwrap_or("")
        };
        let is_initializer = || {
            let before =
                if rest.starts_with('(') { &before.trim_end()[..before.trim_end().len() - name.len()] } else { before };
            before.trim_end().strip_suffix(':').is_some_and(|it| it.trim().is_empty() || it.trim_end().ends_with(')'))
        };
        match () {
            _ if self.is_atomic_name(name) => Reading::Atomic,
            _ if is_plain_name(name) || is_assignment(rest) || is_initializer() => Reading::Plain,
            _ => Reading::Unclear,
        }
    }

    /// `operation` is part of the name of the function or method, as `store` is of `atomic_store_explicit`.
    pub fn order_of(&self, operation: &str) -> Order {
        const RELAXED: [&str; 5] =
            ["memory_order_relaxed", "memory_order::relaxed", "__ATOMIC_RELAXED", "Ordering::Relaxed", "Relaxed"];
        let code = self.code();
        let calls = code.match_indices('(').map(|(at, _)| (last_name(&code[..at]), last_argument(&code[at + 1..])));
        let orders = Vec::from_iter(calls.filter(|call| call.0.contains(operation)).map(|(name, last)| match last {
            Some("0") if BUILT_IN.iter().any(|start| name.starts_with(start)) => Order::Relaxed,
            Some(last) if RELAXED.contains(&last.trim_start_matches("std::")) => Order::Relaxed,
            _ if last.unwrap_or(code).to_lowercase().contains("relaxed") => Order::PerhapsRelaxed,
            _ => Order::Other,
        }));
        match () {
            _ if orders.iter().all(|&order| order == Order::Other) => Order::Other,
            _ if orders.len() == 1 && self.callees().all(|name| name.contains(operation)) => orders[0],
            _ => Order::PerhapsRelaxed,
        }
    }

    /// A load is often folded into what uses it, so only its line counts. It is plain if that names the variable and
    /// calls nothing.
    pub fn of_load(&self, variable: Option<&str>) -> Reading {
        let names_variable = self.code().split(|it| !is_in_name(it)).any(|name| Some(name) == variable);
        match () {
            _ if self.is_under_atomic_pragma() || self.callees().any(|name| self.is_atomic_name(name)) => {
                Reading::Atomic
            }
            _ if names_variable && self.callees().next().is_none() => Reading::Plain,
            _ => Reading::Unclear,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Reading::*;
    use super::*;

    /// `@` marks the column.
    fn with_text(marked: &str, judge: impl Fn(Text) -> Reading) -> Reading {
        let file = marked.replace('@', "");
        let mut lines = file.lines().rev();
        let column = marked.lines().last().and_then(|line| line.find('@')).map(|at| at as u32 + 1);
        judge(Text { file: &file, line: lines.next().unwrap(), line_before: lines.next().unwrap_or(""), column })
    }

    #[test]
    fn a_store_is_judged_by_what_stands_at_its_column() {
        let cases = [
            ("result @= atomic_offset();", Plain),
            ("slots[atomic_fetch_add(&next, 1)] @= 7;", Plain),
            ("@node->links[at + 1].next <<= 1;", Plain),
            ("count@++;", Plain),
            ("Point() : @x(0) {}", Plain),
            ("@memcpy(to, from, 4);", Plain),
            ("flag = 1;", Plain),
            ("@__atomic_store_n(&flag, 1, __ATOMIC_RELEASE);", Atomic),
            ("__atomic_store_n @(&flag, 1, 3);", Atomic),
            ("@atomic_store_explicit(&flag, 1, memory_order_release);", Atomic),
            ("#pragma omp atomic write\nflag @= 1;", Atomic),
            ("#define atomic_store(p, v) (*(p) = v)\n@atomic_store(&flag, 1);", Unclear),
            ("@diatomic_set(flag, 1);", Unclear),
            ("x = 1; @SET_READY;", Unclear),
            ("if (a) @publish(ready, b == 1);", Unclear),
            ("publish(ready, 1);", Unclear),
        ];
        cases
            .into_iter()
            .for_each(|(text, reading)| assert_eq!(with_text(text, |it| it.of_store()), reading, "{text}"));
    }

    #[test]
    fn a_store_has_the_order_of_its_own_last_argument() {
        let cases = [
            ("done.store(true, std::memory_order_relaxed);", Order::Relaxed),
            ("__atomic_store_n((int *)slots[1], 1, 0);", Order::Relaxed),
            ("done.store(0);", Order::Other),
            ("head.store(head.load(memory_order_relaxed) + 1, memory_order_release);", Order::Other),
            ("head.store(head.load(memory_order_relaxed) + 1,", Order::PerhapsRelaxed),
            ("a.store(1, Relaxed); b.store(1, Release);", Order::PerhapsRelaxed),
            ("a.store(1, Relaxed); PUBLISH(b);", Order::PerhapsRelaxed),
            ("a.store(1, is_alone ? relaxed : release);", Order::PerhapsRelaxed),
        ];
        for (line, order) in cases {
            assert_eq!(Text { file: line, line, line_before: "", column: None }.order_of("store"), order, "{line}");
        }
    }

    #[test]
    fn a_load_is_plain_only_where_its_variable_stands_bare() {
        let cases = [
            ("while (@!done) {", Plain),
            ("while (@!DONE) {", Unclear),
            ("while (@!observe(done)) {", Unclear),
            ("while (@!__atomic_load_n(&done, 2)) {", Atomic),
        ];
        for (text, reading) in cases {
            assert_eq!(with_text(text, |it| it.of_load(Some("done"))), reading, "{text}");
        }
    }
}
