//! Call stacks as both formats spell them: `0x4005D6: parse (json.c:12)`, or `(in /lib/libc.so.6)`.

use crate::words::{file_name, percent, short_name};
use rustc_hash::FxHashMap;
use vakt_report::grouped;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame<'a> {
    pub address: &'a str,
    pub function: &'a str,
    pub object: &'a str,
    pub file: &'a str,
    pub line: u32,
}

/// Frames, innermost first, and what was measured there.
#[derive(Clone, Debug)]
pub struct Stack<'a> {
    pub frames: Vec<&'a str>,
    pub values: Vec<u64>,
}

impl<'a> Frame<'a> {
    pub fn of(label: &'a str) -> Self {
        let (address, rest) = label.split_once(": ").filter(|(head, _)| head.starts_with("0x")).unwrap_or(("", label));
        let bare = Self { address, function: rest, ..Self::default() };
        let Some(inner) = rest.strip_suffix(')') else { return bare };
        if let Some((function, object)) = inner.rsplit_once(" (in ") {
            return Self { function, object, ..bare };
        }
        let placed = || {
            let (function, place) = inner.rsplit_once(" (")?;
            let (file, line) = place.rsplit_once(':')?;
            Some(Self { function, file, line: line.parse().ok()?, ..bare })
        };
        placed().unwrap_or(bare)
    }

    /// Whether it is the inside of a standard library, which says little about whose memory this is.
    fn is_plumbing(&self) -> bool {
        const PREFIXES: &[&str] = &["std::", "__", "_IO_", "alloc::", "core::", "hashbrown::", "operator new"];
        let head = self.function.trim_start_matches('<').split(['<', '(']).next().unwrap_or_default();
        let mut starts = [head, head.trim_end().rsplit(' ').next().unwrap_or_default()].into_iter();
        starts.any(|start| PREFIXES.iter().any(|prefix| start.starts_with(prefix)))
            || ["new_allocator.h", "alloc_traits.h", "allocator.h"].contains(&file_name(self.file))
            || file_name(self.file).starts_with("stl_")
    }

    fn brief(&self) -> String {
        let name = if self.function == "???" { self.address.to_owned() } else { short_name(self.function) };
        match (self.file, self.object) {
            ("", "") => name,
            ("", object) => format!("{name} ({})", file_name(object)),
            (file, _) => format!("{name} ({}:{})", file_name(file), self.line),
        }
    }
}

/// The innermost two frames that tell the programmer something.
pub(crate) fn place(labels: &[&str]) -> String {
    let frames = || labels.iter().map(|label| Frame::of(label));
    let mut telling: Vec<_> = frames().filter(|frame| !frame.is_plumbing()).take(2).collect();
    if telling.is_empty() {
        telling.extend(frames().take(1));
    }
    let words: Vec<_> = telling.iter().map(Frame::brief).collect();
    if words.is_empty() { "an unknown place".into() } else { words.join(", from ") }
}

/// The places with most of one value, as lines of a table.
pub(crate) fn top(stacks: &[Stack], value: usize, most: usize) -> Vec<String> {
    let mut sums = FxHashMap::<String, u64>::default();
    for stack in stacks.iter().filter(|stack| stack.values[value] > 0) {
        let sum = sums.entry(place(&stack.frames)).or_default();
        *sum = sum.saturating_add(stack.values[value]);
    }
    let whole = sums.values().fold(0_u64, |whole, &sum| whole.saturating_add(sum));
    let mut rows: Vec<_> = sums.into_iter().collect();
    rows.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
    let width = grouped(whole).len() + 2;
    let row = |(place, sum): &(String, u64)| format!("{:>width$} {:>6}  {place}", grouped(*sum), percent(*sum, whole));
    rows.iter().take(most).map(row).collect()
}
