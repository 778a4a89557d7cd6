//! Follows a test that an optimiser has hoisted out of a loop.
//!
//! `for (…) if (x.valid && x.on) …` may become one test of `x.on`, and a copy of the loop for each outcome. If `x` is never
//! valid, the test is of an undefined value that the program does not use. The copies are optimised apart and look nothing
//! alike, so they are judged by what they do: each is run ahead, up to where they meet or make the same call.
//!
//! If they have stored different things by then, the test matters. They also leave different scraps in the registers and the
//! frame, which nothing can tell from results. Those become undefined when the thread gets there, as after a conditional
//! move. A call is made by the thread alone, and the other ways go on from what it has done.

use crate::lookahead::{instruction_at, ways_from};
use crate::way::{Change, Content, Halt, Spot, Surroundings, Way, conditions};
use rustc_hash::{FxHashMap, FxHashSet};
use vakt_ir::flow::{Effect, Operation};
use vakt_ir::{Cells, Control, Machine, StackChange};

/// No more of the code behind a branch is looked at.
const MOST_INSTRUCTIONS: usize = 4096;
/// Further undefined tests may have been hoisted too. One that is made in each round of the loop is the program's own.
const MOST_WAYS: usize = 8;
/// Ways that have left their copies meet within this many instructions. As many are searched for a use of what differs.
const NEARBY: usize = 48;

/// The code behind a branch.
pub struct Copies {
    /// For each way, the instructions that the other cannot reach.
    own: [FxHashSet<u64>; 2],
    shared: FxHashSet<u64>,
}

/// Where each instruction may lead.
type Graph = FxHashMap<u64, [Option<u64>; 2]>;

fn reached_from(start: u64, branch: u64, around: &mut impl Surroundings) -> Graph {
    let (mut graph, mut pending) = (Graph::default(), std::collections::VecDeque::from([start]));
    while let Some(pc) = pending.pop_front().filter(|_| graph.len() < MOST_INSTRUCTIONS) {
        let is_new = pc != branch && !graph.contains_key(&pc);
        let Some(instruction) = is_new.then(|| instruction_at(pc, around)).flatten() else { continue };
        let next = match instruction.control {
            Control::Return | Control::Engine => [None; 2],
            Control::Jump(target) => [target, None],
            Control::Branch(target) => [Some(target), Some(instruction.next_pc())],
            _ => [Some(instruction.next_pc()), None],
        };
        graph.insert(pc, next);
        pending.extend(next.into_iter().flatten());
    }
    graph
}

/// Takes away what leads nowhere, until only loops and the ways into them are left.
fn has_loop(graph: &Graph, mut left: FxHashSet<u64>) -> bool {
    let mut backwards = Vec::from_iter(left.iter().copied());
    backwards.sort_unstable_by(|a, b| b.cmp(a));
    loop {
        let before = backwards.len();
        backwards.retain(|pc| graph[pc].iter().flatten().any(|next| left.contains(next)) || !left.remove(pc));
        if backwards.len() == before {
            return before > 0;
        }
    }
}

impl Copies {
    /// `None` unless one of the ways has a loop to itself. The other's may have come to nothing.
    pub fn behind(branch: u64, around: &mut impl Surroundings) -> Option<Self> {
        let graphs = ways_from(branch, around)?.map(|start| reached_from(start, branch, around));
        let shared = FxHashSet::from_iter(graphs[0].keys().copied().filter(|pc| graphs[1].contains_key(pc)));
        let own =
            graphs.each_ref().map(|it| FxHashSet::from_iter(it.keys().copied().filter(|pc| !shared.contains(pc))));
        (0..2).any(|side| has_loop(&graphs[side], own[side].clone())).then_some(Self { own, shared })
    }
}

pub enum Outlook<'a> {
    /// It matters which way is taken.
    Differs,
    Meets(Meeting<'a>),
    /// The ways cannot be followed to their end.
    Unknown,
}

/// Where the thread is to be stopped.
pub struct Meeting<'a> {
    pub pc: u64,
    pub sp: u64,
    pub marks: Vec<Mark>,
    /// If the ways only make the same call here: where that returns, and the ways that are to go on then.
    pub call: Option<(u64, Rivals<'a>)>,
}

/// A word in which the ways differ.
pub struct Mark {
    pub spot: Spot,
    /// Those that depend on the way.
    pub bits: u64,
    /// What the thread will have there, if that is known.
    pub foreseen: Option<u64>,
}

/// The ways that the thread does not take. Each has as its changes how it differs from the thread.
pub struct Rivals<'a>(Vec<Way<'a>>);

/// The bits that are known to differ.
fn certain_difference([one, other]: [Content; 2]) -> u64 {
    match one.name == other.name {
        true => (one.value ^ other.value) & (!(one.shadow | other.shadow) | if one.name == 0 { 0 } else { u64::MAX }),
        false => u64::MAX,
    }
}

fn whole_bytes(bits: u64) -> u64 {
    u64::from_le_bytes(bits.to_le_bytes().map(|byte| if byte == 0 { 0 } else { u8::MAX }))
}

impl<'a> Rivals<'a> {
    /// For a thread that is about to take the undefined branch at `pc`. Each instruction that is run takes from `budget`.
    pub fn start(
        machine: &'a Machine,
        pc: u64,
        copies: &Copies,
        budget: &mut usize,
        around: &mut impl Surroundings,
    ) -> Outlook<'a> {
        let Err(Halt::Fork(starts)) = Way::new(machine, pc).step(around) else { return Outlook::Differs };
        let ways = starts.map(|start| Way::new(machine, start)).into();
        Race { ways, copies, budget, around }.finish()
    }

    /// The call has changed these bits of a word, for all ways alike. Answers with the bits that it has not written.
    pub fn forget(&mut self, spot: Spot, changed: u64) -> u64 {
        let kept = if matches!(spot, Spot::Memory(_)) || changed == 0 { !whole_bytes(changed) } else { 0 };
        for change in self.0.iter_mut().filter_map(|way| way.changes.get_mut(&spot)) {
            let Content { value, shadow, name } = change.content;
            (change.mask, change.content) =
                (change.mask & kept, Content { value: value & kept, shadow: shadow & kept, name });
        }
        kept
    }

    /// For a thread whose call has returned to `pc`.
    pub fn go_on(self, pc: u64, copies: &Copies, budget: &mut usize, around: &mut impl Surroundings) -> Outlook<'a> {
        let own = self.0.first().map(|rival| Way::new(rival.machine, pc));
        Race { ways: own.into_iter().chain(self.0).collect(), copies, budget, around }.finish()
    }
}

/// Why a way has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    Arrived,
    Halted(Halt),
    Spent,
}

struct Race<'a, 'b, S> {
    /// The first is the thread's own.
    ways: Vec<Way<'a>>,
    copies: &'b Copies,
    budget: &'b mut usize,
    around: &'b mut S,
}

impl<'a, S: Surroundings> Race<'a, '_, S> {
    fn finish(mut self) -> Outlook<'a> {
        let copies = self.copies;
        let mut stops = self.run_all(|way| copies.shared.contains(&way.pc));
        if let Some(pc) = self.common_place() {
            stops = self.run_all(|way| way.pc == pc);
        } else if stops.contains(&Stop::Arrived) {
            stops = self.run_all(|_| false);
        }
        let all_are = |stop| stops.iter().all(|&other| other == stop);
        if self.ways.iter().all(|way| way.pc == self.ways[0].pc) && !stops.contains(&Stop::Spent) {
            self.meet(false)
        } else if matches!(stops[0], Stop::Halted(Halt::Call(_))) && all_are(stops[0]) {
            self.meet(true)
        } else if stops.contains(&Stop::Spent) || all_are(Stop::Halted(Halt::Unforeseeable)) {
            Outlook::Unknown
        } else {
            Outlook::Differs
        }
    }

    /// Runs each way until it `has_arrived`, has returned, or can go no further.
    fn run_all(&mut self, has_arrived: impl Fn(&Way) -> bool) -> Vec<Stop> {
        let mut stops = Vec::new();
        while stops.len() < self.ways.len() {
            let share = self.budget.div_ceil(self.ways.len() - stops.len());
            let stop = (0..share).find_map(|_| self.step(stops.len(), &has_arrived));
            stops.push(stop.unwrap_or(Stop::Spent));
        }
        stops
    }

    fn step(&mut self, index: usize, has_arrived: impl Fn(&Way) -> bool) -> Option<Stop> {
        let may_fork = self.ways.len() < MOST_WAYS;
        let way = &mut self.ways[index];
        if way.has_returned || has_arrived(way) {
            return Some(Stop::Arrived);
        }
        *self.budget -= 1;
        match way.step(self.around).err()? {
            // The thread will be stopped at such a branch of its own, and its ways compared there.
            Halt::Fork([taken, _]) if index == 0 && self.copies.own.iter().any(|own| own.contains(&way.pc)) => {
                way.branch_to(taken);
            }
            Halt::Fork([taken, other]) if index > 0 && may_fork => {
                let mut fork = way.clone();
                way.branch_to(taken);
                fork.branch_to(other);
                self.ways.push(fork);
            }
            halt => return Some(Stop::Halted(halt)),
        }
        None
    }

    /// The first place that all the ways are about to pass.
    fn common_place(&mut self) -> Option<u64> {
        let first = self.ways[0].pc;
        if self.ways.iter().all(|way| way.pc == first) {
            return Some(first);
        }
        let route = |mut way: Way| {
            let mut route = vec![way.pc];
            while route.len() < NEARBY && !way.has_returned && way.step(self.around).is_ok() {
                route.push(way.pc);
            }
            route
        };
        let routes = Vec::from_iter(self.ways.iter().cloned().map(route));
        routes[0].iter().copied().find(|pc| routes.iter().all(|route| route.contains(pc)))
    }

    fn meet(mut self, is_call: bool) -> Outlook<'a> {
        let (own, around) = (&self.ways[0], &*self.around);
        let (machine, pc, sp) = (own.machine, own.pc, own.sp(around));
        let is_fresh = |way: &Way, offset: u16| !(way.written & !way.used & machine.cell_of(offset)).is_empty();
        let (mut marks, mut rivals) = (FxHashMap::<Spot, Mark>::default(), Vec::new());
        for rival in &self.ways[1..] {
            let mut rebased = Way::new(machine, rival.pc);
            for (spot, words @ [mine, theirs]) in own.beside(rival, around).into_iter().filter(|(_, [a, b])| a != b) {
                let is_in_frame = [own, rival].iter().all(|way| way.changes.get(&spot).is_none_or(|it| it.is_in_frame));
                let is_result = match spot {
                    Spot::Memory(_) => !is_in_frame,
                    Spot::Register(offset) if offset == machine.stack_pointer => true,
                    // Later arguments may be scraps, since a function need not take any.
                    Spot::Register(offset) => {
                        is_call
                            && machine.arguments[..2].contains(&offset)
                            && is_fresh(own, offset)
                            && is_fresh(rival, offset)
                    }
                };
                if is_result && certain_difference(words) != 0 {
                    return Outlook::Differs;
                }
                let bits = certain_difference(words) | if theirs.name == 0 { theirs.shadow } else { 0 };
                // The engine need not keep the conditions where they are dead.
                let is_condition = matches!(spot, Spot::Register(at) if machine.cell_of(at) == conditions(machine));
                let foreseen = (mine.shadow == 0 && !is_condition).then_some(mine.value);
                marks.entry(spot).or_insert(Mark { spot, bits, foreseen }).bits |= bits;
                let mask = whole_bytes(bits | mine.shadow | mine.value ^ theirs.value);
                let content = Content { value: theirs.value & mask, shadow: theirs.shadow & mask, ..theirs };
                let is_register = matches!(spot, Spot::Register(_));
                let change = if is_register { (u64::MAX, theirs) } else { (mask, content) };
                rebased.changes.insert(spot, Change { mask: change.0, content: change.1, is_in_frame });
            }
            rivals.push(rebased);
        }
        let marks = marks.into_values().collect();
        if !is_call {
            let is_used = (1..self.ways.len()).any(|rival| self.soon_uses_difference(rival));
            return if is_used { Outlook::Differs } else { Outlook::Meets(Meeting { pc, sp, marks, call: None }) };
        }
        let mut after_call = |pc| instruction_at(pc, self.around).map_or(pc, |call| call.next_pc());
        rivals.iter_mut().for_each(|rival| rival.pc = after_call(rival.pc));
        Outlook::Meets(Meeting { pc, sp, marks, call: Some((after_call(pc), Rivals(rivals))) })
    }

    /// Whether what differs at the meeting is plainly a result. It is better reported at the branch than where it ends up.
    fn soon_uses_difference(&mut self, rival: usize) -> bool {
        let mut ways = [0, rival].map(|index| self.ways[index].clone());
        for _ in 0..NEARBY {
            let Some(described) = self.around.describe(ways[0].pc) else { break };
            let (instruction, flow) = S::parts(&described);
            // A payload is stored whether or not it is set, and a select may throw it away.
            let may_be_copy = flow.effects().iter().any(|effect| matches!(effect, Effect::Store { .. }))
                && flow.nodes().iter().all(|node| !matches!(node.operation, Operation::Binary { .. }))
                || instruction.stack != StackChange::None
                || instruction.control == Control::Next
                    && instruction.reads & conditions(ways[0].machine) != Cells::NONE;
            // Only a low byte is sure to be no scrap.
            let differs =
                |offset| certain_difference(ways.each_ref().map(|it| it.register(offset, 1, self.around))) != 0;
            if !may_be_copy && flow.nodes().iter().any(|it| matches!(it.operation, Operation::Get(at) if differs(at))) {
                return true;
            }
            if ways.iter_mut().any(|way| way.step(self.around).is_err()) || ways[0].pc != ways[1].pc {
                break;
            }
        }
        false
    }
}
