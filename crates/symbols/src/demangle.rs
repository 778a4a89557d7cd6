//! Turns linker names into the names that programmers write.

use std::borrow::Cow;
use std::fmt::{self, Write};

/// Back-references let a short name expand without end. One that passes this length is left as it is.
const MAX_LENGTH: usize = 1 << 16;

/// A C++ name with its parameters, or a Rust name without its hash. Any other name comes back unchanged.
pub fn demangle(name: &str) -> Cow<'_, str> {
    rust(name).or_else(|| cpp(name)).map_or(Cow::Borrowed(name), Cow::Owned)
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
    let mut text = Bounded::default();
    cpp_demangle::Symbol::new(name).ok()?.structured_demangle(&mut text, &Default::default()).ok()?;
    Some(text.0)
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
