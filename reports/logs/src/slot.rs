//! A report in the queue, with what is known of its place in the log.

use crate::report::Report;
use crate::writer::Writer;

pub struct Slot {
    pub report: Report,
    pub writer: Writer,
    /// The number of the phrase that began it.
    pub id: u64,
    /// The report that its writer began before it.
    pub follows: Option<u64>,
    /// The number of its latest phrase.
    pub touched: u64,
    /// A later line has had the same label, which is therefore the writer's.
    pub label_repeated: bool,
    pub bytes: usize,
    pub silent_ticks: u32,
}

impl Slot {
    /// Whether it is a headline and nothing more.
    pub fn is_bare(&self) -> bool {
        self.touched == self.id
    }
}
