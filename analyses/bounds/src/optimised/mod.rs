//! Bounds in optimised code: a local or global whose address leaves its function is checked wherever it is used.
//!
//! Within a function an optimiser folds offsets freely, so an address proves nothing. But a pointer that is passed, stored
//! or returned lies in its object or just past it. So it is given a tag there, and a function that comes by it checks those
//! accesses that are sure to come from it. Both are planned for the whole function before it runs. The owner's own accesses
//! are only kept out of the variable's `margins`, unless it is in one of the `rooms` that are made at run time.

mod carry;
mod instrument;
mod margins;
mod origins;
mod plan;
mod rooms;
mod slots;
mod sum;

pub use instrument::OptimisedTracker;

use crate::function::decode;
use crate::linear;
use crate::locals::Locals;
use origins::{Base, Listing, Origin, Registers};
use plan::{Plan, RoomStep};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::sync::Arc;
use sum::Source;
use vakt_engine::{MACHINE, Process};
use vakt_host::idioms::{labels_in_formed_tables, reads_canary};
use vakt_ir::flow::Flow;
use vakt_ir::{Cells, Control, Instruction, StackChange};
use vakt_symbols::{ABOVE_FRAME_BASE, Module};

/// No table of a `switch` is followed further.
const MOST_LABELS: u64 = 4096;
/// A longer function is taken to change every register that it may.
const LONGEST_LEAF: u64 = 128;

pub struct Optimised {
    entry: u64,
    locals: Arc<Locals>,
    /// By address.
    plans: FxHashMap<u64, Plan>,
    /// Where its calls return, with the source that the result is.
    returns: FxHashMap<u64, (Source, Base)>,
    /// The number of the record of each source that is wanted.
    records: FxHashMap<Source, u32>,
    /// The first number that is left for other functions.
    pub end_of_sources: u32,
}

/// An offset from the stack pointer at a function's entry, as one from where its frame pointer would be.
fn in_frame(offset: i64) -> i64 {
    offset + ABOVE_FRAME_BASE as i64 - i64::from(MACHINE.pushed_by_call())
}

/// GCC moves a function's rare paths to a symbol of their own.
pub fn is_cold_part(name: &[u8]) -> bool {
    name.windows(5).any(|part| part == b".cold")
}

fn decode_with_cold_parts(process: &Process, module: &Module, code: &Range<u64>) -> Vec<(Instruction, Flow)> {
    let mut instructions = decode(process, code.clone());
    let outside = instructions.iter().filter_map(|it| match it.0.control {
        Control::Branch(target) | Control::Jump(Some(target)) if !code.contains(&target) => module.function_at(target),
        _ => None,
    });
    if let Some(cold) = outside.into_iter().find(|symbol| is_cold_part(symbol.name())) {
        instructions.extend(decode(process, cold.address..cold.address + cold.size));
        instructions.sort_by_key(|it| it.0.pc);
    }
    instructions
}

/// Everywhere that a computed jump could go: each constant is read as a table of addresses, and as one of distances.
fn labels(process: &Process, module: &Module, function: &Range<u64>, code: &[(Instruction, Flow)]) -> Vec<u64> {
    if code.iter().all(|it| it.0.control != Control::Jump(None)) {
        return Vec::new();
    }
    let constants = code.iter().flat_map(|(instruction, flow)| {
        let in_accesses = instruction.accesses().iter().map(|access| access.displacement);
        in_accesses.chain(linear::results(flow).map(|(_, sum)| sum.constant)).map(i64::cast_unsigned)
    });
    let (range, memory) = (module.range(), process.memory());
    let mut tables: Vec<_> = constants.filter(|constant| range.contains(constant)).collect();
    tables.sort_unstable();
    tables.dedup();
    let is_code = |target: &u64| module.code_ranges().any(|code| code.contains(target));
    let bytes = module.file_bytes_at(function.start).and_then(|it| it.get(..(function.end - function.start) as usize));
    let mut labels = labels_in_formed_tables(bytes.unwrap_or_default(), function.start, |at| memory.word(at));
    labels.extend(&tables);
    for table in tables {
        let addresses = (0..MOST_LABELS).map_while(|index| memory.word(table + 8 * index));
        let distances = (0..MOST_LABELS).map_while(|index| memory.word(table + 4 * index));
        labels.extend(addresses.take_while(is_code));
        labels.extend(distances.map(|word| table.wrapping_add_signed((word as i32).into())).take_while(is_code));
    }
    labels.retain(|&label| code.binary_search_by_key(&label, |it| it.0.pc).is_ok());
    labels.sort_unstable();
    labels.dedup();
    labels
}

/// The registers that the function at this address writes, if it is small and leaves only by returning.
fn written_by_leaf(process: &Process, module: &Module, address: u64) -> Option<Cells> {
    let size = module.function_at(address).filter(|it| it.address == address)?.size;
    let range = (1..=LONGEST_LEAF).contains(&size).then_some(address..address + size)?;
    decode(process, range.clone()).iter().try_fold(Cells::NONE, |cells, (instruction, _)| match instruction.control {
        Control::Next | Control::Return => Some(cells | instruction.writes),
        Control::Branch(to) | Control::Jump(Some(to)) if range.contains(&to) => Some(cells | instruction.writes),
        _ => None,
    })
}

type Traced<'a> = (&'a Instruction, &'a Registers);

/// Where the prologue leaves the stack pointer, which Clang counts its locals from.
fn depth_of_body(code: &[Traced]) -> Option<i64> {
    let calls = code.iter().filter(|(it, _)| matches!(it.control, Control::Call(_)));
    if calls.clone().next().is_none() {
        return code.iter().map(|(_, registers)| registers.depth()).min()?;
    }
    let lowers = |(it, _): &&Traced| matches!(it.stack, StackChange::By(..0)) && it.accesses().is_empty();
    let (instruction, registers) = code.iter().find(lowers)?;
    let StackChange::By(bytes) = instruction.stack else { return None };
    let depth = registers.depth()? + i64::from(bytes);
    (calls.filter_map(|(_, registers)| registers.depth()).max()? == depth).then_some(depth)
}

/// `user` is an instruction that needs them, if there is one.
fn locals_of(module: &Arc<Module>, range: Range<u64>, code: &[Traced], user: Option<u64>) -> Locals {
    let offset_of = |origin| if let Origin::Frame { offset, .. } = origin { Some(in_frame(offset)) } else { None };
    let (mut addressed, mut used, mut canary) = (Vec::new(), Vec::new(), None);
    for (&(last, _), &(instruction, registers)) in code.iter().zip(&code[1..]).filter(|_| user.is_some()) {
        let written = (last.writes & MACHINE.general).indexes().map(|cell| registers.get(MACHINE.cells[cell].start));
        addressed.extend(written.filter_map(offset_of));
        for access in instruction.accesses() {
            let Some(offset) = offset_of(registers.address(access)) else { continue };
            used.push(offset..offset + i64::from(access.size));
            canary = canary.or(Some(offset).filter(|_| reads_canary(last)));
        }
    }
    addressed.sort_unstable();
    let list = user.and_then(|user| {
        let mut frame = module.function_frame(range.start, true).ok()?;
        if let Some(depth) = depth_of_body(code).filter(|_| frame.is_clang) {
            frame.above_stack_pointer.iter_mut().for_each(|local| local.offset += in_frame(depth));
            frame.locals.append(&mut frame.above_stack_pointer);
        }
        let saved = match module.saved_area_at(user).map(|it| (ABOVE_FRAME_BASE as i64 - it.size as i64, it.above)) {
            Some((start, above)) if above == 0 || frame.locals.iter().any(|local| local.offset < start) => start,
            None if MACHINE.pushed_by_call() != 0 => return None,
            // The locals reach up to the caller's frame.
            _ => ABOVE_FRAME_BASE as i64,
        };
        // A pointer just past an array says nothing about what lies there.
        used.extend(addressed.iter().map(|&offset| offset..offset));
        Some(slots::of(frame.locals, canary.unwrap_or(saved).min(saved), &used))
    });
    Locals { module: module.clone(), code: range, list: list.unwrap_or_default(), addressed, are_optimised: true }
}

impl Optimised {
    /// `table` is the module's table of addresses.
    pub fn new(
        process: &Process,
        module: &Arc<Module>,
        range: Range<u64>,
        table: &[Range<u64>],
        first_source: u32,
    ) -> Self {
        let code = decode_with_cold_parts(process, module, &range);
        let table_entry = |at: u64| table.iter().any(|it| it.contains(&at)).then(|| process.memory().word(at))?;
        let mut leaves = FxHashMap::default();
        for (instruction, _) in &code {
            if let Control::Call(Some(target)) = instruction.control {
                leaves.entry(target).or_insert_with(|| written_by_leaf(process, module, target));
            }
        }
        let listing = Listing { code: &code, rooms: &rooms::of(&code), leaves: &leaves, table_entry: &table_entry };
        let before = origins::trace(&listing, range.start, &labels(process, module, &range, &code));
        let traced = before.iter().enumerate().filter(|(index, _)| range.contains(&code[*index].0.pc));
        let traced = Vec::from_iter(traced.filter_map(|(index, registers)| Some((index, registers.as_ref()?))));
        let mut plans: FxHashMap<_, _> = traced
            .iter()
            .map(|&(index, registers)| (code[index].0.pc, Plan::new(&listing, index, registers)))
            .collect();
        // A source's record is kept up by its own instruction, and so only if that has a plan.
        let is_kept = |plan: &&Plan| plan.base.is_some();
        let kept = FxHashSet::from_iter(plans.values().filter(is_kept).map(|plan| plan.source));
        let mut wanted = Vec::from_iter(plans.values().flat_map(Plan::sources_wanted).filter(|it| kept.contains(it)));
        wanted.sort_unstable();
        wanted.dedup();
        wanted.truncate(crate::tables::MOST_SOURCES as usize);
        let records: FxHashMap<_, _> = wanted.into_iter().zip(first_source..).collect();
        for (&index, room) in listing.rooms.iter().filter(|it| records.contains_key(&Source::at(*it.0))) {
            let (source, asked) = (Source::at(index), rooms::places_to_ask(&code, index));
            let steps = asked.clone().map(|at| (at, RoomStep::Ask { is_last_chance: at + 1 == asked.end }));
            for (at, step) in
                steps.chain([(room.rounding.0, RoomStep::Round(room.rounding.1)), (index, RoomStep::Make(*room))])
            {
                plans.get_mut(&code[at].0.pc).into_iter().for_each(|plan| plan.rooms.push((source, step)));
            }
        }
        let calls = traced.iter().filter(|it| matches!(code[it.0].0.control, Control::Call(_)));
        let returns = calls
            .filter_map(|&(at, registers)| Some((code[at].0.next_pc(), (Source::at(at), registers.base()?))))
            .collect();
        let traced: Vec<Traced> = traced.into_iter().map(|(index, registers)| (&code[index].0, registers)).collect();
        let users = traced.iter().map(|it| it.0).filter(|it| plans[&it.pc].needs_locals());
        let user = users.min_by_key(|it| !matches!(it.control, Control::Call(_))).map(|it| it.pc);
        let locals = Arc::new(locals_of(module, range.clone(), &traced, user));
        plans.retain(|_, plan| plan.has_work() || records.contains_key(&plan.source));
        Self {
            entry: range.start,
            locals,
            plans,
            returns,
            end_of_sources: first_source + records.len() as u32,
            records,
        }
    }
}
