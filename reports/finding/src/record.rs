//! What every JSON object of the format has in common.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::fmt;

/// Fields that this version does not know. They are written back as they came.
pub type Extra = serde_json::Map<String, serde_json::Value>;

/// Declares a struct whose fields are left out of the JSON while they are unknown, and which keeps unknown fields.
/// Fields marked `#[always]` come first, end at a `;`, and must be present.
macro_rules! record {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $(#[always] $(#[$fixed_meta:meta])* pub $fixed:ident: $fixed_type:ty,)+
            ;
            $($rest:tt)*
        }
    ) => {
        record!(@define [$(#[$meta])*] $name [$($(#[$fixed_meta])* pub $fixed: $fixed_type,)+] $($rest)*);
    };
    ($(#[$meta:meta])* pub struct $name:ident { $($rest:tt)* }) => {
        record!(@define [$(#[$meta])*] $name [] $($rest)*);
    };
    (@define [$($meta:tt)*] $name:ident [$($fixed:tt)*] $($(#[$field_meta:meta])* pub $field:ident: $type:ty,)*) => {
        $($meta)*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        pub struct $name {
            $($fixed)*
            $(
                $(#[$field_meta])*
                #[serde(default, skip_serializing_if = "crate::record::is_unknown")]
                pub $field: $type,
            )*
            #[serde(flatten)]
            pub extra: crate::Extra,
        }
    };
}

pub(crate) fn is_unknown<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// An address in the checked program. JSON holds it as hexadecimal text: many readers round numbers above 2^53.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.strip_prefix("0x")
            .and_then(|digits| u64::from_str_radix(digits, 16).ok())
            .map(Self)
            .ok_or_else(|| de::Error::custom(format!("{text:?} is not an address such as \"0x4005d0\"")))
    }
}
