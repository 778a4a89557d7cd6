//! The readers against real logs, as the tools wrote them and as people damage them.

mod damage;
mod limits;
mod samples;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::mpsc::{Sender, channel};
use vakt_finding::Finding;
use vakt_logs::{Event, Reader};

/// Reads a log in chunks of this size. Each thread builds an automaton of its own, which takes seconds without
/// optimisation, so one thread reads for all the tests.
fn events_in_chunks(log: &[u8], size: usize) -> Vec<Event> {
    type Job = (Vec<u8>, usize, Sender<Vec<Event>>);
    static JOBS: LazyLock<Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = channel::<Job>();
        std::thread::spawn(move || {
            for (log, size, answer) in jobs {
                _ = std::panic::catch_unwind(|| read(&log, size)).map(|events| answer.send(events));
            }
        });
        sender
    });
    let (answer, events) = channel();
    JOBS.send((log.to_vec(), size, answer)).unwrap();
    events.recv().expect("the reader does not panic")
}

fn read(log: &[u8], chunk_size: usize) -> Vec<Event> {
    let mut reader = Reader::default();
    let mut events: Vec<_> = log.chunks(chunk_size).flat_map(|chunk| reader.feed(chunk)).collect();
    events.extend(reader.finish());
    events
}

fn events(log: impl AsRef<[u8]>) -> Vec<Event> {
    events_in_chunks(log.as_ref(), usize::MAX)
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
