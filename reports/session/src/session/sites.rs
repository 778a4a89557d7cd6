//! Tells a line from the others of its function, with neither its number nor its text.
//!
//! The compiled program shows the *shape* of each line: the columns that have code, and the functions that it calls.
//! Few lines of a function share a shape, and those that do are numbered from the top. So a site changes only if its
//! own line does, or if a line of just the same shape is added above it in that function.

use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use vakt_finding::{FINGERPRINT_FRAMES, Finding, Frame, fnv1a, shorten};
use vakt_symbols::{Module, Modules, Symbol, demangle};

#[derive(Default, PartialEq, Debug)]
struct Shape {
    columns: BTreeSet<u32>,
    callees: BTreeSet<String>,
}

/// By short function name and file, and then by line.
type Shapes = BTreeMap<(String, String), BTreeMap<u32, Shape>>;

/// The functions of a compilation unit, by short name.
type Unit = FxHashMap<String, Vec<Range<u64>>>;

#[derive(Default)]
pub(super) struct Sites {
    /// By the start of a function.
    shapes: FxHashMap<u64, Arc<Shapes>>,
    /// By the start of the unit's code.
    units: FxHashMap<u64, Unit>,
}

impl Sites {
    /// Gives a site to each frame that the fingerprint is made of.
    pub fn add_to(&mut self, finding: &mut Finding, modules: &Modules) {
        let Finding { stack, other, allocated, .. } = finding;
        for (stack, wanted) in [(stack, FINGERPRINT_FRAMES), (other, FINGERPRINT_FRAMES), (allocated, 1)] {
            let mut places = Vec::new();
            for frame in stack.iter_mut().filter(|frame| frame.is_own() && !frame.tail_call && !frame.wraps_allocator) {
                // The frames of a recursion count as one.
                places.push((frame.function.clone(), frame.line.ok_or(frame.address), frame.column));
                places.dedup();
                if places.len() > wanted {
                    break;
                }
                frame.site = self.site(frame, modules);
            }
        }
    }

    fn site(&mut self, frame: &Frame, modules: &Modules) -> Option<String> {
        let address = frame.address?.0;
        let module = modules.find(address)?;
        let function = module.function_at(address)?;
        let (Some(file), Some(line)) = (&frame.file, frame.line) else {
            return Some(without_lines(&module, extent(&function), address));
        };
        if !self.shapes.contains_key(&function.address) {
            let shapes = self.with_namesakes(&module, &function);
            self.shapes.insert(function.address, shapes.into());
        }
        let lines = self.shapes[&function.address].get(&(frame.short_function().unwrap_or_default(), file.clone()))?;
        let shape = lines.get(&line)?;
        let alike_above = lines.range(..line).filter(|(_, other)| *other == shape).count();
        let columns = shape.columns.iter().map(u32::to_string);
        let spelled = Vec::from_iter(columns.chain(shape.callees.iter().cloned())).join(" ");
        Some(format!("{:08x}-{alike_above}", fnv1a(spelled.as_bytes()) >> 32))
    }

    /// Overloads and lambdas share a short name, so their lines are numbered together.
    fn with_namesakes(&mut self, module: &Module, function: &Symbol) -> Shapes {
        let mut shapes = shapes_in(module, extent(function));
        let code = module.unit_ranges(function.address);
        let Some(first) = code.first() else { return shapes };
        let unit = self.units.entry(first.start).or_insert_with(|| {
            let holder = |address: u64| code.get(code.partition_point(|range| range.end <= address));
            let mut unit = Unit::default();
            for other in module.functions().filter(|it| holder(it.address).is_some_and(|at| at.contains(&it.address))) {
                unit.entry(short_name(other.name())).or_default().push(extent(&other));
            }
            unit
        });
        let namesakes = unit.get(&short_name(function.name())).into_iter().flatten();
        for namesake in namesakes.filter(|range| range.start != function.address) {
            for (name, lines) in shapes_in(module, namesake.clone()) {
                let Some(known) = shapes.get_mut(&name) else { continue };
                lines.into_iter().for_each(|(line, shape)| _ = known.entry(line).or_insert(shape));
            }
        }
        shapes
    }
}

fn extent(function: &Symbol) -> Range<u64> {
    function.address..function.address.saturating_add(function.size)
}

fn short_name(symbol: &[u8]) -> String {
    shorten(&demangle(&String::from_utf8_lossy(symbol)))
}

fn shapes_in(module: &Module, code: Range<u64>) -> Shapes {
    let calls = module.calls_in(code.clone());
    let mut shapes = Shapes::new();
    for row in module.line_ranges(code) {
        let within = calls[calls.partition_point(|call| call.0 < row.start)..].iter().take_while(|it| it.0 < row.end);
        let mut callees = Vec::from_iter(within.map(|(_, name)| short_name(name)));
        for frame in module.symbolize(row.start) {
            let name = frame.function.as_deref().map(shorten).unwrap_or_default();
            // An inlined function is the callee of the next frame.
            let called = std::mem::replace(&mut callees, vec![name.clone()]);
            if let (Some(file), Some(line)) = (frame.file, frame.line) {
                let shape = shapes.entry((name, file)).or_default().entry(line).or_default();
                shape.columns.extend(frame.column);
                shape.callees.extend(called);
            }
        }
    }
    shapes
}

/// A call is known by its callee, and any other instruction by its offset in the function.
fn without_lines(module: &Module, function: Range<u64>, address: u64) -> String {
    let calls = module.calls_in(function.start..address + 1);
    match calls.split_last() {
        Some(((at, callee), earlier)) if module.is_one_call(*at..address + 1) => {
            let callee = short_name(callee);
            format!("{callee}-{}", earlier.iter().filter(|call| short_name(&call.1) == callee).count())
        }
        _ => format!("+{:#x}", address - function.start),
    }
}
