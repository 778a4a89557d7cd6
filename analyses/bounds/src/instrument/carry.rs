//! Gives each result the tag of the pointer that it was made from.

use super::{Tracker, in_frame, indexed};
use crate::function::may_hold_pointer;
use crate::linear::{self, Linear};
use crate::objects::Object;
use crate::recall::private_word;
use crate::sites::{Global, Site};
use crate::tables::{self, announce, load_tag};
use crate::tags::{START_BITS, slot, tagged_cells};
use std::sync::Arc;
use vakt_engine::MACHINE;
use vakt_ir::BinaryOp::{Add, Mul};
use vakt_ir::flow::{Effect, Flow};
use vakt_ir::{Access, AccessKind, Anchor, Cells, Code, Control, Instruction, Place, Pointer, Test, Value};

/// Of a variable that is given to other code before it has a value, this many words lose their old tags.
const MOST_WORDS_CLEARED: u64 = 4;

fn global_tag(global: &Global) -> Value {
    Value::Const(global.number << START_BITS | global.start)
}

impl Tracker<'_> {
    /// Whether the bytes are a local that holds numbers, or a register that is being saved.
    fn holds_no_pointer(&self, instruction: &Instruction, access: &Access) -> bool {
        let Anchor::Frame(offset) = access.anchor else {
            return matches!(access.anchor, Anchor::Stack(_)) && !(instruction.reads & MACHINE.preserved).is_empty();
        };
        let local = self.function.local_at(offset.into(), instruction.pc);
        local.is_some_and(|index| !may_hold_pointer(&self.function.plain.locals[index].ty))
    }

    pub(super) fn store_tags(&mut self, code: &mut Code, instruction: &Instruction, flow: &Flow) {
        for effect in flow.effects() {
            let Effect::Store { access: number, offset: 0, value } = *effect else { continue };
            let (access, sum) = (&instruction.accesses()[usize::from(number)], Linear::of(flow, value));
            if access.size != 8 || instruction.control != Control::Next || self.holds_no_pointer(instruction, access) {
                continue;
            }
            let (address, function) = (Pointer::Access(number), self.function.clone());
            // A register's tag is fetched last, so that fewer registers are borrowed.
            let (tag, pointer) = match (sum.cells.indexes().collect::<Vec<_>>().as_slice(), sum.loaded) {
                _ if sum.has_other => continue,
                (&[_], None) if (sum.cells & !self.untagged).is_empty() => (Some(Value::ZERO), Value::ZERO),
                (&[cell], None) => (None, code.register(MACHINE.cells[cell].start, 8)),
                (&[], None) => {
                    let site = Site { function: &function, pc: instruction.pc, is_indexed: false };
                    let Some(global) = self.knowledge.global(site, sum.constant as u64) else { continue };
                    (Some(global_tag(&global)), Value::ZERO)
                }
                // The pointer is moved where it lies.
                (&[] | &[_], Some(loaded)) if loaded == number => {
                    let tag = load_tag(code, number);
                    let tag = indexed(code, tag);
                    let old = code.load(Place::Memory(address, 0), 8);
                    let added = sum.cells.indexes().next().map(|cell| code.register(MACHINE.cells[cell].start, 8));
                    (Some(tag), code.binary(Add, old, added.unwrap_or(Value::ZERO)))
                }
                _ => continue,
            };
            let place = if tag == Some(Value::ZERO) {
                tables::tag_place(code, address)
            } else {
                let pointer = code.binary(Add, pointer, sum.constant as u64);
                tables::claim(code, address, pointer)
            };
            let tag = tag.unwrap_or_else(|| self.tag_of(code, sum.cells));
            code.store(place, 8, tag);
            if let Some(offset) = private_word(&function, instruction.pc, access) {
                self.recall.keep(code, offset, tag, self.rest);
            }
        }
    }

    pub(super) fn set_tags(&mut self, code: &mut Code, site: Site, instruction: &Instruction, flow: &Flow) {
        let last_sum = self.last_sum.take();
        let (mut tags, mut live) = (Vec::new(), self.function.liveness.after(instruction));
        for (cell, sum) in linear::results(flow).filter(|(cell, _)| !(Cells::one(*cell) & tagged_cells()).is_empty()) {
            let earlier = last_sum.filter(|last| !(Cells::one(last.0) & sum.cells).is_empty());
            let site = Site { is_indexed: sum.is_indexed(), ..site };
            self.last_sum = Some((cell, sum.constant, false));
            let read = sum.loaded.map(|number| &instruction.accesses()[usize::from(number)]);
            let read = read.filter(|access| access.kind == AccessKind::Read && sum.stays_close());
            let local = read.and_then(|access| private_word(site.function, site.pc, access));
            let is_same = local.is_some_and(|offset| self.recall.has(offset, slot(cell)));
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
                _ if (live & Cells::one(cell)).is_empty() => Value::ZERO,
                _ if is_same || sum.stays_close() && sum.cells == Cells::one(cell) => {
                    live = live & !Cells::one(cell);
                    continue;
                }
                _ => self.sum_tag(code, site, instruction, sum),
            };
            tags.push((cell, tag, local));
        }
        if let (Some((condition, one, other)), [(_, tag, _)]) = (linear::choice(flow), &mut tags[..]) {
            let (one, other, holds) = (self.tag_of(code, one), self.tag_of(code, other), code.register(condition, 1));
            *tag = code.select(holds, one, other);
        }
        for cell in (instruction.writes & tagged_cells() & live).indexes() {
            let (_, tag, local) = tags.iter().find(|it| it.0 == cell).copied().unwrap_or((cell, Value::ZERO, None));
            self.give_tag(code, cell, tag, local);
        }
    }

    /// `local` is the one whose tag it is.
    pub(super) fn give_tag(&mut self, code: &mut Code, cell: usize, tag: Value, local: Option<i32>) {
        let one = Cells::one(cell);
        if tag != Value::ZERO || (self.untagged & one).is_empty() {
            code.store(Place::Slot(slot(cell)), 8, tag);
        }
        self.untagged = if tag == Value::ZERO { self.untagged | one } else { self.untagged & !one };
        self.recall.note(local, slot(cell));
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
                    let place = tables::tag_place(code, Pointer::Value(address));
                    code.store(place, 8, 0);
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
        if sum.stays_close() { tag } else { indexed(code, tag) }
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
        let Some(offset) = private_word(function, site.pc, access).filter(|_| access.kind == AccessKind::Read) else {
            return load_tag(code, number);
        };
        self.recall.slot_of(offset).map(|place| code.load(place, 8).into()).unwrap_or_else(|| {
            let tag = load_tag(code, number);
            self.recall.keep(code, offset, tag, self.rest);
            tag
        })
    }
}
