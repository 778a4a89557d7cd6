//! Where a function keeps its variables, and how it was compiled.

use std::ops::Range;
use std::sync::Arc;

use super::entry::Entry;
use super::{DebugInfo, names};
use crate::{CallFrame, Language, Module, Place, Registers, Type};
use vakt_abi::frames::ABOVE_FRAME_BASE;
use vakt_abi::instructions::{frame_depths, optimised_frame_depths, sets_frame_pointer};

/// The made-up frame pointer and stack pointer against which locations are worked out.
const FRAME: u64 = 1 << 40;
const STACK: u64 = 1 << 42;
/// A plain function has set its frame pointer within this many bytes.
const PAST_FRAME_POINTER: u64 = 8;
const LARGEST_FRAME: u64 = 1 << 31;

#[derive(Clone, Debug)]
pub struct Local {
    /// Empty for a parameter that has none.
    pub name: String,
    pub ty: Arc<Type>,
    /// From the frame pointer, or from where the function would have it.
    pub offset: i64,
    pub size: u64,
    pub line: Option<u32>,
    /// The code of its block; empty if that is the whole function.
    pub scope: Vec<Range<u64>>,
}

/// Why the variables of a function are not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undescribed {
    NoDebugInfo,
    /// Neither the unit's `.dwo` file nor the program's `.dwp` file was found.
    SplitFileMissing,
    /// The debug information has lines, but no variables.
    LinesOnly,
    /// The optimiser has made it a copy of a function that does the same.
    Merged,
    Assembly,
    /// It is neither C nor C++, or comes from neither GCC nor Clang.
    OtherLanguage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    /// Without optimisation, so each variable keeps one place.
    Plain,
    /// The same, but with a prologue that aligns the stack before it sets the frame pointer.
    Realigned,
    Optimised,
    /// The debug information does not say.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct FunctionFrame {
    pub build: Build,
    pub is_clang: bool,
    pub language: Language,
    /// The unit describes lines and functions, but no variables.
    pub lacks_variables: bool,
    pub locals: Vec<Local>,
    /// Those whose offset is from where the prologue leaves the stack pointer.
    pub above_stack_pointer: Vec<Local>,
    /// Some variable's place or size is known only at run time.
    pub has_dynamic_locals: bool,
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

fn made_up_frame(module: &Module, address: u64, build: Build) -> CallFrame {
    let code = module.function_at(address).and_then(|it| module.file_bytes_at(it.address)?.get(..it.size as usize));
    let depths = if build == Build::Plain { frame_depths } else { optimised_frame_depths };
    let [sp, fp] = depths(code.unwrap_or_default()).map(|depth| FRAME.checked_sub(depth?));
    let registers = Registers::from_sp_fp(sp.unwrap_or(STACK), fp.unwrap_or(0));
    CallFrame { registers, ..CallFrame::with_frame_pointer(address, FRAME + ABOVE_FRAME_BASE) }
}

/// GCC records its options in the producer's name.
fn gcc_build(producer: &str, function: &Entry) -> Build {
    match () {
        _ if names_optimisation(producer) || gcc_has_optimised(function) => Build::Optimised,
        _ if producer.contains(" -") => Build::Plain,
        _ => Build::Unknown,
    }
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
fn clang_build(function: &Entry) -> Build {
    let marks = [gimli::DW_AT_call_all_calls, gimli::DW_AT_GNU_all_call_sites];
    match marks.into_iter().any(|mark| function.flag(mark)) {
        true => Build::Optimised,
        false if function.unit.header.version() < 4 => Build::Unknown,
        false => Build::Plain,
    }
}

impl<'a> DebugInfo<'a> {
    fn function_frame(&self, module: &Arc<Module>, address: u64, wants_optimised: bool) -> Described {
        // The unit comes first, because finding a function means reading all of them.
        let unit = self.unit_at(module.offset_of(address)).ok_or(Undescribed::NoDebugInfo)?;
        if unit.unit.dwo_id.is_some() && unit.unit.dwarf.file_type != gimli::DwarfFileType::Dwo {
            return Err(Undescribed::SplitFileMissing);
        }
        if unit.language() == Some(gimli::DW_LANG_Mips_Assembler) {
            return Err(Undescribed::Assembly);
        }
        let producer = unit.text(gimli::DW_AT_producer).unwrap_or_default();
        let is_clang = producer.contains("clang version");
        if !is_clang && !producer.starts_with("GNU C") && !producer.starts_with("GNU GIMPLE") {
            return Err(Undescribed::OtherLanguage);
        }
        let root = self.function_at(module.offset_of(address)).filter(|it| it.raw.has_attr(gimli::DW_AT_frame_base));
        let root = root.ok_or_else(|| match () {
            _ if is_clang => Undescribed::LinesOnly,
            _ if names_optimisation(&producer) => Undescribed::Merged,
            _ => Undescribed::NoDebugInfo,
        })?;
        let build = match if is_clang { clang_build(&root) } else { gcc_build(&producer, &root) } {
            Build::Plain if !module.sets_frame_pointer(address) => Build::Realigned,
            build => build,
        };
        let mut function = FunctionFrame {
            build,
            is_clang,
            language: names::language(&root),
            lacks_variables: producer.split(' ').any(|word| word == "-g1" || word == "-ggdb1"),
            locals: Vec::new(),
            above_stack_pointer: Vec::new(),
            has_dynamic_locals: false,
        };
        if build == Build::Plain || wants_optimised {
            // DWARF 2 says where the frame is for each instruction, and at the first it has no frame pointer yet.
            let within = address + if build == Build::Plain { PAST_FRAME_POINTER } else { 0 };
            self.add_locals(&mut function, module, &root, within);
        }
        Ok(function)
    }

    fn add_locals(&self, function: &mut FunctionFrame, module: &Arc<Module>, root: &Entry<'_, 'a>, address: u64) {
        for (variable, scope) in
            self.variables_with_scopes(module, root, &made_up_frame(module, address, function.build))
        {
            let (list, offset, size) = match (&variable.place, variable.ty.size) {
                _ if variable.is_static => continue,
                (&Place::Memory(start), Some(size)) if start.abs_diff(FRAME) < LARGEST_FRAME => {
                    (&mut function.locals, start.wrapping_sub(FRAME) as i64, size)
                }
                (&Place::Memory(start), Some(size)) if start.abs_diff(STACK) < LARGEST_FRAME => {
                    (&mut function.above_stack_pointer, start.wrapping_sub(STACK) as i64, size)
                }
                _ => {
                    function.has_dynamic_locals |= variable.ty.element().is_some();
                    continue;
                }
            };
            list.push(Local {
                name: variable.name,
                ty: variable.ty,
                offset,
                size,
                line: variable.declared.line,
                scope,
            });
        }
    }
}

type Described = Result<FunctionFrame, Undescribed>;

impl Module {
    /// Whether the function that starts at `address` begins by setting a frame pointer.
    pub fn sets_frame_pointer(&self, address: u64) -> bool {
        self.file_bytes_at(address).is_some_and(sets_frame_pointer)
    }

    /// The frame of the function that starts at `address`. Unless it is plain, its locals are listed only on request.
    pub fn function_frame(self: &Arc<Self>, address: u64, wants_optimised: bool) -> Described {
        let described = self.with_debug_info(|info| Some(info.function_frame(self, address, wants_optimised)));
        described.unwrap_or(Err(Undescribed::NoDebugInfo))
    }

    /// Whether the function that starts at `address` is known to be C or C++ that was not optimised.
    pub fn is_unoptimised(self: &Arc<Self>, address: u64) -> bool {
        self.sets_frame_pointer(address) && self.function_frame(address, false).is_ok_and(|it| it.build == Build::Plain)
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
        let mut variables = self
            .functions_in(&made_up_frame(self, address, Build::Plain), code_of)
            .into_iter()
            .flat_map(|it| it.variables);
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

fn names_optimisation(producer: &str) -> bool {
    producer.split(' ').rfind(|word| word.starts_with("-O")).is_some_and(|level| level != "-O0")
}
