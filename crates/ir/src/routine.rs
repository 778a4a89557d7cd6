//! Functions that a back end may carry out with no ordinary call of Rust, for a tool that stands in for them.

/// A function of the C library's, at whose entry the thread is. The back end does a string function only if the shadow of each byte
/// that it reads is 0, and that of each byte that it writes is 0 or 0xFF, which it makes 0. It declines 0xFF a little
/// below the stack pointer, and may decline anything else.
///
/// Vector registers and flags are lost, as the calling convention allows, and so is the result's register if it declines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routine {
    /// `memcmp`, which reads up to the first difference.
    CompareBytes,
    /// `strcmp`.
    CompareText,
    /// `strncmp`.
    CompareTextUpTo,
    /// `strlen`.
    Length,
    /// `memchr`.
    FindInBytes,
    /// `strchr`.
    FindInText,
    /// `memcpy`, or `mempcpy` if it `gives_end`. It declines ranges that overlap. `with_shadow`, the source's shadow may
    /// have 0xFF too, and is copied.
    Copy { with_shadow: bool, gives_end: bool },
    /// `memset`.
    Fill,
    /// Any function with two arguments at most. The tool's own `shortcut` does it, and is given this number and little else.
    Shortcut(u8),
}

/// All that a [`Routine::Shortcut`] knows of the thread's registers.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct FunctionEntry {
    pub arguments: [u64; 2],
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// 0 on a processor that has no link register.
    pub link: u64,
    pub number: u64,
}
