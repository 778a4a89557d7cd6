//! A profile, or the difference of two, as text.

use crate::heap::{self, Stack};
use crate::phases::Phase;
use crate::words::{percent, ranked, short_name};
use crate::{Profile, Vectors};
use rustc_hash::FxHashMap;
use vakt_explain::text::{count, grouped};

/// What the user wants to see.
#[derive(Clone, Debug)]
pub struct Choices {
    /// The name of a measure, in place of the usual ones.
    pub event: Option<String>,
    /// The length of a list.
    pub top: usize,
    pub most_phases: usize,
}

impl Choices {
    fn index_in(&self, measures: &[String]) -> Result<Option<usize>, String> {
        let find = |wanted: &String| {
            let index = measures.iter().position(|name| name.eq_ignore_ascii_case(wanted));
            index.ok_or_else(|| format!("the profile has no event {wanted:?}; choose from {}", measures.join(", ")))
        };
        self.event.as_ref().map(find).transpose()
    }
}

impl Profile {
    pub(crate) fn command(&self) -> &str {
        match self {
            Self::Costs(costs) => &costs.command,
            Self::Timeline(timeline) => &timeline.command,
            Self::Sites(sites) => &sites.command,
            Self::Vectors(_) => "",
        }
    }

    /// The names of what is measured, and the stacks if the profile has any.
    pub(crate) fn measures(&self) -> (Vec<String>, Vec<Stack<'_>>) {
        match self {
            Self::Costs(costs) => (costs.events.clone(), Vec::new()),
            Self::Timeline(timeline) => timeline.measures(),
            Self::Sites(sites) => (sites.measures(), sites.stacks()),
            Self::Vectors(_) => (vec!["Ir".into()], Vec::new()),
        }
    }

    /// Refuses an event that the profile does not have.
    pub fn check(&self, choices: &Choices) -> Result<(), String> {
        choices.index_in(&self.measures().0).map(drop)
    }

    pub fn text(&self, choices: &Choices) -> Result<Vec<String>, String> {
        let ((measures, stacks), top) = (self.measures(), choices.top);
        let body = match (self, choices.index_in(&measures)?) {
            (Self::Costs(costs), event) => {
                let lists = event.map_or_else(
                    || costs.summary(top),
                    |event| [costs.top_own_lines(event, top), costs.top(event, top)].concat(),
                );
                let parts = [costs.description.clone(), costs.rates(), lists, costs.top_lines(event.unwrap_or(0), top)];
                Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(&String::new())
            }
            (Self::Timeline(timeline), None) => [timeline.chart(), timeline.summary(top)].concat(),
            (Self::Sites(sites), None) => sites.summary(top),
            (Self::Vectors(vectors), _) => phases(vectors, choices),
            (_, Some(event)) => [vec![format!("Most {}:", measures[event])], heap::top(&stacks, event, top)].concat(),
        };
        let command = Some(self.command()).filter(|command| !command.is_empty());
        Ok(command.map(|command| format!("Command: {command}")).into_iter().chain(body).collect())
    }

    /// One measure's name, and its amount at each place.
    fn by_place(&self, choices: &Choices) -> Result<(String, FxHashMap<String, u64>), String> {
        let (measures, stacks) = self.measures();
        let (event, mut sums) = (choices.index_in(&measures)?.unwrap_or(0), FxHashMap::<_, u64>::default());
        let amounts: Vec<_> = match self {
            Self::Costs(costs) => costs.by_function().0.iter().map(|it| (it.identity.label(), it.own[event])).collect(),
            Self::Vectors(_) => {
                return Err("BBV numbers its blocks afresh in each run, so two cannot be compared".into());
            }
            // Lines move from one version of a program to the next.
            _ => stacks.iter().map(|stack| (heap::place(&stack.frames, false), stack.values[event])).collect(),
        };
        for (place, amount) in amounts {
            let sum = sums.entry(place).or_default();
            *sum = sum.saturating_add(amount);
        }
        Ok((measures[event].clone(), sums))
    }

    /// From this profile to a later one.
    pub fn difference(&self, later: &Self, choices: &Choices) -> Result<Vec<String>, String> {
        if std::mem::discriminant(self) != std::mem::discriminant(later) {
            return Err("the two profiles are of different kinds".into());
        }
        let (measure, old) = self.by_place(choices)?;
        let (_, new) = later.by_place(&Choices { event: Some(measure.clone()), ..choices.clone() })?;
        let [before, after] =
            [&old, &new].map(|sums| sums.values().fold(0_u64, |total, &sum| total.saturating_add(sum)));
        let pair = |place: &String| [&old, &new].map(|sums| sums.get(place).copied().unwrap_or(0));
        let sizes = old.keys().chain(new.keys()).map(|place| (place.clone(), pair(place)[0].abs_diff(pair(place)[1])));
        let width = grouped(before.max(after)).len().max(6) + 1;
        let row = |[before, after]: [u64; 2], place: &str| {
            let sign = if after < before { "-" } else { "+" };
            let change = format!("{sign}{}", grouped(before.abs_diff(after)));
            let share =
                if before == 0 { "new".into() } else { format!("{sign}{}", percent(before.abs_diff(after), before)) };
            format!("{:>width$} {:>width$} {change:>width$} {share:>9}  {place}", grouped(before), grouped(after))
        };
        let heading = format!("{:>width$} {:>width$} {:>width$} {:>9}  {measure}", "before", "after", "change", "");
        let changed = ranked(sizes.filter(|entry| entry.1 > 0).collect());
        let rows = changed.iter().take(choices.top).map(|(place, _)| row(pair(place), place));
        Ok([heading, row([before, after], "in all")].into_iter().chain(rows).collect())
    }
}

pub(crate) fn phase_name(phase: usize) -> char {
    char::from(b'A' + phase as u8 % 26)
}

fn phases(vectors: &Vectors, choices: &Choices) -> Vec<String> {
    const WIDTH: usize = 100;
    let found = vectors.phases(choices.most_phases);
    if found.phases.is_empty() {
        return vec!["There is no whole interval; run again with a smaller --interval-size.".into()];
    }
    let intervals = found.of_interval.len();
    let strip: String = found.of_interval.iter().step_by(intervals.div_ceil(WIDTH)).map(|&it| phase_name(it)).collect();
    let row = |(index, Phase { representative, intervals, weight, code }): (usize, &Phase)| {
        let total = code.iter().fold(0_u64, |total, entry| total.saturating_add(entry.1));
        let code = code.iter().take(3).map(|(name, count)| format!("{} {}", short_name(name), percent(*count, total)));
        format!(
            "{:>5} {weight:>7.4} {intervals:>10} {representative:>15}  {}",
            phase_name(index),
            Vec::from_iter(code).join(", ")
        )
    };
    let head = [
        format!(
            "{} in {}, from start to end:",
            count(intervals as u64, "interval"),
            count(found.phases.len() as u64, "phase")
        ),
        strip,
        "phase  weight  intervals  representative  code".into(),
    ];
    head.into_iter().chain(found.phases.iter().enumerate().map(row)).collect()
}
