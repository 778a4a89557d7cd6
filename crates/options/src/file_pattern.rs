//! Names of output files, with `%p`, `%n`, `%q{VAR}` and `%%`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use crate::Environment;
use crate::value::Value;

/// The name of an output file. Variables and the folder were settled at start-up; the process id is filled in later,
/// since each child has its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilePattern(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Byte(u8),
    ProcessId,
    Sequence,
}

impl FilePattern {
    /// The name of this process's first (or only) file.
    pub fn expand(&self, pid: u32) -> PathBuf {
        self.expand_numbered(pid, 1)
    }

    /// The name of one of several files that a process writes; `%n` is `sequence`.
    pub fn expand_numbered(&self, pid: u32, sequence: u32) -> PathBuf {
        self.spell("%", &pid.to_string(), &sequence.to_string()).into()
    }

    /// Whether each process gets a file of its own.
    pub fn has_pid(&self) -> bool {
        self.0.contains(&Piece::ProcessId)
    }

    fn spell(&self, percent: &str, pid: &str, sequence: &str) -> OsString {
        let bytes = self.0.iter().flat_map(|piece| match piece {
            Piece::Byte(b'%') => percent.as_bytes(),
            Piece::Byte(byte) => std::slice::from_ref(byte),
            Piece::ProcessId => pid.as_bytes(),
            Piece::Sequence => sequence.as_bytes(),
        });
        OsString::from_vec(bytes.copied().collect())
    }
}

fn literal(text: &OsStr) -> impl Iterator<Item = Piece> {
    text.as_bytes().iter().copied().map(Piece::Byte)
}

impl Value for FilePattern {
    fn syntax() -> String {
        "FILE".into()
    }

    fn parse(text: &OsStr, environment: &Environment) -> Result<Self, String> {
        let mut pieces = Vec::new();
        let mut rest = text.as_bytes();
        loop {
            let (piece, after) = match rest {
                [] => break,
                [b'%', b'p', after @ ..] => (Piece::ProcessId, after),
                [b'%', b'n', after @ ..] => (Piece::Sequence, after),
                [b'%', b'%', after @ ..] => (Piece::Byte(b'%'), after),
                [b'%', b'q', b'{', after @ ..] => {
                    let end = after.iter().position(|&byte| byte == b'}').ok_or("%q{ has no closing brace")?;
                    let name = OsStr::from_bytes(&after[..end]);
                    let value = environment.variable(name).ok_or_else(|| format!("variable {name:?} is not set"))?;
                    pieces.extend(literal(value));
                    rest = &after[end + 1..];
                    continue;
                }
                [b'%', ..] => return Err("% must begin %p, %n, %q{VARIABLE} or %%".into()),
                [byte, after @ ..] => (Piece::Byte(*byte), after),
            };
            pieces.push(piece);
            rest = after;
        }
        match pieces.first() {
            None => Err("the file name is empty".into()),
            Some(Piece::Byte(b'/')) => Ok(Self(pieces)),
            Some(_) => Ok(Self(literal(environment.directory.join("").as_os_str()).chain(pieces).collect())),
        }
    }

    fn portable(&self) -> Option<OsString> {
        Some(self.spell("%%", "%p", "%n"))
    }
}
