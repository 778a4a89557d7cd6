//! BBV: for each interval of so many instructions, how many of them each basic block ran.
//!
//! A block is a straight run of code from wherever it was entered. Each adds its length to its own word of the thread's
//! table, and takes it from what is left of the interval. As on hardware, a repeated instruction counts once.
#![forbid(unsafe_code)]

mod intervals;

use intervals::{Intervals, LEFT, count_of};
use rustc_hash::FxHashMap;
use std::io::Write;
use std::sync::Mutex;
use vakt_engine::{Process, Thread, Tool, ToolThread, lock};
use vakt_ir::{BinaryOp, Block, Code, HelperId, Place, Test, Value};
use vakt_profiles::costs::{Costs, Position};
use vakt_profiling::{Places, Segments, check_writable, finish_with, write_file};

pub use vakt_profiling::NEEDS;

#[derive(Default)]
struct State {
    /// The first segment that was seen at each address stands for the block.
    blocks: FxHashMap<(u32, u64), u32>,
    threads: Vec<Intervals>,
    /// For each block, in the intervals that are over.
    totals: Vec<u64>,
    /// The closing lines of the threads that have ended.
    closings: Vec<String>,
}

struct Bbv {
    process: &'static Process,
    segments: &'static Segments,
    state: Mutex<State>,
}

pub fn make(process: &'static Process) -> Result<Box<dyn Tool + Send>, String> {
    let options = &process.options;
    if !options.instr_count_only {
        check_writable(&options.bb_out_file).and(check_writable(&options.pc_out_file))?;
    }
    let segments = Box::leak(Box::new(Segments::new(process)?));
    segments.counts_rounds = false;
    Ok(Box::new(Bbv { process, segments, state: Mutex::default() }))
}

impl Bbv {
    /// Notes that blocks which are new may have counts, and runs `work` on one thread's intervals.
    fn with(&self, thread: u32, work: impl FnOnce(&mut Intervals, &mut [u64])) {
        let State { threads, totals, .. } = &mut *lock(&self.state);
        totals.resize(self.segments.all().len(), 0);
        if let Some(own) = threads.iter_mut().find(|own| own.thread == thread) {
            work(own, totals);
        }
    }

    fn end_threads(&self, is_over: impl Fn(u32) -> bool) {
        let State { threads, totals, closings, .. } = &mut *lock(&self.state);
        totals.resize(self.segments.all().len(), 0);
        closings.extend(threads.extract_if(.., |own| is_over(own.thread)).map(|own| own.close(totals)));
    }

    fn write_addresses(&self, state: &State) {
        let mut blocks: Vec<_> = state.blocks.values().copied().collect();
        blocks.sort_unstable();
        let (path, mut names) = (self.process.options.pc_out_file.expand(std::process::id()), FxHashMap::default());
        write_file(self.process, &path, false, |out| {
            blocks.into_iter().try_for_each(|block| {
                let segment = &self.segments.all()[block as usize];
                let look_up = || Places::symbol(self.process, self.segments, segment).filter(|_| segment.is_named());
                let name = names.entry(segment.owner).or_insert_with(look_up).as_deref().unwrap_or_default();
                writeln!(out, "F:{}:{:x}:{}", block + 1, segment.pc, vakt_report::printable(name))
            })
        });
    }

    fn top_functions(&self, state: &State, most: usize) -> Vec<String> {
        let (mut costs, mut owners) = (Costs::new(String::new(), vec!["Ir".into()]), FxHashMap::default());
        for (segment, &total) in self.segments.all().iter().zip(&state.totals).filter(|entry| *entry.1 > 0) {
            let identify = || costs.function(Places::identity_by_symbol(self.process, self.segments, segment));
            let function = *owners.entry(segment.owner).or_insert_with(identify);
            costs.functions[function].add(&Position::default(), &[total]);
        }
        costs.summary(most)
    }
}

impl Tool for Bbv {
    fn instrument(&self, block: &Block, code: &mut Code) {
        let Some(divided) = self.segments.divide(block) else { return code.copy(block) };
        let mut state = lock(&self.state);
        for (number, segment, indexes) in divided {
            let (number, length) =
                (*state.blocks.entry((segment.zone, segment.pc)).or_insert(number), indexes.len() as u64);
            for index in indexes.clone() {
                code.begin(index);
                if index == indexes.start {
                    code.update(Place::Table(8 * count_of(number) as u32), 8, BinaryOp::Add, length);
                    code.update(Place::Table(8 * LEFT as u32), 8, BinaryOp::Add, length.wrapping_neg());
                    let is_over = Test::AnyBits { place: Place::Table(8 * LEFT as u32 + 4), mask: 1 << 31 };
                    code.when(is_over, |code| {
                        _ = code.call(HelperId(0), [u64::from(number).into(), Value::ZERO, Value::ZERO])
                    });
                }
                code.execute();
            }
        }
    }

    fn start_thread(&'static self, thread: &mut Thread) -> Box<dyn ToolThread> {
        lock(&self.state).threads.push(Intervals::new(thread, thread.number() == 1));
        Box::new(Worker { tool: self, thread: thread.number() })
    }

    fn with_locks_held(&self, fork: &mut dyn FnMut()) {
        let _state = lock(&self.state);
        fork();
    }
}

struct Worker {
    tool: &'static Bbv,
    thread: u32,
}

impl ToolThread for Worker {
    fn call(&mut self, _: &mut Thread, _: HelperId, [block, ..]: [u64; 3]) -> u64 {
        self.tool.with(self.thread, |own, totals| own.overrun_by(block as u32, totals));
        0
    }

    fn cut_short(&mut self, thread: &mut Thread, block: u64, begun: bool) {
        let segments = self.tool.segments;
        let Some((whole, beginning)) = segments.stopped(block, thread.pc(), begun) else { return };
        let (whole, done) =
            (&segments.all()[whole as usize], beginning.map_or(0, |it| segments.all()[it as usize].length));
        let Some(block) = lock(&self.tool.state).blocks.get(&(whole.zone, whole.pc)).copied() else { return };
        self.tool.with(self.thread, |own, _| own.take_back(block, (whole.length - done).into()));
    }

    /// The child's files start here.
    fn forked(&mut self, thread: &mut Thread) {
        let State { threads, totals, closings, .. } = &mut *lock(&self.tool.state);
        let mut own = Intervals::new(thread, true);
        own.forget(self.tool.segments.all().len());
        (*threads, *totals, *closings) = (vec![own], Vec::new(), Vec::new());
    }

    fn finish(&mut self, _: &mut Thread) {
        let (process, options) = (self.tool.process, &self.tool.process.options);
        self.tool.end_threads(|_| true);
        let state = lock(&self.tool.state);
        Places::new(process, self.tool.segments).warn_if_incomplete();
        if !options.instr_count_only {
            self.tool.write_addresses(&state);
        } else if options.quiet {
            process.session.print(&state.closings.join("\n"));
        }
        let path = options.bb_out_file.expand(std::process::id());
        finish_with(process, (!options.instr_count_only).then_some(&path), |most| {
            [state.closings.clone(), self.tool.top_functions(&state, most)].concat()
        });
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.tool.end_threads(|thread| thread == self.thread);
    }
}
