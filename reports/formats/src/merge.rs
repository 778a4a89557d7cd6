//! One entry for each bug, however many runs met it.

use serde_json::Value;
use std::collections::hash_map::{self, HashMap};
use std::collections::{BTreeMap, HashSet};
use vakt_explain::text::count;
use vakt_finding::{Damage, Finding, for_each_record};

pub struct Entry {
    /// As it was first seen. It has a `summary` and a `fingerprint`, and its `count` covers every sighting.
    pub finding: Finding,
    /// The file that held it first.
    pub first_file: String,
}

impl Entry {
    pub fn times_seen(&self) -> u64 {
        self.finding.count.unwrap_or(1)
    }
}

/// What became of a file.
#[derive(Debug, PartialEq, Eq)]
pub struct Reading {
    /// Findings, and records of other types.
    pub records: usize,
    pub damage: Vec<Damage>,
    /// The commands whose runs began but never ended. A program answers for its own children, so those are left out.
    pub unfinished: Vec<String>,
}

#[derive(Default)]
pub struct Merged {
    entries: Vec<Entry>,
    by_fingerprint: HashMap<String, usize>,
    hidden: HashSet<String>,
    files: u64,
    incomplete_files: u64,
}

impl Merged {
    /// Adds the findings in the text of a file.
    pub fn add(&mut self, file: &str, text: &str) -> Reading {
        self.files += 1;
        let (mut records, mut running) = (0, BTreeMap::<_, Vec<String>>::new());
        let damage = for_each_record(text, |record| {
            let pid = record["pid"].as_u64();
            match record["type"].as_str() {
                Some("run") if record["child"] == false => {
                    let words = record["command"].as_array().into_iter().flatten().filter_map(Value::as_str);
                    running.entry(pid).or_default().push(Vec::from_iter(words).join(" "));
                }
                Some("summary" | "exec") => _ = running.get_mut(&pid).and_then(Vec::pop),
                _ => {}
            }
            self.add_record(file, record).map(|()| records += 1)
        });
        let unfinished = Vec::from_iter(running.into_values().flatten());
        self.incomplete_files += u64::from(!unfinished.is_empty() || !damage.is_empty());
        Reading { records, damage, unfinished }
    }

    fn add_record(&mut self, file: &str, record: Value) -> Result<(), String> {
        // Most records of a large suite are repeats, which need only be counted.
        let known = record["fingerprint"].as_str().and_then(|fingerprint| self.by_fingerprint.get(fingerprint));
        if let Some(&index) = known.filter(|_| record["type"] == "finding") {
            self.count_again(index, record["count"].as_u64());
            return Ok(());
        }
        let Some(mut finding) = Finding::from_record(record).map_err(|error| error.to_string())? else {
            return Ok(());
        };
        let fingerprint = finding.fingerprint_or_computed();
        match self.by_fingerprint.entry(fingerprint.clone()) {
            hash_map::Entry::Occupied(known) => {
                let index = *known.get();
                self.count_again(index, finding.count);
            }
            hash_map::Entry::Vacant(new) => {
                new.insert(self.entries.len());
                finding.fingerprint = Some(fingerprint);
                if finding.summary.is_empty() {
                    finding.summary = vakt_explain::summary(&finding);
                }
                self.entries.push(Entry { finding, first_file: file.to_owned() });
            }
        }
        Ok(())
    }

    fn count_again(&mut self, index: usize, times: Option<u64>) {
        let entry = &mut self.entries[index];
        entry.finding.count = Some(entry.times_seen().saturating_add(times.unwrap_or(1)));
    }

    /// Hides every finding that `baseline` holds.
    pub fn hide(&mut self, baseline: Self) {
        self.hidden.extend(baseline.by_fingerprint.into_keys());
    }

    /// The findings that are not hidden, in the order in which they were first seen.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| !entry.finding.fingerprint.as_ref().is_some_and(|f| self.hidden.contains(f)))
    }

    /// A sentence such as `2 findings in 40 files.`
    pub fn tally(&self) -> String {
        let shown = self.entries().count();
        let findings = if shown == 0 { "No findings".to_owned() } else { count(shown as u64, "finding") };
        let files = match self.incomplete_files {
            0 => count(self.files, "file"),
            incomplete => format!("{} ({incomplete} incomplete)", count(self.files, "file")),
        };
        match self.entries.len() - shown {
            0 => format!("{findings} in {files}."),
            hidden => format!("{findings} in {files}, apart from {hidden} that the baseline hides."),
        }
    }
}
