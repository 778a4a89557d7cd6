//! The heap over time, split by the lines of the program that asked for it.
//!
//! A wrapper of `malloc` says nothing about whose memory a block is, so its callers are the sites. Some wrappers are
//! known by their names; any other shows itself by holding most of the heap for several callers.

use super::frames::Frame;
use super::timeline::Timeline;
use crate::words::short_name;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MOST_LARGE_BANDS: usize = 9;
const MOST_GROWING_BANDS: usize = 5;
/// A line that allocates this many parts in ten of the heap, for more than one function, is in a wrapper.
const WRAPPER_SHARE: u128 = 8;
const MOST_WRAPPERS: usize = 4;

/// One site's bytes in each snapshot that has a tree.
#[derive(Debug)]
pub struct Band {
    pub label: String,
    pub bytes: Vec<u64>,
    pub grows: bool,
}

/// Whether these sizes, in order of time, rise through the run and hardly ever fall. The last is left out, since a
/// program may free everything at its end.
pub fn grows_steadily(sizes: &[u64]) -> bool {
    const FEWEST_STEPS: usize = 4;
    let steps = sizes[..sizes.len().saturating_sub(1)].windows(2);
    let count = |is_such: fn(&&[u64]) -> bool| steps.clone().filter(is_such).count();
    let (rises, falls) = (count(|step| step[1] > step[0]), count(|step| step[1] < step[0]));
    steps.len() >= FEWEST_STEPS && 2 * rises > steps.len() && 10 * falls <= steps.len()
}

/// A stack's bytes in one snapshot.
struct Share<'a> {
    /// From the site outwards.
    frames: Vec<Frame<'a>>,
    wrapper: Option<Frame<'a>>,
    snapshot: usize,
    bytes: u64,
}

fn place<'a>(frame: &Frame<'a>) -> (&'a str, &'a str, u32) {
    (frame.function, frame.file, frame.line)
}

/// Says whether there was one.
fn see_through_wrapper(shares: &mut [Share]) -> bool {
    let mut sites = FxHashMap::<_, (u128, FxHashSet<&str>)>::default();
    for Share { frames, bytes, .. } in shares.iter() {
        let (sum, callers) = sites.entry(frames.first().map(place)).or_default();
        *sum += u128::from(*bytes);
        callers.extend(frames.get(1).map(|caller| caller.function).filter(|&caller| caller != frames[0].function));
    }
    let total: u128 = sites.values().map(|(sum, _)| sum).sum();
    let is_wrapper = |(sum, callers): &(u128, FxHashSet<&str>)| 10 * sum >= WRAPPER_SHARE * total && callers.len() > 1;
    let Some(wrapper) = sites.into_iter().find_map(|(site, it)| site.filter(|_| is_wrapper(&it))) else { return false };
    for share in shares.iter_mut().filter(|share| share.frames.len() > 1 && place(&share.frames[0]) == wrapper) {
        share.wrapper = Some(share.frames.remove(0));
    }
    true
}

impl Timeline {
    /// The largest sites and those that grow steadily, and then one band for all the rest.
    pub fn bands(&self) -> Vec<Band> {
        let trees: Vec<_> = self.snapshots.iter().filter_map(|snapshot| snapshot.tree.as_ref()).collect();
        let mut shares = Vec::new();
        for (snapshot, tree) in trees.iter().enumerate() {
            shares.extend(tree.stacks().into_iter().map(|stack| {
                let frames = stack.frames.iter().map(|label| Frame::of(label)).filter(|it| !it.is_plumbing()).collect();
                Share { frames, wrapper: None, snapshot, bytes: stack.values[0] }
            }));
        }
        _ = (0..MOST_WRAPPERS).all(|_| see_through_wrapper(&mut shares));

        let (mut by_label, mut rest) = (BTreeMap::new(), vec![0_u64; trees.len()]);
        for Share { frames, wrapper, snapshot, bytes } in shares {
            let through =
                wrapper.map(|wrapper| format!(", through {}", short_name(wrapper.function))).unwrap_or_default();
            let sizes = match frames.first().filter(|site| !site.address.is_empty()) {
                Some(site) => by_label.entry(site.brief(true) + &through).or_insert_with(|| vec![0_u64; trees.len()]),
                None => &mut rest,
            };
            sizes[snapshot] = sizes[snapshot].saturating_add(bytes);
        }
        let band = |(label, bytes): (String, Vec<u64>)| Band { label, grows: grows_steadily(&bytes), bytes };
        let mut sites: Vec<_> = by_label.into_iter().map(band).collect();
        sites.sort_by_key(|site| Reverse(site.bytes.iter().max().copied()));
        let mut bands = Vec::new();
        for site in sites {
            if bands.len() < MOST_LARGE_BANDS || site.grows && bands.len() < MOST_LARGE_BANDS + MOST_GROWING_BANDS {
                bands.push(site);
            } else {
                rest.iter_mut().zip(site.bytes).for_each(|(sum, bytes)| *sum = sum.saturating_add(bytes));
            }
        }
        bands.extend(rest.iter().any(|&bytes| bytes > 0).then(|| Band {
            label: "all other places".into(),
            bytes: rest,
            grows: false,
        }));
        bands
    }
}

#[cfg(test)]
mod tests {
    use super::grows_steadily;

    #[test]
    fn growth_is_steady_if_it_goes_on_through_the_run() {
        assert!(grows_steadily(&[0, 10, 20, 20, 30, 40, 0]));
        assert!(!grows_steadily(&[0, 40, 40, 40, 40, 40, 40]));
        assert!(!grows_steadily(&[0, 10, 5, 20, 10, 30, 30]));
        assert!(!grows_steadily(&[1, 2, 3]) && !grows_steadily(&[]));
    }
}
