//! Runs of instructions with one way in and one way out, numbered as they are translated.

use crate::append_only::AppendOnly;
use crate::{EVENTS, Event, Tally, add_tally};
use rustc_hash::{FxHashMap, FxHasher};
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use vakt_engine::{Process, lock};
use vakt_ir::{AccessKind, Block, Control, Instruction, Shape};
use vakt_symbols::Module;

/// Marks the number of a zone, which is otherwise twice that of the module, plus 1 among its linkage stubs.
const ZONE: u32 = 1 << 31;

/// How a segment ends. From `IndirectJump` on, a trace may hold the stack pointer too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    #[default]
    Next,
    Branch,
    Jump,
    IndirectJump,
    IndirectCall,
    Call,
    Return,
}

/// One instruction.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    /// From the start of the segment.
    pub offset: u16,
    pub is_atomic: bool,
}

/// An access to a simulated cache, or a branch that is predicted.
#[derive(Clone, Copy)]
pub struct Probe {
    /// Of a fetch, from the start of the segment.
    pub(crate) offset: u16,
    pub size: u8,
    pub instruction: u8,
    pub event: Event,
}

#[derive(Clone)]
#[repr(C, align(64))]
pub struct Segment {
    pub pc: u64,
    /// Stands for its function, or with no symbol for the one that would start here: the first segment seen of that.
    pub function: u32,
    /// The function if a symbol names it, and otherwise the zone.
    pub owner: u32,
    /// The same for all of a module's stubs, and for all its other code.
    pub zone: u32,
    /// Of its function's start, before `pc`: three bytes, so that all this fills one line of the cache.
    distance: [u8; 3],
    pub length: u8,
    pub bytes: u16,
    pub end: End,
    /// It is one instruction whose accesses are known only when it runs.
    pub is_irregular: bool,
    /// The probes of all segments are numbered in one series.
    pub first_probe: u32,
    pub(crate) parts: Box<[Part]>,
    /// In the order in which they happen.
    pub probes: Box<[Probe]>,
}

impl Segment {
    pub fn is_named(&self) -> bool {
        self.owner != self.zone
    }

    #[inline]
    pub fn is_stub(&self) -> bool {
        self.zone & 1 != 0
    }

    /// Where its function starts.
    pub fn entry(&self) -> u64 {
        let [low, middle, high] = self.distance;
        self.pc - u64::from(u32::from_le_bytes([low, middle, high, 0]))
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.parts.iter().map(|part| self.pc + u64::from(part.offset))
    }

    #[inline]
    pub fn next_pc(&self) -> u64 {
        self.pc + u64::from(self.bytes)
    }

    pub(crate) fn address_of(&self, instruction: u8) -> u64 {
        self.pc + u64::from(self.parts[usize::from(instruction)].offset)
    }

    pub fn atomics(&self) -> u64 {
        self.parts.iter().filter(|part| part.is_atomic).count() as u64
    }

    /// Whether its last probe is a conditional branch.
    pub(crate) fn is_predicted(&self) -> bool {
        self.probes.last().is_some_and(|probe| probe.event == Event::Bc)
    }

    /// Works out the costs of each instruction. `misses` has those of each probe, and `extra` goes to the last.
    pub fn costs(&self, runs: u64, misses: &[[u64; 2]], extra: Option<&Tally>, costs: &mut Vec<Tally>) {
        costs.clear();
        costs.resize(self.parts.len(), [0; EVENTS]);
        for (own, part) in costs.iter_mut().zip(&self.parts) {
            (own[Event::Ir as usize], own[Event::Ge as usize]) = (runs, if part.is_atomic { runs } else { 0 });
        }
        for (probe, &misses) in self.probes.iter().zip(misses) {
            let own = &mut costs[usize::from(probe.instruction)];
            own[probe.event as usize] += if probe.event == Event::Ir { 0 } else { runs };
            probe.event.add_misses(own, misses);
        }
        costs.last_mut().zip(extra).into_iter().for_each(|(last, extra)| add_tally(last, extra));
    }
}

struct Known {
    module: Arc<Module>,
    stubs: Vec<Range<u64>>,
}

#[derive(Default)]
struct Index {
    /// For each block, a hash of its shape and the numbers of its segments.
    blocks: FxHashMap<u64, (u64, Range<u32>)>,
    functions: FxHashMap<(u32, u64), u32>,
    /// The first so many instructions of a segment.
    beginnings: FxHashMap<(u32, usize), u32>,
    latest_symbol: (u32, Range<u64>),
    /// Module 0 is no module.
    modules: Vec<Known>,
    by_identity: FxHashMap<usize, u32>,
}

/// Only translation and [`Segments::stopped`] take its lock, and the engine does neither across a `fork`.
pub struct Segments {
    process: &'static Process,
    all: AppendOnly<Segment>,
    probe_count: AtomicU32,
    index: Mutex<Index>,
    /// Whether each round of a repeated instruction counts.
    pub counts_rounds: bool,
    /// The sizes of a line of the instruction cache and of the data cache, if they are simulated.
    lines: Option<[u64; 2]>,
    /// Whether an instruction that changes memory in place counts as a write, or as a read.
    pub modifying_writes: bool,
}

impl Segments {
    pub const MOST: usize = 8_000_000;
    const MOST_PROBES: usize = 1 << 24;

    pub fn new(process: &'static Process) -> Result<Self, String> {
        let all = AppendOnly::new(Self::MOST).ok_or("cannot reserve address space for the profile")?;
        let lines = process.options.cache_sim.then_some([process.options.i1.line, process.options.d1.line]);
        let (probe_count, index) = Default::default();
        Ok(Self { process, all, probe_count, index, counts_rounds: true, lines, modifying_writes: false })
    }

    #[inline]
    pub fn all(&self) -> &[Segment] {
        self.all.all()
    }

    pub fn probe_count(&self) -> usize {
        self.probe_count.load(Relaxed) as usize
    }

    /// Whether some code may have run uncounted.
    pub fn is_full(&self) -> bool {
        self.all().len() > Self::MOST - 1000 || self.probe_count() > Self::MOST_PROBES - 1000
    }

    pub fn module(&self, segment: &Segment) -> Option<Arc<Module>> {
        let number = ((segment.zone & !ZONE) as usize / 2).checked_sub(1)?;
        Some(lock(&self.index).modules[number].module.clone())
    }

    fn is_irregular(&self, instruction: &Instruction) -> bool {
        instruction.accesses().iter().any(|access| match access.shape {
            Shape::Repeated => self.counts_rounds,
            Shape::Scattered => self.lines.is_some(),
            Shape::Plain | Shape::Masked => false,
        })
    }

    /// The block's segments, each with its number and the indexes of its instructions. `None` if there is no room.
    pub fn divide(&self, block: &Block) -> Option<impl Iterator<Item = (u32, &Segment, Range<usize>)>> {
        let (mut index, pc) = (lock(&self.index), block.instructions[0].pc);
        let module = self.process.modules.find(pc).filter(|module| module.is_loaded());
        let zone = module.as_ref().map_or(ZONE, |module| index.zone(module, pc));
        let mut shape = FxHasher::default();
        for instruction in block.instructions {
            (zone, instruction.length, end_of(instruction) as u8, instruction.atomic).hash(&mut shape);
            instruction.accesses().iter().for_each(|it| (it.kind as u8, it.shape as u8, it.size).hash(&mut shape));
        }
        let numbers = match index.blocks.get(&pc) {
            Some((known, numbers)) if *known == shape.finish() => numbers.clone(),
            _ if self.is_full() => return index.blocks.remove(&pc).and(None),
            _ => {
                let numbers = self.add(&mut index, block.instructions, module.as_deref(), zone);
                index.blocks.insert(pc, (shape.finish(), numbers.clone()));
                numbers
            }
        };
        Some(numbers.scan(0, |next, number| {
            let segment = &self.all()[number as usize];
            *next += usize::from(segment.length);
            Some((number, segment, *next - usize::from(segment.length)..*next))
        }))
    }

    fn add(&self, index: &mut Index, instructions: &[Instruction], module: Option<&Module>, zone: u32) -> Range<u32> {
        // An instruction that branches to itself may also be passed over before any added code has run.
        let stands_alone = |it: &Instruction| self.is_irregular(it) || it.control == Control::Branch(it.pc);
        let runs = instructions.chunk_by(|a, b| a.control == Control::Next && !stands_alone(a) && !stands_alone(b));
        let (first, mut symbol) = (self.all().len() as u32, index.symbol_at(module, zone, instructions[0].pc));
        let mut fetched = None;
        for run in runs {
            let (number, pc) = (self.all().len() as u32, run[0].pc);
            if symbol.as_ref().is_some_and(|symbol| !symbol.contains(&pc)) {
                symbol = index.symbol_at(module, zone, pc);
            }
            let entry = symbol.as_ref().map_or(pc, |symbol| symbol.start);
            let function = *index.functions.entry((zone, entry)).or_insert(number);
            let (last, probes) = (&run[run.len() - 1], self.probes(run, &mut fetched));
            let part = |it: &Instruction| Part {
                offset: (it.pc - pc) as u16,
                is_atomic: it.atomic && !it.accesses().is_empty(),
            };
            self.all.push(Segment {
                pc,
                function,
                owner: if symbol.is_some() { function } else { zone },
                zone,
                distance: [0, 8, 16].map(|shift| ((pc - entry) >> shift) as u8),
                bytes: (last.next_pc() - pc) as u16,
                length: run.len() as u8,
                end: end_of(last),
                is_irregular: self.is_irregular(last),
                first_probe: self.probe_count.fetch_add(probes.len() as u32, Relaxed),
                parts: run.iter().map(part).collect(),
                probes,
            });
        }
        first..self.all().len() as u32
    }

    /// `fetched` is the line of the block's previous instruction, which cannot miss.
    fn probes(&self, run: &[Instruction], fetched: &mut Option<u64>) -> Box<[Probe]> {
        const WIDEST: u64 = 64;
        let mut probes = Vec::new();
        for (instruction, one) in (0..).zip(run) {
            let probe = |event: Event, size: u64| Probe { offset: 0, size: size as u8, instruction, event };
            if let Some([code_line, data_line]) = self.lines {
                // The use of a line is made of all its instructions.
                fetched.take_if(|_| self.process.options.cacheuse);
                let line = (one.next_pc() - 1) / code_line * code_line;
                let start = if fetched.is_some() { line.max(one.pc) } else { one.pc };
                if fetched.replace(line) != Some(line) {
                    probes
                        .push(Probe { offset: (start - run[0].pc) as u16, ..probe(Event::Ir, one.next_pc() - start) });
                }
                probes.extend(one.accesses().iter().map(|access| {
                    let writes =
                        access.kind == AccessKind::Write || access.kind == AccessKind::Modify && self.modifying_writes;
                    probe(
                        if writes { Event::Dw } else { Event::Dr },
                        u64::from(access.size).clamp(1, data_line.min(WIDEST)),
                    )
                }));
            }
            match end_of(one) {
                _ if !self.process.options.branch_sim => {}
                End::Branch => probes.push(probe(Event::Bc, 0)),
                End::IndirectJump | End::IndirectCall => probes.push(probe(Event::Bi, 0)),
                _ => {}
            }
        }
        probes.into()
    }

    /// For [`cut_short`](vakt_engine::ToolThread::cut_short): the segment that was counted though it did not run
    /// whole, and the one that stands for as much as did.
    pub fn stopped(&self, block: u64, pc: u64, begun: bool) -> Option<(u32, Option<u32>)> {
        let mut index = lock(&self.index);
        let number = index.blocks.get(&block)?.1.clone().find(|&number| pc < self.all()[number as usize].next_pc())?;
        let whole = &self.all()[number as usize];
        let done = whole.addresses().position(|address| address == pc)?;
        if whole.is_irregular || done == 0 || self.is_full() {
            return (begun && !whole.is_irregular).then_some((number, None));
        }
        let beginning = *index.beginnings.entry((number, done)).or_insert_with(|| {
            let has_run = |probe: &&Probe| usize::from(probe.instruction) < done;
            self.all.push(Segment {
                length: done as u8,
                bytes: (pc - whole.pc) as u16,
                end: End::Next,
                parts: whole.parts[..done].into(),
                probes: whole.probes.iter().filter(has_run).copied().collect(),
                ..*whole
            });
            self.all().len() as u32 - 1
        });
        Some((number, Some(beginning)))
    }
}

impl Index {
    /// The addresses of the function that a symbol names here.
    fn symbol_at(&mut self, module: Option<&Module>, zone: u32, pc: u64) -> Option<Range<u64>> {
        if self.latest_symbol.0 != zone || !self.latest_symbol.1.contains(&pc) {
            let symbol = module?.function_at(pc).filter(|symbol| !is_cold_part(symbol.name()))?;
            self.latest_symbol = (zone, symbol.address..symbol.address.saturating_add(symbol.size.max(1)));
        }
        Some(self.latest_symbol.1.clone())
    }

    fn zone(&mut self, module: &Arc<Module>, pc: u64) -> u32 {
        let number = *self.by_identity.entry(Arc::as_ptr(module) as usize).or_insert_with(|| {
            self.modules.push(Known { module: module.clone(), stubs: module.linkage_stubs() });
            self.modules.len() as u32
        });
        ZONE | number << 1 | u32::from(self.modules[number as usize - 1].stubs.iter().any(|stubs| stubs.contains(&pc)))
    }
}

/// Compilers move a function's rare paths out, under a symbol of their own. A jump there is no call.
fn is_cold_part(name: &[u8]) -> bool {
    name.split(|&byte| byte == b'.').skip(1).any(|word| word == b"cold")
}

fn end_of(instruction: &Instruction) -> End {
    match instruction.control {
        Control::Branch(_) => End::Branch,
        Control::Jump(Some(_)) => End::Jump,
        Control::Jump(None) => End::IndirectJump,
        Control::Call(Some(_)) => End::Call,
        Control::Call(None) => End::IndirectCall,
        Control::Return => End::Return,
        _ => End::Next,
    }
}
