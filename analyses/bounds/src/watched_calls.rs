//! Variables that covered code lends to a function of the C library, which are checked when the function returns.

use crate::tags::{HANDOVER, LOAN_ENDS, ThreadTags, call_sum, tags_of_arguments};
use vakt_engine::{ARGUMENT_REGISTERS, Thread};

pub struct Loan {
    /// The function's address.
    pub function: u64,
    pub tags: [u64; ARGUMENT_REGISTERS],
    return_address: Option<u64>,
}

impl ThreadTags {
    /// At the entry of the function. One that it calls in turn takes its place only if covered code made that call.
    pub fn lend(&mut self, thread: &mut Thread) -> bool {
        let is_lent = self.has_tagged_arguments(thread) && call_sum(thread) == thread.slot(HANDOVER);
        if is_lent {
            let tags = tags_of_arguments(thread);
            self.loan = Some(Loan { function: thread.pc(), tags, return_address: thread.return_address() });
            thread.set_slot(LOAN_ENDS, thread.caller_sp());
        }
        is_lent
    }

    /// In covered code, where a call has returned with the stack pointer that the loan's had.
    pub fn take_back(&mut self, thread: &mut Thread) -> Option<Loan> {
        thread.set_slot(LOAN_ENDS, 0);
        self.loan.take().filter(|loan| loan.return_address == Some(thread.pc()))
    }
}
