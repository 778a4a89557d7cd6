//! Makes the accessors of `vector`, `string`, `span` and `deque` tell the runtime when their element is not there.
//!
//! The libraries' own assertions will not do: they end a program that only forms `&v[v.size()]`, they give no index, and
//! some versions lack them. So the compiler is shown copies of the headers, in which each accessor begins with one more
//! statement. Types, symbols and line numbers stay as they are.

use crate::Error;
use crate::cache::Cache;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

const HELPER: (&str, &str) = ("__vakt_containers.h", include_str!("containers.h"));

/// Where libstdc++ and libc++ may define each container. A file that defines no accessor is left alone.
const HEADERS: [(&str, &str); 8] = [
    ("bits/stl_vector.h", "vector"),
    ("bits/stl_deque.h", "deque"),
    ("bits/basic_string.h", "string"),
    ("span", "span"),
    ("vector", "vector"),
    ("__vector/vector.h", "vector"),
    ("deque", "deque"),
    ("string", "string"),
];

/// Otherwise libstdc++ has a string's accessors called from its shared library. Its own assertions do the same.
const OWN_STRING_MEMBERS: &str =
    "#if _GLIBCXX_EXTERN_TEMPLATE > 0\n#undef _GLIBCXX_EXTERN_TEMPLATE\n#define _GLIBCXX_EXTERN_TEMPLATE -1\n#endif\n";

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// If the text before a parenthesis and the text after it are an accessor's, the index and when that is missing.
fn question(before: &str, parameters: &str, kind: &str) -> Option<String> {
    let before = before.trim_end();
    let is_named = |name| before.strip_suffix(name).is_some_and(|rest: &str| !rest.ends_with(is_in_name));
    match parameters.strip_prefix("size_type ") {
        // A string's closing zero may be indexed.
        Some(index) if is_named("operator[]") && index.chars().all(is_in_name) => {
            Some(format!("{index}, {index} {} this->size()", if kind == "string" { ">" } else { ">=" }))
        }
        None if parameters.is_empty() && is_named("front") => Some("0, this->empty()".into()),
        None if parameters.is_empty() && is_named("back") => Some("-1, this->empty()".into()),
        _ => None,
    }
}

/// The header with the statements added, unless it defines no accessor.
fn with_questions(text: &str, kind: &str) -> Option<String> {
    let definitions = text.match_indices('(').filter_map(|(open, _)| {
        let (parameters, rest) = text[open + 1..].split_once(')')?;
        let question = question(&text[..open], parameters, kind)?;
        let body = rest.trim_start_matches(|letter: char| is_in_name(letter) || letter.is_whitespace());
        Some((text.len() - body.strip_prefix('{')?.len(), question))
    });
    let (mut changed, mut copied) = (String::new(), 0);
    for (body, question) in definitions {
        changed += &text[copied..body];
        changed += &format!(" __vakt_ask(\"{kind}\", {question})");
        copied = body;
    }
    (copied > 0).then(|| changed + &text[copied..])
}

/// A quoted name is looked for beside the header, which the copy is not.
fn with_neighbours_found(mut text: String, folder: &Path) -> String {
    const START: &str = "include \"";
    let names = text.split(START).skip(1).filter_map(|rest| Some(rest.split_once('"')?.0.to_owned()));
    for name in Vec::from_iter(names.filter(|name| folder.join(name).is_file())) {
        text = text.replace(&format!("{START}{name}\""), &format!("{START}{}\"", folder.join(&name).display()));
    }
    text
}

/// A folder with the copies, to be searched before the compiler's own `folders`. `None` if those have no containers.
pub(crate) fn headers(cache: &Cache, folders: &[PathBuf]) -> Result<Option<PathBuf>, Error> {
    // A header of the one library must not hide the other's.
    let Some(library) = folders.iter().find(|folder| folder.join("vector").is_file()) else { return Ok(None) };
    let copies = Vec::from_iter(HEADERS.into_iter().filter_map(|(name, kind)| {
        let path = std::path::absolute(library.join(name)).ok()?;
        let text = with_questions(&std::fs::read_to_string(&path).ok()?, kind)?;
        let text = with_neighbours_found(text, path.parent()?);
        let preamble = if name == "bits/basic_string.h" { OWN_STRING_MEMBERS } else { "" };
        let path = path.to_str()?.replace('\\', "\\\\").replace('"', "\\\"");
        Some((name, format!("#include <{}>\n{preamble}#line 1 \"{path}\"\n{text}", HELPER.0)))
    }));
    let mut hasher = DefaultHasher::new();
    (HELPER, &copies).hash(&mut hasher);
    // Reports know a library's code by such a path.
    let folder = format!("include/c++/{:016x}", hasher.finish());
    for (name, text) in copies.iter().map(|(name, text)| (*name, text.as_str())).chain([HELPER]) {
        cache.file(&format!("{folder}/{name}"), text)?;
    }
    Ok(Some(cache.folder().join(folder)))
}

#[cfg(test)]
mod tests {
    use super::with_questions;

    #[test]
    fn only_definitions_of_accessors_change() {
        let others = "T &front(); void pop_back() { if (back()) {} } T &operator[](difference_type n) { }";
        assert_eq!(with_questions(others, "deque"), None);
        assert_eq!(
            with_questions("C::operator[] (size_type i) const\n{ a; } T &back() NOEXCEPT {b;}", "string").unwrap(),
            "C::operator[] (size_type i) const\n{ __vakt_ask(\"string\", i, i > this->size()) a; } \
             T &back() NOEXCEPT { __vakt_ask(\"string\", -1, this->empty())b;}"
        );
    }
}
