//! What a compiler's command line asks for. It is only read: the compiler gets the original.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use crate::Error;

pub(crate) const MAX_NESTING: usize = 100;

/// Options whose value is the next word.
const TAKES_VALUE: &str = "-o -x -I -L -D -U -A -B -F -T -u -e -z -MF -MT -MQ -MJ -include -include-pch -imacros \
    -isystem -isystem-after -iquote -idirafter -iprefix -iwithprefix -iwithprefixbefore -isysroot -imultilib \
    -ivfsoverlay -Xlinker -Xassembler -Xpreprocessor -Xclang -Xanalyzer -mllvm -target -arch -specs -wrapper \
    -aux-info -dumpbase -dumpbase-ext -dumpdir -resource-dir --param --sysroot --output --language \
    --serialize-diagnostics -cxx-isystem -stdlib++-isystem";
const STOPS_BEFORE_LINKING: &str = "-c -S -E -M -MM -fsyntax-only --compile --assemble --dependencies --user-dependencies --preprocess --precompile --analyze -emit-ast";
/// With one of these, the linker makes a shared library or another object file.
const LINKS_NO_PROGRAM: &str = "-r -i --relocatable -shared --shared -Bshareable";
const FORBIDS_CLASS_CHECK: [&str; 4] =
    ["-fno-rtti", "-fsanitize-trap", "-fsanitize-undefined-trap-on-error", "-fsanitize-minimal-runtime"];
const HEADER_SUFFIXES: [&str; 9] = ["h", "hh", "H", "hp", "hxx", "hpp", "HPP", "h++", "tcc"];
const CXX_SUFFIXES: &str = "cc cp cxx cpp CPP c++ C hh H hp hxx hpp HPP h++ tcc";
/// Options that begin so have a say in which C++ library the compiler takes.
const CHOOSES_LIBRARY: &str = "-stdlib --stdlib -nostdinc -nostdlibinc --sysroot -isysroot --gcc- -target --target \
    -cxx-isystem -B -specs --specs --config=";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Product {
    /// There is no input, as with `--version`.
    Nothing,
    /// Anything short of a final link.
    Objects,
    /// A link that gets no runtime: a shared library, a partial link, a program with no C library.
    Library,
    Program,
}

#[derive(Debug)]
pub(crate) struct CommandLine {
    pub product: Product,
    /// The checks and groups in force: those of `-fsanitize=`, or else the default, less `-fno-sanitize=`.
    pub checks: BTreeSet<String>,
    pub names_checks: bool,
    pub optimizes: bool,
    /// It forbids the address checks to go on after a failure.
    pub stops_at_address_errors: bool,
    /// Clang refuses the check of classes without type information, and where checks trap or have no runtime.
    pub allows_class_check: bool,
    pub is_static: bool,
    pub forbids_undefined: bool,
    pub is_32_bit: bool,
    /// What follows each `-l`.
    pub libraries: Vec<String>,
    /// The words that have a say in which C++ library the compiler takes.
    pub library_choices: Vec<String>,
    has_c_source: bool,
    has_cxx_source: bool,
    /// Modules have the library's headers compiled already, and after `--` no option can be added.
    has_fixed_headers: bool,
}

impl CommandLine {
    pub fn read(arguments: &[OsString]) -> Result<Self, Error> {
        let mut words = Vec::new();
        expand(arguments, 0, &mut words)?;

        // Each option with its value, if that is a word of its own.
        let mut options = Vec::new();
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            options.push((word, if is_one_of(word, TAKES_VALUE) { words.next().unwrap_or("") } else { "" }));
        }
        let has_any = |list| options.iter().any(|(word, _)| is_one_of(word, list));

        let names_checks = options.iter().any(|(word, _)| word.starts_with("-fsanitize="));
        let mut checks = BTreeSet::from_iter(["address", "undefined"].into_iter().filter(|_| !names_checks));
        let (mut language, mut has_headers, mut has_code) = ("none", false, false);
        let (mut linker_words, mut has_c_source, mut has_cxx_source) = (Vec::new(), false, false);
        for &(word, value) in &options {
            if let Some(list) = word.strip_prefix("-fsanitize=") {
                checks.extend(list.split(','));
            } else if let Some(list) = word.strip_prefix("-fno-sanitize=") {
                checks.retain(|&check| !list.split(',').any(|off| off == check || off == "all"));
            } else if let Some(list) = word.strip_prefix("-Wl,") {
                linker_words.extend(list.split(','));
            } else if word == "-Xlinker" || word == "-z" {
                linker_words.push(value);
            } else if let Some(attached) = word.strip_prefix("-x") {
                language = if attached.is_empty() { value } else { attached };
            } else if word == "-" || word.starts_with("-l") || !word.starts_with('-') {
                let named_header = word.rsplit_once('.').is_some_and(|(_, suffix)| HEADER_SUFFIXES.contains(&suffix));
                let is_header = if language == "none" { named_header } else { language.ends_with("-header") };
                let suffix = word.rsplit_once('.').filter(|_| language == "none").map_or("", |(_, suffix)| suffix);
                has_c_source |= is_one_of(suffix, "c h");
                has_cxx_source |= is_one_of(suffix, CXX_SUFFIXES) || is_one_of(language, "c++ c++-header");
                *(if is_header { &mut has_headers } else { &mut has_code }) = true;
            }
        }

        // A linker option alone names no input when it only asks who the linker is.
        has_code |= linker_words.iter().any(|word| word.ends_with(".a") || word.ends_with(".o"));
        let linker_has_any = |list| linker_words.iter().any(|word| is_one_of(word, list));
        let lacks_libc = has_any("-nostdlib -nodefaultlibs -nolibc") && !has_any("-lc");
        let product = if !has_code && !has_headers {
            Product::Nothing
        } else if !has_code || has_any(STOPS_BEFORE_LINKING) {
            Product::Objects
        } else if has_any("-shared --shared -r") || lacks_libc || linker_has_any(LINKS_NO_PROGRAM) {
            Product::Library
        } else {
            Product::Program
        };
        Ok(Self {
            product,
            checks: checks.into_iter().map(String::from).collect(),
            names_checks,
            optimizes: options.iter().rfind(|(word, _)| word.starts_with("-O")).is_some_and(|&(word, _)| word != "-O0"),
            stops_at_address_errors: options.iter().any(|(word, _)| {
                let list = word.strip_prefix("-fno-sanitize-recover=");
                list.is_some_and(|list| list.split(',').any(|check| is_one_of(check, "address all")))
            }),
            allows_class_check: options
                .iter()
                .all(|(word, _)| FORBIDS_CLASS_CHECK.iter().all(|it| !word.starts_with(it))),
            libraries: options.iter().filter_map(|(word, _)| word.strip_prefix("-l").map(String::from)).collect(),
            library_choices: options
                .iter()
                .filter(|(word, _)| CHOOSES_LIBRARY.split(' ').any(|start| word.starts_with(start)))
                .flat_map(|&(word, value)| [word, value].into_iter().filter(|it| !it.is_empty()).map(String::from))
                .collect(),
            has_c_source,
            has_cxx_source,
            has_fixed_headers: has_any("-- -fmodules -fmodules-ts -fcxx-modules"),
            is_static: has_any("-static --static -static-pie"),
            forbids_undefined: linker_has_any("--no-undefined -no-undefined defs -zdefs"),
            is_32_bit: options
                .iter()
                .rfind(|(word, _)| is_one_of(word, "-m16 -m32 -mx32 -m64"))
                .is_some_and(|&(word, _)| word != "-m64"),
        })
    }

    /// A C++ compiler takes C's files for C++ too.
    pub fn reads_cxx_headers(&self, is_cxx_compiler: bool) -> bool {
        (self.has_cxx_source || self.has_c_source && is_cxx_compiler) && !self.has_fixed_headers
    }

    pub fn has_check(&self, name: &str) -> bool {
        self.checks.contains(name)
    }
}

fn is_one_of(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// A response file that cannot be read stays a word, as it does for the compiler. So does a pipe, which reading
/// here would empty.
fn expand(arguments: &[OsString], depth: usize, words: &mut Vec<String>) -> Result<(), Error> {
    for argument in arguments {
        let path = argument.as_bytes().strip_prefix(b"@").map(OsStr::from_bytes);
        let file = path.filter(|path| std::path::Path::new(path).is_file());
        match file.and_then(|path| std::fs::read(path).ok()) {
            Some(_) if depth == MAX_NESTING => return Err(Error::NestedTooDeep),
            Some(text) => expand(&split(&text), depth + 1, words)?,
            None => words.push(argument.to_string_lossy().into_owned()),
        }
    }
    Ok(())
}

/// GCC's rules, which are not a shell's: a backslash escapes within either kind of quote, and `#` is plain.
fn split(text: &[u8]) -> Vec<OsString> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    let mut bytes = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).iter().copied();
    while let Some(byte) = bytes.next() {
        if quote.is_none() && byte.is_ascii_whitespace() {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match byte {
            b'\\' => word.extend(bytes.next()),
            b'\'' | b'"' if quote.is_none() => quote = Some(byte),
            _ if quote == Some(byte) => quote = None,
            _ => word.push(byte),
        }
    }
    words.into_iter().chain(word).map(OsString::from_vec).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> CommandLine {
        CommandLine::read(&split(line.as_bytes())).unwrap()
    }

    #[test]
    fn products() {
        for (line, product) in [
            ("--version", Product::Nothing),
            ("-v -o out -I include", Product::Nothing),
            ("-Wl,--version", Product::Nothing),
            ("-c a.c", Product::Objects),
            ("-E -dM -", Product::Objects),
            ("all.hpp -o all.gch", Product::Objects),
            ("-x c++-header all -o all.gch", Product::Objects),
            ("-MD -MF a.d a.c", Product::Program),
            ("-xc -", Product::Program),
            ("a.o -Xlinker -E -o -c", Product::Program),
            ("-Wl,--whole-archive,main.a", Product::Program),
            ("a.o -nodefaultlibs -lc", Product::Program),
            ("a.o -nostdlib", Product::Library),
            ("-shared a.o", Product::Library),
            ("a.o -Wl,--relocatable", Product::Library),
            ("a.o -Xlinker -Bshareable", Product::Library),
            ("--user-dependencies a.c", Product::Objects),
            ("all.HPP", Product::Objects),
        ] {
            assert_eq!(read(line).product, product, "{line}");
        }
    }

    #[test]
    fn checks() {
        for (line, checks) in [
            ("a.c", &["address", "undefined"][..]),
            ("-fno-sanitize=address -fsanitize-recover=all", &["undefined"]),
            ("-fsanitize=fuzzer,address", &["address", "fuzzer"]),
            ("-fsanitize=thread -fno-sanitize=all -fsanitize=leak", &["leak"]),
        ] {
            assert!(read(line).checks.iter().eq(checks), "{line}");
        }
    }

    #[test]
    fn classes_are_checked_only_where_clang_can() {
        let lines = ["a.cpp", "-fno-rtti a.cpp", "-fsanitize-trap=undefined a.cpp"];
        assert_eq!(lines.map(|line| read(line).allows_class_check), [true, false, false]);
    }

    #[test]
    fn the_last_width_counts() {
        assert_eq!(
            ["a.c", "-m32", "-m64 -mx32", "-m32 -m64"].map(|line| read(line).is_32_bit),
            [false, true, true, false]
        );
    }

    #[test]
    fn response_file_quoting() {
        assert_eq!(split(b"a\\ b 'c \\' d'\r\n\"\" #e\"f g\""), ["a b", "c ' d", "", "#ef g"]);
    }
}
