//! Damaged files cost names, never the run. `VAKT_MUTATIONS` sets how many are tried for each program.

use std::sync::Arc;

use object::{Object, ObjectSection};
use vakt_symbols::{Allocator, Block, CallFrame, Module, Modules, NameSet, Registers, Unwinder, pointers};
use vakt_testkit::Random;

use crate::probe::Program;

/// Asks everything there is to ask, and counts the answers.
fn ask_everything(modules: &Modules, module: &Arc<Module>, code: &[u64], data: &[u64]) -> usize {
    // Every word of this memory leads somewhere in the program.
    let read = |address: u64| Some(code[(address / 8) as usize % code.len()]);
    let mut answers = module.functions().filter(|symbol| symbol.is_default_version()).count();
    answers += usize::from(module.soname().is_some()) + usize::from(module.is_static());
    answers += module.functions_named(&NameSet::new(["main", "malloc"])).count();
    let mut unwinder = Unwinder::new();
    for &address in code {
        answers += modules.symbolize(address).iter().filter(|frame| frame.line.is_some()).count();
        unwinder.unwind(modules, (address, 0x1000, 0x1100), read, &mut [0; 8]);
        let frames = modules.call_frames(address, Registers::from_dwarf_order([0x1000; 16]), read, 2);
        let locals = modules.locals(frames.first().unwrap_or(&CallFrame::at(address)), read);
        for local in &locals {
            answers += local.ty.locate(9, 1).steps.len() + usize::from(local.value(read).is_some());
        }
        let block = Block { address: code[0], size: 48, allocator: Allocator::New, allocated_at: &[address] };
        answers += usize::from(modules.block_type(&block, &pointers(&locals, read), |_| None).is_some());
    }
    answers += usize::from(module.type_named("struct point", code[0]).is_some());
    answers
        + data
            .iter()
            .filter(|&&address| module.global_at(address).is_some() | module.data_at(address).is_some())
            .count()
}

fn mutate(name: &str, command: &str) {
    let program = Program::build(name, command);
    let original = std::fs::read(program.path()).unwrap();
    let modules = Modules::new();
    let (module, _) = modules.register_image("program", &original, 0).unwrap();
    // The program's own functions have the shortest names, and an unoptimised demangler is slow on the library's.
    let mut large = Vec::from_iter(module.functions().filter(|symbol| symbol.size > 100));
    large.sort_by_key(|symbol| symbol.name().len());
    let code: Vec<_> = large.iter().map(|symbol| symbol.address + symbol.size / 2).take(8).collect();
    let data: Vec<_> = module.data_symbols().map(|symbol| symbol.address).collect();
    let whole = ask_everything(&modules, &module, &code, &data);

    let file = object::File::parse(&*original).unwrap();
    let sections = file.sections().filter_map(|section| section.file_range()).filter(|&(_, size)| size > 0);
    let headers = [(0, 1024), (original.len() as u64 - 2048, 2048)];
    let entries = file.section_by_name(".debug_info").unwrap().file_range().unwrap();
    let targets: Vec<_> = sections.chain(headers).chain([entries; 20]).collect();
    let mut harmed = 0;
    for seed in 0..std::env::var("VAKT_MUTATIONS").map_or(100, |count| count.parse().unwrap()) {
        let mut random = Random(seed);
        let mut bytes = original.clone();
        for _ in 0..1 << random.below(6) {
            let (start, size) = targets[random.below(targets.len())];
            let at = start as usize + random.below(size as usize);
            let end = bytes.len().min(at + [1, 1, 1, 4, 8][random.below(5)]);
            bytes[at..end].fill([0, 0xff, 0x80, random.below(256) as u8][random.below(4)]);
        }
        if random.below(50) == 0 {
            bytes.truncate(random.below(original.len()));
        }
        let modules = Modules::new();
        if let Ok((module, _)) = modules.register_image("program", &bytes, 0) {
            harmed += usize::from(ask_everything(&modules, &module, &code, &data) < whole);
        }
    }
    assert!(harmed > 0, "no damage reached what the questions read");
}

#[test]
fn damaged_c_from_gcc() {
    mutate("objects.c", "gcc -g -O2");
}

#[test]
fn damaged_cpp_from_clang() {
    mutate("objects.cpp", "clang++ -gdwarf-4 -O1");
}

#[test]
fn damaged_compressed_sections() {
    mutate("objects.c", "gcc -g -gz");
}

#[test]
fn a_section_that_claims_to_be_huge_takes_no_memory() {
    let mut bytes = std::fs::read(Program::build("objects.c", "gcc -g -gz").path()).unwrap();
    let (start, _) =
        object::File::parse(&*bytes).unwrap().section_by_name(".debug_info").unwrap().file_range().unwrap();
    // `ch_size`, in the section's header.
    bytes[start as usize + 8..][..8].copy_from_slice(&(2_u64 << 30).to_le_bytes());
    let (module, _) = Modules::new().register_image("program", &bytes, 0).unwrap();
    assert!(module.type_named("struct point", 0).is_none());
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    assert!(peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() < 1 << 20, "{peak}");
}
