//! A thread's state, as translated code and the engine share it.

use crate::registers::GENERAL_REGISTERS;
use std::sync::atomic::AtomicU32;
use vakt_ir::{RegisterFile, Slots};

pub const CONTEXT_OFFSET: usize = 0x1000;
pub const TOOL_TABLE_OFFSET: usize = 0x1_0000;
pub const SLOTS_SIZE: usize = Slots::SIZE;

#[derive(Clone, Default)]
pub struct VectorState;

#[derive(Clone, Default)]
pub struct Registers {
    pub general: [u64; GENERAL_REGISTERS],
    pub pc: u64,
    pub vectors: VectorState,
}

impl Registers {
    pub fn at_start(pc: u64, sp: u64) -> Self {
        unimplemented!()
    }

    pub fn thread_pointer(&self) -> u64 {
        unimplemented!()
    }

    pub fn set_thread_pointer(&mut self, pointer: u64) {
        unimplemented!()
    }

    pub fn set_stepping(&mut self, is_on: bool) {
        unimplemented!()
    }

    pub fn keep_reserved_bits_of(&mut self, old: &Self) {
        unimplemented!()
    }

    pub fn differs_only_in_general(&self, other: &Self) -> bool {
        unimplemented!()
    }

    pub fn enter_syscall(&mut self, next_pc: u64) {
        unimplemented!()
    }

    pub fn sp(&self) -> u64 {
        unimplemented!()
    }

    pub fn get(&self, offset: u16) -> u64 {
        unimplemented!()
    }

    pub fn set(&mut self, offset: u16, value: u64) {
        unimplemented!()
    }

    pub fn set_result(&mut self, value: u64) {
        unimplemented!()
    }
}

pub struct Context {
    pub registers: Registers,
    pub attention: AtomicU32,
    pub exit: u32,
    pub slots: [u8; SLOTS_SIZE],
}

#[derive(Clone, Copy, Debug)]
pub struct Borrowed;

pub struct CallFrame {
    pub arguments: [u64; 3],
    pub pc: u64,
}

impl CallFrame {
    pub fn helper(&self) -> u16 {
        unimplemented!()
    }

    pub fn register(&self, context: &Context, offset: u16) -> u64 {
        unimplemented!()
    }

    pub fn set_register(&mut self, context: &mut Context, offset: u16, value: u64) {
        unimplemented!()
    }
}

pub enum SavedVectors<'a> {
    Area(&'a VectorState),
}

pub struct RegisterView<'a> {
    pub context: &'a Context,
    pub frame: Option<&'a CallFrame>,
    pub vectors: SavedVectors<'a>,
}

impl RegisterView<'_> {
    pub fn registers(&self) -> Registers {
        unimplemented!()
    }
}

impl RegisterFile for RegisterView<'_> {
    fn read(&self, offset: u16, into: &mut [u8]) {
        unimplemented!()
    }
}
