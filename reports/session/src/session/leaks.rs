//! The records of a leak search: merged, suppressed, counted and shown.

use super::contexts::{Context, Fate};
use super::errors::EXITS_ON_FIRST_ERROR;
use super::history;
use super::names::without_recursion;
use super::state::State;
use crate::classic::{self, Rank};
use crate::leak_search::{Kept, LeakChange, LeakQuery, LeakTotals};
use crate::suppress::leak_kind;
use crate::text::grouped;
use crate::{LeakRecord, explain, program};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::hash::Hash;
use vakt_finding::{Finding, Kind, Leak, LeakClass, Owned, is_systems_own};
use vakt_options::{LeakCheck, LeakResolution};

/// How many groups of the blocks that a lost one owned are shown with it.
const MAX_OWNED: usize = 3;

struct Found<'a> {
    record: LeakRecord<'a>,
    rank: Rank,
    finding: Finding,
}

impl State {
    pub(super) fn shows(&self, class: LeakClass) -> bool {
        let kinds = self.leak_query.map_or(self.options.show_leak_kinds, |query| query.kinds);
        self.is_full_search() && kinds.contains(leak_kind(class))
    }

    fn is_full_search(&self) -> bool {
        self.leak_query.map_or(self.options.leak_check == LeakCheck::Full, |query| query.is_full)
    }

    fn counts(&self, class: LeakClass) -> bool {
        self.is_full_search() && self.options.errors_for_leak_kinds.contains(leak_kind(class))
    }

    /// With a `listing`, the text goes there and nothing is reported.
    pub(super) fn leaks(
        &mut self,
        records: &[LeakRecord],
        query: Option<LeakQuery>,
        listing: Option<&mut Vec<String>>,
    ) -> LeakTotals {
        // A program that crashed had no chance to free anything.
        if self.has_crashed && !self.printer.is_classic() && !self.options.xml {
            return LeakTotals::default();
        }
        // Bash and Perl leave their memory to the system, which says nothing of the programs that they have run.
        if query.is_none() && self.membership.is_launcher() && !self.has_users_code(records) {
            return LeakTotals::default();
        }
        self.leak_query = query;
        let (totals, mut found) = self.sort_out(records);
        if let Some(lines) = listing {
            found.retain(|found| self.shows(found.record.class));
            let skipped = found.len().saturating_sub(query.map_or(usize::MAX, |query| query.limit));
            for Found { rank, finding, .. } in &found[skipped..] {
                let mut finding = finding.clone();
                finding.notes.push(standing(*rank));
                lines.extend(self.printer.report_lines(&finding, *rank));
            }
            lines.extend(if self.printer.is_classic() { classic::leak_summary(&totals, &[]) } else { plain(&totals) });
        } else {
            self.report_leaks(found, &totals);
        }
        (self.leak_totals, self.leak_query) = (Some(totals), None);
        totals
    }

    /// Whether a library of the user's is loaded, or has allocated any of these blocks.
    fn has_users_code(&self, records: &[LeakRecord]) -> bool {
        let modules = &self.names.modules;
        let unloaded =
            records.iter().flat_map(|it| it.stack).filter_map(|&at| modules.find(at)).filter(|it| !it.is_loaded());
        let mut all = modules.loaded().into_iter().chain(unloaded);
        all.any(|module| module.path().is_absolute() && !is_systems_own(module.path()))
    }

    /// Merges and numbers the records. Returns the totals, and the records that are to be shown or counted.
    fn sort_out<'a>(&mut self, records: &[LeakRecord<'a>]) -> (LeakTotals, Vec<Found<'a>>) {
        self.suppressions.entries.iter_mut().for_each(|entry| (entry.bytes, entry.blocks) = (0, 0));
        let depth = match self.options.leak_resolution {
            LeakResolution::Low => 2,
            LeakResolution::Med => 4,
            LeakResolution::High => usize::MAX,
        };
        let key = |record: &LeakRecord<'a>| {
            let stack = without_recursion(record.stack, &self.options);
            Some((record.class, stack[..depth.min(stack.len())].to_vec()))
        };
        let mut records = merge(records.iter().copied(), key, add);
        records.sort_by_key(|record| (record.bytes + record.indirect_bytes, record.blocks));

        let mut by_owner: FxHashMap<&[u64], Vec<&LeakRecord>> = FxHashMap::default();
        for record in records.iter().rev().filter(|record| record.class == LeakClass::Indirect) {
            by_owner.entry(record.owner).or_default().push(record);
        }

        let keep = |record: &LeakRecord| Kept {
            leak: leak(record),
            stack: record.stack[..depth.min(record.stack.len())].to_vec(),
            is_hidden: false,
        };
        let earlier = std::mem::replace(&mut self.loss_records, records.iter().map(keep).collect());
        let earlier: FxHashMap<_, _> = earlier.iter().map(|old| ((old.leak.class, &old.stack), old.amount())).collect();
        let wanted = self.leak_query.map_or(LeakChange::Any, |query| query.change);

        let mut totals = LeakTotals::default();
        let mut found = Vec::new();
        for (at, record) in records.iter().enumerate() {
            let owned = by_owner.get(record.stack).filter(|_| record.class == LeakClass::Definite);
            match self.screen(record, owned.map_or(&[], Vec::as_slice)) {
                Screened::Hidden => {
                    totals.suppressed.add(record);
                    self.loss_records[at].is_hidden = true;
                }
                Screened::Kept(finding) => {
                    totals.by_class[record.class as usize].add(record);
                    let now = &self.loss_records[at];
                    let before = earlier.get(&(record.class, &now.stack));
                    let change = [0, 1].map(|part| now.amount()[part] - before.map_or(0, |before| before[part]));
                    let finding = finding.filter(|_| match wanted {
                        LeakChange::Any => true,
                        LeakChange::Increased => change[0] > 0 || change[1] > 0,
                        LeakChange::Changed => change != [0, 0],
                        LeakChange::New => before.is_none(),
                    });
                    let change = (wanted != LeakChange::Any).then_some(change);
                    let rank = Rank { number: at + 1, of: records.len(), change };
                    found.extend(finding.map(|finding| Found { record: *record, rank, finding: *finding }));
                }
            }
        }
        (totals, found)
    }

    fn report_leaks(&mut self, mut found: Vec<Found>, totals: &LeakTotals) {
        if !self.printer.is_classic() {
            found.retain(|found| self.options.xml || !self.follows_from_bad_release(&found.record));
            found = self.arrange_for_reading(found);
        }
        for Found { record, rank, finding } in found {
            let fate = if self.counts(record.class) { Fate::Error } else { Fate::Remark };
            match self.shows(record.class) {
                true => self.add(&finding, fate, rank),
                false => self.contexts.add(Context::new(fate)),
            };
            if fate == Fate::Error && self.options.exit_on_first_error && self.leak_query.is_none() {
                return self.printer.message(EXITS_ON_FIRST_ERROR);
            }
        }
        self.leak_summary(totals);
    }

    /// A block that was released through a wrong pointer is still there at the end, but that is no second bug.
    fn follows_from_bad_release(&self, record: &LeakRecord) -> bool {
        let errors = self.misreleased.iter().filter(|(stack, _)| stack == record.stack);
        let shown = errors.map(|&(_, context)| &self.contexts.all[context]).filter(|context| context.is_shown);
        shown.map(|context| context.count).sum::<u64>() >= record.blocks
    }

    /// `owned` are the indirect leaks that the record's blocks lead to, largest first.
    fn screen(&mut self, record: &LeakRecord, owned: &[&LeakRecord]) -> Screened {
        let matters = self.shows(record.class) || self.counts(record.class);
        if !matters && self.options.quiet && self.leak_query.is_none() {
            return Screened::Kept(None);
        }
        let mut finding = Finding { leak: Some(leak(record)), ..Finding::new(Kind::Leak) };
        if let Some(entry) = self.suppression_for(&finding, record.stack, matters) {
            let suppression = &mut self.suppressions.entries[entry];
            (suppression.bytes, suppression.blocks) =
                (suppression.bytes + record.bytes, suppression.blocks + record.blocks);
            // What a runtime keeps on purpose never was an error.
            match self.counts(record.class) && !self.suppressions.is_built_in(entry) {
                true => _ = self.contexts.add(Context::new(Fate::Suppressed(entry))),
                false => self.suppressions.entries[entry].uses += 1,
            }
            return Screened::Hidden;
        }
        if !matters {
            return Screened::Kept(None);
        }
        finding.stack = self.names.frames(record.stack);
        let owned = owned.iter().take(MAX_OWNED).map(|&&LeakRecord { bytes, blocks, stack, .. }| Owned {
            bytes,
            blocks,
            stack: self.names.frames(stack),
            ..Owned::default()
        });
        finding.leak = Some(Leak { owned: owned.collect(), owner: self.names.frames(record.owner), ..leak(record) });
        self.names.add_fingerprint(&mut finding);
        if let Some(history) = record.history {
            history::add(&mut finding, history, &mut self.names);
        }
        finding.object = program::type_of_leak(&finding, record, &self.names.modules, &mut self.printer.explainer);
        self.complete(&mut finding);
        if self.add_if_known(&finding).is_some() {
            return Screened::Hidden;
        }
        Screened::Kept(Some(Box::new(finding)))
    }

    /// Records that would read the same become one. The worst come first, and what a lost block owned follows it.
    fn arrange_for_reading<'a>(&mut self, found: Vec<Found<'a>>) -> Vec<Found<'a>> {
        let appearance =
            |Found { finding, .. }: &Found| Some((self.appearance(finding)?, history::place_of(&finding.lost)));
        let mut found = merge(found, appearance, |into, other| {
            add(&mut into.record, other.record);
            let more = other.finding.leak.and_then(|leak| leak.loss?.blocks).unwrap_or(0);
            let lost_here = into.finding.leak.as_mut().and_then(|leak| leak.loss.as_mut()?.blocks.as_mut());
            lost_here.into_iter().for_each(|blocks| *blocks += more);
        });
        for Found { record, finding, .. } in &mut found {
            let Leak { owner, owned, loss, cycle, .. } = finding.leak.take().unwrap_or_default();
            finding.leak = Some(Leak { owner, owned, loss, cycle, ..leak(record) });
            finding.object.take_if(|object| object.size.map(|size| size * record.blocks) != Some(record.bytes));
            finding.summary = crate::summary(finding);
        }
        found.sort_by_key(|Found { record, .. }| (record.class, Reverse(record.bytes + record.indirect_bytes)));
        let owners = found.iter().enumerate().filter(|(_, found)| found.record.class == LeakClass::Definite);
        let owners: FxHashMap<&[u64], usize> = owners.map(|(at, found)| (found.record.stack, at)).collect();
        let mut placed: Vec<_> = found.into_iter().enumerate().collect();
        placed.sort_by_key(|(at, found)| owners.get(found.record.owner).copied().unwrap_or(*at));
        placed.into_iter().map(|(_, found)| found).collect()
    }

    /// In the explained style, the totals wait for the closing lines.
    fn leak_summary(&mut self, totals: &LeakTotals) {
        let unlisted = |class| totals.of(class).blocks > 0 && !self.shows(class);
        let advice: &[&str] = match self.options.leak_check {
            LeakCheck::Full if unlisted(LeakClass::Reachable) => {
                &["Reachable blocks are not listed. To see them, rerun with: --leak-check=full --show-leak-kinds=all"]
            }
            LeakCheck::Summary if LeakClass::ALL.into_iter().any(unlisted) => {
                &["Rerun with --leak-check=full to see details of leaked memory"]
            }
            _ => &[],
        };
        if self.leak_query.is_some() && !self.printer.is_classic() && !self.options.quiet {
            self.printer.message(&plain(totals).join("\n"));
        }
        self.printer.classic_summary(&classic::leak_summary(totals, advice));
    }
}

/// A record's number, by which `block_list` knows it, and how it has changed.
fn standing(Rank { number, change, .. }: Rank) -> String {
    let change = change.map(|[bytes, _]| {
        let direction = if bytes < 0 { "fewer" } else { "more" };
        format!(", with {} {direction} bytes than at the last search", grouped(bytes.unsigned_abs()))
    });
    format!("this is record {number}{}.", change.unwrap_or_default())
}

/// The totals of a search in the middle of the run, in the explained style.
fn plain(totals: &LeakTotals) -> Vec<String> {
    let fates = LeakClass::ALL.map(|class| match class {
        LeakClass::Definite => (totals.of(class), "leaked"),
        LeakClass::Indirect => (totals.of(class), "leaked along with an owner"),
        LeakClass::Possible => (totals.of(class), "held only by pointers into the middle"),
        LeakClass::Reachable => (totals.of(class), "in use"),
    });
    let present = fates.into_iter().chain([(totals.suppressed, "suppressed")]).filter(|(total, _)| total.blocks > 0);
    let lines = present.map(|(it, fate)| format!("{} {fate}", explain::amount(Some(it.bytes), Some(it.blocks))));
    let none = (totals.of(LeakClass::Definite).blocks == 0).then(|| "no leaks found".to_owned());
    lines.chain(none).collect()
}

enum Screened {
    Hidden,
    /// With its finding, if it is to be shown or counted.
    Kept(Option<Box<Finding>>),
}

fn leak(record: &LeakRecord) -> Leak {
    let indirect_bytes = (record.indirect_bytes > 0).then_some(record.indirect_bytes);
    Leak {
        class: record.class,
        bytes: Some(record.bytes),
        blocks: Some(record.blocks),
        indirect_bytes,
        ..Leak::default()
    }
}

fn add(into: &mut LeakRecord, other: LeakRecord) {
    into.bytes += other.bytes;
    into.blocks += other.blocks;
    into.indirect_bytes += other.indirect_bytes;
}

/// Folds each item into the first one that has the same key.
fn merge<T, K: Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> Option<K>,
    fold: impl Fn(&mut T, T),
) -> Vec<T> {
    let mut places = FxHashMap::default();
    let mut merged = Vec::new();
    for item in items {
        let place = key(&item).map_or(merged.len(), |key| *places.entry(key).or_insert(merged.len()));
        match merged.get_mut(place) {
            Some(first) => fold(first, item),
            None => merged.push(item),
        }
    }
    merged
}
