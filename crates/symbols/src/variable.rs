//! The program's local and global variables.

use std::ops::Range;
use std::sync::Arc;

use crate::types::{Type, TypeRef};
use crate::{CallFrame, Frame, Module, Modules};

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub ty: Arc<Type>,
    pub place: Place,
    /// The file, line and column of the declaration, and the function that owns a local.
    pub declared: Frame,
    pub is_parameter: bool,
    /// It lives as long as the program does: a global, or a static local.
    pub is_static: bool,
    /// The frame's instruction lies in the variable's block.
    pub in_scope: bool,
    /// Resolves the pointers in `ty`.
    pub module: Arc<Module>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Memory(u64),
    /// In registers or nowhere, but these parts of its value are known.
    Parts(Vec<Part>),
    Unknown,
}

/// Up to eight bytes of a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub offset: u64,
    pub size: u64,
    pub value: u64,
}

impl Place {
    /// A word whose low `size` bytes are those at `offset`.
    pub fn read(&self, offset: u64, size: u64, read: &mut dyn FnMut(u64) -> Option<u64>) -> Option<u64> {
        match self {
            Self::Memory(address) => read(address.checked_add(offset)?),
            Self::Parts(parts) => parts.iter().find_map(|part| {
                let skipped = offset.checked_sub(part.offset).filter(|&skipped| skipped < 8)?;
                (skipped.checked_add(size)? <= part.size).then(|| part.value >> (8 * skipped))
            }),
            Self::Unknown => None,
        }
    }
}

impl Variable {
    /// The memory that the variable takes up.
    pub fn extent(&self) -> Option<Range<u64>> {
        let Place::Memory(start) = self.place else { return None };
        Some(start..start.checked_add(self.ty.size?)?)
    }

    /// The value of a scalar, enumeration or pointer, as the source would write it.
    pub fn value(&self, mut read: impl FnMut(u64) -> Option<u64>) -> Option<String> {
        self.ty.format_value(self.place.read(0, self.ty.size?, &mut read)?)
    }
}

/// A function that has a share in a frame.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: Option<String>,
    /// Known only while it is active.
    pub returns: Option<Arc<Type>>,
    /// False for a call that was inlined elsewhere in the frame's function, and has only left memory behind.
    pub is_active: bool,
    /// Those in scope, and those out of scope that have memory.
    pub variables: Vec<Variable>,
}

impl Module {
    /// The functions of a frame: first the active ones, innermost first as in [`symbolize`](Self::symbolize).
    ///
    /// With [`CallFrame::at`] in place of a real frame, only static variables have a place.
    pub fn functions_in(
        self: &Arc<Self>,
        frame: &CallFrame,
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> Vec<Function> {
        self.with_debug_info(|info| info.functions(self, frame, &mut read)).unwrap_or_default()
    }

    /// The last global or static variable that starts at or before `address`, and the first that starts after it.
    pub fn globals_around(self: &Arc<Self>, address: u64) -> [Option<Variable>; 2] {
        self.with_debug_info(|info| Some(info.globals_around(self, self.offset_of(address)))).unwrap_or_default()
    }

    /// The global or static variable that covers `address`.
    pub fn global_at(self: &Arc<Self>, address: u64) -> Option<Variable> {
        let [before, _] = self.globals_around(address);
        before.filter(|variable| variable.extent().is_some_and(|extent| extent.contains(&address)))
    }

    /// The globals that are defined in the same source file as the code at `address`.
    pub fn globals_beside(self: &Arc<Self>, address: u64) -> Vec<Variable> {
        self.with_debug_info(|info| info.globals_of_unit(self, self.offset_of(address))).unwrap_or_default()
    }

    /// The global that the code at `address` would mean by `name`.
    pub fn global_named(self: &Arc<Self>, name: &str, address: u64) -> Option<Variable> {
        let beside = self.globals_beside(address).into_iter().find(|variable| variable.name == name);
        beside.or_else(|| self.with_debug_info(|info| info.global_named(self, name)))
    }

    /// The type that the code at `address` would mean by `name`: `Account`, `struct point`, `ns::Node`.
    pub fn type_named(&self, name: &str, address: u64) -> Option<Arc<Type>> {
        self.with_debug_info(|info| info.type_named(name, self.offset_of(address)))
    }

    /// Builds a type that one of this module's types refers to.
    pub fn resolve(&self, reference: TypeRef) -> Option<Arc<Type>> {
        self.with_debug_info(|info| info.type_at(reference.0))
    }

    /// Whether its variables are worth opening its DWARF for: those of the system's libraries explain nothing.
    pub fn has_own_variables(&self) -> bool {
        if self.is_system_library() { self.has_own_debug_info() } else { self.has_debug_info() }
    }

    pub fn is_system_library(&self) -> bool {
        let folders = ["/usr/lib", "/usr/lib64", "/lib", "/lib64"];
        let is_in_one = || folders.iter().any(|folder| self.path().starts_with(folder));
        self.is_system_library.get_or_init(|| self.soname().is_some() && is_in_one())
    }
}

impl Modules {
    /// The variables of a frame, those of the innermost inlined function first. The system's libraries have none.
    pub fn locals(&self, frame: &CallFrame, read: impl FnMut(u64) -> Option<u64>) -> Vec<Variable> {
        let module = self.find(frame.code_address()).filter(|module| module.has_own_variables());
        let functions = module.map(|module| module.functions_in(frame, read)).unwrap_or_default();
        functions.into_iter().flat_map(|function| function.variables).collect()
    }
}
