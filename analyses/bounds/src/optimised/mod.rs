//! Bounds in optimised code: a local or global whose address goes to another function is checked there.
//!
//! Within a function an optimiser folds offsets freely, so an address proves nothing. But a pointer that is passed as an
//! argument lies in its object or just past it. So the caller tags its arguments, and the callee checks those accesses
//! that are sure to come from one. Both are planned for the whole function before it runs. The owner's own accesses are
//! only kept out of the variable's `margins`.

mod instrument;
mod margins;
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
use vakt_ir::{Access, AccessKind, Control, Instruction, Shape, StackChange};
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

/// An access whose address began in a variable, and has moved since.
#[derive(Clone, Copy, PartialEq)]
struct Stray {
    origin: Origin,
    /// The instruction adds the index itself, to a constant.
    is_subscript: bool,
}

pub struct Optimised {
    entry: u64,
    locals: Arc<Locals>,
    steps: FxHashMap<u64, Step>,
    /// With the depth, if that is known.
    strays: FxHashMap<u64, (Option<i32>, [Option<Stray>; 2])>,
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
    let arguments = exact_accesses(instruction).map(|it| it.map_or(0, |access| registers.address(access).arguments()));
    (arguments != [0; 2]).then_some(Step::Check { depth, arguments })
}

/// A vector load may begin past the end, if it stays within the page.
fn exact_accesses(instruction: &Instruction) -> [Option<&Access>; 2] {
    let is_exact = |it: &&Access| it.shape == Shape::Plain && (it.kind != AccessKind::Read || it.size <= 8);
    [0, 1].map(|number| instruction.accesses().get(number).filter(is_exact))
}

fn stray(access: &Access, registers: &Registers) -> Option<Stray> {
    // Collectors walk over whole frames and sections, a word at a time.
    let may_be_scan = access.kind == AccessKind::Read && access.size == 8 && access.scaled_cells.is_empty();
    let origin = Some(registers.address(access)).filter(|origin| origin.is_moved() && !may_be_scan)?;
    Some(Stray { origin, is_subscript: registers.is_subscript(access) })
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
            canary = canary.or(Some(offset).filter(|_| vakt_host::idioms::reads_canary(last)));
        }
    }
    addressed.sort_unstable();
    let list = user.and_then(|user| {
        let mut frame = module.function_frame(range.start, true).ok()?;
        if let Some(depth) = depth_of_body(code).filter(|_| frame.is_clang) {
            frame.above_stack_pointer.iter_mut().for_each(|local| local.offset += in_frame(depth));
            frame.locals.append(&mut frame.above_stack_pointer);
        }
        let saved = ABOVE_FRAME_POINTER as i64 - module.saved_area_at(user)?.size as i64;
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
        let (mut steps, mut strays) = (FxHashMap::default(), FxHashMap::default());
        let (mut returns, mut lends_local, mut indexes_local) = (Vec::new(), None, None);
        for &(instruction, registers) in &traced {
            let origins = exact_accesses(instruction).map(|access| stray(access?, registers));
            if origins != [None; 2] {
                let depth = registers.depth().and_then(|depth| depth.try_into().ok());
                let has_local =
                    depth.is_some() && origins.iter().flatten().any(|it| matches!(it.origin, Origin::Frame { .. }));
                indexes_local = indexes_local.or(has_local.then_some(instruction.pc));
                strays.insert(instruction.pc, (depth, origins));
            }
            let Some(step) = step_at(instruction, registers, leaves) else { continue };
            if let (Step::Pass { origins, .. }, Control::Call(_)) = (&step, instruction.control) {
                returns.push(instruction.next_pc());
                let has_local = origins.iter().any(|origin| matches!(origin, Origin::Frame { .. }));
                lends_local = lends_local.or(has_local.then_some(instruction.pc));
            }
            steps.insert(instruction.pc, step);
        }
        let locals = Arc::new(locals_of(module, range.clone(), &traced, lends_local.or(indexes_local)));
        Self { entry: range.start, locals, steps, strays, returns }
    }
}
