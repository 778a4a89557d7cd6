//! The profiles of memory: Massif's over time, and DHAT's by allocation site.

mod bands;
mod frames;
mod read;
mod sites;
mod timeline;

pub use frames::{Frame, Stack};
pub(crate) use frames::{place, top};
pub use sites::{Site, Sites};
pub use timeline::{Node, Snapshot, Timeline};

pub use bands::grows_steadily;
