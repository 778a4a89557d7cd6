//! Callgrind's format, of which Cachegrind's is a part. Jumps and addresses are checked but not kept.

use super::{Call, Costs, INLINED_AT, Identity, Name, Position, UNKNOWN};
use crate::damage::{Damage, each_line, number, quoted};
use rustc_hash::FxHashMap;

const MOST_EVENTS: usize = 64;

/// What the next line of numbers is about.
#[derive(Default, PartialEq)]
enum Awaited {
    #[default]
    OwnCosts,
    Call(u64),
    Jump,
}

#[derive(Default)]
struct Reader {
    profile: Costs,
    /// Of objects, files and functions.
    names: [FxHashMap<u64, Name>; 3],
    /// How many numbers make a position, and which of them is the line.
    columns: (usize, Option<usize>),
    latest: [u64; 3],
    object: Name,
    file: Name,
    inlined_at: Option<(Name, u32)>,
    function: Option<usize>,
    /// The object, file and name of the next callee, as far as they were given.
    callee: [Option<Name>; 3],
    awaited: Awaited,
    /// The first event's sum in this part.
    sum: u64,
    has_open_part: bool,
    /// Valgrind and Vakt end each part with its totals. Other writers need not.
    has_other_writer: bool,
    is_callgrind: bool,
}

impl Costs {
    pub fn read(text: &str) -> Result<Self, Damage> {
        let mut reader =
            Reader { columns: (1, Some(0)), object: UNKNOWN.into(), file: UNKNOWN.into(), ..Reader::default() };
        each_line(text, |line| reader.line(line))?;
        if reader.profile.events.is_empty() {
            return Err(Damage::at_end(text, "the file ends with no `events:` line"));
        }
        if reader.awaited != Awaited::OwnCosts || reader.has_open_part && !reader.has_other_writer {
            return Err(Damage::at_end(text, "the file ends before its totals, so it was cut short"));
        }
        reader.profile.tidy();
        Ok(reader.profile)
    }
}

impl Reader {
    fn line(&mut self, line: &str) -> Result<(), String> {
        if line.starts_with(|c: char| c.is_ascii_digit() || "+-*".contains(c)) {
            return self.costs(line);
        } else if let Some(place) = line.strip_prefix(INLINED_AT) {
            let place = place.trim_start().rsplit_once(':');
            self.inlined_at = place.and_then(|(file, line)| Some((file.into(), line.parse().ok()?)));
            return Ok(());
        } else if line.starts_with('#') {
            return Ok(());
        } else if self.awaited != Awaited::OwnCosts {
            return Err("a line of numbers must follow a call or a jump".into());
        }
        let at = line.find(['=', ':']).ok_or_else(|| format!("{} is no part of the format", quoted(line)))?;
        let (key, value) = (line[..at].trim_end(), line[at + 1..].trim_start());
        if line[at..].starts_with(':') { self.header(key, value) } else { self.record(key, value) }
    }

    fn header(&mut self, key: &str, value: &str) -> Result<(), String> {
        let words = || value.split_whitespace();
        match key {
            "cmd" => self.profile.command = value.into(),
            "desc" if !value.ends_with(':') && self.profile.events.is_empty() => {
                self.profile.description.push(value.into())
            }
            "version" | "part" => self.is_callgrind = true,
            "creator" => self.has_other_writer = !value.starts_with("callgrind-") && !value.starts_with("vakt-"),
            "positions" if (1..=3).contains(&words().count()) => {
                (self.columns, self.is_callgrind) = ((words().count(), words().position(|word| word == "line")), true);
            }
            "positions" => return Err("a position has one to three numbers".into()),
            "events" if !(1..=MOST_EVENTS).contains(&words().count()) => {
                return Err(format!("a profile has from 1 to {MOST_EVENTS} events"));
            }
            "events" if !self.profile.events.is_empty() && !words().eq(&self.profile.events) => {
                return Err("this part has other events than the first".into());
            }
            "events" => {
                (self.profile.events, self.has_open_part, self.sum) = (words().map(Into::into).collect(), true, 0)
            }
            "summary" if self.is_callgrind => {}
            "summary" | "totals" => {
                let claimed = number(words().next().unwrap_or("0"))?;
                if claimed != self.sum {
                    return Err(format!("the total is given as {claimed}, but the lines add up to {}", self.sum));
                }
                self.has_open_part = false;
            }
            _ => {}
        }
        Ok(())
    }

    /// `(12) name` gives a name a number, and `(12)` uses that.
    fn name(&mut self, kind: usize, value: &str) -> Result<Name, String> {
        let numbered = value.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        match numbered.and_then(|(number, name)| Some((number.parse().ok()?, name.trim_start()))) {
            None => Ok(value.into()),
            Some((id, "")) => self.names[kind].get(&id).cloned().ok_or_else(|| format!("no name was given to ({id})")),
            Some((id, name)) => Ok(self.names[kind].entry(id).insert_entry(name.into()).get().clone()),
        }
    }

    fn record(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key {
            "ob" => self.object = self.name(0, value)?,
            "fl" | "fi" | "fe" => self.file = self.name(1, value)?,
            "fn" => {
                let identity =
                    Identity { name: self.name(2, value)?, object: self.object.clone(), file: self.file.clone() };
                self.inlined_at = None;
                self.function = Some(self.profile.function(identity));
            }
            "cob" => self.callee[0] = Some(self.name(0, value)?),
            "cfi" | "cfl" => self.callee[1] = Some(self.name(1, value)?),
            "cfn" => self.callee[2] = Some(self.name(2, value)?),
            "jfi" => _ = self.name(1, value)?,
            "jfn" => _ = self.name(2, value)?,
            "calls" => self.awaited = Awaited::Call(number(value.split_whitespace().next().unwrap_or_default())?),
            "jump" | "jcnd" => self.awaited = Awaited::Jump,
            _ => return Err(format!("{} is no record of the format", quoted(key))),
        }
        Ok(())
    }

    fn costs(&mut self, line: &str) -> Result<(), String> {
        let mut words = line.split_whitespace();
        for latest in &mut self.latest[..self.columns.0] {
            let word = words.next().ok_or("the position is not whole")?;
            *latest = match word.split_at_checked(1) {
                Some(("*", "")) => *latest,
                Some(("+", distance)) => latest.wrapping_add(number(distance)?),
                Some(("-", distance)) => latest.wrapping_sub(number(distance)?),
                _ => number(word)?,
            };
        }
        let mut costs =
            words.map(|word| if word == "." { Ok(0) } else { number(word) }).collect::<Result<Vec<_>, _>>()?;
        if self.profile.events.is_empty() || costs.len() > self.profile.events.len() {
            return Err(format!("there are {} counts for {} events", costs.len(), self.profile.events.len()));
        }
        costs.resize(self.profile.events.len(), 0);
        let function = self.function.ok_or("these costs come before any `fn=` line")?;
        let line = self.columns.1.and_then(|column| self.latest[column].try_into().ok()).unwrap_or(0);
        let at = Position { address: 0, file: self.file.clone(), line, inlined_at: self.inlined_at.clone() };
        match std::mem::take(&mut self.awaited) {
            Awaited::OwnCosts => {
                self.sum = self.sum.saturating_add(costs[0]);
                self.profile.functions[function].add(&at, &costs);
            }
            Awaited::Call(count) => {
                let (object, file) = (self.callee[0].take(), self.callee[1].take());
                let callee = self.profile.function(Identity {
                    object: object.unwrap_or_else(|| self.object.clone()),
                    file: file.unwrap_or_else(|| self.file.clone()),
                    name: self.callee[2].clone().ok_or("this call has no `cfn=` line")?,
                });
                self.profile.functions[function].calls.push(Call {
                    at,
                    callee,
                    target: Position::default(),
                    count,
                    costs,
                });
            }
            Awaited::Jump => {}
        }
        Ok(())
    }
}
