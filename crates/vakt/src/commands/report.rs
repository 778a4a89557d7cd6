//! `vakt report`: findings files in, one merged report out.

use super::{FAILED, current_folder, ignore_closed_pipe, stdout_has_colour, warn};
use clap::{ArgMatches, Command, arg, value_parser};
use indicatif::{ProgressBar, ProgressStyle};
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use vakt_formats::{Format, Merged};
use vakt_report::{Severity, clip, severity};

/// A file is read whole. This is some hundred thousand findings.
const MAX_FILE_BYTES: u64 = 1 << 30;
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
}

pub fn run(matches: &ArgMatches) -> Result<u8, String> {
    let paths = |name| matches.get_many::<PathBuf>(name).into_iter().flatten();
    let output = matches.get_one::<PathBuf>("output").filter(|path| path.as_os_str() != "-");
    let files = find_files(paths("FILE"))?;
    // A pipe can be read only once.
    let first = files.first().map(|path| read(path));
    if let Some(Ok(bytes)) = &first
        && super::profiles::is_meant(matches, bytes)
    {
        return super::profiles::run(matches, &files, bytes, output);
    }
    let (baseline, trouble) = merge(&find_files(paths("baseline"))?, None);
    if trouble.unreadable {
        return Err("nothing was written, because without its baseline every finding would look new".to_owned());
    }
    let (mut merged, trouble) = merge(&files, first);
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
        warn(merged.tally());
    }
    let fails = trouble.damaged || merged.entries().any(|entry| severity(&entry.finding) != Severity::Note);
    let status = matches.get_one::<u8>("error-exitcode").filter(|_| fails);
    Ok(if trouble.unreadable { FAILED } else { status.copied().unwrap_or(0) })
}

/// To the file, or with none to standard output.
pub(super) fn deliver(
    output: Option<&PathBuf>,
    write: impl Fn(&mut dyn Write) -> io::Result<()>,
) -> Result<(), String> {
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::new(out);
        write(&mut out).and_then(|()| out.flush())
    };
    match output {
        Some(path) => replace(path, buffered).map_err(|error| format!("cannot write {}: {error}", path.display())),
        None => ignore_closed_pipe(buffered(&mut io::stdout().lock()))
            .map_err(|error| format!("cannot write the report: {error}")),
    }
}

/// The paths, with each folder replaced by the findings files in and below it.
fn find_files<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Result<Vec<PathBuf>, String> {
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        add_folder(path, &mut files).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        if files.len() == before {
            return Err(format!("{} holds no *.json or *.jsonl file", path.display()));
        }
        files[before..].sort();
    }
    Ok(files)
}

fn add_folder(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            add_folder(&path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "json" || extension == "jsonl") {
            files.push(path);
        }
    }
    Ok(())
}

/// `first` is the first file, if that has been read.
fn merge(files: &[PathBuf], mut first: Option<io::Result<Vec<u8>>>) -> (Merged, Trouble) {
    let style = ProgressStyle::with_template("merging {wide_bar} {pos}/{len} files").expect("the template is valid");
    let progress =
        if files.len() > 1 { ProgressBar::new(files.len() as u64).with_style(style) } else { ProgressBar::hidden() };
    let warn = |message: String| progress.suspend(|| warn(message));
    let (mut merged, mut trouble) = (Merged::default(), Trouble::default());
    for path in files {
        let name = if path.as_os_str() == "-" { "standard input".into() } else { path.to_string_lossy() };
        match first
            .take()
            .unwrap_or_else(|| read(path))
            .map(|bytes| merged.add(&name, &String::from_utf8_lossy(&bytes)))
        {
            Ok(reading) if reading.records == 0 && reading.damage.first().is_some_and(|damage| !damage.is_torn) => {
                trouble.unreadable = true;
                warn(format!(
                    "{name} is not a findings file ({}); `vakt explain --json` makes one from a log",
                    reading.damage[0]
                ));
            }
            Ok(reading) => {
                trouble.damaged |= !reading.damage.is_empty() || !reading.unfinished.is_empty();
                for command in reading.unfinished.iter().take(MAX_DAMAGE_LISTED) {
                    warn(format!("{name}: the run of `{}` was killed or is still going", clip(command, 80)));
                }
                reading
                    .damage
                    .iter()
                    .take(MAX_DAMAGE_LISTED)
                    .for_each(|damage| warn(format!("{name}: skipped {damage}")));
                if let more @ 1.. = reading.damage.len().saturating_sub(MAX_DAMAGE_LISTED) {
                    warn(format!("{name}: skipped {more} more"));
                }
            }
            Err(error) => {
                trouble.unreadable = true;
                warn(format!("cannot read {name}: {error}"));
            }
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    (merged, trouble)
}

pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let input: Box<dyn Read> =
        if path.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::with_capacity(64 << 10);
    if input.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 1 GiB; divide it with `split --line-bytes=500M`"));
    }
    Ok(bytes)
}

/// Writes a file so that a failure leaves the old one, which may be the baseline.
fn replace(path: &Path, write: impl Fn(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    if !fs::symlink_metadata(path).is_ok_and(|about| about.is_file()) {
        return write(&mut File::create(path)?);
    }
    let draft = path.with_added_extension(format!("{}.part", std::process::id()));
    let mut file = File::create_new(&draft)?;
    let written = file.set_permissions(fs::metadata(path)?.permissions()).and_then(|()| write(&mut file));
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
}
