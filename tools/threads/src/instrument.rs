//! The code that is added to the program's.

use crate::filter::{EACH_BYTE, SHARED_READS, SIZE_SHIFT};
use crate::functions::{Function, Hook};
use crate::library::{SHORT_BUFFER, sized_buffers};
use crate::manner::Manner;
use crate::{ThreadChecker, queue, runs, slots, updates};
use std::sync::atomic::Ordering::Relaxed;
use vakt_engine::MACHINE;
use vakt_intercept::{AllocatorFunction, call_stand_in};
use vakt_ir::BinaryOp::{Add, And, Compare, Mul, Or, ShiftLeft, ShiftRight, Sub, Xor};
use vakt_ir::{
    Access, AccessKind, Anchor, Block, Code, Comparison, Control, Exclusive, Instruction, Op, Place, Pointer, Shape,
    StackChange, Test, Value, Version,
};
use vakt_options::HistoryLevel;

pub fn stand_in(checker: &ThreadChecker, pc: u64, version: Version) -> Option<AllocatorFunction> {
    checker.heap.functions.at(pc).filter(|_| version == Version::default())
}

pub fn block(checker: &ThreadChecker, block: &Block, code: &mut Code) {
    let (pc, is_threaded) = (block.instructions[0].pc, checker.detector.has_threads());
    let replaced = stand_in(checker, pc, block.version);
    let checks = is_threaded && replaced.is_none() && !checker.functions.is_system(pc);
    let follows_calls = is_threaded && checker.process.options.history_level == HistoryLevel::Full;
    let module = checks.then(|| checker.process.modules.find(pc)).flatten();
    let is_constant = |address| {
        let module = module.as_ref().filter(|module| module.range().contains(&address));
        module.is_some_and(|module| module.writable_ranges().all(|data| !data.contains(&address)))
    };
    let updates = if checks { updates::find(block) } else { Vec::new() };
    for (index, instruction) in block.instructions.iter().enumerate() {
        code.begin(index);
        if let Some(function) = replaced {
            call_stand_in(
                code,
                slots::ALLOCATOR,
                function.0.into(),
                checker.heap.functions.must_keep_vectors(function),
            );
        } else if let Some(hook) = checker.functions.at(instruction.pc, index == 0, is_threaded) {
            enter_function(checker, code, instruction.pc, hook);
        }
        for (number, access) in instruction.accesses().iter().enumerate().filter(|_| checks) {
            let is_linkage = matches!(instruction.control, Control::Jump(_) | Control::Call(_));
            let is_private = match access.anchor {
                Anchor::Fixed(address) => is_linkage || is_constant(address),
                Anchor::Stack(_) | Anchor::Frame(_) if instruction.stack != StackChange::None => true,
                // A locked operation on the top of the stack is a fence.
                Anchor::Stack(_) if instruction.atomic && is_fence(instruction, access) => true,
                Anchor::Stack(_) | Anchor::StackIndexed => !checker.checks_stacks(),
                _ => false,
            };
            if !is_private {
                check(code, instruction.pc, number as u8, access, manner(checker, block, index, access, &updates));
            }
        }
        match instruction.control {
            Control::Call(_) if follows_calls => {
                let square = instruction.next_pc().wrapping_mul(instruction.next_pc());
                code.update(Place::Slot(slots::CALLS), 4, Add, i64::from(square as i32) as u64);
            }
            Control::Return => leave_function(code, follows_calls),
            _ => {}
        }
        code.execute();
    }
}

fn enter_function(checker: &ThreadChecker, code: &mut Code, pc: u64, hook: Hook) {
    let function = checker.functions.get(hook).1;
    // The function runs afterwards, and those like `sprintf` have arguments in vector registers.
    let may_take_floats = matches!(function, Function::Uses(_));
    let enter = |code: &mut Code| {
        code.call_as_function(slots::ENTER, [hook.0.into(), Value::ZERO, Value::ZERO], may_take_floats);
    };
    match function {
        Function::Text(operation) if !hook.is_resolver() && checker.functions.is_system(pc) => {
            let Some(buffers) = sized_buffers(operation) else { return enter(code) };
            let untagged = untagged_in_buffers(code, buffers);
            code.when(Test::Compare(Comparison::NotEqual, untagged, Value::ZERO), enter);
        }
        Function::FindErrno => {
            code.when(Test::CompareWith(Comparison::Equal, Value::ZERO, Place::Slot(slots::ERRNO)), enter)
        }
        _ => enter(code),
    }
}

/// 0 only if a call's buffers are short and the filter has all of them. `buffers` says whether each is written.
fn untagged_in_buffers(code: &mut Code, buffers: &[bool]) -> Value {
    /// Keeps a wild pointer's shadow within reach. The function will fault on it, unless its length is 0.
    const ADDRESS_BITS: u64 = (1 << 46) - 1;
    let length = code.register(MACHINE.arguments[2], 8);
    // Two words cover a buffer. They are the same word if it has eight bytes or fewer, and the shift drops the rest.
    let (is_over_a_word, past_a_word) =
        (code.binary(Compare(Comparison::Below), 8, length), code.binary(Sub, length, 8));
    let last_word = code.binary(Mul, past_a_word, is_over_a_word);
    let (own, mut differences) = (code.load(Place::Slot(slots::tag(8)), 8), Value::ZERO);
    for (&argument, &writes) in MACHINE.arguments.iter().zip(buffers) {
        let start = code.register(argument, 8);
        for offset in [Value::ZERO, last_word] {
            let address = code.binary(Add, start, offset);
            let address = code.binary(And, address, ADDRESS_BITS);
            let tags = code.load(Place::Shadow(Pointer::Value(address), 0), 8);
            let tags = code.binary(Or, tags, if writes { 0 } else { EACH_BYTE });
            let difference = code.binary(Xor, tags, own);
            differences = code.binary(Or, differences, difference);
        }
    }
    let spare_bytes = code.binary(Sub, last_word, past_a_word);
    let spare_bits = code.binary(ShiftLeft, spare_bytes, 3);
    let differences = code.binary(ShiftLeft, differences, spare_bits);
    let is_long = code.binary(Compare(Comparison::Below), SHORT_BUFFER, length);
    code.binary(Or, differences, is_long)
}

fn is_fence(instruction: &Instruction, access: &Access) -> bool {
    matches!((access.kind, access.anchor), (AccessKind::Modify, Anchor::Stack(-64..=0))) && instruction.reads.is_empty()
}

fn leave_function(code: &mut Code, follows_calls: bool) {
    let sp = code.register(MACHINE.stack_pointer, 8);
    code.when(Test::CompareWith(Comparison::NotBelow, sp, Place::Slot(slots::WATCHED_SP)), |code| {
        code.call(slots::LEAVE, [Value::ZERO; 3]);
    });
    if follows_calls {
        let target = MACHINE.load_return_address(code);
        let square = code.binary(Mul, target, target);
        let sum = code.load(Place::Slot(slots::CALLS), 4);
        let sum = code.binary(Sub, sum, square);
        code.store(Place::Slot(slots::CALLS), 4, sum);
    }
}

fn manner(checker: &ThreadChecker, block: &Block, index: usize, access: &Access, updates: &[(usize, usize)]) -> Manner {
    let (instructions, reads_only) = (block.instructions, access.kind == AccessKind::Read);
    let update = updates.iter().find(|&&(load, store)| index == if reads_only { load } else { store });
    let store = update.map_or(index, |update| update.1);
    let is_any_fence = |next: &Instruction| next.atomic && next.accesses().iter().all(|it| is_fence(next, it));
    // It succeeds only if nothing has changed since its load, so the two are one update.
    let kind = if instructions[index].exclusive == Exclusive::Store { AccessKind::Modify } else { access.kind };
    let manner = Manner::of(kind)
        .with(Manner::LOCKED, instructions[index].atomic)
        .with(Manner::UPDATE, update.is_some() || kind == AccessKind::Modify)
        .with(Manner::LOCAL, updates::is_local(access))
        .with(Manner::BEFORE_FENCE, instructions.get(store + 1).is_some_and(is_any_fence))
        .with_store_distance(instructions[store].pc - instructions[index].pc);
    let moves = !manner.has(Manner::LOCAL) && !matches!(access.anchor, Anchor::Fixed(_) | Anchor::ThreadLocal(_));
    if moves { manner.with_run_slot(checker.run_makers.fetch_add(1, Relaxed) % slots::RUNS) } else { manner }
}

fn check(code: &mut Code, pc: u64, number: u8, access: &Access, manner: Manner) {
    let (pointer, size) = (Pointer::Access(number), access.size);
    if access.shape != Shape::Plain {
        code.call(slots::PIECES, [u64::from(number).into(), Value::ZERO, manner.0.into()]);
        return;
    }
    let is_filtered = !manner.has(Manner::LOCKED) && size.is_power_of_two() && size <= 64;
    let manner = manner.with(Manner::MAY_QUEUE, code.is_hot && is_filtered);
    let record =
        |code: &mut Code, address| _ = code.call(slots::ACCESS, [address, u64::from(size).into(), manner.0.into()]);
    if !is_filtered {
        let address = code.address(pointer, 0);
        return record(code, address);
    }
    let (width, writes) = (size.min(8), manner.has(Manner::WRITES));
    let either_tag = if writes { 0 } else { EACH_BYTE >> (64 - 8 * width) };
    let tags_at = |code: &mut Code, offset: u16| {
        let tags = code.load(Place::Shadow(pointer, offset.into()), width as u8);
        code.binary(Or, tags, either_tag)
    };
    let own = Place::Slot(slots::tag(width));
    let is_new = if size <= 8 {
        Test::CompareWith(Comparison::NotEqual, tags_at(code, 0), own)
    } else {
        let own = code.load(own, 8);
        let differences = (0..size).step_by(8).fold(Value::ZERO, |differences, offset| {
            let tags = tags_at(code, offset);
            let difference = code.binary(Xor, tags, own);
            code.binary(Or, differences, difference)
        });
        Test::Compare(Comparison::NotEqual, differences, Value::ZERO)
    };
    code.when(is_new, |code| {
        let address = code.address(pointer, 0);
        if !writes && !manner.has(Manner::LOCAL) {
            break_if_shared_read(code, address, size);
        }
        if manner.has(Manner::MAY_RUN | Manner::MAY_QUEUE) {
            let calls = code.load(Place::Slot(slots::CALLS), 4);
            let calls = code.binary(ShiftLeft, calls, 32);
            if manner.has(Manner::MAY_RUN) {
                let key = code.binary(Add, calls, address);
                let key = code.binary(Add, key, runs::instruction_key(pc, writes));
                break_if_in_run(code, key, size, manner.run_slot());
            }
            if manner.has(Manner::MAY_QUEUE) {
                queue::break_if_queued(code, (pc, size.into(), manner), address, calls);
            }
        }
        record(code, address);
    });
}

fn break_if_shared_read(code: &mut Code, address: Value, size: u16) {
    let logarithm = u64::from(size.trailing_zeros());
    let index = code.binary(ShiftRight, address, logarithm);
    let place = code.entry(0, index, SHARED_READS as u32 - 1, 8);
    let salt = code.load(Place::Slot(slots::SALT), 8);
    let entry = code.binary(Xor, salt, address);
    let entry = code.binary(Xor, entry, logarithm << SIZE_SHIFT);
    code.when(Test::CompareWith(Comparison::Equal, entry, place), |code| code.push(Op::Break));
}

fn break_if_in_run(code: &mut Code, key: Value, size: u16, slot: usize) {
    let end = Place::Slot(slots::run_end(slot));
    code.when(Test::CompareWith(Comparison::Equal, key, end), |code| {
        code.update(end, 8, Add, u64::from(size));
        code.push(Op::Break);
    });
}
