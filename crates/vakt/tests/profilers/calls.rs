//! Callgrind's graph and its dumps.

use crate::{Program, SIMULATION, assert_has, function, total};
use vakt_profiles::costs::Costs;

/// Each callee of a function, with the number of its calls.
fn callees<'a>(costs: &'a Costs, name: &str) -> Vec<(&'a str, u64)> {
    let calls = costs.functions.iter().filter(|it| *it.identity.name == *name).flat_map(|it| &it.calls);
    let mut callees: Vec<_> = calls.map(|call| (&*costs.functions[call.callee].identity.name, call.count)).collect();
    callees.sort_unstable();
    callees
}

/// Jumps are collected by a look at every segment, so there no call is taken on the strength of its habit.
#[test]
fn habits_change_no_call() {
    for program in [Program::new("calls.cpp"), Program::built_with("gcc -O2", "sorter.c")] {
        let [usual, watchful] = ["no", "yes"].map(|it| program.costs("callgrind", &format!("--collect-jumps={it}")));
        let calls = |costs: &Costs| {
            // The threads' waits differ from run to run.
            let own = costs.functions.iter().filter(|it| it.identity.object.ends_with(program.path.to_str().unwrap()));
            let calls = own.flat_map(|it| it.calls.iter().map(|call| (it.identity.name.to_string(), call.count)));
            let mut calls = Vec::from_iter(calls);
            calls.sort();
            calls
        };
        assert!(calls(&usual).len() > 3);
        assert_eq!(calls(&usual), calls(&watchful));
        assert_eq!(function(&usual, "main").own, function(&watchful, "main").own);
    }
}

#[test]
fn inclusive_costs_survive_every_way_of_leaving() {
    let program = Program::new("calls.cpp");
    for options in ["", SIMULATION] {
        let costs = program.costs("callgrind", options);
        let expected = [
            ("recurse", 10),
            ("tail", 20),
            ("jumped_over", 20),
            ("lands", 60),
            ("thrower", 20),
            ("catches", 60),
            ("handler", 40),
            ("raises", 10),
            ("escapes", 40),
            ("other_thread", 60),
            ("main", 203),
        ];
        for (name, hundred_thousands) in expected {
            assert_eq!(function(&costs, name).inclusive[0] / 100_000, hundred_thousands, "{name} {options}");
        }
        assert_eq!(callees(&costs, "recurse"), [("recurse'2", 1), ("spin", 1)]);
        assert_eq!(callees(&costs, "recurse'2"), [("recurse'2", 3), ("spin", 4)]);
        assert_eq!((callees(&costs, "tail"), function(&costs, "tail").inclusive[0]), (vec![("spin", 1)], 2_000_003));
        assert_eq!(callees(&costs, "ping"), [("pong", 99_999)]);
        assert!(callees(&costs, "library").contains(&("getppid", 7)), "{:?}", callees(&costs, "library"));
    }
}

#[test]
fn options_tell_functions_apart_or_hide_them() {
    let program = Program::new("calls.cpp");
    let costs = program
        .costs("callgrind", "--fn-skip=jumped_* --separate-recs4=recurse --separate-callers2=spin --skip-plt=no");
    assert!(callees(&costs, "lands").contains(&("jumper", 1)));
    assert_eq!(callees(&costs, "recurse'4"), [("recurse'4", 1), ("spin'recurse'recurse", 2)]);
    assert_eq!(function(&costs, "spin'jumper'lands").own[0], 2_000_001);
    assert!(matches!(callees(&costs, "library")[..], [(stub, 7)] if stub.starts_with("0x")));

    let costs = program.costs("callgrind", "--toggle-collect=recur* --collect-bus=yes");
    assert_eq!(total(&costs, "Ir"), function(&costs, "recurse").own[0] + 1_000_005);
    let costs = program.costs("callgrind", "--toggle-collect=library --collect-systime=nsec");
    assert!(total(&costs, "sysCount") == 7 && total(&costs, "sysTime") > 0);
}

#[test]
fn dumps_divide_the_run() {
    let program = Program::new("calls.cpp");
    let spun = |name: &str| function(&program.costs_in(name), "spin").own[0];
    program.run("callgrind", "--separate-threads=yes --zero-before=tail --dump-after=tail --dump-before=catches");
    assert_eq!(["out.1-01", "out.2-01", "out-01", "out-02"].map(spun), [2_000_001, 6_000_002, 15_000_006, 6_000_001]);
    program.run("callgrind", "--dump-every-bb=4000000 --combine-dumps=yes");
    assert_eq!((program.text("out").matches("\npart: ").count(), spun("out")), (4, 30_000_015));
}

#[test]
fn the_program_steers_the_dumps() {
    let program = Program::new("requests.c");
    program.run("callgrind", "--instr-atstart=no");
    assert_eq!(["out.1", "out"].map(|name| function(&program.costs_in(name), "spin").own[0]), [201, 2001]);
    assert_has(&program.text("out.1"), &["Trigger: Client Request: first"]);
}

#[test]
fn every_spelling_holds_the_same_costs() {
    let program = Program::new("known.s");
    let usual = program.costs("callgrind", "");
    let spelled_out =
        program.costs("callgrind", "--dump-instr=yes --collect-jumps=yes --compress-strings=no --compress-pos=no");
    assert_eq!(spelled_out.functions, usual.functions);
    assert_has(&program.text("out"), &["positions: instr line", "jcnd=999/1000 0x40100e 9 0x401015 11", "cfn=touch"]);
    assert_eq!(program.costs("callgrind", "--dump-instr=yes --dump-line=no").total(), [6110]);
}
