//! Makes a long rule fit in the temporaries that there are.
//!
//! A term that must last long is kept in a slot instead, and loaded at each use. *Long* is made shorter until the rule fits.

use crate::graph::{Graph, Operand};
use crate::{SPILLS, SPILLS_SIZE};

/// In terms that are computed between a term and its last use.
const LONG_LIVES: [usize; 4] = [usize::MAX, 48, 16, 6];
/// Those that the operands of one term are loaded into.
const RELOADED: usize = 3;

/// The slot of each term that has one, such that no more than `room` temporaries are live. The terms are computed in
/// `order`, and the `results` are needed after that.
pub fn choose(graph: &Graph, order: &[u16], results: &[Operand], room: usize) -> Option<Vec<Option<u16>>> {
    let mut last_uses = vec![0; graph.term_count()];
    let uses = (0..).zip(order).flat_map(|(at, &term)| graph.term(term).operands().map(move |operand| (at, operand)));
    for (at, operand) in uses.chain(results.iter().map(|&result| (order.len(), result))) {
        if let Operand::Term(term) = operand {
            last_uses[usize::from(term)] = at;
        }
    }
    LONG_LIVES.into_iter().find_map(|long| try_with(graph, order, &last_uses, long, room))
}

fn try_with(graph: &Graph, order: &[u16], last_uses: &[usize], long: usize, room: usize) -> Option<Vec<Option<u16>>> {
    let (mut slots, mut taken_until) = (vec![None; graph.term_count()], [0; SPILLS_SIZE as usize / 8]);
    // When each live temporary dies. What is used and never computed is the shadow of a load, and is live already.
    let is_given = |term: &usize| graph.is_memory_shadow(*term as u16);
    let mut live = Vec::from_iter((0..graph.term_count()).filter(is_given).map(|term| last_uses[term]));
    let room = room.checked_sub(if long == usize::MAX { 0 } else { RELOADED })?;
    for (at, &term) in order.iter().enumerate() {
        let last_use = last_uses[usize::from(term)];
        live.retain(|&dies| dies >= at);
        (live.len() < room).then_some(())?;
        if last_use - at > long {
            let free = taken_until.iter().position(|&until| until <= at)?;
            (slots[usize::from(term)], taken_until[free]) = (Some(SPILLS + 8 * free as u16), last_use);
        } else {
            live.push(last_use);
        }
    }
    // Updating the mask of cells takes two more.
    (live.iter().filter(|&&dies| dies == order.len()).count() + 2 <= room).then_some(slots)
}
