//! What a thread remembers between requests.

use vakt_host::context::Registers;

#[derive(Default)]
pub struct Pending {
    /// For each unfinished call on request, the registers to go back to and the place of its return address.
    pub calls: Vec<(Box<Registers>, u64)>,
    /// The function that the latest wrapper stands for.
    pub original: u64,
}
