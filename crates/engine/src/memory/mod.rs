//! The address space: who owns what, the program's memory, and its shadow.

pub mod arena;
pub mod direction;
pub mod layout;
pub mod limits;
pub mod listing;
pub mod maps;
pub mod own_image;
mod pages;
pub mod program;
pub mod shadow;
