//! Charges the costs of library code to the lines of the program that caused them.
//!
//! A list that is led by `memcpy` and `stl_vector.h` gives nothing to act on. So a line of the program's bears its own
//! instructions, the library code that was inlined into it, and its calls into libraries. What a library spends in
//! calling back, as `qsort` does, is the callback's. A call graph holds no whole stacks, so that part is taken to be
//! the same share of every call to the function.

use super::{Costs, Function, Name, Position};
use crate::words::{file_name, percent, ranked};
use rustc_hash::FxHashMap;
use vakt_explain::text::grouped;
use vakt_finding::Frame;

/// Each round follows callbacks up through at least one more call.
const MOST_ROUNDS: usize = 64;

/// Line 0 stands for library code that was inlined at an unknown line of the file.
type Line<'a> = (&'a str, u32);

/// Whether a source file in this program or library is the user's own.
pub fn is_own_file(file: &str, object: &str) -> bool {
    file != super::UNKNOWN
        && !file.is_empty()
        && Frame { file: Some(file.to_owned()), module: Some(object.to_owned()), ..Frame::default() }.is_own()
}

#[derive(Default)]
struct OwnFiles<'a>(FxHashMap<(&'a str, &'a str), bool>);

impl<'a> OwnFiles<'a> {
    fn line_of(&mut self, function: &'a Function, at: &'a Position) -> Option<Line<'a>> {
        let object = &*function.identity.object;
        let mut is_own = |file: &'a Name| *self.0.entry((file, object)).or_insert_with(|| is_own_file(file, object));
        match &at.inlined_at {
            Some((file, line)) => Some((file, *line)),
            None if is_own(&at.file) => Some((&at.file, at.line)),
            None => is_own(&function.identity.file).then_some((&function.identity.file, 0)),
        }
    }
}

/// A function's costs of one event, each with the line that bears it, if it lies on one of the program's.
struct Charges<'a> {
    instructions: Vec<(Option<Line<'a>>, f64)>,
    /// With the callee.
    calls: Vec<(Option<Line<'a>>, f64, usize)>,
}

impl Charges<'_> {
    /// The share of all that the function costs which lines at or below it bear, given that of each function.
    fn share_borne(&self, shares: &[f64]) -> f64 {
        let own = self.instructions.iter().map(|&(line, cost)| (cost, if line.is_some() { 1.0 } else { 0.0 }));
        let calls =
            self.calls.iter().map(|&(line, cost, callee)| (cost, if line.is_some() { 1.0 } else { shares[callee] }));
        let (borne, all) =
            own.chain(calls).fold((0.0, 0.0), |(borne, all), (cost, share)| (borne + cost * share, all + cost));
        if all > 0.0 { borne / all } else { 0.0 }
    }
}

impl Costs {
    /// The program's own lines, the costliest first, each with the index of the function in which it costs most.
    pub(crate) fn own_lines(&self, event: usize) -> Vec<(Line<'_>, u64, usize)> {
        let mut files = OwnFiles::default();
        let mut charges = Vec::new();
        for function in &self.functions {
            let mut line = |at| files.line_of(function, at);
            let instructions = function.lines.iter().map(|(at, costs)| (line(at), costs[event] as f64)).collect();
            let calls = function.calls.iter().map(|call| (line(&call.at), call.costs[event] as f64, call.callee));
            charges.push(Charges { instructions, calls: calls.collect() });
        }
        let mut shares = vec![0.0; charges.len()];
        for _ in 0..MOST_ROUNDS {
            let mut has_grown = false;
            for (index, function) in charges.iter().enumerate().rev() {
                let share = function.share_borne(&shares);
                has_grown |= share > std::mem::replace(&mut shares[index], share) + 1e-6;
            }
            if !has_grown {
                break;
            }
        }
        let mut by_function = FxHashMap::<_, u64>::default();
        for (index, function) in charges.iter().enumerate() {
            let calls = function.calls.iter().map(|&(line, cost, callee)| (line, cost * (1.0 - shares[callee])));
            for (line, cost) in function.instructions.iter().copied().chain(calls) {
                if let Some(line) = line {
                    let sum = by_function.entry((line, index)).or_default();
                    *sum = sum.saturating_add(cost.round() as u64);
                }
            }
        }
        let (mut sums, mut homes) = (FxHashMap::<_, u64>::default(), FxHashMap::default());
        for ((line, function), cost) in ranked(by_function).into_iter().filter(|entry| entry.1 > 0) {
            homes.entry(line).or_insert(function);
            let sum = sums.entry(line).or_default();
            *sum = sum.saturating_add(cost);
        }
        ranked(sums).into_iter().map(|(line, cost)| (line, cost, homes[&line])).collect()
    }

    /// A table of the `most` lines of the program that cost most of one event. Empty if it has no lines.
    pub fn top_own_lines(&self, event: usize, most: usize) -> Vec<String> {
        let (lines, whole) = (self.own_lines(event), self.total()[event]);
        let width = grouped(whole).len().max(self.events[event].len());
        let what = if self.has_calls() { "the library code that it runs" } else { "the library code inlined there" };
        let heading = format!("{:>width$} {:>6}  your line, with {what}", self.events[event], "share");
        let row = |&((file, line), cost, function): &(Line, u64, usize)| {
            let place = match line {
                0 => format!("somewhere in {}", self.functions[function].identity.label()),
                _ => format!("{}:{line}", file_name(file)),
            };
            format!("{:>width$} {:>6}  {place}", grouped(cost), percent(cost, whole))
        };
        (!lines.is_empty()).then_some(heading).into_iter().chain(lines.iter().take(most).map(row)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_bears_its_library_calls_but_not_their_callbacks() {
        let text = "creator: test\nevents: Ir\nob=/src/app\nfl=/src/a.c\nfn=main\n3 10\n\
            cob=/usr/lib/libc.so.6\ncfi=???\ncfn=qsort\ncalls=1 0\n4 1000\n\
            fi=/usr/include/c++/12/vector\n# inlined at /src/a.c:5\n900 50\n# inlined at\n901 7\n\
            fl=/src/a.c\nfn=compare\n9 400\n\
            ob=/usr/lib/libc.so.6\nfl=???\nfn=qsort\n0 600\ncob=/src/app\ncfi=/src/a.c\ncfn=compare\ncalls=9 9\n0 400\n";
        let lines =
            |costs: Costs| Vec::from_iter(costs.own_lines(0).into_iter().map(|((_, line), cost, _)| (line, cost)));
        let costs = Costs::read(text).unwrap();
        let mut written = Vec::new();
        costs.write_callgrind(Default::default(), &mut written).unwrap();
        assert_eq!(lines(costs), [(4, 600), (9, 400), (5, 50), (3, 10), (0, 7)]);
        assert_eq!(lines(Costs::read(str::from_utf8(&written).unwrap()).unwrap())[2], (5, 50));
    }
}
