//! The code that fills the [lists](super::lists).

use super::caches::FETCH;
use super::filter::Filter;
use super::lists::{ACCESSES, BRANCHES, LISTS, TARGETS, filters};
use super::neighbours::Neighbours;
use super::predictor::Predictor;
use crate::{Event, List, Segment};
use vakt_engine::MACHINE;
use vakt_ir::{AccessKind, Code, Comparison, Instruction, Leg, Op, Place, Pointer, Test, Value};
use vakt_options::Options;

/// Writes a label, for a segment and the index of its probe. It must write the byte that it is given first.
type Label<'a> = dyn Fn(&mut Code, Place, u8, (&Segment, usize)) + 'a;

/// Adds the code that lists a block's probes.
pub struct Lister<'a> {
    filters: [Filter; 2],
    /// The lists in which the block is still to make room.
    unchecked: [bool; 3],
    /// The segment's accesses before the probe with this index have been seen to.
    listed: usize,
    label: &'a Label<'a>,
}

impl<'a> Lister<'a> {
    pub fn new(options: &Options, makes_room: bool, label: &'a Label<'a>) -> Self {
        Self { filters: filters(options), unchecked: [makes_room; 3], listed: 0, label }
    }

    /// Lists the probes of the segment's instruction with this index, and runs it. `instructions` are the segment's.
    pub fn execute(&mut self, code: &mut Code, segment: &Segment, index: usize, instructions: &[Instruction]) {
        let instruction = &instructions[index];
        if index == 0 {
            self.open(code, segment);
        }
        let probes = segment.probes.iter().enumerate().filter(|(_, probe)| usize::from(probe.instruction) == index);
        for (number, (at, probe)) in
            (0..).zip(probes.filter(|(_, probe)| ![Event::Ir, Event::Bc].contains(&probe.event)))
        {
            if probe.event == Event::Bi {
                let word = self.add_entry(code, TARGETS, (segment, at), 0, |code| target(code, instruction));
                code.store(word.plus(6), 2, instruction.pc);
            } else if at >= self.listed {
                self.list_access(code, (segment, at), number, 0);
                let neighbours = Neighbours::of(segment, instructions, at, self.filters[0].reach());
                self.list_neighbours(code, segment, number, &neighbours);
            }
        }
        code.execute();
        if index + 1 == usize::from(segment.length) && segment.is_predicted() {
            let end = BRANCHES.end(code);
            code.store(List::before(end, 1), 1, u64::from(Predictor::outcome(instruction.pc, false)));
        }
    }

    /// For a probe whose bytes start this far from the current instruction's access with this number.
    fn list_access(&self, code: &mut Code, probe: (&Segment, usize), access: u8, distance: i32) {
        let byte = |code: &mut Code, offset: u8| code.address(Pointer::Access(access), distance + i32::from(offset));
        let (first, reach) = (byte(code, 0), probe.0.probes[probe.1].size - 1);
        let last = if reach == 0 { first } else { byte(code, reach) };
        self.filters[0].unless_latest(code, [first, last], |code| {
            self.add_entry(code, ACCESSES, probe, reach, |code| byte(code, 0));
        });
    }

    /// They lie in the line of the access that has just been listed, or else in that of their farthest byte.
    fn list_neighbours(&mut self, code: &mut Code, segment: &Segment, access: u8, neighbours: &Neighbours) {
        let Some(&(last, _)) = neighbours.probes.last() else { return };
        if let Some(farthest) = neighbours.farthest {
            if neighbours.probes.len() == 1 {
                return;
            }
            let byte = code.address(Pointer::Access(access), farthest);
            self.filters[0].unless_has(code, byte, |code| {
                neighbours.probes.iter().for_each(|&(at, away)| self.list_access(code, (segment, at), access, away));
            });
        }
        self.listed = last + 1;
    }

    /// What is constant comes first, where the flags are seldom in use. A branch counts as taken until it is passed.
    fn open(&mut self, code: &mut Code, segment: &Segment) {
        self.listed = 0;
        let events: [&[Event]; 3] = [&[Event::Ir, Event::Dr, Event::Dw], &[Event::Bc], &[Event::Bi]];
        for ((list, events), unchecked) in LISTS.into_iter().zip(events).zip(&mut self.unchecked) {
            if segment.probes.iter().any(|probe| events.contains(&probe.event)) && std::mem::take(unchecked) {
                list.make_room(code);
            }
        }
        if segment.is_predicted() {
            let (end, outcome) = (BRANCHES.end(code), Predictor::outcome(segment.address_of(segment.length - 1), true));
            let end = BRANCHES.grow(code, end, 1);
            (self.label)(code, List::before(end, 1), outcome, (segment, segment.probes.len() - 1));
        }
        for (at, probe) in segment.probes.iter().enumerate().filter(|(_, probe)| probe.event == Event::Ir) {
            let first = segment.pc + u64::from(probe.offset);
            self.filters[1].unless_all_latest(code, [first, first + u64::from(probe.size) - 1], |code| {
                self.add_entry(code, ACCESSES, (segment, at), probe.size - 1, |_| Value::Const(FETCH | first));
            });
        }
    }

    /// Gives the entry's last word. The list grows last, since finding the address may fault.
    fn add_entry(
        &self,
        code: &mut Code,
        list: List,
        probe: (&Segment, usize),
        reach: u8,
        address: impl FnOnce(&mut Code) -> Value,
    ) -> Place {
        let (address, end) = (address(code), list.end(code));
        let end = list.grow(code, end, 2);
        code.store(List::before(end, 2), 8, address);
        (self.label)(code, List::before(end, 1), reach, probe);
        List::before(end, 1)
    }

    /// Drops the tests that the trace has made since its latest entry: for room in a list, and for a line of code.
    pub fn improve_trace(legs: &mut [Leg]) {
        let (mut has_room, mut fetched) = ([false; LISTS.len()], Vec::new());
        for Leg { ops, is_entry, .. } in legs {
            if *is_entry {
                (has_room, fetched) = Default::default();
            }
            let (mut rest, mut kept) = (&ops[..], Vec::with_capacity(ops.len()));
            while let Some(&op) = rest.first() {
                let room = LISTS.iter().position(|list| list.starts_to_make_room(rest));
                let (is_known, length) = match (room, op) {
                    (Some(list), _) => (std::mem::replace(&mut has_room[list], true), 1 + path_length(&rest[1..])),
                    (
                        _,
                        Op::If(Test::CompareWith(Comparison::NotEqual, Value::Const(line), slot @ Place::Table(_))),
                    ) => {
                        let is_known = fetched.contains(&(slot, line));
                        fetched.retain(|&(earlier, _)| earlier != slot);
                        fetched.push((slot, line));
                        (is_known, path_length(rest))
                    }
                    (_, Op::Call { .. }) => {
                        fetched.clear();
                        (false, 1)
                    }
                    _ => (false, 1),
                };
                kept.extend(rest.split_off(..length).into_iter().flatten().filter(|_| !is_known));
            }
            **ops = kept;
        }
    }
}

/// Of a rare path with no other in it.
fn path_length(ops: &[Op]) -> usize {
    ops.iter().position(|&op| op == Op::End).map_or(ops.len(), |end| end + 1)
}

/// Where an indirect jump or call goes.
fn target(code: &mut Code, instruction: &Instruction) -> Value {
    let read = instruction.accesses().iter().position(|access| access.kind == AccessKind::Read);
    match (read, (instruction.reads & MACHINE.general).indexes().next()) {
        (Some(access), _) => code.load(Place::Memory(Pointer::Access(access as u8), 0), 8).into(),
        (None, cell) => code.register(cell.map_or(MACHINE.stack_pointer, |cell| MACHINE.cells[cell].start), 8),
    }
}
