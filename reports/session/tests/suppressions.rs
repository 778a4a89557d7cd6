mod common;

use common::{PROGRAM, Run, START, block, leak, overflow};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use vakt_report::finding::{Family, Kind, LeakClass, Op, RequestProblem, Use};
use vakt_report::{Evidence, Parameter, Problem};

fn with_file(text: &str, options: &str) -> Result<Run, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Run::try_new(&format!("--suppressions={} {options}", file.path().display()))
}

/// `|` stands for a line break.
fn entry(lines: &str) -> String {
    format!("{{\nname\n{}\n}}\n", lines.replace('|', "\n"))
}

fn hides(text: &str, evidence: &Evidence) -> bool {
    !with_file(text, "").unwrap().session.report(evidence).is_error
}

#[test]
fn kinds_and_frames_must_match() {
    for (lines, expected) in [
        ("Memcheck:Addr4|fun:fill", true),
        ("Memcheck:Addr4|fun:f?l*|fun:main", true),
        ("Helgrind,Memcheck:Addr4|...|fun:main", true),
        ("Memcheck:Addr4|obj:*/stacks-*|...|...|src:stacks.c:30", true),
        ("Vakt:heap-buffer-overflow|src:*.c", true),
        ("Memcheck:Addr8|fun:fill", false),
        ("Memcheck:Cond|fun:fill", false),
        ("Memcheck:Addr4|fun:main", false),
        ("Memcheck:Addr4|fun:fil", false),
        ("Memcheck:Addr4|src:stacks.c:25", false),
        ("Massif:Addr4|fun:fill", false),
    ] {
        assert_eq!(hides(&entry(lines), &overflow(&PROGRAM.first)), expected, "{lines}");
    }
}

#[test]
fn a_system_call_is_matched_by_its_argument() {
    let parameter = Some(Parameter { syscall: "sendto", name: "msg" });
    let problem = Problem::Undefined { used_as: Use::SyscallBuffer, size: 1, address: Some(START), parameter };
    let evidence = Evidence::new(problem, &PROGRAM.first);
    assert!(hides(&entry("Memcheck:Param|socketcall.sendto(msg)||fun:fill"), &evidence));
    assert!(!hides(&entry("Memcheck:Param|write(buf)|fun:fill"), &evidence));
}

#[test]
fn a_leak_is_matched_by_its_class_with_or_without_inlined_frames() {
    for (lines, hidden) in [
        ("fun:malloc|fun:make|fun:main", 30),
        ("fun:malloc|fun:main", 30),
        ("match-leak-kinds: possible, reachable|fun:malloc", 20),
        ("fun:calloc", 0),
    ] {
        let run = with_file(&entry(&format!("Memcheck:Leak|{lines}")), "").unwrap();
        let totals = run.session.leaks(&[leak(LeakClass::Definite, 10), leak(LeakClass::Possible, 20)]);
        assert_eq!(totals.suppressed.bytes, hidden, "{lines}");
    }
}

#[test]
fn a_file_is_read_however_it_was_saved() {
    let clean = format!("# why\n{}", entry("Memcheck:Addr4|fun:fill"));
    for text in [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', " \t\n\n\t "),
        clean.replace(':', ": "),
        clean.trim_end().to_owned(),
        format!("\u{feff}{clean}"),
    ] {
        assert!(hides(&text, &overflow(&PROGRAM.first)), "{text:?}");
    }
}

#[test]
fn a_bad_file_is_named_with_its_line() {
    for (text, expected) in [
        (entry("Memcheck:Leek|fun:f"), "line 3: unknown kind \"Memcheck:Leek\"; did you mean \"Leak\"?"),
        (entry("Memchek:Leak|fun:f"), "line 3: unknown tool \"Memchek\"; did you mean \"Memcheck\"?"),
        (entry("Memcheck:Param|fun:f"), "line 4: Param needs a line such as write(buf) before the frames"),
        (entry("Memcheck:Cond|func:f"), "line 4: expected fun:, obj:, src: or ..., found \"func:f\""),
        (entry("Memcheck:Cond|..."), "line 2: \"name\" needs at least one fun:, obj: or src: line"),
        ("\n{\nname\nMemcheck:Cond\nfun:f\n".into(), "line 2: this entry has no closing \"}\""),
    ] {
        let error = with_file(&text, "").err().unwrap();
        assert!(error.starts_with("cannot read suppressions from /") && error.ends_with(expected), "{error}");
    }
}

/// From Debian's libglib2.0-dev, python3 and valgrind.
#[test]
fn real_projects_files_are_read_and_hide_nothing_else() {
    for file in [
        "/usr/share/glib-2.0/valgrind/glib.supp",
        "/usr/lib/valgrind/python3.supp",
        "/usr/libexec/valgrind/default.supp",
    ] {
        let run = Run::new(&format!("--suppressions={file}"));
        assert!(run.session.report(&overflow(&PROGRAM.first)).is_error);
        assert_eq!(run.session.leaks(&[leak(LeakClass::Definite, 10)]).suppressed.blocks, 0);
    }
}

#[test]
fn generated_entries_hide_what_they_were_made_for() {
    let report = |run: &Run| {
        let parameter = Some(Parameter { syscall: "read", name: "buf" });
        let release =
            |kind| Problem::Release { kind, address: START, family: Family::New, size: None, alignment: None };
        let request =
            |problem| Problem::Request { problem, function: "realloc", size: 0, count: None, alignment: Some(3) };
        for problem in [
            Problem::access(Kind::HeapUseAfterFree, Op::Read, START, 3),
            Problem::access(Kind::WildAccess, Op::Execute, START, 0),
            Problem::Access { kind: Kind::HeapBufferOverflow, op: Op::Write, address: START, size: 99, parameter },
            Problem::undefined(Use::Branch, 4),
            Problem::undefined(Use::Address, 8),
            release(Kind::AllocDeallocMismatch),
            request(RequestProblem::TooLarge),
            request(RequestProblem::ZeroSize),
            request(RequestProblem::BadAlignment),
            Problem::Overlap { function: "memcpy", destination: START, source: START, length: None },
        ] {
            run.session.report(&Evidence { block: Some(block()), ..Evidence::new(problem, &PROGRAM.first) });
        }
        run.session.leaks(&[leak(LeakClass::Definite, 10)]);
        run.session.finish().errors
    };
    let first = Run::new("--gen-suppressions=all --report-style=classic --show-realloc-size-zero=yes");
    assert_eq!(report(&first), 11);
    let entries: String = first.log().split_inclusive('\n').filter(|line| !line.starts_with("==")).collect();
    let second = with_file(&entries, "--report-style=classic --show-realloc-size-zero=yes").unwrap();
    assert_eq!(report(&second), 0);
    assert!(second.log().ends_with("ERROR SUMMARY: 0 errors from 0 contexts (suppressed: 11 from 11)\n"));
}

#[test]
fn options_turn_some_errors_off() {
    let evidence = overflow(&PROGRAM.first);
    assert!(!Run::new("--ignore-ranges=0x10-0x20,0x5010-0x5010").session.report(&evidence).is_error);
    assert!(Run::new("--ignore-ranges=0x5000-0x500f").session.report(&evidence).is_error);
    let zero = Problem::Request {
        problem: RequestProblem::ZeroSize,
        function: "realloc",
        size: 0,
        count: None,
        alignment: None,
    };
    assert!(!Run::new("--show-realloc-size-zero=no").session.report(&Evidence::new(zero, &PROGRAM.first)).is_error);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_file_is_read_or_refused_in_one_line(
        text in r"((\{|\}|\.\.\.|Memcheck:(Leak|Param|Addr4)|(fun|obj|src|match-leak-kinds):.{0,4}|.{0,5})\n){0,9}"
    ) {
        match with_file(&text, "") {
            Ok(run) => _ = run.session.report(&overflow(&PROGRAM.first)),
            Err(error) => prop_assert!(error.contains(": line ") && !error.contains('\n'), "{error}"),
        }
    }
}
