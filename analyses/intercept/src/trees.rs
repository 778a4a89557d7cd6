//! `--xtree-memory` and `--xtree-leak`: the heap and its leaks as call trees, for the viewers of profiles.

use crate::ProgramHeap;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::Mutex;
use vakt_engine::{Process, lock};
use vakt_heap::StackId;
use vakt_options::{FilePattern, MemoryTree};
use vakt_profiles::costs::{Call, Costs, Dump, Identity, Position, UNKNOWN};
use vakt_profiles::heap::{Node, Snapshot, Stack, Timeline};
use vakt_report::finding::{Frame, LeakClass};

/// In use, allocated and freed: the bytes and the blocks of each.
const MEMORY_EVENTS: [&str; 6] = ["curB", "curBk", "totB", "totBk", "totFdB", "totFdBk"];
/// The bytes that are reachable, possibly, indirectly and definitely lost, and lost through the last; then the blocks.
const LEAK_EVENTS: [&str; 9] = ["RB", "PB", "IB", "DB", "DIB", "RBk", "PBk", "IBk", "DBk"];

/// A stack that begins at the allocator's caller, and a value for each event.
type Row = (Vec<Frame>, Vec<u64>);

/// What each stack has allocated and freed, for `--xtree-memory=full`.
#[derive(Default)]
pub(crate) struct Traffic(pub Mutex<FxHashMap<StackId, [u64; 6]>>);

impl Traffic {
    #[cold]
    pub fn count(&self, stack: StackId, is_release: bool, bytes: u64) {
        add_block(&mut lock(&self.0), stack, if is_release { 4 } else { 2 }, bytes);
    }
}

fn add_block(table: &mut FxHashMap<StackId, [u64; 6]>, stack: StackId, column: usize, bytes: u64) {
    let row = table.entry(stack).or_default();
    (row[column], row[column + 1]) = (row[column] + bytes, row[column + 1] + 1);
}

impl ProgramHeap {
    /// Call at exit, after the last search for leaks.
    pub fn write_trees(&self) {
        let (process, options) = (self.functions.process, &self.functions.process.options);
        if options.xtree_memory != MemoryTree::None {
            let mut table = self.traffic.as_ref().map(|traffic| lock(&traffic.0).clone()).unwrap_or_default();
            self.blocks.live_blocks().for_each(|it| add_block(&mut table, it.allocated.stack, 0, it.size));
            let events = &MEMORY_EVENTS[..if options.xtree_memory == MemoryTree::Full { 6 } else { 2 }];
            let row = |(stack, values): (_, [u64; 6])| {
                (callers(process, self.stacks.frames(stack)), values[..events.len()].to_vec())
            };
            write_tree(
                process,
                "memory",
                &options.xtree_memory_file,
                events,
                &Vec::from_iter(table.into_iter().map(row)),
            );
        }
        if options.xtree_leak {
            let rows = process.session.leaks_not_hidden().into_iter().map(|(leak, stack)| {
                let order = [LeakClass::Reachable, LeakClass::Possible, LeakClass::Indirect, LeakClass::Definite];
                let only_own = |value: u64| order.map(|class| if class == leak.class { value } else { 0 });
                let indirect = leak.indirect_bytes.unwrap_or(0);
                let (bytes, blocks) =
                    (only_own(leak.bytes.unwrap_or(0) + indirect), only_own(leak.blocks.unwrap_or(0)));
                (callers(process, &stack), [&bytes[..], &[indirect], &blocks].concat())
            });
            write_tree(process, "leak", &options.xtree_leak_file, &LEAK_EVENTS, &Vec::from_iter(rows));
        }
    }
}

fn callers(process: &Process, stack: &[u64]) -> Vec<Frame> {
    let mut frames = process.session.frames(stack);
    frames.drain(..usize::from(frames.len() > 1));
    frames
}

fn write_tree(process: &Process, sort: &str, pattern: &FilePattern, events: &[&str], rows: &[Row]) {
    let path = pattern.expand(std::process::id());
    let command = Vec::from_iter(process.command.iter().map(|word| word.to_string_lossy())).join(" ");
    let written = File::create(&path).map(BufWriter::new).and_then(|mut out| {
        if path.file_name().is_some_and(|name| name.to_string_lossy().split('.').skip(1).any(|part| part == "ms")) {
            as_snapshots(command, events, rows).write(&mut out)?;
        } else {
            let compress_names = process.options.xtree_compress_strings;
            let dump = Dump { process: std::process::id(), part: 1, lines: true, compress_names, ..Dump::default() };
            as_calls(command, events, rows).write_callgrind(dump, &mut out)?;
        }
        out.flush()
    });
    match written {
        Ok(()) => process.session.note(&format!("xtree {sort} report: {}", path.display())),
        Err(error) => process.session.lose_output(&format!("cannot write {}: {error}", path.display())),
    }
}

fn as_calls(command: String, events: &[&str], rows: &[Row]) -> Costs {
    let mut costs = Costs::new(command, events.iter().map(|&event| event.to_owned()).collect());
    for (frames, values) in rows {
        let mut inner = None;
        for frame in frames {
            let [object, file, name] =
                [&frame.module, &frame.file, &frame.function].map(|name| name.as_deref().unwrap_or(UNKNOWN).into());
            let identity = Identity { object, file, name };
            let at = Position { file: identity.file.clone(), line: frame.line.unwrap_or(0), ..Position::default() };
            let index = costs.function(identity);
            let function = &mut costs.functions[index];
            match inner.replace((index, at.clone())) {
                None => function.add(&at, values),
                // How many calls there were is not known.
                Some((callee, target)) => {
                    function.calls.push(Call { at, callee, target, count: 1, costs: values.clone() })
                }
            }
        }
    }
    costs.tidy();
    costs
}

/// Massif's form, with a snapshot for each event.
fn as_snapshots(command: String, events: &[&str], rows: &[Row]) -> Timeline {
    let label = |frame: &Frame| {
        let place = frame.file_name().zip(frame.line).map(|(file, line)| format!(" ({file}:{line})"));
        let function = frame.function.as_deref().unwrap_or(UNKNOWN);
        format!("0x{:X}: {function}{}", frame.address.unwrap_or_default().0, place.unwrap_or_default())
    };
    let labels = Vec::from_iter(rows.iter().map(|(frames, _)| Vec::from_iter(frames.iter().map(label))));
    let snapshot = |(column, event): (usize, &&str)| {
        let stacks = labels.iter().zip(rows).filter(|(_, row)| row.1[column] > 0).map(|(labels, row)| Stack {
            frames: labels.iter().map(String::as_str).collect(),
            values: vec![row.1[column]],
        });
        let tree = Node::grow(event, &mut Vec::from_iter(stacks), 0, 0.0);
        Snapshot { heap: tree.bytes, tree: Some(tree), ..Snapshot::default() }
    };
    let snapshots = events.iter().enumerate().map(snapshot).collect();
    Timeline { description: "xtree".into(), command, unit: "ms".into(), snapshots }
}
