//! DHAT's file: for each allocation site, how much it allocated and what became of that.

use super::frames::{self, Stack};
use serde::{Deserialize, Serialize};
use std::io::{self, Write};
use vakt_explain::text::{count, grouped};

fn is_empty<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// All but the first two numbers are for the heap mode only.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    #[serde(rename = "tb")]
    pub bytes: u64,
    #[serde(rename = "tbk")]
    pub blocks: u64,
    #[serde(rename = "tl", skip_serializing_if = "is_empty")]
    pub lifetimes: Option<u128>,
    #[serde(rename = "mb", skip_serializing_if = "is_empty")]
    pub most_bytes: Option<u64>,
    #[serde(rename = "mbk", skip_serializing_if = "is_empty")]
    pub most_blocks: Option<u64>,
    #[serde(rename = "gb", skip_serializing_if = "is_empty")]
    pub peak_bytes: Option<u64>,
    #[serde(rename = "gbk", skip_serializing_if = "is_empty")]
    pub peak_blocks: Option<u64>,
    #[serde(rename = "eb", skip_serializing_if = "is_empty")]
    pub end_bytes: Option<u64>,
    #[serde(rename = "ebk", skip_serializing_if = "is_empty")]
    pub end_blocks: Option<u64>,
    #[serde(rename = "rb", skip_serializing_if = "is_empty")]
    pub read: Option<u64>,
    #[serde(rename = "wb", skip_serializing_if = "is_empty")]
    pub written: Option<u64>,
    /// Accesses by offset. A negative number says how often the next one repeats.
    #[serde(rename = "acc", default, skip_serializing_if = "is_empty")]
    pub accesses: Vec<i64>,
    /// Indexes of [`Sites::frames`].
    #[serde(rename = "fs")]
    pub frames: Vec<usize>,
    /// Vakt's addition: the type of the blocks, and those of its members that were never read.
    #[serde(rename = "type", default, skip_serializing_if = "is_empty")]
    pub type_name: String,
    #[serde(default, skip_serializing_if = "is_empty")]
    pub unread: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sites {
    #[serde(rename = "dhatFileVersion")]
    pub version: u32,
    pub mode: String,
    pub verb: String,
    #[serde(rename = "bklt")]
    pub has_lifetimes: bool,
    #[serde(rename = "bkacc")]
    pub has_accesses: bool,
    #[serde(rename = "bu", skip_serializing_if = "is_empty")]
    pub byte_unit: Option<String>,
    #[serde(rename = "bsu", skip_serializing_if = "is_empty")]
    pub bytes_unit: Option<String>,
    #[serde(rename = "bksu", skip_serializing_if = "is_empty")]
    pub blocks_unit: Option<String>,
    #[serde(rename = "tu")]
    pub time_unit: String,
    #[serde(rename = "Mtu")]
    pub million_unit: String,
    /// A block that lives no longer than this is short-lived.
    #[serde(rename = "tuth", skip_serializing_if = "is_empty")]
    pub short_life: Option<u64>,
    #[serde(rename = "cmd")]
    pub command: String,
    pub pid: u32,
    #[serde(rename = "te")]
    pub end_time: u64,
    #[serde(rename = "tg", skip_serializing_if = "is_empty")]
    pub peak_time: Option<u64>,
    #[serde(rename = "pps")]
    pub sites: Vec<Site>,
    #[serde(rename = "ftbl")]
    pub frames: Vec<String>,
}

impl Site {
    /// The viewer shows the largest count as infinity.
    pub fn set_accesses(&mut self, counts: impl Iterator<Item = u64>) {
        let counts: Vec<i64> = counts.map(|count| count.min(u16::MAX.into()) as i64).collect();
        let runs = counts.chunk_by(|a, b| a == b);
        self.accesses = runs.flat_map(|run| [-(run.len() as i64), run[0]]).filter(|&number| number != -1).collect();
    }
}

impl Sites {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        serde_json::to_writer(&mut *out, self)?;
        writeln!(out)
    }

    fn labels(&self, site: &Site) -> Vec<&str> {
        site.frames.iter().filter_map(|&index| Some(self.frames.get(index)?.as_str())).collect()
    }

    fn units(&self) -> [&str; 2] {
        [self.bytes_unit.as_deref().unwrap_or("bytes"), self.blocks_unit.as_deref().unwrap_or("blocks")]
    }

    /// The names of the values of [`stacks`](Self::stacks).
    pub fn measures(&self) -> Vec<String> {
        let more = ["bytes at peak", "bytes at end", "bytes read", "bytes written"];
        let count = if self.has_lifetimes { 4 + 2 * usize::from(self.has_accesses) } else { 2 };
        self.units().into_iter().chain(more).take(count).map(str::to_owned).collect()
    }

    pub fn stacks(&self) -> Vec<Stack<'_>> {
        let count = self.measures().len();
        let stack = |site: &Site| {
            let values =
                [Some(site.bytes), Some(site.blocks), site.peak_bytes, site.end_bytes, site.read, site.written];
            Stack {
                frames: self.labels(site),
                values: values[..count].iter().map(|value| value.unwrap_or(0)).collect(),
            }
        };
        self.sites.iter().map(stack).collect()
    }

    /// The closing lines of Valgrind's tool, which scripts read.
    pub fn facts(&self) -> Vec<String> {
        type Field = fn(&Site) -> Option<u64>;
        let sum = |field: Field| grouped(self.sites.iter().filter_map(field).fold(0, u64::saturating_add));
        let [bytes, blocks] = self.units();
        let both = |label: &str, of_bytes: Field, of_blocks: Field| {
            format!("{label:<10} {} {bytes} in {} {blocks}", sum(of_bytes), sum(of_blocks))
        };
        let mut lines = vec![both("Total:", |site| Some(site.bytes), |site| Some(site.blocks))];
        if self.has_lifetimes {
            lines.push(both("At t-gmax:", |site| site.peak_bytes, |site| site.peak_blocks));
            lines.push(both("At t-end:", |site| site.end_bytes, |site| site.end_blocks));
        }
        if self.has_accesses {
            lines.push(format!("Reads:     {} bytes", sum(|site| site.read)));
            lines.push(format!("Writes:    {} bytes", sum(|site| site.written)));
        }
        lines
    }

    /// What looks like waste: up to `most` sites of each sort.
    pub fn advice(&self, most: usize) -> Vec<String> {
        /// Fewer short-lived blocks than this cost no time worth saving.
        const MANY: u64 = 100;
        let life = |site: &Site| site.lifetimes.and_then(|all| all.checked_div(site.blocks.into()));
        let is_brief = |site: &Site| life(site).zip(self.short_life).is_some_and(|(life, short)| life <= short.into());
        let amount = |site: &Site| format!("{} in {}", count(site.bytes, "byte"), count(site.blocks, "block"));
        type Describe<'a> = &'a dyn Fn(&Site) -> Option<String>;
        let sorts: [(&str, Describe); 4] = [
            ("Never used:", &|site| ((site.read, site.written) == (Some(0), Some(0))).then(|| amount(site))),
            ("Written but never read:", &|site| (site.read == Some(0) && site.written > Some(0)).then(|| amount(site))),
            ("Short-lived:", &|site| {
                let life = life(site).filter(|_| site.blocks >= MANY && is_brief(site))?;
                Some(format!("{}, each for about {life} {}", count(site.blocks, "block"), self.time_unit))
            }),
            ("Members that are never read:", &|site| {
                let members = Some(site.unread.join(", ")).filter(|members| !members.is_empty())?;
                Some(format!("{members} of {}, in {}", site.type_name, count(site.blocks, "block")))
            }),
        ];
        let mut sites: Vec<_> = self.sites.iter().collect();
        sites.sort_by_key(|site| std::cmp::Reverse(site.bytes));
        let mut lines = Vec::new();
        for (heading, describe) in sorts {
            let line =
                |site: &&Site| Some(format!("  {}: {}", describe(site)?, frames::place(&self.labels(site), true)));
            let mut found = sites.iter().filter_map(line).take(most).peekable();
            lines.extend(found.peek().map(|_| heading.to_owned()));
            lines.extend(found);
        }
        lines
    }

    pub fn summary(&self, most: usize) -> Vec<String> {
        let top = frames::top(&self.stacks(), 0, most);
        let heading = (!top.is_empty()).then(|| format!("Most {} {}:", self.units()[0], self.verb.to_lowercase()));
        [self.facts(), Vec::from_iter(heading), top, self.advice(most.div_ceil(2))].concat()
    }
}
