//! One page that needs nothing else. Every kind of profile becomes the same data, which the page's script draws.

use crate::costs::{Call, Costs, Identity, Position, Totals, add, is_recursive};
use crate::heap::{Snapshot, Stack};
use crate::phases::{Phase, Phases};
use crate::text::phase_name;
use crate::{Choices, Profile};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use vakt_explain::Explainer;
use vakt_explain::markup::{begin_page, end_page};

const MOST_FILES: usize = 200;
const MOST_OWN_LINES: usize = 10;
const LINES_AROUND: u32 = 3;

impl Profile {
    /// All that the page shows. `sources` reads the lines that have costs.
    pub fn data(&self, choices: &Choices, sources: &mut Explainer) -> Value {
        let (mut measures, stacks) = self.measures();
        let mut data = json!({"command": self.command()});
        let derived;
        let (costs, facts) = match self {
            Self::Costs(costs) => (costs, [costs.description.clone(), costs.rates()].concat()),
            Self::Timeline(timeline) => {
                let point = |(index, it): (usize, &Snapshot)| {
                    let measure = measures.iter().position(|name| *name == timeline.measure_name(index));
                    json!({"time": it.time, "heap": it.heap, "extra": it.extra, "stacks": it.stacks, "measure": measure,
                        "detailed": it.tree.is_some()})
                };
                data["timeline"] = timeline.snapshots.iter().enumerate().map(point).collect();
                let bands = timeline.bands().into_iter();
                data["bands"] =
                    bands.map(|it| json!({"label": it.label, "bytes": it.bytes, "grows": it.grows})).collect();
                data["unit"] = timeline.unit.clone().into();
                derived = Costs::from_stacks(&measures, &stacks);
                (&derived, timeline.facts())
            }
            Self::Sites(sites) => {
                derived = Costs::from_stacks(&measures, &stacks);
                (&derived, [sites.facts(), sites.advice(choices.top)].concat())
            }
            Self::Vectors(vectors) => {
                derived = add_phases(&mut data, vectors.phases(choices.most_phases));
                measures.clone_from(&derived.events);
                (&derived, Vec::new())
            }
        };
        let chosen =
            choices.event.as_ref().and_then(|it| measures.iter().position(|name| name.eq_ignore_ascii_case(it)));
        (data["facts"], data["measure"], data["measures"]) =
            (facts.into(), chosen.unwrap_or(0).into(), measures.into());
        add_functions(&mut data, costs, &stacks);
        add_own_lines(&mut data, costs, sources);
        data["sources"] = annotated_sources(costs, sources);
        data
    }

    pub fn write_page(&self, choices: &Choices, sources: &mut Explainer, out: &mut dyn Write) -> io::Result<()> {
        // With no `<` in it, the data cannot end its element.
        let data = self.data(choices, sources).to_string().replace('<', "\\u003c");
        begin_page("profile", include_str!("page.css"), out)?;
        write!(out, include_str!("body.html"), data = data)?;
        end_page(include_str!("page.js"), out)
    }
}

/// Adds the phases to `data`, and returns the functions' costs with a phase for each event.
fn add_phases(data: &mut Value, found: Phases) -> Costs {
    let count = found.phases.len();
    let names = (0..count).map(|index| format!("phase {}", phase_name(index)));
    let mut costs = Costs::new(String::new(), names.collect());
    for (index, phase) in found.phases.iter().enumerate() {
        for (name, instructions) in &phase.code {
            let function = costs.function(Identity { name: name.as_str().into(), ..Identity::default() });
            let mut by_phase = vec![0; count];
            by_phase[index] = *instructions;
            costs.functions[function].add(&Position::default(), &by_phase);
        }
    }
    let phase = |it: &Phase| json!({"representative": it.representative, "weight": it.weight});
    data["phases"] = found.phases.iter().map(phase).collect();
    data["intervals"] = found.of_interval.into();
    costs
}

fn add_functions(data: &mut Value, costs: &Costs, stacks: &[Stack]) {
    let (totals, indexes) = costs.by_function();
    let mut calls = BTreeMap::<_, (u64, Vec<u64>)>::new();
    for (function, &caller) in costs.functions.iter().zip(&indexes) {
        for call in &function.calls {
            let callee = indexes[call.callee];
            let (count, sums) = calls.entry((caller, callee)).or_insert_with(|| (0, vec![0; call.costs.len()]));
            *count = count.saturating_add(call.count);
            // A recursive call's costs are in those of the first.
            if costs.functions[call.callee].identity.name == totals[callee].identity.name {
                add(sums, &call.costs);
            }
        }
    }
    let mut places = vec![BTreeSet::new(); totals.len()];
    for (function, &index) in costs.functions.iter().zip(&indexes) {
        let positions = function.lines.iter().map(|line| &line.0).chain(function.calls.iter().map(|call| &call.at));
        places[index].extend(
            positions.filter(|at| at.line != 0).flat_map(|at| [(&*at.file, at.line)].into_iter().chain(at.own_line())),
        );
    }
    let function = |(it, places): (&Totals, &BTreeSet<(&str, u32)>)| {
        let mut lines = BTreeMap::<_, Vec<_>>::new();
        places.iter().for_each(|&(file, line)| lines.entry(file).or_default().push(line));
        let (name, label) = (&*it.identity.name, it.identity.label());
        json!({"name": name, "label": label, "own": it.own, "inclusive": it.inclusive, "calls": it.calls, "lines": lines})
    };
    data["total"] = costs.total().into();
    data["functions"] = totals.iter().zip(&places).map(function).collect();
    let call = |((caller, callee), (count, costs))| json!({"caller": caller, "callee": callee, "count": count, "costs": costs});
    data["calls"] = calls.into_iter().map(call).collect();

    let by_identity: FxHashMap<_, _> = totals.iter().enumerate().map(|(index, it)| (&it.identity, index)).collect();
    let stack = |stack: &Stack| {
        let path = stack.frames_from_outside().filter_map(|frame| by_identity.get(&frame.identity()).copied());
        json!({"path": Vec::from_iter(path), "values": stack.values})
    };
    data["stacks"] = stacks.iter().map(stack).collect();
}

/// For each measure, the program's costliest lines with the library code that they run.
fn add_own_lines(data: &mut Value, costs: &Costs, sources: &mut Explainer) {
    let indexes = costs.by_function().1;
    let mut of_event = |event| {
        let lines = costs.own_lines(event).into_iter().filter(|((_, line), ..)| *line != 0).take(MOST_OWN_LINES);
        let row = |((file, line), cost, function): ((&str, u32), u64, usize)| {
            let text = sources.source_line(file, line);
            json!({"file": file, "line": line, "cost": cost, "function": indexes[function], "text": text})
        };
        Value::from_iter(lines.map(row))
    };
    data["own_lines"] = (0..costs.events.len()).map(&mut of_event).collect();
}

/// For each file, by line: its text, its own costs, and those of its calls.
fn annotated_sources(costs: &Costs, sources: &mut Explainer) -> Value {
    let mut files = BTreeMap::<&str, BTreeMap<u32, [Vec<u64>; 2]>>::new();
    for function in &costs.functions {
        let own = function.lines.iter().map(|(at, costs)| (at, 0, costs));
        let is_first = |call: &&Call| !is_recursive(&costs.functions[call.callee].identity.name);
        let called = function.calls.iter().filter(is_first).map(|call| (&call.at, 1, &call.costs));
        for (at, column, amounts) in own.chain(called).filter(|entry| entry.0.line != 0) {
            let columns = files.entry(&at.file).or_default().entry(at.line).or_default();
            columns[column].resize(amounts.len(), 0);
            add(&mut columns[column], amounts);
            // To the line that it was inlined at, library code is a call.
            if let Some((file, line)) = at.own_line() {
                let [_, called] = files.entry(file).or_default().entry(line).or_default();
                called.resize(amounts.len(), 0);
                add(called, amounts);
            }
        }
    }
    let mut files = Vec::from_iter(files);
    let weight = |columns: &[Vec<u64>; 2]| columns.iter().filter_map(|column| column.first()).max().copied();
    files.sort_by_cached_key(|(_, lines)| std::cmp::Reverse(lines.values().filter_map(weight).max()));
    let annotate = |(file, lines): &(&str, BTreeMap<u32, [Vec<u64>; 2]>)| {
        let around =
            lines.keys().flat_map(|line| line.saturating_sub(LINES_AROUND)..=line.saturating_add(LINES_AROUND));
        let row = |number: u32| {
            let (text, costs) = (sources.source_line(file, number), lines.get(&number));
            (text.is_some() || costs.is_some()).then(|| (number.to_string(), json!({"text": text, "costs": costs})))
        };
        ((*file).to_owned(), Value::Object(BTreeSet::from_iter(around).into_iter().filter_map(row).collect()))
    };
    Value::Object(files.iter().take(MOST_FILES).map(annotate).collect())
}
