//! One thread's intervals, and its file.

use std::fmt::Write as _;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::{Process, Thread};
use vakt_profiling::write_file;

/// The word of the table that says how many instructions the interval has left, less one.
pub const LEFT: usize = 0;
/// Lines wait until there is this much of them.
const BUFFERED: usize = 64 << 10;

/// The word that counts a block's instructions.
pub fn count_of(block: u32) -> usize {
    8 + block as usize
}

pub struct Intervals {
    pub thread: u32,
    process: &'static Process,
    table: &'static [AtomicU64],
    path: PathBuf,
    finished: u64,
    unwritten: String,
    has_file: bool,
}

impl Intervals {
    pub fn new(thread: &Thread, is_first: bool) -> Self {
        let (process, table, thread) = (thread.process, thread.table(), thread.number());
        let mut path = process.options.bb_out_file.expand(std::process::id());
        if !is_first {
            path.as_mut_os_string().push(format!(".{thread}"));
        }
        table[LEFT].store(process.options.interval_size - 1, Relaxed);
        Self { thread, process, table, path, finished: 0, unwritten: String::new(), has_file: false }
    }

    fn add(&self, word: usize, amount: i64) {
        self.table[word].store(self.table[word].load(Relaxed).wrapping_add_signed(amount), Relaxed);
    }

    /// Visits the blocks that have counts, and sets those to zero.
    fn drain(&self, blocks: usize, mut visit: impl FnMut(usize, u64)) {
        let counts = self.table[count_of(0)..][..blocks].iter().enumerate();
        counts
            .filter(|(_, count)| count.load(Relaxed) != 0)
            .for_each(|(block, count)| visit(block, count.swap(0, Relaxed)));
    }

    pub fn forget(&mut self, blocks: usize) {
        self.drain(blocks, |_, _| {});
    }

    /// This block has filled the interval. The rest of its instructions belong to the next.
    pub fn overrun_by(&mut self, block: u32, totals: &mut [u64]) {
        while let left @ ..0 = self.table[LEFT].load(Relaxed) as i64 {
            let (over, mut line) = (-1 - left, String::from("T"));
            self.add(count_of(block), -over);
            self.drain(totals.len(), |block, count| {
                totals[block] += count;
                _ = write!(line, ":{}:{count}   ", block + 1);
            });
            self.add(count_of(block), over);
            self.add(LEFT, self.process.options.interval_size as i64);
            self.finished += 1;
            self.write(&line, BUFFERED);
        }
    }

    /// These instructions of the block did not run after all. Any that went into an earlier interval stay there.
    pub fn take_back(&mut self, block: u32, instructions: u64) {
        let instructions = instructions.min(self.table[count_of(block)].load(Relaxed)) as i64;
        self.add(count_of(block), -instructions);
        self.add(LEFT, instructions);
    }

    fn write(&mut self, line: &str, most_waiting: usize) {
        if !self.process.options.instr_count_only {
            _ = writeln!(self.unwritten, "{line}");
        }
        if self.unwritten.len() > most_waiting {
            write_file(self.process, &self.path, self.has_file, |out| out.write_all(self.unwritten.as_bytes()));
            self.unwritten.clear();
            self.has_file = true;
        }
    }

    /// Ends the file, and gives its closing lines. An interval that is not full gets no vector.
    pub fn close(mut self, totals: &mut [u64]) -> String {
        let (size, mut rest) = (self.process.options.interval_size, 0);
        self.drain(totals.len(), |block, count| {
            totals[block] += count;
            rest += count;
        });
        let (thread, finished) = (self.thread, self.finished);
        let closing = format!(
            "# Thread {thread}\n#   Total intervals: {finished} (Interval Size {size})\n#   Total instructions: {}",
            finished * size + rest
        );
        self.write(&format!("\n{closing}"), 0);
        closing
    }
}
