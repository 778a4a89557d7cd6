//! One thread's part of the tool, and the calls that translated code makes to it.

use crate::branches::Unoptimised;
use crate::evaluation::Part;
use crate::hoisted::Hoisted;
use crate::kernel::Doubts;
use crate::origin::Origin;
use crate::registers::{self, OLD_SP, RED_ZONE_TOP, STACK_LOW};
use crate::stack::Stack;
use crate::state::{DEFINED, UNDEFINED};
use crate::strings::{StringFunction, Waiting};
use crate::{Memcheck, leaks};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use vakt_bounds::ThreadTags;
use vakt_engine::{BadAccess, Effect, KernelAccess, MACHINE, Name, Thread, ToolThread};
use vakt_intercept::{Allocator, AllocatorFunction, LibraryCall, Outcome};
use vakt_ir::{Cells, FunctionEntry, HelperId, Piece, Version};
use vakt_leaks::ThreadLosses;
use vakt_report::finding::Use;

pub mod helper {
    use vakt_ir::HelperId;

    pub const LOAD: HelperId = HelperId(0);
    pub const ENCODE: HelperId = HelperId(1);
    pub const STORE: HelperId = HelperId(2);
    pub const DECIDE: HelperId = HelperId(3);
    pub const UNDEFINED_ADDRESS: HelperId = HelperId(4);
    pub const EVALUATE: HelperId = HelperId(5);
    pub const REPEAT: HelperId = HelperId(6);
    pub const RELEASE: HelperId = HelperId(7);
    pub const STACK_JUMP: HelperId = HelperId(8);
    pub const ALLOCATOR: HelperId = HelperId(9);
    pub const STRING: HelperId = HelperId(10);
    pub const RESOLVER: HelperId = HelperId(11);
    pub const EXIT: HelperId = HelperId(12);
    pub const CHECK_TAG: HelperId = HelperId(13);
    pub const LIBRARY: HelperId = HelperId(14);
    pub const END_WATCHED_CALL: HelperId = HelperId(15);
    pub const LOSS: HelperId = HelperId(16);
    pub const METHOD: HelperId = HelperId(17);
    pub const MEETING: HelperId = HelperId(18);
    pub const ROOM: HelperId = HelperId(19);
    pub const SOFT_FLOAT: HelperId = HelperId(20);

    /// For the statistics, by number.
    pub const NAMES: [&str; 21] = [
        "loads",
        "escaped stores",
        "checked stores",
        "undefined branches",
        "undefined addresses",
        "rules in Rust",
        "block instructions",
        "large frames",
        "jumps of the stack",
        "allocator",
        "string functions",
        "resolvers",
        "exit",
        "tags",
        "library calls",
        "returns of watched calls",
        "deaths of pointers",
        "C++ methods",
        "meetings of ways",
        "sizes of arrays",
        "software floating point",
    ];
}

/// A handler that jumps away never returns, so the oldest of more than this many are dropped.
const MOST_NESTED_HANDLERS: usize = 64;

/// What a signal handler has interrupted.
struct Interrupted {
    frame: Range<u64>,
    /// The slots before `STACK_LOW`, if any register was undefined.
    registers: Option<Vec<u8>>,
    red_zone_top: u64,
}

pub struct Worker {
    pub checker: &'static Memcheck,
    pub allocator: Allocator,
    pub stack: Stack,
    pub tags: Option<ThreadTags>,
    pub losses: ThreadLosses,
    pub pieces: Vec<Piece>,
    pub waiting: Option<Waiting>,
    /// The call that the tags watch.
    pub library_call: Option<LibraryCall>,
    pub doubts: Doubts,
    /// Branches that have been reported.
    pub failed_branches: rustc_hash::FxHashSet<u64>,
    pub unoptimised: Unoptimised,
    pub hoisted: Hoisted,
    interrupted: Vec<Interrupted>,
    calls: [u64; helper::NAMES.len()],
}

impl Worker {
    pub fn new(checker: &'static Memcheck, thread: &mut Thread) -> Self {
        Self {
            checker,
            allocator: Allocator::new(&checker.heap, thread.process.session.stack_depth()),
            stack: Stack::new(checker, thread),
            tags: checker.bounds.as_ref().map(|bounds| ThreadTags::new(bounds, thread)),
            losses: ThreadLosses::default(),
            pieces: Vec::new(),
            waiting: None,
            library_call: None,
            doubts: Doubts::default(),
            failed_branches: Default::default(),
            unoptimised: Unoptimised::default(),
            hoisted: Hoisted::default(),
            interrupted: Vec::new(),
            calls: Default::default(),
        }
    }

    fn hand_in_counts(&mut self) {
        let counts = self.checker.calls.iter().zip(std::mem::take(&mut self.calls));
        counts.for_each(|(total, count)| _ = total.fetch_add(count, Relaxed));
    }

    /// Reports an argument whose low `size` bytes are not all defined.
    #[inline]
    pub fn check_argument(&self, thread: &mut Thread, index: usize, size: u32) {
        let register = MACHINE.arguments[index];
        if thread.slot(register) << (64 - 8 * size) != 0 {
            let cell = MACHINE.cell_of(register);
            self.report_use(thread, Use::Branch, registers::origin_of(thread, cell));
            registers::define(thread, cell);
        }
    }

    #[inline]
    fn leave_stand_in(thread: &mut Thread, outcome: Outcome) -> u64 {
        if outcome == Outcome::Return && !(registers::undefined_cells(thread) & !MACHINE.preserved).is_empty() {
            registers::define(thread, !MACHINE.preserved);
        }
        outcome as u64
    }

    #[inline(never)]
    fn call_allocator(&mut self, thread: &mut Thread, function: AllocatorFunction) -> u64 {
        if !registers::undefined_cells(thread).is_empty() {
            (0..function.argument_count()).for_each(|index| self.check_argument(thread, index, 4));
        }
        let outcome = self.allocator.perform(thread, function, &mut self.checker);
        if let Some(tags) = self.tags.as_ref().filter(|_| function.gives_block()) {
            tags.returning_block(thread, thread.register(MACHINE.result), thread.sp());
        }
        Self::leave_stand_in(thread, outcome)
    }

    /// Apart from the allocator's calls, which would pay for its large frame.
    #[inline(never)]
    fn call_other(&mut self, thread: &mut Thread, helper: HelperId, [first, second, third]: [u64; 3]) -> u64 {
        match helper {
            helper::STRING => {
                let outcome = self.call_string_function(thread, StringFunction(first as u8));
                return Self::leave_stand_in(thread, outcome);
            }
            helper::RESOLVER => {
                thread.set_register(MACHINE.result, thread.pc() + 1);
                return Self::leave_stand_in(thread, Outcome::Return);
            }
            helper::LOAD => return self.load(thread, first, Part::unpack(second)),
            helper::ENCODE => return self.encode(thread, first, Part::unpack(second), third),
            helper::STORE => return self.store(thread, first, Part::unpack(second), third),
            helper::DECIDE => return self.decide(thread, if first == 0 { Use::Branch } else { Use::Address }).into(),
            helper::MEETING => return self.arrive(thread).into(),
            helper::ROOM => self.tags.iter().for_each(|tags| tags.measure_room(thread, [first, second, third])),
            helper::UNDEFINED_ADDRESS => self.undefined_address(thread, Cells(first)),
            helper::CHECK_TAG => self.check_tag(thread, first, second, third),
            helper::LOSS => self.pointer_dies(thread, [first, second, third]),
            helper::LIBRARY => self.enter_library(thread, first),
            helper::END_WATCHED_CALL => self.leave_library(thread),
            helper::METHOD => self.follow_method(thread, first),
            helper::SOFT_FLOAT => crate::soft_floats::follow(thread, first, second != 0),
            helper::EVALUATE => self.evaluate(thread),
            helper::REPEAT => self.repeat(thread),
            helper::RELEASE
                if second.wrapping_sub(first) <= thread.process.options.max_stackframe
                    && !thread.process.stacks.is_switch(first, second) =>
            {
                self.checker.state.fill(first..second, UNDEFINED);
            }
            helper::RELEASE if first < second => self.stack.jumped(thread, first..second),
            helper::STACK_JUMP => self.stack.jumped(thread, thread.slot(OLD_SP)..thread.sp()),
            helper::EXIT => self.checker.is_exiting.store(true, Relaxed),
            _ => {}
        }
        0
    }
}

impl ToolThread for Worker {
    fn call(&mut self, thread: &mut Thread, helper: HelperId, arguments: [u64; 3]) -> u64 {
        self.calls.get_mut(usize::from(helper.0)).into_iter().for_each(|count| *count += 1);
        match helper {
            helper::ALLOCATOR => self.call_allocator(thread, AllocatorFunction(arguments[0] as u8)),
            _ => self.call_other(thread, helper, arguments),
        }
    }

    fn shortcut(&mut self, thread: &mut Thread, entry: &FunctionEntry) -> Option<u64> {
        let start = self.allocator.perform_usual(thread, entry, &mut self.checker)?;
        if let Some(tags) = self.tags.as_ref().filter(|_| start != 0) {
            tags.returning_block(thread, start, entry.sp);
        }
        Self::leave_stand_in(thread, Outcome::Return);
        Some(start)
    }

    fn version(&self, thread: &Thread) -> Version {
        crate::instrument::version_for(thread)
    }

    fn kernel_reads_register(&mut self, thread: &mut Thread, name: Name, register: u16, size: usize) {
        self.checker.check_kernel_register(thread, name, register, size);
    }

    fn kernel_will_touch(&mut self, thread: &mut Thread, effect: Effect) {
        if effect.access == KernelAccess::MayWrite {
            self.kernel_wipes(thread, effect.range.clone(), false);
        }
        self.check_kernel_memory(thread, effect);
    }

    fn kernel_wrote(&mut self, _: &mut Thread, range: Range<u64>) {
        self.checker.state.define_if_allowed(range);
    }

    fn system_call_begins(&mut self, thread: &mut Thread, name: &'static str) {
        self.doubts = Doubts::default();
        if name == "munmap" {
            let [start, length] = [0, 1].map(|at| thread.register(MACHINE.syscall_arguments[at]));
            self.kernel_wipes(thread, start..start.saturating_add(length), true);
        }
    }

    fn system_call_ended(&mut self, thread: &mut Thread, name: &'static str, arguments: [u64; 6], result: i64) {
        self.settle_doubts(thread, name, arguments, result);
    }

    fn signal_entered(&mut self, thread: &mut Thread, frame: Range<u64>) {
        if thread.is_on_alternate_stack() && thread.stack().contains(&frame.start) {
            Stack::note_inner_stack(thread);
        }
        vakt_bounds::clear_registers(thread);
        self.checker.state.fill_if_allowed(frame.clone(), DEFINED);
        self.interrupted.retain(|other| other.frame.start != frame.start);
        if self.interrupted.len() == MOST_NESTED_HANDLERS {
            self.interrupted.remove(0);
        }
        let any_undefined = !registers::undefined_cells(thread).is_empty();
        let saved = any_undefined.then(|| thread.slots()[..STACK_LOW.into()].to_vec());
        self.interrupted.push(Interrupted { frame, registers: saved, red_zone_top: thread.slot(RED_ZONE_TOP) });
        registers::define(thread, !Cells::NONE);
        thread.set_slot(RED_ZONE_TOP, 0);
    }

    fn signal_returned(&mut self, thread: &mut Thread, frame: u64) {
        vakt_bounds::clear_registers(thread);
        registers::define(thread, !Cells::NONE);
        let Some(at) = self.interrupted.iter().rposition(|other| other.frame.start == frame) else { return };
        let Interrupted { frame, registers, red_zone_top } = self.interrupted.remove(at);
        // A handler may have sent the thread elsewhere, on a stack that reaches into the frame.
        let is_left = frame.end <= thread.sp() || thread.sp() < frame.start;
        if is_left {
            self.checker.state.fill_if_allowed(frame, UNDEFINED);
        }
        if let Some(saved) = registers {
            thread.slots()[..saved.len()].copy_from_slice(&saved);
        }
        thread.set_slot(RED_ZONE_TOP, red_zone_top);
    }

    fn cut_short(&mut self, thread: &mut Thread, _: u64, _: bool) {
        self.checker.before_rest_of_copy(thread);
    }

    fn instruction_faulted(&mut self, thread: &mut Thread) {
        self.checker.before_second_run(thread);
    }

    fn bad_access(&mut self, thread: &mut Thread, access: BadAccess) {
        let block = self.checker.heap.blocks.nearest(access.address);
        self.checker.report(thread, access.problem(thread), block, Origin::UNKNOWN);
    }

    fn client_request(&mut self, thread: &mut Thread, request: u64, arguments: [u64; 5]) -> Option<u64> {
        self.answer(thread, request, arguments)
    }

    fn exit(&mut self, _: &mut Thread) {
        self.allocator.flush();
        self.hand_in_counts();
    }

    fn finish(&mut self, thread: &mut Thread) {
        let started = std::time::Instant::now();
        leaks::finish(self, thread);
        if thread.process.options.stats {
            self.hand_in_counts();
            let counts = helper::NAMES.iter().zip(self.checker.calls.each_ref().map(|count| count.load(Relaxed)));
            let counts: Vec<_> = counts.filter(|it| it.1 > 0).map(|(name, count)| format!("{name} {count}")).collect();
            let (counts, time) = (counts.join(", "), started.elapsed().as_millis());
            thread.process.session.print(&format!("stats: calls into Rust: {counts}\nstats: leak search: {time} ms"));
        }
    }
}
