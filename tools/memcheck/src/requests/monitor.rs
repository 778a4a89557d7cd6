//! Memcheck's monitor commands.

use crate::Memcheck;
use crate::origin::Origin;
use crate::state::{DEFINED, FORBIDDEN};
use vakt_engine::debug::{choose, number};
use vakt_engine::{MACHINE, Thread, lock};
use vakt_options::{LeakKind, Personality, Set};
use vakt_report::{LeakChange, LeakQuery};

pub const COMMANDS: &[&str] = &[
    "xb ADDRESS [LENGTH]",
    "get_vbits ADDRESS [LENGTH]",
    "make_memory noaccess|undefined|defined|Definedifaddressable ADDRESS [LENGTH]",
    "check_memory addressable|defined ADDRESS [LENGTH]",
    "leak_check [full|summary] [kinds SET|reachable|possibleleak|definiteleak] [heuristics SET] \
     [new|increased|changed|any] [unlimited|limited N]",
    "block_list RECORD[..RECORD] [unlimited|limited N]",
    "who_points_at ADDRESS [LENGTH]",
    vakt_leaks::OWNERS_COMMAND,
];
const LEAK_WORDS: &[&str] = &[
    "full",
    "summary",
    "kinds",
    "reachable",
    "possibleleak",
    "definiteleak",
    "heuristics",
    "new",
    "increased",
    "changed",
    "any",
    "unlimited",
    "limited",
];
const MOST_BYTES_SHOWN: u64 = 1 << 20;

fn range(words: &[&str]) -> Result<(u64, u64), String> {
    let address = number(words.first().copied(), "the address")?;
    let length = number(words.get(1).copied().or(Some("1")), "the length")?;
    match words.get(2) {
        Some(extra) => Err(format!("{extra:?} is one word too many")),
        None => address.checked_add(length).map(|_| (address, length)).ok_or("the range wraps around".into()),
    }
}

impl Memcheck {
    pub(crate) fn run_command(&self, thread: &mut Thread, name: &str, words: &[&str]) -> Result<String, String> {
        let first = words.first().copied();
        match name {
            "xb" | "get_vbits" => self.show_bits(range(words)?, name == "xb"),
            "make_memory" => {
                let state = choose(first, &["noaccess", "undefined", "defined", "Definedifaddressable"])?;
                let range = range(&words[1..]).map(|(address, length)| self.requested_range(address, length))?;
                match state {
                    "noaccess" => self.state.fill(range, FORBIDDEN),
                    "undefined" => self.make_undefined(range, || Origin::UNKNOWN),
                    "defined" => self.state.fill(range, DEFINED),
                    _ => self.state.define_if_allowed(range),
                }
                Ok(String::new())
            }
            "check_memory" => {
                Ok(self.check_memory(thread, choose(first, &["addressable", "defined"])?, range(&words[1..])?))
            }
            "leak_check" => self.check_leaks(thread, words),
            "owners" => self.owners.answer(&self.inspector(), words),
            "block_list" => self.list_blocks(words),
            _ => Ok(self.find_pointers(thread, range(words)?)),
        }
    }

    fn show_bits(&self, (address, length): (u64, u64), with_values: bool) -> Result<String, String> {
        if length > MOST_BYTES_SHOWN {
            return Err(format!("at most {MOST_BYTES_SHOWN} bytes are shown at once"));
        }
        let byte = |at: u64| {
            let mut value = [0];
            self.process.memory().read(at, &mut value).ok().and(self.state.bits(at)).map(|bits| (bits, value[0]))
        };
        let bytes: Vec<_> = (address..address + length).map(byte).collect();
        let bits = |byte: &Option<(u8, u8)>| byte.map_or("__".to_owned(), |(bits, _)| format!("{bits:02x}"));
        let value = |byte: &Option<(u8, u8)>| byte.map_or("\t0x??".to_owned(), |(_, value)| format!("\t0x{value:02x}"));
        let mut text = String::new();
        for (row, bytes) in (0..).zip(bytes.chunks(if with_values { 8 } else { 32 })) {
            if with_values {
                let above: String = bytes.iter().map(|byte| format!("\t  {}", bits(byte))).collect();
                text +=
                    &format!("\t{above}\n0x{:X}:{}\n", address + 8 * row, String::from_iter(bytes.iter().map(value)));
            } else {
                text += &(Vec::from_iter(bytes.chunks(4).map(|word| String::from_iter(word.iter().map(bits))))
                    .join(" ")
                    + "\n");
            }
        }
        match bytes.iter().filter(|byte| byte.is_none()).count() {
            0 => Ok(text),
            count => Ok(format!("{text}Address 0x{address:X} len {length} has {count} bytes unaddressable\n")),
        }
    }

    fn check_memory(&self, thread: &Thread, quality: &str, (address, length): (u64, u64)) -> String {
        let undefined = || self.state.first_undefined(address..address + length).filter(|_| quality == "defined");
        let verdict = match self.first_unaddressable(address, length) {
            Some(bad) => format!("not addressable:\nbad address 0x{bad:X}"),
            None => {
                undefined().map_or(quality.to_owned(), |bad| format!("not defined:\nUninitialised value at 0x{bad:X}"))
            }
        };
        format!("Address 0x{address:X} len {length} {verdict}\n{}", thread.describe_address(address))
    }

    fn check_leaks(&self, thread: &Thread, words: &[&str]) -> Result<String, String> {
        let possible = Set::from_iter([LeakKind::Definite, LeakKind::Possible]);
        let mut query = LeakQuery { is_full: true, kinds: possible, change: LeakChange::Increased, limit: usize::MAX };
        let (options, mut words) = (&self.process.options, words.iter().copied());
        let is_valgrind = options.personality == Personality::Valgrind;
        let mut heuristics = if is_valgrind { Set::from_iter([]) } else { options.leak_check_heuristics };
        while let Some(word) = words.next() {
            match choose(Some(word), LEAK_WORDS)? {
                word @ ("full" | "summary") => query.is_full = word == "full",
                "kinds" => query.kinds = Set::from_list(words.next().ok_or("the kinds are missing")?)?,
                "reachable" => query.kinds = Set::all(),
                "possibleleak" => query.kinds = possible,
                "definiteleak" => query.kinds = Set::from_iter([LeakKind::Definite]),
                "heuristics" => heuristics = Set::from_list(words.next().ok_or("the heuristics are missing")?)?,
                "new" => query.change = LeakChange::New,
                "increased" => query.change = LeakChange::Increased,
                "changed" => query.change = LeakChange::Changed,
                "any" => query.change = LeakChange::Any,
                "limited" => query.limit = number(words.next(), "the limit")? as usize,
                _ => query.limit = usize::MAX,
            }
        }
        let leaks = self.search_for_leaks(thread, false, heuristics);
        let text = self.process.session.list_leaks(&self.leak_records(&leaks, &self.leak_histories(&leaks)), query);
        lock(&self.records.all).latest_search = Some(leaks);
        Ok(text)
    }

    fn list_blocks(&self, words: &[&str]) -> Result<String, String> {
        let mut ends = words.first().into_iter().flat_map(|word| word.splitn(2, ".."));
        let first = number(ends.next(), "the loss record")?;
        let last = ends.next().map_or(Ok(first), |word| number(Some(word), "the last loss record"))?;
        let limit = match choose(words.get(1).copied().or(Some("unlimited")), &["unlimited", "limited"])? {
            "limited" => number(words.get(2).copied(), "the limit")? as usize,
            _ => usize::MAX,
        };
        let (all, mut text) = (lock(&self.records.all), String::new());
        let leaks = all.latest_search.as_ref().ok_or("there has been no leak_check yet")?;
        for number in first..=last {
            let loss = self.process.session.loss_record(number as usize);
            let loss = loss.ok_or_else(|| format!("the latest leak_check has no loss record {number}"))?;
            let parts = leaks.records.iter().zip(self.leak_records(leaks, &[]));
            let parts = parts.filter(|(_, told)| told.class == loss.class && told.stack.starts_with(&loss.stack));
            let blocks = parts.flat_map(|(record, _)| leaks.blocks_of(record)).take(limit);
            text += &loss.text;
            text.extend(blocks.map(|block| format!("0x{:X}[{}]\n", block.start, block.end - block.start)));
        }
        Ok(text)
    }

    fn find_pointers(&self, thread: &Thread, (address, length): (u64, u64)) -> String {
        let mut text = match length {
            ..=1 => format!("Searching for pointers to {address:#x}\n"),
            _ => format!("Searching for pointers pointing in {length} bytes from {address:#x}\n"),
        };
        let points = |value: u64| match value.wrapping_sub(address) {
            0 => Some(format!("points at {address:#x}")),
            offset => (offset < length).then(|| format!("interior points at {offset} bytes inside {address:#x}")),
        };
        let threads = self.process.snapshots();
        let blocks = self.heap.blocks.live_blocks().flat_map(|block| self.process.touched_within(block.range()));
        let places = vakt_leaks::root_ranges(self.process, &threads).into_iter().chain(blocks);
        for at in places.flat_map(|range| (range.start.next_multiple_of(8)..range.end & !7).step_by(8)) {
            let found = self.process.memory().word(at).and_then(points);
            if let Some(found) = found.filter(|_| self.state.first_not_defined_or_watched(at..at + 8).is_none()) {
                text += &format!("*{at:#x} {found}\n{}", thread.describe_address(at));
            }
        }
        for (other, cell) in threads.iter().flat_map(|other| MACHINE.general.indexes().map(move |cell| (other, cell))) {
            let value =
                if other.number == thread.number() { thread.register(8 * cell as u16) } else { other.general[cell] };
            text.extend(points(value).map(|found| format!("tid {} register {cell} {found}\n", other.number)));
        }
        text
    }
}
