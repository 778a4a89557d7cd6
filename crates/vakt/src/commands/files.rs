//! The inputs and the output of `vakt report`.

use super::ignore_closed_pipe;
use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use vakt_finding::MAX_FILE_BYTES;
use vakt_report::{read_file, read_text};

/// To the file, or with none to standard output.
pub fn deliver(output: Option<&PathBuf>, write: impl Fn(&mut dyn Write) -> io::Result<()>) -> Result<(), String> {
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
pub fn find_files<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Result<Vec<PathBuf>, String> {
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

/// What a message calls an input.
pub fn name(path: &Path) -> Cow<'_, str> {
    if path.as_os_str() == "-" { "standard input".into() } else { path.to_string_lossy() }
}

/// The text of a file, or for `-` of standard input.
pub fn read(path: &Path) -> io::Result<String> {
    let is_piped = path.as_os_str() == "-";
    let text = if is_piped { read_text(io::stdin(), MAX_FILE_BYTES) } else { read_file(path, MAX_FILE_BYTES) };
    text.map_err(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => io::Error::other(format!("{error}; divide it with `split --line-bytes=500M`")),
        _ => error,
    })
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
