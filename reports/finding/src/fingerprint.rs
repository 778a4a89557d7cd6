//! A name for a bug that holds from one build to the next.
//!
//! Addresses, folders and line numbers all move, and source files may be absent or edited, so none of those goes in.
//! Two bugs in one function are told apart by their frames' [`site`](Frame::site) and column. A finding from a log has
//! no sites, and [`Twins`] numbers those that would otherwise share a name.

use crate::{Finding, Frame, Kind, Op};
use std::collections::{BTreeSet, HashMap};

/// Enough to see past an `xmalloc` and its wrapper, yet not so many that a change far away renames the bug.
pub const FINGERPRINT_FRAMES: usize = 3;

/// What tells two places in one function apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Site,
    Line,
    Column,
    /// The text of the line. Release 0.1 made its fingerprints so, and baselines still hold them.
    Text,
}

impl Finding {
    /// Sixteen hexadecimal digits that survive a rebuild, other addresses, another folder and lines added elsewhere.
    pub fn compute_fingerprint(&self) -> String {
        spell(self.key(Place::Site))
    }

    /// The stored fingerprint, or else the computed one.
    pub fn fingerprint_or_computed(&self) -> String {
        self.fingerprint.clone().unwrap_or_else(|| self.compute_fingerprint())
    }

    /// Whether the program itself was at hand when the fingerprint was made.
    pub fn has_sites(&self) -> bool {
        self.stack.iter().any(|frame| frame.site.is_some())
    }

    pub(crate) fn key(&self, place: Place) -> u64 {
        let mut sides = [&self.stack, &self.other].map(|stack| describe(stack, FINGERPRINT_FRAMES, place));
        let mut op = self.access.as_ref().and_then(|access| access.op);
        match self.kind {
            // Either side may be seen first.
            Kind::DataRace | Kind::LockOrder => {
                sides.sort();
                op = None;
            }
            // Which instruction of the cycle hits the limit is chance.
            Kind::StackOverflow => {
                sides[0] = recursion(&self.stack);
                op = None;
            }
            _ => {}
        }
        // Which block holds an undefined value is often known only from the source line.
        let has_block = self.kind != Kind::UninitializedValue || place == Place::Text;
        let syscall = self.syscall.as_ref();
        let parts = [
            self.kind.name(),
            self.check.as_deref().unwrap_or(""),
            op.map_or("", Op::name),
            self.leak.as_ref().map_or("", |leak| leak.class.name()),
            syscall.map_or("", |call| &call.name),
            syscall.and_then(|call| call.parameter.as_deref()).unwrap_or(""),
            self.signal.as_ref().filter(|_| self.kind == Kind::FatalSignal).map_or("", |signal| &signal.name),
            &sides[0],
            &sides[1],
            &describe(&self.allocated, usize::from(has_block), place),
        ];
        fnv1a(parts.join("\0").as_bytes())
    }
}

/// Gives distinct fingerprints to findings that have no sites, and differ only in their lines.
#[derive(Default)]
pub struct Twins(HashMap<String, Vec<u64>>);

impl Twins {
    /// The first to come keeps its fingerprint.
    pub fn fingerprint(&mut self, finding: &Finding) -> String {
        let shared = finding.fingerprint_or_computed();
        if finding.has_sites() {
            return shared;
        }
        let (seen, lines) = (self.0.entry(shared.clone()).or_default(), finding.key(Place::Line));
        let number = seen.iter().position(|&other| other == lines).unwrap_or_else(|| {
            seen.push(lines);
            seen.len() - 1
        });
        if number == 0 { shared } else { spell(fnv1a(format!("{shared} {number}").as_bytes())) }
    }
}

pub(crate) fn spell(key: u64) -> String {
    format!("{key:016x}")
}

fn describe(stack: &[Frame], limit: usize, place: Place) -> String {
    // Whether a tail call can be traced may change from one build to the next.
    let on_stack = || stack.iter().filter(|frame| !frame.tail_call);
    let has_own = on_stack().any(Frame::is_own);
    let sees_through = place != Place::Text && on_stack().any(|frame| frame.is_own() && !frame.wraps_allocator);
    let chosen = on_stack().filter(|frame| (!has_own || frame.is_own()) && !(sees_through && frame.wraps_allocator));
    let mut frames: Vec<String> = chosen.map(|frame| identity(frame, place)).collect();
    frames.dedup();
    frames.truncate(limit);
    frames.join("\n")
}

fn identity(frame: &Frame, place: Place) -> String {
    let offset = || frame.module_offset.map(|offset| offset.to_string()).unwrap_or_default();
    let column = || match (frame.column, &frame.function) {
        (Some(column), _) => column.to_string(),
        // A stripped module has nothing steadier than its offsets.
        (None, None) => offset(),
        (None, Some(_)) => String::new(),
    };
    let within = match (place, &frame.site, &frame.source) {
        (Place::Site, Some(site), _) => format!("{} {site}", column()),
        (Place::Line, ..) => frame.line.map_or_else(offset, |line| line.to_string()),
        (Place::Text, _, Some(text)) => text.split_whitespace().collect(),
        _ => column(),
    };
    format!("{} {} {within}", frame.short_function().unwrap_or_default(), frame.file_name().unwrap_or(""))
}

/// The functions that appear more than once, or else the innermost.
fn recursion(stack: &[Frame]) -> String {
    let names: Vec<String> =
        stack.iter().filter(|frame| frame.is_own() && !frame.tail_call).filter_map(Frame::short_function).collect();
    let mut seen = BTreeSet::new();
    let repeated: BTreeSet<&str> = names.iter().map(String::as_str).filter(|name| !seen.insert(*name)).collect();
    if repeated.is_empty() { names.first().cloned().unwrap_or_default() } else { Vec::from_iter(repeated).join("\n") }
}

/// Stored in users' baselines, so it must never change; the standard library's hashers may.
pub fn fnv1a(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
