//! The owners as lines of text.

use super::{Census, Owner};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use vakt_heap::leak::Amount;
use vakt_report::{count, grouped, printable};

/// A member gets a line if it has at least one part in this many of its owner's bytes, or of their change.
const SMALLEST_SHARE: u64 = 10;
const MOST_PARTS: usize = 5;
const MOST_SHARERS: usize = 3;

pub(super) struct Row<'a> {
    pub owner: &'a Owner,
    pub parts: Vec<Part<'a>>,
    /// `None` for what an owner has given up since the last time, of which nothing is left.
    amount: Option<Amount>,
    change: Option<i64>,
}

/// What is kept through one member, apart from the parts below it that have lines of their own.
pub(super) struct Part<'a> {
    pub name: &'a str,
    pub bytes: u64,
    change: i64,
}

/// A way that is too small for a line is added to the one that it continues.
fn parts<'a>(owner: &'a Owner, earlier: Option<&'a Owner>, change: i64) -> Vec<Part<'a>> {
    let mut ways = BTreeMap::<&[String], (u64, i64)>::new();
    ways.extend(owner.by_way.iter().map(|(way, &bytes)| (&way[..], (bytes, bytes as i64))));
    for (way, &bytes) in earlier.iter().flat_map(|earlier| &earlier.by_way) {
        ways.entry(way).or_default().1 -= bytes as i64;
    }
    let mut parts = Vec::new();
    // A way sorts after the one that it continues.
    while let Some((way, (bytes, own_change))) = ways.pop_last() {
        let Some((name, shorter)) = way.split_last() else { continue };
        let is_large = bytes > 0 && bytes * SMALLEST_SHARE >= owner.amount.bytes;
        let has_changed = change != 0 && own_change.unsigned_abs() * SMALLEST_SHARE >= change.unsigned_abs();
        if !is_large && !has_changed {
            let sums = ways.entry(shorter).or_default();
            *sums = (sums.0 + bytes, sums.1 + own_change);
        } else if !owner.name.starts_with(name.as_str()) {
            parts.push(Part { name, bytes, change: own_change });
        }
    }
    parts.sort_by_key(|part| Reverse(part.bytes));
    parts.truncate(MOST_PARTS);
    parts
}

/// Largest first.
pub(super) fn rows<'a>(now: &'a Census, earlier: Option<&'a Census>) -> Vec<Row<'a>> {
    let row = |(key, owner): (&String, &'a Owner)| {
        let before = earlier.and_then(|earlier| earlier.owners.get(key));
        let change = earlier.map(|_| owner.amount.bytes as i64 - before.map_or(0, |it| it.amount.bytes as i64));
        Row { owner, parts: parts(owner, before, change.unwrap_or(0)), amount: Some(owner.amount), change }
    };
    let gone =
        earlier.into_iter().flat_map(|earlier| &earlier.owners).filter(|(key, _)| !now.owners.contains_key(*key));
    let gone = gone.map(|(_, owner)| Row {
        owner,
        parts: Vec::new(),
        amount: None,
        change: Some(-(owner.amount.bytes as i64)),
    });
    let mut rows: Vec<_> = now.owners.iter().map(row).chain(gone).collect();
    rows.sort_by_key(|row| Reverse(row.amount.map(|amount| amount.bytes)));
    rows
}

fn signed(change: i64) -> String {
    format!("{}{}", if change < 0 { '-' } else { '+' }, grouped(change.unsigned_abs()))
}

fn whereabouts(Owner { place, sharers, .. }: &Owner) -> String {
    let mut named: Vec<_> = sharers.iter().take(MOST_SHARERS).map(String::as_str).collect();
    named.extend((sharers.len() > MOST_SHARERS).then_some("others"));
    let also = (!named.is_empty()).then(|| format!("also kept by {}", named.join(", ")));
    Vec::from_iter(Some(place.clone()).filter(|place| !place.is_empty()).into_iter().chain(also)).join("; ")
}

/// The `most` largest owners, and as many of those that have changed most.
pub(super) fn text(rows: &[Row], leaked: Amount, most: usize) -> String {
    let mut changes: Vec<_> = rows.iter().filter_map(|row| row.change).map(i64::unsigned_abs).collect();
    changes.sort_by_key(|&change| Reverse(change));
    let unremarkable = changes.get(most).copied().unwrap_or(0);
    let (mut cells, mut rest, mut rest_count) = (Vec::new(), 0, 0);
    for (rank, Row { owner, parts, amount, change }) in rows.iter().enumerate() {
        let Amount { bytes, blocks } = amount.unwrap_or_default();
        if rank >= most && change.is_none_or(|change| change.unsigned_abs() <= unremarkable) {
            (rest, rest_count) = (rest + bytes, rest_count + u64::from(amount.is_some()));
            continue;
        }
        let shown_change = change.map(signed).unwrap_or_default();
        cells.push([owner.name.clone(), grouped(bytes), grouped(blocks), shown_change, whereabouts(owner)]);
        for part in parts {
            let shown_change = change.map(|_| signed(part.change)).unwrap_or_default();
            cells.push([format!("  {}", part.name), grouped(part.bytes), String::new(), shown_change, String::new()]);
        }
    }
    let mut lines = Vec::new();
    if cells.is_empty() && rest_count == 0 {
        lines.push("No variable keeps any of the heap.".to_owned());
    } else {
        let change = if changes.is_empty() { "" } else { "change" };
        cells.insert(0, ["owner", "bytes", "blocks", change, ""].map(str::to_owned));
        let [a, b, c, d] = [0, 1, 2, 3].map(|at| cells.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
        lines.extend(cells.iter().map(|[name, bytes, blocks, change, place]| {
            let change = if d == 0 { String::new() } else { format!("  {change:>d$}") };
            format!("{name:a$}  {bytes:>b$}  {blocks:>c$}{change}  {place}")
        }));
    }
    if rest_count > 0 {
        lines.push(format!("Not shown: {} with {}.", count(rest_count, "smaller owner"), count(rest, "byte")));
    }
    if leaked.blocks > 0 {
        let (bytes, blocks) = (count(leaked.bytes, "byte"), count(leaked.blocks, "block"));
        lines.push(format!("Leaked, with no owner: {bytes} in {blocks}."));
    }
    lines.iter().map(|line| format!("{}\n", printable(line.trim_end()))).collect()
}
