//! Junk, huge lines and logs that never end.

use crate::{events, findings, only_findings, sample};
use vakt_logs::{Event, Notice, Reader};

#[test]
fn junk_is_noticed_and_loses_nothing() {
    let log = sample("asan/index-clang19.log");
    let junk: Vec<u8> = (0..50_000_u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
    let events = events([b"text\n", &junk[..], log.as_bytes(), &junk].concat());
    assert!(matches!(events[0], Event::Notice(Notice::NotText(_))));
    assert_eq!(only_findings(events), findings(log));
}

#[test]
fn a_report_may_lie_across_the_pieces_of_a_huge_line() {
    let log = sample("asan/lesson-1-index-one-line.log");
    for before_boundary in [100, 500, (32 << 10) + 100, (32 << 10) + 500] {
        let filler = "x".repeat((1 << 20) - before_boundary);
        let events = events(format!("first\n{filler} {} {}", log.trim(), &filler[..50_000]));
        assert_eq!(events[0], Event::Notice(Notice::LongLine(2)));
        assert_eq!(only_findings(events), findings(&log), "{before_boundary}");
    }
}

#[test]
fn reports_leave_the_reader_while_the_log_goes_on() {
    let mut reader = Reader::default();
    assert_eq!(reader.feed(sample("asan/index-clang19.log").as_bytes()).len(), 1);
    // Reports that never end do not pile up.
    let headlines: String = (0..1000).map(|pid| format!("=={pid}== Invalid read of size 4\n")).collect();
    let released = reader.feed(headlines.as_bytes()).len();
    assert!(released > 700);
    assert_eq!(released + reader.finish().len(), 1000);
}

#[test]
fn silence_ends_a_whole_report_but_waits_for_a_symbolizer() {
    let mut reader = Reader::default();
    assert_eq!(reader.feed(b"a.c:3:1: runtime error: division by zero\n"), []);
    assert_eq!([reader.tick().len(), reader.tick().len()], [0, 1]);

    let log = sample("asan/index-clang19.log");
    let (head, frames) = log.split_at(log.find("    #0").unwrap());
    assert_eq!(reader.feed(head.as_bytes()), []);
    assert!((0..20).all(|_| reader.tick().is_empty()));
    assert_eq!(only_findings(reader.feed(frames.as_bytes())), findings(&log));
}

#[test]
fn an_endless_stack_is_cut() {
    let frames: String = (0..5000).map(|n| format!("    #{n} 0x10 in f /a.c:3\n")).collect();
    let [finding] = &findings(format!("==1==ERROR: AddressSanitizer: stack-overflow\n{frames}"))[..] else { panic!() };
    assert_eq!(finding.stack.len(), 512);
}
