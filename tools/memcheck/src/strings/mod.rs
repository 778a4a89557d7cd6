//! Stand-ins for the C library's string functions. Its own read past the end of a string by design, and cannot tell a
//! `memcpy` from a `memmove`. These work out the answer first, and then check exactly the bytes that it took.

mod quick;

use crate::access::Touch;
use crate::origin::Origin;
use crate::registers;
use crate::worker::Worker;
use std::sync::atomic::Ordering::Relaxed;
use vakt_engine::{BadAccess, Fault, MACHINE, Thread, View, without_tag};
use vakt_intercept::{Observer, Outcome, RESUME, Searched};
use vakt_ir::{AccessKind, Piece, Routine};
use vakt_libc::text::{
    self, Answer, BOUNDED, COMPOSED, Examined, FORTIFIED, GIVES_END, IN_LOCALE, Job, MAY_OVERLAP, Operation, Request,
};
use vakt_libc::{Function, OPERATIONS, Overlap};
use vakt_report::Problem;
use vakt_report::finding::{Op, Use};

/// Where a comparison goes on once the C library has said where its table of lower-case letters is.
pub const RESUME_WITH_CASES: u64 = RESUME + 1;
/// Of the pointer to that table in a `locale_t`.
const TABLE_IN_LOCALE: u64 = 14 * 8;

/// The operations alone, close together for the hot path.
const TABLE: [Operation; OPERATIONS.len()] = {
    let (mut table, mut index) = ([Operation { job: Job::Copy, flags: 0 }; OPERATIONS.len()], 0);
    while index < table.len() {
        table[index] = OPERATIONS[index].operation().unwrap();
        index += 1;
    }
    table
};

/// Other names of a function have its code, or are ones that a static program may use for itself.
pub fn names() -> impl ExactSizeIterator<Item = &'static str> {
    OPERATIONS.iter().map(Function::name)
}

/// A position in [`names`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct StringFunction(pub u8);

impl StringFunction {
    pub const RESUMED: Self = Self(u8::MAX);

    pub fn at(index: usize, is_default_version: bool) -> Self {
        // Programs from before glibc 2.14 get a `memcpy` that allows overlap.
        let is_old_copy = !is_default_version && OPERATIONS[index].name() == "memcpy";
        Self(is_old_copy.then(|| names().position(|name| name == "memmove")).flatten().unwrap_or(index) as u8)
    }

    /// What the function does. `None` for [`RESUMED`](Self::RESUMED).
    #[inline]
    pub fn operation(self) -> Option<&'static Operation> {
        TABLE.get(usize::from(self.0))
    }

    /// The back end's way of doing the usual calls, if it has one.
    pub fn routine(self, checker: &crate::Memcheck) -> Option<Routine> {
        let Operation { job, flags } = *self.operation()?;
        Some(match (job, flags & !MAY_OVERLAP) {
            (Job::Copy, flags) if flags & !GIVES_END == BOUNDED => Routine::Copy {
                // An undefined byte that is copied must have its origin recorded.
                with_shadow: checker.tracks_values && !checker.tracks_origins,
                gives_end: flags & GIVES_END != 0,
            },
            (Job::Fill, BOUNDED) => Routine::Fill,
            (Job::Length, 0) => Routine::Length,
            (Job::FindInBytes, BOUNDED) => Routine::FindInBytes,
            (Job::FindInText, 0) => Routine::FindInText,
            (Job::CompareBytes, BOUNDED) => Routine::CompareBytes,
            (Job::CompareText, 0) => Routine::CompareText,
            (Job::CompareText, BOUNDED) => Routine::CompareTextUpTo,
            _ => return None,
        })
    }

    pub fn name(self) -> &'static str {
        OPERATIONS[usize::from(self.0)].name()
    }

    /// Some are written plainly, and so need no stand-in, unless there is a choice among versions.
    pub fn is_replaced(self, has_versions: bool) -> bool {
        self.operation().is_some_and(|operation| {
            let is_plain = operation.job == Job::CompareIgnoringCase || operation.has(FORTIFIED);
            !operation.has(COMPOSED) && (has_versions || !is_plain)
        })
    }
}

/// A call that is put off during a detour.
#[derive(Clone, Copy)]
pub struct Waiting {
    function: StringFunction,
    arguments: [u64; 3],
}

impl Worker {
    #[inline]
    pub fn call_string_function(&mut self, thread: &mut Thread, function: StringFunction) -> Outcome {
        if let Some(operation) = function.operation()
            && (registers::undefined_cells(thread) & MACHINE.general & !MACHINE.preserved).is_empty()
        {
            let (sp, arguments) = (thread.sp(), [thread.argument(0), thread.argument(1), thread.argument(2)]);
            let below_sp = sp.saturating_sub(thread.slot(registers::STACK_LOW));
            let room = self.tags.as_ref().map_or([u64::MAX; 2], |tags| tags.room_of_arguments(thread));
            let (quick, arguments) =
                (&quick::Quick { shadow: self.checker.state.shadow, sp, below_sp, room }, &arguments);
            let has_no_tag = without_tag(arguments[0] | arguments[1]) == arguments[0] | arguments[1];
            if has_no_tag
                && let Ok(Some(result)) = thread.memory().attempt(move |view| quick.call(view, operation, *arguments))
            {
                thread.set_register(MACHINE.result, result);
                return Outcome::Return;
            }
        }
        self.call_in_general(thread, function)
    }

    #[inline(never)]
    fn call_in_general(&mut self, thread: &mut Thread, mut function: StringFunction) -> Outcome {
        if function == StringFunction::RESUMED {
            let Some(waiting) = self.waiting.take() else { return Outcome::Return };
            let offset = thread.register(MACHINE.result).wrapping_sub(thread.thread_pointer());
            self.checker.functions.case_table_offset.store(offset, Relaxed);
            MACHINE.arguments.iter().zip(waiting.arguments).for_each(|(&at, value)| thread.set_register(at, value));
            function = waiting.function;
        }
        let operation = TABLE[usize::from(function.0)];
        let arguments = [0, 1, 2].map(|index| thread.argument(index));
        if !(registers::undefined_cells(thread) & MACHINE.general).is_empty() {
            self.check_arguments(thread, operation);
        }
        let tagged = operation.request(arguments);
        let request @ Request { first, second, limit, width, .. } =
            Request { first: without_tag(tagged.first), second: without_tag(tagged.second), ..tagged };
        if operation.has(FORTIFIED) && thread.argument(3) < limit {
            return self.fail_fortified(thread);
        }
        let result = match operation.job {
            Job::Copy => {
                let answer = request.plain_answer();
                if let Some(overlap) = request.overlap(&answer) {
                    self.report_overlap(thread, function.name(), overlap);
                }
                self.copy(thread, first, second, limit).map(|()| answer.result)
            }
            Job::Fill => self.fill(thread, first, second, limit.saturating_mul(width), width).map(|()| first),
            _ => {
                let Some(lower_case) = self.case_table(thread, operation, Waiting { function, arguments }) else {
                    return Outcome::Return;
                };
                self.examine(thread, function, Request { lower_case, ..request })
            }
        };
        match result {
            Ok(result) => {
                let is_pointer = result >= first && operation.job != Job::Length;
                thread.set_register(MACHINE.result, if is_pointer { result | (tagged.first - first) } else { result });
                Outcome::Return
            }
            Err(Fault { address, write }) => {
                let kind = if write { AccessKind::Write } else { AccessKind::Read };
                thread.fail_access(BadAccess { address, access: Some((kind, width)) });
                Outcome::Fault
            }
        }
    }

    #[cold]
    fn check_arguments(&self, thread: &mut Thread, Operation { job, flags }: Operation) {
        let is_bounded = flags & BOUNDED != 0;
        self.check_argument(thread, 0, 8);
        match job {
            Job::Length if !is_bounded => {}
            Job::Fill => {}
            Job::FindInBytes | Job::FindLastInBytes | Job::FindInText | Job::FindLastInText => {
                self.check_argument(thread, 1, 1);
            }
            _ => self.check_argument(thread, 1, 8),
        }
        if is_bounded && job != Job::Length {
            self.check_argument(thread, 2, 8);
        }
    }

    /// The C library ends the program, as it would have.
    #[cold]
    fn fail_fortified(&mut self, thread: &mut Thread) -> Outcome {
        let caller = thread.return_address().unwrap_or(0);
        if let Some(pushed) = self.checker.functions.fortify_failure().and_then(|it| thread.detour(it, caller)) {
            self.checker.wrote(thread, pushed);
        }
        Outcome::Return
    }

    /// `None` if the call must wait for a detour.
    #[inline]
    fn case_table(&mut self, thread: &mut Thread, Operation { job, flags }: Operation, call: Waiting) -> Option<u64> {
        let functions = &self.checker.functions;
        if job != Job::CompareIgnoringCase {
            return Some(0);
        }
        let pointer = match (functions.case_table_offset.load(Relaxed), functions.case_table_location()) {
            _ if flags & IN_LOCALE != 0 => {
                thread.argument(if flags & BOUNDED == 0 { 2 } else { 3 }).wrapping_add(TABLE_IN_LOCALE)
            }
            (0, Some(function)) => {
                let Some(pushed) = thread.detour(function, RESUME_WITH_CASES) else { return Some(0) };
                self.checker.wrote(thread, pushed);
                self.waiting = Some(call);
                return None;
            }
            (0, None) => return Some(0),
            (offset, _) => thread.thread_pointer().wrapping_add(offset),
        };
        Some(thread.memory().word(pointer).unwrap_or(0))
    }

    #[cold]
    pub fn report_overlap(
        &self,
        thread: &mut Thread,
        function: &str,
        Overlap { destination, source, length }: Overlap,
    ) {
        let function = text::plain_name(function);
        let problem = Problem::Overlap { function, destination, source, length: Some(length) };
        self.checker.report(thread, problem, self.checker.heap.blocks.block_at(destination), Origin::UNKNOWN);
    }

    #[inline(always)]
    fn copy(&self, thread: &mut Thread, to: u64, from: u64, size: u64) -> Result<(), Fault> {
        if to.abs_diff(from) < size {
            // A handler may mend a fault and have the call made again, which half a move would spoil.
            thread.memory().attempt(|view| view.probe_write(to..to.saturating_add(size)))?;
        }
        _ = self.check_lent(thread, Some(1), Touch::new(Op::Read, from, size))
            && self.check_lent(thread, Some(0), Touch::new(Op::Write, to, size));
        self.checker.copy(thread, to, from, size, thread.sp());
        thread
            .process
            .write_densely(to..to.saturating_add(size), || thread.memory().attempt(|view| view.copy(to, from, size)))
    }

    #[inline(always)]
    fn fill(&self, thread: &mut Thread, to: u64, value: u64, size: u64, width: u64) -> Result<(), Fault> {
        let register = MACHINE.arguments[1];
        self.check_lent(thread, Some(0), Touch::new(Op::Write, to, size));
        match &thread.slot(register).to_le_bytes()[..width as usize] {
            [0] => self.checker.store_defined(thread, to, size, thread.sp()),
            bits => {
                let origin = registers::origin_of(thread, MACHINE.cell_of(register));
                self.checker.store_pattern(thread, Piece { address: to, size, offset: 0 }, bits, origin);
            }
        }
        let fill = |view: View| match width {
            1 => view.fill(to, value as u8, size),
            _ => (0..size).step_by(4).for_each(|offset| view.write(to + offset, &(value as u32).to_le_bytes())),
        };
        thread.process.write_densely(to..to.saturating_add(size), || thread.memory().attempt(fill))
    }

    #[inline(always)]
    fn examine(&self, thread: &mut Thread, function: StringFunction, request: Request) -> Result<u64, Fault> {
        let answer @ Answer { result, examined, target, copied, cleared } =
            thread.memory().attempt(|view| request.answer(Searched(view)))?;
        for bytes in examined {
            let argument = usize::from(bytes.start == request.second && bytes.start != request.first);
            if self.check_lent(thread, Some(argument), Touch::new(Op::Read, bytes.start, bytes.size))
                && self.checker.state.first_not_defined(bytes.start..bytes.start + bytes.size).is_some()
            {
                self.check_examined(thread, bytes);
            }
        }
        if matches!(request.job, Job::CopyText | Job::Append) {
            let (source, size) = (request.second, copied.saturating_add(cleared));
            if let Some(overlap) = request.overlap(&answer) {
                self.report_overlap(thread, function.name(), overlap);
            }
            self.check_lent(thread, Some(0), Touch::new(Op::Write, target, size));
            self.checker.store_defined(thread, target, size, thread.sp());
            thread.memory().attempt(|view| {
                view.copy(target, source, copied);
                view.fill(target + copied, 0, cleared);
            })?;
        }
        Ok(result)
    }

    #[cold]
    fn check_examined(&self, thread: &mut Thread, Examined { start, size, sought }: Examined) {
        let checker = self.checker;
        if !checker.check_range(thread, Touch::new(Op::Read, start, size), thread.sp()) || !checker.tracks_values {
            return;
        }
        let next = |from: u64| checker.state.first_not_defined(from..start + size);
        let is_open = |&address: &u64| {
            let (bits, value) =
                (checker.state.bits(address).unwrap_or(0), thread.memory().attempt(|it| it.byte(address)));
            sought.is_none_or(|sought| sought.iter().any(|byte| (value.unwrap_or(0) ^ byte) & !bits == 0))
        };
        if let Some(address) = std::iter::successors(next(start), |address| next(address + 1)).find(is_open) {
            checker.check_defined(thread, address..address + 1, Use::Branch, None);
        }
    }
}
