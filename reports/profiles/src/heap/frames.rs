//! Call stacks as both formats spell them: `0x4005D6: parse (json.c:12)`, or `(in /lib/libc.so.6)`.

use crate::costs::{Call, Costs, Identity, Position, UNKNOWN};
use crate::words::{file_name, percent, ranked, short_name};
use rustc_hash::FxHashMap;
use vakt_explain::text::grouped;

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
    pub(super) fn is_plumbing(&self) -> bool {
        const PREFIXES: &[&str] = &["std::", "__", "_IO_", "alloc::", "core::", "hashbrown::", "operator new"];
        let head = self.function.trim_start_matches('<').split(['<', '(']).next().unwrap_or_default();
        let mut starts = [head, head.trim_end().rsplit(' ').next().unwrap_or_default()].into_iter();
        let [function, file, module] = [self.function, self.file, self.object].map(|it| Some(it.to_owned()));
        vakt_finding::Frame { function, file, module, line: Some(self.line), ..Default::default() }.is_library()
            || starts.any(|start| PREFIXES.iter().any(|prefix| start.starts_with(prefix)))
            || ["new_allocator.h", "alloc_traits.h", "allocator.h"].contains(&file_name(self.file))
            || file_name(self.file).starts_with("stl_")
            || self.is_named_as_allocator()
    }

    /// As `xmalloc`, `g_strdup` and `pool_alloc` are.
    fn is_named_as_allocator(&self) -> bool {
        const PARTS: &[&str] = &["malloc", "calloc", "realloc", "memalign", "strdup", "strndup", "memdup"];
        let name = self.function.split(['<', '(', '.']).next().unwrap_or_default();
        let name = name.rsplit([':', ' ']).next().unwrap_or_default().to_ascii_lowercase();
        name.ends_with("alloc") || PARTS.iter().any(|part| name.contains(part))
    }

    fn name(&self) -> &'a str {
        if self.function == UNKNOWN && self.address != "0x0" { self.address } else { self.function }
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity { object: self.object.into(), file: self.file.into(), name: self.name().into() }
    }

    pub(super) fn brief(&self, with_line: bool) -> String {
        let name = short_name(self.name());
        match (self.file, self.object) {
            ("", "") => name,
            ("", object) => format!("{name} ({})", file_name(object)),
            (file, _) if with_line => format!("{name} ({}:{})", file_name(file), self.line),
            (file, _) => format!("{name} ({})", file_name(file)),
        }
    }
}

impl<'a> Stack<'a> {
    /// Up to the last one that is the program's own.
    pub(crate) fn frames_from_outside(&self) -> impl Iterator<Item = Frame<'a>> {
        let plumbing = self.frames.iter().position(|label| !Frame::of(label).is_plumbing()).unwrap_or(0);
        self.frames[plumbing..].iter().rev().map(|label| Frame::of(label))
    }
}

impl Costs {
    /// The stacks as functions and calls, with recursion marked as Callgrind does.
    pub(crate) fn from_stacks(measures: &[String], stacks: &[Stack]) -> Self {
        let mut profile = Self::new(String::new(), measures.into());
        for stack in stacks {
            let (mut caller, mut seen) = (None::<(usize, Position)>, rustc_hash::FxHashSet::default());
            for frame in stack.frames_from_outside() {
                let mut identity = frame.identity();
                if !seen.insert(identity.clone()) {
                    identity.name = format!("{}'2", identity.name).into();
                }
                let here = Position { file: identity.file.clone(), line: frame.line, ..Position::default() };
                let callee = profile.function(identity);
                if let Some((caller, at)) = caller.replace((callee, here)) {
                    let call = Call { at, callee, target: Position::default(), count: 0, costs: stack.values.clone() };
                    profile.functions[caller].calls.push(call);
                }
            }
            let unknown = || (profile.function(Frame::of(UNKNOWN).identity()), Position::default());
            let (innermost, at) = caller.unwrap_or_else(unknown);
            profile.functions[innermost].add(&at, &stack.values);
        }
        profile
    }
}

/// The innermost two frames that tell the programmer something.
pub(crate) fn place(labels: &[&str], with_lines: bool) -> String {
    let frames = || labels.iter().map(|label| Frame::of(label));
    let mut telling: Vec<_> = frames().filter(|frame| !frame.is_plumbing()).take(2).collect();
    if telling.is_empty() {
        telling.extend(frames().take(1));
    }
    let words: Vec<_> = telling.iter().map(|frame| frame.brief(with_lines)).collect();
    if words.is_empty() { "an unknown place".into() } else { words.join(", from ") }
}

/// The places with most of one value, as lines of a table.
pub(crate) fn top(stacks: &[Stack], value: usize, most: usize) -> Vec<String> {
    let mut sums = FxHashMap::<String, u64>::default();
    for stack in stacks.iter().filter(|stack| stack.values[value] > 0) {
        let sum = sums.entry(place(&stack.frames, true)).or_default();
        *sum = sum.saturating_add(stack.values[value]);
    }
    let whole = sums.values().fold(0_u64, |whole, &sum| whole.saturating_add(sum));
    let width = grouped(whole).len() + 2;
    let row = |(place, sum): &(String, u64)| format!("{:>width$} {:>6}  {place}", grouped(*sum), percent(*sum, whole));
    ranked(sums).iter().take(most).map(row).collect()
}
