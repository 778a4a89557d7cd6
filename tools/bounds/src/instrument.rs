//! The code that carries tags along and checks accesses against them.

use crate::Knowledge;
use crate::dynamic::Progress;
use crate::function::{Function, is_in_scope, may_hold_pointer};
use crate::linear::{self, Linear, frame_cell};
use crate::objects::Object;
use crate::sites::{Global, Site};
use crate::tags::{
    HANDOVER, OBJECT_ENTRY, OBJECT_TABLE, POINTER_ENTRY, POINTER_TABLE, START_BITS, UNINDEXED, cell_of, slot,
    tagged_cells,
};
use std::sync::{Arc, MutexGuard};
use vakt_engine::{MACHINE, Process};
use vakt_ir::BinaryOp::{Add, And, Mul, Or, ShiftLeft, Sub, Xor};
use vakt_ir::flow::{Effect, Flow};
use vakt_ir::{
    Access, AccessKind, Anchor, BinaryOp, Block, Cells, Code, Comparison, Control, HelperId, Instruction, Place,
    Pointer, Shape, Test, Value,
};
use vakt_symbols::Local;

/// Of a variable that is given to other code before it has a value, this many words lose their old tags.
const MOST_WORDS_CLEARED: u64 = 4;

/// Instruments one block of a covered function.
pub struct Tracker<'a> {
    process: &'a Process,
    knowledge: MutexGuard<'a, Knowledge>,
    function: Arc<Function>,
    block: &'a Block<'a>,
    helper: HelperId,
    /// Registers whose tag is known to be 0.
    untagged: Cells,
    /// What the last instruction made of a register: it added this constant, and the frame pointer if true.
    last_sum: Option<(usize, i64, bool)>,
    room: Progress,
}

fn word(entry: Value, index: i32) -> Place {
    Place::Memory(Pointer::Value(entry), 8 * index)
}

fn entry(code: &mut Code, table: u16, (shift, mask): (u64, u64), address: Value) -> Value {
    let shifted = code.binary(ShiftLeft, address, shift);
    let offset = code.binary(And, shifted, mask);
    let table = code.load(Place::Slot(table), 8);
    code.binary(Add, offset, table)
}

/// Tells a pointer at an address from others that share its entry. The address is shifted, or two of each that lie
/// equally far apart would have the same sum.
fn key(code: &mut Code, pointer: impl Into<Value>, address: Value) -> Value {
    let shifted = code.binary(ShiftLeft, address, 24);
    code.binary(Add, shifted, pointer)
}

fn in_frame(code: &mut Code, offset: i64) -> Value {
    code.address(Pointer::Register(MACHINE.frame_pointer), offset as i32)
}

/// The sum of some registers and of the stack pointer plus `moved`.
fn handover(code: &mut Code, registers: &[u16], moved: i32) -> Value {
    let sp = code.address(Pointer::Register(MACHINE.stack_pointer), moved);
    registers.iter().fold(sp, |sum, &register| {
        let value = code.register(register, 8);
        code.binary(Add, sum, value)
    })
}

/// Caches an object's size, and answers with its tag.
fn announce(code: &mut Code, number: u64, start: Value, size: Value) -> Value {
    let (tag, entry) = (code.binary(Or, start, number << START_BITS), entry(code, OBJECT_TABLE, OBJECT_ENTRY, start));
    (0..).zip([tag, start, size]).for_each(|(index, value)| code.store(word(entry, index), 8, value));
    tag
}

fn end_life(code: &mut Code, local: &Local) {
    let start = in_frame(code, local.offset);
    let entry = entry(code, OBJECT_TABLE, OBJECT_ENTRY, start);
    code.store(word(entry, 2), 8, 0);
}

fn global_tag(global: &Global) -> Value {
    Value::Const(global.number << START_BITS | global.start)
}

impl<'a> Tracker<'a> {
    pub(crate) fn new(
        process: &'a Process,
        knowledge: MutexGuard<'a, Knowledge>,
        function: Arc<Function>,
        block: &'a Block<'a>,
        helper: HelperId,
    ) -> Self {
        Self {
            process,
            knowledge,
            function,
            block,
            helper,
            untagged: !tagged_cells(),
            last_sum: None,
            room: Progress::None,
        }
    }

    /// Adds code that must run once, after any way out of the block and before the instruction executes.
    pub fn instruction(&mut self, code: &mut Code, index: usize) {
        let (instruction, function) = (&self.block.instructions[index], self.function.clone());
        if !function.range.contains(&instruction.pc) {
            return;
        }
        let mut flow = Flow::default();
        self.block.flow.describe(index, &mut flow);
        self.arrive(code, index);
        if let Some((cell, start, size)) = self.room.step(code, self.block.instructions, index, &flow) {
            let object = || Object::Dynamic(function.clone(), None);
            let number = self.knowledge.objects.number((Arc::as_ptr(&function) as u64, i64::MIN), object);
            let tag = number.map_or(Value::ZERO, |number| announce(code, number, start, size));
            code.store(Place::Slot(slot(cell)), 8, tag);
            self.untagged = self.untagged & !Cells::one(cell);
        }
        let site = Site { function: &function, pc: instruction.pc, is_indexed: false };
        for (number, access) in (0..).zip(instruction.accesses()).filter(|entry| entry.1.shape == Shape::Plain) {
            self.check(code, site, number, access);
        }
        self.store_tags(code, instruction, &flow);
        self.set_tags(code, site, instruction, &flow);
        self.depart(code, index);
    }

    fn arrive(&mut self, code: &mut Code, index: usize) {
        let pc = self.block.instructions[index].pc;
        let registers = match index {
            0 if pc == self.function.range.start => &MACHINE.arguments[..],
            0 if self.process.is_return_address(pc) => &[MACHINE.result][..],
            _ => &[],
        };
        if !registers.is_empty() {
            let sum = handover(code, registers, 0);
            code.when(Test::CompareWith(Comparison::NotEqual, sum, Place::Slot(HANDOVER)), |code| {
                registers.iter().for_each(|&register| code.store(Place::Slot(slot(cell_of(register))), 8, 0));
            });
        }
        if registers.len() == 1 {
            // The second register of a result has no place in the sum.
            code.store(Place::Slot(slot(cell_of(MACHINE.arguments[2]))), 8, 0);
        }
        let has_ended = |local: &&Local| local.scope.iter().any(|range| range.end == pc) && !is_in_scope(local, pc);
        self.function.escaping().filter(has_ended).for_each(|local| end_life(code, local));
    }

    fn depart(&mut self, code: &mut Code, index: usize) {
        let instruction = &self.block.instructions[index];
        let sum = match instruction.control {
            Control::Call(_) => handover(code, &MACHINE.arguments, -8),
            Control::Return => handover(code, &[MACHINE.result], 8),
            _ if !(instruction.writes & frame_cell()).is_empty() && !instruction.accesses().is_empty() => {
                return self.function.escaping().for_each(|local| end_life(code, local));
            }
            _ => return,
        };
        code.store(Place::Slot(HANDOVER), 8, sum);
    }

    /// The tag of a sum of these registers: that of the one that has any.
    fn tag_of(&self, code: &mut Code, cells: Cells) -> Value {
        (cells & !self.untagged).indexes().fold(Value::ZERO, |tag, cell| {
            let own = code.load(Place::Slot(slot(cell)), 8).into();
            if tag == Value::ZERO { own } else { Self::either(code, tag, own) }
        })
    }

    fn either(code: &mut Code, one: Value, other: Value) -> Value {
        let unless_both = code.select(other, Value::ZERO, one);
        code.select(one, unless_both, other)
    }

    fn call_check(&self, code: &mut Code, tag: Value, number: u8, access: &Access) {
        let address = code.address(Pointer::Access(number), 0);
        let how = u64::from(access.size) << 1 | u64::from(access.kind == AccessKind::Write);
        code.call(self.helper, [tag, address, how.into()]);
    }

    /// For an object whose start and size are at hand.
    fn check_against(&self, code: &mut Code, (object, start, size): (u64, Value, u64), number: u8, access: &Access) {
        let address = code.address(Pointer::Access(number), 0);
        let offset = code.binary(Sub, address, start);
        let limit = (size + 1).saturating_sub(access.size.into());
        code.when(Test::Compare(Comparison::NotBelow, offset, limit.into()), |code| {
            let tag = announce(code, object, start, size.into());
            self.call_check(code, tag, number, access);
        });
    }

    fn check(&mut self, code: &mut Code, site: Site, number: u8, access: &Access) {
        let (size, is_in_frame) = (u64::from(access.size), !(access.address_cells & frame_cell()).is_empty());
        let indexed = Site { is_indexed: true, ..site };
        let (local, global) = match access.anchor {
            Anchor::Stack(_) | Anchor::StackIndexed | Anchor::ThreadLocal(_) => return,
            Anchor::Frame(offset) => (self.knowledge.local_before_padding(site, offset.into(), size), None),
            Anchor::Fixed(address) => (None, self.knowledge.global_before_padding(site, address, size)),
            _ if is_in_frame => (self.knowledge.local(indexed, access.displacement), None),
            _ => (None, self.knowledge.global(indexed, access.displacement as u64)),
        };
        if let Some((index, object)) =
            local.and_then(|it| Some((it, self.knowledge.number_of_local(site.function, it)?)))
        {
            let local = &site.function.plain.locals[index];
            let start = in_frame(code, local.offset);
            self.check_against(code, (object, start, local.size), number, access);
        } else if let Some(global) = global {
            self.check_against(code, (global.number, global.start.into(), global.size), number, access);
        } else if !is_in_frame {
            self.check_tag(code, number, access);
        }
    }

    fn check_tag(&self, code: &mut Code, number: u8, access: &Access) {
        let mut tag = self.tag_of(code, access.address_cells & !access.scaled_cells);
        if !matches!(access.anchor, Anchor::Register(_, -64..64)) {
            tag = code.binary(And, tag, !UNINDEXED);
        }
        code.when(Test::Compare(Comparison::LessSigned, Value::ZERO, tag), |code| {
            let entry = entry(code, OBJECT_TABLE, OBJECT_ENTRY, tag);
            let (end, start) =
                (code.address(Pointer::Access(number), access.size.into()), code.load(word(entry, 1), 8));
            // With the size taken off again, an end that is too close to the start wraps around too.
            let reach = code.binary(Sub, end, start);
            let is_short = code.binary(BinaryOp::Compare(Comparison::Below), reach, u64::from(access.size));
            let cached = code.load(word(entry, 0), 8);
            let difference = code.binary(Xor, cached, tag);
            let doubt = code.binary(Or, difference, is_short);
            let reach = code.select(doubt, Value::ONES, reach);
            let size = code.load(word(entry, 2), 8);
            code.when(Test::Compare(Comparison::Below, size.into(), reach), |code| {
                self.call_check(code, tag, number, access)
            });
        });
    }

    /// Whether the bytes are a local that holds numbers, or a register that is being saved.
    fn holds_no_pointer(&self, instruction: &Instruction, access: &Access) -> bool {
        let Anchor::Frame(offset) = access.anchor else {
            return matches!(access.anchor, Anchor::Stack(_)) && !(instruction.reads & MACHINE.preserved).is_empty();
        };
        let local = self.function.local_at(offset.into(), instruction.pc);
        local.is_some_and(|index| !may_hold_pointer(&self.function.plain.locals[index].ty))
    }

    fn store_tags(&mut self, code: &mut Code, instruction: &Instruction, flow: &Flow) {
        for effect in flow.effects() {
            let Effect::Store { access: number, offset: 0, value } = *effect else { continue };
            let (access, sum) = (&instruction.accesses()[usize::from(number)], Linear::of(flow, value));
            if access.size != 8 || instruction.control != Control::Next || self.holds_no_pointer(instruction, access) {
                continue;
            }
            let (address, function) = (Pointer::Access(number), self.function.clone());
            let (tag, pointer) = match (sum.cells.indexes().collect::<Vec<_>>().as_slice(), sum.loaded) {
                _ if sum.has_other => continue,
                (&[cell], None) => (self.tag_of(code, sum.cells), code.register(MACHINE.cells[cell].start, 8)),
                (&[], None) => {
                    let site = Site { function: &function, pc: instruction.pc, is_indexed: false };
                    let Some(global) = self.knowledge.global(site, sum.constant as u64) else { continue };
                    (global_tag(&global), Value::ZERO)
                }
                // The pointer is moved where it lies.
                (&[] | &[_], Some(loaded)) if loaded == number => {
                    let tag = load_tag(code, number);
                    let tag = code.binary(And, tag, !UNINDEXED);
                    let old = code.load(Place::Memory(address, 0), 8);
                    let added = sum.cells.indexes().next().map(|cell| code.register(MACHINE.cells[cell].start, 8));
                    (tag, code.binary(Add, old, added.unwrap_or(Value::ZERO)))
                }
                _ => continue,
            };
            let address = code.address(address, 0);
            let (pointer, entry) =
                (code.binary(Add, pointer, sum.constant as u64), entry(code, POINTER_TABLE, POINTER_ENTRY, address));
            let key = key(code, pointer, address);
            code.store(word(entry, 0), 8, key);
            code.store(word(entry, 1), 8, tag);
        }
    }

    fn set_tags(&mut self, code: &mut Code, site: Site, instruction: &Instruction, flow: &Flow) {
        let last_sum = self.last_sum.take();
        let mut tags = Vec::new();
        for (cell, sum) in linear::results(flow).filter(|(cell, _)| !(Cells::one(*cell) & tagged_cells()).is_empty()) {
            let earlier = last_sum.filter(|last| !(Cells::one(last.0) & sum.cells).is_empty());
            let site = Site { is_indexed: sum.is_indexed(), ..site };
            self.last_sum = Some((cell, sum.constant, false));
            let tag = match earlier {
                // GCC adds the frame pointer to an index, and the variable's offset next. Any saved registers come first.
                Some((_, first, true)) if !sum.is_indexed() && sum.constant < 0 => {
                    self.local_tag(code, site, first + sum.constant)
                }
                _ if sum.is_in_frame() && sum.constant == 0 => {
                    let first = if self.function.saves_registers {
                        earlier.map(|it| it.1).filter(|&it| it < 0)
                    } else {
                        Some(0)
                    };
                    self.last_sum = first.map(|first| (cell, first, true));
                    Value::ZERO
                }
                _ if sum.is_in_frame() => self.local_tag(code, site, sum.constant),
                _ => self.sum_tag(code, site, instruction, sum),
            };
            tags.push((cell, tag));
        }
        if let (Some((condition, one, other)), [(_, tag)]) = (linear::choice(flow), &mut tags[..]) {
            let (one, other, holds) = (self.tag_of(code, one), self.tag_of(code, other), code.register(condition, 1));
            *tag = code.select(holds, one, other);
        }
        for cell in (instruction.writes & tagged_cells()).indexes() {
            let tag = tags.iter().find(|entry| entry.0 == cell).map_or(Value::ZERO, |entry| entry.1);
            if tag != Value::ZERO || (self.untagged & Cells::one(cell)).is_empty() {
                code.store(Place::Slot(slot(cell)), 8, tag);
            }
            self.untagged =
                if tag == Value::ZERO { self.untagged | Cells::one(cell) } else { self.untagged & !Cells::one(cell) };
        }
    }

    fn local_tag(&mut self, code: &mut Code, site: Site, offset: i64) -> Value {
        let Some(index) = self.knowledge.local(site, offset) else { return Value::ZERO };
        let Some(number) = self.knowledge.number_of_local(site.function, index) else { return Value::ZERO };
        let local = &site.function.plain.locals[index];
        let start = in_frame(code, local.offset);
        if may_hold_pointer(&local.ty) && local.size >= 8 {
            // Code that is not covered may store there the very pointer that an earlier frame held.
            let is_unset = Test::Differs { place: Place::Shadow(Pointer::Value(start), 0), size: 8, byte: 0 };
            code.when(is_unset, |code| {
                for index in 0..(local.size / 8).min(MOST_WORDS_CLEARED) {
                    let address = code.binary(Add, start, 8 * index);
                    let entry = entry(code, POINTER_TABLE, POINTER_ENTRY, address);
                    code.store(word(entry, 1), 8, 0);
                }
            });
        }
        announce(code, number, start, local.size.into())
    }

    fn sum_tag(&mut self, code: &mut Code, site: Site, instruction: &Instruction, sum: Linear) -> Value {
        let site = Site { is_indexed: !sum.is_constant(), ..site };
        if let Some(global) = self.knowledge.global(site, sum.constant as u64) {
            return global_tag(&global);
        }
        let of_registers = self.tag_of(code, sum.cells);
        let tag = match sum.loaded.map(|number| self.loaded_tag(code, site, instruction, number)) {
            None | Some(Value::ZERO) => of_registers,
            Some(loaded) if of_registers == Value::ZERO => loaded,
            Some(loaded) => Self::either(code, of_registers, loaded),
        };
        let stays_close = !sum.is_indexed() && sum.constant.unsigned_abs() < 64;
        if stays_close { tag } else { code.binary(And, tag, !UNINDEXED) }
    }

    fn loaded_tag(&mut self, code: &mut Code, site: Site, instruction: &Instruction, number: u8) -> Value {
        let (access, function) = (&instruction.accesses()[usize::from(number)], site.function);
        match access.anchor {
            _ if self.holds_no_pointer(instruction, access) => return Value::ZERO,
            Anchor::Fixed(address) if self.knowledge.module_with(address, true).is_some() => {
                let global = self.process.memory().word(address).and_then(|it| self.knowledge.global(site, it));
                return global.as_ref().map_or(Value::ZERO, global_tag);
            }
            Anchor::Frame(offset) if function.plain.has_dynamic_locals => {
                if let Some(array) = function.module.dynamic_array(site.pc, offset.into())
                    && let Some(object) =
                        self.knowledge.objects.number((Arc::as_ptr(function) as u64, offset.into()), || {
                            Object::Dynamic(function.clone(), Some(array.name.clone()))
                        })
                {
                    let count = Place::Memory(Pointer::Register(MACHINE.frame_pointer), array.count_offset as i32);
                    let (start, count) = (code.load(Place::Memory(Pointer::Access(number), 0), 8), code.load(count, 8));
                    let count = code.binary(Add, count, array.count_bias);
                    let size = code.binary(Mul, count, array.element_size);
                    return announce(code, object, start.into(), size);
                }
            }
            _ => {}
        }
        load_tag(code, number)
    }
}

fn load_tag(code: &mut Code, number: u8) -> Value {
    let address = code.address(Pointer::Access(number), 0);
    let pointer = code.load(Place::Memory(Pointer::Value(address), 0), 8);
    let (key, entry) = (key(code, pointer, address), entry(code, POINTER_TABLE, POINTER_ENTRY, address));
    let tag = code.load(word(entry, 1), 8);
    let stored = code.load(word(entry, 0), 8);
    let difference = code.binary(Sub, key, stored);
    code.select(difference, Value::ZERO, tag.into())
}
