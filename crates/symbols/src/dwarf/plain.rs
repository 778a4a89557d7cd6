//! The frames of functions that were compiled without optimisation, where each variable keeps one place.

use std::ops::Range;
use std::sync::Arc;

use super::DebugInfo;
use super::entry::Entry;
use crate::{CallFrame, Module, Place, Type};
use vakt_abi::frames::ABOVE_FRAME_POINTER;
use vakt_abi::instructions::sets_frame_pointer;

/// The made-up frame pointer against which locations are worked out.
const FRAME: u64 = 1 << 40;
const LARGEST_FRAME: u64 = 1 << 31;

#[derive(Clone, Debug)]
pub struct Local {
    pub name: String,
    pub ty: Arc<Type>,
    /// From the frame pointer.
    pub offset: i64,
    pub size: u64,
    pub line: Option<u32>,
    /// The code of its block; empty if that is the whole function.
    pub scope: Vec<Range<u64>>,
}

#[derive(Clone, Debug, Default)]
pub struct PlainFunction {
    pub locals: Vec<Local>,
    /// Some variable's place or size is known only at run time.
    pub has_dynamic_locals: bool,
    /// The compiler adds constants of the source's to a local's offset, so an offset may lie outside its variable.
    pub folds_offsets: bool,
}

/// A variable-length array, whose address and length are kept in the frame.
#[derive(Clone, Debug)]
pub struct DynamicArray {
    pub name: String,
    /// The offset of the word that holds the number of elements, less `count_bias`.
    pub count_offset: i64,
    pub count_bias: u64,
    pub element_size: u64,
}

fn made_up_frame(address: u64) -> CallFrame {
    CallFrame::with_frame_pointer(address, FRAME + ABOVE_FRAME_POINTER)
}

/// GCC records its options there.
fn may_be_unoptimised(producer: &str) -> bool {
    let level = producer.split(' ').rfind(|word| word.starts_with("-O"));
    let is_plain_gcc = producer.starts_with("GNU C") && producer.contains(" -") && level.is_none_or(|it| it == "-O0");
    is_plain_gcc || producer.contains("clang version")
}

/// A pragma or an attribute can ask for that. Only then does GCC describe calls, or follow variables as they move.
fn gcc_has_optimised(function: &Entry) -> bool {
    let mut pending: Vec<_> = function.children().collect();
    while let Some(entry) = pending.pop() {
        let moves = entry.attribute(gimli::DW_AT_location).is_some_and(|location| location.exprloc_value().is_none());
        if moves || matches!(entry.tag(), gimli::DW_TAG_call_site | gimli::DW_TAG_GNU_call_site) {
            return true;
        }
        pending.extend(entry.children());
    }
    false
}

/// From DWARF 4 on, Clang marks the functions that it has optimised as having all their calls described.
fn clang_may_have_optimised(function: &Entry) -> bool {
    let marks = [gimli::DW_AT_call_all_calls, gimli::DW_AT_GNU_all_call_sites];
    function.unit.header.version() < 4 || marks.into_iter().any(|mark| function.flag(mark))
}

impl DebugInfo<'_> {
    fn plain_function(&self, module: &Arc<Module>, address: u64) -> Option<PlainFunction> {
        // The unit comes first, because finding a function means reading all of them.
        let unit = self.lines.find_dwarf_and_unit(module.offset_of(address)).skip_all_loads()?;
        let producer = self.units().entry_in(&unit, unit.header.root_offset())?.text(gimli::DW_AT_producer)?;
        may_be_unoptimised(&producer).then_some(())?;
        let root = self.function_at(module.offset_of(address))?;
        let is_gcc = producer.starts_with("GNU");
        let may_be_optimised = if is_gcc { gcc_has_optimised(&root) } else { clang_may_have_optimised(&root) };
        if may_be_optimised {
            return None;
        }
        let mut function = PlainFunction { folds_offsets: !is_gcc, ..PlainFunction::default() };
        let frame = made_up_frame(address);
        for (variable, scope) in self.variables_with_scopes(module, &root, &frame) {
            match (&variable.place, variable.ty.size) {
                _ if variable.is_static => {}
                (&Place::Memory(start), Some(size)) if start.abs_diff(FRAME) < LARGEST_FRAME => {
                    let (offset, line) = (start.wrapping_sub(FRAME) as i64, variable.declared.line);
                    function.locals.push(Local { name: variable.name, ty: variable.ty, offset, size, line, scope });
                }
                _ => function.has_dynamic_locals |= variable.ty.element().is_some(),
            }
        }
        Some(function)
    }
}

impl Module {
    /// The function that starts at `address`, if it is C or C++ that was not optimised and has a frame pointer.
    pub fn plain_function(self: &Arc<Self>, address: u64) -> Option<PlainFunction> {
        sets_frame_pointer(self.file_bytes_at(address)?).then_some(())?;
        self.with_debug_info(|info| info.plain_function(self, address))
    }

    /// Whether the DWARF says that the function at `address` was also inlined somewhere.
    pub fn has_inlined_copies(&self, address: u64) -> bool {
        let is_instance = |function: Entry| function.attribute(gimli::DW_AT_abstract_origin).is_some();
        self.with_debug_info(|info| info.function_at(self.offset_of(address)).map(is_instance)).unwrap_or(false)
    }

    /// The one-dimensional array whose address the code at `address` finds at this offset from its frame pointer.
    pub fn dynamic_array(self: &Arc<Self>, address: u64, offset: i64) -> Option<DynamicArray> {
        // Each word of a made-up frame holds a number that tells which word it is.
        const SCALE: u64 = 1 << 20;
        let code_of = |word: u64| FRAME.checked_sub(word).filter(|&depth| depth < SCALE).map(|depth| depth * SCALE);
        let place = Place::Memory(code_of(FRAME.wrapping_add_signed(offset))?);
        let mut variables = self.functions_in(&made_up_frame(address), code_of).into_iter().flat_map(|it| it.variables);
        let array = variables.find(|variable| variable.place == place && variable.in_scope)?;
        let element_size = array.ty.element()?.size.filter(|size| (1..SCALE).contains(size))?;
        let count = array.ty.size? / element_size;
        let (count_offset, count_bias) = (-((count / SCALE) as i64), count % SCALE);
        (count_offset != 0 && count_bias <= 1).then_some(DynamicArray {
            name: array.name,
            count_offset,
            count_bias,
            element_size,
        })
    }
}
