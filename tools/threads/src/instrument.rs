//! The code that is added to the program's.

use crate::Detector;
use crate::filter::{EACH_BYTE, SHARED_READS, SIZE_SHIFT};
use crate::functions::Function;
use vakt_engine::MACHINE;
use vakt_intercept::{AllocatorFunction, call_stand_in};
use vakt_ir::BinaryOp::{Add, And, Mul, Or, ShiftLeft, ShiftRight, Sub, Xor};
use vakt_ir::{
    Access, AccessKind, Anchor, Block, Code, Comparison, Control, Instruction, Op, Place, Pointer, Shape, StackChange,
    Test, Value, Version,
};
use vakt_options::HistoryLevel;

pub mod slot {
    /// A return with the stack pointer here or higher leaves a function that is being watched.
    pub const WATCHED_SP: u16 = 0;
    /// The sum of the squares of the return addresses on the stack, which tells one chain of calls from another.
    pub const CALLS: u16 = 8;
    pub const SALT: u16 = 16;
    pub const TABLE: u16 = 24;

    /// This many copies of the tag for bytes that the thread has written.
    pub fn tag(size: u16) -> u16 {
        32 + 8 * size.trailing_zeros() as u16
    }
}

pub mod helper {
    use vakt_ir::HelperId;

    pub const ACCESS: HelperId = HelperId(0);
    /// For an instruction whose bytes must be worked out.
    pub const PIECES: HelperId = HelperId(1);
    pub const ENTER: HelperId = HelperId(2);
    pub const LEAVE: HelperId = HelperId(3);
    pub const ALLOCATOR: HelperId = HelperId(4);
}

/// What translation knows of an access. It fits the argument of a helper.
#[derive(Clone, Copy)]
pub struct Manner(pub u64);

impl Manner {
    pub const READS: u64 = 1;
    pub const WRITES: u64 = 2;
    pub const LOCKED: u64 = 4;
    /// A compiler might use this instruction for an atomic load or store.
    pub const MOVE: u64 = 8;
    /// The address is relative to the function's own frame.
    pub const LOCAL: u64 = 16;
    /// It ends an update, in code so optimised that `index.store(index.load() + 1)` looks the same as `index++`.
    pub const MAY_PUBLISH: u64 = 32;

    pub fn of(kind: AccessKind) -> Self {
        Self([Self::READS, Self::WRITES, Self::READS | Self::WRITES][kind as usize])
    }

    pub fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }
}

pub fn stand_in(detector: &Detector, pc: u64, version: Version) -> Option<AllocatorFunction> {
    detector.heap.functions.at(pc).filter(|_| version == Version::default())
}

pub fn block(detector: &Detector, block: &Block, code: &mut Code) {
    let (pc, is_threaded) = (block.instructions[0].pc, detector.is_threaded());
    let replaced = stand_in(detector, pc, block.version);
    let checks = is_threaded && replaced.is_none() && !detector.functions.is_system(pc);
    let follows_calls = is_threaded && detector.process.options.history_level == HistoryLevel::Full;
    let module = checks.then(|| detector.process.modules.find(pc)).flatten();
    let is_constant = |address| {
        let module = module.as_ref().filter(|module| module.range().contains(&address));
        module.is_some_and(|module| module.writable_ranges().all(|data| !data.contains(&address)))
    };
    for (index, instruction) in block.instructions.iter().enumerate() {
        code.begin(index);
        if let Some(function) = replaced {
            call_stand_in(
                code,
                helper::ALLOCATOR,
                function.0.into(),
                detector.heap.functions.must_keep_vectors(function),
            );
        } else if let Some(hook) = detector.functions.at(instruction.pc, index == 0, is_threaded) {
            // The function runs afterwards, and those like `sprintf` have arguments in vector registers.
            let may_take_floats = matches!(detector.functions.get(hook).1, Function::Uses(_));
            code.call_as_function(helper::ENTER, [hook.0.into(), Value::ZERO, Value::ZERO], may_take_floats);
        }
        for (number, access) in instruction.accesses().iter().enumerate().filter(|_| checks) {
            let is_linkage = matches!(instruction.control, Control::Jump(_) | Control::Call(_));
            let is_private = match access.anchor {
                Anchor::Fixed(address) => is_linkage || is_constant(address),
                Anchor::Stack(_) | Anchor::Frame(_) if instruction.stack != StackChange::None => true,
                // A locked operation on the top of the stack is a fence.
                Anchor::Stack(_) if instruction.atomic && is_fence(instruction, access) => true,
                Anchor::Stack(_) | Anchor::StackIndexed => !detector.checks_stacks(),
                _ => false,
            };
            if !is_private {
                check(code, number as u8, access, manner(block.instructions, index, access));
            }
        }
        match instruction.control {
            Control::Call(_) if follows_calls => {
                let square = instruction.next_pc().wrapping_mul(instruction.next_pc());
                code.update(Place::Slot(slot::CALLS), 4, Add, i64::from(square as i32) as u64);
            }
            Control::Return => leave_function(code, follows_calls),
            _ => {}
        }
        code.execute();
    }
}

fn is_fence(instruction: &Instruction, access: &Access) -> bool {
    matches!(access.anchor, Anchor::Stack(-64..=0)) && instruction.reads.is_empty()
}

fn leave_function(code: &mut Code, follows_calls: bool) {
    let sp = code.register(MACHINE.stack_pointer, 8);
    code.when(Test::CompareWith(Comparison::NotBelow, sp, Place::Slot(slot::WATCHED_SP)), |code| {
        code.call(helper::LEAVE, [Value::ZERO; 3]);
    });
    if follows_calls {
        let target = code.load(Place::Memory(Pointer::Access(0), 0), 4);
        let square = code.binary(Mul, target, target);
        let sum = code.load(Place::Slot(slot::CALLS), 4);
        let sum = code.binary(Sub, sum, square);
        code.store(Place::Slot(slot::CALLS), 4, sum);
    }
}

fn manner(instructions: &[Instruction], index: usize, access: &Access) -> Manner {
    let instruction = &instructions[index];
    // A load and a store of one place with no branch between are how a plain variable is updated.
    let is_partner = |other: &Access| {
        (other.anchor, other.address_cells, other.size) == (access.anchor, access.address_cells, access.size)
            && other.kind != access.kind
    };
    let is_straight =
        |other: &&Instruction| other.control == Control::Next && (other.writes & access.address_cells).is_empty();
    let has_partner = |other: &Instruction| other.accesses().iter().any(is_partner);
    let is_update = match access.kind {
        AccessKind::Read => {
            is_straight(&instruction) && instructions[index + 1..].iter().take_while(is_straight).any(has_partner)
        }
        AccessKind::Write => instructions[..index].iter().rev().take_while(is_straight).any(has_partner),
        AccessKind::Modify => true,
    };
    let uses_frame = |other: &Instruction| other.accesses().iter().any(|it| matches!(it.anchor, Anchor::Frame(..0)));
    let flags = [
        (Manner::MAY_PUBLISH, is_update && access.kind != AccessKind::Read && !instructions.iter().any(uses_frame)),
        (Manner::LOCKED, instruction.atomic),
        (Manner::MOVE, !is_update && access.size <= 8 && access.shape == Shape::Plain),
        (Manner::LOCAL, matches!(access.anchor, Anchor::Stack(_) | Anchor::Frame(_))),
    ];
    Manner(flags.into_iter().filter(|flag| flag.1).fold(Manner::of(access.kind).0, |all, flag| all | flag.0))
}

fn check(code: &mut Code, number: u8, access: &Access, manner: Manner) {
    let (pointer, size) = (Pointer::Access(number), access.size);
    if access.shape != Shape::Plain {
        code.call(helper::PIECES, [u64::from(number).into(), Value::ZERO, manner.0.into()]);
        return;
    }
    let record =
        |code: &mut Code, address| _ = code.call(helper::ACCESS, [address, u64::from(size).into(), manner.0.into()]);
    if manner.has(Manner::LOCKED) || !size.is_power_of_two() || size > 64 {
        let address = code.address(pointer, 0);
        return record(code, address);
    }
    let (width, writes) = (size.min(8), manner.has(Manner::WRITES));
    let either_tag = if writes { 0 } else { EACH_BYTE >> (64 - 8 * width) };
    let tags_at = |code: &mut Code, offset: u16| {
        let tags = code.load(Place::Shadow(pointer, offset.into()), width as u8);
        code.binary(Or, tags, either_tag)
    };
    let own = Place::Slot(slot::tag(width));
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
            let logarithm = u64::from(size.trailing_zeros());
            let index = code.binary(ShiftRight, address, logarithm);
            let index = code.binary(And, index, SHARED_READS as u64 - 1);
            let (offset, table) = (code.binary(ShiftLeft, index, 3), code.load(Place::Slot(slot::TABLE), 8));
            let place = Place::Memory(Pointer::Value(code.binary(Add, offset, table)), 0);
            let salt = code.load(Place::Slot(slot::SALT), 8);
            let entry = code.binary(Xor, salt, address);
            let entry = code.binary(Xor, entry, logarithm << SIZE_SHIFT);
            code.when(Test::CompareWith(Comparison::Equal, entry, place), |code| code.push(Op::Break));
        }
        record(code, address);
    });
}
