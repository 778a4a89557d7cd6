//! Which variables keep the heap alive, through which members, and what has grown since the last time.

mod paths;
mod roots;
mod table;

use crate::Inspector;
use paths::Paths;
use roots::Root;
use rustc_hash::FxHashMap;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use vakt_engine::debug::number;
use vakt_engine::lock;
use vakt_heap::leak::{Amount, Keepers};
use vakt_report::finding::VERSION;

/// How to use the monitor command.
pub const OWNERS_COMMAND: &str = "owners [HOW_MANY]";

const SHOWN_AT_EXIT: usize = 10;
const SHOWN_WHEN_ASKED: u64 = 20;
const MOST_RECORDS: usize = 1000;

/// What one variable alone keeps, or what it keeps together with others.
#[derive(Default)]
struct Owner {
    name: String,
    /// Where the variable is, in a few words.
    place: String,
    /// The other variables that lead to these blocks. Empty if they would be lost without this one.
    sharers: BTreeSet<String>,
    amount: Amount,
    /// The bytes at the end of each way from the variable. A way is the names of its steps, each with all before it.
    by_way: BTreeMap<Vec<String>, u64>,
}

/// The owners at one moment, by a key that lasts for the run.
#[derive(Default)]
struct Census {
    owners: BTreeMap<String, Owner>,
    /// What nothing points to.
    leaked: Amount,
}

impl Census {
    /// Other threads must be stopped.
    fn take(memory: &Inspector) -> Self {
        let live = || memory.heap.blocks.live_blocks().map(|block| block.range());
        let (mut keepers, mut paths) = (Keepers::new(live(), live().count(), memory), Paths::default());
        let roots = roots::follow_all(memory.process, &mut keepers, &mut paths);

        let (mut census, mut amounts) = (Self::default(), FxHashMap::<_, Amount>::default());
        for block in keepers.blocks() {
            match block.root {
                Some(root) => amounts.entry((root, block.shared_with, block.path)).or_default().add(block.size),
                None => census.leaked.add(block.size),
            }
        }
        for ((root, sharer, path), amount) in amounts {
            let Root { name, place, key, .. } = &roots[root as usize];
            let (name, key) = match sharer {
                Some(_) => (format!("{name} (shared)"), format!("{key} shared")),
                None => (name.clone(), key.clone()),
            };
            let owner =
                census.owners.entry(key).or_insert_with(|| Owner { name, place: place.clone(), ..Owner::default() });
            owner.sharers.extend(sharer.map(|sharer| roots[sharer as usize].name.clone()));
            owner.amount.bytes += amount.bytes;
            owner.amount.blocks += amount.blocks;
            *owner.by_way.entry(paths.way(path)).or_default() += amount.bytes;
        }
        census
    }
}

/// Remembers the latest answer, to say what has changed.
#[derive(Default)]
pub struct Owners {
    latest: Mutex<Option<Census>>,
}

impl Owners {
    /// The answer to [`OWNERS_COMMAND`].
    pub fn answer(&self, memory: &Inspector, arguments: &[&str]) -> Result<String, String> {
        let most = match arguments {
            [] => SHOWN_WHEN_ASKED,
            [most] => number(Some(most), "how many owners to show")?,
            [_, extra, ..] => return Err(format!("{extra:?} is one word too many")),
        };
        let (census, mut latest) = (Census::take(memory), lock(&self.latest));
        let text = table::text(&table::rows(&census, latest.as_ref()), census.leaked, most as usize);
        *latest = Some(census);
        Ok(text)
    }

    /// For `--show-owners`.
    pub fn tell_at_exit(memory: &Inspector) {
        let (census, session) = (Census::take(memory), &memory.process.session);
        let rows = table::rows(&census, None);
        for row in rows.iter().take(MOST_RECORDS) {
            let Owner { name, place, sharers, amount, .. } = row.owner;
            let parts = row.parts.iter().map(|part| json!({"name": part.name, "bytes": part.bytes}));
            let mut record = json!({
                "type": "owner", "version": VERSION, "pid": std::process::id(), "name": name, "place": place,
                "bytes": amount.bytes, "blocks": amount.blocks, "parts": Vec::from_iter(parts),
            });
            if !sharers.is_empty() {
                record["shared_with"] = json!(sharers);
            }
            session.write_record(&record);
        }
        session.print(&table::text(&rows, census.leaked, SHOWN_AT_EXIT));
    }

    pub fn lock_for_fork(&self) -> impl Sized {
        lock(&self.latest)
    }
}
