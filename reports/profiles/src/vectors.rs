//! BBV's two files: the vectors, and the function of each block.

use crate::damage::{Damage, each_line, number, quoted};
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vectors {
    /// For each, blocks and the instructions that they ran.
    pub intervals: Vec<Vec<(u64, u64)>>,
    pub functions: FxHashMap<u64, String>,
}

impl Vectors {
    pub fn read(text: &str) -> Result<Self, Damage> {
        let mut vectors = Self::default();
        each_line(text, |line| {
            if let Some(pairs) = line.strip_prefix('T') {
                let pair = |word: &str| {
                    let halves = word.strip_prefix(':').and_then(|pair| pair.split_once(':'));
                    let (block, count) = halves.ok_or_else(|| format!("{} is not :BLOCK:COUNT", quoted(word)))?;
                    Ok((number(block)?, number(count)?))
                };
                vectors.intervals.push(pairs.split_whitespace().map(pair).collect::<Result<_, String>>()?);
            } else if let ["F", block, _, name] = Vec::from_iter(line.splitn(4, ':'))[..] {
                vectors.functions.insert(number(block)?, name.into());
            } else if !line.starts_with(|c: char| c == '#' || c.is_ascii_uppercase()) {
                return Err(format!("{} is no part of the format", quoted(line)));
            }
            Ok(())
        })?;
        Ok(vectors)
    }

    /// The name of a block's function, or else the block's number.
    pub fn name(&self, block: u64) -> String {
        let name = self.functions.get(&block).filter(|name| !name.is_empty());
        name.cloned().unwrap_or_else(|| format!("block {block}"))
    }
}
