//! A name for a bug that holds from one build to the next.
//!
//! Addresses, folders and line numbers all move, so none goes in. Two bugs in one function are told apart by the text
//! of their source lines or, where that is not known, by their columns.

use crate::{Finding, Frame, Kind, Op};
use std::collections::BTreeSet;

/// Enough to see past an `xmalloc` and its wrapper, yet not so many that a change far away renames the bug.
const FRAMES: usize = 3;

impl Finding {
    /// Sixteen hexadecimal digits that survive a rebuild, other addresses, another folder and lines added elsewhere.
    pub fn compute_fingerprint(&self) -> String {
        let mut sides = [describe(&self.stack, FRAMES), describe(&self.other, FRAMES)];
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
            &describe(&self.allocated, 1),
        ];
        format!("{:016x}", fnv1a(parts.join("\0").as_bytes()))
    }

    /// The stored fingerprint, or else the computed one.
    pub fn fingerprint_or_computed(&self) -> String {
        self.fingerprint.clone().unwrap_or_else(|| self.compute_fingerprint())
    }
}

fn describe(stack: &[Frame], limit: usize) -> String {
    let has_own = stack.iter().any(Frame::is_own);
    let mut frames: Vec<String> = stack.iter().filter(|frame| !has_own || frame.is_own()).map(identity).collect();
    frames.dedup();
    frames.truncate(limit);
    frames.join("\n")
}

fn identity(frame: &Frame) -> String {
    let place = match (&frame.source, frame.column, &frame.function) {
        (Some(text), ..) => text.split_whitespace().collect(),
        (None, Some(column), _) => column.to_string(),
        // A stripped module has nothing steadier than its offsets.
        (None, None, None) => frame.module_offset.map(|offset| offset.to_string()).unwrap_or_default(),
        (None, None, Some(_)) => String::new(),
    };
    format!("{} {} {place}", frame.short_function().unwrap_or_default(), frame.file_name().unwrap_or(""))
}

/// The functions that appear more than once, or else the innermost.
fn recursion(stack: &[Frame]) -> String {
    let names: Vec<String> = stack.iter().filter(|frame| frame.is_own()).filter_map(Frame::short_function).collect();
    let mut seen = BTreeSet::new();
    let repeated: BTreeSet<&str> = names.iter().map(String::as_str).filter(|name| !seen.insert(*name)).collect();
    if repeated.is_empty() { names.first().cloned().unwrap_or_default() } else { Vec::from_iter(repeated).join("\n") }
}

/// Stored in users' baselines, so it must never change; the standard library's hashers may.
fn fnv1a(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
