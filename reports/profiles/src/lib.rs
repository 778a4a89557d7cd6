//! The profilers' files, in Valgrind's formats: a model of each, its writer, its reader, and the views of it.
#![forbid(unsafe_code)]

pub mod costs;
mod damage;
pub mod heap;
mod page;
pub mod phases;
mod text;
mod vectors;
mod words;

pub use damage::Damage;
pub use text::Choices;
pub use vectors::Vectors;

use costs::Costs;
use heap::{Sites, Timeline};

#[derive(Clone, Debug)]
pub enum Profile {
    Costs(Costs),
    Timeline(Timeline),
    Sites(Box<Sites>),
    Vectors(Vectors),
}

type Reader = fn(&str) -> Result<Profile, Damage>;

fn reader(text: &str) -> Option<Reader> {
    const LINES_OF_HEAD: usize = 30;
    let head = || damage::lines(text).map(|(_, line)| line.trim_start()).take(LINES_OF_HEAD);
    let starts = |keys: &[&str]| head().next().is_some_and(|first| keys.iter().any(|key| first.starts_with(key)));
    if starts(&["{"]) {
        // A formatter may have sorted the keys.
        let is_dhat = text.split("\"dhatFileVersion\"").skip(1).any(|after| after.trim_start().starts_with(':'));
        is_dhat.then_some(|text| Ok(Profile::Sites(Sites::read(text)?.into())))
    } else if starts(&["T:", "F:", "# Thread "]) {
        Some(|text| Vectors::read(text).map(Profile::Vectors))
    } else if !starts(&["# callgrind format", "version:", "creator:", "desc:", "cmd:", "events:", "positions:"]) {
        None
    } else if head().any(|line| line.starts_with("time_unit:") || line.starts_with("snapshot=")) {
        Some(|text| Timeline::read(text).map(Profile::Timeline))
    } else {
        Some(|text| Costs::read(text).map(Profile::Costs))
    }
}

impl Profile {
    /// `None` if the text does not start like any profile.
    pub fn read(text: &str) -> Option<Result<Self, Damage>> {
        reader(text).map(|read| read(text))
    }

    /// Whether the text is meant to be one.
    pub fn recognises(text: &str) -> bool {
        reader(text).is_some()
    }

    /// Adds another file of the same run, or of another run of the same program.
    pub fn absorb(&mut self, other: Self) -> Result<(), String> {
        match (self, other) {
            (Self::Costs(own), Self::Costs(other)) if own.events == other.events => own.absorb(other),
            (Self::Costs(own), Self::Costs(other)) => {
                return Err(format!("its events are {}, not {}", other.events.join(" "), own.events.join(" ")));
            }
            (Self::Vectors(own), Self::Vectors(other)) if own.intervals.is_empty() || other.intervals.is_empty() => {
                own.intervals.extend(other.intervals);
                own.functions.extend(other.functions);
            }
            _ => {
                return Err(
                    "only Cachegrind's or Callgrind's files add up, and BBV's vectors with their PC file".into()
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text_of(file: &str) -> Vec<String> {
        Profile::read(file).unwrap().unwrap().text(&Choices { event: None, top: 5, most_phases: 1 }).unwrap()
    }

    #[test]
    fn any_line_ending_reads_the_same() {
        let clean = "cmd: ./a\nevents: Ir\nfl=a.c\nfn=main\n3 7\nsummary: 7\n";
        assert!(text_of(clean).contains(&" 7 100.0%  main (a.c)".to_owned()), "{:?}", text_of(clean));
        for ending in ["\r\n", "\r"] {
            assert_eq!(text_of(&clean.replace('\n', ending)), text_of(clean));
        }
    }

    #[test]
    fn dhats_keys_may_come_in_any_order() {
        let sites = Sites { version: 2, command: "./a".into(), ..Sites::default() };
        let sorted = serde_json::to_value(&sites).unwrap().to_string();
        assert!(sorted.starts_with("{\"Mtu\""));
        assert_eq!(text_of(&sorted)[0], "Command: ./a");
        assert!(!Profile::recognises(r#"{"type":"finding","stack":[{"function":"dhatFileVersion"}]}"#));
    }
}
