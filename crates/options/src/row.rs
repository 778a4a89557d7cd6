//! What a row of the table is, and the macro that turns the rows into a struct and a list.

use std::ffi::{OsStr, OsString};
use std::ops::RangeInclusive;

use crate::value::Value;
use crate::{Environment, Options, Tool};

/// Stores a value, and gives its portable spelling if that differs from the user's.
type Setter = fn(&mut Options, &OsStr, &Environment) -> Result<Option<OsString>, String>;

pub(crate) struct Row {
    pub name: &'static str,
    pub help: &'static str,
    pub default: &'static str,
    pub bare: Option<&'static str>,
    pub limits: Option<RangeInclusive<i128>>,
    pub syntax: fn() -> String,
    pub set: Setter,
}

/// Rows that share a heading and apply to the same tools.
pub(crate) struct Section {
    pub title: &'static str,
    pub tools: &'static [Tool],
    pub rows: &'static [Row],
}

pub(crate) fn initial<V: Value>(default: &str, environment: &Environment) -> V {
    let unset = V::unset().filter(|_| default.is_empty());
    unset.unwrap_or_else(|| V::parse(default.as_ref(), environment).expect("the table's defaults are valid"))
}

pub(crate) fn store<V: Value>(
    field: &mut V,
    text: &OsStr,
    limits: Option<RangeInclusive<i128>>,
    environment: &Environment,
) -> Result<Option<OsString>, String> {
    let value = V::parse(text, environment)?;
    if let (Some(limits), Some(number)) = (limits, value.number())
        && !limits.contains(&number)
    {
        return Err(format!("{} is not between {} and {}", text.display(), limits.start(), limits.end()));
    }
    let portable = value.portable();
    field.merge(value);
    Ok(portable)
}

/// A row is its help as a doc comment, then `"name" field: Type = "default"`, then perhaps `, in LOW..=HIGH`, then
/// perhaps `, then FUNCTION`, which runs after each occurrence.
macro_rules! options {
    (@limits) => { None };
    (@limits $low:literal $high:literal) => { Some($low..=$high) };
    ($($title:literal for $tools:tt {$(
        $(#[doc = $help:literal])+
        $name:literal $field:ident: $type:ty = $default:literal $(, in $low:literal..=$high:literal)? $(, then $then:expr)?;
    )+})+) => {
        /// The value of every option.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Options {
            $($($(#[doc = $help])+ pub $field: $type,)+)+
            /// The options in force, as words that mean the same in any folder and environment. A traced child gets
            /// them across `exec`, and reads them with [`Options::from_words`].
            pub words: Vec<std::ffi::OsString>,
        }

        impl Options {
            pub(crate) fn initial(environment: &$crate::Environment) -> Self {
                Self { $($($field: $crate::row::initial($default, environment),)+)+ words: Vec::new() }
            }
        }

        pub(crate) const SECTIONS: &[$crate::row::Section] = &[$($crate::row::Section {
            title: $title,
            tools: $tools,
            rows: &[$($crate::row::Row {
                name: $name,
                help: concat!($($help),+),
                default: $default,
                bare: <$type as $crate::value::Value>::BARE,
                limits: options!(@limits $($low $high)?),
                syntax: <$type as $crate::value::Value>::syntax,
                set: |options, text, environment| {
                    let limits = options!(@limits $($low $high)?);
                    let portable = $crate::row::store(&mut options.$field, text, limits, environment)?;
                    $(let then: fn(&mut Options) = $then; then(options);)?
                    Ok(portable)
                },
            }),+],
        }),+];
    };
}
pub(crate) use options;
