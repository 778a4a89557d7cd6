//! `vakt report`: findings files in, one merged report out.

use super::files::{deliver, find_files, name, read};
use super::{FAILED, current_folder, stdout_has_colour, warn};
use clap::{ArgMatches, Command, arg, value_parser};
use indicatif::{ProgressBar, ProgressStyle};
use std::io;
use std::path::PathBuf;
use vakt_formats::{Format, Merged, Reading};
use vakt_report::{Severity, clip, severity};

const MAX_DAMAGE_LISTED: usize = 3;

pub fn command() -> Command {
    let path = || value_parser!(PathBuf);
    Command::new("vakt report")
        .about("Merges findings files, so that each bug shows once; or shows a profile")
        .arg(
            arg!(<FILE>... "A findings file or a profile, a folder of *.json and *.jsonl files, or - for standard input")
                .value_parser(path()),
        )
        .arg(
            arg!(--format <FORMAT> "What to write")
                .value_parser(["text", "json", "html", "sarif", "junit"])
                .default_value("text"),
        )
        .arg(arg!(-o --output <OUT> "Write to this file [default: standard output]").value_parser(path()))
        .arg(arg!(--baseline <FILE> ... "Hide the findings that this findings file holds").value_parser(path()))
        .arg(
            arg!(--"error-exitcode" <N> "Exit with N if an error or warning is shown, or a file is incomplete")
                .value_parser(value_parser!(u8)),
        )
        .args(super::profiles::arguments())
}

/// What went wrong while reading, beyond which the rest was still read.
#[derive(Default)]
struct Trouble {
    unreadable: bool,
    damaged: bool,
    /// A clean project's baseline may be empty.
    allows_empty: bool,
}

impl Trouble {
    /// Takes in how the reading of one file went, and returns what to tell the user.
    fn note(&mut self, name: &str, reading: io::Result<Reading>) -> Vec<String> {
        let Reading { records, damage, unfinished, is_empty } = match reading {
            Ok(reading) => reading,
            Err(error) => {
                self.unreadable = true;
                return vec![format!("cannot read {name}: {error}")];
            }
        };
        if is_empty && !self.allows_empty {
            self.damaged = true;
            return vec![format!("{name} is empty, so no run has checked anything for it")];
        }
        if let Some(first) = damage.first().filter(|first| records == 0 && !first.is_torn) {
            self.unreadable = true;
            return vec![format!(
                "{name} is not a findings file ({first}); `vakt explain --json` makes one from a log"
            )];
        }
        self.damaged |= !damage.is_empty() || !unfinished.is_empty();
        let killed =
            |command: &String| format!("{name}: the run of `{}` was killed or is still going", clip(command, 80));
        let mut complaints = Vec::from_iter(unfinished.iter().take(MAX_DAMAGE_LISTED).map(killed));
        complaints.extend(damage.iter().take(MAX_DAMAGE_LISTED).map(|damage| format!("{name}: skipped {damage}")));
        if let more @ 1.. = damage.len().saturating_sub(MAX_DAMAGE_LISTED) {
            complaints.push(format!("{name}: skipped {more} more"));
        }
        complaints
    }
}

pub fn run(matches: &ArgMatches) -> Result<u8, String> {
    let paths = |name| matches.get_many::<PathBuf>(name).into_iter().flatten();
    let output = matches.get_one::<PathBuf>("output").filter(|path| path.as_os_str() != "-");
    let files = find_files(paths("FILE"))?;
    // A pipe can be read only once.
    let first = files.first().map(|path| read(path));
    if let Some(Ok(text)) = &first
        && super::profiles::is_meant(matches, text)
    {
        return super::profiles::run(matches, &files, text, output);
    }
    let (baseline, trouble) =
        merge(&find_files(paths("baseline"))?, None, Trouble { allows_empty: true, ..Trouble::default() });
    if trouble.unreadable {
        return Err("nothing was written, because without its baseline every finding would look new".to_owned());
    }
    let (mut merged, trouble) = merge(&files, first, Trouble::default());
    merged.hide(baseline);

    let format = match matches.get_one::<String>("format").map(String::as_str) {
        Some("json") => Format::Json,
        Some("html") => Format::Html,
        Some("sarif") => Format::Sarif,
        Some("junit") => Format::Junit,
        _ => Format::Text { colour: output.is_none() && stdout_has_colour() },
    };
    deliver(output, |out| merged.write(format, &current_folder(), out))?;
    if output.is_some() {
        merged.caveats().into_iter().chain([merged.tally()]).for_each(warn);
    }
    let fails = trouble.damaged || merged.entries().any(|entry| severity(&entry.finding) != Severity::Note);
    let status = matches.get_one::<u8>("error-exitcode").filter(|_| fails);
    Ok(if trouble.unreadable { FAILED } else { status.copied().unwrap_or(0) })
}

/// `first` is the first file, if that has been read.
fn merge(files: &[PathBuf], mut first: Option<io::Result<String>>, mut trouble: Trouble) -> (Merged, Trouble) {
    let style = ProgressStyle::with_template("merging {wide_bar} {pos}/{len} files").expect("the template is valid");
    let progress =
        if files.len() > 1 { ProgressBar::new(files.len() as u64).with_style(style) } else { ProgressBar::hidden() };

    let mut merged = Merged::default();
    for path in files {
        let name = name(path);
        let text = first.take().unwrap_or_else(|| read(path));
        for complaint in trouble.note(&name, text.map(|text| merged.add(&name, &text))) {
            progress.suspend(|| warn(complaint));
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    (merged, trouble)
}
