//! The findings that a project already knows about.
//!
//! A finding is known if its fingerprint is. That is not enough for two kinds of baseline: one from a build with other
//! flags, whose sites differ, and one from release 0.1 or from a log, which has none. Those are matched by their
//! frames. Such a match is looser, so each known finding hides one bug only, and a new twin of it still shows.

use crate::fingerprint::{Place, spell};
use crate::{Finding, Frame, Kind};
use std::collections::HashMap;

#[derive(Default)]
pub struct Baseline {
    known: Vec<Known>,
    by_fingerprint: HashMap<String, Vec<usize>>,
    by_key: HashMap<(Place, u64), Vec<usize>>,
}

struct Known {
    keys: Keys,
    /// It has no frames, or stands for several sightings that may have been twins.
    hides_many: bool,
    /// The fingerprint and the lines of the bug that it has hidden.
    used_by: Option<(String, u64)>,
}

#[derive(Clone, Copy)]
struct Keys {
    lines: u64,
    columns: u64,
    text: u64,
    has_sites: bool,
    has_text: bool,
}

impl Keys {
    fn of(finding: &Finding) -> Self {
        let frames = || finding.stack.iter().chain(&finding.other).chain(&finding.allocated);
        let lacks_text = |frame: &Frame| frame.line.is_some() && frame.source.is_none() && frame.is_own();
        Self {
            lines: finding.key(Place::Line),
            columns: finding.key(Place::Column),
            text: finding.key(Place::Text),
            has_sites: finding.has_sites(),
            has_text: !finding.stack.is_empty() && !frames().any(lacks_text),
        }
    }
}

/// An index outside a variable is mere undefined behaviour to UBSan, and was so to release 0.1.
fn as_bad_index(finding: &Finding) -> Option<Finding> {
    let is_overflow = finding.check.as_deref() == Some("bounds") && finding.kind != Kind::UndefinedBehavior;
    is_overflow.then(|| Finding { kind: Kind::UndefinedBehavior, object: None, fingerprint: None, ..finding.clone() })
}

impl Baseline {
    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub fn add(&mut self, finding: &Finding) {
        let keys = Keys::of(finding);
        let alike = self.by_fingerprint.entry(finding.fingerprint_or_computed()).or_default();
        if alike.iter().any(|&other| self.known[other].keys.lines == keys.lines) {
            return;
        }
        alike.push(self.known.len());
        for key in [(Place::Line, keys.lines), (Place::Column, keys.columns), (Place::Text, keys.text)] {
            self.by_key.entry(key).or_default().push(self.known.len());
        }
        let hides_many = finding.stack.is_empty() || (!keys.has_sites && finding.count.is_some_and(|count| count > 1));
        self.known.push(Known { keys, hides_many, used_by: None });
    }

    pub fn hides(&mut self, finding: &Finding) -> bool {
        !self.is_empty() && (self.has(finding) || as_bad_index(finding).is_some_and(|index| self.has(&index)))
    }

    fn has(&mut self, finding: &Finding) -> bool {
        let (fingerprint, keys) = (finding.fingerprint_or_computed(), Keys::of(finding));
        let is_free = |&entry: &usize| {
            let Known { hides_many, used_by, .. } = &self.known[entry];
            *hides_many || used_by.as_ref().is_none_or(|(name, lines)| *name == fingerprint || *lines == keys.lines)
        };
        let found = self.matches(&fingerprint, keys).find(is_free);
        found.map(|entry| self.known[entry].used_by.get_or_insert((fingerprint, keys.lines))).is_some()
    }

    /// The known findings that may be this one, the surest first.
    fn matches(&self, fingerprint: &str, new: Keys) -> impl Iterator<Item = usize> {
        let named = |name: &str| self.by_fingerprint.get(name).into_iter().flatten().copied();
        let keyed = |place, key| self.by_key.get(&(place, key)).into_iter().flatten().copied();
        let both_have_sites = move |entry: &usize| new.has_sites && self.known[*entry].keys.has_sites;
        let both_have_text = move |entry: &usize| new.has_text && self.known[*entry].keys.has_text;
        let may_be_one_line = move |entry: &usize| {
            both_have_sites(entry) || !both_have_text(entry) || self.known[*entry].keys.text == new.text
        };
        let in_place = keyed(Place::Line, new.lines).filter(move |&it| self.known[it].keys.columns == new.columns);
        let by_columns = keyed(Place::Column, new.columns).filter(move |entry| !both_have_text(entry));
        let without_sites = keyed(Place::Text, new.text).chain(named(&spell(new.text))).chain(by_columns);
        let surer = named(fingerprint).chain(in_place).filter(may_be_one_line);
        Vec::from_iter(surer.chain(without_sites.filter(|entry| !both_have_sites(entry)))).into_iter()
    }
}
