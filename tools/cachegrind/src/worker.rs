//! What the engine tells one thread's part of the tool.

use crate::simulation::Simulation;
use crate::{Cachegrind, counts};
use std::sync::{Mutex, MutexGuard};
use vakt_engine::{Thread, ToolThread, lock};
use vakt_ir::HelperId;
use vakt_profiling::{IRREGULAR, Irregular};

const START_INSTRUMENTATION: u64 = u32::from_be_bytes(*b"CG\0\0") as u64;
const STOP_INSTRUMENTATION: u64 = START_INSTRUMENTATION + 1;

pub struct Worker {
    tool: &'static Cachegrind,
    thread: u32,
    simulation: Option<&'static Mutex<Simulation>>,
    irregular: Irregular,
}

impl Worker {
    pub fn new(tool: &'static Cachegrind, thread: &Thread) -> Self {
        lock(&tool.counts).add_thread(thread);
        let simulation = tool.machine.as_ref().map(|it| tool.simulations.take(|| Simulation::new(it, tool.segments)));
        simulation.inspect(|simulation| lock(simulation).core.serve(Some(thread)));
        Self { tool, thread: thread.number(), simulation, irregular: Irregular::default() }
    }

    fn caught_up(&self) -> Option<MutexGuard<'static, Simulation>> {
        let mut simulation = lock(self.simulation?);
        simulation.catch_up();
        Some(simulation)
    }

    fn retire(&self, simulation: &Mutex<Simulation>) {
        let mut own = lock(simulation);
        own.catch_up();
        own.core.serve(None);
        drop(own);
        self.tool.simulations.give_back(simulation);
    }
}

impl ToolThread for Worker {
    fn call(&mut self, thread: &mut Thread, helper: HelperId, [segment, ..]: [u64; 3]) -> u64 {
        let simulation = self.caught_up();
        if helper == IRREGULAR && self.irregular.measure(thread) {
            match simulation {
                Some(mut simulation) => simulation.run_irregular(segment as u32, &self.irregular),
                None => counts::change(thread, segment as u32, self.irregular.instructions() as i64),
            }
        }
        0
    }

    fn cut_short(&mut self, thread: &mut Thread, block: u64, begun: bool) {
        self.irregular.cut_short(thread);
        let Cachegrind { segments, switch, .. } = self.tool;
        let Some((whole, beginning)) = segments.stopped(block, thread.pc(), begun) else { return };
        if switch.is_on() {
            counts::change(thread, whole, -1);
            beginning.into_iter().for_each(|beginning| counts::change(thread, beginning, 1));
            self.simulation.inspect(|simulation| lock(simulation).core.cut_short(&segments.all()[whole as usize]));
        }
    }

    /// What a thread did before it waited should be in the shared cache when another goes on.
    fn system_call_begins(&mut self, _: &mut Thread, _: &'static str) {
        self.caught_up();
    }

    fn client_request(&mut self, thread: &mut Thread, request: u64, _: [u64; 5]) -> Option<u64> {
        [START_INSTRUMENTATION, STOP_INSTRUMENTATION].contains(&request).then(|| {
            self.tool.switch.set(thread.process, request == START_INSTRUMENTATION);
            0
        })
    }

    fn forked(&mut self, _: &mut Thread) {
        lock(&self.tool.counts).gather(self.tool.segments, |thread| thread != self.thread);
        let others = self.simulation.into_iter().flat_map(|own| self.tool.simulations.others(own));
        others.for_each(|other| self.retire(other));
    }

    fn finish(&mut self, _: &mut Thread) {
        self.tool.write_profile();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        lock(&self.tool.counts).gather(self.tool.segments, |thread| thread == self.thread);
        self.simulation.inspect(|own| self.retire(own));
    }
}
