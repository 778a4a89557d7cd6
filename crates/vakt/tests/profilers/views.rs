//! `vakt report` on profiles.

use crate::{Program, SIMULATION, TOOLS, assert_has};
use vakt_profiles::{Choices, Profile};
use vakt_report::{Explainer, Style};

#[test]
fn lists_sums_and_differences() {
    let program = Program::new("known.s");
    program.run("callgrind", SIMULATION);
    assert_has(&program.report("out"), &["3,000 49.1% 49.1% 1,000 touch (known.s)", "1,000 16.4%", "known.s:24"]);
    assert_has(&program.report("--event=D1mr --top=1 out out"), &["2,000 100.0% 100.0% 2,000 touch"]);
    program.bench.write("old", "events: Ir\nfl=known.s\nfn=touch\n1 2000\nfn=gone\n2 5\nsummary: 2005\n");
    let changes =
        ["2,005 6,110 +4,105 +204.7% in all", "2,000 3,000 +1,000 +50.0% touch", "new _start", "-100.0% gone"];
    assert_has(&program.report("--diff old out"), &changes);

    let refusals = [
        ("--event=Xy out", "choose from Ir, Dr"),
        ("out old", "cannot add old: its events are Ir"),
        ("--diff out", "takes two profiles"),
        ("--format=sarif out", "is for findings"),
        ("out known", "known is not a profile"),
    ];
    for (arguments, words) in refusals {
        let run = program.try_other(&program.bench.vakt, &format!("report {arguments}"));
        assert_eq!(run.status, 2);
        assert_has(&run.stderr, &[words]);
    }
}

#[test]
fn phases_get_their_weights() {
    let program = Program::new("phases.c");
    program.run("bbv", "--interval-size=200000 --pc-out-file=addresses");
    let mut profile = program.read("out");
    profile.absorb(program.read("addresses")).unwrap();
    let Profile::Vectors(vectors) = profile else { panic!("no vectors") };
    let found = vectors.phases(10);
    for (name, weight) in [("first", 0.75), ("second", 0.25)] {
        let (index, phase) =
            found.phases.iter().enumerate().find(|(_, it)| it.code[0].0 == name && it.intervals > 2).unwrap();
        assert!((phase.weight - weight).abs() < 0.03 && found.of_interval[phase.representative] == index, "{found:?}");
    }
    assert_has(&program.report("--phases=2 out addresses"), &["in 2 phases", "AAAAB", "BBBBA"]);
}

#[test]
fn the_page_draws_itself_and_keeps_names_as_text() {
    let program = Program::new("heap.c");
    program.run("massif", "--fullpath-after=");
    program.bench.write("out", program.text("out").replace(": large (", ": </script><i>large ("));
    program.report("--format=html -o page.html out");
    let Some(page) = program.in_browser("page.html") else { return };
    let drawn = page.split("<script id=").next().unwrap();
    assert_has(
        drawn,
        &["<circle", "<h3>Callers</h3>", "&lt;/script&gt;&lt;i&gt;large (heap.c)</button>", "return malloc(size);"],
    );
}

#[test]
fn damage_is_placed_and_harmless_changes_are_not_damage() {
    let program = Program::built_with("gcc -g -static", "phases.c");
    let choices = Choices { event: None, top: 5, most_phases: 3 };
    for tool in TOOLS {
        program.run(tool, if tool == "bbv" { "--interval-size=3000000" } else { "" });
        let text = program.text("out");
        let shown = |text: &str| Profile::read(text).unwrap().map(|profile| profile.text(&choices));
        assert_eq!(shown(&format!("\u{feff}\n{}", text.replace('\n', " \r\n"))), shown(&text), "{tool}");

        let mut lines: Vec<_> = text.lines().collect();
        let middle = lines.len().div_ceil(2);
        lines.insert(middle, "?!");
        program.bench.write("broken", lines.join("\n"));
        let run = program.try_other(&program.bench.vakt, "report broken");
        assert_eq!(run.status, 2);
        assert_has(&run.stderr, &[&format!("broken is damaged: line {}:", middle + 1)]);
        let last_part = ["mem_stacks_B", "ftbl", "summary:", "totals:"].iter().filter_map(|key| text.rfind(key)).max();
        assert!(tool == "bbv" || shown(&text[..last_part.unwrap()]).is_err(), "{tool}");

        for (at, piece) in
            (0..text.len()).step_by(text.len() / 97 + 1).zip(["18446744073709551615", "", "\n", "é"].iter().cycle())
        {
            if let Some(Ok(profile)) = Profile::read(&[&text[..at], piece, &text[at + 1..]].concat()) {
                assert!(
                    profile.text(&choices).is_ok()
                        && profile.data(&choices, &mut Explainer::new(Style::default())).is_object()
                );
            }
        }
    }
}
