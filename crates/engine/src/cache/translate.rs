//! Makes one translation: decode, let the tool add to it, emit, install.

use super::store::{Store, read_exit};
use super::{Cache, Index, NotExecutable, Translated, key};
use crate::memory::maps::Mapping;
use crate::process::Process;
use crate::tool::Extent;
use std::io::Write;
use std::sync::atomic::Ordering;
use std::time::Instant;
use vakt_host::block::{DecodedBlock, Limits, MAX_BLOCK_BYTES, Source};
use vakt_host::emit::{Placement, Translation};
use vakt_host::switch;
use vakt_ir::{Block, Code, Version};

/// More would translate much code that never runs.
const BRANCHES_IN_LONG_BLOCK: usize = 4;
const LONGEST_INSTRUCTION: u64 = 15;

/// Buffers that are kept from one translation to the next.
#[derive(Default)]
pub struct Workshop {
    block: DecodedBlock,
    code: Code,
    translation: Translation,
    /// The bytes of code that another thread may be changing.
    copy: Vec<u8>,
}

impl Workshop {
    pub fn add_entrance(&mut self, store: &mut Store, key: u64, entry: u32) -> u32 {
        let placement = Placement { entrance: true, ..store.placement() };
        self.translation.emit_entrance(&placement, key, placement.cache.start + u64::from(entry));
        store.install(&self.translation);
        self.translation.entrance.map_or(0, |entrance| store.offset(entrance))
    }

    /// Says whether the code can change unannounced.
    fn decode(&mut self, process: &Process, pc: u64, limits: Limits) -> Result<bool, NotExecutable> {
        let maps = crate::lock(&process.maps);
        let executable = |address| maps.at(address).filter(|mapping| mapping.attributes.is_executable());
        let Mapping { mut range, attributes } = executable(pc).ok_or(NotExecutable(pc))?;
        let mut volatile = attributes.is_volatile();
        if let Some(next) = executable(range.end).filter(|_| range.end - pc < LONGEST_INSTRUCTION) {
            range.end = next.range.end;
            volatile |= next.attributes.is_volatile();
        }
        drop(maps);
        let source = if attributes.from_file && !volatile {
            // SAFETY: the range is mapped and read-only, and stays so while the caller holds the cache's lock.
            let bytes =
                unsafe { std::slice::from_raw_parts(range.start as *const u8, (range.end - range.start) as usize) };
            Source { start: range.start, bytes, settled: true }
        } else {
            self.copy.resize((range.end - pc).min(MAX_BLOCK_BYTES as u64) as usize, 0);
            if let Err(fault) = process.memory().read(pc, &mut self.copy) {
                range.end = crate::sys::page_floor(fault.address).max(pc);
                self.copy.truncate((range.end - pc) as usize);
                process.memory().read(pc, &mut self.copy).map_err(|_| NotExecutable(pc))?;
            }
            Source { start: pc, bytes: &self.copy, settled: false }
        };
        self.block.decode(source, pc, limits).map_err(|_| NotExecutable(range.end))?;
        Ok(volatile)
    }
}

impl Cache {
    pub(super) fn translate(
        &self,
        process: &Process,
        index: &mut Index,
        pc: u64,
        version: Version,
        entrance: bool,
    ) -> Result<u32, NotExecutable> {
        let started = process.options.stats.then(Instant::now);
        let tool = process.tool();
        let limits = |branches| Limits { branches, flags: process.needs.adds_code };
        let verify = match tool.extent(pc, crate::traps::tool_version(version)) {
            Extent::Long => index.workshop.decode(process, pc, limits(BRANCHES_IN_LONG_BLOCK))?,
            Extent::Basic => index.workshop.decode(process, pc, limits(1))?,
            Extent::StandIn => index.workshop.block.decode(Source::only_return(pc), pc, limits(1)).is_err(),
        };
        if index.workshop.block.returns_flags {
            self.start_exact_flags(process, index);
        }
        let Workshop { block, code, translation, .. } = &mut index.workshop;
        if block.uses_avx512 {
            switch::save_all_vectors();
        }
        code.clear();
        process.traps.instrument(tool, &Block { version, instructions: &block.instructions, flow: block }, code);
        let exact_flags = self.exact_flags.load(Ordering::Relaxed) || !process.needs.adds_code;
        let placement = Placement { entrance, verify, exact_flags, ..index.store.placement() };
        translation.emit(block, version, code, &placement);
        crate::lock(&self.places).add(pc, [translation.hot().1, translation.cold().1]);

        let statistics = &mut index.statistics;
        statistics.code_bytes += index.store.install(translation);
        statistics.blocks += 1;
        statistics.other_versions += u64::from(version != Version::default());
        statistics.instructions += block.instructions.len() as u64;
        if process.options.perf_map {
            name_for_perf(process, pc, version, &placement, translation);
        }
        let translated = Translated {
            pc,
            length: block.bytes.len() as u16,
            version,
            entry: index.store.offset(translation.entry),
            entrance: translation.entrance.map_or(0, |entrance| index.store.offset(entrance)),
            first_linked: 0,
            next_in_page: 0,
        };
        let number = index.insert(translated);
        for link in 0..index.workshop.translation.links.len() {
            let record = index.store.offset(index.workshop.translation.links[link]);
            let exit = read_exit(&self.range, record);
            if let Some(&target) = index.by_key.get(&key(exit.pc, Version(exit.version))) {
                index.link(record, target);
            }
        }
        index.statistics.nanoseconds += started.map_or(0, |started| started.elapsed().as_nanos() as u64);
        Ok(number)
    }
}

/// Adds to the file in which `perf` looks up generated code.
fn name_for_perf(process: &Process, pc: u64, version: Version, placement: &Placement, translation: &Translation) {
    let frame = process.modules.symbolize_name(pc);
    let name = frame.function.unwrap_or_else(|| format!("{:#x}", frame.offset & !0xfff));
    let (name, version) = (name.escape_debug(), version.0);
    let lines = format!(
        "{:x} {:x} {name} [v{version}]\n{:x} {:x} {name} [v{version} cold]\n",
        placement.hot,
        translation.hot().0.len(),
        placement.cold,
        translation.cold().0.len()
    );
    let path = format!("/tmp/perf-{}.map", crate::sys::process_id());
    let options =
        std::os::unix::fs::OpenOptionsExt::custom_flags(&mut std::fs::File::options(), libc::O_NOFOLLOW).clone();
    if let Err(error) =
        { options }.create(true).append(true).open(&path).and_then(|mut file| file.write_all(lines.as_bytes()))
    {
        process.warn_once(&format!("cannot write {path}: {}", crate::describe(&error)));
    }
}
