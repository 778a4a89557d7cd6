//! Where options come from: files, variables and the command line.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::parse::{Source, parse};
use crate::{Error, Options};

const RC_FILE: &str = ".valgrindrc";
const LARGEST_RC_FILE: u64 = 1 << 20;

/// All that parsing takes from the process. The default is empty: no variables, and paths stay relative.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    pub directory: PathBuf,
    pub variables: Vec<(OsString, OsString)>,
    /// The user who must own `./.valgrindrc`.
    pub user: u32,
}

impl Environment {
    pub fn current() -> Self {
        Self {
            // A program may run in a folder that has been deleted.
            directory: std::env::current_dir().unwrap_or_default(),
            variables: std::env::vars_os().collect(),
            user: rustix::process::geteuid().as_raw(),
        }
    }

    pub fn variable(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.variables.iter().find(|(key, _)| key == name.as_ref()).map(|(_, value)| &**value)
    }
}

/// What `vakt` was asked to do.
#[derive(Clone, Debug, PartialEq)]
pub struct Invocation {
    pub options: Options,
    /// The program and its arguments. Empty only with `--help` or `--version`.
    pub command: Vec<OsString>,
    /// Lines to show the user, such as why `./.valgrindrc` was not read.
    pub warnings: Vec<String>,
}

impl Invocation {
    /// Reads `~/.valgrindrc`, `$VALGRIND_OPTS`, `./.valgrindrc` and `arguments`, which begin with Vakt's own name.
    pub fn parse(arguments: impl IntoIterator<Item = OsString>, environment: &Environment) -> Result<Self, Error> {
        let mut arguments = arguments.into_iter().peekable();
        let mut sources = Vec::new();
        let mut warnings = Vec::new();
        if arguments.next().is_some_and(|name| Path::new(&name).file_name() == Some("valgrind".as_ref())) {
            sources.push(Source { name: None, words: vec!["--personality=valgrind".into()] });
        }

        let is_option = |word: &OsString| word.as_bytes().starts_with(b"-") && word != "--";
        let words: Vec<_> = std::iter::from_fn(|| arguments.next_if(is_option)).collect();
        arguments.next_if(|word| word == "--");

        let only = words.iter().rfind(|word| word.as_bytes().starts_with(b"--command-line-only"));
        if only.is_none_or(|word| word.as_bytes().ends_with(b"=no")) {
            let home = environment.variable("HOME").map(Path::new).filter(|home| home.is_absolute());
            if let Some(home) = home {
                sources.extend(from_file(&home.join(RC_FILE), None, &mut warnings)?);
            }
            sources.push(from_variable("VALGRIND_OPTS", environment)?);
            if home != Some(&environment.directory) {
                sources.extend(from_file(&environment.directory.join(RC_FILE), Some(environment.user), &mut warnings)?);
            }
        }
        sources.push(Source { name: None, words });

        let options = parse(&sources, environment)?;
        let command: Vec<_> = arguments.collect();
        if command.is_empty() && !options.help && !options.version {
            return Err(Error("no program to run; the form is vakt [OPTIONS] PROGRAM [ARGS]".into()));
        }
        Ok(Self { options, command, warnings })
    }
}

impl Options {
    /// Reads `words` and no other source. Given a parent's [`Options::words`], it yields the parent's options.
    pub fn from_words<W: Into<OsString>>(
        words: impl IntoIterator<Item = W>,
        environment: &Environment,
    ) -> Result<Self, Error> {
        parse(&[Source { name: None, words: words.into_iter().map(Into::into).collect() }], environment)
    }

    /// Reads `$VAKT_OPTIONS` and no other source, for a program built by `vakt-cc`.
    pub fn for_runtime(environment: &Environment) -> Result<Self, Error> {
        parse(&[from_variable("VAKT_OPTIONS", environment)?], environment)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::initial(&Environment::default())
    }
}

fn from_variable(name: &str, environment: &Environment) -> Result<Source, Error> {
    split(format!("${name}"), environment.variable(name).unwrap_or_default().as_bytes())
}

/// With `owner`, the file is read only if nobody else could have written it.
fn from_file(path: &Path, owner: Option<u32>, warnings: &mut Vec<String>) -> Result<Option<Source>, Error> {
    let Ok(metadata) = fs::metadata(path) else { return Ok(None) };
    let name = path.to_string_lossy().escape_debug().to_string();
    let text = if !metadata.is_file() {
        Err("it is not a regular file".into())
    } else if owner.is_some_and(|owner| owner != metadata.uid()) {
        Err("it belongs to another user".into())
    } else if owner.is_some() && metadata.mode() & 0o002 != 0 {
        Err("anyone may write to it".into())
    } else if metadata.len() > LARGEST_RC_FILE {
        return Err(Error(format!("{name} is larger than the limit of {LARGEST_RC_FILE} bytes")));
    } else {
        fs::read(path).map_err(|error| error.to_string())
    };
    match text {
        Ok(text) => split(name, &text).map(Some),
        Err(why) => {
            warnings.push(format!("{name} was not read: {why}"));
            Ok(None)
        }
    }
}

/// Splits as a shell does, with quotes and `#` comments, but expands nothing.
fn split(name: String, text: &[u8]) -> Result<Source, Error> {
    if text.contains(&0) {
        return Err(Error(format!("{name} holds NUL bytes; save it as UTF-8 text")));
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let text: Vec<u8> = text.iter().map(|&byte| if byte == b'\r' { b'\n' } else { byte }).collect();
    let words = shlex::bytes::split(&text).ok_or_else(|| Error(format!("in {name}: a quote is not closed")))?;
    Ok(Source { name: Some(name), words: words.into_iter().map(OsString::from_vec).collect() })
}
