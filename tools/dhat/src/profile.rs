//! From the ledger to the file.

use crate::ledger::Ledger;
use crate::{Dhat, members};
use rustc_hash::FxHashMap;
use vakt_options::{Choice, DhatMode};
use vakt_profiles::heap::{Site, Sites};
use vakt_profiling::heap::Labels;
use vakt_profiling::{command, finish_with, write_file};
use vakt_report::{Explainer, Style};

/// Instructions.
const SHORT_LIFE: u64 = 500;

fn head(tool: &Dhat, ledger: &Ledger) -> Sites {
    let (is_heap, unit) =
        (tool.mode == DhatMode::Heap, |word: &str| (tool.mode == DhatMode::AdHoc).then(|| word.into()));
    let verb = match tool.mode {
        DhatMode::Heap => "Allocated",
        DhatMode::Copy => "Copied",
        DhatMode::AdHoc => "Occurred",
    };
    Sites {
        version: 2,
        mode: tool.mode.name().into(),
        verb: verb.into(),
        has_lifetimes: is_heap,
        has_accesses: is_heap,
        byte_unit: unit("unit"),
        bytes_unit: unit("units"),
        blocks_unit: unit("events"),
        time_unit: "instrs".into(),
        million_unit: "Minstr".into(),
        short_life: is_heap.then_some(SHORT_LIFE),
        command: command(tool.process),
        pid: std::process::id(),
        end_time: ledger.time,
        peak_time: is_heap.then_some(ledger.peak_time),
        sites: Vec::new(),
        frames: vec!["[root]".into()],
    }
}

pub fn finish(tool: &Dhat, ledger: &Ledger) {
    let (process, is_heap, mut profile) = (tool.process, tool.mode == DhatMode::Heap, head(tool, ledger));
    let (mut labels, mut sources) = (Labels::new(process), Explainer::new(Style::default()));
    sources.sources.compare_with(process.modules.clone());
    let (mut numbers, mut by_frames) = (FxHashMap::<String, usize>::default(), FxHashMap::<_, usize>::default());
    for ((site, end), peak) in ledger.sites.iter().zip(ledger.gauges.now()).zip(ledger.gauges.at_peak()) {
        let stack = tool.heap.program.stacks.frames(site.stack);
        let copier = stack.first().and_then(|&entry| Some(format!("0x{entry:X}: {}", tool.copies.name_at(entry)?)));
        let callers = labels.of(stack, usize::from(is_heap || copier.is_some()));
        let number = |text: &String| {
            numbers.get(text).copied().unwrap_or_else(|| {
                numbers.insert(text.clone(), profile.frames.len());
                profile.frames.push(text.clone());
                profile.frames.len() - 1
            })
        };
        let frames: Vec<_> = copier.iter().chain(callers.iter().map(|label| &label.text)).map(number).collect();
        // The viewer refuses two sites with the same frames, as when one call leads to several allocators.
        let index = *by_frames.entry(frames.clone()).or_insert(profile.sites.len());
        if index == profile.sites.len() {
            profile.sites.push(Site { frames, ..Site::default() });
        }
        let own = &mut profile.sites[index];
        (own.accesses, own.unread) = Default::default();
        if own.blocks == 0 {
            own.set_accesses(site.by_offset[0].iter().zip(&site.by_offset[1]).map(|(reads, writes)| reads + writes));
            (own.type_name, own.unread) = members::unread(process, site, stack, &mut sources).unwrap_or_default();
        }
        (own.bytes, own.blocks) = (own.bytes.saturating_add(site.total.bytes), own.blocks + site.total.blocks);
        if is_heap {
            *own.lifetimes.get_or_insert(0) += site.lifetimes;
            let fields = [
                (&mut own.most_bytes, site.most.bytes),
                (&mut own.most_blocks, site.most.blocks),
                (&mut own.peak_bytes, peak.bytes),
                (&mut own.peak_blocks, peak.blocks),
                (&mut own.end_bytes, end.bytes),
                (&mut own.end_blocks, end.blocks),
                (&mut own.read, site.used[0]),
                (&mut own.written, site.used[1]),
            ];
            fields.into_iter().for_each(|(sum, value)| *sum.get_or_insert(0) += value);
        }
    }
    if is_heap {
        tool.heap.warn_if_unseen();
    }
    let path = process.options.dhat_out_file.expand(profile.pid);
    let is_written = write_file(process, &path, false, |out| profile.write(out));
    finish_with(process, is_written.then_some(&path), |most| profile.summary(most));
}
