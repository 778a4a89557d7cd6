//! Gives each result the tag of the pointer that it was made from.

use super::{PlainTracker, either, indexed, tag_for};
use crate::linear::{self, Linear};
use crate::locals::may_hold_pointer;
use crate::recall::private_word;
use crate::sites::{Form, Meaning, Site};
use crate::tables::{self, Keys, announce, load_tag};
use crate::tags::{slot, tagged_cells};
use vakt_engine::MACHINE;
use vakt_ir::BinaryOp::{Add, Mul};
use vakt_ir::flow::{Effect, Flow};
use vakt_ir::{Access, AccessKind, Anchor, Cells, Code, Control, Instruction, Place, Pointer, Test, Value};

/// Of a variable that is given to other code before it has a value, this many words lose their old tags.
const MOST_WORDS_CLEARED: u64 = 4;

fn global_tag(code: &mut Code, meaning: Meaning) -> Value {
    tag_for(code, meaning, Value::Const(meaning.anchor as u64), false)
}

impl PlainTracker<'_> {
    /// Whether the bytes are a local that holds numbers, or a register that is being saved.
    pub(super) fn holds_no_pointer(&self, instruction: &Instruction, access: &Access) -> bool {
        let Anchor::Frame(offset) = access.anchor else {
            // A lone word from any other preserved register may be an argument.
            let saved = if access.size == 8 { linear::frame_cell() } else { MACHINE.preserved };
            return matches!(instruction.accesses(), [Access { anchor: Anchor::Stack(_), .. }])
                && !(instruction.reads & saved).is_empty();
        };
        let local = self.function.locals.at(offset.into(), instruction.pc);
        local.is_some_and(|index| !may_hold_pointer(&self.function.locals.list[index].ty))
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
                    let (site, address) =
                        (Site { pc: instruction.pc, operand: 0, form: Form::Plain }, sum.constant as u64);
                    let meaning =
                        self.knowledge.global(site, address).or_else(|| self.knowledge.literal(site, address));
                    let Some(meaning) = meaning else { continue };
                    (Some(global_tag(code, meaning)), Value::ZERO)
                }
                // The pointer is moved where it lies.
                (&[] | &[_], Some(loaded)) if loaded == number => {
                    let tag = load_tag(code, Keys::Plain, number);
                    let tag = indexed(code, tag);
                    let old = code.load(Place::Memory(address, 0), 8);
                    let added = sum.cells.indexes().next().map(|cell| code.register(MACHINE.cells[cell].start, 8));
                    (Some(tag), code.binary(Add, old, added.unwrap_or(Value::ZERO)))
                }
                // It is copied from memory, and must not inherit what was there.
                _ => (Some(Value::ZERO), Value::ZERO),
            };
            let place = if tag == Some(Value::ZERO) {
                tables::tag_place(code, address)
            } else {
                let pointer = code.binary(Add, pointer, sum.constant as u64);
                tables::claim(code, Keys::Plain, address, pointer)
            };
            let tag = tag.unwrap_or_else(|| self.tag_of(code, sum.cells));
            code.store(place, 8, tag);
            if let Some(offset) = private_word(&function, instruction.pc, access) {
                self.recall.keep(code, offset, tag, self.rest);
            }
        }
    }

    pub(super) fn set_tags(&mut self, code: &mut Code, instruction: &Instruction, flow: &Flow) {
        let (last_sum, named_before) = (self.last_sum.take(), self.named_here);
        self.named_here = named_before & !instruction.writes;
        let (mut tags, mut live) = (Vec::new(), self.function.liveness.after(instruction));
        for (cell, sum) in linear::results(flow).filter(|(cell, _)| !(Cells::one(*cell) & tagged_cells()).is_empty()) {
            let earlier = last_sum.filter(|last| !(Cells::one(last.0) & sum.cells).is_empty());
            let form = if sum.is_indexed() { Form::Indexed } else { Form::Plain };
            let site = Site { pc: instruction.pc, operand: 0, form };
            let read = sum.loaded.map(|number| &instruction.accesses()[usize::from(number)]);
            let is_reloaded = read.is_some_and(|access| self.function.reloads_address(access));
            if sum.is_in_frame() || is_reloaded || !(sum.cells & named_before).is_empty() {
                self.named_here |= Cells::one(cell);
            }
            self.last_sum = Some((cell, sum.constant, false));
            let read = read.filter(|access| access.kind == AccessKind::Read && sum.stays_close());
            let local = read.and_then(|access| private_word(&self.function, site.pc, access));
            let is_same = local.is_some_and(|offset| self.recall.has(offset, slot(cell)));
            let tag = match earlier {
                // GCC adds the frame pointer to an index, and the variable's offset next. Any saved registers come first.
                Some((_, first, true)) if !sum.is_indexed() && sum.constant < 0 => {
                    self.local_tag(code, Site { form: Form::Indexed, ..site }, first + sum.constant)
                }
                _ if sum.is_in_frame() && sum.constant == 0 => {
                    let first = if self.function.saves_registers() {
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
                _ => self.sum_tag(code, instruction, cell, sum),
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
        let locals = &self.function.locals;
        let Some(meaning) = self.knowledge.local(&self.function, site, offset) else { return Value::ZERO };
        let start = self.function.address_of(code, meaning.anchor);
        let local = meaning.variable.and_then(|variable| Some(&locals.list[locals.at(variable.start, site.pc)?]));
        if let Some(local) = local.filter(|local| may_hold_pointer(&local.ty) && local.size >= 8) {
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
        tag_for(code, meaning, start, true)
    }

    /// Whether the next use of the register is as the base of an access with an index. Neither compiler folds more than a
    /// member's offset into such an address.
    fn is_subscripted(&self, cell: usize) -> bool {
        let is_touched = |cells: Cells| !(cells & Cells::one(cell)).is_empty();
        let next = self.rest.iter().find(|next| is_touched(next.reads | next.writes) || next.control != Control::Next);
        let accesses = next.map_or(&[][..], Instruction::accesses);
        accesses.iter().any(|access| is_touched(access.address_cells) && access.address_cells != Cells::one(cell))
    }

    /// Whether what the block works out next goes only to a function that is not covered. Such a function looks at no
    /// byte before a string, so a literal needs no tag.
    fn only_prepares_foreign_call(&mut self) -> bool {
        let is_preparation = |next: &&Instruction| {
            let is_read_of_local = |it: &Access| it.kind == AccessKind::Read && matches!(it.anchor, Anchor::Frame(_));
            next.control == Control::Next && next.accesses().iter().all(is_read_of_local)
        };
        match self.rest.iter().find(|next| !is_preparation(next)).map(|next| next.control) {
            Some(Control::Call(Some(target))) => !self.starts_covered_function(target),
            _ => false,
        }
    }

    fn sum_tag(&mut self, code: &mut Code, instruction: &Instruction, cell: usize, sum: Linear) -> Value {
        let form = match sum.is_constant() {
            true if self.is_subscripted(cell) => Form::Exact,
            true => Form::Plain,
            false => Form::Indexed,
        };
        let (site, address) = (Site { pc: instruction.pc, operand: 0, form }, sum.constant as u64);
        let is_literal_wanted =
            self.knowledge.data_section_with(address).is_some() && !self.only_prepares_foreign_call();
        let meaning = self.knowledge.global(site, address);
        if let Some(meaning) = meaning.or_else(|| is_literal_wanted.then(|| self.knowledge.literal(site, address))?) {
            self.named_here |= Cells::one(cell);
            return global_tag(code, meaning);
        }
        let of_registers = self.tag_of(code, sum.cells);
        let tag = match sum.loaded.map(|number| self.loaded_tag(code, site, instruction, number)) {
            None | Some(Value::ZERO) => of_registers,
            Some(loaded) if of_registers == Value::ZERO => loaded,
            Some(loaded) => either(code, of_registers, loaded),
        };
        if sum.stays_close() { tag } else { indexed(code, tag) }
    }

    fn loaded_tag(&mut self, code: &mut Code, site: Site, instruction: &Instruction, number: u8) -> Value {
        let (access, function) = (&instruction.accesses()[usize::from(number)], &self.function.clone());
        match access.anchor {
            _ if self.holds_no_pointer(instruction, access) => return Value::ZERO,
            Anchor::Fixed(address) if self.knowledge.is_in_address_table(address) => {
                let site = Site { form: Form::Exact, ..site };
                let meaning = self.process.memory().word(address).and_then(|it| self.knowledge.global(site, it));
                return meaning.map_or(Value::ZERO, |meaning| global_tag(code, meaning));
            }
            Anchor::Frame(offset) if function.has_dynamic_locals => {
                if let Some(array) = function.locals.module.dynamic_array(site.pc, offset.into())
                    && let Some(object) =
                        self.knowledge.objects.dynamic(&function.locals, offset.into(), Some(&array.name))
                {
                    let count = function.word_at(array.count_offset);
                    let (start, count) = (code.load(Place::Memory(Pointer::Access(number), 0), 8), code.load(count, 8));
                    let count = code.binary(Add, count, array.count_bias);
                    let size = code.binary(Mul, count, array.element_size);
                    return announce(code, object, start.into(), size);
                }
            }
            _ => {}
        }
        let Some(offset) = private_word(function, site.pc, access).filter(|_| access.kind == AccessKind::Read) else {
            return load_tag(code, Keys::Plain, number);
        };
        self.recall.slot_of(offset).map(|place| code.load(place, 8).into()).unwrap_or_else(|| {
            let tag = load_tag(code, Keys::Plain, number);
            self.recall.keep(code, offset, tag, self.rest);
            tag
        })
    }
}
