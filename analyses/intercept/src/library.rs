//! Puts the questions of `vakt-libc` to a thread that is entering a function of the C library, which then runs as it is.

use std::borrow::Cow;
use vakt_abi::arguments::ArgumentList;
use vakt_engine::{ARGUMENT_REGISTERS, Memory, Thread, View};
use vakt_libc::text::{self, Job, Operation};
use vakt_libc::{Caller, Class, Effect, Function, Listener, Named, Saved, Wrapped};
use vakt_symbols::{Module, NameSet, Symbol};
use vakt_syscalls::Syscall;

/// A longer format is not looked at past here.
const LONGEST_FORMAT: u64 = 1 << 16;

/// The functions that a tool watches.
pub struct LibraryFunctions {
    all: Vec<Named>,
    /// For each that wraps one.
    system_calls: Vec<Option<&'static Syscall>>,
    names: NameSet,
}

impl LibraryFunctions {
    /// Those that use their caller's memory and are wanted.
    pub fn new(is_wanted: impl Fn(&Function) -> bool) -> Self {
        let all = Vec::from_iter(
            vakt_libc::functions().filter(|it| !it.function.uses_only_handles() && is_wanted(it.function)),
        );
        let system_calls = all.iter().map(|named| named.function.wrapped()?.find()).collect();
        Self { names: NameSet::new(all.iter().map(|named| named.name)), system_calls, all }
    }

    /// At the entry of one of them.
    pub fn call(&self, index: usize, thread: &Thread) -> LibraryCall {
        LibraryCall::new(self.all[index], self.system_calls[index], thread)
    }

    #[inline]
    pub fn get(&self, index: usize) -> &Named {
        &self.all[index]
    }

    pub fn all(&self) -> &[Named] {
        &self.all
    }

    /// Those that the module has, each with its index, in the order of the table.
    pub fn find<'a>(&self, module: &'a Module, is_c_library: bool) -> Vec<(usize, Symbol<'a>)> {
        let soname = module.soname();
        let provides = |named: &Named| is_c_library || soname == Some(named.function.library.soname());
        if !is_c_library && (soname.is_none() || !self.all.iter().any(provides)) {
            return Vec::new();
        }
        // A static program may have given one of the names to a function of its own.
        let may_be_mixed = module.is_static() && module.has_own_debug_info();
        let is_programs =
            |symbol: &Symbol| may_be_mixed && module.source_lines(&[symbol.address]).iter().any(Option::is_some);
        let found = module.functions_named(&self.names);
        let mut found: Vec<_> =
            found.filter(|(index, symbol)| provides(&self.all[*index]) && !is_programs(symbol)).collect();
        found.sort_by_key(|entry| entry.0);
        found
    }
}

/// The program's memory as the string functions search it.
#[derive(Clone, Copy)]
pub struct Searched(pub View);

impl text::Memory for Searched {
    #[inline(always)]
    fn unit(self, address: u64, width: u64) -> u32 {
        self.0.unit(address, width)
    }

    #[inline(always)]
    fn find(self, address: u64, byte: u8, limit: u64) -> Option<u64> {
        self.0.find(address, byte, limit)
    }

    #[inline(always)]
    fn find_last(self, address: u64, byte: u8, length: u64) -> Option<u64> {
        self.0.find_last(address, byte, length)
    }

    #[inline(always)]
    fn find_or_end(self, address: u64, byte: u8) -> u64 {
        self.0.find_or_end(address, byte)
    }

    #[inline(always)]
    fn find_text(self, address: u64, text: u64) -> Option<u64> {
        self.0.find_text(address, text)
    }

    #[inline(always)]
    fn span(self, address: u64, set: u64, inverted: bool) -> u64 {
        self.0.span(address, set, inverted)
    }

    #[inline(always)]
    fn mismatch(self, a: u64, b: u64, limit: u64, ends_at_zero: bool) -> u64 {
        self.0.mismatch(a, b, limit, ends_at_zero)
    }
}

/// Tells what a string function is about to read and write. Nothing, if it is going to fault.
#[inline(always)]
pub fn text_effects(memory: Memory, operation: Operation, arguments: [u64; 3], mut tell: impl FnMut(&Effect)) {
    let request = &operation.request(arguments);
    let answer = match operation.job {
        Job::Copy | Job::Fill => Ok(request.plain_answer()),
        _ => memory.attempt(|view| request.answer(Searched(view))),
    };
    let Ok(answer) = &answer else { return };
    for effect in &request.effects(answer) {
        if effect.size != 0 {
            tell(effect);
        }
    }
}

/// One call, from its entry to its return.
pub struct LibraryCall {
    pub named: Named,
    memory: Memory,
    in_registers: [u64; ARGUMENT_REGISTERS],
    on_stack: u64,
    list: Option<ArgumentList>,
    saved: Saved,
    in_kernel: Option<(Wrapped, &'static Syscall)>,
    saved_for_kernel: vakt_syscalls::Saved,
}

impl LibraryCall {
    fn new(named: Named, system_call: Option<&'static Syscall>, thread: &Thread) -> Self {
        let (memory, in_registers) = (thread.memory(), std::array::from_fn(|index| thread.argument(index)));
        let list = named.takes_list().then(|| memory.argument_list(thread.argument(named.function.argument_count())));
        Self {
            named,
            memory,
            in_registers,
            on_stack: thread.caller_sp(),
            list,
            saved: Saved::default(),
            in_kernel: named.function.wrapped().zip(system_call),
            saved_for_kernel: Default::default(),
        }
    }

    pub fn before(&mut self, listener: &mut dyn Listener) {
        match (self.named.function.operation(), self.in_kernel) {
            (_, Some((wrapped, system_call))) => self.saved_for_kernel = wrapped.before(system_call, self, listener),
            (Some(operation), _) => {
                let arguments = [0, 1, 2].map(|index| self.in_registers[index]);
                text_effects(self.memory, operation, arguments, |effect| listener.effect(*effect));
            }
            _ => self.saved = self.named.function.before(self, listener),
        }
    }

    pub fn after(&self, result: u64, listener: &mut dyn Listener) {
        match self.in_kernel {
            // With no look at `errno`, the little that a failed call writes is left out.
            Some((wrapped, call)) => wrapped.after(call, self, (result, 0), &self.saved_for_kernel, listener),
            None => self.named.function.after(self, result, self.saved, listener),
        }
    }
}

impl Caller for LibraryCall {
    fn argument(&self, index: usize) -> u64 {
        let stacked = || self.memory.word(self.on_stack.wrapping_add(8 * (index - ARGUMENT_REGISTERS) as u64));
        self.in_registers.get(index).copied().or_else(stacked).unwrap_or(0)
    }

    /// The values of floating-point arguments are of no interest, and are given as 0.
    fn variadic(&self, fixed: usize, classes: &[Class], values: &mut [u64]) -> usize {
        // A direct call has saved no register, so they are made out to lie from address 0 on.
        let mut list = self.list.unwrap_or(ArgumentList::new(fixed, 0, self.on_stack));
        let mut take = |&class: &Class| match (class, list.take(class)) {
            (Class::Integer, address) => {
                let in_register = self.in_registers.get(address as usize / 8).filter(|_| self.list.is_none());
                in_register.copied().or_else(|| self.memory.word(address))
            }
            _ => Some(0),
        };
        classes.iter().zip(values).map_while(|(class, value)| take(class).map(|taken| *value = taken)).count()
    }

    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.memory.read(address, into).is_ok()
    }

    fn text_length(&self, address: u64, limit: u64) -> Option<u64> {
        self.memory.attempt(|view| view.find(address, 0, limit).unwrap_or(limit)).ok()
    }

    fn text(&self, address: u64) -> Option<Cow<'_, [u8]>> {
        self.memory.string(address, LONGEST_FORMAT).ok().map(Cow::Owned)
    }

    fn takes_list(&self) -> bool {
        self.list.is_some()
    }
}
