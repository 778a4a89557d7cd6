//! From the history to the file.

use crate::Massif;
use crate::history::{History, Moment};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use vakt_leaks::Owners;
use vakt_options::{Choice, Options, Personality};
use vakt_profiles::heap::{Node, Snapshot, Stack, Timeline, grows_steadily};
use vakt_profiling::heap::{Label, Labels};
use vakt_profiling::{command, finish_with, write_file};

/// The frames of a stack that are not the allocator's.
pub fn callers(options: &Options, labels: &mut Labels, stack: &[u64]) -> Vec<Arc<Label>> {
    let allocates =
        |it: &Arc<Label>| it.function.starts_with("operator new") || options.alloc_fn.contains(&it.function);
    let frames = labels.of(stack, usize::from(!options.pages_as_heap));
    frames.into_iter().skip_while(allocates).take(options.depth).collect()
}

/// The sites that grow steadily, the largest of which the trees show however small they are.
fn growing_sites(moments: &[(Moment, bool)]) -> Vec<usize> {
    const MOST: usize = 20;
    let detailed: Vec<_> = moments.iter().filter_map(|(moment, _)| moment.sites.as_ref()).collect();
    let mut sizes = FxHashMap::default();
    for (at, sites) in detailed.iter().enumerate() {
        sites
            .iter()
            .for_each(|&(site, bytes)| sizes.entry(site).or_insert_with(|| vec![0; detailed.len()])[at] = bytes);
    }
    let mut growing: Vec<_> = sizes.into_iter().filter(|(_, sizes)| grows_steadily(sizes)).collect();
    growing.sort_by_key(|(site, sizes)| (std::cmp::Reverse(sizes.iter().max().copied()), *site));
    growing.into_iter().take(MOST).map(|(site, _)| site).collect()
}

pub fn timeline(tool: &Massif, history: &mut History, moments: &[(Moment, bool)]) -> Timeline {
    let (process, options) = (tool.process, &tool.process.options);
    let growing = if options.personality == Personality::Vakt { growing_sites(moments) } else { Vec::new() };
    let mut frames = FxHashMap::default();
    for &(site, _) in moments.iter().flat_map(|(moment, _)| moment.sites.iter().flatten()) {
        let stack = tool.heap.program.stacks.frames(history.sites[site]);
        frames.entry(site).or_insert_with(|| callers(options, &mut history.labels, stack));
    }
    let root = match options.pages_as_heap {
        true => "(page allocation syscalls) mmap/mremap/brk, --alloc-fns, etc.",
        false => "(heap allocation functions) malloc/new/new[], --alloc-fns, etc.",
    };
    let snapshot = |(moment, is_peak): &(Moment, bool)| {
        let least = (moment.total() as f64 * options.threshold / 100.0).ceil() as u64;
        let stack = |(site, bytes): &(usize, u64)| Stack {
            frames: frames[site].iter().map(|label| label.text.as_str()).collect(),
            values: vec![*bytes, growing.contains(site).into()],
        };
        let grow =
            |sites: &Vec<_>| Node::grow(root, &mut Vec::from_iter(sites.iter().map(stack)), least, options.threshold);
        let Moment { time, heap, extra, stacks, .. } = *moment;
        Snapshot { time, heap, extra, stacks, tree: moment.sites.as_ref().map(grow), is_peak: *is_peak }
    };
    let given = options.words.iter().map(|word| word.to_string_lossy()).filter(|word| !word.starts_with("--tool="));
    Timeline {
        description: Vec::from_iter(given).join(" "),
        command: command(process),
        unit: options.time_unit.name().into(),
        snapshots: moments.iter().map(snapshot).collect(),
    }
}

pub fn finish(tool: &Massif, history: &mut History) {
    let (process, options) = (tool.process, &tool.process.options);
    let moments = history.moments_up_to(history.present(0));
    let timeline = timeline(tool, history, &moments);
    if options.show_owners {
        Owners::tell_at_exit(&tool.inspector());
    }
    if tool.measures_blocks() {
        tool.heap.warn_if_unseen();
    }
    let path = options.massif_out_file.expand(std::process::id());
    let is_written = write_file(process, &path, false, |out| timeline.write(out));
    finish_with(process, is_written.then_some(&path), |most| timeline.summary(most));
}
