//! A log that was pasted, prefixed, mixed or cut gives the findings of the clean one.

use crate::{events_in_chunks, findings, only_findings, samples};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use std::sync::LazyLock;
use vakt_finding::{Finding, Frame};

static LOGS: LazyLock<Vec<(String, String)>> =
    LazyLock::new(|| samples(&["unedited", "kasan", "android", "drmemory", "glibc", "miri"]));

/// A name, and what becomes of a line with its number.
type Damage = (&'static str, fn(usize, &str) -> String);

const DAMAGES: &[Damage] = &[
    ("CRLF", |_, line| format!("{line}\r\n")),
    ("CR", |_, line| format!("{line}\r")),
    ("one line", |_, line| format!("{} ", line.split_whitespace().collect::<Vec<_>>().join(" "))),
    ("one line with its spaces", |_, line| format!("{line} ")),
    ("no indentation", |_, line| format!("{}\n", line.trim())),
    ("double spacing", |_, line| format!("{line}\n\n")),
    ("no blank lines", |_, line| if line.trim().is_empty() { String::new() } else { format!("{line}\n") }),
    ("quoted twice", |_, line| format!("> > {line}\n")),
    ("comment", |_, line| format!("// {line}\n")),
    ("TAP", |_, line| format!("# {line}\n")),
    ("diff", |_, line| format!("+{line}\n")),
    ("pytest", |_, line| format!("E       {line}\n")),
    ("line numbers", |n, line| format!("{n:6}\t{line}\n")),
    ("grep", |n, line| format!("logs/run.txt-{n}-{line}\n")),
    ("CTest", |_, line| format!("12: {line}\n")),
    ("GitHub", |n, line| format!("test\tRun it\t2025-03-04T09:15:{:02}.{n:07}Z {line}\n", n / 9 % 60)),
    ("BuildKit", |n, line| format!("#12 {}.{n:03} {line}\n", n / 7)),
    ("journal", |n, line| format!("Mar 04 09:15:{:02} host app[812]: {line}\n", n / 5 % 60)),
    ("logcat", |n, line| format!("03-04 09:15:27.{n:03}  4377  4377 I app     : {line}\n")),
    ("epoch", |n, line| format!("[{}] {line}\n", 1_741_079_727 + n / 3)),
    ("Chromium", |n, line| format!("[812:0304/0915{:02}.{n:06}:ERROR:run.cc(12)] {line}\n", n / 9 % 60)),
    ("colour", |_, line| format!("\x1b[0K\x1b[1;31m{line}\x1b[0m\n")),
    ("colour without its escape", |_, line| format!("[31m{line}[0m\n")),
    ("JSON lines", |n, line| format!("{{\"log\":{},\"time\":\"09:15:27.{n}Z\"}}\n", quoted(&format!("{line}\n")))),
    ("JSON messages", |n, line| format!("{{\"time\":\"09:15:27.{n}Z\",\"message\":{}}}\n", quoted(line))),
    ("JSON string", |_, line| quoted(&format!("{line}\n"))[1..].strip_suffix('"').unwrap().to_owned()),
    ("no-break spaces", |_, line| format!("{}\n", line.replace(' ', "\u{a0}"))),
    ("curly quotes", |_, line| format!("{}\n", line.replace('\'', "\u{2019}"))),
    ("UTF-16", |_, line| format!("{line}\r\n").chars().flat_map(|c| [c, '\0']).collect()),
    ("other output", |n, line| {
        format!(
            "{line}\n{}",
            ["", "step #3 of 9: ok\n", "", "at 12:00 by admin (a.c:3)\n", "ptr 0x7ffd3e36cb70\n"][n % 5]
        )
    }),
];

fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap()
}

fn damaged(log: &str, damage: Damage) -> String {
    log.lines().enumerate().map(|(number, line)| damage.1(number, line)).collect()
}

/// What a finding says, without the free text that runs on to the next phrase when lines are joined.
fn gist(finding: &Finding) -> String {
    let calls = |stack: &[Frame]| {
        let placed = stack.iter().filter(|frame| frame.line.is_some() || frame.function_offset.is_some());
        placed.map(|frame| format!("{:?} {:?}:{:?}", frame.function, frame.file, frame.line)).collect::<Vec<_>>()
    };
    let Finding { kind, access, leak, stack, allocated, freed, origin, other, .. } = finding;
    let access = access.as_ref().map(|access| (access.op, access.size));
    let object = finding.object.as_ref().map(|object| (&object.name, object.storage, object.size, object.offset));
    let stacks = [stack, allocated, freed, origin, other].map(|stack| calls(stack));
    let (check, signal) = (&finding.check, finding.signal.as_ref().map(|signal| &signal.name));
    format!("{kind} {check:?} {access:?} {object:?} {leak:?} {signal:?} {stacks:?}")
}

fn gists(log: impl AsRef<[u8]>) -> Vec<String> {
    findings(log).iter().map(gist).collect()
}

#[test]
fn every_damage_to_every_log_changes_nothing() {
    let mut wrong = Vec::new();
    for (name, log) in &*LOGS {
        let clean = gists(log);
        let is_ambiguous = |damage: &Damage| match damage.0 {
            // A prefix that touches the file name or number at the start of a line cannot be told from part of it.
            "diff" | "grep" => {
                ["unedited/ubsan", "ubsan-overflow", "glibc/old-form"].iter().any(|it| name.contains(it))
            }
            // Only the column in a line of source tells Miri's local variable from a heap block.
            "one line" | "one line with its spaces" => name.contains("miri/local"),
            _ => false,
        };
        for &damage in DAMAGES.iter().filter(|damage| !is_ambiguous(damage)) {
            let found = gists(damaged(log, damage));
            if found != clean {
                let first = found.iter().zip(&clean).find(|(found, clean)| found != clean);
                wrong.push(format!("{name}, {}: {} of {}: {first:#?}", damage.0, found.len(), clean.len()));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn logs_in_a_row_give_their_findings_in_a_row() {
    let whole: String = LOGS.iter().map(|(_, log)| log.as_str()).collect();
    let apart: Vec<String> = LOGS.iter().flat_map(|(_, log)| gists(log)).collect();
    let together = gists(whole);
    assert_eq!(together.iter().zip(&apart).find(|(a, b)| a != b), None);
    assert_eq!(together.len(), apart.len());
}

fn any_log() -> impl Strategy<Value = &'static str> {
    any::<Index>().prop_map(|index| index.get(&LOGS).1.as_str())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn chunks_may_end_anywhere(log in any_log(), size in 1..200_usize) {
        prop_assert_eq!(only_findings(events_in_chunks(log.as_bytes(), size)), findings(log));
    }

    #[test]
    fn labelled_logs_may_interleave(logs in [any_log(), any_log()], turns in prop::collection::vec(0..2_usize, 300)) {
        let mut lines = logs.map(str::lines);
        let rest = logs.iter().enumerate().flat_map(|(turn, log)| log.lines().map(move |_| turn));
        let line = |turn: usize| lines[turn].next().map(|line| format!("{} | {line}\n", ["api-1   ", "worker-1"][turn]));
        let mut mixed = gists(turns.into_iter().chain(rest).filter_map(line).collect::<String>());
        let mut apart: Vec<String> = logs.iter().flat_map(gists).collect();
        mixed.sort();
        apart.sort();
        prop_assert_eq!(mixed, apart);
    }

    #[test]
    fn a_cut_loses_only_the_last_report_before_it(log in any_log(), cut in any::<Index>()) {
        let (whole, start) = (gists(log), gists(&log.as_bytes()[..cut.index(log.len())]));
        let kept = start.len().saturating_sub(2);
        prop_assert!(start.len() <= whole.len() + 1);
        prop_assert_eq!(&start[..kept], &whole[..kept]);
    }

    /// Set `PROPTEST_CASES` to fuzz for longer.
    #[test]
    fn a_garbled_log_does_not_hide_the_next(
        logs in [any_log(), any_log()],
        edits in prop::collection::vec((any::<Index>(), any::<Index>(), 0..60_usize, 0..4_u8), 1..30),
    ) {
        let mut bytes = logs[0].as_bytes().to_vec();
        for (to, from, length, edit) in edits {
            let (to, from) = (to.index(bytes.len() + 1), from.index(logs[1].len()));
            let inserted: &[u8] = match edit {
                0 => &logs[1].as_bytes()[from..logs[1].len().min(from + length)],
                1 => ["é", "\u{2026}", "9223372036854775807", "ffffffffffffffff", "\\n ", "&#", "\x1b[", "("][from % 8].as_bytes(),
                2 => &[from as u8],
                _ => &[],
            };
            bytes.splice(to..bytes.len().min(to + length % 8), inserted.iter().copied());
        }
        bytes.extend(b"\n==99==ERROR: AddressSanitizer: attempting double-free on 0x10\n");
        prop_assert_eq!(findings(bytes).last().map(|finding| finding.pid), Some(Some(99)));
    }
}
