//! Places at which translated code hands a thread to the engine: wrapped functions, breakpoints and watched accesses.
//!
//! A trap is a translation of its own, in each version that a branch can arrive at. The instruction itself is then
//! translated in a version [`past`] that, which the tool never sees. Until the first trap is set, translation
//! reads one flag and nothing more.

use crate::lock;
use crate::requests::wrappers::Wrappers;
use crate::tool::{Extent, Tool};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use vakt_ir::{
    AccessKind, BinaryOp, Block, Code, Comparison, Control, Instruction, Op, Place, Pointer, Shape, Test, Version,
};

/// No tool may use these versions, and its successors must lie below the first.
const PAST: Range<u8> = 192..255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watch {
    pub range: Range<u64>,
    /// `Modify` stands for either kind.
    pub kind: AccessKind,
}

impl Watch {
    pub(crate) fn minds(&self, kind: AccessKind) -> bool {
        self.kind == kind || self.kind == AccessKind::Modify || kind == AccessKind::Modify
    }
}

/// What a debugger has asked for.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Points {
    pub breakpoints: BTreeSet<u64>,
    pub watches: Vec<Watch>,
    pub is_stepping: bool,
}

impl Points {
    /// Whether each instruction is a block of its own.
    fn is_fine(&self) -> bool {
        self.is_stepping || !self.watches.is_empty()
    }
}

#[derive(Default)]
pub struct Traps {
    pub in_use: AtomicBool,
    pub wrappers: Mutex<Wrappers>,
    /// Functions whose translations are still to be dropped, which cannot be done while their wrapper is being mapped.
    pub newly_wrapped: Mutex<Vec<u64>>,
    /// The cache is flushed when they change.
    pub points: Mutex<Points>,
    /// How many threads must come to the engine after their present instruction. While any must, all do.
    pub followed: AtomicU64,
}

pub fn tool_version(version: Version) -> Version {
    if is_past(version) { Version(version.0 - PAST.start) } else { version }
}

pub fn past(version: Version) -> Version {
    Version(version.0 + PAST.start)
}

pub fn is_past(version: Version) -> bool {
    PAST.contains(&version.0)
}

fn is_arrived_at(tool: &dyn Tool, version: Version) -> bool {
    version == Version::default() || tool.is_successor(version)
}

/// One instruction, which does not meet its trap again if the tool goes on with it in another version.
fn instrument_past(tool: &dyn Tool, block: &Block, code: &mut Code) {
    let (version, mut plain) = (tool_version(block.version), Code::default());
    tool.instrument(&Block { version, instructions: &block.instructions[..1], flow: block.flow }, &mut plain);
    for &op in plain.ops() {
        code.push(match op {
            Op::Exit(version) if is_arrived_at(tool, version) => Op::Exit(past(version)),
            _ => op,
        });
    }
}

/// Whether the instruction may change memory that its accesses do not name.
pub fn has_hidden_effects(instruction: &Instruction, extent: Extent) -> bool {
    extent == Extent::StandIn || matches!(instruction.control, Control::Syscall | Control::ClientRequest)
}

impl Traps {
    pub fn lock_for_fork(&self) -> impl Sized {
        (lock(&self.points), lock(&self.wrappers), lock(&self.newly_wrapped))
    }

    #[inline]
    pub fn instrument(&self, tool: &dyn Tool, block: &Block, code: &mut Code) {
        if !self.in_use.load(SeqCst) {
            return tool.instrument(block, code);
        }
        if is_past(block.version) {
            return instrument_past(tool, block, code);
        }
        let (points, wrappers) = (lock(&self.points), lock(&self.wrappers));
        let is_trap = |it: &Instruction| points.breakpoints.contains(&it.pc) || wrappers.of(it.pc).is_some();
        let (first, rest) = block.instructions.split_first().expect("no block is empty");
        if !is_arrived_at(tool, block.version) || !is_trap(first) && !points.is_fine() {
            let length = 1 + rest.iter().take_while(|next| !points.is_fine() && !is_trap(next)).count();
            return tool.instrument(&Block { instructions: &block.instructions[..length], ..*block }, code);
        }
        code.begin(0);
        let is_unforeseeable = || {
            has_hidden_effects(first, tool.extent(first.pc, block.version))
                || first.accesses().iter().any(|access| access.shape != Shape::Plain)
        };
        if points.is_stepping || is_trap(first) || is_unforeseeable() {
            return code.push(Op::Yield);
        }
        let followed = Place::Memory(Pointer::Value((self.followed.as_ptr() as u64).into()), 0);
        code.when(Test::Differs { place: followed, size: 8, byte: 0 }, |code| code.push(Op::Yield));
        for (index, access) in first.accesses().iter().enumerate() {
            for Watch { range, .. } in points.watches.iter().filter(|watch| watch.minds(access.kind)) {
                let reach = u64::from(access.size.max(1)) - 1;
                let last_byte = code.address(Pointer::Access(index as u8), reach as i32);
                let offset = code.binary(BinaryOp::Sub, last_byte, range.start);
                let overlaps = Test::Compare(Comparison::Below, offset, (range.end - range.start + reach).into());
                code.when(overlaps, |code| code.push(Op::Yield));
            }
        }
        code.push(Op::Exit(past(block.version)));
    }
}
