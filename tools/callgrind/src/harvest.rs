//! From a recorder's numbers to a profile's names.

use crate::Callgrind;
use crate::graph::SKIPPED;
use crate::ledger::Cell;
use crate::recorder::Recorder;
use rustc_hash::FxHashMap;
use vakt_options::Options;
use vakt_profiles::costs::{Call, Costs, Identity, Jump, Position, UNKNOWN};
use vakt_profiling::{End, Places, Segment};

struct Harvest<'a, const WIDTH: usize> {
    options: &'a Options,
    segments: &'a [Segment],
    recorder: &'a Recorder<WIDTH>,
    places: &'a mut Places,
    profile: &'a mut Costs,
    /// From contexts to the profile's functions.
    functions: FxHashMap<u32, usize>,
}

impl<const WIDTH: usize> Harvest<'_, WIDTH> {
    fn identity(&mut self, function: u32) -> Identity {
        let entry = &self.segments[function as usize];
        let identity = self.places.identity(entry);
        if *identity.name != *UNKNOWN {
            return identity;
        }
        Identity { name: format!("{:#018x}", self.places.entry(entry).address).into(), ..identity }
    }

    fn function(&mut self, number: u32) -> usize {
        if let Some(&known) = self.functions.get(&number) {
            return known;
        }
        let context = self.recorder.graph.context(number);
        let identity = self.identity(context.function);
        let level = (context.level > 0).then(|| (context.level + 1).to_string().into());
        let callers = context.callers.iter().map(|&caller| self.identity(caller).name);
        let words: Vec<_> = [identity.name.clone()].into_iter().chain(level).chain(callers).collect();
        let index = self.profile.function(Identity { name: words.join("'").into(), ..identity });
        self.functions.insert(number, index);
        index
    }

    /// Keeps only what the user wants told apart.
    fn blurred(&self, at: Position) -> Position {
        let Options { dump_instr, dump_line, .. } = *self.options;
        Position {
            address: if dump_instr { at.address } else { 0 },
            line: if dump_line { at.line } else { 0 },
            inlined_at: at.inlined_at.filter(|_| dump_line),
            file: at.file,
        }
    }

    fn positions(&mut self, segment: u32) -> Vec<Position> {
        self.places.positions(&self.segments[segment as usize]).into_iter().map(|at| self.blurred(at)).collect()
    }

    /// The function and the last instruction of a cell that is not skipped.
    fn site(&mut self, cell: Cell) -> (usize, Position) {
        let (context, segment) = self.recorder.ledger.key(cell);
        (self.function(context), self.positions(segment).pop().unwrap_or_default())
    }
}

impl<const WIDTH: usize> Callgrind<WIDTH> {
    /// Moves all that the recorder has counted into the profile.
    pub(crate) fn harvest(&self, recorder: &mut Recorder<WIDTH>, places: &mut Places, profile: &mut Costs) {
        recorder.settle();
        let (options, segments, ledger) = (&self.process.options, self.segments.all(), &recorder.ledger);
        let mut harvest = Harvest { options, segments, recorder, places, profile, functions: FxHashMap::default() };
        let choose = |all: &[u64]| Vec::from_iter(self.events.iter().map(|&event| all[event as usize]));
        let mut chosen = Vec::new();
        ledger.for_each(|cell, costs| {
            let (function, positions) = match ledger.key(cell) {
                (context @ SKIPPED.., _) => {
                    let (function, at) = harvest.site(Cell(context & !SKIPPED));
                    (function, vec![at; costs.len()])
                }
                (context, segment) => (harvest.function(context), harvest.positions(segment)),
            };
            for (at, tally) in positions.iter().zip(costs) {
                chosen.clear();
                chosen.extend(self.events.iter().map(|&event| tally[event as usize]));
                harvest.profile.functions[function].add(at, &chosen);
            }
        });
        for edge in recorder.graph.edges[1..].iter().filter(|edge| edge.calls > 0 || edge.inclusive[0] > 0) {
            let ((caller, at), callee) = (harvest.site(edge.site), harvest.function(edge.callee));
            let target = harvest.places.entry(&segments[recorder.graph.context(edge.callee).function as usize]);
            // Readers take no costs from a line with no calls, so one that began earlier counts here too.
            let (target, count) = (harvest.blurred(target), edge.calls.max(1));
            harvest.profile.functions[caller].calls.push(Call {
                at,
                callee,
                target,
                count,
                costs: choose(&edge.inclusive),
            });
        }
        for (&(cell, target), &count) in &recorder.graph.jumps {
            let ((function, at), target) = (harvest.site(cell), harvest.positions(target).remove(0));
            let reached =
                (segments[ledger.key(cell).1 as usize].end == End::Branch).then(|| ledger.runs(cell).max(count));
            harvest.profile.functions[function].jumps.push(Jump { at, target, count, reached });
        }
        recorder.zero();
    }
}
