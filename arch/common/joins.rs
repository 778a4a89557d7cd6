//! Where a rare path ends, and joins the code that it left.

use super::Emitter;
use super::allocator::State;

/// An `If` whose `End` is still to come.
#[derive(Clone, Copy)]
pub struct Open {
    pub(super) state: State,
    /// For the outermost, where the hot part goes on. For the others, the site of the jump past the body.
    pub(super) join: u64,
}

impl Emitter<'_> {
    pub(super) fn end_if(&mut self) {
        if self.out.open.len() == 1 && !self.ended {
            self.break_out();
        }
        let open = self.out.open.pop().expect("a tool ends an `If` that it never began");
        if self.out.open.is_empty() {
            self.part = 0;
        } else {
            if !self.ended {
                self.return_to(open.state);
            }
            let here = self.code().here();
            self.code().aim(open.join, here);
        }
        self.registers.state = open.state;
        self.ended = false;
    }

    pub(super) fn break_out(&mut self) {
        let outermost = self.out.open[0];
        self.return_to(outermost.state);
        self.code().jump_always(outermost.join);
        self.ended = true;
    }
}
