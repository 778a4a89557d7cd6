//! What a program's files say about its addresses: symbols, call frames, source lines, variables and types.
//!
//! [`Modules`] lists the loaded objects. Registering one only maps its file; every table is built on first use.
//! Addresses in this interface are those of the running program unless they are called offsets.
//! Damaged input yields fewer answers, never an error or a panic.

mod calls;
mod debug_file;
mod debuginfod;
mod demangle;
mod dwarf;
mod elf;
mod expression;
mod heap;
mod image;
mod module;
mod modules;
mod name_set;
mod pointers;
mod position;
mod slots;
mod symbol_index;
mod symbolize;
mod tail_calls;
mod types;
mod unwind;
mod variable;

pub use debuginfod::{Debuginfod, libraries_of};
pub use demangle::demangle;
pub use dwarf::{Build, CompiledFile, DynamicArray, FunctionFrame, Local, Undescribed};
pub use elf::{Binding, Symbol};
pub use heap::{Allocator, Block, BlockType};
pub use module::Module;
pub use modules::{ForkGuard, Modules};
pub use name_set::NameSet;
pub use pointers::{Pointer, pointers};
pub use position::{Position, Step};
pub use slots::{PointerSlot, PointsTo};
pub use symbolize::{Frame, code_addresses};
pub use tail_calls::TailCall;
pub use types::{Language, Member, Record, Scalar, Type, TypeKind, TypeRef};
pub use unwind::{Basis, CallFrame, KnownStacks, Registers, SavedArea, StackShape, StackShapes, Unwinder, WalkStart};
pub use vakt_abi::frames::{ABOVE_FRAME_BASE, RED_ZONE};
pub use variable::{Function, Part, Place, Variable};

/// Why a file could not be registered as a module.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("not a regular file")]
    NotAFile,
    #[error("not a little-endian ELF program or library")]
    NotElf,
    #[error("the mapping is not one of the file's code segments")]
    NotASegment,
}
