//! Follows one thread's trace, with a stack of the calls in progress.

use crate::graph::{Context, Graph, SKIPPED};
use crate::rules::Rules;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vakt_engine::{Process, Thread};
use vakt_profiling::{Cell, End, Irregular, Ledger, Machine, Segment, Segments, Tally, Trace};

/// The height of a frame that no move of the stack pointer ends.
const ROOT: u64 = u64::MAX;
/// Added to the height of what lies on the thread's own stack, so that going to another stack leaves its frames be.
const OWN_STACK: u64 = 1 << 62;
/// No segment has this owner.
const NOBODY: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Frame<const WIDTH: usize> {
    /// Of the stack pointer before the call. A function that was jumped to has that of the one that jumped.
    height: u64,
    clock: [u64; WIDTH],
    context: u32,
    function: u32,
    zone: u32,
    edge: u32,
}

/// How the latest segment ended.
#[derive(Clone, Copy, Default)]
struct Departure {
    end: End,
    sp: u64,
    cell: Cell,
}

/// A signal's handler has a graph of its own, and its costs are not those of the calls that it interrupted.
struct Handler {
    frame: u64,
    floor: usize,
    clock: Tally,
    departure: Departure,
}

/// What must be done for all threads before this one's trace is followed further.
pub enum Action {
    Dump(String),
    Zero,
}

pub struct Recorder<const WIDTH: usize> {
    pub thread: u32,
    pub trace: Trace,
    pub ledger: Ledger,
    pub graph: Graph<WIDTH>,
    pub actions: Vec<Action>,
    process: &'static Process,
    segments: &'static Segments,
    /// For each function, its rules above the number of its active calls.
    functions: &'static [AtomicU64],
    stack: Range<u64>,
    frames: Vec<Frame<WIDTH>>,
    handlers: Vec<Handler>,
    /// Frames below this index were interrupted by a signal.
    floor: usize,
    departure: Departure,
    /// A segment with another owner than the latest needs a closer look.
    owner: u32,
    /// Every segment does.
    is_watchful: bool,
    blocks: u64,
}

impl<const WIDTH: usize> Recorder<WIDTH> {
    pub fn new(process: &'static Process, segments: &'static Segments, machine: &Machine) -> Self {
        Self {
            thread: 0,
            trace: Trace::default(),
            ledger: Ledger::new(segments, machine, WIDTH > 1),
            graph: Graph::new(),
            actions: Vec::new(),
            process,
            segments,
            functions: &[],
            stack: 0..0,
            frames: Vec::new(),
            handlers: Vec::new(),
            floor: 0,
            departure: Departure::default(),
            owner: NOBODY,
            is_watchful: process.options.collect_jumps || process.options.dump_every_bb != 0,
            blocks: 0,
        }
    }

    pub fn attach(&mut self, thread: &Thread) {
        (self.thread, self.trace, self.stack) = (thread.number(), Trace::new(thread), thread.stack());
        self.functions = self.trace.spare();
        self.ledger.collecting = self.process.options.collect_atstart;
    }

    /// Follows the trace to its end, or until there are [`actions`](Self::actions).
    pub fn follow(&mut self) {
        let (records, segments) = (self.trace.unread(), self.segments.all());
        let (mut at, mut context) = (0, self.context());
        while let Some(number) = records.get(at) {
            let number = number.load(Relaxed) as u32;
            let segment = &segments[number as usize];
            if WIDTH > 1 {
                self.ledger.arrive(segment);
            }
            if segment.owner != self.owner {
                self.arrive(number, segment);
                if !self.actions.is_empty() {
                    break;
                }
                context = self.context();
            }
            let cell = self.ledger.cell(context, number);
            at += 1;
            if WIDTH > 1 {
                self.ledger.run::<true>(cell, segment, &records[at..at + segment.traced_addresses()]);
                at += segment.traced_addresses();
            } else {
                self.ledger.run::<false>(cell, segment, &[]);
            }
            self.departure.cell = cell;
            if segment.end >= End::IndirectJump {
                (self.departure.end, self.departure.sp, self.owner) = (segment.end, records[at].load(Relaxed), NOBODY);
                at += 1;
            } else if self.is_watchful {
                self.owner = NOBODY;
            }
        }
        self.trace.consume(at);
    }

    pub fn run_irregular(&mut self, number: u32, irregular: &Irregular) {
        let segment = &self.segments.all()[number as usize];
        self.ledger.arrive(segment);
        if segment.owner != self.owner {
            self.arrive(number, segment);
        }
        self.departure.cell = self.ledger.cell(self.context(), number);
        self.ledger.run_irregular(self.departure.cell, segment, irregular);
    }

    /// Charges the latest instruction.
    pub fn add_extra(&mut self, costs: &Tally) {
        if self.departure.cell != Cell::default() {
            self.ledger.add_extra(self.departure.cell, costs);
        }
    }

    #[inline(always)]
    fn context(&self) -> u32 {
        self.frames.last().map_or(0, |frame| frame.context)
    }

    #[inline(always)]
    fn now(&self) -> [u64; WIDTH] {
        std::array::from_fn(|event| self.ledger.clock[event])
    }

    #[inline(always)]
    fn height(&self, sp: u64) -> u64 {
        if sp.wrapping_sub(self.stack.start) <= self.stack.end - self.stack.start { sp | OWN_STACK } else { sp }
    }

    #[inline(always)]
    fn arrive(&mut self, number: u32, segment: &Segment) {
        let (end, site) = (std::mem::take(&mut self.departure.end), self.departure.cell);
        self.owner = segment.owner;
        let height = self.height(self.departure.sp);
        if end != End::Next {
            if !self.handlers.is_empty() {
                self.escape_handlers(height);
            }
            while self.frames.len() > self.floor && self.frames[self.frames.len() - 1].height <= height {
                self.leave();
            }
        }
        let stays = match self.frames[self.floor..].last() {
            Some(_) if matches!(end, End::Call | End::IndirectCall) => {
                self.enter(segment, height, site);
                false
            }
            Some(top) if segment.owner == top.function || segment.owner == top.zone => true,
            _ => {
                self.jump_to(segment, end, site);
                false
            }
        };
        if self.is_watchful {
            self.watch(number, segment, site, stays);
        }
    }

    /// The thread has come to another function with no call.
    #[inline(never)]
    fn jump_to(&mut self, segment: &Segment, end: End, mut site: Cell) {
        let Some(&top) = self.frames[self.floor..].last() else { return self.enter(segment, ROOT, Cell(0)) };
        if end == End::Return && top.height == ROOT {
            // It has returned to a function that began before the trace did.
            self.leave_down_to(self.floor);
            return self.enter(segment, ROOT, Cell(0));
        }
        // Functions that jump to one another in a ring must not pile up.
        let chain = self.frames[self.floor..].iter().rev().take_while(|frame| frame.height == top.height);
        if let Some(back) = chain.clone().position(|frame| frame.function == segment.function) {
            let again = self.frames.len() - 1 - back;
            let (site, callee) = (self.charged(site), self.frames[again].context);
            if callee & SKIPPED == 0 && end != End::Return {
                let edge = self.graph.edge(&mut self.ledger, site, callee);
                self.graph.edges[edge as usize].calls += u64::from(self.ledger.collecting);
            }
            return self.leave_down_to(again + 1);
        }
        // The linker, having found the function that a stub stands for, is not its caller.
        let after_stub = chain.clone().nth(1).is_some_and(|frame| frame.zone & 1 != 0);
        if after_stub && segment.zone != top.zone && self.rules(top.function).0.has(Rules::LINKER) && top.edge != 0 {
            site = self.graph.edges[top.edge as usize].site;
            self.leave();
        }
        self.enter(segment, top.height, site);
    }

    /// The call that pays for what a cell of the top frame does.
    #[inline(always)]
    fn charged(&self, cell: Cell) -> Cell {
        let context = self.context();
        if context & SKIPPED == 0 { cell } else { Cell(context & !SKIPPED) }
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
        const UNUSUAL: u32 = Rules::TOGGLE | Rules::DUMP_BEFORE | Rules::ZERO_BEFORE | Rules::CALLERS;
        let (function, has_caller) = (segment.function, self.frames.len() > self.floor);
        let (mut rules, active) = self.rules(function);
        if rules.0 == 0 {
            rules = Rules::of(self.process, self.segments, segment);
        }
        self.set_rules(function, rules, active + 1);
        let (site, level) = (self.charged(site), active.min(rules.levels() - 1));
        let mut context = function << 1 | level;
        if rules.has(UNUSUAL) || level > 1 {
            context = self.enter_unusual(function, rules, active, level);
        }
        let mut edge = 0;
        if has_caller && rules.has(Rules::SKIP) {
            context = SKIPPED | site.0;
        } else if has_caller {
            edge = self.graph.edge(&mut self.ledger, site, context);
            self.graph.edges[edge as usize].calls += u64::from(self.ledger.collecting);
        }
        self.frames.push(Frame { height, clock: self.now(), context, function, zone: segment.zone, edge });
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
        let Some(frame) = self.frames.pop() else { return };
        let inclusive = &mut self.graph.edges[frame.edge as usize].inclusive;
        for ((sum, now), then) in inclusive.iter_mut().zip(&self.ledger.clock).zip(&frame.clock) {
            *sum = sum.wrapping_add(now - then);
        }
        let (rules, active) = self.rules(frame.function);
        self.set_rules(frame.function, rules, active - 1);
        if active == 1 && rules.has(Rules::TOGGLE | Rules::DUMP_AFTER) {
            self.ledger.collecting ^= rules.has(Rules::TOGGLE);
            if rules.has(Rules::DUMP_AFTER) {
                self.dump_for("--dump-after", frame.function);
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
        if options.collect_jumps && stays && self.ledger.collecting && self.context() & SKIPPED == 0 {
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
        let departure = std::mem::take(&mut self.departure);
        self.handlers.push(Handler { frame, floor: self.floor, clock: self.ledger.clock, departure });
        (self.floor, self.owner) = (self.frames.len(), NOBODY);
        self.ledger.forget_branch();
    }

    fn leave_handler(&mut self) -> Option<Departure> {
        let handler = self.handlers.pop()?;
        self.leave_down_to(self.floor);
        (self.floor, self.ledger.clock) = (handler.floor, handler.clock);
        Some(handler.departure)
    }

    pub fn return_from_handler(&mut self, frame: u64) {
        while self.handlers.iter().any(|handler| handler.frame == frame) {
            (self.departure, self.owner) = (self.leave_handler().unwrap_or_default(), NOBODY);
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
        (self.departure, self.owner) = (Departure::default(), NOBODY);
        self.ledger.forget_branch();
    }

    /// Gives the calls in progress what they have cost so far.
    pub fn settle(&mut self) {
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
}
