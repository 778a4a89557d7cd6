//! Each sample gives the findings that are listed beside it.

use crate::{events, findings, sample, samples};
use serde_json::Value;
use vakt_finding::Kind;
use vakt_logs::{Event, Notice};

fn holds(found: &Value, expected: &Value) -> bool {
    match expected {
        Value::Object(fields) => fields.iter().all(|(key, value)| holds(&found[key], value)),
        _ => found == expected,
    }
}

#[test]
fn samples_give_their_listed_findings() {
    let folders = ["asan", "hwasan", "kasan", "lsan", "msan", "none", "tsan", "ubsan", "valgrind", "unedited"];
    for (name, log) in samples(&[&folders[..], &["android", "drmemory", "glibc", "miri"]].concat()) {
        let expected: Vec<Value> = serde_json::from_str(&sample(&name.replace(".log", ".json"))).unwrap();
        let found = findings(log);
        assert_eq!(found.len(), expected.len(), "{name}: {found:#?}");
        for (finding, mut expected) in found.iter().zip(expected) {
            let fields = expected.as_object_mut().unwrap();
            let (function, line) = (fields.remove("function"), fields.remove("line"));
            let has_place = finding.stack.iter().any(|frame| {
                let name = frame.function.as_deref().unwrap_or_default();
                function.as_ref().is_none_or(|function| name.starts_with(function.as_str().unwrap()))
                    && line.as_ref().is_none_or(|line| frame.line.is_some_and(|found| line == found))
            });
            let json = finding.to_json();
            assert!(has_place || (function.is_none() && line.is_none()), "{name}: {function:?} {line:?} in {json}");
            assert!(holds(&serde_json::from_str(&json).unwrap(), &expected), "{name}: {expected} in {json}");
        }
    }
}

#[test]
fn unknown_reports_are_kept_under_their_own_names() {
    for (log, check) in [
        ("==7==ERROR: AddressSanitizer: some-new-check on address 0x10\n    #0 0x12 in f /a.c:3\n", "some-new-check"),
        ("==7== \n==7== Some new complaint: 3 of them\n==7==    at 0x12: f (a.c:3)\n", "Some new complaint"),
        ("<error><kind>New</kind><what>Odd</what><stack><frame><ip>0x12</ip><line>3</line></frame></stack>", "New"),
        ("BUG: KASAN: some-new-check in f+0x12/0x20 a.c:3\n", "some-new-check"),
    ] {
        let [finding] = &findings(log)[..] else { panic!("{log}") };
        assert_eq!(
            (finding.kind, finding.check.as_deref(), finding.stack[0].line),
            (Kind::Other, Some(check), Some(3))
        );
    }
    assert_eq!(findings("==7==ERROR: AddressSanitizer: ")[0].check.as_deref(), Some("unreadable-report"));
}

#[test]
fn a_checkers_own_failure_is_a_notice() {
    let log =
        "==7==LeakSanitizer has encountered a fatal error.\n==7==HINT: LeakSanitizer does not work under ptrace\n";
    assert_eq!(events(log), [Event::Notice(Notice::ToolFailed("LeakSanitizer has encountered a fatal error.".into()))]);
}

#[test]
fn talk_about_errors_is_no_report() {
    for log in [
        "panic: runtime error: index out of range [5] with length 3\nmain.go:12:3: runtime error: slice bounds\n",
        "Fix an Invalid read of size 4 in the parser\n",
        "#0  0x0000555555555131 in crash () at a.c:3\n#1 0x0000555555555150 in main () at a.c:7\n",
        "<testcase><error>timed out</error></testcase>\n",
        "Call Trace:\n dump_stack+0x10/0x20\n",
    ] {
        assert_eq!(findings(log), [], "{log}");
    }
}

#[test]
fn a_question_that_quotes_its_log_counts_once() {
    for (name, quotation) in [
        ("asan/index-clang19.log", "What is ERROR: AddressSanitizer: stack-buffer-overflow on address?"),
        (
            "asan/index-clang19.log",
            "SUMMARY: AddressSanitizer: stack-buffer-overflow /home/dev/project/index.cpp:3:12 in myFunction(double*, int)",
        ),
        ("valgrind/off-by-one.log", "Why do I get Invalid write of size 4 here?"),
    ] {
        let log = sample(name);
        assert_eq!(findings(format!("{quotation}\n\n{log}")), findings(&log), "{quotation}");
        assert_eq!(findings(format!("{log}\n\n{quotation}\n")), findings(&log), "{quotation}");
    }
}

#[test]
fn the_name_of_a_rust_test_before_a_headline_changes_nothing() {
    let log = sample("miri/freed.log");
    assert_eq!(findings(format!("test queue::tests::pops ... {log}")), findings(&log));
}

#[test]
fn a_report_that_lost_its_head_is_still_read() {
    let log = sample("asan/freed-node-macos.log");
    for start in ["READ of size", "    #1 0x563eeb2c9aca", "freed by", "previously", "SUMMARY"] {
        let [finding] = &findings(&log[log.find(start).unwrap()..])[..] else { panic!("{start}") };
        let place = finding.place().unwrap();
        assert_eq!(
            (finding.kind, place.function.as_deref(), place.line),
            (Kind::HeapUseAfterFree, Some("finish"), Some(5))
        );
    }
}

#[test]
fn a_programs_message_in_the_xml_is_no_part_of_the_error_before_it() {
    let stack = |function| format!("<stack>\n<frame>\n<ip>0x10</ip>\n<fn>{function}</fn>\n</frame>\n</stack>\n");
    let error = format!("<error>\n<tid>1</tid>\n<what>Invalid read of size 4</what>\n{}</error>\n", stack("f"));
    let message = format!("<clientmsg>\n<tid>2</tid>\n<text>hello\n</text>\n{}</clientmsg>\n", stack("g"));
    let alone = findings(&error);
    assert_eq!(alone.len(), 1);
    assert_eq!(findings(error + &message), alone);
}

#[test]
fn a_kernel_stack_of_bare_addresses_needs_none_in_its_headline() {
    let log = "BUG: KASAN: invalid-access\nCall Trace:\n 0x0000000000001300\n 0x0000000000002000\n";
    assert_eq!(findings(log)[0].stack.len(), 2);
}
