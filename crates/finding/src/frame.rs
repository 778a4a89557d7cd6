//! One call in a stack, and whose code it is.

use crate::Address;

record! {
    pub struct Frame {
        /// Demangled, with its parameters where the language has them in the symbol.
        pub function: Option<String>,
        pub file: Option<String>,
        pub line: Option<u32>,
        /// Counted in bytes from 1.
        pub column: Option<u32>,
        /// The program or library.
        pub module: Option<String>,
        /// The symbol as the linker has it, when that differs from `function`.
        pub linkage_name: Option<String>,
        /// This call was inlined into the next frame.
        pub inlined: bool,
        pub address: Option<Address>,
        /// The address as the module's own file counts it.
        pub module_offset: Option<Address>,
        /// The address as counted from the start of the function, where a log gives no other.
        pub function_offset: Option<Address>,
        pub build_id: Option<String>,
        /// The text of `line`, so that a finding can be shown where its source is not.
        pub source: Option<String>,
    }
}

/// Parts of the paths of a system's or a toolchain's sources.
const LIBRARY_SOURCES: &[&str] = &[
    "/usr/include/",
    "/usr/lib/",
    "/include/c++/",
    "/rustc/",
    "/rustlib/",
    "/rust/deps/",
    "/libsanitizer/",
    "/compiler-rt/",
    "/libstdc++-v3/",
    "/sysdeps/",
    "/csu/",
    "/nptl/",
    "vg_replace_",
    "mm/kasan/",
];

/// Beginnings of the file names of a system's or a checker's libraries.
const LIBRARY_MODULES: &[&str] = &[
    "libc.so",
    "libc-2.",
    "libm.so",
    "libm-2.",
    "libpthread",
    "libdl.so",
    "librt.so",
    "ld-linux",
    "ld-2.",
    "ld-musl",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libasan",
    "libubsan",
    "liblsan",
    "libtsan",
    "libhwasan",
    "libclang_rt",
    "clang_rt.",
    "vgpreload_",
    "vakt-runtime",
    "libsystem_",
    "libdyld",
    "libstd-",
    "ucrtbase",
    "KERNEL32",
    "ntdll",
];

/// Beginnings of the names of standard libraries' and checkers' functions.
const LIBRARY_PREFIXES: &[&str] = &[
    "std::",
    "core::",
    "alloc::",
    "hashbrown::",
    "__gnu_cxx::",
    "__cxa_",
    "__cxxabiv1::",
    "__libc_",
    "__GI_",
    "_IO_",
    "_dl_",
    "__rust_",
    "__rustc::",
    "__rdl_",
    "__interceptor_",
    "___interceptor_",
    "__asan",
    "__hwasan",
    "__lsan",
    "__msan",
    "__tsan",
    "__ubsan",
    "__sanitizer",
    "__kasan",
    "kasan_",
    "__vakt",
    "vakt_runtime::",
    "operator new",
    "operator delete",
    "__mem",
    "__str",
    "__stp",
    "__wcs",
    "__pthread_",
    "__vfprintf",
    "__printf_",
];

/// Functions that checkers replace, and so may show inside the program's own module.
const REPLACED: &[&str] = &[
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "free",
    "memalign",
    "aligned_alloc",
    "posix_memalign",
    "valloc",
    "strdup",
    "strndup",
    "memcpy",
    "memmove",
    "mempcpy",
    "memset",
    "memcmp",
    "bcmp",
    "memchr",
    "strlen",
    "strnlen",
    "strcpy",
    "stpcpy",
    "strncpy",
    "strcat",
    "strncat",
    "strcmp",
    "strncmp",
    "strchr",
    "strrchr",
    "strstr",
    "printf",
    "printf_common",
    "vprintf",
    "fprintf",
    "vfprintf",
    "sprintf",
    "vsprintf",
    "snprintf",
    "vsnprintf",
    "puts",
    "fputs",
    "fgets",
    "fread",
    "fwrite",
    "abort",
    "raise",
    "pthread_create",
    "pthread_mutex_lock",
    "pthread_mutex_unlock",
    "pthread_mutex_destroy",
];

/// Functions that run before `main` or before a thread's own function.
const START_UP: &[&str] = &[
    "_start",
    "__libc_start_main",
    "__libc_start_main_impl",
    "__libc_start_call_main",
    "(below main)",
    "start_thread",
    "clone",
    "clone3",
    "__clone",
    "__clone3",
    "__scrt_common_main_seh",
    "invoke_main",
];

impl Frame {
    /// The function without return type, template arguments, parameters or compiler suffixes:
    /// `std::vector::push_back`.
    pub fn short_function(&self) -> Option<String> {
        self.function.as_deref().map(shorten)
    }

    /// The last part of `file`.
    pub fn file_name(&self) -> Option<&str> {
        self.file.as_deref().map(last_part)
    }

    /// The last part of `module`.
    pub fn module_name(&self) -> Option<&str> {
        self.module.as_deref().map(last_part)
    }

    pub fn is_start_up(&self) -> bool {
        self.short_function().is_some_and(|name| START_UP.contains(&name.as_str()))
    }

    /// Whether the code is the system's, the language's or a checker's, and so not where a reader should look first.
    pub fn is_library(&self) -> bool {
        let name = self.short_function().unwrap_or_default();
        let path = name.trim_start_matches(['<', '&']);
        let in_system_folder = |module: &str| ["/usr/lib", "/lib/", "/lib64/"].iter().any(|f| module.starts_with(f));
        let is_system_library = |module: &str| module.contains(".so") && in_system_folder(module);
        self.file.as_deref().is_some_and(|file| LIBRARY_SOURCES.iter().any(|part| file.contains(part)))
            || self.module_name().is_some_and(|module| LIBRARY_MODULES.iter().any(|start| module.starts_with(start)))
            || self.module.as_deref().is_some_and(is_system_library)
            || LIBRARY_PREFIXES.iter().any(|start| path.starts_with(start))
            || START_UP.contains(&name.as_str())
            || (self.line.is_none() && REPLACED.contains(&name.as_str()))
    }

    /// Whether this is the program's own code. A bare address is nobody's.
    pub fn is_own(&self) -> bool {
        (self.function.is_some() || self.file.is_some() || self.module.is_some()) && !self.is_library()
    }
}

/// The innermost frame that is in the program's own code.
pub fn own_frame(stack: &[Frame]) -> Option<&Frame> {
    stack.iter().find(|frame| frame.is_own())
}

fn last_part(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

fn shorten(function: &str) -> String {
    let function = function.replace("(anonymous namespace)::", "");
    if function.starts_with('(') {
        return function;
    }
    let mut name = String::new();
    let mut rest = function.as_str();
    // Rust's `<Type as Trait>::method` reads best as `Type::method`.
    if rest.starts_with('<') {
        let (inside, after) = split_group(rest);
        name = shorten(inside.split(" as ").next().unwrap_or(inside));
        rest = after;
    }
    while let Some(next) = rest.chars().next() {
        if name.is_empty() || name.ends_with("::") {
            let symbol = operator_length(rest);
            name.push_str(&rest[..symbol]);
            rest = &rest[symbol..];
            if symbol > 0 {
                continue;
            }
        }
        match next {
            '<' | '[' => {
                rest = split_group(rest).1;
                if name.ends_with("::") {
                    name.truncate(name.len() - 2);
                }
            }
            '{' => {
                let (inside, after) = split_group(rest);
                name.push_str(if inside.starts_with("lambda") {
                    "{lambda}"
                } else {
                    &rest[..rest.len() - after.len()]
                });
                rest = after;
            }
            // Parameters end the name, unless a local class or a lambda follows.
            '(' => match split_group(rest).1.trim_start_matches(" const") {
                after if after.starts_with("::") => rest = after,
                _ => break,
            },
            // What came before was a return type.
            ' ' if !rest.trim_start().starts_with(['[', '(', '<']) && !rest.trim().is_empty() => {
                name.clear();
                rest = &rest[1..];
            }
            ' ' => rest = &rest[1..],
            // `.cold`, `.isra.0`, `@@GLIBC_2.2.5`
            '.' | '@' if !name.is_empty() => break,
            _ => {
                name.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
    }
    if name.is_empty() { function } else { name }
}

/// The length of a leading `operator<<`, `operator()` or `operator new[]`, whose brackets open no group.
fn operator_length(text: &str) -> usize {
    let Some(after) = text.strip_prefix("operator") else { return 0 };
    let symbol = match after.chars().next() {
        Some(c) if c.is_alphanumeric() || c == '_' => return 0,
        Some(' ') => after.find(['(', '<']).unwrap_or(after.len()),
        _ if after.starts_with("()") || after.starts_with("[]") => 2,
        _ => after.find(|c| !"<>=+-*/%^&|!~,".contains(c)).unwrap_or(after.len()),
    };
    "operator".len() + symbol
}

/// Splits text that begins with a bracket into what the bracket holds and what follows it.
fn split_group(text: &str) -> (&str, &str) {
    let mut depth = 0;
    for (at, c) in text.char_indices() {
        match c {
            '<' | '(' | '[' | '{' => depth += 1,
            '>' if text[..at].ends_with('-') => {}
            '>' | ')' | ']' | '}' if depth == 1 => return (&text[1..at], &text[at + 1..]),
            '>' | ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
    }
    (&text[1..], "")
}
