//! What a translation tells the engine when it comes back.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum ExitKind {
    /// The program goes on at `pc`.
    Link,
    /// The engine must carry out the instruction at `pc`.
    Syscall,
    ClientRequest,
    Identify,
    Breakpoint,
    DebugTrap,
    Unsupported,
    /// The program's bytes from `pc` are no longer those that were translated.
    Stale,
    /// The tool has left something for the engine to do before the instruction at `pc`.
    Yield,
    /// The block at `pc` has run often enough to be translated again.
    Hot,
}

/// The record that follows an exit's stub in the cache. Offsets are from the start of the cache.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed)]
pub struct Exit {
    pub pc: u64,
    /// Of the jump that leads to the stub, as [`patch`](crate::patch) takes it.
    pub site: u32,
    /// For the engine: the record of the next exit that is linked to the same block, or 0.
    pub next_linked: u32,
    pub kind: ExitKind,
    pub version: u8,
    /// Of the instruction at `pc`, if the engine must carry it out and go on after it.
    pub length: u8,
}
