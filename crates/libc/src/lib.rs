//! The C library as data: what each function reads, writes, allocates and keeps.
//!
//! The library is not compiled with checks, and its string functions read past their arguments by design. So every
//! checker needs to be told what a call means, and all are told by this one table: Memcheck's stand-ins, the check of
//! variables, the race detector and the runtime of `vakt-cc`. It describes calls, and never makes one.
//!
//! A [`Function`] has one of three bodies:
//!
//! | body | for | ask it with |
//! |---|---|---|
//! | [`Body::Text`] | the string functions, which are hot | [`text::Request::answer`], inlined |
//! | [`Body::Kernel`] | mere wrappers of a system call, which `vakt-syscalls` describes | [`Wrapped::before`] and [`Wrapped::after`] |
//! | [`Body::Parameters`] | all others | [`Function::before`] and [`Function::after`] |
//!
//! The functions that hand out heap blocks are in [`allocators`].
#![forbid(unsafe_code)]

pub mod allocators;
mod formats;
mod function;
mod kernel;
mod parameter;
mod table;
pub mod text;
mod visit;

pub use formats::Class;
pub use function::{Body, Function, Library, Named};
pub use kernel::Wrapped;
pub use table::{OPERATIONS, TABLES, functions};
pub use visit::{Access, Caller, Effect, Listener, Overlap, Saved};
