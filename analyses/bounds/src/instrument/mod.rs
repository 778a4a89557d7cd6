//! The code that is added to a covered function, and what becomes of tags where it calls and returns.

mod carry;
mod checks;

pub(crate) use checks::call_check;

use crate::Frame;
use crate::function::Function;
use crate::knowledge::{Covered, Knowledge};
use crate::lifetimes::{self, Method};
use crate::locals::is_in_scope;
use crate::recall::Recall;
use crate::sites::Meaning;
use crate::tables::{self, announce};
use crate::tags::{
    AWAITED_OBJECT, HANDOVER, NEW_ROOM, START_BITS, TRACKED_BELOW, UNINDEXED, WATCHED_CALL_ENDS, cell_of,
    direct_handover, slot, tagged_cells,
};
use std::sync::{Arc, MutexGuard};
use vakt_engine::{MACHINE, Process};
use vakt_host::idioms::{HIDDEN_ARGUMENTS, SECOND_RESULT};
use vakt_ir::BinaryOp::{Add, And, Or, Sub};
use vakt_ir::flow::Flow;
use vakt_ir::idiom::{RoomSize, RoomStep};
use vakt_ir::{
    Access, AccessKind, Block, Cells, Code, Comparison, Control, HelperId, Instruction, Place, Pointer, Shape, Test,
    Value,
};
use vakt_symbols::Local;

#[derive(Clone, Copy)]
pub struct Helpers {
    /// Is to call [`check`](crate::ThreadTags::check) with its arguments.
    pub check: HelperId,
    /// Is to call [`end_watched_call`](crate::ThreadTags::end_watched_call).
    pub end_watched_call: HelperId,
    /// Is to call [`follow_method`](crate::ThreadTags::follow_method) with its first argument.
    pub method: HelperId,
    /// Is to call [`measure_room`](crate::ThreadTags::measure_room) with its arguments.
    pub room: HelperId,
}

/// Instruments one block of an unoptimised function.
pub struct PlainTracker<'a> {
    process: &'a Process,
    knowledge: MutexGuard<'a, Knowledge>,
    function: Arc<Function>,
    block: &'a Block<'a>,
    helpers: Helpers,
    /// Registers whose tag is known to be 0.
    untagged: Cells,
    /// What the last instruction made of a register: it added this constant, and the frame pointer if true.
    last_sum: Option<(usize, i64, bool)>,
    /// Registers whose tag comes from a variable that this block has named.
    named_here: Cells,
    recall: Recall,
    /// The instructions after the current one.
    rest: &'a [Instruction],
}

/// The sum of some registers and of the stack pointer plus `moved`.
pub(crate) fn handover(code: &mut Code, registers: &[u16], moved: i32) -> Value {
    let sp = code.address(Pointer::Register(MACHINE.stack_pointer), moved);
    registers.iter().fold(sp, |sum, &register| {
        let value = code.register(register, 8);
        code.binary(Add, sum, value)
    })
}

fn end_life(code: &mut Code, function: &Function, local: &Local) {
    let start = function.address_of(code, local.offset);
    tables::end_life(code, start);
}

fn indexed(code: &mut Code, tag: Value) -> Value {
    code.binary(And, tag, !UNINDEXED)
}

/// The tag for what a site means. `anchor` is the address of its anchor, and `on_stack` says that it may have an old
/// extent in the cache.
pub(crate) fn tag_for(code: &mut Code, meaning: Meaning, anchor: Value, on_stack: bool) -> Value {
    let tag = |code: &mut Code, number: u64| code.binary(Or, anchor, number << START_BITS);
    let own = meaning.variable.map(|variable| match on_stack {
        true => announce(code, variable.number, anchor, variable.size.into()),
        false => tag(code, variable.number),
    });
    match (own, meaning.doubt) {
        (own, None) => own.unwrap_or(Value::ZERO),
        (None, Some(doubt)) => tag(code, doubt),
        (Some(own), Some(doubt)) => {
            let chosen = code.variable(own);
            code.when(tables::is_open(doubt), |code| {
                let doubtful = tag(code, doubt);
                code.assign(chosen, doubtful);
            });
            chosen.into()
        }
    }
}

/// Whether the access may copy pointers without their tags.
fn stores_in_bulk(instruction: &Instruction, access: &Access) -> bool {
    access.kind != AccessKind::Read
        && (access.shape != Shape::Plain || access.size == 16 || instruction.vector && access.size >= 8)
}

impl<'a> PlainTracker<'a> {
    pub(crate) fn new(
        process: &'a Process,
        knowledge: MutexGuard<'a, Knowledge>,
        function: Arc<Function>,
        block: &'a Block<'a>,
        helpers: Helpers,
    ) -> Self {
        Self {
            process,
            knowledge,
            function,
            block,
            helpers,
            untagged: !tagged_cells(),
            last_sum: None,
            named_here: Cells::NONE,
            recall: Recall::default(),
            rest: &[],
        }
    }

    /// That of the function, if the instruction is part of it.
    pub fn frame(&self, instruction: &Instruction) -> Option<&Frame> {
        let is_real = self.function.idioms.base.is_none();
        (is_real && self.function.locals.code.contains(&instruction.pc)).then_some(&self.function.frame)
    }

    /// Adds code that must run once, after any way out of the block and before the instruction executes.
    pub fn instruction(&mut self, code: &mut Code, index: usize) {
        let (instruction, function) = (&self.block.instructions[index], self.function.clone());
        if !function.locals.code.contains(&instruction.pc) {
            return;
        }
        let (mut own_flow, onward) = (Flow::default(), &self.block.instructions[index..]);
        let (onward, flow) = function.restated(onward).unwrap_or_else(|| {
            self.block.flow.describe(index, &mut own_flow);
            (onward, &own_flow)
        });
        let instruction = &onward[0];
        self.rest = &onward[1..];
        self.arrive(code, index);
        for &(_, step) in function.idioms.rooms.iter().filter(|room| room.0 == instruction.pc) {
            self.follow_room(code, step);
        }
        for (number, access) in (0..).zip(instruction.accesses()).filter(|entry| entry.1.shape == Shape::Plain) {
            self.check(code, instruction.pc, number, access);
        }
        if instruction
            .accesses()
            .iter()
            .any(|it| stores_in_bulk(instruction, it) && !self.holds_no_pointer(instruction, it))
        {
            code.store(Place::Slot(TRACKED_BELOW), 8, 0);
        }
        self.recall.pass(instruction);
        self.store_tags(code, instruction, flow);
        self.set_tags(code, instruction, flow);
        self.depart(code, index);
    }

    /// Tags what `alloca` gives, and the room of a variable-length array.
    fn follow_room(&mut self, code: &mut Code, step: RoomStep) {
        let (noted, value) =
            (Place::Slot(NEW_ROOM), |code: &mut Code, cell: usize| code.register(MACHINE.cells[cell].start, 8));
        match step {
            RoomStep::Size { cell, padding } => {
                let padded = value(code, cell);
                let size = code.binary(Sub, padded, padding);
                code.store(noted, 8, size);
            }
            RoomStep::End => {
                let sp = code.register(MACHINE.stack_pointer, 8);
                code.store(noted, 8, sp);
            }
            RoomStep::Start { cell, .. } if (Cells::one(cell) & tagged_cells()).is_empty() => {}
            RoomStep::Start { cell, size } => {
                let start = value(code, cell);
                let size = match size {
                    RoomSize::Bytes(bytes) => bytes.into(),
                    RoomSize::Noted => code.load(noted, 8).into(),
                    RoomSize::UpToEnd => {
                        let end = code.load(noted, 8);
                        code.binary(Sub, end, start)
                    }
                };
                let number = self.knowledge.objects.dynamic(&self.function.locals, i64::MIN, None);
                let tag = number.map_or(Value::ZERO, |number| announce(code, number, start, size));
                self.give_tag(code, cell, tag, None);
            }
        }
    }

    fn arrive(&mut self, code: &mut Code, index: usize) {
        let pc = self.block.instructions[index].pc;
        let live = self.function.liveness.before(pc);
        let is_live = |register: &u16| !(live & MACHINE.cell_of(*register)).is_empty();
        let clear = |code: &mut Code, registers: &[u16]| {
            let live = registers.iter().copied().filter(is_live);
            live.for_each(|register| code.store(Place::Slot(slot(cell_of(register))), 8, 0));
        };
        let differs = |value: Value| Test::CompareWith(Comparison::NotEqual, value, Place::Slot(HANDOVER));
        let clear_unless_handed = |code: &mut Code, registers: &[u16]| {
            let sum = handover(code, registers, 0);
            code.when(differs(sum), |code| clear(code, registers));
        };
        if index == 0 && pc == self.function.locals.code.start {
            code.when(differs(direct_handover(pc).into()), |code| {
                code.store(Place::Slot(TRACKED_BELOW), 8, 0);
                clear_unless_handed(code, &MACHINE.arguments);
            });
            clear(code, HIDDEN_ARGUMENTS);
            if let Some((number, method)) = &self.function.method {
                lifetimes::enter(code, self.helpers.method, *number, method);
            }
            if !self.function.frame.escaping.is_empty() {
                let sp = code.register(MACHINE.stack_pointer, 8);
                let is_higher = Test::CompareWith(Comparison::NotBelow, sp, Place::Slot(TRACKED_BELOW));
                code.when(is_higher, |code| code.store(Place::Slot(TRACKED_BELOW), 8, sp));
            }
        } else if index == 0 && self.process.is_return_address(pc) {
            end_watched_call_if_due(code, self.helpers);
            if self.function.is_cxx {
                lifetimes::after_call(code, self.helpers.method, self.function.destroys_parts);
            }
            if is_live(&MACHINE.result) {
                clear_unless_handed(code, &[MACHINE.result]);
            }
            // The second register of a result has no place in the sum.
            clear(code, &[SECOND_RESULT]);
        }
        let has_ended = |local: &&Local| local.scope.iter().any(|range| range.end == pc) && !is_in_scope(local, pc);
        self.function.locals.escaping().filter(has_ended).for_each(|local| end_life(code, &self.function, local));
    }

    fn depart(&mut self, code: &mut Code, index: usize) {
        let (instruction, pushed) = (&self.block.instructions[index], i32::from(MACHINE.pushed_by_call()));
        let destructor =
            self.function.method.as_ref().filter(|it| matches!(*it.1, Method::Destructor(_))).map(|it| it.0);
        let sum = match instruction.control {
            Control::Call(Some(target)) if self.starts_covered_function(target) => direct_handover(target).into(),
            Control::Call(target) => {
                if !target.is_some_and(|target| self.knowledge.stores_no_pointers(target)) {
                    code.store(Place::Slot(TRACKED_BELOW), 8, 0);
                }
                handover(code, &MACHINE.arguments, -pushed)
            }
            Control::Return => {
                destructor.into_iter().for_each(|number| lifetimes::leave_destructor(code, number));
                handover(code, &[MACHINE.result], pushed)
            }
            _ if Frame::ends_at(instruction) || self.function.idioms.ends.contains(&instruction.pc) => {
                if let Some(this) = destructor.and(self.function.this()) {
                    let this = code.load(self.function.word_at(this.offset), 8);
                    code.store(Place::Slot(AWAITED_OBJECT), 8, this);
                }
                return self.function.locals.escaping().for_each(|local| end_life(code, &self.function, local));
            }
            _ => return,
        };
        code.store(Place::Slot(HANDOVER), 8, sum);
    }

    /// Of the unoptimised kind.
    fn starts_covered_function(&mut self, pc: u64) -> bool {
        matches!(self.knowledge.function_at(pc), Some(Covered::Plain(function)) if function.locals.code.start == pc)
    }

    /// The tag of a sum of these registers: that of the one that has any.
    fn tag_of(&self, code: &mut Code, cells: Cells) -> Value {
        (cells & !self.untagged).indexes().fold(Value::ZERO, |tag, cell| {
            let own = code.load(Place::Slot(slot(cell)), 8).into();
            if tag == Value::ZERO { own } else { either(code, tag, own) }
        })
    }
}

/// Whichever of two tags is there, unless both are.
pub(crate) fn either(code: &mut Code, one: Value, other: Value) -> Value {
    let unless_both = code.select(other, Value::ZERO, one);
    code.select(one, unless_both, other)
}

/// For where a call returns.
pub(crate) fn end_watched_call_if_due(code: &mut Code, helpers: Helpers) {
    let sp = code.register(MACHINE.stack_pointer, 8);
    code.when(Test::CompareWith(Comparison::Equal, sp, Place::Slot(WATCHED_CALL_ENDS)), |code| {
        code.call(helpers.end_watched_call, [Value::ZERO; 3]);
    });
}
