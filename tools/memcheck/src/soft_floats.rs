//! Arithmetic that the compiler leaves to a library: `__float128`, and on some processors `long double`.
//!
//! Those functions branch on their operands, where an instruction would only pass undefined bits on. So an undefined
//! operand counts as defined from the entry on, and the result becomes undefined at the return.

use crate::instrument::any_undefined;
use crate::origin::Origin;
use crate::registers::{self, SOFT_FLOAT_IS_UNDEFINED, SOFT_FLOAT_ORIGIN};
use crate::state::UNDEFINED;
use crate::worker::helper;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use vakt_definedness::UNDEFINED_CELLS;
use vakt_engine::{FLOAT_ARGUMENTS, MACHINE, Thread, lock};
use vakt_ir::{Block, Cells, Code, Control, Place, Test, Value};
use vakt_symbols::Module;

/// The sizes are in bytes.
#[derive(Clone, Copy)]
enum Operands {
    Floats { count: usize, size: usize },
    Integer(usize),
}

const BINARY: Operands = Operands::Floats { count: 2, size: 16 };

/// Each with the size of its result.
const FUNCTIONS: [(&str, Operands, usize); 12] = [
    ("__addtf3", BINARY, 16),
    ("__subtf3", BINARY, 16),
    ("__multf3", BINARY, 16),
    ("__divtf3", BINARY, 16),
    ("__extendsftf2", Operands::Floats { count: 1, size: 4 }, 16),
    ("__extenddftf2", Operands::Floats { count: 1, size: 8 }, 16),
    ("__trunctfsf2", Operands::Floats { count: 1, size: 16 }, 4),
    ("__trunctfdf2", Operands::Floats { count: 1, size: 16 }, 8),
    ("__floatsitf", Operands::Integer(4), 16),
    ("__floatunsitf", Operands::Integer(4), 16),
    ("__floatditf", Operands::Integer(8), 16),
    ("__floatunditf", Operands::Integer(8), 16),
];

impl Operands {
    /// Their registers, and the size of each.
    fn registers(self) -> (&'static [u16], usize) {
        match self {
            Self::Floats { count, size } => (&FLOAT_ARGUMENTS[..count], size),
            Self::Integer(size) => (&MACHINE.arguments[..1], size),
        }
    }
}

fn cells_of(registers: impl IntoIterator<Item = u16>) -> Cells {
    registers.into_iter().fold(Cells::NONE, |cells, register| cells | MACHINE.cell_of(register))
}

pub fn names() -> [&'static str; FUNCTIONS.len()] {
    FUNCTIONS.map(|row| row.0)
}

#[derive(Default)]
pub struct SoftFloats {
    /// The code of each function that is loaded, and its index in [`FUNCTIONS`].
    loaded: Mutex<Vec<(Range<u64>, usize)>>,
    /// Most programs never load any, and their blocks are spared the lock.
    any: AtomicBool,
}

impl SoftFloats {
    /// `row` is a position in [`names`].
    pub fn add(&self, row: usize, code: Range<u64>) {
        lock(&self.loaded).push((code, row));
        self.any.store(true, SeqCst);
    }

    pub fn module_unloaded(&self, module: &Module) {
        lock(&self.loaded).retain(|(code, _)| !module.range().contains(&code.start));
    }

    /// Adds to the code that has been made for the block, ahead of its tests of the registers.
    pub fn instrument(&self, block: &Block, code: &mut Code) {
        let first = block.instructions[0].pc;
        let find = || lock(&self.loaded).iter().find(|it| it.0.contains(&first)).cloned();
        let Some((function, row)) = self.any.load(SeqCst).then(find).flatten() else { return };
        let call = |code: &mut Code, is_return: bool| {
            code.call(helper::SOFT_FLOAT, [(row as u64).into(), u64::from(is_return).into(), Value::ZERO]);
        };
        code.insert_at_each_begin(|code, index| {
            if block.instructions[index].pc == function.start {
                let operands = cells_of(FUNCTIONS[row].1.registers().0.iter().copied());
                any_undefined(operands).for_each(|test| code.when(test, |code| call(code, false)));
            } else if block.instructions[index].control == Control::Return {
                let is_due = Test::Differs { place: Place::Slot(SOFT_FLOAT_IS_UNDEFINED), size: 8, byte: 0 };
                code.when(is_due, |code| call(code, true));
            }
        });
    }
}

/// At the entry of the function in this row, or at its return.
pub fn follow(thread: &mut Thread, row: u64, is_return: bool) {
    let (_, operands, result_size) = FUNCTIONS[row as usize];
    if is_return {
        let (cell, origin) = (MACHINE.cell_of(FLOAT_ARGUMENTS[0]), thread.slot(SOFT_FLOAT_ORIGIN));
        thread.slots()[FLOAT_ARGUMENTS[0].into()..][..result_size].fill(UNDEFINED);
        thread.set_slot(UNDEFINED_CELLS, (registers::undefined_cells(thread) | cell).0);
        cell.indexes().for_each(|cell| thread.set_slot(registers::origin_slot(cell), origin));
        return thread.set_slot(SOFT_FLOAT_IS_UNDEFINED, 0);
    }
    let (all, size) = operands.registers();
    let is_undefined = |&register: &u16| thread.slots()[register.into()..][..size].iter().any(|&bits| bits != 0);
    let undefined = cells_of(all.iter().copied().filter(is_undefined));
    if !undefined.is_empty() {
        let Origin(origin) = registers::origin_of(thread, undefined);
        thread.set_slot(SOFT_FLOAT_ORIGIN, origin);
        thread.set_slot(SOFT_FLOAT_IS_UNDEFINED, 1);
        registers::define(thread, undefined);
    }
}
