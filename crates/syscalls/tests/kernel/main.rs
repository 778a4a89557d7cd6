//! The table against the running kernel and its headers.

mod descriptions;
mod files;
mod processes;
mod rings;
mod scene;
mod sockets;
