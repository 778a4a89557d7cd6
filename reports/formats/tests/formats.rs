//! Merging, and each format as its readers see it.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;
use vakt_formats::{Format, Merged};

const HOSTILE: &str = "</pre><img src=x onerror=\"document.title='run'\">]]>&\x1b]0;x\x07";

fn record(kind: &str, function: &str) -> String {
    let frame = json!({"function": function, "file": format!("/src/{function}.c"), "line": 3, "source": function});
    format!("{{\"type\":\"finding\",\"version\":1,\"kind\":\"{kind}\",\"stack\":[{frame}],\"freed\":[{frame}]}}\n")
}

fn merged(text: &str) -> Merged {
    let mut merged = Merged::default();
    assert_eq!(merged.add("run.json", text).damage, []);
    merged
}

fn written(merged: &Merged, format: Format) -> String {
    let mut out = Vec::new();
    merged.write(format, Path::new("/src"), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

/// The page after its script has run.
fn in_browser(browser: &str, page: &str, fragment: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("page.html"), page).unwrap();
    let folder = folder.path().display();
    let output = Command::new(browser)
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"])
        .args([format!("--user-data-dir={folder}/profile"), format!("file://{folder}/page.html#{fragment}")])
        .output()
        .unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn repeats_are_counted_and_a_baseline_hides_old_bugs() {
    let (old, new) = (record("double-free", "old"), record("double-free", "new"));
    let mut all = merged(&format!("{old}{new}{{\"type\":\"summary\"}}\n{new}"));
    all.add("other.json", &new);
    assert_eq!(all.entries().map(|entry| entry.times_seen()).collect::<Vec<_>>(), [1, 3]);
    all.hide(merged(&old.replace(r#""line":3"#, r#""line":40"#)));
    assert_eq!(all.tally(), "1 finding in 2 files, apart from 1 that the baseline hides.");
    assert_eq!(merged(&written(&all, Format::Json)).entries().next().unwrap().times_seen(), 3);
}

#[test]
fn saved_forms_of_a_file_read_the_same() {
    let clean = record("double-free", "a") + &record("wild-access", "b");
    let values: Vec<Value> = clean.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for saved in [format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n")), format!("{:#}", json!(values))] {
        assert_eq!(written(&merged(&saved), Format::Json), written(&merged(&clean), Format::Json));
    }
}

#[test]
fn sarif_names_places_below_the_root() {
    let sarif: Value = serde_json::from_str(&written(&merged(&record("double-free", "a b")), Format::Sarif)).unwrap();
    let result = &sarif["runs"][0]["results"][0];
    let place = json!({"artifactLocation": {"uri": "a%20b.c", "uriBaseId": "%SRCROOT%"}, "region": {"startLine": 3}});
    assert_eq!(result["locations"][0]["physicalLocation"], place);
    assert!(result["partialFingerprints"]["primaryLocationLineHash"].as_str().unwrap().ends_with(":1"));
    assert_eq!(result["ruleId"], sarif["runs"][0]["tool"]["driver"]["rules"][0]["id"]);
}

#[test]
fn users_text_stays_text() {
    let merged = merged(&record("double-free", HOSTILE));
    for format in [Format::Text { colour: false }, Format::Json, Format::Html, Format::Sarif, Format::Junit] {
        assert!(!written(&merged, format).contains(['\x1b', '\x07']), "{format:?}");
    }
    let junit = written(&merged, Format::Junit);
    let junit = roxmltree::Document::parse(&junit).unwrap();
    let failure = junit.descendants().find(|node| node.has_tag_name("failure")).unwrap();
    assert!(failure.text().unwrap().contains("</pre><img src=x"));
}

#[test]
fn the_page_searches_and_filters_in_a_browser() {
    let records = [record("double-free", "needle"), record("wild-access", "needle"), record("double-free", HOSTILE)];
    let Some(browser) = vakt_testkit::browser() else { return };
    let page = in_browser(browser, &written(&merged(&records.concat()), Format::Html), "q=needle&kind=double-free");
    assert!(page.contains("Showing 1 of 3."), "{page}");
    assert!(!page.contains("<img") && page.contains("<title>Vakt: 3 findings"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// A process was killed in mid-line, and perhaps another appended to the stump.
    #[test]
    fn a_torn_record_is_named_and_loses_no_other(cut in 1..200_usize, goes_on: bool) {
        let after = if goes_on { record("wild-access", "c") } else { String::new() };
        let text = record("wild-access", "a") + &record("wild-access", "torn")[..cut] + &after;
        let mut merged = Merged::default();
        let damage = merged.add("run.json", &text).damage;
        prop_assert_eq!(damage.iter().map(|damage| (damage.line, damage.is_torn)).collect::<Vec<_>>(), [(2, true)]);
        prop_assert_eq!(merged.entries().count(), 1 + usize::from(goes_on));
    }
}
