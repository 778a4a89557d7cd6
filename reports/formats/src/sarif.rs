//! SARIF 2.1.0, as code hosts and editors read it.

use crate::{Entry, Merged, relative, story};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;
use vakt_explain::text::printable;
use vakt_explain::{Explainer, severity};
use vakt_finding::{Frame, Kind, own_frame};

const SCHEMA: &str = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ROOT: &str = "%SRCROOT%";
const NOT_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// What each kind means, and its number in the Common Weakness Enumeration.
fn meaning(kind: Kind) -> (&'static str, Option<u32>) {
    match kind {
        Kind::HeapBufferOverflow => ("Access past either end of a heap block", Some(119)),
        Kind::StackBufferOverflow => ("Access past either end of a local variable", Some(119)),
        Kind::GlobalBufferOverflow => ("Access past either end of a global variable", Some(119)),
        Kind::HeapUseAfterFree => ("Access to a block that was freed", Some(416)),
        Kind::StackUseAfterReturn => ("Access to a variable of a function that has returned", Some(562)),
        Kind::StackUseAfterScope => ("Access to a variable whose scope has ended", Some(825)),
        Kind::DoubleFree => ("A block was freed twice", Some(415)),
        Kind::BadFree => ("Release of an address that starts no block", Some(763)),
        Kind::AllocDeallocMismatch => ("A release does not match its allocation", Some(762)),
        Kind::BadAllocation => ("Allocation with an impossible size or alignment", Some(687)),
        Kind::NullDereference => ("Access through a null pointer", Some(476)),
        Kind::WildAccess => ("Access to memory that the program does not own", Some(119)),
        Kind::StackOverflow => ("The stack grew past its limit", Some(770)),
        Kind::UninitializedValue => ("The program depends on a value that was never initialized", Some(908)),
        Kind::Overlap => ("Source and destination overlap", Some(475)),
        Kind::Leak => ("A block was never freed", Some(401)),
        Kind::DataRace => ("Two threads reach the same memory with nothing to order them", Some(362)),
        Kind::LockOrder => ("Locks are taken in an order that can deadlock", Some(833)),
        Kind::ThreadApiMisuse => ("A thread or lock function was used wrongly", None),
        Kind::UndefinedBehavior => ("An operation whose result the language does not define", Some(758)),
        Kind::FatalSignal => ("The program died of a signal", None),
        Kind::Other => ("Another error that a checker reported", None),
    }
}

pub fn write(merged: &Merged, explainer: &mut Explainer, root: &Path, out: &mut dyn Write) -> io::Result<()> {
    let kinds: BTreeSet<Kind> = merged.entries().map(|entry| entry.finding.kind).collect();
    let rules: Vec<Value> = kinds.into_iter().map(rule).collect();
    let tool = json!({"driver": {"name": "Vakt", "semanticVersion": env!("CARGO_PKG_VERSION"), "rules": rules}});
    let folder = format!("{}/", root.to_string_lossy().trim_end_matches('/'));
    let bases = json!({ROOT: {"uri": format!("file://{}", encode(&folder))}});
    // Results go out one at a time, so that a large report is never in memory twice.
    write!(out, r#"{{"$schema":"{SCHEMA}","version":"2.1.0","runs":[{{"tool":{tool},"#)?;
    let notes = Vec::from_iter(merged.caveats().iter().map(|line| json!({"level": "note", "message": message(line)})));
    write!(out, r#""invocations":[{}],"#, json!({"executionSuccessful": true, "toolExecutionNotifications": notes}))?;
    write!(out, r#""originalUriBaseIds":{bases},"columnKind":"unicodeCodePoints","results":["#)?;
    for (number, entry) in merged.entries().enumerate() {
        write!(out, "{}\n{}", if number == 0 { "" } else { "," }, result(entry, explainer, root))?;
    }
    writeln!(out, "\n]}}]}}")
}

fn rule(kind: Kind) -> Value {
    let (text, weakness) = meaning(kind);
    let tags: Vec<String> = weakness.map(|number| format!("external/cwe/cwe-{number}")).into_iter().collect();
    json!({"id": kind.name(), "shortDescription": {"text": text}, "help": {"text": text}, "properties": {"tags": tags}})
}

fn result(entry: &Entry, explainer: &mut Explainer, root: &Path) -> Value {
    let finding = &entry.finding;
    let mut place = finding.place().map_or_else(|| json!({}), |frame| location(frame, root));
    // Code hosts refuse a result that names no file.
    if place["physicalLocation"].is_null() {
        place["physicalLocation"] = json!({"artifactLocation": artifact(&entry.first_file, root)});
    }
    let likely = explainer.likely(finding).map(|guess| format!(" Likely: {guess}")).unwrap_or_default();
    let stacks = story(finding).map(|(label, stack)| {
        let frames: Vec<Value> = stack.iter().map(|frame| json!({"location": location(frame, root)})).collect();
        json!({"message": message(label), "frames": frames})
    });
    let steps = story(finding).filter_map(|(label, stack)| {
        let mut step = location(own_frame(stack).filter(|frame| frame.file.is_some())?, root);
        step["message"] = message(label);
        Some(json!({"location": step}))
    });
    let fingerprint = finding.fingerprint_or_computed();
    let mut result = json!({
        "ruleId": finding.kind.name(),
        "level": severity(finding).name(),
        "message": message(&format!("{}.{likely}", finding.summary)),
        "locations": [place],
        // GitHub reads the second alone.
        "partialFingerprints": {"vakt/v1": fingerprint, "primaryLocationLineHash": format!("{fingerprint}:1")},
        "occurrenceCount": entry.times_seen().max(1),
        "stacks": without_repeats(stacks),
    });
    let steps: Vec<Value> = steps.collect();
    if steps.len() > 1 {
        result["codeFlows"] = json!([{"threadFlows": [{"locations": steps}]}]);
    }
    result
}

/// The schema wants a result's stacks to differ.
fn without_repeats(values: impl Iterator<Item = Value>) -> Vec<Value> {
    values.fold(Vec::new(), |mut distinct, value| {
        if !distinct.contains(&value) {
            distinct.push(value);
        }
        distinct
    })
}

/// In a message, `{0}` is a placeholder and `[text](target)` a link.
fn message(text: &str) -> Value {
    json!({"text": printable(text).replace('{', "{{").replace('}', "}}").replace("](", "] (")})
}

fn location(frame: &Frame, root: &Path) -> Value {
    let mut location = json!({});
    if let Some(function) = &frame.function {
        location["logicalLocations"] = json!([{"fullyQualifiedName": function, "kind": "function"}]);
    }
    if let Some(file) = frame.file.as_ref().or(frame.module.as_ref()) {
        location["physicalLocation"] = json!({"artifactLocation": artifact(file, root)});
    }
    if let Some(line) = frame.line.filter(|&line| line > 0 && frame.file.is_some()) {
        let region = &mut location["physicalLocation"]["region"];
        region["startLine"] = line.into();
        if let Some(bytes) = frame.column.and_then(|column| (column as usize).checked_sub(1)) {
            let before = frame.source.as_ref().and_then(|text| text.get(..bytes));
            region["startColumn"] = (before.map_or(bytes, |text| text.chars().count()) + 1).into();
        }
    }
    location
}

fn artifact(file: &str, root: &Path) -> Value {
    match relative(file, root) {
        path if path.starts_with('/') => json!({"uri": format!("file://{}", encode(path))}),
        path => match path.split_once(":\\").filter(|(drive, _)| drive.len() == 1) {
            Some((drive, rest)) => {
                json!({"uri": format!("file:///{}:/{}", encode(drive), encode(&rest.replace('\\', "/")))})
            }
            None => json!({"uri": encode(path), "uriBaseId": ROOT}),
        },
    }
}

fn encode(path: &str) -> String {
    utf8_percent_encode(path, NOT_IN_PATHS).to_string()
}
