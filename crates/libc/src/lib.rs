//! The C library as data.
#![forbid(unsafe_code)]

pub mod allocators;
