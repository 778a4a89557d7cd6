//! A thread of the program, as a tool sees it while the thread is in the engine or in a call from translated code.

use super::block::ThreadBlock;
use super::described::{Described, Descriptions};
use super::registry::Member;
use crate::memory::program::Memory;
use crate::process::Process;
use crate::sandbox::state::{Sandbox, UserDispatch};
use crate::signals::state::{SharedActions, State};
use crate::tool::BadAccess;
use std::ops::Range;
use std::ptr::NonNull;
use std::rc::Rc;
use vakt_host::context::{CallFrame, Context, RegisterView, Registers, SLOTS_SIZE, SavedVectors};
use vakt_host::registers::{MACHINE, general};
use vakt_host::{calling, cpu, switch};
use vakt_ir::{FunctionEntry, RegisterFile, ReturnAddress};
use vakt_report::{Evidence, Machine, Problem, Reach};
use vakt_symbols::{Basis, KnownStacks, StackShape, StackShapes, Unwinder, WalkStart};

/// A call from translated code that has not returned yet.
#[derive(Clone, Copy)]
pub(crate) struct HelperCall {
    pub frame: NonNull<CallFrame>,
    pub vectors: *const u8,
    pub kind: u64,
}

pub struct Thread {
    pub process: &'static Process,
    pub(crate) block: &'static ThreadBlock,
    pub(crate) call: Option<HelperCall>,
    pub(crate) stack: Range<u64>,
    pub(crate) signals: State,
    /// It is a process of its own that shares this one's memory, as the child of `vfork` does.
    pub(crate) is_child_process: bool,
    /// The program has asked that this thread's errors be hidden, this many times over.
    pub(crate) muted: u32,
    pub(crate) failed_access: Option<BadAccess>,
    pub(crate) stale_code: Vec<Range<u64>>,
    pub(crate) requests: crate::requests::pending::Pending,
    pub(crate) user_dispatch: Option<UserDispatch>,
    /// `/proc/self/maps`, if this thread has opened it.
    pub(crate) listing: Option<crate::served_file::ServedFile>,
    pub(crate) traced: crate::debug::Traced,
    number: u32,
    unwinder: Unwinder,
    /// Made when a stack is first cut off.
    reach: Option<Reach>,
    descriptions: Descriptions,
}

impl Thread {
    pub(crate) fn new(
        process: &'static Process,
        block: &'static ThreadBlock,
        actions: SharedActions,
        mask: u64,
    ) -> Self {
        Self {
            process,
            block,
            call: None,
            stack: 0..0,
            signals: State::new(actions, mask),
            is_child_process: false,
            muted: 0,
            failed_access: None,
            stale_code: Vec::new(),
            requests: Default::default(),
            user_dispatch: None,
            listing: None,
            traced: Default::default(),
            number: process.threads.next_number(),
            unwinder: Unwinder::new(),
            reach: None,
            descriptions: Descriptions::default(),
        }
    }

    pub(crate) fn member(&self) -> Member {
        Member { number: self.number, block: self.block, stack: self.stack(), is_child_process: self.is_child_process }
    }

    pub(crate) fn sandbox(&self) -> Sandbox {
        self.process.threads.sandbox(self.number).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn context(&self) -> &Context {
        // SAFETY: while this value is borrowed the thread runs Rust, and the signal handler then changes only atomics.
        unsafe { &*self.block.context.get() }
    }

    #[inline]
    pub(crate) fn context_mut(&mut self) -> &mut Context {
        // SAFETY: as in `context`; each block has one `Thread`.
        unsafe { &mut *self.block.context.get() }
    }

    #[inline]
    fn frame(&self) -> Option<&CallFrame> {
        // SAFETY: `call` is set only while its frame is on this thread's stack.
        self.call.map(|call| unsafe { call.frame.as_ref() })
    }

    /// The main thread is 1, and no number is used twice.
    #[inline]
    pub fn number(&self) -> u32 {
        self.number
    }

    #[inline]
    pub fn memory(&self) -> Memory {
        self.process.memory()
    }

    /// The stack that the thread started on.
    #[inline]
    pub fn stack(&self) -> Range<u64> {
        self.stack.clone()
    }

    pub fn is_on_alternate_stack(&self) -> bool {
        self.signals.alternate.holds(self.sp())
    }

    /// The instruction that is about to run; in a system call, that call's.
    #[inline]
    pub fn pc(&self) -> u64 {
        self.frame().map_or(self.context().registers.pc, |frame| frame.pc)
    }

    /// The general register at this offset of the register file.
    #[inline]
    pub fn register(&self, offset: u16) -> u64 {
        match self.frame() {
            Some(frame) => frame.register(self.context(), offset),
            None => self.context().registers.get(offset),
        }
    }

    #[inline]
    pub fn set_register(&mut self, offset: u16, value: u64) {
        match self.call {
            // SAFETY: as in `frame`.
            Some(mut call) => unsafe { call.frame.as_mut() }.set_register(self.context_mut(), offset, value),
            None => self.context_mut().registers.set(offset, value),
        }
    }

    #[inline]
    pub fn sp(&self) -> u64 {
        self.register(MACHINE.stack_pointer)
    }

    #[inline]
    fn view(&self) -> RegisterView<'_> {
        let vectors = match self.call {
            // SAFETY: these are the arguments of the call in progress.
            Some(call) => unsafe { switch::saved_vectors(call.vectors, call.kind) },
            None => SavedVectors::Area(&self.context().registers.vectors),
        };
        RegisterView { context: self.context(), frame: self.frame(), vectors }
    }

    pub(crate) fn registers(&self) -> Registers {
        self.view().registers()
    }

    /// At the entry of a function whose arguments up to this one are integers or pointers. 0 if it cannot be read.
    #[inline]
    pub fn argument(&self, index: usize) -> u64 {
        match MACHINE.arguments.get(index) {
            Some(&register) => self.register(register),
            None => self.argument_on_stack(index - MACHINE.arguments.len()),
        }
    }

    #[cold]
    fn argument_on_stack(&self, index: usize) -> u64 {
        self.memory().word(self.caller_sp().wrapping_add(8 * index as u64)).unwrap_or(0)
    }

    /// From a stand-in: has its return enter `function`, which will return to `resume` with the stand-in's own caller
    /// still to return to. Gives the bytes of the stack that this wrote.
    pub fn detour(&mut self, function: u64, resume: u64) -> Option<Range<u64>> {
        let (memory, sp) = (self.memory(), self.sp());
        calling::detour(&memory, sp, [function, resume], |register, value| self.set_register(register, value))
    }

    /// At the entry of a function.
    pub fn return_address(&self) -> Option<u64> {
        match MACHINE.return_address {
            ReturnAddress::OnStack => self.memory().word(self.sp()),
            ReturnAddress::InRegister(link) => Some(self.register(link)),
        }
    }

    /// At the entry of a function, or at its return: the stack pointer that its caller goes on with.
    #[inline]
    pub fn caller_sp(&self) -> u64 {
        self.sp().wrapping_add(MACHINE.pushed_by_call().into())
    }

    /// Has the program fault on this access at the next [`Op::Yield`](vakt_ir::Op::Yield).
    pub fn fail_access(&mut self, access: BadAccess) {
        self.failed_access = Some(access);
    }

    /// Has the translations of this code dropped at the next [`Op::Yield`](vakt_ir::Op::Yield).
    pub fn translate_afresh(&mut self, code: Range<u64>) {
        self.stale_code.push(code);
    }

    /// Where the program keeps this thread's own variables.
    pub fn thread_pointer(&self) -> u64 {
        self.context().registers.thread_pointer()
    }

    /// What [`Place::Slot`](vakt_ir::Place::Slot) names. It starts as zeros.
    #[inline]
    pub fn slots(&mut self) -> &mut [u8; SLOTS_SIZE] {
        &mut self.context_mut().slots
    }

    #[inline]
    pub fn slot(&self, offset: u16) -> u64 {
        u64::from_le_bytes(*self.context().slots[offset.into()..].first_chunk().expect("a slot lies past the end"))
    }

    #[inline]
    pub fn set_slot(&mut self, offset: u16, value: u64) {
        self.slots()[offset.into()..][..8].copy_from_slice(&value.to_le_bytes());
    }

    /// What [`Place::Table`](vakt_ir::Place::Table) names. It starts as zeros, and passes to a later thread once this
    /// one's [`ToolThread`](crate::ToolThread) has been dropped or left behind by a `fork`.
    pub fn table(&self) -> &'static [std::sync::atomic::AtomicU64] {
        self.block.table()
    }

    pub fn instruction_at(&mut self, pc: u64) -> Option<Rc<Described>> {
        let epoch = self.process.cache.epoch.load(std::sync::atomic::Ordering::Relaxed);
        self.descriptions.get(self.process.memory(), epoch, pc)
    }

    /// Writes [`pc`](Self::pc) and then return addresses, and says how many there are.
    #[inline]
    pub fn unwind(&mut self, into: &mut [u64]) -> usize {
        self.unwind_noting(into, |_| {})
    }

    /// The id that `intern` gives to what [`unwind`](Self::unwind) finds. Neither runs for a stack that is known.
    #[inline]
    pub fn stack_id(
        &mut self,
        (shapes, known): (&mut StackShapes, &KnownStacks),
        frames: &mut [u64],
        intern: impl FnOnce(&[u64]) -> u32,
    ) -> u32 {
        let entry = self.function_entry(0);
        match self.known_stack_id(&entry, (shapes, known)) {
            Some(id) => id,
            None => self.new_stack_id((shapes, known), self.start_at(&entry), frames, intern),
        }
    }

    /// The registers as a [shortcut](crate::ToolThread::shortcut) with this number would get them.
    #[inline(always)]
    pub fn function_entry(&self, number: u8) -> FunctionEntry {
        let ((pc, sp, fp), arguments) = (self.walk_start(), [self.argument(0), self.argument(1)]);
        FunctionEntry { arguments, pc, sp, fp, link: self.link(), number: number.into() }
    }

    #[inline(always)]
    fn start_at(&self, &FunctionEntry { pc, sp, fp, link, .. }: &FunctionEntry) -> WalkStart {
        WalkStart { pc, sp, fp, link, generation: self.process.modules.generation() }
    }

    /// The [`stack_id`](Self::stack_id) of a stack that has been seen lately. It serves in a shortcut too.
    #[inline(always)]
    pub fn known_stack_id(&self, entry: &FunctionEntry, (shapes, known): (&StackShapes, &KnownStacks)) -> Option<u32> {
        let sp = Some(entry.sp).filter(|&sp| sp >= self.stack.start)?;
        let furthest = self.stack.end.checked_sub(8)?.checked_sub(sp)?;
        // SAFETY: a running thread's own stack is mapped from its stack pointer up.
        let load =
            |address: u64| unsafe { ((sp + address.wrapping_sub(sp).min(furthest)) as *const u64).read_unaligned() };
        shapes.recall(known, self.start_at(entry), load)
    }

    #[cold]
    #[inline(never)]
    fn new_stack_id(
        &mut self,
        (shapes, known): (&mut StackShapes, &KnownStacks),
        start: WalkStart,
        frames: &mut [u64],
        intern: impl FnOnce(&[u64]) -> u32,
    ) -> u32 {
        let (stack, own_word) = (self.stack(), self.own_stack());
        let mut shape = StackShape::new(start.sp, &stack);
        let depth = self.unwind_noting(frames, |basis| shape.note(basis, &stack));
        let mut frames = &frames[..depth];
        let mut longer = self.room_to_reach(frames);
        if !longer.is_empty() {
            shape = StackShape::new(start.sp, &stack);
            let depth = self.unwind_noting(&mut longer, |basis| shape.note(basis, &stack));
            frames = &longer[..depth];
        }
        let id = intern(frames);
        shapes.remember(known, (start, &shape), id, |address| own_word(address).unwrap_or(0));
        id
    }

    /// If a walk was cut off among library frames, room for as many as reach the program's own. Otherwise none.
    fn room_to_reach(&mut self, frames: &[u64]) -> Vec<u64> {
        let Process { options, modules, .. } = self.process;
        if frames.len() < options.num_callers {
            return Vec::new();
        }
        let Some(mut reach) = self.reach.take().or_else(|| Reach::new(options, modules.clone())) else {
            return Vec::new();
        };
        let mut room = Vec::new();
        if reach.length(frames).is_none() {
            room.resize(reach.limit(), 0);
            let depth = self.unwind(&mut room);
            room.truncate(reach.length(&room[..depth]).unwrap_or(usize::MAX));
        }
        self.reach = Some(reach);
        room
    }

    #[inline]
    fn walk_start(&self) -> (u64, u64, u64) {
        (self.pc(), self.sp(), self.register(MACHINE.frame_pointer))
    }

    /// 0 on a processor that has no link register.
    #[inline(always)]
    fn link(&self) -> u64 {
        if let ReturnAddress::InRegister(link) = MACHINE.return_address { self.register(link) } else { 0 }
    }

    /// For a walk from where the thread is.
    #[inline(always)]
    fn unwinder(&mut self) -> &mut Unwinder {
        let link = self.link();
        self.unwinder.with_link(link)
    }

    /// Reads the words of this thread's stack that are in use.
    #[inline(always)]
    fn own_stack(&self) -> impl Fn(u64) -> Option<u64> + use<> {
        let sp = self.sp();
        let in_use = if self.stack.contains(&sp) { self.stack.end.saturating_sub(sp + 7) } else { 0 };
        // SAFETY: a running thread's own stack is mapped from its stack pointer up.
        move |address| (address.wrapping_sub(sp) < in_use).then(|| unsafe { (address as *const u64).read_unaligned() })
    }

    #[inline]
    fn unwind_noting(&mut self, into: &mut [u64], note: impl FnMut(Basis)) -> usize {
        let (start, memory, own_word) = (self.walk_start(), self.memory(), self.own_stack());
        let read = |address: u64| own_word(address).or_else(|| memory.word(address));
        let modules = &self.process.modules;
        self.unwinder().unwind_noting(modules, start, read, into, note)
    }

    /// An instruction of the function whose frame holds `address`, and that frame's canonical frame address.
    pub fn frame_holding(&mut self, address: u64) -> Option<(u64, u64)> {
        let (start, memory) = (self.walk_start(), self.memory());
        let modules = &self.process.modules;
        self.unwinder().frame_holding(modules, start, |address| memory.word(address), address)
    }

    /// A stack for a report. Unlike [`unwind`](Self::unwind), it does not trust the stack pointer.
    pub fn stack_trace(&mut self) -> Vec<u64> {
        let (start, memory) = (self.walk_start(), self.memory());
        let reach = Reach::new(&self.process.options, self.process.modules.clone());
        let mut stack = vec![0; reach.map_or(self.process.session.stack_depth(), |reach| reach.limit())];
        let modules = &self.process.modules;
        let depth = self.unwinder().unwind(modules, start, |address| memory.word(address), &mut stack);
        stack.truncate(depth);
        stack
    }

    /// The program has turned this thread's reports off, or has had the engine call a function.
    pub fn is_muted(&self) -> bool {
        self.muted != 0
    }

    /// The stack for a report of `problem`, unless none is due: the error is a repeat, now counted, or is muted.
    pub fn stack_if_new(&mut self, problem: &Problem) -> Option<Vec<u64>> {
        let stack = (self.muted == 0).then(|| self.stack_trace())?;
        (!self.process.session.count_repeat(problem, &stack, self.number)).then_some(stack)
    }

    /// Adds this thread's number and registers to the evidence, and reports it.
    pub fn report(&mut self, evidence: Evidence) {
        let reported = self.with_machine(evidence, |evidence| self.process.session.report(evidence));
        if reported.is_new && reported.is_error {
            self.debug_finding();
        }
        if let Some(status) = reported.exit_now {
            self.process.tell_debugger(crate::debug::End::Status(status));
            crate::outputs::withdraw();
            crate::sys::exit_process(status);
        }
    }

    pub(crate) fn with_machine<T>(&self, evidence: Evidence, work: impl FnOnce(&Evidence) -> T) -> T {
        let memory = self.memory();
        let values = std::array::from_fn(|number| self.register(general(number as u8)));
        let read = |address, into: &mut [u8]| memory.read(address, into).is_ok();
        let machine =
            Machine { pc: self.pc(), registers: vakt_symbols::Registers::from_machine_order(values), read: &read };
        cpu::with_default_rounding(|| work(&Evidence { thread: self.number, machine: Some(machine), ..evidence }))
    }
}

impl RegisterFile for Thread {
    fn read(&self, offset: u16, into: &mut [u8]) {
        self.view().read(offset, into);
    }
}
