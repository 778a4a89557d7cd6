//! Cuts the name of a C++ or Rust function down to what a person would call it.

/// How many of Rust's `<Type as Trait>` may lie within each other.
const MAX_NESTING: usize = 16;

/// The name without its return type, template arguments and parameters.
pub fn shorten(function: &str) -> String {
    let is_bare = function.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_bare { function.to_owned() } else { shorten_within(function, 0) }
}

fn shorten_within(function: &str, depth: usize) -> String {
    let function = function.replace("(anonymous namespace)::", "");
    if function.starts_with('(') || depth > MAX_NESTING {
        return function;
    }
    let mut name = String::new();
    let mut rest = function.as_str();
    // Rust's `<Type as Trait>::method` reads best as `Type::method`.
    if rest.starts_with('<') {
        let (inside, after) = split_group(rest);
        name = shorten_within(inside.split(" as ").next().unwrap_or(inside), depth + 1);
        rest = after;
    }
    while let Some(next) = rest.chars().next() {
        if name.is_empty() || name.ends_with("::") {
            if let Some(after) = after_clang_lambda(rest) {
                name.push_str("{lambda}");
                rest = after;
                continue;
            }
            let symbol = operator_length(rest);
            name.push_str(&rest[..symbol]);
            rest = &rest[symbol..];
            if symbol > 0 {
                continue;
            }
        }
        match next {
            '<' | '[' => {
                rest = split_group(rest).1;
                if name.ends_with("::") {
                    name.truncate(name.len() - 2);
                }
            }
            '{' => {
                let (inside, after) = split_group(rest);
                name.push_str(if inside.starts_with("lambda") {
                    "{lambda}"
                } else {
                    &rest[..rest.len() - after.len()]
                });
                rest = after;
            }
            // Parameters end the name, unless a local class or a lambda follows.
            '(' => match split_group(rest).1.trim_start_matches(" const") {
                after if after.starts_with("::") => rest = after,
                _ => break,
            },
            // What came before was a return type.
            ' ' if !rest.trim_start().starts_with(['[', '(', '<']) && !rest.trim().is_empty() => {
                name.clear();
                rest = &rest[1..];
            }
            ' ' => rest = &rest[1..],
            // `.cold`, `.isra.0`, `@@GLIBC_2.2.5`
            '.' | '@' if !name.is_empty() => break,
            _ => {
                name.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
    }
    if name.is_empty() { function } else { name }
}

/// Clang numbers a lambda as it does any unnamed type, `$_3`, and LLVM prints the other sort as `'lambda3'`.
fn after_clang_lambda(text: &str) -> Option<&str> {
    let after_number = |prefix| Some(text.strip_prefix(prefix)?.trim_start_matches(|c: char| c.is_ascii_digit()));
    let unnamed = after_number("$_").filter(|after| after.starts_with("::operator()"));
    unnamed.or_else(|| after_number("'lambda")?.strip_prefix('\''))
}

/// The length of a leading `operator<<`, `operator()` or `operator new[]`, whose brackets open no group.
fn operator_length(text: &str) -> usize {
    let Some(after) = text.strip_prefix("operator") else { return 0 };
    let symbol = match after.chars().next() {
        Some(c) if c.is_alphanumeric() || c == '_' => return 0,
        Some(' ') => after.find(['(', '<']).unwrap_or(after.len()),
        _ if after.starts_with("()") || after.starts_with("[]") => 2,
        _ => {
            let symbols = after.find(|c| !"<>=+-*/%^&|!~,".contains(c)).unwrap_or(after.len());
            // Template arguments may follow with no space, as in `operator+<char>`.
            let opens_arguments = after[..symbols].ends_with('<')
                && after[symbols..].starts_with(|c: char| c.is_alphanumeric() || c == '_');
            symbols - usize::from(opens_arguments && symbols > 1)
        }
    };
    "operator".len() + symbol
}

/// Splits text that begins with a bracket into what the bracket holds and what follows it.
fn split_group(text: &str) -> (&str, &str) {
    let mut depth = 0;
    for (at, c) in text.char_indices() {
        match c {
            '<' | '(' | '[' | '{' => depth += 1,
            '>' if text[..at].ends_with('-') => {}
            '>' | ')' | ']' | '}' if depth == 1 => return (&text[1..at], &text[at + 1..]),
            '>' | ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
    }
    (&text[1..], "")
}
