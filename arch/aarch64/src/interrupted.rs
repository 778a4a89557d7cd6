//! A thread that one of the engine's signal handlers has interrupted. There is no trap flag here to step it with.

use crate::context::{Borrowed, Context};
use crate::faults::Trap;

#[repr(C)]
pub struct Interrupted {
    head: [u64; 5],
    pub mask: u64,
}

#[derive(Default)]
pub struct LastStep {}

impl Interrupted {
    pub fn enter_handler() {
        unimplemented!()
    }

    pub fn pc(&self) -> u64 {
        unimplemented!()
    }

    pub fn trap(&self) -> Trap {
        unimplemented!()
    }

    pub fn is_stepping(&self) -> bool {
        unimplemented!()
    }

    pub fn step(&mut self, last: &LastStep) {
        unimplemented!()
    }

    pub fn hide_step(&self, last: &LastStep) {
        unimplemented!()
    }

    pub fn go_on_in_engine(&mut self) {
        unimplemented!()
    }

    pub fn leave(&mut self, context: &Context, borrowed: Borrowed) {
        unimplemented!()
    }

    pub fn abandon_routine(&mut self) -> bool {
        unimplemented!()
    }

    pub fn recover(&mut self, context: &Context, address: u64) -> bool {
        unimplemented!()
    }

    pub fn do_forbidden_instruction(&mut self) -> bool {
        unimplemented!()
    }
}
