//! What the engine and the `vakt-cc` runtime both need in order to share an address space with a program.

mod ranges;
mod reserve;
mod size;

pub use ranges::{gaps, is_mostly_untouched, touched};
pub use reserve::{Blocks, Reserve};
pub use size::{LARGEST_PAGE, SMALLEST_PAGE, address_limit, page_ceil, page_floor, page_size};
