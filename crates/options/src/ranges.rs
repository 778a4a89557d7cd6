//! Ranges of addresses, in which errors are ignored.

use std::ffi::OsStr;
use std::ops::RangeInclusive;

use crate::Environment;
use crate::value::Value;

/// `0x1000-0x1fff,0x8000-0x8fff`, with both ends included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddressRanges(Vec<RangeInclusive<u64>>);

impl AddressRanges {
    pub fn contains(&self, address: u64) -> bool {
        self.0.iter().any(|range| range.contains(&address))
    }
}

impl Value for AddressRanges {
    fn syntax() -> String {
        "0xFIRST-0xLAST,...".into()
    }

    fn parse(text: &OsStr, _: &Environment) -> Result<Self, String> {
        let address = |word: &str| u64::from_str_radix(word.trim().strip_prefix("0x")?, 16).ok();
        let range = |word: &str| {
            let range = word.split_once('-').and_then(|(first, last)| Some(address(first)?..=address(last)?));
            range
                .filter(|range| !range.is_empty())
                .ok_or_else(|| format!("{word:?} is not a range such as 0x1000-0x1fff"))
        };
        text.to_string_lossy().split(',').map(range).collect::<Result<_, _>>().map(Self)
    }

    fn unset() -> Option<Self> {
        Some(Self::default())
    }

    fn merge(&mut self, later: Self) {
        self.0.extend(later.0);
    }
}

/// `8192-8189`: from the farthest to the nearest, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distances {
    farthest: u64,
    nearest: u64,
}

impl Distances {
    pub fn contains(self, distance: u64) -> bool {
        (self.nearest..=self.farthest).contains(&distance)
    }
}

impl Value for Distances {
    fn syntax() -> String {
        "FARTHEST-NEAREST".into()
    }

    fn parse(text: &OsStr, _: &Environment) -> Result<Self, String> {
        let text = text.to_string_lossy();
        let both = |(far, near): (&str, &str)| Some(Self { farthest: far.parse().ok()?, nearest: near.parse().ok()? });
        let distances = text.split_once('-').and_then(both).filter(|both| both.farthest >= both.nearest);
        distances.ok_or_else(|| format!("{text:?} is not two distances, the larger first, such as 8192-8189"))
    }
}
