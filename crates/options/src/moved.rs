//! The value of `--source-map`.

use crate::Environment;
use crate::value::Value;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// A folder as the compiler recorded it, and where its files are now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Moved {
    pub from: PathBuf,
    pub to: PathBuf,
}

impl Moved {
    /// Reads `OLD=NEW`. A relative `NEW` starts at the environment's folder.
    pub fn read(text: &OsStr, environment: &Environment) -> Result<Self, String> {
        let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let (from, to) =
            parts.next().zip(parts.next()).ok_or_else(|| format!("{text:?} is not two folders, such as /build=."))?;
        Ok(Self { from: from.into(), to: environment.directory.join(to).components().collect() })
    }
}

impl Value for Moved {
    fn syntax() -> String {
        "OLD=NEW".into()
    }

    fn parse(text: &OsStr, environment: &Environment) -> Result<Self, String> {
        Self::read(text, environment)
    }

    fn portable(&self) -> Option<OsString> {
        Some([self.from.as_os_str(), self.to.as_os_str()].join("=".as_ref()))
    }
}
