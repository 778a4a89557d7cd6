//! The code that is added to the program's. It calls Rust only when a pointer into the heap may be about to die.

use super::events::{Event, Release};
use super::function::Function;
use super::{DEPARTURE_BITS, FLAG_BITS, Losses, RESULT_KEY, SCRAMBLE, Watch};
use crate::WORD;
use vakt_engine::MACHINE;
use vakt_host::idioms::HIDDEN_ARGUMENTS;
use vakt_intercept::ProgramHeap;
use vakt_ir::BinaryOp::{Add, And, Mul, ShiftLeft, ShiftRight, Sub};
use vakt_ir::{
    AccessKind, Anchor, Block, Code, Comparison, Control, Instruction, Place, Pointer, Shape, StackChange, Test, Value,
};
use vakt_symbols::ABOVE_FRAME_BASE;

/// Larger stores save the processor's whole state.
const LARGEST_STORE: u16 = 64;
/// The offset from the frame pointer of a word that lies within every frame.
const IN_FRAME: i32 = ABOVE_FRAME_BASE as i32 - 16;

/// Whether the function is left after the first instruction, with the stack pointer as that leaves it.
fn is_last_move(instructions: &[Instruction]) -> bool {
    let next = instructions[1..].iter().find(|it| it.control != Control::Next || it.stack != StackChange::None);
    next.is_some_and(|it| matches!(it.control, Control::Return | Control::Jump(None)))
}

impl Losses {
    /// Adds to the code that Memcheck has made for the block. Each instruction's part comes before Memcheck's, which
    /// changes the shadow. It may therefore run twice, if Memcheck starts the instruction afresh in another version.
    pub fn instrument(&self, heap: &ProgramHeap, block: &Block, code: &mut Code) {
        let entry = block.instructions[0].pc;
        let (watch, is_allocator) = (self.watched.at(entry), heap.functions.at(entry).is_some());
        let (function, mut released_until) = (self.function_at(entry), 0);
        code.insert_at_each_begin(|code, index| {
            let instruction = &block.instructions[index];
            match watch.filter(|_| index == 0) {
                Some(Watch::Overwrites) => {
                    let [start, length] = [0, 2].map(|at| code.register(MACHINE.arguments[at], 8));
                    code.when(Test::Compare(Comparison::NotBelow, length, WORD.into()), |code| {
                        self.call(code, Event::LibraryWrite, start, length)
                    });
                }
                Some(Watch::StoresPointer) => {
                    let start = code.register(MACHINE.arguments[0], 8);
                    self.call(code, Event::LibraryWrite, start, WORD.into());
                }
                Some(Watch::RemovesElement) => {
                    let start = code.register(MACHINE.arguments[1], 8);
                    self.remove_element(code, start);
                }
                Some(Watch::RemovesElements) => {
                    let [start, end] = [0, 1].map(|at| code.register(MACHINE.arguments[at], 8));
                    self.call(code, Event::Removal, start, end);
                }
                Some(Watch::Throws) => self.tell(code, Event::Throw),
                Some(Watch::Resumes) => self.tell(code, Event::Resume),
                Some(Watch::Catches) => self.tell(code, Event::Catch),
                Some(Watch::Jumps) => self.tell(code, Event::LongJump),
                None if index == 0 && is_allocator => {
                    self.ages.emit_age_next_call(code);
                    let block = code.register(MACHINE.arguments[0], 8);
                    self.when_in_heap(code, block, |code| self.call(code, Event::Free, block, Value::ZERO));
                }
                None => {}
            }
            let function = function.as_deref().filter(|function| function.code.contains(&instruction.pc));
            let instruction = function.map_or(instruction, |function| function.restated(instruction));
            match function {
                Some(function) => self.follow_variables(code, function, instruction),
                None if index >= released_until => {
                    released_until = index + self.watch_release(code, &block.instructions[index..]);
                }
                None => {}
            }
            if instruction.stack == StackChange::Replaced {
                self.ages.emit_age_everything(code);
            }
            self.watch_stores(code, function, instruction);
            let begins = function.and_then(|function| Some((function, function.actions.get(&instruction.pc)?.begins?)));
            begins.into_iter().for_each(|(function, number)| self.set_flag(code, function, number));
        });
    }

    fn call(&self, code: &mut Code, event: Event, first: Value, second: Value) {
        code.call(self.helper, [(event as u64).into(), first, second]);
    }

    fn tell(&self, code: &mut Code, event: Event) {
        self.call(code, event, Value::ZERO, Value::ZERO);
    }

    fn remove_element(&self, code: &mut Code, start: Value) {
        self.removed.prepare();
        let end = code.binary(Add, start, WORD);
        self.call(code, Event::Removal, start, end);
    }

    fn when_in_heap(&self, code: &mut Code, value: Value, body: impl FnOnce(&mut Code)) {
        let offset = code.binary(Sub, value, self.heap_range.start);
        code.when(Test::Compare(Comparison::Below, offset, (self.heap_range.end - self.heap_range.start).into()), body);
    }

    fn set_departure(&self, code: &mut Code, function: &Function, pc: u64) {
        let frame_pointer = function.address_of(code, 0);
        self.store_departure(code, frame_pointer, pc.into());
    }

    fn store_departure(&self, code: &mut Code, frame_pointer: Value, value: Value) {
        let scrambled = code.binary(Mul, frame_pointer, SCRAMBLE);
        let index = code.binary(ShiftRight, scrambled, 64 - DEPARTURE_BITS);
        let offset = code.binary(ShiftLeft, index, u64::from(WORD.ilog2()));
        let address = code.binary(Add, offset, self.departures.as_ptr() as u64);
        code.store(Place::Memory(Pointer::Value(address), 0), 8, value);
    }

    fn follow_variables(&self, code: &mut Code, function: &Function, instruction: &Instruction) {
        if let (&[register], true) =
            (HIDDEN_ARGUMENTS, function.returns_object && instruction.pc == function.code.start)
        {
            let offset = i32::from(MACHINE.pushed_by_call()) - ABOVE_FRAME_BASE as i32 + RESULT_KEY as i32;
            let (key, result) =
                (code.address(Pointer::Register(MACHINE.stack_pointer), offset), code.register(register, 8));
            self.store_departure(code, key, result);
        }
        let Some(actions) = function.actions.get(&instruction.pc) else { return };
        if let Some(offset) = actions.removes {
            let (register, displacement) = function.place_of(offset);
            let element = code.load(Place::Memory(register, displacement), 8).into();
            self.remove_element(code, element);
        }
        actions.begun.into_iter().for_each(|number| self.set_flag(code, function, number));
        // A jump that follows the end of a block is the next statement, and not the way out of that block.
        let departs_first = actions.departs && instruction.control == Control::Next && instruction.writes.is_empty();
        if departs_first {
            self.set_departure(code, function, instruction.pc);
        }
        if !actions.ended.is_empty() {
            self.tell(code, Event::EndOfBlock);
        }
        for &number in &actions.ended_with_flags {
            self.when_flag_is_set(code, function, number, |code| {
                let flag = self.flag_of(code, function, number);
                code.store(flag, 1, 0);
                let word = function.place_of(function.locals[number].offsets.start as i32);
                self.unless_young(code, function.place_of(IN_FRAME), |code| {
                    self.when_pointer_dies(code, instruction.pc, word, |code, old| {
                        self.call(code, Event::EndOfVariable, (number as u64).into(), old);
                    });
                });
            });
        }
        if actions.stays || actions.departs && !departs_first {
            self.set_departure(code, function, if actions.stays { 0 } else { instruction.pc });
        }
        if actions.begins_epilogue && function.holds_pointers() {
            self.unless_young(code, function.place_of(IN_FRAME), |code| self.tell(code, Event::Epilogue));
        }
    }

    fn flag_of(&self, code: &mut Code, function: &Function, local: usize) -> Place {
        let frame_pointer = function.address_of(code, 0);
        let scrambled = code.binary(Mul, frame_pointer, SCRAMBLE);
        let index = code.binary(ShiftRight, scrambled, 64 - FLAG_BITS);
        Place::Memory(Pointer::Value(code.binary(Add, index, self.flags.as_ptr() as u64)), local as i32)
    }

    fn set_flag(&self, code: &mut Code, function: &Function, local: usize) {
        let flag = self.flag_of(code, function, local);
        code.store(flag, 1, 1);
    }

    fn when_flag_is_set(&self, code: &mut Code, function: &Function, local: usize, body: impl FnOnce(&mut Code)) {
        let place = self.flag_of(code, function, local);
        code.when(Test::Differs { place, size: 1, byte: 0 }, body);
    }

    fn unless_young(&self, code: &mut Code, word: (Pointer, i32), body: impl FnOnce(&mut Code)) {
        self.ages.unless_young(code, self.notes.address_of_clock(), word, body);
    }

    /// Runs `body` with the word's value, if that is a pointer whose death Rust must hear of.
    fn when_pointer_dies(&self, code: &mut Code, pc: u64, word: (Pointer, i32), body: impl FnOnce(&mut Code, Value)) {
        let old = code.load(Place::Memory(word.0, word.1), 8).into();
        self.when_in_heap(code, old, |code| {
            let shadow = code.load(Place::Shadow(word.0, word.1), 8);
            let undefined = code.variable(shadow.into());
            let is_destroyed = Test::Compare(Comparison::Equal, undefined.into(), self.destroyed.into());
            code.when(is_destroyed, |code| code.assign(undefined, Value::ZERO));
            code.when(Test::Compare(Comparison::Equal, undefined.into(), Value::ZERO), |code| {
                self.busy.erase_or(code, pc, old, |code| body(code, old));
            });
        });
    }

    /// For optimised code. Gives the number of instructions that it has dealt with.
    fn watch_release(&self, code: &mut Code, instructions: &[Instruction]) -> usize {
        let first = &instructions[0];
        let (end, release, count) = match first.stack {
            StackChange::By(1..) if first.control == Control::Next => {
                let (release, bytes, count) = Release::of(instructions);
                (code.address(Pointer::Register(MACHINE.stack_pointer), bytes), release, count)
            }
            StackChange::ToFrame(offset) => {
                (code.address(Pointer::Register(MACHINE.frame_pointer), offset), Release::of(instructions).0, 1)
            }
            StackChange::Replaced if first.accesses().is_empty() => {
                if let [cell] = Vec::from_iter((first.reads & MACHINE.general).indexes())[..] {
                    let new_sp = code.register(MACHINE.cells[cell].start, 8);
                    self.call(code, Event::StackJump, new_sp, Value::ZERO);
                }
                return 1;
            }
            // Where no return address is popped, an addition may be the last step of a large frame, or of an unwinder.
            StackChange::Adjusted if MACHINE.pushed_by_call() == 0 && is_last_move(instructions) => {
                let [cell] = Vec::from_iter((first.reads & MACHINE.general).indexes())[..] else { return 1 };
                let (sp, added) =
                    (code.register(MACHINE.stack_pointer, 8), code.register(MACHINE.cells[cell].start, 8));
                let end = code.binary(Add, sp, added);
                self.call(code, Event::StackJump, end, Value::ZERO);
                (end, Release::of(instructions).0, 1)
            }
            _ => return 1,
        };
        self.ages.when_older_below(code, end, |code| self.call(code, Event::Release, end, release.0.into()));
        count
    }

    fn watch_stores(&self, code: &mut Code, function: Option<&Function>, instruction: &Instruction) {
        // What a push or a call overwrites is dead.
        if matches!(instruction.stack, StackChange::By(..0)) {
            return;
        }
        for (number, access) in (0..).zip(instruction.accesses()).filter(|(_, it)| it.kind != AccessKind::Read) {
            let mut flag = None;
            let event = match (function, access.anchor) {
                _ if access.shape == Shape::Repeated => {
                    self.call(code, Event::RepeatedStore, u64::from(number).into(), Value::ZERO);
                    continue;
                }
                _ if access.shape != Shape::Plain || access.size > LARGEST_STORE => continue,
                (Some(function), Anchor::Frame(offset)) => {
                    let offsets = offset.into()..i64::from(offset) + i64::from(access.size);
                    let Some(local) = function.variable_at(instruction.pc, offsets) else { continue };
                    flag = function.locals[local].is_flagged.then_some(local);
                    Event::StoreToVariable
                }
                (Some(_), Anchor::Stack(_)) => continue,
                (Some(_), _) => Event::PlainStore,
                (None, Anchor::Stack(_) | Anchor::StackIndexed) => Event::StoreToOptimisedFrame,
                (None, _) if instruction.atomic => Event::OptimisedExchange,
                (None, _) => Event::OptimisedStore,
            };
            let watch = |code: &mut Code| self.watch_words(code, instruction.pc, event, (number, access.size));
            match (function, event, flag) {
                (Some(function), _, Some(local)) => self.unless_young(code, function.place_of(IN_FRAME), |code| {
                    self.when_flag_is_set(code, function, local, watch);
                }),
                (Some(function), Event::StoreToVariable, _) => {
                    self.unless_young(code, function.place_of(IN_FRAME), watch)
                }
                (_, Event::PlainStore, _) => self.unless_young(code, (Pointer::Access(number), 0), watch),
                _ => watch(code),
            }
        }
    }

    /// Watches each word that the instruction's access with this number and size overwrites.
    fn watch_words(&self, code: &mut Code, pc: u64, event: Event, (number, size): (u8, u16)) {
        let is_whole = u64::from(size) >= WORD;
        if !is_whole {
            // If there is to be a fault, it must be at the program's own address.
            code.load(Place::Memory(Pointer::Access(number), 0), 1);
        }
        for offset in (0..i32::from(size / 8).max(1)).map(|word| 8 * word) {
            let word = match is_whole {
                true => (Pointer::Access(number), offset),
                false => {
                    let address = code.address(Pointer::Access(number), 0);
                    (Pointer::Value(code.binary(And, address, !(WORD - 1))), 0)
                }
            };
            self.when_pointer_dies(code, pc, word, |code, old| {
                let address = code.address(word.0, word.1);
                self.call(code, event, address, old);
            });
        }
    }
}
