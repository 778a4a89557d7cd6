//! A profile's file, and the words at exit.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use vakt_engine::{Process, describe};
use vakt_options::FilePattern;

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
    let result =
        File::options().create(true).write(true).append(append).truncate(!append).open(path).and_then(|file| {
            let mut out = BufWriter::with_capacity(64 << 10, file);
            write(&mut out).and_then(|()| out.flush())
        });
    result.inspect_err(|error| process.session.lose_output(&cannot_write(path, error))).is_ok()
}

pub fn command(process: &Process) -> String {
    Vec::from_iter(process.command.iter().map(|word| word.to_string_lossy())).join(" ")
}

/// Prints the summary, which is given how long a list may be, and where the profile is if it was written.
pub fn finish_with(process: &Process, path: Option<&Path>, summary: impl FnOnce(usize) -> Vec<String>) {
    if process.options.quiet {
        return;
    }
    let mut lines = summary(if process.options.verbose { 20 } else { 5 });
    lines.extend(path.map(|path| format!("The profile is {}; `vakt report` shows more of it.", path.display())));
    process.session.note(&lines.join("\n"));
}
