//! The calls that led to each step, with libraries and recursion folded.

use crate::expression::Line;
use crate::site::{describe, is_same_call, name};
use crate::story::Story;
use crate::text::count;
use vakt_finding::Frame;

/// The longest cycle of calls that is recognised as recursion.
const MAX_CYCLE: usize = 4;

pub(super) struct Call {
    pub place: String,
    /// The source line, or what was folded.
    pub detail: String,
}

pub(super) struct Chain {
    /// `called from`, `step 2 was called from`
    pub heading: String,
    pub calls: Vec<Call>,
}

pub(super) fn chains(story: &Story) -> Vec<Chain> {
    let main = story.steps.iter().find(|step| step.primary).map_or(&[][..], |step| step.site.callers);
    let mut chains = Vec::new();
    for (at, step) in story.steps.iter().enumerate() {
        let mut callers = step.site.callers;
        if !step.primary {
            // From where it joins the main stack, a side stack says nothing new.
            let joins = |from: usize| {
                main.iter()
                    .position(|frame| is_same_call(frame, &callers[from]))
                    .is_some_and(|start| main[start..].iter().zip(&callers[from..]).all(|(a, b)| is_same_call(a, b)))
            };
            callers = &callers[..(0..callers.len()).find(|&from| joins(from)).unwrap_or(callers.len())];
        }
        let calls = fold(callers, step.site.frame.is_some_and(Frame::is_own));
        if !calls.is_empty() {
            chains.push((step, at, calls));
        }
    }
    let alone = chains.len() == 1;
    let chain = |(step, at, calls): (&super::story::Step, usize, Vec<Call>)| {
        let heading = match step.site.function() {
            _ if step.primary && (alone || !story.numbered) => "called from".to_owned(),
            _ if story.numbered => format!("step {} was called from", at + 1),
            Some(function) => format!("{function} was called from"),
            None => "that was called from".to_owned(),
        };
        Chain { heading, calls }
    };
    chains.into_iter().map(chain).collect()
}

fn fold(mut frames: &[Frame], fold_libraries: bool) -> Vec<Call> {
    let is_shown = |frame: &Frame| if fold_libraries { frame.is_own() } else { !frame.is_start_up() };
    // Rust's own `main` lies below its runtime.
    let starts_rust =
        |frame: &Frame| frame.function.as_ref().is_some_and(|name| name.starts_with("std::rt::lang_start"));
    frames = &frames[..frames.iter().position(starts_rust).unwrap_or(frames.len())];
    frames = &frames[..frames.iter().rposition(is_shown).map_or(0, |last| last + 1)];
    let mut calls = Vec::new();
    while !frames.is_empty() {
        let hidden = frames.iter().take_while(|frame| !is_shown(frame)).count();
        if hidden > 0 {
            let place = frames[..hidden].iter().rev().find_map(name).unwrap_or_else(|| describe(&frames[hidden - 1]));
            let detail =
                if hidden > 1 { format!("({} folded)", count(hidden as u64, "library frame")) } else { String::new() };
            calls.push(Call { place, detail });
            frames = &frames[hidden..];
            continue;
        }
        let (length, repeats) = cycle(frames);
        let source = |frame| Line::of(frame).map_or(String::new(), |line| line.code().to_owned());
        calls.extend(frames[..length].iter().map(|frame| Call { place: describe(frame), detail: source(frame) }));
        if repeats > 1 {
            let what = if length == 1 { "that call".to_owned() } else { format!("those {length} calls") };
            let more = if length * (repeats + 1) > frames.len() { "at least " } else { "" };
            calls.push(Call {
                place: format!("{what}, {more}{} more", count(repeats as u64 - 1, "time")),
                detail: String::new(),
            });
        }
        frames = &frames[length * repeats..];
    }
    calls
}

/// The length of the cycle that the frames begin with and how often it comes, or `(1, 1)`.
fn cycle(frames: &[Frame]) -> (usize, usize) {
    let repeats = |length: usize| {
        let same = |chunk: &&[Frame]| chunk.iter().zip(frames).all(|(a, b)| is_same_call(a, b));
        (length, frames.chunks_exact(length).take_while(same).count())
    };
    (1..=MAX_CYCLE).map(repeats).find(|&(_, repeats)| repeats > 2).unwrap_or((1, 1))
}
