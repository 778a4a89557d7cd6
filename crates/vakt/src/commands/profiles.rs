//! `vakt report` on the profilers' files.

use super::current_folder;
use super::files::{deliver, name, read};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, arg, value_parser};
use std::path::{Path, PathBuf};
use vakt_profiles::{Choices, Profile};
use vakt_report::{Explainer, Style, printable};

pub fn arguments() -> [Arg; 5] {
    [
        arg!(--diff "Show what changed from the first profile to the second"),
        arg!(--event <NAME> "Rank by this event or measure, such as D1mr or blocks"),
        arg!(--top <N> "The length of a list").value_parser(value_parser!(usize)).default_value("20"),
        arg!(--phases <N> "The most phases to find in basic-block vectors").value_parser(1..=26).default_value("10"),
        super::source_map_argument(),
    ]
    .map(|argument| argument.help_heading("Profiles"))
}

fn is_given(matches: &ArgMatches, name: &str) -> bool {
    matches.value_source(name) == Some(ValueSource::CommandLine)
}

/// Whether the first file or the options say that this is about profiles.
pub fn is_meant(matches: &ArgMatches, first: &str) -> bool {
    arguments().iter().any(|argument| is_given(matches, argument.get_id().as_str())) || Profile::recognises(first)
}

fn parse(path: &Path, text: &str) -> Result<Profile, String> {
    let profile = Profile::read(text).ok_or_else(|| format!("{} is not a profile", name(path)))?;
    profile.map_err(|damage| format!("{} is damaged: {damage}", name(path)))
}

fn load(path: &Path) -> Result<Profile, String> {
    parse(path, &read(path).map_err(|error| format!("cannot read {}: {error}", name(path)))?)
}

/// `first` is what the first of the files holds.
pub fn run(matches: &ArgMatches, files: &[PathBuf], first: &str, output: Option<&PathBuf>) -> Result<u8, String> {
    let mut profile = parse(&files[0], first)?;
    if let Some(name) = ["baseline", "error-exitcode"].into_iter().find(|name| is_given(matches, name)) {
        return Err(format!("--{name} is for findings; --diff compares two profiles"));
    }
    let choices = Choices {
        event: matches.get_one("event").cloned(),
        top: matches.get_one("top").copied().unwrap_or_default(),
        most_phases: matches.get_one::<i64>("phases").map_or(1, |&most| most as usize),
    };
    let print =
        |lines: Vec<String>| deliver(output, |out| lines.iter().try_for_each(|it| writeln!(out, "{}", printable(it))));
    let format = matches.get_one::<String>("format").map_or("text", String::as_str);
    if matches.get_flag("diff") {
        let ([_, later], "text") = (files, format) else {
            return Err("--diff takes two profiles, and writes text".into());
        };
        return print(profile.difference(&load(later)?, &choices)?).map(|()| 0);
    }
    for path in &files[1..] {
        profile.absorb(load(path)?).map_err(|why| format!("cannot add {}: {why}", name(path)))?;
    }
    let sources = || {
        Explainer::new(Style { folder: current_folder(), source_map: super::source_map(matches), ..Style::default() })
    };
    profile.check(&choices)?;
    match format {
        "text" => print(profile.text(&choices)?),
        "html" => deliver(output, |out| profile.write_page(&choices, &mut sources(), out)),
        "json" => deliver(output, |out| writeln!(out, "{}", profile.data(&choices, &mut sources()))),
        _ => Err(format!("--format={format} is for findings; a profile is shown as text, html or json")),
    }?;
    Ok(0)
}
