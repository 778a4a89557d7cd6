//! The local variables around an address, from the description that the compiler puts at the start of each frame.

use crate::modules::MODULES;
use crate::program;
use crate::shadow::{self, GRANULE};
use vakt_finding::{Address, Frame, Object, Storage};

const LIVE_FRAME: u64 = 0x41b5_8ab3;
const RETURNED_FRAME: u64 = 0x45e0_360e;
const LARGEST_FRAME: u64 = 64 << 20;

fn downwards(address: u64) -> impl Iterator<Item = u64> {
    let granules = address.saturating_sub(LARGEST_FRAME) / GRANULE..=address / GRANULE;
    granules.rev().map(|granule| granule * GRANULE).take_while(|&granule| shadow::covers(granule))
}

fn real_frame(address: u64) -> Option<u64> {
    let is_start = |granule: &u64| shadow::get(*granule) == shadow::FRAME_START;
    downwards(address).skip_while(|granule| !is_start(granule)).take_while(is_start).last()
}

/// A description is the number of variables, and for each its offset, size, length of name and `name:line`.
pub fn in_frame(address: u64) -> Option<Vec<Object>> {
    let start = super::fake::frame_at(address).or_else(|| real_frame(address))?;
    // GCC keeps a part of the first guard zone to itself when it has to align the frame.
    let frame =
        (start..start + 64).step_by(8).find(|&at| matches!(program::word(at), Some(LIVE_FRAME | RETURNED_FRAME)))?;
    let (description, function) = (program::word(frame + 8)?, program::word(frame + 16)?);
    program::word(description)?;
    let description = program::text(description);
    let owner = MODULES.symbolize(function).pop().unwrap_or_default();

    let mut rest = description.split_once(' ')?.1;
    let mut variables = Vec::new();
    while let [offset, size, length, after] = Vec::from_iter(rest.trim_start().splitn(4, ' '))[..] {
        let (label, after) = after.split_at_checked(length.parse().ok()?)?;
        let with_line = label.rsplit_once(':').and_then(|(name, line)| Some((name, Some(line.parse().ok()?))));
        let (name, line) = with_line.unwrap_or((label, None));
        let is_temporary = name.is_empty() || name.starts_with('<') || name.contains('.');
        variables.push(Object {
            name: (!is_temporary).then(|| name.to_owned()),
            storage: Some(Storage::Stack),
            address: Some(Address(frame + offset.parse::<u64>().ok()?)),
            size: size.parse().ok(),
            declared: Some(Frame {
                function: owner.function.clone(),
                file: line.and(owner.file.clone()),
                line,
                address: Some(Address(function)),
                ..Frame::default()
            }),
            ..Object::default()
        });
        rest = after;
    }
    Some(variables)
}

/// The `alloca` block or array of variable length whose guard zone holds the address.
pub fn allocated_beside(address: u64) -> Option<Object> {
    let is_before = |granule: &u64| shadow::get(*granule) == shadow::BEFORE_ALLOCA;
    let guard = downwards(address).find(is_before)?;
    let start = (guard..).step_by(GRANULE as usize).find(|granule| !is_before(granule))?;
    let size = shadow::first_forbidden(start, LARGEST_FRAME)? - start;
    Some(Object { storage: Some(Storage::Stack), address: Some(Address(start)), size: Some(size), ..Object::default() })
}
