//! A row of the table, and the questions that it answers.

use std::ops::Range;

use linux_raw_sys::errno::EBADF;

use crate::param::{Param, has};
use crate::visit::{Event, Phase, Visit};
use crate::{Args, Effect, FdChange, Memory, Name, Register, Role, Saved, is_error};

const CLOSE_RANGE_CLOEXEC: u32 = 4;

/// One system call.
pub struct Syscall {
    pub(crate) number: u32,
    name: &'static str,
    /// The call's name in the names of its memory.
    label: &'static str,
    params: &'static [Param],
    commands: Option<&'static Commands>,
    outcome: Outcome,
    is_known: bool,
}

/// What success means, besides a number.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Number,
    Address,
    Fd,
    FdIf(fn(&Args) -> bool),
    Closes,
    ClosesRange,
}

/// The further parameters of a call that does many jobs, such as `ioctl`.
pub(crate) struct Commands {
    pub key: fn(&Args) -> u32,
    pub cases: &'static [Case],
    /// For any other key.
    pub otherwise: &'static [Param],
    /// Whether `otherwise` describes this call, or only guesses.
    pub otherwise_is_known: fn(&Args) -> bool,
}

pub(crate) struct Case {
    keys: &'static [u32],
    params: &'static [Param],
    outcome: Outcome,
}

pub(crate) const fn case(keys: &'static [u32], params: &'static [Param]) -> Case {
    Case { keys, params, outcome: Outcome::Number }
}

impl Case {
    pub const fn gives(self, outcome: Outcome) -> Self {
        Self { outcome, ..self }
    }
}

/// A row: the kernel's constant for the call's number, which also names it, and the parameters.
macro_rules! call {
    ($number:ident, $params:expr) => {
        crate::Syscall::new(vakt_abi::linux::numbers::$number, stringify!($number).split_at("__NR_".len()).1, $params)
    };
}
pub(crate) use call;

impl Syscall {
    pub(crate) const fn new(number: u32, name: &'static str, params: &'static [Param]) -> Self {
        Self { number, name, label: name, params, commands: None, outcome: Outcome::Number, is_known: true }
    }

    pub(crate) const fn gives(self, outcome: Outcome) -> Self {
        Self { outcome, ..self }
    }

    pub(crate) const fn labelled(self, label: &'static str) -> Self {
        Self { label, ..self }
    }

    pub(crate) const fn then(self, commands: &'static Commands) -> Self {
        Self { commands: Some(commands), ..self }
    }

    pub(crate) const fn unknown(self) -> Self {
        Self { is_known: false, ..self }
    }

    /// The kernel's name for the call.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// False if the table does not know the call, or its command (an `ioctl`'s request, say). [`Self::after`] then
    /// compares the memory behind each argument with what was there before.
    pub fn is_known(&self, args: &Args) -> bool {
        self.is_known && self.commands.is_none_or(|all| self.case(args).is_some() || (all.otherwise_is_known)(args))
    }

    /// The command of a call that does many jobs, such as an `ioctl`'s request.
    pub fn command(&self, args: &Args) -> Option<u32> {
        self.commands.map(|commands| (commands.key)(args))
    }

    /// The registers that the call uses, given these values.
    pub fn registers(&self, args: &Args) -> impl Iterator<Item = Register> {
        self.params(args).filter_map(|(index, param)| {
            Some(Register { index, role: param.role?, name: Name::new(self.name, param.name) })
        })
    }

    /// The arguments that are descriptors, with their values. Negative ones, such as `AT_FDCWD`, are left out.
    pub fn descriptors(&self, args: &Args) -> impl Iterator<Item = (Register, i32)> {
        self.registers(args)
            .filter(|register| matches!(register.role, Role::Fd | Role::DirFd | Role::NewFd))
            .map(|register| (register, args[register.index] as i32))
            .filter(|&(_, fd)| fd >= 0)
    }

    /// The arguments that are paths, with their addresses. Null ones are left out.
    pub fn paths(&self, args: &Args) -> impl Iterator<Item = (Register, u64)> {
        self.registers(args)
            .map(|register| (register, args[register.index]))
            .filter(|&(register, address)| register.role == Role::Path && address != 0)
    }

    /// Gives the memory that the call will read or may write. The result is for [`Self::after`].
    pub fn before(&self, args: &Args, memory: &impl Memory, effect: &mut impl FnMut(Effect)) -> Saved {
        let mut saved = Saved::default();
        self.visit(args, Phase::Before(&mut saved, effect), memory);
        saved
    }

    /// Gives the memory that the call wrote. `result` is the raw one, with an error as its negated number.
    ///
    /// Bytes that were not addressable should stay so, though a range holds them.
    pub fn after(
        &self,
        args: &Args,
        result: i64,
        saved: &Saved,
        memory: &impl Memory,
        wrote: &mut impl FnMut(Range<u64>),
    ) {
        let mut sink = |event| {
            if let Event::Wrote(range) = event {
                wrote(range);
            }
        };
        self.visit(args, Phase::After(result, saved, &mut sink), memory);
    }

    /// Gives the descriptors that the finished call opened or closed, those received in messages included.
    pub fn fd_changes(&self, args: &Args, result: i64, memory: &impl Memory, change: &mut impl FnMut(FdChange)) {
        let (first, last) = (args[0] as u32, args[1] as u32);
        match self.outcome(args) {
            // `close` releases the number even when it reports an error.
            Outcome::Closes if result != -i64::from(EBADF) => change(FdChange::Closed(first..=first)),
            _ if is_error(result) => {}
            Outcome::Fd => change(FdChange::Opened(result as i32)),
            Outcome::FdIf(opens) if opens(args) => change(FdChange::Opened(result as i32)),
            Outcome::ClosesRange if !has(args[2], CLOSE_RANGE_CLOEXEC) => change(FdChange::Closed(first..=last)),
            _ => {}
        }
        let mut sink = |event| {
            if let Event::Opened(fd) = event {
                change(FdChange::Opened(fd));
            }
        };
        self.visit(args, Phase::After(result, &Saved::default(), &mut sink), memory);
    }

    pub(crate) fn outcome(&self, args: &Args) -> Outcome {
        self.case(args).map_or(self.outcome, |case| case.outcome)
    }

    fn case(&self, args: &Args) -> Option<&'static Case> {
        let commands = self.commands?;
        let key = (commands.key)(args);
        commands.cases.iter().find(|case| case.keys.contains(&key))
    }

    fn params(&self, args: &Args) -> impl Iterator<Item = (usize, &'static Param)> {
        let rest = self.commands.map_or(&[][..], |all| self.case(args).map_or(all.otherwise, |case| case.params));
        self.params.iter().chain(rest).enumerate().filter(|(_, param)| param.condition.is_none_or(|holds| holds(args)))
    }

    fn visit<'a>(&self, args: &'a Args, phase: Phase<'a>, memory: &'a dyn Memory) {
        let mut visit = Visit::new(self.label, args, phase, memory);
        for (index, param) in self.params(args) {
            visit.param(param, args[index]);
        }
    }
}
