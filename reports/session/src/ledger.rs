//! What the processes of one run tell each other, so that the first can give a verdict for all.
//!
//! They share some memory. Unlike a file or a pipe, it works after `chroot` and `setuid`, has no limit that the program
//! can lower, and never blocks. Any process may be killed at any moment, so each fact is entered as soon as it is
//! known, and nobody waits for long.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// Where each part begins, in words.
const WRITER: usize = 0;
const XML_ERRORS: usize = 1;
const FLAGS: usize = 2;
const COUNTS: usize = 8;
const PROCESSES: usize = 16;
const SEEN: usize = PROCESSES + (1 << 10);
const NOTES: usize = SEEN + (1 << 15);

const PAUSE: Duration = Duration::from_millis(1);
/// After this many pauses, the process that is writing is taken for dead.
const PAUSES_FOR_A_WRITER: usize = 1000;
/// A child that has not called `exec` after this many is not about to.
const PAUSES_FOR_AN_EXEC: usize = 100;

#[derive(Clone, Copy)]
pub struct Ledger(&'static [AtomicU64]);

#[derive(Clone, Copy)]
pub(crate) enum Flag {
    /// The first process has given its verdict, so any other must give its own.
    Judged,
    XmlEnded,
    OutputLost,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Column {
    Errors,
    Suppressed,
    InBaseline,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    pub times: u64,
    pub distinct: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Note {
    /// As JSON.
    Unchecked = 1,
    /// The path of one of the user's programs.
    Program,
    /// A path, a zero and the file's text.
    File,
}

/// While one process has it, the others write to no output.
pub(crate) struct Turn(&'static AtomicU64);

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.store(0, SeqCst);
    }
}

impl Ledger {
    /// The size to give it. Few of its pages are ever touched.
    pub const BYTES: u64 = 16 << 20;

    /// The words must start as zeros. `None` if they are too few.
    pub fn new(words: &'static [AtomicU64]) -> Option<Self> {
        (words.len() > NOTES).then_some(Self(words))
    }

    pub(crate) fn is(self, flag: Flag) -> bool {
        self.0[FLAGS + flag as usize].load(SeqCst) != 0
    }

    pub(crate) fn set(self, flag: Flag, value: bool) {
        self.0[FLAGS + flag as usize].store(value.into(), SeqCst);
    }

    /// One long write to a pipe or a socket may be mixed with another.
    pub(crate) fn turn_to_write(self) -> Turn {
        let writer = &self.0[WRITER];
        for _ in (0..PAUSES_FOR_A_WRITER).take_while(|_| writer.swap(1, SeqCst) != 0) {
            std::thread::sleep(PAUSE);
        }
        Turn(writer)
    }

    pub(crate) fn next_xml_number(self) -> usize {
        self.0[XML_ERRORS].fetch_add(1, SeqCst) as usize
    }

    /// `identity` comes with a process's first sighting, and is the same in every process that meets the bug.
    pub(crate) fn enter(self, column: Column, identity: Option<u64>) {
        let [times, distinct] = self.counters(column);
        distinct.fetch_add(identity.is_some_and(|identity| self.is_new(identity | 1)).into(), SeqCst);
        times.fetch_add(1, SeqCst);
    }

    pub(crate) fn repeat(self, column: Column, times: u64) {
        self.counters(column)[0].fetch_add(times, SeqCst);
    }

    pub(crate) fn count(self, column: Column) -> Count {
        let [times, distinct] = self.counters(column).map(|counter| counter.load(SeqCst));
        Count { times, distinct }
    }

    fn counters(self, column: Column) -> [&'static AtomicU64; 2] {
        [0, 1].map(|part| &self.0[COUNTS + 2 * column as usize + part])
    }

    fn is_new(self, identity: u64) -> bool {
        const MOST_PROBES: usize = 128;
        let table = &self.0[SEEN..NOTES];
        let slots = ((identity >> 32) as usize..).take(MOST_PROBES).map(|at| &table[at % table.len()]);
        let mut claims = slots.map(|slot| slot.compare_exchange(0, identity, SeqCst, SeqCst));
        claims.find(|claim| claim.is_ok() || *claim == Err(identity)).is_none_or(|claim| claim.is_ok())
    }

    /// Adds the note unless it is there, and gives its place. A note is one word, which holds its length, its sort and
    /// whether it is whole, and then its bytes.
    pub(crate) fn note(self, sort: Note, bytes: &[u8]) -> Option<usize> {
        // Files must leave room for what the verdict needs.
        let words = if matches!(sort, Note::File) { &self.0[..self.0.len() / 2] } else { self.0 };
        let unfinished = (bytes.len() as u64) << 8 | (sort as u64) << 1;
        let mut at = NOTES;
        loop {
            let body = words.get(at + 1..at + 1 + bytes.len().div_ceil(8))?;
            match words[at].compare_exchange(0, unfinished, SeqCst, SeqCst) {
                Ok(_) => {
                    for (word, chunk) in body.iter().zip(bytes.chunks(8)) {
                        word.store(chunk.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)), SeqCst);
                    }
                    words[at].store(unfinished | 1, SeqCst);
                    return Some(at);
                }
                Err(head) if head == unfinished | 1 && self.note_at(at) == bytes => return Some(at),
                Err(head) => at += note_words(head),
            }
        }
    }

    pub(crate) fn notes(self, sort: Note) -> impl Iterator<Item = Vec<u8>> {
        let head = move |at: usize| self.0.get(at).map(|word| (at, word.load(SeqCst))).filter(|note| note.1 != 0);
        let all = std::iter::successors(head(NOTES), move |&(at, word)| head(at + note_words(word)));
        all.filter(move |&(_, word)| word & 0xff == (sort as u64) << 1 | 1).map(move |(at, _)| self.note_at(at))
    }

    fn note_at(self, at: usize) -> Vec<u8> {
        let bytes = self.0[at + 1..].iter().flat_map(|word| word.load(SeqCst).to_le_bytes());
        bytes.take((self.0[at].load(SeqCst) >> 8) as usize).collect()
    }

    /// The text of a file as the first process read it: a later one may find it changed, or out of reach.
    pub(crate) fn file<E>(self, path: &[u8], read: impl FnOnce() -> Result<String, E>) -> Result<String, E> {
        let name = [path, b"\0"].concat();
        if let Some(note) = self.notes(Note::File).find(|note| note.starts_with(&name)) {
            return Ok(String::from_utf8_lossy(&note[name.len()..]).into_owned());
        }
        read().inspect(|text| {
            if text.len() < self.0.len() * 4 {
                self.note(Note::File, &[&name, text.as_bytes()].concat());
            }
        })
    }

    /// Says that a process runs the user's program that this note names, or with none, one of the system's.
    pub(crate) fn process_runs(self, pid: u32, program: Option<usize>) {
        self.process_left(pid);
        self.add_process(Running { pid, program, is_fresh: false });
    }

    /// The parent says this, since it may end before its child has run at all.
    pub(crate) fn process_forked(self, pid: u32, program: Option<usize>) {
        if !self.has_process(pid) {
            self.add_process(Running { pid, program, is_fresh: true });
        }
    }

    pub(crate) fn process_left(self, pid: u32) {
        self.processes().filter(|(_, it)| it.pid == pid).for_each(|(slot, _)| slot.store(0, SeqCst));
    }

    pub fn has_process(self, pid: u32) -> bool {
        self.processes().any(|(_, it)| it.pid == pid)
    }

    /// The user's programs that have not ended. A shell's background job gets a moment in which to become one.
    pub(crate) fn programs_running(self) -> Vec<String> {
        let alive = || self.processes().map(|(_, it)| it).filter(Running::is_alive);
        for _ in (0..PAUSES_FOR_AN_EXEC).take_while(|_| alive().any(|it| it.is_fresh && it.program.is_none())) {
            std::thread::sleep(PAUSE);
        }
        alive().filter_map(|it| self.program_of(it)).collect()
    }

    /// The user's programs that ended with no chance to say so.
    pub(crate) fn programs_killed(self) -> Vec<String> {
        let gone = self.processes().map(|(_, it)| it).filter(|it| !it.is_fresh && !it.is_alive());
        // One that has only just ended has left by now.
        gone.filter(|it| self.has_process(it.pid)).filter_map(|it| self.program_of(it)).collect()
    }

    fn program_of(self, process: Running) -> Option<String> {
        Some(String::from_utf8_lossy(&self.note_at(process.program?)).into_owned())
    }

    fn add_process(self, process: Running) {
        let claim = |slot: &AtomicU64, old| slot.compare_exchange(old, process.word(), SeqCst, SeqCst).is_ok();
        // A process that is killed leaves its slot taken.
        _ = self.0[PROCESSES..SEEN].iter().any(|slot| claim(slot, 0))
            || self.processes().any(|(slot, old)| !old.is_alive() && claim(slot, old.word()));
    }

    fn processes(self) -> impl Iterator<Item = (&'static AtomicU64, Running)> {
        self.0[PROCESSES..SEEN].iter().filter_map(|slot| Some((slot, Running::from_word(slot.load(SeqCst))?)))
    }
}

fn note_words(head: u64) -> usize {
    1 + ((head >> 8) as usize).div_ceil(8)
}

#[derive(Clone, Copy)]
struct Running {
    pid: u32,
    program: Option<usize>,
    /// It was forked, and has not called `exec`.
    is_fresh: bool,
}

impl Running {
    fn word(self) -> u64 {
        u64::from(self.pid) << 32 | (self.program.unwrap_or(0) as u64) << 1 | u64::from(self.is_fresh)
    }

    fn from_word(word: u64) -> Option<Self> {
        let program = Some((word as u32 >> 1) as usize).filter(|&note| note != 0);
        (word != 0).then_some(Self { pid: (word >> 32) as u32, program, is_fresh: word & 1 != 0 })
    }

    fn is_alive(&self) -> bool {
        let status = std::fs::read(format!("/proc/{}/stat", self.pid)).unwrap_or_default();
        let state = status.iter().rposition(|&byte| byte == b')').and_then(|name_end| status.get(name_end + 2));
        state.is_some_and(|state| !b"ZX".contains(state))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_in_parallel_lose_nothing_and_repeat_nothing() {
        let ledger = Ledger::new(Vec::from_iter((0..1 << 17).map(|_| AtomicU64::new(0))).leak()).unwrap();
        let text = |number: u64| "x".repeat(number as usize).into_bytes();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for number in 0..100_u64 {
                        ledger.note(Note::Unchecked, &text(number));
                        ledger.enter(Column::Errors, Some(number << 1));
                    }
                });
            }
        });
        let notes = std::collections::BTreeSet::from_iter(ledger.notes(Note::Unchecked));
        assert_eq!(notes, (0..100).map(text).collect());
        assert_eq!((ledger.count(Column::Errors).times, ledger.count(Column::Errors).distinct), (400, 100));
        assert_eq!(ledger.note(Note::Program, &vec![0; 1 << 20]), None);
    }
}
