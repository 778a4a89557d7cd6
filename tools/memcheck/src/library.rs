//! The functions of the C library that run as they are. Their own instructions meet the heap's guard zones, but know
//! nothing of variables, so what they touch of those is checked at their entry and at their return.

use crate::access::Touch;
use crate::worker::Worker;
use vakt_engine::{ARGUMENT_REGISTERS, MACHINE, Thread};
use vakt_libc::{Access, Effect, Listener, Overlap};
use vakt_report::finding::Op;

/// A call's entry, as its effects become known.
struct Entry<'a> {
    worker: &'a Worker,
    thread: &'a mut Thread,
    name: &'static str,
}

fn touch_of(effect: Effect) -> Option<(usize, Touch<'static>)> {
    let argument = effect.argument.filter(|&index| index < ARGUMENT_REGISTERS && effect.access != Access::Share)?;
    Some((
        argument,
        Touch::new(if effect.access == Access::Read { Op::Read } else { Op::Write }, effect.start, effect.size),
    ))
}

impl Listener for Entry<'_> {
    fn effect(&mut self, effect: Effect) {
        if touch_of(effect).is_some_and(|(argument, touch)| !self.worker.check_lent(self.thread, Some(argument), touch))
        {
            // The string functions that this one calls are not to report it again.
            vakt_bounds::clear_registers(self.thread);
        }
    }

    fn overlap(&mut self, overlap: Overlap) {
        if self.worker.checker.checks_printed_overlap() {
            self.worker.report_overlap(self.thread, self.name, overlap);
        }
    }
}

impl crate::Memcheck {
    /// Valgrind does not look for a string that is printed onto itself.
    pub fn checks_printed_overlap(&self) -> bool {
        self.process.options.personality != vakt_options::Personality::Valgrind
    }
}

impl Worker {
    pub fn enter_library(&mut self, thread: &mut Thread, index: u64) {
        let named = *self.checker.functions.library.get(index as usize);
        if !self.has_tagged_arguments(thread) && named.function.prints_into_memory().is_none() {
            return;
        }
        let mut call = self.checker.functions.library.call(index as usize, thread);
        call.before(&mut Entry { worker: self, thread, name: named.name });
        if !named.function.has_effects_after() {
            // All is checked, and a function such as `bcopy` passes its arguments on in other places than their tags'.
            vakt_bounds::clear_registers(thread);
        } else if self.tags.as_mut().is_some_and(|tags| tags.watch_call(thread)) {
            self.library_call = Some(call);
        }
    }

    /// A function of the library has returned to covered code, which had passed it a variable.
    pub fn leave_library(&mut self, thread: &mut Thread) {
        let watched = self.tags.as_mut().and_then(|tags| tags.end_watched_call(thread));
        let Some((watched, call)) = watched.zip(self.library_call.take()) else { return };
        call.after(thread.register(MACHINE.result), &mut |effect| {
            if let Some((argument, touch)) = touch_of(effect).filter(|(argument, _)| watched.tags[*argument] != 0) {
                self.check_returned(thread, watched.tags[argument], touch, watched.function);
            }
        });
    }
}
