//! Numbers and names as the views show them.

use std::borrow::Cow;

pub(crate) fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// The last part of a path.
pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Text for a format in which a line break would start a record.
pub(crate) fn one_line(text: &str) -> Cow<'_, str> {
    if text.contains(['\n', '\r']) { text.replace(['\n', '\r'], " ").into() } else { text.into() }
}

/// A function's name for a narrow column: a long one loses its template arguments and parameters.
pub(crate) fn short_name(name: &str) -> String {
    const ROOM: usize = 60;
    if name.len() <= ROOM {
        return name.to_owned();
    }
    let (mut short, mut depth) = (String::new(), 0_usize);
    for c in name.chars() {
        match c {
            '<' | '(' if depth > 0 || !(short.is_empty() || short.ends_with("operator")) => {
                short.extend((depth == 0).then_some(c));
                depth += 1;
            }
            '>' | ')' if depth > 0 => {
                depth -= 1;
                short.extend((depth == 0).then_some(c));
            }
            _ if depth == 0 => short.push(c),
            _ => {}
        }
    }
    vakt_explain::text::clip(&short, ROOM)
}

/// The largest first, and equals in order of their keys.
pub(crate) fn ranked<K: Ord>(sums: rustc_hash::FxHashMap<K, u64>) -> Vec<(K, u64)> {
    let mut rows = Vec::from_iter(sums);
    rows.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
    rows
}
