//! Recognises the C++ functions that matter to lifetimes: destructors, and the accessors of the standard containers.

use std::ops::Range;
use vakt_symbols::{Module, Type, TypeKind, demangle};

/// Of a larger object, only this many bytes are watched after its destructor.
const MOST_WATCHED: u64 = 4096;
/// The bytes of a string in the two libraries.
const GNU_STRING: u64 = 32;
const LLVM_STRING: u64 = 24;

/// The members of `std::string` that the shared libraries hold, for want of debug information.
pub const IN_LIBRARIES: [&str; 8] = [
    "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEixEm",
    "_ZNKSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEixEm",
    "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE5frontEv",
    "_ZNKSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE5frontEv",
    "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE4backEv",
    "_ZNKSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE4backEv",
    "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEED1Ev",
    "_ZNSt3__112basic_stringIcNS_11char_traitsIcEENS_9allocatorIcEEED1Ev",
];

pub enum Method {
    Accessor(Accessor),
    /// One that is covered. What it destroyed is watched from its return on.
    Destructor(Remains),
    /// A library's own, for a string. It reads none of the bytes that are watched, so that begins at its entry.
    StringDestructor {
        is_gnu: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Element {
    Indexed,
    Front,
    Back,
}

/// Where a container has its number of elements. Offsets are from its start.
#[derive(Clone, Copy)]
pub enum Count {
    Between {
        begin: u64,
        end: u64,
    },
    Word(u64),
    Fixed(u64),
    /// Two iterators, each of a current element, its chunk's start and end, and the chunk's place in the map.
    Chunks {
        begin: u64,
        end: u64,
    },
    /// libc++'s string: a short one has twice its length in its first byte, and a long one an odd number.
    ShortOrLong,
}

pub struct Accessor {
    pub which: Element,
    pub count: Count,
    /// The type of the container.
    pub name: String,
    pub element_name: String,
    pub element_size: u64,
    /// It is a string, whose closing zero may be indexed.
    pub has_terminator: bool,
}

/// What a destructor leaves.
#[derive(Clone)]
pub struct Remains {
    pub name: String,
    pub size: u64,
    /// The bytes of its members. Its padding may be another object's.
    pub parts: Vec<Range<u64>>,
}

impl Accessor {
    pub fn size_of(&self, this: u64, word: impl Fn(u64) -> Option<u64>) -> Option<u64> {
        let at = |offset: u64| word(this.wrapping_add(offset));
        Some(match self.count {
            Count::Between { begin, end } => at(end)?.checked_sub(at(begin)?)? / self.element_size,
            Count::Word(offset) => at(offset)?,
            Count::Fixed(count) => count,
            Count::Chunks { begin, end } => {
                let chunk = at(begin + 16)?.checked_sub(at(begin + 8)?)?;
                let chunks = at(end + 24)?.checked_sub(at(begin + 24)?)? / 8;
                let [unused, last] = [begin, end].map(|iterator| at(iterator)?.checked_sub(at(iterator + 8)?));
                chunks.checked_mul(chunk)?.checked_add(last?)?.checked_sub(unused?)? / self.element_size
            }
            Count::ShortOrLong if at(0)? & 1 == 0 => (at(0)? & 0xff) / 2,
            Count::ShortOrLong => at(8)?,
        })
    }
}

impl Remains {
    /// Of the string at `this`, whose first word is `first`: a short one's text, and in libstdc++ the length.
    pub fn of_string(is_gnu: bool, this: u64, first: u64) -> Self {
        let (size, watched) = match is_gnu {
            true => (GNU_STRING, 8..if first == this + 16 { GNU_STRING } else { 16 }),
            false => (LLVM_STRING, 1..if first & 1 == 0 { LLVM_STRING } else { 1 }),
        };
        Self { name: "std::string".into(), size, parts: vec![watched] }
    }

    fn add_parts(&mut self, ty: &Type, start: u64, size: u64) {
        match &ty.kind {
            _ if start >= MOST_WATCHED => {}
            TypeKind::Record(record) => {
                record.members.iter().for_each(|member| self.add_parts(&member.ty, start + member.offset, member.size));
            }
            TypeKind::Opaque => {}
            _ => match self.parts.last_mut().filter(|last| (last.start..=last.end).contains(&start)) {
                Some(last) => last.end = last.end.max(MOST_WATCHED.min(start + size)),
                None => self.parts.push(start..MOST_WATCHED.min(start + size)),
            },
        }
    }
}

/// A mangled name without its parameters and its ABI tag.
fn without_ending<'a>(name: &'a str, parameters: &str) -> Option<&'a str> {
    let name = name.strip_suffix(parameters)?;
    let is_tag = |tag: &str| {
        let text = tag.trim_start_matches(|it: char| it.is_ascii_digit());
        tag[..tag.len() - text.len()].parse() == Ok(text.len())
    };
    Some(name.rsplit_once('B').filter(|(_, tag)| is_tag(tag)).map_or(name, |(name, _)| name))
}

fn is_destructor(name: &str, kinds: &[&str]) -> bool {
    without_ending(name, "Ev").is_some_and(|it| kinds.iter().any(|kind| it.ends_with(kind)))
        && demangle(name).contains('~')
}

/// Whether the function destroys parts of an object that goes on being used: it is a destructor, or perhaps a constructor
/// that cleans up after an exception.
pub fn destroys_parts(name: &str) -> bool {
    is_destructor(name, &["D0", "D1", "D2"])
        || ["C1E", "C2E", "C1I", "C2I", "C1B", "C2B"].iter().any(|it| name.contains(it))
}

/// The offset and the type of the first member that has one of the names, however deep.
fn member<'a>(ty: &'a Type, names: &[&str]) -> Option<(u64, &'a Type)> {
    ty.record()?.members.iter().find_map(|it| match names.contains(&it.name.as_str()) {
        true => Some((it.offset, &*it.ty)),
        false => member(&it.ty, names).map(|(offset, ty)| (it.offset + offset, ty)),
    })
}

fn count_in(class: &str, ty: &Type) -> Option<Count> {
    let offset = |names: &[&str]| member(ty, names).map(|(offset, _)| offset);
    // `vector<bool>` has iterators there.
    let pointer = |names: &[&str]| member(ty, names).filter(|(_, ty)| ty.target().is_some()).map(|(offset, _)| offset);
    let in_name = || {
        Some(Count::Fixed(ty.name.strip_suffix('>')?.rsplit(' ').next()?.trim_end_matches(['U', 'L']).parse().ok()?))
    };
    match class {
        "vector" => {
            Some(Count::Between { begin: pointer(&["_M_start", "__begin_"])?, end: pointer(&["_M_finish", "__end_"])? })
        }
        "basic_string" => offset(&["_M_string_length"]).map(Count::Word),
        "span" => offset(&["_M_extent_value", "__size", "__size_"]).map(Count::Word).or_else(in_name),
        _ => offset(&["__size_"])
            .map(Count::Word)
            .or_else(|| Some(Count::Chunks { begin: offset(&["_M_start"])?, end: offset(&["_M_finish"])? })),
    }
}

impl Method {
    /// `class` gives the type of `this`, if the function is covered.
    pub fn named(module: &Module, name: &str, class: impl FnOnce() -> Option<std::sync::Arc<Type>>) -> Option<Self> {
        if is_destructor(name, &["D1", "D2"]) {
            let ty = class()?;
            let mut remains = Remains { name: ty.name.clone(), size: ty.size?, parts: Vec::new() };
            remains.add_parts(&ty, 0, remains.size);
            return (!remains.parts.is_empty()).then_some(Self::Destructor(remains));
        }
        let in_std = name.strip_prefix("_ZNSt").or_else(|| name.strip_prefix("_ZNKSt"))?;
        let mangled = ["7__cxx11", "3__1"].iter().find_map(|space| in_std.strip_prefix(space)).unwrap_or(in_std);
        let is_class = |class: &&str| mangled.starts_with(&format!("{}{class}I", class.len()));
        let kind = ["vector", "basic_string", "span", "deque"].into_iter().find(is_class)?;
        let endings =
            [("ix", "Em", Element::Indexed), ("5front", "Ev", Element::Front), ("4back", "Ev", Element::Back)];
        let (.., which) =
            endings.into_iter().find(|it| without_ending(name, it.1).is_some_and(|name| name.ends_with(it.0)))?;
        let strings = [
            ("IcSt11char_traitsIcESaIcEE", Count::Word(8)),
            ("IcNS_11char_traitsIcEENS_9allocatorIcEEE", Count::ShortOrLong),
        ];
        let has_terminator = kind == "basic_string";
        let arguments = mangled.strip_prefix("12basic_string").unwrap_or_default();
        if let Some((_, count)) = strings.into_iter().find(|it| arguments.starts_with(it.0)) {
            let (name, element_name) = ("std::string".into(), "char".into());
            return Some(Self::Accessor(Accessor {
                which,
                count,
                name,
                element_name,
                element_size: 1,
                has_terminator,
            }));
        }
        let ty = class()?;
        let element = module.resolve(ty.record()?.argument?)?;
        Some(Self::Accessor(Accessor {
            which,
            count: count_in(kind, &ty)?,
            name: ty.name.clone(),
            element_name: element.name.clone(),
            element_size: element.size.filter(|&size| size > 0)?,
            has_terminator,
        }))
    }

    /// One of [`IN_LIBRARIES`].
    pub fn in_library(module: &Module, name: &str) -> Option<Self> {
        let destructor = name.ends_with("D1Ev").then(|| Self::StringDestructor { is_gnu: name.contains("__cxx11") });
        destructor.or_else(|| Self::named(module, name, || None))
    }
}
