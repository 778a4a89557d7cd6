//! A function's name as its caller would write it, not as a library's insides spell it.

use crate::text::clip;
use vakt_finding::Frame;

const MAX_NAME: usize = 60;

/// What checkers and C libraries put before and after a function's public name.
const INTERNAL_PREFIXES: &[&str] = &[
    "__GI_",
    "___interceptor_",
    "__interceptor_",
    "__asan_",
    "__hwasan_",
    "__msan_",
    "__tsan_",
    "__sanitizer_",
    "__libc_",
    "_IO_",
    "__isoc99_",
    "__isoc23_",
    "wrap_",
    "__",
];
const INTERNAL_SUFFIXES: &[&str] = &["_avx", "_evex", "_sse", "_ssse3", "_erms", "_chk", "_internal"];

const PUBLIC_NAMES: &[(&str, &str)] = &[
    ("std::__cxx11::", "std::"),
    ("std::__1::", "std::"),
    ("std::__ndk1::", "std::"),
    ("std::__shared_ptr_access", "std::shared_ptr"),
    ("std::__shared_ptr", "std::shared_ptr"),
    ("~__shared_ptr", "~shared_ptr"),
    ("std::_Vector_base", "std::vector"),
    ("std::_Function_base", "std::function"),
    ("std::basic_string", "std::string"),
    ("~basic_string", "~string"),
    ("std::ostream::_M_insert", "operator<<"),
    ("std::__ostream_insert", "operator<<"),
    ("std::istream::_M_extract", "operator>>"),
    ("std::_Rb_tree_iterator", "iterator"),
    ("std::_Rb_tree_const_iterator", "iterator"),
    ("std::_List_iterator", "iterator"),
    ("std::_List_const_iterator", "iterator"),
    ("std::__detail::_Node_iterator", "iterator"),
    ("__gnu_cxx::__normal_iterator", "iterator"),
];

/// The functions that Rust's macros call.
const RUST_MACROS: &[(&str, &str)] =
    &[("vec::from_elem", "vec!"), ("stdio::_print", "print!"), ("stdio::_eprint", "eprint!")];

pub(crate) fn name(frame: &Frame) -> Option<String> {
    let name = frame.short_function()?;
    const LAMBDA: &str = "::{lambda}::operator()";
    let closure = |outer: &str| format!("a closure in {}", outer.split("::{").next().unwrap_or(outer));
    let name = match frame.is_library() {
        true if is_rust(frame) => in_rust_library(&name),
        true => in_c_library(name),
        false if name.ends_with(LAMBDA) => format!("a lambda in {}", &name[..name.len() - LAMBDA.len()]),
        false if name.contains("{closure") && name.ends_with('}') && name.contains("::{") => closure(&name),
        false => name,
    };
    (!name.is_empty()).then(|| clip(&name, MAX_NAME))
}

pub(crate) fn is_rust(frame: &Frame) -> bool {
    let name = frame.function.as_deref().unwrap_or_default().trim_start_matches('<');
    frame.file.as_deref().is_some_and(|file| file.ends_with(".rs"))
        || name.starts_with("alloc::")
        || name.starts_with("core::")
}

fn in_c_library(mut name: String) -> String {
    if name.contains([':', '~']) {
        name = PUBLIC_NAMES.iter().fold(name, |name, (internal, public)| name.replace(internal, public));
    }
    if name.contains("::") {
        return name;
    }
    let bare = INTERNAL_PREFIXES.iter().fold(name.as_str(), |name, prefix| name.strip_prefix(prefix).unwrap_or(name));
    let end = INTERNAL_SUFFIXES.iter().filter_map(|suffix| bare.find(suffix)).min();
    bare[..end.unwrap_or(bare.len())].to_owned()
}

/// `HashMap::insert`, `ptr::copy`, `to_string`
fn in_rust_library(name: &str) -> String {
    let parts = Vec::from_iter(name.split("::"));
    let start = match parts.iter().rposition(|part| part.starts_with(char::is_uppercase)) {
        // A method of every type that has some trait belongs to a parameter such as `T`.
        Some(at) if parts[at].len() == 1 && at + 1 < parts.len() => at + 1,
        Some(at) => at,
        None => parts.len().saturating_sub(2),
    };
    let name = parts[start..].join("::").replace("mut_ptr::", "ptr::").replace("const_ptr::", "ptr::");
    RUST_MACROS.iter().find(|(function, _)| *function == name).map_or(name, |(_, public)| (*public).to_owned())
}
