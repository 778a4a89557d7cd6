//! The back end for the processor that Vakt is built for.
//!
//! Vakt runs the program on the processor that it runs on itself, so the choice is made once, here, at compile time.
//! Every back end has the same modules, and nothing outside `arch/` names one.

#[cfg(target_arch = "aarch64")]
pub use vakt_aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use vakt_x86_64::*;
