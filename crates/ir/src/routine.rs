//! String functions that a back end may carry out by itself, for a tool that stands in for them.

/// A function of the C library's, at whose entry the thread is. The back end does it only if the shadow of each byte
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
    /// `memcpy`. It declines ranges that overlap.
    Copy,
    /// The same, but the source's shadow may have 0xFF too, and is copied.
    CopyWithShadow,
    /// `memset`.
    Fill,
}
