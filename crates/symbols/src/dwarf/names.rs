//! Spells the names of types and functions, and the places of declarations, as the source does.

use std::path::PathBuf;

use gimli::AttributeValue;

use super::catalog::is_record;
use super::entry::{Entry, MAX_CHAIN};
use crate::demangle::demangle;
use crate::types::Language;

/// GCC's spellings of the integer types, and everyone else's.
const INTEGERS: &[(&str, &str)] = &[
    ("short int", "short"),
    ("long int", "long"),
    ("long long int", "long long"),
    ("short unsigned int", "unsigned short"),
    ("long unsigned int", "unsigned long"),
    ("long long unsigned int", "unsigned long long"),
    ("__int128 unsigned", "unsigned __int128"),
];

/// Namespaces that only tell versions of a library apart.
const HIDDEN_NAMESPACES: &[&str] = &["__cxx11", "__1"];

const RUST_WRAPPERS: &[&str] = &["ManuallyDrop<", "MaybeDangling<", "MaybeUninit<", "UnsafeCell<"];

const DEFAULT_ARGUMENTS: &[&str] = &[
    ", std::allocator<",
    ", std::char_traits<",
    ", std::default_delete<",
    ", std::equal_to<",
    ", std::hash<",
    ", std::less<",
];

const RESPELLINGS: &[(&str, &str)] =
    &[(" >", ">"), ("std::__cxx11::", "std::"), ("std::__1::", "std::"), ("std::basic_string<char>", "std::string")];

pub(super) fn language(entry: &Entry) -> Language {
    Language::of(entry.language())
}

impl Language {
    pub(super) fn of(language: Option<gimli::DwLang>) -> Self {
        match language {
            Some(gimli::DW_LANG_Rust) => Language::Rust,
            Some(
                gimli::DW_LANG_C | gimli::DW_LANG_C89 | gimli::DW_LANG_C99 | gimli::DW_LANG_C11 | gimli::DW_LANG_C17,
            ) => Language::C,
            _ => Language::Cpp,
        }
    }
}

/// The entry's name after those of the namespaces and classes around it.
pub(super) fn qualified(entry: &Entry) -> Option<String> {
    let scopes = std::iter::successors(entry.scope(), Entry::scope).take(MAX_CHAIN);
    let named = scopes.take_while(|scope| scope.tag() == gimli::DW_TAG_namespace || is_record(scope.tag()));
    let names = named.filter_map(|scope| scope.name()).filter(|name| !HIDDEN_NAMESPACES.contains(&name.as_str()));
    Some(names.fold(entry.name()?, |inner, outer| format!("{outer}::{inner}")))
}

pub(super) fn function(entry: &Entry) -> Option<String> {
    let linkage_name = entry.text(gimli::DW_AT_linkage_name).or_else(|| entry.text(gimli::DW_AT_MIPS_linkage_name));
    linkage_name.map(|name| demangle(&name).into_owned()).or_else(|| lambda(entry)).or_else(|| qualified(entry))
}

/// The call operator of a class with no name, inside a function.
fn lambda(entry: &Entry) -> Option<String> {
    let is_unnamed = |scope: &Entry| is_record(scope.tag()) && scope.name().is_none();
    let is_lambda = |entry: &Entry| {
        entry.name().is_some_and(|name| name.starts_with("operator()"))
            && entry.scope().is_some_and(|it| is_unnamed(&it))
    };
    let mut scopes = std::iter::successors(entry.scope().filter(|_| is_lambda(entry)), Entry::scope).take(MAX_CHAIN);
    let outer = scopes.find(|scope| scope.tag() == gimli::DW_TAG_subprogram && !is_lambda(scope))?;
    Some(format!("{}::{{lambda}}::operator()", qualified(&outer)?))
}

/// A type's name. `None` stands for `void`.
pub(super) fn of_type(entry: Option<&Entry>) -> String {
    let name = spell(entry, 0);
    match entry.map(language) {
        Some(Language::Cpp) => tidy_cpp(name),
        Some(Language::Rust) => tidy_rust(&name),
        _ => name,
    }
}

/// Drops module paths and the default allocator.
fn tidy_rust(name: &str) -> String {
    let pieces = name.split_inclusive("::").map(|piece| match piece.strip_suffix("::") {
        Some(before) => before.trim_end_matches(|c: char| c.is_alphanumeric() || "_{}#".contains(c)),
        None => piece,
    });
    pieces.collect::<String>().replace(", Global>", ">")
}

/// What a Rust wrapper that adds nothing to the layout wraps.
pub(super) fn unwrapped<'u, 'a>(entry: &Entry<'u, 'a>) -> Option<Entry<'u, 'a>> {
    let name = entry.name().filter(|_| is_record(entry.tag()))?;
    if !RUST_WRAPPERS.iter().any(|wrapper| name.starts_with(wrapper)) || language(entry) != Language::Rust {
        return None;
    }
    entry.children().find(|child| child.tag() == gimli::DW_TAG_template_type_parameter)?.type_entry()
}

/// Takes out of a C++ type's name what the programmer did not write.
fn tidy_cpp(mut name: String) -> String {
    for argument in DEFAULT_ARGUMENTS {
        while let Some(start) = name.find(argument) {
            let mut depth = 0;
            let Some(length) = name[start..].find(|c| {
                depth += i32::from(c == '<') - i32::from(c == '>');
                c == '>' && depth == 0
            }) else {
                break;
            };
            name.replace_range(start..=start + length, "");
        }
    }
    let words = name.split_inclusive([',', '>', '<', ' ']).map(|word| {
        let is_number = word.starts_with(|c: char| c.is_ascii_digit());
        if is_number { word.replace(['U', 'L'], "") } else { word.to_owned() }
    });
    RESPELLINGS.iter().fold(words.collect(), |name: String, (long, short)| name.replace(long, short))
}

fn spell(entry: Option<&Entry>, depth: usize) -> String {
    let Some(entry) = entry.filter(|_| depth < MAX_CHAIN) else { return "void".to_owned() };
    if let Some(wrapped) = unwrapped(entry) {
        return spell(Some(&wrapped), depth + 1);
    }
    let inner = || spell(entry.type_entry().as_ref(), depth + 1);
    let tagged = |keyword: &str| match (language(entry), entry.name()) {
        (_, None) => format!("{keyword} {{...}}"),
        (Language::C, Some(name)) => format!("{keyword} {name}"),
        (Language::Rust, Some(name)) => name,
        (Language::Cpp, Some(name)) => qualified(entry).unwrap_or(name),
    };
    let indirect = |mark: &str| {
        entry.name().unwrap_or_else(|| match inner() {
            target if target.ends_with('*') => format!("{target}{mark}"),
            target => format!("{target} {mark}"),
        })
    };
    match entry.tag() {
        gimli::DW_TAG_structure_type => tagged("struct"),
        gimli::DW_TAG_class_type => tagged("class"),
        gimli::DW_TAG_union_type => tagged("union"),
        gimli::DW_TAG_enumeration_type => tagged("enum"),
        gimli::DW_TAG_pointer_type => indirect("*"),
        gimli::DW_TAG_reference_type => indirect("&"),
        gimli::DW_TAG_rvalue_reference_type => indirect("&&"),
        gimli::DW_TAG_const_type => match inner() {
            name if name.ends_with('*') || name.starts_with("const ") => name,
            name => format!("const {name}"),
        },
        gimli::DW_TAG_array_type => {
            let counts = super::types::dimensions(entry, &mut |_, _| None);
            counts.into_iter().rev().fold(inner(), |element, count| language(entry).array_name(&element, count))
        }
        gimli::DW_TAG_subroutine_type => "function".to_owned(),
        gimli::DW_TAG_ptr_to_member_type => "pointer to member".to_owned(),
        _ => qualified(entry).map_or_else(inner, |name| {
            INTEGERS.iter().find(|(long, _)| *long == name).map_or(name, |(_, short)| (*short).to_owned())
        }),
    }
}

pub(super) fn declaring_file(entry: &Entry) -> Option<String> {
    let holder = entry.holder_of(gimli::DW_AT_decl_file)?;
    let AttributeValue::FileIndex(index) = holder.raw.attr_value(gimli::DW_AT_decl_file)? else { return None };
    let header = holder.unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    // Directory 0 is the one that the compiler ran in.
    let directory = file.directory(header).filter(|_| file.directory_index() != 0);
    let parts =
        [directory, Some(file.path_name())].into_iter().flatten().filter_map(|part| holder.unit.attr_string(part).ok());
    let path: PathBuf =
        holder.unit.comp_dir.into_iter().chain(parts).map(|part| part.to_string_lossy().into_owned()).collect();
    Some(super::lines::without_dots(&path))
}
