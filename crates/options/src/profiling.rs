//! The values that only the profilers take.

use std::ffi::OsStr;

use crate::Environment;
use crate::value::Value;

/// A simulated cache. The line and the number of sets are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheShape {
    pub size: u64,
    pub ways: u64,
    pub line: u64,
}

impl CacheShape {
    pub fn sets(self) -> u64 {
        self.size / self.line / self.ways
    }
}

impl Value for CacheShape {
    fn syntax() -> String {
        "SIZE,WAYS,LINE".into()
    }

    fn parse(text: &OsStr, _: &Environment) -> Result<Self, String> {
        const LARGEST: u64 = 1 << 31;
        let text = text.to_string_lossy();
        let numbers: Option<Vec<u64>> = text.split(',').map(|word| word.trim().parse().ok()).collect();
        let Some(&[size @ 1..=LARGEST, ways @ 1..=LARGEST, line @ 1..=LARGEST]) = numbers.as_deref() else {
            return Err(format!("{text:?} is not a size of up to 2 GiB, ways and a line's size, such as 32768,8,64"));
        };
        let shape = Self { size, ways, line };
        if !line.is_power_of_two() || line < 16 {
            Err(format!("a line of {line} bytes is not a power of two from 16 up"))
        } else if !size.is_multiple_of(ways * line) || !shape.sets().is_power_of_two() {
            Err(format!("the number of sets, {size} / {ways} / {line}, is not a power of two"))
        } else {
            Ok(shape)
        }
    }
}

/// A number of levels, for the functions that match a pattern.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Depth {
    pub levels: u32,
    pub function: String,
}

impl Value for Depth {
    fn syntax() -> String {
        "N,FUNCTION".into()
    }

    fn parse(text: &OsStr, _: &Environment) -> Result<Self, String> {
        let text = text.to_string_lossy();
        let depth =
            |(levels, function): (&str, &str)| Some(Self { levels: levels.parse().ok()?, function: function.into() });
        text.split_once(',')
            .and_then(depth)
            .ok_or_else(|| format!("{text:?} is not a number and a function, such as 3,parse"))
    }
}
