//! One entry for each bug, however many runs met it.

use serde_json::{Value, json};
use std::collections::hash_map::{self, HashMap};
use std::collections::{BTreeMap, BTreeSet};
use vakt_explain::text::{count, printable};
use vakt_finding::{Baseline, Damage, Finding, Twins, Unchecked, VERSION, caveats, for_each_record};

pub struct Entry {
    /// As it was first seen. It has a `summary` and a `fingerprint`, and its `count` covers every sighting.
    pub finding: Finding,
    /// The file that held it first.
    pub first_file: String,
    is_hidden: bool,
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
    /// Every run writes a first line, so none has written to this file.
    pub is_empty: bool,
}

#[derive(Default)]
pub struct Merged {
    entries: Vec<Entry>,
    by_fingerprint: HashMap<String, usize>,
    twins: Twins,
    unchecked: BTreeSet<Unchecked>,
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
            let unchecked = record["unchecked"].as_array().into_iter().flatten();
            self.unchecked.extend(unchecked.filter_map(|it| serde_json::from_value::<Unchecked>(it.clone()).ok()));
            self.add_record(file, record).map(|()| records += 1)
        });
        let unfinished = Vec::from_iter(running.into_values().flatten());
        let is_empty = text.trim().is_empty();
        self.incomplete_files += u64::from(!unfinished.is_empty() || !damage.is_empty() || is_empty);
        Reading { records, damage, unfinished, is_empty }
    }

    fn add_record(&mut self, file: &str, record: Value) -> Result<(), String> {
        // Most records of a large suite are repeats, which need only be counted.
        let known = record["fingerprint"].as_str().and_then(|fingerprint| self.by_fingerprint.get(fingerprint));
        if let Some(&index) = known.filter(|&&it| record["type"] == "finding" && self.entries[it].finding.has_sites()) {
            self.count_again(index, record["count"].as_u64());
            return Ok(());
        }
        let Some(mut finding) = Finding::from_record(record).map_err(|error| error.to_string())? else {
            return Ok(());
        };
        let fingerprint = self.twins.fingerprint(&finding);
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
                self.entries.push(Entry { finding, first_file: file.to_owned(), is_hidden: false });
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
        let mut known = Baseline::default();
        baseline.entries.iter().for_each(|entry| known.add(&entry.finding));
        self.entries.iter_mut().for_each(|entry| entry.is_hidden |= known.hides(&entry.finding));
    }

    /// The findings that are not hidden, in the order in which they were first seen.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| !entry.is_hidden)
    }

    /// What the runs left unchecked, in lines that are safe to print.
    pub fn caveats(&self) -> Vec<String> {
        caveats(&self.unchecked).iter().map(|line| printable(line).into_owned()).collect()
    }

    /// The first line of a merged file, which is thus never empty.
    pub fn opening_record(&self) -> Value {
        json!({"type": "report", "version": VERSION, "files": self.files, "unchecked": self.unchecked})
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
