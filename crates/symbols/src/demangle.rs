//! Turns linker names into the names that programmers write.

use std::borrow::Cow;
use std::fmt::{self, Write};

use cpp_demangle::Symbol;

/// Back-references let a short name expand without end. One that passes this length is left as it is.
const MAX_LENGTH: usize = 1 << 16;

/// Where `cpp_demangle` writes a cast, `c++filt` and the source have a suffix.
const INTEGER_SUFFIXES: &[(&str, &str)] = &[
    ("(unsigned int)", "u"),
    ("(long)", "l"),
    ("(unsigned long)", "ul"),
    ("(long long)", "ll"),
    ("(unsigned long long)", "ull"),
];

/// `cpp_demangle` leaves a comma for an empty parameter pack.
const EMPTY_PACKS: &[(&str, &str)] = &[(", , ", ", "), (", >", ">"), (", )", ")"), ("<, ", "<")];

/// A C++ name with its parameters, or a Rust name without its hash. Any other name comes back unchanged.
pub fn demangle(name: &str) -> Cow<'_, str> {
    rust(name).or_else(|| cpp(name)).or_else(|| cpp_without_signature(name)).map_or(Cow::Borrowed(name), Cow::Owned)
}

/// Drops what optimisers append to a part or a copy of a function: `.cold`, `.isra.0`, `.llvm.123`.
pub(crate) fn without_clone_suffix(name: &str) -> &str {
    const MARKS: &[&str] = &["cold", "constprop", "isra", "llvm", "localalias", "lto_priv", "part", "__uniq"];
    let is_mark = |rest: &str| rest.split('.').next().is_some_and(|word| MARKS.contains(&word));
    name.match_indices('.').find(|&(dot, _)| dot > 0 && is_mark(&name[dot + 1..])).map_or(name, |(dot, _)| &name[..dot])
}

fn rust(name: &str) -> Option<String> {
    // The older scheme is also valid C++, and differs only by the hash at its end.
    let has_hash = || name.rfind("17h").is_some_and(|hash| name.as_bytes().get(hash + 19) == Some(&b'E'));
    if !(name.starts_with("_R") || name.starts_with("_ZN") && has_hash()) {
        return None;
    }
    let mut text = Bounded::default();
    write!(text, "{:#}", rustc_demangle::try_demangle(name).ok()?).ok()?;
    Some(text.0)
}

fn cpp(name: &str) -> Option<String> {
    if !name.starts_with("_Z") {
        return None;
    }
    let name = with_constructor_return_type(name).map_or(Cow::Borrowed(name), Cow::Owned);
    let mut text = Bounded::default();
    Symbol::new(name.as_bytes()).ok()?.structured_demangle(&mut text, &Default::default()).ok()?;
    let text = INTEGER_SUFFIXES.iter().fold(text.0, |text, (cast, suffix)| with_suffixes(&text, cast, suffix));
    Some(EMPTY_PACKS.iter().fold(text, |text, (from, to)| text.replace(from, to)))
}

/// `cpp_demangle` cannot read some expressions in a template's signature, such as that of gcc's `std::make_shared`.
fn cpp_without_signature(name: &str) -> Option<String> {
    let ends = name.match_indices('E').map(|(at, _)| at + 1).take_while(|&end| end < name.len().min(1024));
    ends.filter(|_| name.starts_with("_Z")).find_map(|end| cpp(&name[..end]).filter(|text| text.ends_with('>')))
}

/// `cpp_demangle` skips the return type of every function template, but a constructor has none and would lose its
/// first parameter. This gives it one to skip.
fn with_constructor_return_type(name: &str) -> Option<String> {
    // The search is quadratic, and nobody reads the parameters of a longer name.
    if name.len() > 1024 {
        return None;
    }
    let mut constructors = ["C1I", "C2I"].iter().flat_map(|mark| name.match_indices(mark));
    constructors.find_map(|(start, _)| {
        let ends =
            name.match_indices("EE").map(|(at, _)| at + 2).chain(name.match_indices("EEE").map(|(at, _)| at + 3));
        // The name ends where adding an empty list of parameters makes a whole symbol.
        let bare = |end: usize| {
            Symbol::new(format!("{}vv", &name[..end])).ok()?.demangle().ok().filter(|text| text.ends_with(">()"))
        };
        let (end, text) =
            ends.filter(|&end| start < end && end < name.len()).find_map(|end| Some((end, bare(end)?)))?;
        is_constructor(text.trim_end_matches("()")).then(|| format!("{}v{}", &name[..end], &name[end..]))
    })
}

/// Whether the last two parts of a name are the same but for their template arguments.
fn is_constructor(name: &str) -> bool {
    let mut depth = 0;
    let plain: String = name
        .chars()
        .filter(|&c| {
            depth += i32::from(c == '<') - i32::from(c == '>');
            depth == 0 && c != '>'
        })
        .collect();
    let mut parts = plain.rsplit("::");
    let (last, class) = (parts.next(), parts.next());
    last == class || (last, class) == (Some("basic_string"), Some("string"))
}

/// Turns `(unsigned int)4` into `4u`.
fn with_suffixes(text: &str, cast: &str, suffix: &str) -> String {
    let mut pieces = text.split(cast);
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_at(piece.find(|c: char| !c.is_ascii_digit() && c != '-').unwrap_or(piece.len())) {
            ("", rest) => result.extend([cast, rest]),
            (number, rest) => result.extend([number, suffix, rest]),
        }
    }
    result
}

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_LENGTH {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}
