mod common;

use common::{PROGRAM, Run, START, block, leak, overflow};
use vakt_report::finding::{Family, Kind, LeakClass, Op, RequestProblem, Use};
use vakt_report::{Block, Evidence, FatalSignal, HeapUsage, LeakRecord, Origin, Parameter, Problem};

const SEGV_AT_8: FatalSignal = FatalSignal { number: 11, code: 1, address: 8 };

/// One error of each sort that Memcheck has, then the end of the run.
fn report_everything(run: &Run) {
    let (first, second) = (&PROGRAM.first[..], &PROGRAM.second[..]);
    let (live, freed) = (Some(block()), Some(Block { freed: Some(&PROGRAM.freed), ..block() }));
    let origin = Some(Origin::Heap { allocated: &PROGRAM.allocated, size: Some(16), offset: Some(4) });
    let parameter = Some(Parameter { syscall: "write", name: "buf" });
    let release = |kind, family| Problem::Release { kind, address: START, family, size: None, alignment: None };
    let in_buffer = Problem::Undefined { used_as: Use::SyscallBuffer, size: 1, address: Some(START + 4), parameter };
    let request = Problem::Request {
        problem: RequestProblem::TooLarge,
        function: "malloc",
        size: -5_i64 as u64,
        count: None,
        alignment: None,
    };
    for evidence in [
        overflow(first),
        overflow(first),
        Evidence {
            block: freed,
            thread: 2,
            ..Evidence::new(Problem::access(Kind::HeapUseAfterFree, Op::Write, START + 4, 4), second)
        },
        Evidence { origin, ..Evidence::new(Problem::undefined(Use::Branch, 4), first) },
        Evidence { block: live, ..Evidence::new(in_buffer, second) },
        Evidence { block: freed, ..Evidence::new(release(Kind::DoubleFree, Family::Malloc), &PROGRAM.freed) },
        Evidence { block: live, ..Evidence::new(release(Kind::AllocDeallocMismatch, Family::New), &PROGRAM.freed) },
        Evidence::new(request, &PROGRAM.allocated),
        Evidence::new(
            Problem::Overlap { function: "memcpy", destination: START + 1, source: START, length: Some(8) },
            first,
        ),
    ] {
        assert!(run.session.report(&evidence).is_error);
    }
    run.session.fatal(&Evidence::new(Problem::access(Kind::NullDereference, Op::Write, 8, 4), second), SEGV_AT_8);
    run.session.heap_summary(&HeapUsage {
        allocations: 1200,
        frees: 1197,
        bytes_allocated: 99000,
        bytes_in_use: 2064,
        blocks_in_use: 3,
    });
    let owner = LeakRecord { indirect_bytes: 2000, ..leak(LeakClass::Definite, 16) };
    run.session.leaks(&[owner, leak(LeakClass::Indirect, 2000), leak(LeakClass::Reachable, 48)]);
    run.session.finish();
}

#[test]
fn the_classic_style_has_valgrinds_headlines_and_summaries() {
    let run = Run::new("--report-style=classic");
    report_everything(&run);
    insta::assert_snapshot!(run.steady_log());
}

#[test]
fn the_xml_is_protocol_4_with_classic_kinds_only() {
    let run =
        Run::new("--xml=yes --xml-file=/xml --gen-suppressions=all --xml-user-comment=<!-- --personality=valgrind");
    report_everything(&run);
    let text = run.writes("/xml").concat();
    let document = roxmltree::Document::parse(&text).unwrap();
    let texts = |tag| {
        Vec::from_iter(document.descendants().filter(|node| node.has_tag_name(tag)).map(|node| node.text().unwrap()))
    };
    assert_eq!(texts("protocolversion"), ["4"]);
    assert_eq!(texts("state"), ["RUNNING", "FINISHED"]);
    assert_eq!(texts("usercomment"), ["<!--"]);
    assert!(texts("arg").contains(&"<a> & b"));
    let kinds = "InvalidWrite InvalidWrite UninitCondition SyscallParam InvalidFree MismatchedFree ClientCheck Overlap \
                 InvalidWrite Leak_DefinitelyLost";
    assert_eq!(texts("kind").join(" "), kinds);
    assert_eq!(texts("leakedbytes"), ["2016"]);
    assert_eq!(texts("signame"), ["SIGSEGV"]);
    assert_eq!(texts("count")[..2], ["2", "1"]);
    assert_eq!(
        texts("rawtext")[0],
        "\n{\n   <insert_a_suppression_name_here>\n   Memcheck:Addr4\n   fun:fill\n   fun:main\n}\n"
    );
    assert!(!run.log().contains("Invalid write"));
}

#[test]
fn a_finding_has_names_lines_and_inlined_frames() {
    let run = Run::new("");
    run.session.report(&overflow(&PROGRAM.first));
    let [finding] = &run.findings()[..] else { panic!("expected one finding") };
    let places = |stack: &[vakt_report::finding::Frame]| {
        Vec::from_iter(stack.iter().map(|frame| (frame.function.clone().unwrap(), frame.line)))
    };
    assert_eq!(places(&finding.stack), [("fill".into(), Some(24)), ("main".into(), Some(30))]);
    assert_eq!(
        places(&finding.allocated),
        [("malloc".into(), None), ("make".into(), Some(20)), ("main".into(), Some(29))]
    );
    let object = finding.object.as_ref().unwrap();
    assert_eq!((object.size, object.offset), (Some(16), Some(16)));
    assert!(run.writes("standard error")[0].starts_with(&format!("error: {}", finding.summary)));
}

#[test]
fn repeats_are_counted_and_shown_once() {
    let run = Run::new("--error-exitcode=7");
    let evidence = overflow(&PROGRAM.first);
    assert!(!run.session.count_repeat(&evidence.problem, evidence.stack, 1));
    assert!(run.session.report(&evidence).is_new);
    std::thread::scope(|scope| {
        for thread in 2..6 {
            let session = &run.session;
            let problem = Problem::access(Kind::HeapBufferOverflow, Op::Write, START + 64, 4);
            scope.spawn(move || assert!((0..1000).all(|_| session.count_repeat(&problem, &PROGRAM.first, thread))));
        }
    });
    assert!(run.session.report(&overflow(&PROGRAM.second)).is_new);
    let outcome = run.session.finish();
    assert_eq!((outcome.errors, outcome.exit_code, run.findings().len()), (4002, Some(7), 2));
    assert!(run.log().ends_with("vakt: 2 errors found, 4,002 times in all\n"));
}

#[test]
fn errors_deep_in_a_library_are_told_apart_by_the_programs_line() {
    let deep = |stack: &[u64]| [&[0x100, 0x200, 0x300, 0x400, stack[0] + 1], &stack[1..]].concat();
    for (options, expected) in [("", 2), ("--personality=valgrind", 1)] {
        let run = Run::new(options);
        for stack in [&PROGRAM.first, &PROGRAM.second, &PROGRAM.first] {
            run.session.report(&overflow(&deep(stack)));
        }
        assert_eq!((run.findings().len(), run.session.error_count()), (expected, 3));
    }
}

#[test]
fn a_clean_run_says_one_line_or_nothing() {
    for (options, expected) in [("", "vakt: no errors found\n"), ("-q", ""), ("-q --report-style=classic", "")] {
        let run = Run::new(&format!("--error-exitcode=1 {options}"));
        run.session.heap_summary(&HeapUsage::default());
        run.session.leaks(&[]);
        assert_eq!((run.session.finish().exit_code, run.log().as_str()), (None, expected));
    }
}

#[test]
fn leak_options_choose_what_is_shown_and_what_counts() {
    use LeakClass::{Definite, Indirect, Possible, Reachable};
    for (options, shown, errors) in [
        ("", &[Definite, Possible][..], 1),
        ("--errors-for-leak-kinds=definite,possible", &[Definite, Possible], 2),
        ("--leak-check=summary", &[], 0),
        ("--show-leak-kinds=all", &[Definite, Indirect, Possible, Reachable], 1),
        ("--show-leak-kinds=none --errors-for-leak-kinds=all", &[], 4),
        ("--errors-for-leak-kinds=none", &[Definite, Possible], 0),
    ] {
        let run = Run::new(options);
        let totals = run.session.leaks(&LeakClass::ALL.map(|class| leak(class, 10)));
        assert_eq!(totals.of(Reachable).bytes, 10);
        assert_eq!(
            Vec::from_iter(run.findings().into_iter().map(|finding| finding.leak.unwrap().class)),
            shown,
            "{options}"
        );
        assert_eq!(run.session.finish().errors, errors, "{options}");
    }
}

#[test]
fn a_signal_belongs_to_the_error_at_its_operation() {
    let null = Evidence::new(Problem::access(Kind::NullDereference, Op::Write, 8, 4), &PROGRAM.first);
    let run = Run::new("");
    run.session.report(&null);
    run.session.fatal(&Evidence::new(Problem::Signal, &PROGRAM.first), SEGV_AT_8);
    assert_eq!(run.findings().len(), 1);
    assert!(run.log().ends_with("vakt: the program was stopped at that operation by SIGSEGV (a segmentation fault)\n"));

    let run = Run::new("");
    run.session.report(&null);
    run.session.fatal(&Evidence::new(Problem::Signal, &PROGRAM.second), SEGV_AT_8);
    let second = &run.findings()[1];
    assert_eq!(
        (second.kind, second.signal.as_ref().unwrap().code.as_deref()),
        (Kind::NullDereference, Some("SEGV_MAPERR"))
    );

    let run = Run::new("-q");
    run.session.fatal(&Evidence::new(Problem::Signal, &PROGRAM.first), FatalSignal { number: 13, code: 0, address: 0 });
    assert_eq!((run.findings().len(), run.log().as_str()), (0, ""));
}

#[test]
fn a_baseline_hides_what_it_holds_and_nothing_else() {
    let old = Run::new("");
    old.session.report(&overflow(&PROGRAM.first));
    old.session.leaks(&[leak(LeakClass::Definite, 16)]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, old.writes("/json").concat().replace('\n', "\r\n") + "{\"type\":\"fin").unwrap();

    let new = Run::new(&format!("--baseline={}", file.path().display()));
    assert!(!new.session.report(&overflow(&PROGRAM.first)).is_error);
    assert!(new.session.report(&overflow(&PROGRAM.second)).is_error);
    new.session.leaks(&[leak(LeakClass::Definite, 32)]);
    assert_eq!((new.session.finish().errors, new.findings().len()), (1, 1));
    assert!(new.log().contains("is cut short") && new.log().ends_with("1 error found; 2 already in the baseline\n"));

    std::fs::write(&file, "==1== a log\n").unwrap();
    assert!(
        Run::try_new(&format!("--baseline={}", file.path().display()))
            .err()
            .unwrap()
            .contains("line 1: not a JSON object")
    );
}

#[test]
fn a_baseline_may_be_indented_or_torn_in_the_middle() {
    let old = Run::new("");
    old.session.report(&overflow(&PROGRAM.first));
    let line = old.findings()[0].to_json();
    let indented = format!("{:#}", serde_json::from_str::<serde_json::Value>(&format!("[{line}]")).unwrap());
    for text in [indented, format!("{}{line}\n", &line[..60])] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &text).unwrap();
        let new = Run::new(&format!("--baseline={}", file.path().display()));
        assert!(!new.session.report(&overflow(&PROGRAM.first)).is_error, "{text}");
    }
}

#[test]
fn the_xml_has_what_the_protocol_requires_of_messages_and_stacks() {
    let run = Run::new("--xml=yes --xml-file=/xml");
    run.session.relay(2, "a < b\nc\n");
    run.session.report(&overflow(&[]));
    run.session.finish();
    let text = run.writes("/xml").concat();
    let document = roxmltree::Document::parse(&text).unwrap();
    let inside = |tag| {
        let children = document.descendants().find(|node| node.has_tag_name(tag)).unwrap().children();
        Vec::from_iter(children.filter(|node| node.is_element()).map(|node| (node.tag_name().name(), node.text())))
    };
    assert_eq!(inside("clientmsg"), [("tid", Some("2")), ("text", Some("a < b\nc"))]);
    assert_eq!(inside("stack")[0].0, "frame");
}

#[test]
fn output_that_fails_is_named() {
    assert_eq!(Run::try_new("--log-file=/denied").err().unwrap(), "cannot write the log to /denied: permission denied");
    let run = Run::new("-q --json-file=/full");
    run.session.report(&overflow(&PROGRAM.first));
    assert_eq!(run.session.finish().exit_code, Some(74));
    assert_eq!(run.log().matches("vakt: cannot write the findings to /full").count(), 1);
    assert!(run.log().contains("[heap-buffer-overflow]"));
}

#[test]
fn markers_stamps_and_the_first_error() {
    let run = Run::new(
        "-q --report-style=classic --error-markers=BEGIN,END --time-stamp=yes --exit-on-first-error=yes --error-exitcode=3 --num-callers=1",
    );
    assert_eq!(run.session.report(&overflow(&PROGRAM.first)).exit_now, Some(3));
    let log = run.log();
    assert!(log.lines().all(|line| line.starts_with("==00:00:0")));
    let lines = Vec::from_iter(log.lines().map(|line| line.split_once("== ").unwrap().1));
    assert_eq!(lines[..2], ["BEGIN", "Invalid write of size 4"]);
    assert!(lines.windows(2).any(|it| it == ["END", "Exit program on first error (--exit-on-first-error=yes)"]));
}

#[test]
fn past_the_limit_errors_are_left_out_of_the_log_alone() {
    for (options, shown) in [("", 1000), ("--error-limit=no", 1002)] {
        let run = Run::new(&format!("--report-style=classic {options}"));
        for pc in 0..1002 {
            run.session.report(&Evidence::new(Problem::undefined(Use::Branch, 4), &[0x1000 + pc]));
        }
        assert_eq!(run.log().matches("Conditional jump").count(), shown);
        assert_eq!((run.findings().len(), run.session.error_count()), (1002, 1002));
    }
}

#[test]
fn a_child_starts_afresh() {
    let run = Run::new("--xml=yes --xml-file=/xml --child-silent-after-fork=yes");
    run.session.report(&overflow(&PROGRAM.first));
    let before = (run.log(), run.writes("/xml"));
    drop(run.session.lock_for_fork());
    run.session.after_fork();
    assert_eq!(run.session.error_count(), 0);
    run.session.report(&overflow(&PROGRAM.second));
    run.session.finish();
    assert_eq!((run.log(), run.writes("/xml")), before);
    assert_eq!(run.findings().len(), 2);
}
