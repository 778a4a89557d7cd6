//! The copy mode: `memcpy` and its kin are watched as they are entered, and then run as they are.

use std::ops::Range;
use std::sync::Mutex;
use vakt_engine::{MACHINE, Thread, lock};
use vakt_intercept::Hooks;
use vakt_ir::{Code, Control, HelperId, Instruction, Value};
use vakt_symbols::{Module, NameSet};

/// The argument of each is an index of [`FUNCTIONS`].
pub const COPY: HelperId = HelperId(10);
pub const RESOLVED: HelperId = HelperId(11);

#[derive(Clone, Copy)]
enum Length {
    /// The third argument.
    Given,
    /// The string at the second, with its terminator.
    String,
    /// The same, but no more than the third.
    Bounded,
    /// The wide string at the second, with its terminator.
    Wide,
}

const FUNCTIONS: &[(&str, Length)] = &[
    ("memcpy", Length::Given),
    ("memmove", Length::Given),
    ("mempcpy", Length::Given),
    ("strcpy", Length::String),
    ("stpcpy", Length::String),
    ("strcat", Length::String),
    ("strncpy", Length::Bounded),
    ("stpncpy", Length::Bounded),
    ("strncat", Length::Bounded),
    ("wcscpy", Length::Wide),
];

pub struct Copies {
    names: NameSet,
    entries: Hooks<u64>,
    /// The code that chooses a function for the processor. What it returns is the entry.
    resolvers: Mutex<Vec<(Range<u64>, u64)>>,
}

impl Default for Copies {
    fn default() -> Self {
        Self {
            names: NameSet::new(FUNCTIONS.iter().map(|row| row.0)),
            entries: Hooks::default(),
            resolvers: Mutex::default(),
        }
    }
}

impl Copies {
    pub fn module_loaded(&self, module: &Module) {
        for (index, symbol) in module.functions_named(&self.names) {
            if symbol.is_ifunc {
                lock(&self.resolvers).push((symbol.address..symbol.address + symbol.size, index as u64));
            } else {
                self.entries.add(symbol.address, index as u64);
            }
        }
    }

    pub fn module_unloaded(&self, module: &Module) {
        self.entries.forget(module);
        lock(&self.resolvers).retain(|(code, _)| !module.range().contains(&code.start));
    }

    pub fn instrument(&self, instruction: &Instruction, code: &mut Code) {
        if let Some(function) = self.entries.at(instruction.pc) {
            code.call(COPY, [function.into(), Value::ZERO, Value::ZERO]);
        } else if instruction.control == Control::Return
            && let Some(&(_, function)) = lock(&self.resolvers).iter().find(|(code, _)| code.contains(&instruction.pc))
        {
            code.call(RESOLVED, [function.into(), Value::ZERO, Value::ZERO]);
        }
    }

    pub fn resolved(&self, thread: &Thread, function: u64) {
        self.entries.add(thread.register(MACHINE.result), function);
    }

    /// The function with this entry. The C library may have one for `memcpy` and `memmove`.
    pub fn name_at(&self, entry: u64) -> Option<&'static str> {
        Some(FUNCTIONS[self.entries.at(entry)? as usize].0)
    }

    /// The bytes that the function will copy, at its entry.
    pub fn length(thread: &Thread, function: u64) -> u64 {
        let (source, given) = (thread.argument(1), thread.argument(2));
        let string = |limit| thread.memory().attempt(|view| view.find(source, 0, limit).map_or(limit, |end| end + 1));
        match FUNCTIONS[function as usize].1 {
            Length::Given => given,
            Length::String => string(u64::MAX).unwrap_or(0),
            Length::Bounded => string(given).unwrap_or(0),
            Length::Wide => {
                let mut character = [0; 4];
                let is_last =
                    |at: &u64| thread.memory().read(source + at, &mut character).is_err() || character == [0; 4];
                (0..).step_by(4).find(is_last).map_or(0, |last| last + 4)
            }
        }
    }
}
