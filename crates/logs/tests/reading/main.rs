//! The readers against real logs, as the tools wrote them and as people damage them.

mod damage;
mod limits;
mod samples;

use std::fs;
use std::path::{Path, PathBuf};
use vakt_finding::Finding;
use vakt_logs::{Event, Reader};

fn events(log: impl AsRef<[u8]>) -> Vec<Event> {
    let mut reader = Reader::default();
    let mut events = reader.feed(log.as_ref());
    events.extend(reader.finish());
    events
}

fn only_findings(events: Vec<Event>) -> Vec<Finding> {
    events
        .into_iter()
        .filter_map(|event| if let Event::Finding(finding) = event { Some(*finding) } else { None })
        .collect()
}

fn findings(log: impl AsRef<[u8]>) -> Vec<Finding> {
    only_findings(events(log))
}

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/logs").join(name)
}

fn sample(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

/// The name and text of each log in these folders.
fn samples(folders: &[&str]) -> Vec<(String, String)> {
    let mut names = Vec::new();
    for folder in folders {
        let files = fs::read_dir(path(folder)).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.extend(files.filter(|file| file.ends_with(".log")).map(|file| format!("{folder}/{file}")));
    }
    names.sort();
    assert!(!names.is_empty());
    names.into_iter().map(|name| (name.clone(), sample(&name))).collect()
}
