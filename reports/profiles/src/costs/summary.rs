//! Where the costs went, function by function.

use super::{Costs, Identity, UNKNOWN, add};
use crate::words::{file_name, percent, ranked, short_name};
use rustc_hash::FxHashMap;
use vakt_explain::text::grouped;

/// One function, with all the levels of its recursion.
#[derive(Clone, Debug)]
pub struct Totals {
    pub identity: Identity,
    pub own: Vec<u64>,
    /// With what it called.
    pub inclusive: Vec<u64>,
    pub calls: u64,
}

/// Callgrind calls the second level of a recursion `name'2`.
fn first_level(name: &str) -> &str {
    let is_level = |level: &str| !level.is_empty() && level.bytes().all(|byte| byte.is_ascii_digit());
    name.rsplit_once('\'').filter(|(_, level)| is_level(level)).map_or(name, |(name, _)| name)
}

pub(crate) fn is_recursive(name: &str) -> bool {
    first_level(name) != name
}

impl Identity {
    /// `parse (json.c)`, or with the library where there is no source.
    pub fn label(&self) -> String {
        let name = match self.name.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok()) {
            Some(address) => format!("{address:#x}"),
            None => short_name(&self.name),
        };
        match [&self.file, &self.object].into_iter().find(|place| !["", UNKNOWN].contains(&&***place)) {
            Some(place) => format!("{name} ({})", file_name(place)),
            None => name,
        }
    }
}

impl Costs {
    pub fn has_calls(&self) -> bool {
        self.functions.iter().any(|function| !function.calls.is_empty())
    }

    /// The totals, and for each of [`functions`](Self::functions) the index of its own among them.
    pub fn by_function(&self) -> (Vec<Totals>, Vec<usize>) {
        let (mut totals, mut known, zeros) = (Vec::new(), FxHashMap::default(), vec![0; self.events.len()]);
        let mut index_of = |identity: &Identity| {
            *known.entry(Identity { name: first_level(&identity.name).into(), ..identity.clone() }).or_insert_with_key(
                |it| {
                    totals.push(Totals {
                        identity: it.clone(),
                        own: zeros.clone(),
                        inclusive: zeros.clone(),
                        calls: 0,
                    });
                    totals.len() - 1
                },
            )
        };
        let indexes: Vec<usize> = self.functions.iter().map(|function| index_of(&function.identity)).collect();
        for (number, (function, &index)) in self.functions.iter().zip(&indexes).enumerate() {
            // The calls of the first level hold all that the deeper ones cost.
            let is_first = function.identity.name == totals[index].identity.name;
            for (_, costs) in &function.lines {
                add(&mut totals[index].own, costs);
                add(&mut totals[index].inclusive, if is_first { costs } else { &[] });
            }
            for call in &function.calls {
                add(&mut totals[index].inclusive, if is_first && call.callee != number { &call.costs } else { &[] });
                let callee = &mut totals[indexes[call.callee]];
                callee.calls = callee.calls.saturating_add(call.count);
            }
        }
        let whole = self.total();
        for Totals { own, inclusive, .. } in &mut totals {
            (0..whole.len()).for_each(|event| inclusive[event] = inclusive[event].max(own[event]).min(whole[event]));
        }
        (totals, indexes)
    }

    /// A table of the `most` functions that cost most of one event by themselves.
    pub fn top(&self, event: usize, most: usize) -> Vec<String> {
        let (mut totals, whole, has_calls) = (self.by_function().0, self.total()[event], self.has_calls());
        totals.retain(|function| function.own[event] > 0);
        totals.sort_by(|a, b| (b.own[event], &a.identity).cmp(&(a.own[event], &b.identity)));
        let width = grouped(whole).len().max(self.events[event].len());
        let row = |own: &str, share: &str, inclusive: &str, calls: &str, name: &str| match has_calls {
            true => format!("{own:>width$} {share:>6} {inclusive:>9} {calls:>11}  {name}"),
            false => format!("{own:>width$} {share:>6}  {name}"),
        };
        let rows = totals.iter().take(most).map(|Totals { identity, own, inclusive, calls }| {
            let (share, inclusive) = (percent(own[event], whole), percent(inclusive[event], whole));
            row(&grouped(own[event]), &share, &inclusive, &grouped(*calls), &identity.label())
        });
        let heading = (whole > 0).then(|| row(&self.events[event], "own", "inclusive", "calls", "function"));
        heading.into_iter().chain(rows).collect()
    }

    /// The same for source lines.
    pub fn top_lines(&self, event: usize, most: usize) -> Vec<String> {
        let (mut sums, whole) = (FxHashMap::<_, u64>::default(), self.total()[event]);
        let lines = self.functions.iter().flat_map(|function| &function.lines);
        for (at, costs) in lines.filter(|(at, costs)| at.line != 0 && costs[event] > 0) {
            let sum = sums.entry((&*at.file, at.line)).or_default();
            *sum = sum.saturating_add(costs[event]);
        }
        let width = grouped(whole).len().max(self.events[event].len());
        let heading = (!sums.is_empty()).then(|| format!("{:>width$} {:>6}  line", self.events[event], "own"));
        let row = |((file, line), sum)| format!("{:>width$} {:>6}  {file}:{line}", grouped(sum), percent(sum, whole));
        heading.into_iter().chain(ranked(sums).into_iter().take(most).map(row)).collect()
    }

    /// The top lists of the first event, and of the misses that cost most time.
    pub fn summary(&self, most: usize) -> Vec<String> {
        let total = self.total();
        let index = |name: &str| self.events.iter().position(|event| event == name);
        let worst = |names: [&str; 2]| names.into_iter().filter_map(index).max_by_key(|&event| total[event]);
        let misses = [worst(["D1mr", "D1mw"]), worst(["Bcm", "Bim"])].into_iter().flatten();
        let first = (!self.events.is_empty()).then(|| [self.top_own_lines(0, most), self.top(0, most)]);
        let first = first.into_iter().flatten().filter(|table| !table.is_empty());
        let tables: Vec<_> = first.chain(misses.map(|event| self.top(event, most.div_ceil(2)))).collect();
        tables.join(&String::new())
    }

    /// The closing lines of Valgrind's two tools, which scripts read.
    pub fn rates(&self) -> Vec<String> {
        const ROWS: &[(&str, &[&str], &[&str])] = &[
            ("I refs", &["Ir"], &[]),
            ("I1  misses", &["I1mr"], &[]),
            ("LLi misses", &["ILmr"], &[]),
            ("I1  miss rate", &["I1mr"], &["Ir"]),
            ("LLi miss rate", &["ILmr"], &["Ir"]),
            ("D refs", &["Dr", "Dw"], &[]),
            ("D1  misses", &["D1mr", "D1mw"], &[]),
            ("LLd misses", &["DLmr", "DLmw"], &[]),
            ("D1  miss rate", &["D1mr", "D1mw"], &["Dr", "Dw"]),
            ("LLd miss rate", &["DLmr", "DLmw"], &["Dr", "Dw"]),
            ("LL refs", &["I1mr", "D1mr", "D1mw"], &[]),
            ("LL misses", &["ILmr", "DLmr", "DLmw"], &[]),
            ("LL miss rate", &["ILmr", "DLmr", "DLmw"], &["Ir", "Dr", "Dw"]),
            ("Branches", &["Bc", "Bi"], &[]),
            ("Mispredicts", &["Bcm", "Bim"], &[]),
            ("Mispred rate", &["Bcm", "Bim"], &["Bc", "Bi"]),
        ];
        let total = self.total();
        let of = |name: &&str| Some(total[self.events.iter().position(|event| event == name)?]);
        let sum = |names: &[&str]| names.iter().try_fold(0_u64, |sum, name| Some(sum.saturating_add(of(name)?)));
        let row = |&(label, parts, whole): &(&str, &[&str], &[&str])| {
            let value = if whole.is_empty() { grouped(sum(parts)?) } else { percent(sum(parts)?, sum(whole)?) };
            let split = match parts {
                [first, second] if whole.is_empty() => {
                    let [one, other] = if first.starts_with('B') { ["cond", "ind"] } else { ["rd", "wr"] };
                    format!("  ({} {one} + {} {other})", grouped(of(first)?), grouped(of(second)?))
                }
                _ => String::new(),
            };
            Some(format!("{:<14} {value:>15}{split}", format!("{label}:")))
        };
        ROWS.iter().filter_map(row).collect()
    }
}
