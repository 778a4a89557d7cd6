//! Chooses the blocks of a trace, from what their first translations have counted.
//!
//! A trace starts at a block that has become hot and takes the likelier way at each branch, until it meets itself,
//! another trace or code that seldom runs. It runs through a short function and back to its caller. A block that other
//! code leads to as well becomes an *entry*, so that little is translated twice over.

use super::index::{Index, Number};
use super::reader::{Instrumented, Reader};
use super::store::Tier;
use crate::process::Process;
use std::sync::atomic::Ordering::Relaxed;
use vakt_host::block::Limits;
use vakt_host::returns;
use vakt_ir::{Anchor, Control, Instruction, Op, SideExit, Turn, Version};

/// The tool's operations, counting one to begin and one to run each instruction.
const LONGEST_TRACE: usize = 2000;
/// A block must have run this share of the times that make one hot.
const WARM_SHARE: u32 = 16;
/// A function is inlined if one way through it has no more instructions than this, and takes this share of its calls.
const LONGEST_INLINED: usize = 48;
const LEAST_INLINED_SHARE: f32 = 0.6;
const DEEPEST_INLINING: usize = 3;
/// A branch is a side exit if it stays in the trace so many times as often as it leaves.
const SIDE_EXIT_ODDS: u32 = 8;

#[derive(Default)]
pub struct TracedBlock {
    pub number: Number,
    pub read: Instrumented,
    pub turn: Option<Turn>,
    pub side_exits: Vec<SideExit>,
    pub is_entry: bool,
    is_inlined: bool,
    /// How many of its instructions the trace runs.
    length: usize,
}

/// How the usual way leaves a block.
#[derive(Clone, Copy)]
struct Edge {
    pc: u64,
    version: Version,
    runs: u32,
    /// Of the times that the block ran.
    share: f32,
    /// The instruction that it leaves by.
    by: Control,
    next_pc: u64,
}

/// A function that is being followed from its call.
#[derive(Clone, Copy)]
struct Callee {
    return_address: u64,
    first_leg: usize,
}

pub struct Tracer<'a> {
    pub process: &'a Process,
    pub index: &'a mut Index,
    pub reader: &'a mut Reader,
    /// The first `used` are the trace so far. The others are buffers.
    pub legs: &'a mut Vec<TracedBlock>,
    pub used: usize,
    pub calls_keep_flags: bool,
    pub exact_flags: bool,
}

impl Tracer<'_> {
    /// Fills `legs` with the trace that starts at this block. It is empty if the block can no longer be read.
    pub fn follow(&mut self, head: Number) {
        let mut next = self.add(head, true, None);
        while let Some(mut edge) = next {
            if let Some(back) = self.try_inlining(edge) {
                edge = back;
            }
            let Some(number) = self.admit(edge) else { break };
            let is_entry = !self.is_stub(number) && self.runs(number) > edge.runs + edge.runs / 8;
            next = self.add(number, is_entry, None);
        }
        self.finish();
    }

    fn hot_after(&self) -> u32 {
        self.process.options.hot_after as u32
    }

    fn is_warm(&self, runs: u32) -> bool {
        runs > self.hot_after() / WARM_SHARE
    }

    /// How often the block has run, as far as its first translation has seen.
    fn runs(&self, number: Number) -> u32 {
        let block = &self.index[number];
        let left = self.index.store.counter(block.countdown, 0).load(Relaxed);
        block.earlier_runs.saturating_add(self.hot_after().wrapping_sub(left))
    }

    /// The block at a place, if it counts.
    fn counted(&self, pc: u64, version: Version) -> Option<Number> {
        self.index.find(pc, version).filter(|&number| self.index[number].countdown != 0)
    }

    /// Whether the block is no more than a jump through a pointer, or a stand-in. Each trace gets its own copy.
    fn is_stub(&self, number: Number) -> bool {
        self.index[number].is_stub
    }

    fn size(&self) -> usize {
        self.legs[..self.used].iter().map(|leg| leg.read.code.ops().len()).sum()
    }

    fn own_leg(&self, number: Number) -> Option<usize> {
        self.legs[..self.used].iter().position(|leg| leg.number == number && !leg.is_inlined)
    }

    /// The block with which the trace can go on.
    fn admit(&self, edge: Edge) -> Option<Number> {
        let number = self.counted(edge.pc, edge.version).filter(|_| self.size() < LONGEST_TRACE)?;
        let is_new = self.index[number].tier == Tier::First && self.own_leg(number).is_none();
        ((is_new || self.is_stub(number)) && self.is_warm(edge.runs) && self.runs(number) > 0).then_some(number)
    }

    /// The same within a function that is being inlined, which must have no loop.
    fn admit_inlined(&self, edge: Edge, callee: Callee) -> Option<Number> {
        let number = self.counted(edge.pc, edge.version).filter(|_| self.size() < LONGEST_TRACE)?;
        let is_loop = self.legs[callee.first_leg..self.used].iter().any(|leg| leg.number == number);
        (!is_loop && self.runs(number) > 0).then_some(number)
    }

    /// If the edge is a call of a short function, adds that and gives the edge of its return.
    fn try_inlining(&mut self, call: Edge) -> Option<Edge> {
        let number = self.counted(call.pc, call.version).filter(|_| matches!(call.by, Control::Call(_)))?;
        if self.index[number].is_never_inlined || !self.is_warm(call.runs) {
            return None;
        }
        let before = self.used;
        let back = self.inline(call, &mut { LONGEST_INLINED }, 1);
        if back.is_none() {
            self.used = before;
            self.index[number].is_never_inlined = self.size() < LONGEST_TRACE / 2;
        }
        back
    }

    /// `budget` is in instructions.
    fn inline(&mut self, call: Edge, budget: &mut usize, depth: usize) -> Option<Edge> {
        let callee = Callee { return_address: call.next_pc, first_leg: self.used };
        let (mut edge, mut share) = (call, 1.0);
        loop {
            edge = self.add(self.admit_inlined(edge, callee)?, false, Some(callee))?;
            *budget = budget.checked_sub(self.legs[self.used - 1].length)?;
            share *= edge.share;
            if matches!(edge.by, Control::Call(_)) {
                edge = self.inline(edge, budget, (depth < DEEPEST_INLINING).then_some(depth + 1)?)?;
                share *= edge.share;
                edge.by = Control::Next;
            }
            if share < LEAST_INLINED_SHARE {
                return None;
            }
            if edge.by == Control::Return {
                return Some(Edge { runs: (call.runs as f32 * share) as u32, share, ..edge });
            }
        }
    }

    /// Adds a block as far as its usual way goes, and says where that leads.
    fn add(&mut self, number: Number, is_entry: bool, callee: Option<Callee>) -> Option<Edge> {
        if self.legs.len() == self.used {
            self.legs.push(TracedBlock::default());
        }
        let (leg, block) = (&mut self.legs[self.used], &self.index[number]);
        let limits = |branches| Limits { branches, flags: true, calls_keep_flags: self.calls_keep_flags };
        leg.read.code.is_hot = true;
        self.reader.read(self.process, (block.pc, block.version), limits, &mut leg.read).ok()?;
        // The counters are those of the block as it was.
        if leg.read.block.bytes.len() != usize::from(block.length) || leg.read.is_volatile {
            return None;
        }
        (leg.number, leg.turn, leg.is_entry, leg.is_inlined) = (number, None, is_entry, callee.is_some());
        self.used += 1;
        let mut side_exits = Vec::new();
        let (end, edge) = self.usual_way(callee, &mut side_exits);
        let leg = &mut self.legs[self.used - 1];
        side_exits.retain(|exit| leg.read.block.has_side_exit_at(exit.index));
        leg.side_exits = side_exits;
        leg.read.code.ops_mut().truncate(end);
        leg.length = leg.read.code.ops().iter().filter(|&&op| op == Op::Execute).count();
        edge
    }

    /// How many of the last leg's operations are on its usual way, and where that goes. Sets the leg's turn.
    fn usual_way(&mut self, callee: Option<Callee>, side_exits: &mut Vec<SideExit>) -> (usize, Option<Edge>) {
        let leg = &self.legs[self.used - 1];
        let (ops, instructions) = (leg.read.code.ops(), &leg.read.block.instructions);
        let (all_runs, countdown) = (self.runs(leg.number).max(1), self.index[leg.number].countdown);
        let (mut index, mut depth, mut version, mut runs, mut branches) = (0, 0, Version::default(), all_runs, 0);
        let mut falls_through = None;
        for (position, &op) in ops.iter().enumerate() {
            match op {
                Op::Begin(begun) => (index, falls_through) = (begun.into(), None),
                Op::If(_) => depth += 1,
                Op::End => depth -= 1,
                Op::Successor(successor) => version = successor,
                Op::Exit(_) | Op::Yield if depth == 0 => return (ops.len(), None),
                _ => {}
            }
            if op != Op::Execute {
                continue;
            }
            let (by, next_pc) = (instructions[index].control, instructions[index].next_pc());
            let edge = |pc, runs| Edge { pc, version, runs, share: runs as f32 / all_runs as f32, by, next_pc };
            // What the tool adds after a branch belongs to the way on, so the leg cannot end before it.
            let can_end = matches!(ops.get(position + 1), None | Some(Op::Begin(_)));
            let turned = match by {
                Control::Next => None,
                Control::Branch(target) => {
                    branches += 1;
                    let on = match index + 1 < instructions.len() {
                        true => self.index.store.counter(countdown, branches).load(Relaxed),
                        false => self.counted(next_pc, version).map_or(0, |next| self.runs(next)),
                    };
                    let (on, taken) = (on.min(runs), edge(target, runs.saturating_sub(on)));
                    runs = on;
                    let admitted = callee.map_or_else(|| self.admit(taken), |it| self.admit_inlined(taken, it));
                    let turns = can_end && taken.runs > on && leg.read.block.can_turn_at(index, self.exact_flags);
                    if !(turns && admitted.is_some()) && can_end && callee.is_none() && !self.is_warm(on) {
                        return (position + 1, None);
                    }
                    let (stays, leaves) = if turns && admitted.is_some() { (taken.runs, on) } else { (on, taken.runs) };
                    side_exits
                        .extend((leaves < stays / SIDE_EXIT_ODDS).then_some(SideExit { index, correction: None }));
                    (turns && admitted.is_some()).then_some((taken, false))
                }
                _ => match self.target_of(index, runs, version, callee) {
                    Some((target, is_certain)) => {
                        side_exits.push(SideExit { index, correction: None });
                        Some((edge(target, runs), is_certain))
                    }
                    None => return (ops.len(), None),
                },
            };
            if let Some((edge, is_certain)) = turned {
                self.legs[self.used - 1].turn = Some(Turn { index, target: edge.pc, is_certain });
                return (position + 1, Some(edge));
            }
            falls_through = Some(Edge { by: Control::Next, ..edge(next_pc, runs) });
        }
        (ops.len(), falls_through.map(|edge| Edge { version, ..edge }))
    }

    /// Where the jump, call or return that ends the last leg usually goes, and whether it is a return that must.
    fn target_of(&self, index: usize, runs: u32, version: Version, callee: Option<Callee>) -> Option<(u64, bool)> {
        let leg = &self.legs[self.used - 1];
        let instruction = &leg.read.block.instructions[index];
        let back = callee.filter(|_| instruction.control == Control::Return);
        if let Some(callee) = back.filter(|&callee| self.must_return(callee, index)) {
            return Some((callee.return_address, true));
        }
        if !leg.read.block.can_turn_at(index, self.exact_flags) {
            return None;
        }
        let target = match (instruction.control, back) {
            (_, Some(callee)) => callee.return_address,
            (Control::Jump(Some(target)) | Control::Call(Some(target)), _) => target,
            // The latest caller of a stand-in says nothing about this copy of it.
            _ if leg.read.is_stand_in => return None,
            _ => {
                let half = |word| self.index.store.counter(self.index[leg.number].countdown, word).load(Relaxed);
                let latest = u64::from(half(-1)) << 32 | u64::from(half(-2));
                let arrivals = self.runs(self.counted(latest, version)?);
                (arrivals > runs / 2 || has_fixed_pointer(instruction)).then_some(latest)?
            }
        };
        Some((target, false))
    }

    /// For the return at `index` in the last leg.
    fn must_return(&self, callee: Callee, index: usize) -> bool {
        let legs = &self.legs[callee.first_leg..self.used];
        let length = |at: usize| if at + 1 == legs.len() { index } else { legs[at].length };
        // A tool's call can change anything.
        !legs.iter().flat_map(|leg| leg.read.code.ops()).any(|op| matches!(op, Op::Call { .. }))
            && returns::is_certain((0..legs.len()).flat_map(|at| &legs[at].read.block.instructions[..length(at)]))
    }

    /// Makes an entry of each leg that the trace branches back to, and gives the others a new countdown: from now on
    /// their first translations see only what comes another way.
    fn finish(&mut self) {
        for from in 0..self.used {
            for index in 0..self.legs[from].length {
                let (Control::Branch(target) | Control::Jump(Some(target))) =
                    self.legs[from].read.block.instructions[index].control
                else {
                    continue;
                };
                let number = self.index.find(target, self.legs[from].read.version);
                let leg = number.filter(|&number| !self.is_stub(number)).and_then(|number| self.own_leg(number));
                leg.into_iter().filter(|&to| to <= from).for_each(|to| self.legs[to].is_entry = true);
            }
        }
        for at in 0..self.used {
            let number = self.legs[at].number;
            if !self.legs[at].is_entry && self.index[number].tier == Tier::First {
                self.index[number].earlier_runs = self.runs(number);
                self.index.store.counter(self.index[number].countdown, 0).store(self.hot_after(), Relaxed);
            }
        }
    }
}

fn has_fixed_pointer(instruction: &Instruction) -> bool {
    instruction.accesses().first().is_some_and(|access| matches!(access.anchor, Anchor::Fixed(_)))
}

/// Whether these instructions do nothing but jump through a pointer at a fixed address, as a linkage stub does.
pub fn is_stub(instructions: &[Instruction]) -> bool {
    matches!(instructions, [.., last] if last.control == Control::Jump(None) && has_fixed_pointer(last))
        && instructions.len() <= 2
}
