//! A row of the table.

use crate::formats::Style;
use crate::kernel::Wrapped;
use crate::parameter::{Len, Parameter};
use crate::text::Operation;
use crate::visit::{Caller, Listener, Saved, Visit};

/// Where a function is found, if not in every glibc that Vakt supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    C,
    /// From glibc 2.38 on, and before that in libbsd.
    NewerC,
    Maths,
    Crypt,
    /// glibc keeps these only for old programs.
    Rpc,
}

impl Library {
    /// The library that has the function when the C library does not.
    pub const fn soname(self) -> &'static str {
        match self {
            Self::C => "libc.so.6",
            Self::NewerC => "libbsd.so.0",
            Self::Maths => "libm.so.6",
            Self::Crypt => "libcrypt.so.1",
            Self::Rpc => "libtirpc.so.3",
        }
    }
}

#[derive(Clone, Copy)]
pub enum Body {
    Text(Operation),
    Kernel(Wrapped),
    /// One for each integer or pointer. Floating-point arguments are left out.
    Parameters(&'static [Parameter]),
}

#[derive(Clone, Copy)]
pub struct Function {
    /// Separated by spaces. With a format they come in pairs: the name that takes `...`, then the one with a `va_list`.
    pub names: &'static str,
    pub body: Body,
    pub library: Library,
    /// The storage of the library's own that the result points to, which each call overwrites.
    pub(crate) own_storage: Option<Len>,
    /// It writes to a file, a terminal or another process.
    pub is_output: bool,
    /// It orders threads, and the race detector has a meaning of its own for it.
    pub synchronises: bool,
    /// glibc has kept a version of it that behaves differently.
    pub has_older_version: bool,
    /// The arguments of a correct call, from which the tests are made. `tests/library/harness.h` has the words.
    pub example: &'static str,
}

/// One name of a function.
#[derive(Clone, Copy)]
pub struct Named {
    pub name: &'static str,
    pub function: &'static Function,
    /// For a function with a format, the name of its form that takes a `va_list`.
    pub list_form: Option<&'static str>,
}

impl Named {
    pub fn takes_list(&self) -> bool {
        self.list_form == Some(self.name)
    }
}

impl Function {
    pub(crate) const fn new(names: &'static str, body: Body, example: &'static str) -> Self {
        let (library, own_storage) = (Library::C, None);
        Self {
            names,
            body,
            library,
            own_storage,
            is_output: false,
            synchronises: false,
            has_older_version: false,
            example,
        }
    }

    pub(crate) const fn of(self, library: Library) -> Self {
        Self { library, ..self }
    }

    pub(crate) const fn keeps(self, own_storage: Len) -> Self {
        Self { own_storage: Some(own_storage), ..self }
    }

    pub(crate) const fn output(self) -> Self {
        Self { is_output: true, ..self }
    }

    pub(crate) const fn synchronising(self) -> Self {
        Self { synchronises: true, ..self }
    }

    pub(crate) const fn versioned(self) -> Self {
        Self { has_older_version: true, ..self }
    }

    /// The first of its names.
    pub fn name(&self) -> &'static str {
        self.names.split_ascii_whitespace().next().unwrap_or_default()
    }

    pub fn named(&'static self) -> impl Iterator<Item = Named> {
        let (names, has_format) = (self.names.split_ascii_whitespace(), self.has_format());
        names.clone().enumerate().map(move |(index, name)| Named {
            name,
            function: self,
            list_form: names.clone().nth(index | 1).filter(|_| has_format),
        })
    }

    pub const fn operation(&self) -> Option<Operation> {
        if let Body::Text(operation) = self.body { Some(operation) } else { None }
    }

    pub fn wrapped(&self) -> Option<Wrapped> {
        if let Body::Kernel(wrapped) = self.body { Some(wrapped) } else { None }
    }

    const fn parameters(&self) -> &'static [Parameter] {
        if let Body::Parameters(parameters) = self.body { parameters } else { &[] }
    }

    /// How many integers and pointers it takes before any `...` or `va_list`.
    pub fn argument_count(&self) -> usize {
        match self.body {
            Body::Text(operation) => operation.argument_count(),
            Body::Kernel(wrapped) => wrapped.argument_count,
            Body::Parameters(parameters) => parameters.len(),
        }
    }

    /// A format is always the last of the fixed arguments.
    fn format(&self) -> Option<Style> {
        if let Some(&Parameter::Format(style)) = self.parameters().last() { Some(style) } else { None }
    }

    pub fn has_format(&self) -> bool {
        self.format().is_some()
    }

    /// For `sprintf` and its kin, which print into their first argument: the argument that limits that, if any.
    pub fn prints_into_memory(&self) -> Option<Option<usize>> {
        match (self.format()?, self.parameters()[0]) {
            (Style::Print, Parameter::Writes(Len::Result { limit, .. })) => Some(limit.map(usize::from)),
            _ => None,
        }
    }

    /// Whether [`before`](Self::before) and [`after`](Self::after) tell of no more than streams and locks.
    pub fn uses_only_handles(&self) -> bool {
        let is_idle = |parameter: &Parameter| matches!(parameter, Parameter::Value | Parameter::Handle(_));
        matches!(self.body, Body::Parameters(all) if all.iter().all(is_idle)) && self.own_storage.is_none()
    }

    /// Whether it works on a stream, or on storage of the library's own. Then a signal's handler must not call it in the
    /// middle of another such function.
    pub fn is_signal_unsafe(&self) -> bool {
        let has_shared_state = self.own_storage.is_some() || self.is_output || self.handles().next().is_some();
        has_shared_state && !self.synchronises && self.wrapped().is_none()
    }

    /// The arguments that are streams or locks.
    pub fn handles(&self) -> impl Iterator<Item = usize> {
        (0..self.parameters().len()).filter(|&index| self.handle_size(index).is_some())
    }

    /// The bytes that must be there, if this argument is one of them.
    pub const fn handle_size(&self, index: usize) -> Option<u64> {
        if let Parameter::Handle(size) = self.parameters()[index] { Some(size as u64) } else { None }
    }

    pub fn has_effects_after(&self) -> bool {
        matches!(self.body, Body::Kernel(_))
            || self.own_storage.is_some()
            || self.parameters().iter().any(Parameter::has_effects_after)
    }

    /// Tells of the memory that is known at the function's entry. The result is for [`after`](Self::after).
    pub fn before(&self, caller: &dyn Caller, listener: &mut dyn Listener) -> Saved {
        let mut visit = Visit::new(self, caller, listener, None, Saved::default());
        visit.parameters(self.parameters());
        visit.saved
    }

    /// Tells of the memory that is known only once the function has returned this integer or pointer.
    pub fn after(&self, caller: &dyn Caller, result: u64, saved: Saved, listener: &mut dyn Listener) {
        let mut visit = Visit::new(self, caller, listener, Some(result), saved);
        visit.parameters(self.parameters());
        if let Some(len) = self.own_storage {
            visit.own_storage(result, len);
        }
    }
}
