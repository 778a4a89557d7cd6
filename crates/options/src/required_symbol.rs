//! The value of `--require-text-symbol`.

use crate::Environment;
use crate::value::Value;
use std::ffi::OsStr;

/// Two patterns, with `*` and `?` as wildcards.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequiredSymbol {
    pub soname: String,
    pub function: String,
}

impl Value for RequiredSymbol {
    fn syntax() -> String {
        ":SONAME:FUNCTION".into()
    }

    /// The first character, whichever it is, also stands between the two.
    fn parse(text: &OsStr, _: &Environment) -> Result<Self, String> {
        let text = text.to_string_lossy();
        let mut rest = text.chars();
        match rest.next().and_then(|separator| rest.as_str().split_once(separator)) {
            Some((soname, function)) if !soname.is_empty() && !function.is_empty() => {
                Ok(Self { soname: soname.into(), function: function.into() })
            }
            _ => Err(format!("{text:?} is not a library and a function, such as :libgomp.so*:annotated")),
        }
    }
}
