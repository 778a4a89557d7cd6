//! The code that is added to the program's. It calls Rust only when a pointer into the heap may be about to die.

use super::events::{Event, Release};
use super::function::Function;
use super::{DEPARTURE_BITS, Losses, SCRAMBLE, Watch};
use crate::WORD;
use vakt_engine::MACHINE;
use vakt_intercept::ProgramHeap;
use vakt_ir::BinaryOp::{Add, And, Mul, ShiftLeft, ShiftRight, Sub};
use vakt_ir::{
    AccessKind, Anchor, Block, Code, Comparison, Control, Instruction, Place, Pointer, Shape, StackChange, Test, Value,
};

/// Larger stores save the processor's whole state.
const LARGEST_STORE: u16 = 64;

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
                Some(Watch::Throws) => self.tell(code, Event::Throw),
                Some(Watch::Resumes) => self.tell(code, Event::Resume),
                Some(Watch::Catches) => self.tell(code, Event::Catch),
                Some(Watch::Jumps) => self.tell(code, Event::LongJump),
                None if index == 0 && is_allocator => {
                    let block = code.register(MACHINE.arguments[0], 8);
                    self.when_in_heap(code, block, |code| self.call(code, Event::Free, block, Value::ZERO));
                }
                None => {}
            }
            let function = function.as_deref().filter(|function| function.code.contains(&instruction.pc));
            match function {
                Some(function) => self.follow_variables(code, function, instruction),
                None if index >= released_until => {
                    released_until = index + self.watch_release(code, &block.instructions[index..]);
                }
                None => {}
            }
            self.watch_stores(code, function, instruction);
        });
    }

    fn call(&self, code: &mut Code, event: Event, first: Value, second: Value) {
        code.call(self.helper, [(event as u64).into(), first, second]);
    }

    fn tell(&self, code: &mut Code, event: Event) {
        self.call(code, event, Value::ZERO, Value::ZERO);
    }

    fn when_in_heap(&self, code: &mut Code, value: Value, body: impl FnOnce(&mut Code)) {
        let offset = code.binary(Sub, value, self.heap_range.start);
        code.when(Test::Compare(Comparison::Below, offset, (self.heap_range.end - self.heap_range.start).into()), body);
    }

    fn set_departure(&self, code: &mut Code, pc: u64) {
        let frame_pointer = code.register(MACHINE.frame_pointer, 8);
        let scrambled = code.binary(Mul, frame_pointer, SCRAMBLE);
        let index = code.binary(ShiftRight, scrambled, 64 - DEPARTURE_BITS);
        let offset = code.binary(ShiftLeft, index, u64::from(WORD.ilog2()));
        let address = code.binary(Add, offset, self.departures.as_ptr() as u64);
        code.store(Place::Memory(Pointer::Value(address), 0), 8, pc);
    }

    fn follow_variables(&self, code: &mut Code, function: &Function, instruction: &Instruction) {
        if instruction.control == Control::Return {
            let sp = code.register(MACHINE.stack_pointer, 8);
            code.store(Place::Slot(self.older_frames_slot), 8, sp);
        }
        let Some(actions) = function.actions.get(&instruction.pc) else { return };
        // A jump that follows the end of a block is the next statement, and not the way out of that block.
        let departs_first = actions.departs && instruction.control == Control::Next && instruction.writes.is_empty();
        if departs_first {
            self.set_departure(code, instruction.pc);
        }
        if !actions.ended.is_empty() {
            self.tell(code, Event::EndOfBlock);
        }
        if actions.stays || actions.departs && !departs_first {
            self.set_departure(code, if actions.stays { 0 } else { instruction.pc });
        }
        if actions.begins_epilogue && function.holds_pointers() {
            self.tell(code, Event::Epilogue);
        }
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
            _ => return 1,
        };
        let older_frames = code.load(Place::Slot(self.older_frames_slot), 8);
        code.when(Test::Compare(Comparison::Below, older_frames.into(), end), |code| {
            self.call(code, Event::Release, end, release.0.into());
        });
        count
    }

    fn watch_stores(&self, code: &mut Code, function: Option<&Function>, instruction: &Instruction) {
        // What a push or a call overwrites is dead.
        if matches!(instruction.stack, StackChange::By(..0)) {
            return;
        }
        for (number, access) in (0..).zip(instruction.accesses()).filter(|(_, it)| it.kind != AccessKind::Read) {
            let event = match (function, access.anchor) {
                _ if access.shape == Shape::Repeated => {
                    self.call(code, Event::RepeatedStore, u64::from(number).into(), Value::ZERO);
                    continue;
                }
                _ if access.shape != Shape::Plain || access.size > LARGEST_STORE => continue,
                (Some(function), Anchor::Frame(offset)) => {
                    let offsets = offset.into()..i64::from(offset) + i64::from(access.size);
                    if !function.has_variable_at(instruction.pc, offsets) {
                        continue;
                    }
                    Event::StoreToVariable
                }
                (Some(_), Anchor::Stack(_)) => continue,
                (Some(_), _) => Event::PlainStore,
                (None, Anchor::Stack(_) | Anchor::StackIndexed) => Event::StoreToOptimisedFrame,
                (None, _) if instruction.atomic => Event::OptimisedExchange,
                (None, _) => Event::OptimisedStore,
            };
            let is_whole = u64::from(access.size) >= WORD;
            if !is_whole {
                // If there is to be a fault, it must be at the program's own address.
                code.load(Place::Memory(Pointer::Access(number), 0), 1);
            }
            for offset in (0..i32::from(access.size / 8).max(1)).map(|word| 8 * word) {
                let (word, offset) = match is_whole {
                    true => (Pointer::Access(number), offset),
                    false => {
                        let address = code.address(Pointer::Access(number), 0);
                        (Pointer::Value(code.binary(And, address, !(WORD - 1))), 0)
                    }
                };
                let old = code.load(Place::Memory(word, offset), 8);
                self.when_in_heap(code, old.into(), |code| {
                    let undefined = code.load(Place::Shadow(word, offset), 8);
                    code.when(Test::Compare(Comparison::Equal, undefined.into(), Value::ZERO), |code| {
                        let (address, old) = (code.address(word, offset), old.into());
                        self.call(code, event, address, old);
                    });
                });
            }
        }
    }
}
