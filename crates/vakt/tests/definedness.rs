//! Undefined values in code that optimisers and AVX-512 make. `arch/x86_64/tests/rules` tests each instruction alone.

use std::collections::BTreeSet;
use vakt_testkit::{Run, bench, repository};

/// Runs a program of `tests/definedness` natively and checked. Exactly its lines marked `BUG` must be reported.
fn check(name: &str, compiler: &str, options: &str) -> (Run, Run) {
    let (bench, source) = (bench!(), repository("tests/definedness").join(name));
    let program = bench.compile(compiler, &source);
    let (native, checked) = (bench.native(&program), bench.vakt(options, &program));
    assert_eq!((checked.status, &checked.stdout), (native.status, &native.stdout), "{}", checked.stderr);
    if native.status == 0 {
        let text = std::fs::read_to_string(&source).unwrap();
        let marked = (1..).zip(text.lines()).filter(|(_, line)| line.ends_with("// BUG")).map(|(number, _)| number);
        let reported = checked.findings.iter().map(|finding| {
            let own = finding["stack"].as_array()?.iter().find(|frame| frame["file"] == source.to_str().unwrap());
            own?["line"].as_u64()
        });
        assert_eq!(BTreeSet::from_iter(reported), BTreeSet::from_iter(marked.map(Some)), "{}", checked.stderr);
    }
    (native, checked)
}

#[test]
fn a_branch_is_reported_unless_it_changes_nothing() {
    for options in ["", "--track-origins=yes"] {
        assert_eq!(check("branches.c", "gcc -g -O1 -w", options).0.stdout, "done\n");
    }
}

#[test]
fn a_test_before_a_loop_is_reported_unless_both_copies_do_the_same() {
    let (native, checked) = check("hoisted.c", "gcc -g -O1 -w", "");
    assert_eq!(native.stdout, "18\n0\n18\n800000\n");
    assert!(checked.unchecked.iter().any(|gap| gap.starts_with("values")), "{:?}", checked.unchecked);
}

#[test]
fn unoptimised_code_is_never_excused_even_without_debug_information() {
    let bench = bench!();
    for compiler in ["gcc -O0 -w", "clang -O0 -w"] {
        let program = bench.compile(compiler, &repository("tests/cases/uninit/first_of_two_conditions.c"));
        assert_eq!(bench.vakt("", &program).kinds(), ["uninitialized-value"], "{compiler}");
    }
}

/// Without the extension, the program must be stopped in the same way as natively.
#[test]
fn avx512_is_checked_lane_by_lane() {
    let offered = vakt_testkit::processor_has("avx512vl") && vakt_testkit::processor_has("avx512bw");
    for compiler in ["gcc -O0", "gcc -O2", "clang -O2"] {
        let (native, checked) =
            check("avx512.c", &format!("{compiler} -g -w -march=skylake-avx512"), "--show-avx512=yes");
        if offered {
            assert!(native.stdout.ends_with(" 1\n"));
        } else {
            assert_eq!(checked.kinds(), ["fatal-signal"]);
        }
    }
}

#[test]
fn avx512_is_hidden_from_a_checked_program_unless_asked_for() {
    let bench = bench!();
    let program = bench.build("gcc", "asks.c", "int main(void) { return !!__builtin_cpu_supports(\"avx512f\"); }");
    let offered = i32::from(vakt_testkit::processor_has("avx512f"));
    let statuses = ["", "--show-avx512=yes", "--tool=none"].map(|options| bench.vakt(options, &program).status);
    assert_eq!(statuses, [0, offered, offered]);
}
