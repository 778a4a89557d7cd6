//! An unoptimised function's instructions with their lines, and the shapes in which compilers write its closing code.

use crate::WORD;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use vakt_engine::{MACHINE, Process};
use vakt_ir::flow::{Flow, Node, Operation};
use vakt_ir::idiom::FrameIdioms;
use vakt_ir::{Access, AccessKind, Anchor, Cells, Control, Instruction, StackChange};
use vakt_symbols::{FunctionFrame, Language, Local, Module};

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

fn sets_constant(it: &Instruction) -> bool {
    it.reads.is_empty() && it.accesses().is_empty() && it.control == Control::Next
}

/// The constant that the instruction adds to the frame pointer, if it does no more.
fn address_taken(it: &Instruction, flow: &Flow) -> Option<i64> {
    let mut inputs = flow.nodes().iter().filter(|node| matches!(node.operation, Operation::Get(_))).peekable();
    let is_frame_pointer = |node: &Node| node.operation == Operation::Get(MACHINE.frame_pointer);
    (it.accesses().is_empty() && inputs.peek().is_some() && inputs.all(is_frame_pointer)).then_some(())?;
    flow.nodes()
        .iter()
        .find_map(|node| if let Operation::Constant(it) = node.operation { Some(it as i64) } else { None })
}

/// The index of the first instruction that takes the frame down. `code` ends just before a return.
fn start_of_epilogue(code: &[Instruction], idioms: &FrameIdioms) -> usize {
    let raises = |it: &Instruction| matches!(it.stack, StackChange::By(1..) | StackChange::ToFrame(_));
    let restores = |it: &Instruction| !(it.writes & MACHINE.cell_of(MACHINE.frame_pointer)).is_empty();
    // In a restated frame, registers are restored and sizes are loaded in between.
    let is_between = |it: &Instruction| {
        let only_reads = it.accesses().iter().all(|access| access.kind == AccessKind::Read);
        idioms.base.is_some() && only_reads && !matches!(it.stack, StackChange::By(..0))
    };
    let run = code.iter().rev().take_while(|it| it.control == Control::Next && (raises(it) || is_between(it))).count();
    let is_step = |it: &Instruction| raises(it) || restores(it) || it.stack == StackChange::Adjusted;
    (code.len() - run..code.len()).find(|&at| is_step(&code[at])).unwrap_or(code.len())
}

/// A function's instructions, each with its line or 0.
pub(super) struct Listing {
    pub instructions: Vec<Instruction>,
    /// Some calls are inlined even without optimisation. Their code has the line of the call here.
    pub lines: Vec<u32>,
    /// Here it has the lines of its own source.
    written_at: Vec<u32>,
    is_inlined: Vec<bool>,
    /// The indexes of the instructions that begin an epilogue.
    pub epilogues: Vec<usize>,
    pub idioms: FrameIdioms,
    /// Of all its variables, from the frame pointer.
    variables: Vec<Range<i64>>,
    /// The instructions that only add a constant to the frame pointer, and that constant.
    addresses_taken: FxHashMap<u64, i64>,
}

impl Listing {
    pub fn new(process: &Process, module: &Module, code: Range<u64>, plain: &FunctionFrame) -> Self {
        let (bytes, mut described) = (module.file_bytes_at(code.start).unwrap_or_default(), Vec::new());
        process.describe_code(code, &mut |it, flow| described.push((*it, flow.clone())));
        let idioms = vakt_host::idioms::of_frame(&mut described, bytes);
        let addresses_taken =
            described.iter().filter_map(|(it, flow)| Some((it.pc, address_taken(it, flow)?))).collect();
        let instructions = Vec::from_iter(described.into_iter().map(|it| it.0));
        let addresses = Vec::from_iter(instructions.iter().map(|it| it.pc));
        let lines = module.source_lines(&addresses).into_iter().map(|it| it.map_or(0, |it| it.1));
        let mut written_at = Vec::from_iter(lines);
        // Where a constant takes an instruction of its own, Clang gives that no line, or the one before.
        for at in (1..instructions.len()).rev().filter(|_| idioms.base.is_some()) {
            if plain.is_clang && sets_constant(&instructions[at - 1]) {
                written_at[at - 1] = written_at[at];
            }
        }
        let inlined_calls = module.lines_of_inlined_calls(&addresses);
        let returns = (0..instructions.len()).filter(|&at| instructions[at].control == Control::Return);
        let epilogues = returns.map(|at| start_of_epilogue(&instructions[..at], &idioms)).collect();
        Self {
            lines: inlined_calls.iter().zip(&written_at).map(|(call, &line)| call.unwrap_or(line)).collect(),
            written_at,
            is_inlined: inlined_calls.iter().map(Option::is_some).collect(),
            instructions,
            epilogues,
            idioms,
            addresses_taken,
            variables: plain.locals.iter().map(|local| local.offset..local.offset + local.size as i64).collect(),
        }
    }

    fn indexes(&self, scope: &[Range<u64>]) -> impl Iterator<Item = usize> {
        let index = |pc: u64| self.instructions.partition_point(|it| it.pc < pc);
        scope.iter().flat_map(move |code| index(code.start)..index(code.end))
    }

    /// Each with the line at which it is written.
    pub fn within(&self, scope: &[Range<u64>]) -> impl Iterator<Item = (&Instruction, u32)> {
        self.indexes(scope).map(|at| (&self.instructions[at], self.written_at[at]))
    }

    /// Takes in the constants that Clang sets in the midst of a block, and counts as part of none.
    pub fn without_gaps(&self, scope: &[Range<u64>]) -> Vec<Range<u64>> {
        let mut scope = scope.to_vec();
        scope.dedup_by(|next, last| {
            let gap = last.end..next.start;
            let is_joined =
                gap.start <= gap.end && self.within(std::slice::from_ref(&gap)).all(|(it, _)| sets_constant(it));
            last.end = if is_joined { next.end } else { last.end };
            is_joined
        });
        scope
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

    fn is_of_inlined_function(&self, local: &Local) -> bool {
        !local.scope.is_empty() && self.indexes(&local.scope).all(|at| self.is_inlined[at])
    }

    /// The last instruction of the inlined call whose variable this is.
    pub fn end_of_inlined_call(&self, local: &Local) -> Option<u64> {
        self.within(&local.scope).last().filter(|_| self.is_of_inlined_function(local)).map(|(it, _)| it.pc)
    }

    /// The lines of the destructors of the function's own objects. Those of an inlined function's objects get line 0.
    pub fn find_destructors(&mut self, module: &Module, locals: &[Local], closing: &FxHashSet<u32>) -> Vec<u32> {
        let (inlined, own): (Vec<_>, Vec<_>) = locals.iter().partition(|it| self.is_of_inlined_function(it));
        let is_object = |it: &&&Local| it.ty.language == Language::Cpp && it.ty.record().is_some();
        // An inlined destructor stores what it likes, and its caller sets its `this`.
        let sets_inlined = |it: &Instruction| {
            it.accesses().iter().any(|access| inlined.iter().any(|it| access.anchor == Anchor::Frame(it.offset as i32)))
        };
        let assigns = |at: usize| self.assigns(&self.instructions[at]);
        let own_assigns = |at: usize| !self.is_inlined[at] && assigns(at) && !sets_inlined(&self.instructions[at]);
        let of_own = |it: &&Local| self.line_of_destructor(module, it, &self.lines, closing, own_assigns);
        let of_inlined = |it: &&Local| self.line_of_destructor(module, it, &self.written_at, closing, assigns);
        let own = own.iter().filter(is_object).filter_map(of_own).collect();
        let inlined = Vec::from_iter(inlined.iter().filter(is_object).filter_map(of_inlined));
        for at in (0..self.lines.len()).filter(|&at| self.is_inlined[at] && inlined.contains(&self.written_at[at])) {
            self.lines[at] = 0;
        }
        own
    }

    /// The line at the end of an object's block that only calls something with the object's address. One compiler counts
    /// it as part of the block, and another as what follows.
    fn line_of_destructor(
        &self,
        module: &Module,
        object: &Local,
        lines: &[u32],
        closing: &FxHashSet<u32>,
        assigns: impl Fn(usize) -> bool,
    ) -> Option<u32> {
        let all = || 0..lines.len();
        let following = all().filter(|&at| object.scope.iter().any(|code| code.end == self.instructions[at].pc));
        let last = self.indexes(&object.scope).map(|at| lines[at]).filter(|line| !closing.contains(line)).max()?;
        let is_destructor = |&line: &u32| {
            let on_it = || all().filter(move |&at| lines[at] == line);
            let takes_address = |at: usize| self.addresses_taken.get(&self.instructions[at].pc) == Some(&object.offset);
            let has_call = on_it().any(|at| calls(&self.instructions[at]));
            // One that is inlined may have no use for the address.
            let inlined = || on_it().filter(|&at| line != self.written_at[at]);
            let is_in_destructor = |at: usize| {
                let frames = module.symbolize(self.instructions[at].pc);
                let called = frames.iter().rfind(|frame| frame.inlined);
                called.and_then(|frame| frame.function.as_ref()).is_some_and(|name| name.contains('~'))
            };
            let is_inlined_destructor = || {
                let has_own_call = on_it().any(|at| line == self.written_at[at] && calls(&self.instructions[at]));
                !has_own_call && inlined().next().is_some_and(is_in_destructor)
            };
            !on_it().any(&assigns) && (has_call && on_it().any(takes_address) || is_inlined_destructor())
        };
        let later = following.flat_map(|first| lines[first..].iter().copied().find(|&line| line != 0));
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
        let stores_constant = |pair: &&[Instruction]| {
            // A processor that has no store of a constant sets a register first.
            let is_set_first = self.idioms.base.is_some() && sets_constant(&pair[0]);
            (pair[1].reads & !frame_pointer & !if is_set_first { pair[0].writes } else { Cells::NONE }).is_empty()
        };
        let of_constants = self.instructions.windows(2).filter(stores_constant).map(|pair| &pair[1]);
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
        for at in 1..self.instructions.len() {
            let end = at + self.instructions[at..].iter().take_while(|it| sets_constant(it)).count();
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
