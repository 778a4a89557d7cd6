//! What the engine tells one thread's part of the tool.

use crate::Callgrind;
use crate::dump::Asker;
use crate::recorder::{Action, Recorder};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};
use vakt_engine::{Thread, ToolThread, lock};
use vakt_ir::HelperId;
use vakt_options::SystemTime;
use vakt_profiling::{EVENTS, Event, IRREGULAR, Irregular};

const DUMP: u64 = u32::from_be_bytes(*b"CT\0\0") as u64;
const ZERO: u64 = DUMP + 1;
const TOGGLE_COLLECTION: u64 = DUMP + 2;
const DUMP_NAMED: u64 = DUMP + 3;
const START_INSTRUMENTATION: u64 = DUMP + 4;
const STOP_INSTRUMENTATION: u64 = DUMP + 5;
const LONGEST_NAME: u64 = 4096;

pub struct Worker<const WIDTH: usize> {
    tool: &'static Callgrind<WIDTH>,
    recorder: &'static Mutex<Recorder<WIDTH>>,
    irregular: Irregular,
    /// When the system call in progress began.
    call_began: [u64; 2],
}

/// The time and this thread's processor time, in nanoseconds.
fn times() -> [u64; 2] {
    [libc::CLOCK_MONOTONIC, libc::CLOCK_THREAD_CPUTIME_ID].map(|clock| {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: it writes one `timespec`.
        unsafe { libc::clock_gettime(clock, &mut time) };
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    })
}

impl<const WIDTH: usize> Callgrind<WIDTH> {
    /// Follows the whole trace, of this thread or of one that is stopped.
    pub(crate) fn catch_up(&self, own: &'static Mutex<Recorder<WIDTH>>) -> MutexGuard<'static, Recorder<WIDTH>> {
        loop {
            let mut recorder = lock(own);
            if recorder.actions.is_empty() {
                recorder.follow();
            }
            if recorder.actions.is_empty() {
                recorder.rewind();
                return recorder;
            }
            let actions = std::mem::take(&mut recorder.actions);
            drop(recorder);
            for action in actions {
                match action {
                    Action::Dump(trigger) => _ = self.dump(Asker::Thread(own), &trigger),
                    Action::Zero => self.zero(Asker::Thread(own)),
                }
            }
        }
    }

    /// For when instrumentation goes on or off. Other threads must be stopped.
    pub(crate) fn forget_calls_in_progress(&self) {
        for recorder in self.recorders.all() {
            let mut recorder = self.catch_up(recorder);
            recorder.break_off();
            recorder.ledger.core.empty_caches();
        }
    }

    fn retire(&self, recorder: &'static Mutex<Recorder<WIDTH>>) {
        self.catch_up(recorder).break_off();
        self.catch_up(recorder).detach();
        if self.process.options.separate_threads {
            self.set_aside(recorder);
        }
        self.recorders.give_back(recorder);
    }
}

impl<const WIDTH: usize> Worker<WIDTH> {
    pub fn new(tool: &'static Callgrind<WIDTH>, thread: &Thread) -> Self {
        let recorder = tool.recorders.take(|| Recorder::new(tool.process, tool.segments, tool.paths, &tool.machine));
        lock(recorder).attach(thread);
        Self { tool, recorder, irregular: Irregular::default(), call_began: [0; 2] }
    }

    fn caught_up(&self) -> MutexGuard<'static, Recorder<WIDTH>> {
        self.tool.catch_up(self.recorder)
    }
}

impl<const WIDTH: usize> ToolThread for Worker<WIDTH> {
    fn call(&mut self, thread: &mut Thread, helper: HelperId, [segment, ..]: [u64; 3]) -> u64 {
        let mut recorder = self.caught_up();
        if helper == IRREGULAR && self.irregular.measure(thread) {
            recorder.run_irregular(segment as u32, &self.irregular);
        }
        0
    }

    fn cut_short(&mut self, thread: &mut Thread, block: u64, begun: bool) {
        self.irregular.cut_short(thread);
        if let Some(stop) = self.tool.segments.stopped(block, thread.pc(), begun) {
            lock(self.recorder).cut_short(stop);
        }
    }

    /// Another thread may ask for a dump while this one waits.
    fn system_call_begins(&mut self, _: &mut Thread, _: &'static str) {
        drop(self.caught_up());
        if self.tool.process.options.collect_systime != SystemTime::No {
            self.call_began = times();
        }
    }

    fn system_call_ended(&mut self, _: &mut Thread, _: &'static str, _: [u64; 6], _: i64) {
        let unit = match self.tool.process.options.collect_systime {
            SystemTime::No => return,
            SystemTime::Milliseconds => 1_000_000,
            SystemTime::Microseconds => 1000,
            SystemTime::Nanoseconds => 1,
        };
        let ([time, processor], mut costs) = (times(), [0; EVENTS]);
        costs[Event::SysCount as usize] = 1;
        costs[Event::SysTime as usize] = time / unit - self.call_began[0] / unit;
        costs[Event::SysCpuTime as usize] = processor.saturating_sub(self.call_began[1]);
        lock(self.recorder).add_extra(&costs);
    }

    fn signal_entered(&mut self, _: &mut Thread, frame: Range<u64>) {
        self.caught_up().enter_handler(frame.start);
    }

    fn signal_returned(&mut self, _: &mut Thread, frame: u64) {
        self.caught_up().return_from_handler(frame);
    }

    fn client_request(&mut self, thread: &mut Thread, request: u64, [name, ..]: [u64; 5]) -> Option<u64> {
        drop(self.caught_up());
        match request {
            DUMP => _ = self.tool.dump(Asker::Thread(self.recorder), "Client Request"),
            DUMP_NAMED => {
                let name = thread.memory().string(name, LONGEST_NAME).unwrap_or_default();
                self.tool
                    .dump(Asker::Thread(self.recorder), &format!("Client Request: {}", String::from_utf8_lossy(&name)));
            }
            ZERO => self.tool.zero(Asker::Thread(self.recorder)),
            TOGGLE_COLLECTION => lock(self.recorder).ledger.collecting ^= true,
            START_INSTRUMENTATION | STOP_INSTRUMENTATION => {
                if self.tool.switch.set(thread.process, request == START_INSTRUMENTATION) {
                    thread.process.with_others_stopped(|| self.tool.forget_calls_in_progress());
                }
            }
            _ => return None,
        }
        Some(0)
    }

    fn forked(&mut self, _: &mut Thread) {
        lock(&self.tool.dumps).start_afresh();
        self.tool.recorders.others(self.recorder).into_iter().for_each(|other| self.tool.retire(other));
    }

    fn finish(&mut self, _: &mut Thread) {
        self.tool.recorders.all().into_iter().for_each(|recorder| drop(self.tool.catch_up(recorder)));
        self.tool.finish();
    }
}

impl<const WIDTH: usize> Drop for Worker<WIDTH> {
    fn drop(&mut self) {
        self.tool.retire(self.recorder);
    }
}
