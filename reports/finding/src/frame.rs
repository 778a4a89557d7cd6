//! One call in a stack.

use crate::Address;
use crate::short_name::shorten;

record! {
    pub struct Frame {
        /// Demangled, with its parameters where the language has them in the symbol.
        pub function: Option<String>,
        pub file: Option<String>,
        pub line: Option<u32>,
        /// Counted in bytes from 1.
        pub column: Option<u32>,
        /// The program or library.
        pub module: Option<String>,
        /// The symbol as the linker has it, when that differs from `function`.
        pub linkage_name: Option<String>,
        /// What a suppression for Valgrind must call an inlined function. It is not kept in files.
        #[serde(skip_serializing)]
        pub declared_name: Option<String>,
        /// This call was inlined into the next frame.
        pub inlined: bool,
        /// The function had ended with a jump to the previous frame's, and so was no longer on the stack.
        pub tail_call: bool,
        /// The function is one of the program's own that only stand for the allocator's, as `xmalloc` does.
        pub wraps_allocator: bool,
        pub address: Option<Address>,
        /// The address as the module's own file counts it.
        pub module_offset: Option<Address>,
        /// The address as counted from the start of the function, where a log gives no other.
        pub function_offset: Option<Address>,
        pub build_id: Option<String>,
        /// Tells the line from the others of its function, by what was compiled and not by its number.
        pub site: Option<String>,
        /// The text of `line`, so that a finding can be shown where its source is not.
        pub source: Option<String>,
        /// `file` was found, but is not the text that was compiled.
        pub source_changed: bool,
    }
}

impl Frame {
    /// The function without return type, template arguments, parameters or compiler suffixes:
    /// `std::vector::push_back`.
    pub fn short_function(&self) -> Option<String> {
        self.function.as_deref().map(shorten)
    }

    /// The last part of `file`.
    pub fn file_name(&self) -> Option<&str> {
        self.file.as_deref().map(last_part)
    }

    /// The last part of `module`.
    pub fn module_name(&self) -> Option<&str> {
        self.module.as_deref().map(last_part)
    }
}

fn last_part(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}
