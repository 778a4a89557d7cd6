//! Bounds in optimised code: a local or global whose address goes to another function is checked there.
//!
//! Within a function an optimiser folds offsets freely, so an address proves nothing. But a pointer that is passed as an
//! argument lies in its object or just past it. So the caller tags its arguments, and the callee checks those accesses
//! that are sure to come from one. Both are planned for the whole function before it runs.

mod instrument;
mod origins;
mod slots;

pub use instrument::OptimisedTracker;

use crate::function::decode;
use crate::linear;
use crate::locals::Locals;
use origins::{Origin, Registers};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use vakt_engine::{MACHINE, Process};
use vakt_ir::flow::Flow;
use vakt_ir::{AccessKind, Control, Instruction, Shape, StackChange};
use vakt_symbols::{ABOVE_FRAME_POINTER, Module};

/// No table of a `switch` is followed further.
const MOST_LABELS: u64 = 4096;

/// What is to be done at an instruction. `depth` is the stack pointer, from where it stood at the function's entry.
enum Step {
    /// For each access, the arguments that its address comes from.
    Check { depth: i32, arguments: [u8; 2] },
    /// A call, or a jump to another function, with what is in the registers of its arguments.
    Pass { depth: i32, origins: Vec<Origin> },
}

pub struct Optimised {
    entry: u64,
    locals: Arc<Locals>,
    steps: FxHashMap<u64, Step>,
    /// Where the calls among the steps return.
    returns: Vec<u64>,
}

/// An offset from the stack pointer at a function's entry, as one from where its frame pointer would be.
fn in_frame(offset: i64) -> i64 {
    offset + ABOVE_FRAME_POINTER as i64 - i64::from(MACHINE.pushed_by_call())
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
fn labels(process: &Process, module: &Module, code: &[(Instruction, Flow)]) -> Vec<u64> {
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
    let mut labels = tables.clone();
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

fn step_at(instruction: &Instruction, registers: &Registers, leaves: impl Fn(u64) -> bool) -> Option<Step> {
    let depth = registers.depth()?.try_into().ok()?;
    let is_call = match instruction.control {
        Control::Call(_) => true,
        Control::Jump(target) => depth == 0 && target.is_none_or(leaves),
        _ => false,
    };
    if is_call {
        let origins: Vec<_> = MACHINE.arguments.iter().map(|&register| registers.get(register)).collect();
        return Some(Step::Pass { depth, origins });
    }
    let arguments = [0, 1].map(|number| match instruction.accesses().get(number) {
        // A vector load may begin past the end, if it stays within the page.
        Some(access) if access.kind == AccessKind::Read && access.size > 8 => 0,
        Some(access) if access.shape == Shape::Plain => registers.address(access).arguments(),
        _ => 0,
    });
    (arguments != [0; 2]).then_some(Step::Check { depth, arguments })
}

type Traced<'a> = (&'a Instruction, &'a Registers);

/// Where the prologue leaves the stack pointer, which Clang counts its locals from.
fn depth_of_body(code: &[Traced]) -> Option<i64> {
    let lowers = |(it, _): &&Traced| matches!(it.stack, StackChange::By(..0)) && it.accesses().is_empty();
    let (instruction, registers) = code.iter().find(lowers)?;
    let StackChange::By(bytes) = instruction.stack else { return None };
    let depth = registers.depth()? + i64::from(bytes);
    let calls = code.iter().filter(|(it, _)| matches!(it.control, Control::Call(_)));
    (calls.filter_map(|(_, registers)| registers.depth()).max()? == depth).then_some(depth)
}

fn locals_of(module: &Arc<Module>, range: Range<u64>, code: &[Traced], call: Option<u64>) -> Locals {
    let offset_of = |origin| if let Origin::Frame { offset, .. } = origin { Some(in_frame(offset)) } else { None };
    let (mut addressed, mut used, mut canary) = (Vec::new(), Vec::new(), None);
    for (&(last, _), &(instruction, registers)) in code.iter().zip(&code[1..]).filter(|_| call.is_some()) {
        let written = (last.writes & MACHINE.general).indexes().map(|cell| registers.get(MACHINE.cells[cell].start));
        addressed.extend(written.filter_map(offset_of));
        for access in instruction.accesses() {
            let Some(offset) = offset_of(registers.address(access)) else { continue };
            used.push(offset..offset + i64::from(access.size));
            canary = canary.or(Some(offset).filter(|_| vakt_host::idioms::reads_canary(last)));
        }
    }
    addressed.sort_unstable();
    let list = call.and_then(|call| {
        let mut frame = module.function_frame(range.start, true).ok()?;
        if let Some(depth) = depth_of_body(code).filter(|_| frame.is_clang) {
            frame.above_stack_pointer.iter_mut().for_each(|local| local.offset += in_frame(depth));
            frame.locals.append(&mut frame.above_stack_pointer);
        }
        let saved = ABOVE_FRAME_POINTER as i64 - module.saved_area_at(call)?.size as i64;
        // A pointer just past an array says nothing about what lies there.
        used.extend(addressed.iter().map(|&offset| offset..offset));
        Some(slots::of(frame.locals, canary.unwrap_or(saved).min(saved), &used))
    });
    Locals { module: module.clone(), code: range, list: list.unwrap_or_default(), addressed }
}

impl Optimised {
    /// `table` is the module's table of addresses.
    pub fn new(process: &Process, module: &Arc<Module>, range: Range<u64>, table: &[Range<u64>]) -> Self {
        let code = decode_with_cold_parts(process, module, &range);
        let table_entry = |at: u64| table.iter().any(|it| it.contains(&at)).then(|| process.memory().word(at))?;
        let before = origins::trace(&code, range.start, &labels(process, module, &code), &table_entry);
        let traced = code.iter().zip(&before).filter(|(it, _)| range.contains(&it.0.pc));
        let traced: Vec<Traced> = traced.filter_map(|(it, registers)| Some((&it.0, registers.as_ref()?))).collect();
        let leaves = |target| code.binary_search_by_key(&target, |it| it.0.pc).is_err();
        let (mut steps, mut returns, mut lends_local) = (FxHashMap::default(), Vec::new(), None);
        for &(instruction, registers) in &traced {
            let Some(step) = step_at(instruction, registers, leaves) else { continue };
            if let (Step::Pass { origins, .. }, Control::Call(_)) = (&step, instruction.control) {
                returns.push(instruction.next_pc());
                let has_local = origins.iter().any(|origin| matches!(origin, Origin::Frame { .. }));
                lends_local = lends_local.or(has_local.then_some(instruction.pc));
            }
            steps.insert(instruction.pc, step);
        }
        Self { entry: range.start, locals: Arc::new(locals_of(module, range, &traced, lends_local)), steps, returns }
    }
}
