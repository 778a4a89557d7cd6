//! Reads one block of the program, and lets the tool add to it.

use crate::memory::maps::Mapping;
use crate::process::Process;
use crate::tool::Extent;
use std::ops::Range;
use vakt_host::block::{DecodedBlock, Limits, MAX_BLOCK_BYTES, Source};
use vakt_host::switch;
use vakt_ir::{Block, Code, Version};

/// More would translate much code that never runs.
const BRANCHES_IN_LONG_BLOCK: usize = 2;
const LONGEST_INSTRUCTION: u64 = 15;

/// The first address that the instruction needs and that may not be executed.
pub struct NotExecutable(pub u64);

/// A block with the tool's code around it. The buffers are kept from one use to the next.
#[derive(Default)]
pub struct Instrumented {
    pub block: DecodedBlock,
    pub code: Code,
    pub version: Version,
    /// Its bytes can change unannounced.
    pub is_volatile: bool,
    pub is_stand_in: bool,
}

#[derive(Default)]
pub struct Reader {
    /// The bytes of code that another thread may be changing.
    copy: Vec<u8>,
    /// In order of address.
    settled: Vec<Settled>,
}

/// A mapping of a file that has been read, and cannot change unannounced.
struct Settled {
    range: Range<u64>,
    stubs: Vec<Range<u64>>,
}

impl Settled {
    fn source(&self, end: u64) -> (Source<'_>, u64, bool) {
        let start = self.range.start;
        // SAFETY: the range is mapped and read-only, and stays so while the caller holds the cache's lock.
        let bytes = unsafe { std::slice::from_raw_parts(start as *const u8, (end - start) as usize) };
        (Source { start, bytes, settled: true, stubs: &self.stubs }, end, false)
    }
}

impl Reader {
    pub fn forget_mappings(&mut self, range: &Range<u64>) {
        self.settled.retain(|known| known.range.end <= range.start || range.end <= known.range.start);
    }

    /// Gives the code around `pc`, the address at which it ends, and whether it can change unannounced.
    pub fn source(&mut self, process: &Process, pc: u64) -> Result<(Source<'_>, u64, bool), NotExecutable> {
        let at = self.settled.partition_point(|known| known.range.end <= pc);
        let holds = |known: &Settled| known.range.start <= pc && known.range.end - pc >= LONGEST_INSTRUCTION;
        if self.settled.get(at).is_some_and(holds) {
            return Ok(self.settled[at].source(self.settled[at].range.end));
        }
        let maps = crate::lock(&process.maps);
        let executable = |address| maps.at(address).filter(|mapping| mapping.attributes.is_executable());
        let Mapping { mut range, attributes } = executable(pc).ok_or(NotExecutable(pc))?;
        let (own_range, mut volatile) = (range.clone(), attributes.is_volatile());
        if let Some(next) = executable(range.end).filter(|_| range.end - pc < LONGEST_INSTRUCTION) {
            range.end = next.range.end;
            volatile |= next.attributes.is_volatile();
        }
        drop(maps);
        if attributes.from_file && !volatile {
            // The mapping may have grown over one that is known.
            self.forget_mappings(&own_range);
            let at = self.settled.partition_point(|known| known.range.end <= pc);
            let stubs = process.modules.find(pc).map(|module| module.linkage_stubs()).unwrap_or_default();
            self.settled.insert(at, Settled { range: own_range, stubs });
            return Ok(self.settled[at].source(range.end));
        }
        self.copy.resize((range.end - pc).min(MAX_BLOCK_BYTES as u64) as usize, 0);
        if let Err(fault) = process.memory().read(pc, &mut self.copy) {
            range.end = vakt_pages::page_floor(fault.address).max(pc);
            self.copy.truncate((range.end - pc) as usize);
            process.memory().read(pc, &mut self.copy).map_err(|_| NotExecutable(pc))?;
        }
        Ok((Source { start: pc, bytes: &self.copy, settled: false, stubs: &[] }, range.end, volatile))
    }

    /// `limits` gives the limits for a number of branches.
    pub fn read(
        &mut self,
        process: &Process,
        (pc, version): (u64, Version),
        limits: impl Fn(usize) -> Limits,
        into: &mut Instrumented,
    ) -> Result<(), NotExecutable> {
        let (tool, Instrumented { block, code, .. }) = (process.tool(), &mut *into);
        let extent = tool.extent(pc, crate::traps::tool_version(version));
        let (source, end, is_volatile) = match extent {
            Extent::StandIn => (Source::only_return(pc), pc, false),
            Extent::Long | Extent::Basic => self.source(process, pc)?,
        };
        let mut limits = limits(if extent == Extent::Long { BRANCHES_IN_LONG_BLOCK } else { 1 });
        // A stand-in is a function that the calling convention alone describes.
        limits.calls_keep_flags &= extent != Extent::StandIn;
        block.decode(source, pc, limits).map_err(|_| NotExecutable(end))?;
        if block.needs_all_vectors {
            switch::save_all_vectors();
        }
        code.clear();
        process.traps.instrument(tool, &Block { version, instructions: &block.instructions, flow: block }, code);
        (into.version, into.is_volatile, into.is_stand_in) = (version, is_volatile, extent == Extent::StandIn);
        Ok(())
    }
}
