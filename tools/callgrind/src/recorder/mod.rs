//! Follows one thread's trace, with a stack of the calls in progress.

mod habits;

pub use habits::Habit;

use crate::graph::{Context, Graph, SKIPPED};
use crate::ledger::{Cell, Ledger, Stop};
use crate::paths::Paths;
use crate::rules::Rules;
use crate::trace::{Leaving, Record, Trace};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::{Process, Thread};
use vakt_options::Options;
use vakt_profiling::{End, Irregular, Machine, Segment, Segments, Tally};

/// The height of a frame that no move of the stack pointer ends.
const ROOT: u64 = u64::MAX;
/// Added to the height of what lies on the thread's own stack, so that going to another stack leaves its frames be.
const OWN_STACK: u64 = 1 << 62;

#[derive(Clone, Copy)]
struct Frame<const WIDTH: usize> {
    /// Of the stack pointer before the call. A function that was jumped to has that of the one that jumped.
    height: u64,
    clock: [u64; WIDTH],
    context: u32,
    function: u32,
    edge: u32,
}

/// A signal's handler has a graph of its own, and its costs are not those of the calls that it interrupted.
struct Handler {
    frame: u64,
    floor: usize,
    clock: Tally,
    call: Option<u64>,
    latest: Cell,
}

/// What must be done for all threads before this one's trace is followed further.
pub enum Action {
    Dump(String),
    Zero,
}

/// Whether every segment needs a look.
pub fn is_watchful(options: &Options) -> bool {
    options.collect_jumps || options.dump_every_bb != 0
}

pub struct Recorder<const WIDTH: usize> {
    pub thread: u32,
    pub trace: Trace,
    pub ledger: Ledger,
    pub graph: Graph<WIDTH>,
    pub actions: Vec<Action>,
    process: &'static Process,
    segments: &'static Segments,
    paths: &'static Paths,
    /// For each function, its rules above the number of its active calls.
    functions: &'static [AtomicU64],
    stack: Range<u64>,
    frames: Vec<Frame<WIDTH>>,
    handlers: Vec<Handler>,
    /// Frames below this index were interrupted by a signal.
    floor: usize,
    /// The top frame's.
    context: u32,
    /// The height of the call that the latest segment made, whose callee is the next.
    call: Option<u64>,
    /// The context and the record that made that call, if it may become their [`Habit`].
    caller: Option<(u32, u32)>,
    /// The next segment may be in another function. Otherwise one that has run in this context before is not.
    must_look: bool,
    is_watchful: bool,
    blocks: u64,
}

impl<const WIDTH: usize> Recorder<WIDTH> {
    pub fn new(
        process: &'static Process,
        segments: &'static Segments,
        paths: &'static Paths,
        machine: &Machine,
    ) -> Self {
        Self {
            thread: 0,
            trace: Trace::default(),
            ledger: Ledger::new(segments, paths, machine, WIDTH > 1),
            graph: Graph::new(),
            actions: Vec::new(),
            process,
            segments,
            paths,
            functions: &[],
            stack: 0..0,
            frames: Vec::new(),
            handlers: Vec::new(),
            floor: 0,
            context: 0,
            call: None,
            caller: None,
            must_look: true,
            is_watchful: is_watchful(&process.options),
            blocks: 0,
        }
    }

    pub fn attach(&mut self, thread: &Thread) {
        (self.thread, self.trace, self.stack) = (thread.number(), Trace::new(thread, WIDTH > 1), thread.stack());
        self.functions = self.trace.spare();
        self.ledger.core.serve(Some(thread));
        self.ledger.collecting = self.process.options.collect_atstart;
    }

    pub fn detach(&mut self) {
        self.trace = Trace::default();
        self.ledger.core.serve(None);
    }

    pub fn rewind(&mut self) {
        self.trace.rewind();
        self.ledger.misses.clear();
        self.ledger.core.lines.iter_mut().for_each(|lines| lines.end_batch());
    }

    fn simulate(&mut self) {
        if WIDTH > 1 {
            self.ledger.misses.find(&mut self.ledger.core, self.trace.batch());
        }
    }

    /// Corrects the last record by what [`Segments::stopped`] says.
    pub fn cut_short(&mut self, (whole, beginning): (u32, Option<u32>)) {
        let segments = self.segments.all();
        self.trace.split_off(self.paths, whole, &segments[whole as usize]);
        // The block may have been translated before instrumentation was turned on.
        let Some(word) = self.trace.last(whole, &segments[whole as usize]) else { return };
        self.ledger.core.cut_short(&segments[whole as usize]);
        self.simulate();
        if let Some((number, segment)) = beginning.map(|number| (number, &segments[number as usize])) {
            let first_miss = self.ledger.misses.keep(Record::read(word), segment.probes.len());
            Record::new(number, segment).with_first_miss(first_miss).write(word);
        }
        self.trace.shorten(&segments[whole as usize], beginning.is_some().into());
    }

    /// Follows the trace to its end, or until there are [`actions`](Self::actions).
    pub fn follow(&mut self) {
        let (records, segments, mut at) = (self.trace.unread(), self.segments.all(), 0);
        self.simulate();
        while self.actions.is_empty() {
            if self.must_look {
                let caller = self.caller.take();
                let through_stub = WIDTH == 1 && self.call.is_some() && self.pass_stub(&records[at..]);
                at += 2 * usize::from(through_stub);
                let Some(word) = records.get(at) else { break };
                let number = Record::read(word).number();
                self.arrive(number, &segments[self.paths.first_of(number) as usize]);
                caller.into_iter().for_each(|caller| self.form_habit(caller, through_stub));
                if !self.actions.is_empty() {
                    break;
                }
            }
            let stop = match WIDTH {
                1 => self.ledger.run_known::<false>(self.context, records, &mut at, self.is_watchful),
                _ => self.ledger.run_known::<true>(self.context, records, &mut at, self.is_watchful),
            };
            match stop {
                Stop::End => break,
                Stop::After(record, habit) if record.leaving() != Leaving::No => {
                    let height = self.height(records[at].load(Relaxed));
                    at += 1;
                    if record.leaving() == Leaving::Call && self.is_within_top_frame(height) {
                        if let Some(passed) = self.repeat_call(habit, height, &records[at..]) {
                            at += passed;
                            continue;
                        }
                        self.caller = Some((self.context, record.number()));
                    }
                    self.unwind(height);
                    if record.leaving() == Leaving::Call {
                        (self.call, self.must_look) = (Some(height), true);
                    }
                    self.must_look |= self.is_watchful;
                }
                _ => self.must_look = true,
            }
        }
        self.trace.consume(at);
    }

    /// If the call that has been made goes through a skipped linkage stub straight to its function, charges the stub to
    /// the call and gives it no frame. Shared libraries make most of their calls that way.
    #[inline(always)]
    fn pass_stub(&mut self, records: &[AtomicU64]) -> bool {
        let [stub, _, next, ..] = records else { return false };
        let (record, segments) = (Record::read(stub), self.segments.all());
        let Some(stub) = segments.get(record.number() as usize).filter(|it| it.is_stub()) else { return false };
        if stub.end != End::IndirectJump || self.is_watchful || self.frames.len() == self.floor {
            return false;
        }
        let callee = &segments[self.paths.first_of(Record::read(next).number()) as usize];
        let rules = self.rules(callee.function).0;
        let is_plain = rules.0 != 0 && !rules.has(Rules::LINKER) && !callee.is_stub();
        if !is_plain || !self.rules(stub.function).0.only_skips() {
            return false;
        }
        self.ledger.run_aside(SKIPPED | self.charged(self.ledger.latest).0, record);
        true
    }

    pub fn run_irregular(&mut self, number: u32, irregular: &Irregular) {
        self.caller = None;
        self.arrive_seldom(number);
        self.ledger.run_irregular(self.context, number, irregular);
        self.must_look = true;
    }

    #[inline(never)]
    fn arrive_seldom(&mut self, number: u32) {
        self.arrive(number, &self.segments.all()[number as usize]);
    }

    /// Charges the latest instruction.
    pub fn add_extra(&mut self, costs: &Tally) {
        if self.ledger.latest != Cell::default() {
            self.ledger.add_extra(self.ledger.latest, costs);
        }
    }

    #[inline(always)]
    fn now(&self) -> [u64; WIDTH] {
        std::array::from_fn(|event| self.ledger.clock[event])
    }

    #[inline(always)]
    fn height(&self, sp: u64) -> u64 {
        if sp.wrapping_sub(self.stack.start) <= self.stack.end - self.stack.start { sp | OWN_STACK } else { sp }
    }

    /// Ends the calls that the stack pointer has risen to.
    #[inline(always)]
    fn unwind(&mut self, height: u64) {
        if !self.handlers.is_empty() {
            self.escape_handlers(height);
        }
        while self.frames.last().is_some_and(|top| top.height <= height) {
            self.leave();
        }
    }

    #[inline(always)]
    fn arrive(&mut self, number: u32, segment: &Segment) {
        let (site, mut stays) = (self.ledger.latest, false);
        match (self.call.take(), self.frames[self.floor..].last()) {
            (Some(height), _) => self.enter(segment, height, site),
            (_, Some(top)) if segment.owner == top.function || segment.owner == self.zone(top) => stays = true,
            _ => self.jump_to(segment, site),
        }
        self.must_look = false;
        self.ledger.admit(self.context, number);
        if self.is_watchful {
            self.watch(number, segment, site, stays);
        }
    }

    #[inline(always)]
    fn zone(&self, frame: &Frame<WIDTH>) -> u32 {
        self.segments.all()[frame.function as usize].zone
    }

    /// The thread has come to another function with no call.
    #[inline(never)]
    fn jump_to(&mut self, segment: &Segment, site: Cell) {
        if let Some((height, site)) = self.make_way(segment, site) {
            self.enter(segment, height, site);
        }
    }

    /// Gives the height and the site of the frame that a jump begins, if it begins one.
    #[inline(always)]
    fn make_way(&mut self, segment: &Segment, mut site: Cell) -> Option<(u64, Cell)> {
        let Some(top @ &Frame { height, function, edge, .. }) = self.frames[self.floor..].last() else {
            return Some((ROOT, site));
        };
        let end = self.segments.all()[self.ledger.key(site).1 as usize].end;
        if end == End::Return && height == ROOT {
            // It has returned to a function that began before the trace did.
            self.leave_down_to(self.floor);
            return Some((ROOT, site));
        }
        // Functions that jump to one another in a ring must not pile up.
        let chain = self.frames[self.floor..].iter().rev().take_while(|frame| frame.height == height);
        let is_skipped_stub = |frame: &Frame<WIDTH>| frame.context & SKIPPED != 0 && self.zone(frame) & 1 != 0;
        if let Some(back) = chain.clone().position(|it| it.function == segment.function && !is_skipped_stub(it)) {
            let again = self.frames.len() - 1 - back;
            let (site, callee) = (self.charged(site), self.frames[again].context);
            if callee & SKIPPED == 0 && end != End::Return {
                let edge = self.graph.edge(&mut self.ledger, site, callee);
                self.graph.edges[edge as usize].calls += u64::from(self.ledger.collecting);
            }
            self.leave_down_to(again + 1);
            return None;
        }
        // The linker, having found the function that a stub stands for, is not its caller.
        let after_stub = chain.clone().nth(1).is_some_and(|frame| self.zone(frame) & 1 != 0);
        if after_stub && segment.zone != self.zone(top) && self.rules(function).0.has(Rules::LINKER) && edge != 0 {
            site = self.graph.edges[edge as usize].site;
            self.leave();
        }
        Some((height, site))
    }

    /// The call that pays for what a cell of the top frame does.
    #[inline(always)]
    fn charged(&self, cell: Cell) -> Cell {
        if self.context & SKIPPED == 0 { cell } else { Cell(self.context & !SKIPPED) }
    }

    /// With the number of the function's active calls.
    #[inline(always)]
    fn rules(&self, function: u32) -> (Rules, u32) {
        let word = self.functions[function as usize].load(Relaxed);
        (Rules((word >> 32) as u32), word as u32)
    }

    #[inline(always)]
    fn set_rules(&self, function: u32, rules: Rules, active: u32) {
        self.functions[function as usize].store(u64::from(rules.0) << 32 | u64::from(active), Relaxed);
    }

    #[inline(always)]
    fn enter(&mut self, segment: &Segment, height: u64, site: Cell) {
        let (function, has_caller) = (segment.function, self.frames.len() > self.floor);
        let (mut rules, active) = self.rules(function);
        if rules.0 == 0 {
            rules = Rules::of(self.process, self.segments, segment);
        }
        self.set_rules(function, rules, active + 1);
        let (site, level) = (self.charged(site), active.min(rules.levels() - 1));
        let mut context = function << 1 | level;
        if rules.has(Rules::UNUSUAL_ENTRY) || level > 1 {
            context = self.enter_unusual(function, rules, active, level);
        }
        let mut edge = 0;
        if has_caller && rules.has(Rules::SKIP) {
            context = SKIPPED | site.0;
        } else if has_caller {
            edge = self.graph.edge(&mut self.ledger, site, context);
        }
        self.push(height, context, function, edge);
    }

    #[inline(always)]
    fn push(&mut self, height: u64, context: u32, function: u32, edge: u32) {
        self.graph.edges[edge as usize].calls += u64::from(self.ledger.collecting && edge != 0);
        self.context = context;
        self.frames.push(Frame { height, clock: self.now(), context, function, edge });
    }

    #[cold]
    fn enter_unusual(&mut self, function: u32, rules: Rules, active: u32, level: u32) -> u32 {
        self.ledger.collecting ^= active == 0 && rules.has(Rules::TOGGLE);
        if rules.has(Rules::DUMP_BEFORE) {
            self.dump_for("--dump-before", function);
        }
        if rules.has(Rules::ZERO_BEFORE) {
            self.actions.push(Action::Zero);
        }
        let callers = self.frames[self.floor..].iter().rev().filter(|frame| frame.context & SKIPPED == 0);
        self.graph.number(Context {
            function,
            level,
            callers: callers.take(rules.callers()).map(|it| it.function).collect(),
        })
    }

    #[cold]
    fn dump_for(&mut self, option: &str, function: u32) {
        let name = vakt_profiling::Places::symbol(self.process, self.segments, &self.segments.all()[function as usize]);
        self.actions.push(Action::Dump(format!("{option}={}", name.unwrap_or_default())));
    }

    #[inline(always)]
    fn leave(&mut self) {
        let Some((frame, below)) = self.frames.split_last() else { return };
        self.context = below.last().map_or(0, |top| top.context);
        let (inclusive, now) = (&mut self.graph.edges[frame.edge as usize].inclusive, &self.ledger.clock);
        for event in 0..WIDTH {
            inclusive[event] = inclusive[event].wrapping_add(now[event] - frame.clock[event]);
        }
        let function = frame.function;
        self.frames.truncate(self.frames.len() - 1);
        let (rules, active) = self.rules(function);
        self.set_rules(function, rules, active - 1);
        if active == 1 && rules.has(Rules::TOGGLE | Rules::DUMP_AFTER) {
            self.ledger.collecting ^= rules.has(Rules::TOGGLE);
            if rules.has(Rules::DUMP_AFTER) {
                self.dump_for("--dump-after", function);
            }
        }
    }

    fn leave_down_to(&mut self, depth: usize) {
        while self.frames.len() > depth {
            self.leave();
        }
    }

    #[cold]
    fn watch(&mut self, number: u32, segment: &Segment, site: Cell, stays: bool) {
        let options = &self.process.options;
        if options.collect_jumps && stays && self.ledger.collecting && self.context & SKIPPED == 0 {
            let from = &self.segments.all()[self.ledger.key(site).1 as usize];
            if matches!(from.end, End::Jump | End::IndirectJump)
                || from.end == End::Branch && from.next_pc() != segment.pc
            {
                *self.graph.jumps.entry((site, number)).or_default() += 1;
            }
        }
        self.blocks += 1;
        if self.blocks.is_multiple_of(options.dump_every_bb) {
            self.actions.push(Action::Dump(format!("--dump-every-bb={}", options.dump_every_bb)));
        }
    }

    pub fn enter_handler(&mut self, frame: u64) {
        let (clock, latest) = (self.ledger.clock, self.ledger.latest);
        self.handlers.push(Handler { frame, floor: self.floor, clock, call: self.call.take(), latest });
        (self.floor, self.must_look, self.caller) = (self.frames.len(), true, None);
    }

    fn leave_handler(&mut self) -> Option<Handler> {
        let handler = self.handlers.pop()?;
        self.leave_down_to(self.floor);
        (self.floor, self.ledger.clock, self.must_look) = (handler.floor, handler.clock, true);
        Some(handler)
    }

    pub fn return_from_handler(&mut self, frame: u64) {
        while self.handlers.iter().any(|handler| handler.frame == frame)
            && let Some(handler) = self.leave_handler()
        {
            (self.call, self.ledger.latest) = (handler.call, handler.latest);
        }
    }

    /// Ends the handlers that a jump has left. One that returns takes a word off its frame.
    #[cold]
    fn escape_handlers(&mut self, height: u64) {
        while self.handlers.last().is_some_and(|handler| height > self.height(handler.frame + 8)) {
            self.leave_handler();
        }
    }

    /// Ends every call, because the trace does not go on from here.
    pub fn break_off(&mut self) {
        while self.leave_handler().is_some() {}
        self.leave_down_to(0);
        (self.call, self.caller, self.must_look, self.ledger.latest) = (None, None, true, Cell::default());
    }

    /// Gives the calls in progress what they have cost so far.
    pub fn settle(&mut self) {
        self.ledger.settle();
        let (mut now, mut floor, mut handlers) = (self.now(), self.floor, self.handlers.iter().rev());
        for (index, frame) in self.frames.iter_mut().enumerate().rev() {
            while index < floor
                && let Some(handler) = handlers.next()
            {
                (now, floor) = (std::array::from_fn(|event| handler.clock[event]), handler.floor);
            }
            let inclusive = &mut self.graph.edges[frame.edge as usize].inclusive;
            (0..WIDTH)
                .for_each(|event| inclusive[event] = inclusive[event].wrapping_add(now[event] - frame.clock[event]));
            frame.clock = now;
        }
    }

    pub fn zero(&mut self) {
        self.settle();
        self.graph.zero();
        self.ledger.zero();
    }

    /// Outermost first: each function's entry segment, and the calls along its edge since the last dump.
    pub fn calls_in_progress(&self) -> impl Iterator<Item = (u32, u64)> {
        let called = self.frames.iter().filter(|frame| frame.height != ROOT);
        called.map(|frame| (frame.function, self.graph.edges[frame.edge as usize].calls))
    }
}
