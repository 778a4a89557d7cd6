//! The two runtimes, and the names of their files.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    /// For the address, leak and undefined-behaviour checks.
    Common,
    /// That, and the race detector.
    Threads,
}

impl Runtime {
    /// Also that of its crate's folder.
    pub fn name(self) -> &'static str {
        if self == Self::Common { "runtime" } else { "thread-runtime" }
    }

    pub fn object(self) -> String {
        format!("{}.o", self.name())
    }

    /// The list of the symbols that libraries get from the program.
    pub fn exports(self) -> String {
        format!("{}.list", self.name())
    }
}
