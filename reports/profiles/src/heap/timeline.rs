//! Massif's file: snapshots of the heap, some with a tree of the places that allocated it.

use super::frames::{self, Stack};
use crate::words::{one_line, percent};
use std::collections::BTreeMap;
use std::io::{self, Write};
use vakt_explain::text::{count, grouped};

/// The children of a place are its callers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub bytes: u64,
    pub label: String,
    pub children: Vec<Node>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub time: u64,
    pub heap: u64,
    /// What the allocator needs besides.
    pub extra: u64,
    pub stacks: u64,
    pub tree: Option<Node>,
    pub is_peak: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timeline {
    pub description: String,
    pub command: String,
    pub unit: String,
    pub snapshots: Vec<Snapshot>,
}

impl Node {
    /// The tree of stacks whose first value is their bytes. Places with less than `least` are merged, unless a stack
    /// through them has a second value of 1. `threshold` is what the user asked for.
    pub fn grow(label: &str, stacks: &mut [Stack], least: u64, threshold: f64) -> Self {
        stacks.sort_by(|a, b| a.frames.cmp(&b.frames));
        Self::at_depth(0, label, stacks, (least, threshold))
    }

    fn at_depth(depth: usize, label: &str, stacks: &[Stack], cut @ (least, threshold): (u64, f64)) -> Self {
        let bytes_of = |stacks: &[Stack]| stacks.iter().map(|stack| stack.values[0]).sum::<u64>();
        let (mut children, mut small, mut small_bytes) = (Vec::new(), 0, 0);
        let groups = stacks.chunk_by(|a, b| a.frames.get(depth) == b.frames.get(depth));
        for group in groups.filter(|_| stacks.iter().any(|stack| stack.frames.len() > depth)) {
            match (bytes_of(group), group[0].frames.get(depth)) {
                (bytes, _) if bytes < least && !group.iter().any(|stack| stack.values.get(1) == Some(&1)) => {
                    (small, small_bytes) = (small + 1, small_bytes + bytes)
                }
                (_, Some(label)) => children.push(Self::at_depth(depth + 1, label, group, cut)),
                // Readers expect the children to add up.
                (bytes, None) => children.push(Self { bytes, label: "0x0: ???".into(), children: Vec::new() }),
            }
        }
        children.sort_by_key(|child| std::cmp::Reverse(child.bytes));
        if small > 0 {
            let places = if small == 1 { "1 place,".to_owned() } else { format!("{small} places, all") };
            let label = format!("in {places} below massif's threshold ({threshold:.2}%)");
            children.push(Self { bytes: small_bytes, label, children: Vec::new() });
        }
        Self { bytes: bytes_of(stacks), label: label.to_owned(), children }
    }

    fn write(&self, depth: usize, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{:depth$}n{}: {} {}", "", self.children.len(), self.bytes, one_line(&self.label))?;
        self.children.iter().try_for_each(|child| child.write(depth + 1, out))
    }

    /// The stacks that the tree was grown from, as far as it shows them.
    pub fn stacks(&self) -> Vec<Stack<'_>> {
        let mut stacks = Vec::new();
        self.collect(&mut Vec::new(), &mut stacks);
        stacks
    }

    fn collect<'a>(&'a self, path: &mut Vec<&'a str>, stacks: &mut Vec<Stack<'a>>) {
        let mut rest = self.bytes;
        for child in self.children.iter().filter(|child| !child.label.starts_with("in ")) {
            rest = rest.saturating_sub(child.bytes);
            path.push(&child.label);
            child.collect(path, stacks);
            path.pop();
        }
        if rest > 0 {
            let frames = if path.is_empty() { vec!["places below the threshold"] } else { path.clone() };
            stacks.push(Stack { frames, values: vec![rest] });
        }
    }
}

impl Snapshot {
    pub fn total(&self) -> u64 {
        self.heap.saturating_add(self.extra).saturating_add(self.stacks)
    }
}

impl Timeline {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let (description, command) = (one_line(&self.description), one_line(&self.command));
        writeln!(out, "desc: {description}\ncmd: {command}\ntime_unit: {}", self.unit)?;
        for (number, Snapshot { time, heap, extra, stacks, tree, is_peak }) in self.snapshots.iter().enumerate() {
            writeln!(out, "#-----------\nsnapshot={number}\n#-----------\ntime={time}")?;
            writeln!(out, "mem_heap_B={heap}\nmem_heap_extra_B={extra}\nmem_stacks_B={stacks}")?;
            let kind = if *is_peak { "peak" } else { "detailed" };
            writeln!(out, "heap_tree={}", if tree.is_some() { kind } else { "empty" })?;
            tree.iter().try_for_each(|tree| tree.write(0, out))?;
        }
        Ok(())
    }

    /// The peak, or else the largest snapshot that has a tree.
    pub fn peak(&self) -> Option<&Snapshot> {
        self.snapshots.iter().max_by_key(|snapshot| (snapshot.is_peak, snapshot.tree.is_some(), snapshot.total()))
    }

    pub(crate) fn measure_name(&self, snapshot: usize) -> String {
        let is_peak = self.snapshots[snapshot].is_peak;
        if is_peak { "bytes at peak".into() } else { format!("bytes at snapshot {snapshot}") }
    }

    /// The peak and then some of the other trees, each as one value of the same stacks.
    pub(crate) fn measures(&self) -> (Vec<String>, Vec<Stack<'_>>) {
        const MOST: usize = 50;
        let is_peak = |index: &usize| self.peak().is_some_and(|peak| std::ptr::eq(peak, &self.snapshots[*index]));
        let (peak, others): (Vec<_>, Vec<_>) = (0..self.snapshots.len()).partition(is_peak);
        let others: Vec<_> = others.into_iter().filter(|&index| self.snapshots[index].tree.is_some()).collect();
        let chosen: Vec<_> =
            peak.iter().chain(others.iter().step_by(others.len().div_ceil(MOST).max(1))).copied().collect();
        let mut values = BTreeMap::new();
        for (measure, &index) in chosen.iter().enumerate() {
            for stack in self.snapshots[index].tree.iter().flat_map(Node::stacks) {
                let sum = &mut values.entry(stack.frames).or_insert_with(|| vec![0_u64; chosen.len()])[measure];
                *sum = sum.saturating_add(stack.values[0]);
            }
        }
        let stacks = values.into_iter().map(|(frames, values)| Stack { frames, values }).collect();
        (chosen.into_iter().map(|index| self.measure_name(index)).collect(), stacks)
    }

    /// The size over time, in characters.
    pub(crate) fn chart(&self) -> Vec<String> {
        const WIDTH: u128 = 72;
        const HEIGHT: u128 = 8;
        let most = self.snapshots.iter().map(Snapshot::total).max().unwrap_or(0).max(1);
        let end = self.snapshots.iter().map(|snapshot| snapshot.time).max().unwrap_or(0).max(1);
        let (mut columns, mut held, mut rest) = (Vec::new(), 0, self.snapshots.iter().peekable());
        for column in 1..=WIDTH {
            let mut highest = held;
            while let Some(snapshot) = rest.next_if(|it| u128::from(it.time) * WIDTH <= u128::from(end) * column) {
                held = snapshot.total();
                highest = highest.max(held);
            }
            columns.push((u128::from(highest) * HEIGHT).div_ceil(most.into()));
        }
        let top = format!("{} B", grouped(most));
        let row = |height| {
            let bars: String = columns.iter().map(|&column| if column >= height { '#' } else { ' ' }).collect();
            format!("{:>1$} |{2}", if height == HEIGHT { &top } else { "" }, top.len(), bars.trim_end())
        };
        let axis = format!("{:>1$} +{2:->72}", 0, top.len(), format!(" {} {}", grouped(end), self.unit));
        (1..=HEIGHT).rev().map(row).chain([axis]).collect()
    }

    pub fn facts(&self) -> Vec<String> {
        let Some((peak, last)) = self.peak().zip(self.snapshots.last()) else { return Vec::new() };
        let parts = [(peak.extra, "of the allocator's overhead"), (peak.stacks, "of stacks")];
        let besides =
            parts.iter().filter(|part| part.0 > 0).map(|(bytes, what)| format!(" + {} {what}", grouped(*bytes)));
        let (heap, besides, when) =
            (count(peak.heap, "byte"), besides.collect::<String>(), percent(peak.time, last.time));
        vec![format!("At the end: {}", count(last.heap, "byte")), format!("Peak: {heap}{besides}, {when} into the run")]
    }

    /// For a program that is still running.
    pub fn summary_of_latest(&self, most: usize) -> Vec<String> {
        let Some(latest) = self.snapshots.last() else { return Vec::new() };
        let stacks = latest.tree.as_ref().map(Node::stacks).unwrap_or_default();
        [vec![format!("Now: {}", count(latest.heap, "byte"))], frames::top(&stacks, 0, most), self.growth()].concat()
    }

    /// A line for each site that grows steadily.
    fn growth(&self) -> Vec<String> {
        let growing = self.bands().into_iter().filter(|band| band.grows);
        let line = |band: super::bands::Band| {
            format!("Grows steadily, to {}: {}", count(band.bytes.into_iter().max().unwrap_or(0), "byte"), band.label)
        };
        growing.map(line).collect()
    }

    pub fn summary(&self, most: usize) -> Vec<String> {
        let stacks = self.peak().and_then(|peak| peak.tree.as_ref()).map(Node::stacks).unwrap_or_default();
        [self.facts(), frames::top(&stacks, 0, most), self.growth().into_iter().take(most).collect()].concat()
    }
}
