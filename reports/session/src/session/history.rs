//! Puts into a leak's finding where it was lost, and the cycle that holds it.

use super::names::Names;
use crate::text::count;
use crate::{LeakHistory, LossSite};
use vakt_finding::{Finding, Frame, Loss, Related, telling_frames};

/// The blocks of one allocation may be lost at several places. So many are shown.
const MOST_PLACES: usize = 4;

/// What tells one place from another for a reader.
pub(super) fn place_of(stack: &[Frame]) -> Option<(String, u32)> {
    let frame = telling_frames(stack).next()?;
    frame.file.clone().zip(frame.line)
}

pub(super) fn add(finding: &mut Finding, history: &LeakHistory, names: &mut Names) {
    let Some(leak) = &mut finding.leak else { return };
    leak.cycle.clone_from(&history.cycle);
    leak.loss = history.was_tracked.then(Loss::default);

    let mut places: Vec<(&LossSite, Vec<Frame>, u64)> = Vec::new();
    for site in &history.losses {
        let stack = names.frames(&site.stack);
        let Some(place) = place_of(&stack) else { continue };
        match places.iter_mut().find(|(_, other, _)| place_of(other).as_ref() == Some(&place)) {
            Some((_, _, blocks)) => *blocks += site.blocks,
            None => places.push((site, stack, site.blocks)),
        }
    }
    places.sort_by_key(|&(_, _, blocks)| std::cmp::Reverse(blocks));
    let mut places = places.into_iter().take(MOST_PLACES);
    if let Some((site, stack, blocks)) = places.next() {
        // A variable of the library's means nothing at the program's line.
        let variable = site.variable.clone().filter(|_| stack[0].is_own());
        leak.loss = Some(Loss { how: Some(site.how), variable, blocks: Some(blocks), ..Loss::default() });
        finding.lost = stack;
    }
    finding.related.extend(places.map(|(_, stack, blocks)| Related {
        label: format!("{} lost here", count(blocks, "other block")),
        stack,
        ..Related::default()
    }));
}
