//! The profiles of memory: Massif's over time, and DHAT's by allocation site.

mod frames;
mod sites;
mod timeline;

pub use frames::{Frame, Stack};
pub use sites::{Site, Sites};
pub use timeline::{Node, Snapshot, Timeline};
