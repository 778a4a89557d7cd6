//! With caches or branches: the trace goes through the simulation.

use crate::Run;
use std::sync::Mutex;
use vakt_engine::{Thread, Tool, ToolThread, lock};
use vakt_ir::{Block, Code, HelperId};
use vakt_profiling::Event::{Bc, Bcm, Bi, Bim, D1mr, D1mw, DLmr, DLmw, Dr, Dw, I1mr, ILmr, Ir};
use vakt_profiling::{IRREGULAR, Irregular, Ledger, Machine, Pool, Trace};

struct Recorder {
    trace: Trace,
    ledger: Ledger,
}

impl Recorder {
    fn catch_up(&mut self) -> u64 {
        self.trace.take_accesses().into_iter().for_each(|accesses| self.ledger.run_accesses(accesses));
        self.ledger.run_all(self.trace.unread());
        self.trace.rewind()
    }
}

pub struct Simulating {
    run: Run,
    machine: Machine,
    recorders: Pool<Recorder>,
}

impl Simulating {
    pub fn new(run: Run) -> Self {
        Self { machine: Machine::new(&run.process.options), recorders: Pool::default(), run }
    }

    fn retire(&self, recorder: &Mutex<Recorder>) {
        let mut own = lock(recorder);
        own.catch_up();
        own.trace = Trace::default();
        drop(own);
        self.recorders.give_back(recorder);
    }
}

impl Tool for Simulating {
    fn instrument(&self, block: &Block, code: &mut Code) {
        if self.run.switch.is_on() {
            Trace::instrument(self.run.segments, block, code, false)
        } else {
            code.copy(block)
        }
    }

    fn start_thread(&'static self, thread: &mut Thread) -> Box<dyn ToolThread> {
        let make = || Recorder { trace: Trace::default(), ledger: Ledger::new(self.run.segments, &self.machine, true) };
        let recorder = self.recorders.take(make);
        lock(recorder).trace = Trace::new(thread);
        Box::new(Worker { tool: self, recorder, irregular: Irregular::default() })
    }

    fn with_locks_held(&self, fork: &mut dyn FnMut()) {
        self.recorders.with_locks_held(fork);
    }
}

struct Worker {
    tool: &'static Simulating,
    recorder: &'static Mutex<Recorder>,
    irregular: Irregular,
}

impl Worker {
    fn break_off(&self) {
        let mut recorder = lock(self.recorder);
        recorder.catch_up();
        recorder.ledger.forget_branch();
    }
}

impl ToolThread for Worker {
    fn call(&mut self, thread: &mut Thread, helper: HelperId, [number, ..]: [u64; 3]) -> u64 {
        let mut recorder = lock(self.recorder);
        let cursor = recorder.catch_up();
        if helper == IRREGULAR && self.irregular.measure(thread) {
            recorder.ledger.run_irregular(0, number as u32, &self.irregular);
        }
        cursor
    }

    fn cut_short(&mut self, thread: &mut Thread, block: u64, begun: bool) {
        self.irregular.cut_short(thread);
        let segments = self.tool.run.segments;
        if let Some(stop) = segments.stopped(block, thread.pc(), begun) {
            lock(self.recorder).trace.cut_short(segments, stop, false);
        }
    }

    /// What a thread did before it waited should be in the shared cache when another goes on.
    fn system_call_begins(&mut self, _: &mut Thread, _: &'static str) {
        self.break_off();
    }

    fn signal_entered(&mut self, _: &mut Thread, _: std::ops::Range<u64>) {
        self.break_off();
    }

    fn client_request(&mut self, _: &mut Thread, request: u64, _: [u64; 5]) -> Option<u64> {
        self.tool.run.answer(request)
    }

    fn forked(&mut self, _: &mut Thread) {
        self.tool.recorders.others(self.recorder).into_iter().for_each(|other| self.tool.retire(other));
    }

    fn finish(&mut self, _: &mut Thread) {
        let (run, mut events) = (&self.tool.run, vec![Ir]);
        events.extend([I1mr, ILmr, Dr, D1mr, DLmr, Dw, D1mw, DLmw].iter().filter(|_| run.process.options.cache_sim));
        events.extend([Bc, Bcm, Bi, Bim].iter().filter(|_| run.process.options.branch_sim));
        let (mut profile, mut chosen) = (run.profile(&events), Vec::new());
        profile.costs.description = self.tool.machine.describe();
        for recorder in self.tool.recorders.all() {
            let mut recorder = lock(recorder);
            recorder.catch_up();
            recorder.ledger.settle();
            recorder.ledger.for_each(|cell, costs| {
                chosen.clear();
                chosen.extend(costs.iter().flat_map(|tally| events.iter().map(|&event| tally[event as usize])));
                profile.add(&run.segments.all()[recorder.ledger.key(cell).1 as usize], chosen.chunks(events.len()));
            });
        }
        run.finish(profile);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.tool.retire(self.recorder);
    }
}
