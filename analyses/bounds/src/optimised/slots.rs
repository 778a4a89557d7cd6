//! The room that each local of an optimised function is sure to have to itself.
//!
//! Variables that never live at once share a slot, also with temporaries of which the debug information says nothing.
//! Slots do not overlap, though, so whatever lies in one ends before the next variable. Only an array that is followed by
//! no more than untouched padding is held to its own size.

use crate::locals::{extent, overlap};
use std::ops::Range;
use vakt_symbols::Local;

/// Alignment explains a gap that is smaller than this.
const LARGEST_PADDING: i64 = 16;
/// GCC rounds a frame's locals up to 16 bytes, and then the frame.
const LARGEST_PADDING_AT_TOP: i64 = 24;
/// A scalar may share a slot, and be described nowhere.
const LARGEST_SCALAR: u64 = 8;

/// `top` is where the canary or the saved registers begin, and `used` the bytes that the function touches or points at.
pub fn of(mut locals: Vec<Local>, top: i64, used: &[Range<i64>]) -> Vec<Local> {
    locals.retain(|local| local.size > 0 && extent(local).end <= top);
    locals.sort_by_key(|local| (local.offset, std::cmp::Reverse(local.size)));
    let mut slots: Vec<Local> = Vec::new();
    for local in locals {
        match slots.last_mut().filter(|slot| local.offset < extent(slot).end) {
            Some(slot) => {
                slot.size = slot.size.max((extent(&local).end - slot.offset) as u64);
                // An empty scope is the whole function.
                let is_everywhere = slot.scope.is_empty() || local.scope.is_empty();
                slot.scope = if is_everywhere { Vec::new() } else { [&slot.scope[..], &local.scope].concat() };
            }
            // Lines and scopes are too rough here to say that a variable has ended.
            None => slots.push(Local { line: None, ..local }),
        }
    }
    let mut next = top;
    for slot in slots.iter_mut().rev() {
        let gap = extent(slot).end..next;
        let largest = if next == top { LARGEST_PADDING_AT_TOP } else { LARGEST_PADDING };
        let is_padding = gap.end - gap.start < largest && !used.iter().any(|bytes| overlap(bytes, &gap));
        if !is_padding || slot.ty.element().is_none() || slot.size < LARGEST_SCALAR || gap.is_empty() {
            (slot.size, slot.scope) = ((next - slot.offset) as u64, Vec::new());
        }
        next = slot.offset;
    }
    slots
}
