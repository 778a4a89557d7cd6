//! An unoptimised function's instructions with their lines, and the shapes in which compilers write its closing code.

use crate::WORD;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use vakt_engine::{MACHINE, Process};
use vakt_ir::flow::{Node, Operation};
use vakt_ir::{Access, AccessKind, Anchor, Control, Instruction, StackChange};
use vakt_symbols::{FunctionFrame, Local, Module};

fn calls(it: &Instruction) -> bool {
    matches!(it.control, Control::Call(_))
}

pub(super) fn does_nothing(it: &Instruction) -> bool {
    let touches_nothing = (it.reads | it.writes).is_empty() && it.accesses().is_empty();
    touches_nothing && it.control == Control::Next && it.stack == StackChange::None
}

pub(super) fn successors(it: &Instruction) -> impl Iterator<Item = u64> {
    let (target, goes_on) = match it.control {
        Control::Jump(target) => (target, false),
        Control::Branch(target) => (Some(target), true),
        Control::Return => (None, false),
        _ => (None, true),
    };
    target.into_iter().chain(goes_on.then(|| it.next_pc()))
}

/// A function's instructions, each with its line or 0.
pub(super) struct Listing {
    pub instructions: Vec<Instruction>,
    pub lines: Vec<u32>,
    /// The indexes of the instructions that begin an epilogue.
    pub epilogues: Vec<usize>,
    /// Of all its variables, from the frame pointer.
    variables: Vec<Range<i64>>,
    /// The instructions that only add a constant to the frame pointer, and that constant.
    addresses_taken: FxHashMap<u64, i64>,
}

impl Listing {
    pub fn new(process: &Process, module: &Module, code: Range<u64>, plain: &FunctionFrame) -> Self {
        let (mut instructions, mut addresses_taken) = (Vec::new(), FxHashMap::default());
        process.describe_code(code, &mut |it, flow| {
            instructions.push(*it);
            if it.accesses().is_empty() && it.reads == MACHINE.cell_of(MACHINE.frame_pointer) {
                let constant =
                    |node: &Node| if let Operation::Constant(it) = node.operation { Some(it as i64) } else { None };
                addresses_taken.extend(flow.nodes().iter().find_map(constant).map(|offset| (it.pc, offset)));
            }
        });
        let lines = module.source_lines(&Vec::from_iter(instructions.iter().map(|it| it.pc)));
        let releases = |it: &&Instruction| {
            it.control == Control::Next && matches!(it.stack, StackChange::By(1..) | StackChange::ToFrame(_))
        };
        let returns = (0..instructions.len()).filter(|&at| instructions[at].control == Control::Return);
        let epilogues = returns.map(|at| at - instructions[..at].iter().rev().take_while(releases).count()).collect();
        Self {
            lines: lines.into_iter().map(|line| line.map_or(0, |(_, line)| line)).collect(),
            instructions,
            epilogues,
            addresses_taken,
            variables: plain.locals.iter().map(|local| local.offset..local.offset + local.size as i64).collect(),
        }
    }

    pub fn within<'a>(&'a self, scope: &'a [Range<u64>]) -> impl Iterator<Item = (&'a Instruction, u32)> + Clone {
        let index = |pc: u64| self.instructions.partition_point(|it| it.pc < pc);
        let indexes = scope.iter().flat_map(move |code| index(code.start)..index(code.end));
        indexes.map(|at| (&self.instructions[at], self.lines[at]))
    }

    /// The instructions that a jump or a branch leads to, either way.
    pub fn targets(&self) -> FxHashSet<u64> {
        let jumps = self.instructions.iter().filter(|it| matches!(it.control, Control::Jump(_) | Control::Branch(_)));
        jumps.flat_map(successors).collect()
    }

    /// The stores to each word of the frame that is only ever stored whole, is in one variable alone, and does not have
    /// its address taken. By its offset.
    pub fn stores_to_private_words(&self) -> FxHashMap<i64, Vec<&Instruction>> {
        const SIZE: i64 = WORD as i64;
        let mut stores = FxHashMap::<_, Vec<_>>::default();
        // The constant may be added to the frame pointer or taken from it.
        let mut spoilt: FxHashSet<_> =
            self.addresses_taken.values().flat_map(|&offset| [offset, offset.wrapping_neg()]).collect();
        for it in &self.instructions {
            for access in it.accesses().iter().filter(|access| access.kind != AccessKind::Read) {
                let Anchor::Frame(offset) = access.anchor else { continue };
                match (i64::from(offset), i64::from(access.size)) {
                    (offset, SIZE) if offset % SIZE == 0 => stores.entry(offset).or_default().push(it),
                    (offset, size) => spoilt.extend(offset..offset + size),
                }
            }
        }
        stores.retain(|&offset, _| {
            let sharers = self.variables.iter().filter(|it| it.start < offset + SIZE && offset < it.end);
            sharers.count() == 1 && !(offset..offset + SIZE).any(|byte| spoilt.contains(&byte))
        });
        stores
    }

    /// The line at the end of an object's block that only calls something with the object's address. One compiler counts
    /// it as part of the block, and another as what follows.
    pub fn line_of_destructor(&self, object: &Local, closing: &FxHashSet<u32>) -> Option<u32> {
        let all = || self.instructions.iter().zip(self.lines.iter().copied());
        let following = all().filter(|(it, _)| object.scope.iter().any(|code| code.end == it.pc));
        let last = self.within(&object.scope).map(|(_, line)| line).filter(|line| !closing.contains(line)).max()?;
        let is_destructor = |&line: &u32| {
            let on_it = || all().filter(move |&(_, other)| other == line).map(|(it, _)| it);
            let takes_address = |it: &Instruction| self.addresses_taken.get(&it.pc) == Some(&object.offset);
            on_it().any(takes_address) && on_it().any(calls) && !on_it().any(|it| self.assigns(it))
        };
        let later = following.flat_map(|(first, _)| {
            all().skip_while(|(it, _)| it.pc < first.pc).map(|(_, line)| line).find(|&line| line != 0)
        });
        later.chain([last]).filter(|&line| line >= last && !closing.contains(&line)).find(is_destructor)
    }

    /// Lines that read a slot of the compiler's own which is set to constants. Clang notes there which way a statement
    /// is leaving a block, and looks again after the block's destructors.
    pub fn lines_that_resume_exits(&self) -> impl Iterator<Item = u32> {
        let own_slot = |it: &Instruction, kind: AccessKind| match it.accesses() {
            [access @ Access { anchor: Anchor::Frame(offset), size: 4, .. }] if access.kind == kind => {
                Some(*offset).filter(|&offset| !self.is_named(offset))
            }
            _ => None,
        };
        let frame_pointer = MACHINE.cell_of(MACHINE.frame_pointer);
        let of_constants = self.instructions.iter().filter(|it| (it.reads & !frame_pointer).is_empty());
        let slots: FxHashSet<_> = of_constants.filter_map(|it| own_slot(it, AccessKind::Write)).collect();
        let reads = move |it: &Instruction| own_slot(it, AccessKind::Read).is_some_and(|slot| slots.contains(&slot));
        self.instructions.iter().zip(&self.lines).filter(move |(it, _)| reads(it)).map(|(_, &line)| line)
    }

    /// GCC passes an exit on from one block's destructors to the next through a stub, which has no line of its own and
    /// so seems to be part of whatever stands before it. It gets line 0.
    pub fn clear_lines_of_stubs(&mut self, closing: &FxHashSet<u32>) {
        let from_closing = self.instructions.iter().zip(&self.lines).filter(|(_, line)| closing.contains(line));
        let targets: FxHashSet<_> = from_closing.flat_map(|(it, _)| successors(it)).collect();
        let jumps = |it: &Instruction| matches!(it.control, Control::Jump(Some(_)));
        let sets_constant =
            |it: &&Instruction| it.reads.is_empty() && it.accesses().is_empty() && it.control == Control::Next;
        for at in 1..self.instructions.len() {
            let end = at + self.instructions[at..].iter().take_while(sets_constant).count();
            if targets.contains(&self.instructions[at].pc)
                && jumps(&self.instructions[at - 1])
                && self.instructions.get(end).is_some_and(jumps)
                && self.lines[at..=end].iter().all(|&line| line == self.lines[at - 1])
            {
                self.lines[at..=end].fill(0);
            }
        }
    }

    fn is_named(&self, offset: i32) -> bool {
        self.variables.iter().any(|variable| variable.contains(&offset.into()))
    }

    /// Whether it stores to anything but the compiler's own slots in the frame.
    pub fn assigns(&self, it: &Instruction) -> bool {
        let mut stores = it.accesses().iter().filter(|access| access.kind != AccessKind::Read && !calls(it));
        stores.any(|store| !matches!(store.anchor, Anchor::Frame(offset) if !self.is_named(offset)))
    }
}
