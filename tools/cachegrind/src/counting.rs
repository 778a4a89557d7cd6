//! Instructions alone: each segment adds one to its own word of the thread's table.

use crate::Run;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::{Thread, Tool, ToolThread, lock};
use vakt_ir::{BinaryOp, Block, Code, HelperId, Place};
use vakt_profiling::{Event, Irregular};

#[derive(Default)]
struct Counts {
    /// The tables of the threads that live, by their numbers.
    live: Vec<(u32, &'static [AtomicU64])>,
    /// The sums of the others.
    gathered: Vec<u64>,
}

pub struct Counting {
    run: Run,
    counts: Mutex<Counts>,
}

impl Counting {
    pub fn new(run: Run) -> Self {
        Self { run, counts: Mutex::default() }
    }

    fn gather(&self, is_over: impl Fn(u32) -> bool) {
        let Counts { live, gathered } = &mut *lock(&self.counts);
        gathered.resize(self.run.segments.all().len(), 0);
        for (_, table) in live.extract_if(.., |(thread, _)| is_over(*thread)) {
            gathered.iter_mut().zip(table).for_each(|(sum, count)| *sum += count.load(Relaxed));
        }
    }
}

impl Tool for Counting {
    fn instrument(&self, block: &Block, code: &mut Code) {
        let divided = self.run.switch.is_on().then(|| self.run.segments.divide(block)).flatten();
        let Some(divided) = divided else { return code.copy(block) };
        for (number, segment, indexes) in divided {
            if segment.is_irregular {
                Irregular::instrument(code, number, indexes.start);
                continue;
            }
            for index in indexes.clone() {
                code.begin(index);
                if index == indexes.start {
                    code.update(Place::Table(8 * number), 8, BinaryOp::Add, 1);
                }
                code.execute();
            }
        }
    }

    fn start_thread(&'static self, thread: &mut Thread) -> Box<dyn ToolThread> {
        lock(&self.counts).live.push((thread.number(), thread.table()));
        Box::new(Counter { tool: self, thread: thread.number(), irregular: Irregular::default() })
    }

    fn with_locks_held(&self, fork: &mut dyn FnMut()) {
        let _counts = lock(&self.counts);
        fork();
    }
}

struct Counter {
    tool: &'static Counting,
    thread: u32,
    irregular: Irregular,
}

fn change(thread: &Thread, segment: u32, by: i64) {
    let count = &thread.table()[segment as usize];
    count.store(count.load(Relaxed).saturating_add_signed(by), Relaxed);
}

impl ToolThread for Counter {
    fn call(&mut self, thread: &mut Thread, _: HelperId, [segment, ..]: [u64; 3]) -> u64 {
        if self.irregular.measure(thread) {
            change(thread, segment as u32, self.irregular.instructions() as i64);
        }
        0
    }

    fn cut_short(&mut self, thread: &mut Thread, block: u64, begun: bool) {
        self.irregular.cut_short(thread);
        let run = &self.tool.run;
        if let Some((whole, beginning)) = run.segments.stopped(block, thread.pc(), begun).filter(|_| run.switch.is_on())
        {
            change(thread, whole, -1);
            beginning.into_iter().for_each(|beginning| change(thread, beginning, 1));
        }
    }

    fn client_request(&mut self, _: &mut Thread, request: u64, _: [u64; 5]) -> Option<u64> {
        self.tool.run.answer(request)
    }

    fn forked(&mut self, _: &mut Thread) {
        self.tool.gather(|thread| thread != self.thread);
    }

    fn finish(&mut self, _: &mut Thread) {
        let run = &self.tool.run;
        self.tool.gather(|_| true);
        let mut profile = run.profile(&[Event::Ir]);
        for (segment, count) in run.segments.all().iter().zip(&lock(&self.tool.counts).gathered).filter(|it| *it.1 > 0)
        {
            profile.add(segment, std::iter::repeat(&[*count][..]));
        }
        run.finish(profile);
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        self.tool.gather(|thread| thread == self.thread);
    }
}
