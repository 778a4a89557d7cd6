//! A profile's file, and the words at exit.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use vakt_engine::{Process, describe};
use vakt_options::FilePattern;

const SHORT_LIST: usize = 5;

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write the profile {}: {}", path.display(), describe(error))
}

/// Finds out before a long run, not after it.
pub fn check_writable(pattern: &FilePattern) -> Result<(), String> {
    let path = pattern.expand(std::process::id());
    let result = match fs::metadata(&path) {
        Ok(about) if about.is_file() || about.is_dir() => File::options().append(true).open(&path).map(drop),
        // Opening a pipe is felt at its other end.
        Ok(_) => Ok(()),
        Err(_) if path.is_symlink() => Ok(()),
        Err(_) => File::options().create(true).append(true).open(&path).map(|_| _ = fs::remove_file(&path)),
    };
    result.map_err(|error| cannot_write(&path, &error))
}

/// Says whether it worked, and makes the run fail if not.
pub fn write_file(
    process: &Process,
    path: &Path,
    append: bool,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> bool {
    try_to_write(path, append, write).inspect_err(|problem| process.session.lose_output(problem)).is_ok()
}

fn try_to_write(
    path: &Path,
    append: bool,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<(), String> {
    let file = File::options().create(true).write(true).append(append).truncate(!append).open(path);
    let written = file.and_then(|file| {
        let mut out = BufWriter::with_capacity(64 << 10, file);
        write(&mut out).and_then(|()| out.flush())
    });
    written.map_err(|error| cannot_write(path, &error))
}

/// For a monitor command: writes the file, and gives the answer.
pub fn write_on_request(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    summary: impl FnOnce(usize) -> Vec<String>,
) -> Result<String, String> {
    try_to_write(path, false, write).map(|()| answer_with(path, summary))
}

/// The answer to a monitor command that has written a profile. The asker's folder need not be the program's.
pub fn answer_with(path: &Path, summary: impl FnOnce(usize) -> Vec<String>) -> String {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let lines = summary(SHORT_LIST).into_iter().chain([where_to_look(&path)]);
    lines.map(|line| format!("{}\n", vakt_report::printable(&line))).collect()
}

fn where_to_look(path: &Path) -> String {
    format!("The profile is {}; `vakt report` shows more of it.", path.display())
}

pub fn command(process: &Process) -> String {
    Vec::from_iter(process.command.iter().map(|word| word.to_string_lossy())).join(" ")
}

/// Prints the summary, which is given how long a list may be, and where the profile is if it was written.
pub fn finish_with(process: &Process, path: Option<&Path>, summary: impl FnOnce(usize) -> Vec<String>) {
    if process.options.quiet {
        return;
    }
    let mut lines = summary(if process.options.verbose { 20 } else { SHORT_LIST });
    lines.extend(path.map(where_to_look));
    process.session.note(&lines.join("\n"));
}
