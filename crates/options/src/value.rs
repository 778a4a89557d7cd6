//! The types that an option can have, and how each is read.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::marker::PhantomData;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::Environment;

/// The type of a row in the table.
pub(crate) trait Value: Sized {
    /// What `--name` means with no `=`.
    const BARE: Option<&'static str> = None;

    /// What the help shows after `=`.
    fn syntax() -> String;

    /// The error says what is wrong with `text`; the caller names the option.
    fn parse(text: &OsStr, environment: &Environment) -> Result<Self, String>;

    /// The value of a row whose default is empty.
    fn unset() -> Option<Self> {
        None
    }

    /// Takes in a later occurrence of the option.
    fn merge(&mut self, later: Self) {
        *self = later;
    }

    /// A spelling that means the same in another folder and environment, where the user's may not.
    fn portable(&self) -> Option<OsString> {
        None
    }

    /// The number that a row's limits apply to.
    fn number(&self) -> Option<i128> {
        None
    }
}

/// The candidate that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_WORD: usize = 64;
    let word = Some(word).filter(|word| word.len() <= LONGEST_WORD)?.to_lowercase();
    let scored = candidates.into_iter().map(|name| (strsim::damerau_levenshtein(&word, &name.to_lowercase()), name));
    scored.filter(|&(distance, name)| distance <= name.len().div_ceil(3)).min().map(|(_, name)| name)
}

fn not_one_of(word: &str, names: &[&str]) -> String {
    match closest(word, names.iter().copied()) {
        Some(name) => format!("unknown value {word:?}; did you mean {name:?}?"),
        None => format!("unknown value {word:?}; choose from {}", names.join(", ")),
    }
}

/// An enumeration whose members are written as words.
pub trait Choice: Copy + PartialEq + 'static {
    /// Every member, in order of declaration.
    const ALL: &'static [Self];

    /// The usual word, then other accepted spellings.
    fn spellings(self) -> &'static [&'static str];

    fn name(self) -> &'static str {
        self.spellings()[0]
    }

    fn from_name(word: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|member| member.spellings().contains(&word))
    }
}

fn names<C: Choice>() -> Vec<&'static str> {
    C::ALL.iter().map(|member| member.name()).collect()
}

impl<C: Choice> Value for C {
    fn syntax() -> String {
        names::<C>().join("|")
    }

    fn parse(text: &OsStr, _: &Environment) -> Result<Self, String> {
        let word = text.to_string_lossy();
        C::from_name(&word).ok_or_else(|| not_one_of(&word, &names::<C>()))
    }
}

macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident { $($member:ident = $($word:literal)|+),+ $(,)? })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($member),+
        }

        impl $crate::Choice for $name {
            const ALL: &'static [Self] = &[$(Self::$member),+];

            fn spellings(self) -> &'static [&'static str] {
                match self {
                    $(Self::$member => &[$($word),+]),+
                }
            }
        }
    )+};
}
pub(crate) use choices;

/// Any number of choices, written with commas, or as `all` or `none`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Set<C>(u64, PhantomData<C>);

impl<C: Choice> Set<C> {
    fn bit(member: C) -> u64 {
        C::ALL.iter().position(|&other| other == member).map_or(0, |index| 1 << index)
    }

    pub fn all() -> Self {
        C::ALL.iter().copied().collect()
    }

    /// Reads a list as an option has it. The error says what is wrong.
    pub fn from_list(text: &str) -> Result<Self, String> {
        Self::parse(text.as_ref(), &Environment::default())
    }

    pub fn contains(self, member: C) -> bool {
        self.0 & Self::bit(member) != 0
    }

    pub fn set(&mut self, member: C, present: bool) {
        self.0 = if present { self.0 | Self::bit(member) } else { self.0 & !Self::bit(member) };
    }

    pub fn iter(self) -> impl Iterator<Item = C> {
        C::ALL.iter().copied().filter(move |&member| self.contains(member))
    }
}

impl<C: Choice> FromIterator<C> for Set<C> {
    fn from_iter<I: IntoIterator<Item = C>>(members: I) -> Self {
        Self(members.into_iter().fold(0, |bits, member| bits | Self::bit(member)), PhantomData)
    }
}

impl<C: Choice> fmt::Debug for Set<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(C::name)).finish()
    }
}

impl<C: Choice> Value for Set<C> {
    fn syntax() -> String {
        format!("all|none|{}", names::<C>().join(","))
    }

    fn parse(text: &OsStr, _: &Environment) -> Result<Self, String> {
        let mut set = Self(0, PhantomData);
        for word in text.to_string_lossy().split(',').map(str::trim) {
            match (word, C::from_name(word)) {
                (_, Some(member)) => set.set(member, true),
                ("all", _) => set = Self::all(),
                ("none" | "", _) => {}
                _ => return Err(not_one_of(word, &[&names::<C>()[..], &["all", "none"]].concat())),
            }
        }
        Ok(set)
    }
}

impl Value for bool {
    const BARE: Option<&'static str> = Some("yes");

    fn syntax() -> String {
        "yes|no".into()
    }

    fn parse(text: &OsStr, _: &Environment) -> Result<Self, String> {
        match &*text.to_string_lossy() {
            "yes" => Ok(true),
            "no" => Ok(false),
            word => Err(not_one_of(word, &["yes", "no"])),
        }
    }
}

macro_rules! whole_numbers {
    ($($type:ty),+) => {$(
        impl Value for $type {
            fn syntax() -> String {
                "N".into()
            }

            fn parse(text: &OsStr, _: &Environment) -> Result<Self, String> {
                let text = text.to_string_lossy();
                let (digits, radix) = without_hex_prefix(&text).map_or((&*text, 10), |digits| (digits, 16));
                Self::from_str_radix(digits, radix)
                    .map_err(|_| format!("{text:?} is not a whole number from {} to {}", Self::MIN, Self::MAX))
            }

            fn number(&self) -> Option<i128> {
                i128::try_from(*self).ok()
            }
        }
    )+};
}
whole_numbers!(i32, u32, u64, usize);

fn without_hex_prefix(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))
}

/// A byte is always hexadecimal, with or without `0x`.
impl Value for u8 {
    fn syntax() -> String {
        "HEX".into()
    }

    fn parse(text: &OsStr, _: &Environment) -> Result<Self, String> {
        let text = text.to_string_lossy();
        Self::from_str_radix(without_hex_prefix(&text).unwrap_or(&text), 16)
            .map_err(|_| format!("{text:?} is not a hexadecimal byte, from 00 to ff"))
    }
}

impl Value for f64 {
    fn syntax() -> String {
        "N.N".into()
    }

    fn parse(text: &OsStr, _: &Environment) -> Result<Self, String> {
        let number = text.to_str().and_then(|text| text.parse::<Self>().ok());
        number.filter(|number| number.is_finite()).ok_or_else(|| format!("{text:?} is not a number"))
    }

    /// Rounds away from zero, so that 100.5 lies outside `0..=100` and so does -0.5.
    fn number(&self) -> Option<i128> {
        Some(self.abs().ceil().copysign(*self) as i128)
    }
}

impl Value for String {
    fn syntax() -> String {
        "TEXT".into()
    }

    fn parse(text: &OsStr, _: &Environment) -> Result<Self, String> {
        Ok(text.to_string_lossy().into_owned())
    }
}

/// A file to read, made absolute at once because the program may change folder.
impl Value for PathBuf {
    fn syntax() -> String {
        "FILE".into()
    }

    fn parse(text: &OsStr, environment: &Environment) -> Result<Self, String> {
        if text.is_empty() { Err("the file name is empty".into()) } else { Ok(environment.directory.join(text)) }
    }

    fn portable(&self) -> Option<OsString> {
        Some(self.into())
    }
}

impl Value for SocketAddr {
    fn syntax() -> String {
        "IP:PORT".into()
    }

    fn parse(text: &OsStr, _: &Environment) -> Result<Self, String> {
        const LISTENER_PORT: u16 = 1500;
        let text = text.to_string_lossy();
        text.parse()
            .or_else(|_| text.parse::<IpAddr>().map(|ip| Self::new(ip, LISTENER_PORT)))
            .map_err(|_| format!("{text:?} is not a numeric address and port, such as 127.0.0.1:1500"))
    }
}

/// An option with no default.
impl<V: Value> Value for Option<V> {
    const BARE: Option<&'static str> = V::BARE;

    fn syntax() -> String {
        V::syntax()
    }

    fn parse(text: &OsStr, environment: &Environment) -> Result<Self, String> {
        V::parse(text, environment).map(Some)
    }

    fn unset() -> Option<Self> {
        Some(None)
    }

    fn portable(&self) -> Option<OsString> {
        self.as_ref()?.portable()
    }

    fn number(&self) -> Option<i128> {
        self.as_ref()?.number()
    }
}

/// An option whose occurrences add up.
impl<V: Value> Value for Vec<V> {
    fn syntax() -> String {
        V::syntax()
    }

    fn parse(text: &OsStr, environment: &Environment) -> Result<Self, String> {
        Ok(vec![V::parse(text, environment)?])
    }

    fn unset() -> Option<Self> {
        Some(Vec::new())
    }

    fn merge(&mut self, later: Self) {
        self.extend(later);
    }

    fn portable(&self) -> Option<OsString> {
        self.last()?.portable()
    }
}

/// Lines to print before and after each error. Either may be missing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ErrorMarkers {
    pub begin: Option<String>,
    pub end: Option<String>,
}

impl Value for ErrorMarkers {
    fn syntax() -> String {
        "BEGIN,END".into()
    }

    fn parse(text: &OsStr, _: &Environment) -> Result<Self, String> {
        let text = text.to_string_lossy();
        let (begin, end) = text.split_once(',').unwrap_or((&text, ""));
        let marker = |line: &str| (!line.is_empty()).then(|| line.to_owned());
        Ok(Self { begin: marker(begin), end: marker(end) })
    }

    fn unset() -> Option<Self> {
        Some(Self::default())
    }
}

/// Patterns separated by commas, in which `*` stands for any bytes and `?` for any one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Patterns(Vec<Vec<u8>>);

impl Patterns {
    /// Whether one of the patterns matches the whole of `text`.
    pub fn matches(&self, text: &[u8]) -> bool {
        self.0.iter().any(|pattern| wildcard_match(pattern, text))
    }
}

/// Whether `pattern`, in which `*` stands for any bytes and `?` for any one, matches the whole of `text`.
pub fn wildcard_match(pattern: &[u8], text: &[u8]) -> bool {
    let (mut in_pattern, mut in_text) = (0, 0);
    // Only the latest star ever needs to take more.
    let mut star = None;
    while in_text < text.len() {
        match (pattern.get(in_pattern), star) {
            (Some(b'*'), _) => {
                in_pattern += 1;
                star = Some((in_pattern, in_text));
            }
            (Some(&byte), _) if byte == b'?' || byte == text[in_text] => {
                (in_pattern, in_text) = (in_pattern + 1, in_text + 1);
            }
            (_, Some((after_star, taken))) => {
                (in_pattern, in_text) = (after_star, taken + 1);
                star = Some((in_pattern, in_text));
            }
            (_, None) => return false,
        }
    }
    pattern[in_pattern..].iter().all(|&byte| byte == b'*')
}

impl Value for Patterns {
    fn syntax() -> String {
        "PATTERN,...".into()
    }

    fn parse(text: &OsStr, _: &Environment) -> Result<Self, String> {
        let patterns = text.as_bytes().split(|&byte| byte == b',').filter(|pattern| !pattern.is_empty());
        Ok(Self(patterns.map(Vec::from).collect()))
    }

    fn unset() -> Option<Self> {
        Some(Self::default())
    }
}
