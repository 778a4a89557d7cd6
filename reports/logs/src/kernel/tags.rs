//! KASAN's tag-based modes call every error an "invalid-access" when they keep no history. The tags tell which it is.
//!
//! A live block's memory has the tag of its pointers. Memory that no block owns has one reserved tag: the whole of a
//! freed slot, and the part of a live one beyond the size that was asked for.

use super::kasan::SIZE_IS_THE_SLOTS;
use crate::pattern::hexadecimal;
use crate::report::{Report, Tags};
use crate::rule::{Rule, add};
use crate::token::Token;
use vakt_finding::{Kind, Storage};

const UNOWNED: u8 = 0xfe;
const GRANULE: u64 = 16;
const UNTAGGED: u64 = u64::MAX >> 8;
/// The kernel prints five rows.
const MAX_GRANULES: usize = 256;

pub const RULES: &[Rule] = &[
    add(r"Pointer tag: \[(\w+)\], memory tag: \[(\w+)\]", |report, token| {
        (report.tags.pointer, report.tags.memory) = (tag(token.text(1)), tag(token.text(2)));
        report.note(&format!("The pointer's tag was {}, and the memory's {}.", token.text(1), token.text(2)));
    }),
    add(r"([0-9a-f]{16}):((?: [0-9a-f]{2}){16})", row),
];

fn tag(text: &str) -> Option<u8> {
    hexadecimal(text)?.try_into().ok()
}

fn row(report: &mut Report, token: &Token<'_>) {
    let Some(start) = token.address(1).filter(|_| report.tags.granules.len() < MAX_GRANULES) else { return };
    let addresses = (start.0 & UNTAGGED..).step_by(GRANULE as usize);
    report.tags.granules.extend(addresses.zip(token.text(2).split_whitespace().filter_map(tag)));
}

impl Tags {
    fn at(&self, address: u64) -> Option<u8> {
        self.granules.iter().find(|(start, _)| *start == address).map(|&(_, tag)| tag)
    }
}

/// Says of an access inside a slot whether its block was too short or was freed. False if the tags leave that open.
pub fn settle(report: &mut Report) -> bool {
    let Report { tags, finding, .. } = report;
    let Some(object) = finding.object.as_mut().filter(|object| object.storage == Some(Storage::Heap)) else {
        return false;
    };
    let (Some(pointer), Some(start), Some(slot), Some(offset @ 0..)) =
        (tags.pointer, object.address, object.size, object.offset)
    else {
        return false;
    };
    let (start, offset) = (start.0 & UNTAGGED, offset.cast_unsigned());
    if offset >= slot {
        return false;
    }
    let within = start..=start.saturating_add(offset);
    if let Some((last, _)) = tags.granules.iter().rfind(|(at, tag)| within.contains(at) && *tag == pointer) {
        object.size = Some(last + GRANULE - start);
        finding.kind = Kind::HeapBufferOverflow;
        finding.notes.retain(|note| note != SIZE_IS_THE_SLOTS);
        finding.notes.push("The size is worked out from the tags, which round it up to 16 bytes.".to_owned());
        return true;
    }
    if offset < GRANULE && finding.freed.is_empty() && tags.at(start.wrapping_sub(GRANULE)) == Some(pointer) {
        (object.address, object.size, object.offset) = (None, None, None);
        finding.kind = Kind::HeapBufferOverflow;
        finding.notes.retain(|note| note != SIZE_IS_THE_SLOTS);
        finding.notes.push("The pointer's tag is that of the block which ends just before the address.".to_owned());
        return true;
    }
    // Only kmalloc leaves part of a slot unused, and never more than half.
    let may_be_spare = object.pool.as_ref().is_none_or(|pool| pool.contains("kmalloc")) && offset >= slot / 2;
    let is_freed = tags.memory == Some(UNOWNED) && tags.at(start).map_or(!may_be_spare, |first| first == UNOWNED);
    if is_freed {
        finding.kind = Kind::HeapUseAfterFree;
    }
    is_freed
}
