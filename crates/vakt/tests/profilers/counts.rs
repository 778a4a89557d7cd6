//! Cachegrind and BBV, and the counting that Callgrind shares with them.

use crate::{Program, SIMULATION, assert_has, function, total};
use vakt_profiles::Profile;

const COUNTERS: [(&str, &str); 4] =
    [("cachegrind", ""), ("cachegrind", SIMULATION), ("callgrind", ""), ("callgrind", SIMULATION)];

#[test]
fn counts_are_exact() {
    let program = Program::new("known.s");
    for (tool, options) in COUNTERS {
        let costs = program.costs(tool, options);
        assert_eq!((total(&costs, "Ir"), function(&costs, "touch").own[0]), (6110, 3000), "{tool} {options}");
        if !options.is_empty() {
            let counts = ["I1mr", "Dr", "D1mr", "DLmr", "Dw", "D1mw", "DLmw", "Bc", "Bi"].map(|it| total(&costs, it));
            assert_eq!(counts, [1, 2000, 1000, 1000, 1100, 14, 1, 1101, 0], "{tool}");
        }
    }
    assert_has(&program.run("cachegrind", "").stderr, &["I refs: 6,110", "3,000 49.1% touch (known.s)"]);
    assert_has(
        &program.text("out"),
        &["known.s fn=_start", "15 101", "fn=touch 24 1000 25 1000 26 1000 summary: 6110"],
    );
    assert_eq!(program.run("cachegrind", "-q").stderr, "");
}

#[test]
fn a_line_is_charged_to_the_code_that_loaded_it() {
    let program = Program::new("known.s");
    let plain = program.costs("callgrind", SIMULATION);
    let costs = program.costs("callgrind", &format!("{SIMULATION} --cacheuse=yes"));
    plain.events.iter().for_each(|event| assert_eq!(total(&costs, event), total(&plain, event), "{event}"));
    assert_eq!(costs.events[13..], ["AcCost1", "SpLoss1", "AcCost2", "SpLoss2"]);
    // It reads 8 bytes of each line, once. The first 13 are filled later, when only the last level still has them.
    let in_last_level = [987 * 1000 + 12 * (1000 / 9) + 1000 / 5, 987 * 56 + 32];
    assert_eq!(function(&costs, "touch").own[13..], [[1000 * 1000, 1000 * 56], in_last_level].concat());
}

/// The use of lines takes every access, so there no filter leaves any out.
#[test]
fn the_filter_changes_no_count() {
    let program = Program::built_with("gcc -O2", "sorter.c");
    let options = "--cache-sim=yes --branch-sim=yes --I1=4096,2,64 --D1=2048,2,64 --LL=65536,4,64 --hot-after=50";
    let [filtered, whole] = ["=no ", "=yes"].map(|it| program.costs("callgrind", &format!("{options} --cacheuse{it}")));
    for event in &filtered.events {
        assert_eq!(total(&filtered, event), total(&whole, event), "{event}");
    }
}

#[test]
fn a_miss_that_evicts_a_changed_line_is_dirty() {
    let program = Program::new("dirty.s");
    let costs = program.costs("callgrind", "--simulate-wb=yes --D1=1024,2,64 --LL=8192,4,64");
    assert_eq!(costs.events[7..], ["DLmr", "DLmw", "ILdmr", "DLdmr", "DLdmw"]);
    // The last level holds 128 lines: the first writes find room, and the first reads evict what the last ones left.
    assert_eq!(["DLmw", "DLdmw", "DLmr", "DLdmr"].map(|it| total(&costs, it)), [1024, 1024 - 128, 1024, 128]);
}

#[test]
fn signals_and_faults_change_no_count() {
    let program = Program::new("interrupted.c");
    for (tool, options) in COUNTERS {
        let costs = program.costs(tool, options);
        let counts = ["work", "fill", "stumble"].map(|name| function(&costs, name).own[0]);
        assert_eq!(counts, [25_000_001, 4 + (64 << 20), 4], "{tool} {options}");
    }
}

#[test]
fn counts_repeat_and_agree_with_valgrind() {
    let program = Program::built_with("gcc -O2 -static", "sorter.c");
    // By the processor that it sees, the C library would choose other string functions, and other ways to copy.
    let same_copies =
        "GLIBC_TUNABLES=glibc.cpu.x86_rep_movsb_threshold=0x100000:glibc.cpu.hwcaps=-RTM,-Prefer_No_VZEROUPPER";
    let run = |tool: &str, file: &str| {
        let options = format!("--tool=cachegrind --cachegrind-out-file={file} {SIMULATION}");
        program.other("env", &format!("{same_copies} {tool} {options} ./sorter"));
        program.costs_in(file)
    };
    // Valgrind otherwise joins some pairs of branches, and counts what lies between them even when it does not run.
    let (vakt, peer) = (program.bench.vakt.display().to_string(), run("valgrind --vex-guest-chase=no", "peer"));
    let own = run(&vakt, "own");
    for (event, percent) in
        [("Ir", 1), ("Dr", 1), ("Dw", 1), ("D1mr", 5), ("D1mw", 5), ("DLmw", 5), ("Bcm", 5), ("Bim", 5)]
    {
        let (own, peer) = (total(&own, event), total(&peer, event));
        assert!(own.abs_diff(peer) * 100 <= peer * percent, "{event}: {own}, and {peer} under Valgrind");
    }
    assert_eq!(run(&vakt, "own").functions, own.functions);

    let dynamic = Program::built_with("gcc -O2", "sorter.c");
    assert_eq!(dynamic.costs("callgrind", SIMULATION).functions, dynamic.costs("callgrind", SIMULATION).functions);
}

#[test]
fn the_program_turns_counting_on_and_off() {
    let program = Program::new("requests.c");
    for options in ["", SIMULATION] {
        let costs = program.costs("cachegrind", &format!("--instr-at-start=no {options}"));
        assert_eq!(function(&costs, "spin").own[0], 2 * 11110 + 4);
    }
}

#[test]
fn threads_add_up() {
    let program = Program::new("calls.cpp");
    for options in ["", "--branch-sim=yes"] {
        assert_eq!(function(&program.costs("cachegrind", options), "spin").own[0], 30_000_015);
    }
    program.run("bbv", "--interval-size=1000000");
    assert_has(&program.text("out.2"), &["# Thread 2 # Total intervals: 6"]);
}

#[test]
fn each_interval_is_exactly_full() {
    let program = Program::new("known.s");
    for size in [1, 7, 2000] {
        let run = program.run("exp-bbv", &format!("--interval-size={size} --pc-out-file=addresses"));
        assert_has(&run.stderr, &["Total instructions: 6010"]);
        let Profile::Vectors(vectors) = program.read("out") else { panic!("no vectors") };
        let sums: Vec<u64> = vectors.intervals.iter().map(|it| it.iter().map(|pair| pair.1).sum()).collect();
        assert_eq!(sums, vec![size; 6010 / size as usize]);
    }
    assert_has(&program.text("addresses"), &["F:1:401000:_start", ":touch"]);
    std::fs::remove_file(program.bench.path("out")).unwrap();
    assert_has(&program.run("bbv", "--instr-count-only=yes").stderr, &["Total instructions: 6010"]);
    assert!(!program.bench.path("out").exists());
}
