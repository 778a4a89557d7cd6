//! The value of `--soname-synonyms`.

use std::ffi::OsStr;

use crate::value::Value;
use crate::{Environment, wildcard_match};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SonameSynonyms {
    allocator: Option<String>,
}

impl SonameSynonyms {
    pub fn is_given(&self) -> bool {
        self.allocator.is_some()
    }

    /// Whether the user says that the module with this soname holds an allocator to replace.
    pub fn names_allocator(&self, soname: Option<&str>) -> bool {
        let soname = soname.unwrap_or("NONE").as_bytes();
        self.allocator.as_ref().is_some_and(|pattern| wildcard_match(pattern.as_bytes(), soname))
    }
}

impl Value for SonameSynonyms {
    fn syntax() -> String {
        "somalloc=PATTERN".into()
    }

    fn parse(text: &OsStr, _: &Environment) -> Result<Self, String> {
        let pattern = text.to_str().and_then(|text| text.strip_prefix("somalloc="));
        Ok(Self { allocator: Some(pattern.ok_or("the only synonym is somalloc=PATTERN")?.into()) })
    }

    fn unset() -> Option<Self> {
        Some(Self::default())
    }
}
