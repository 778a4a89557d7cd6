//! Tells the program's own code from that of the system, the language and the checkers.

use crate::Frame;
use crate::library_files::{is_kernel_allocator, is_library_file};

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

/// Where a system keeps its libraries. The last two are Android's.
const SYSTEM_FOLDERS: &[&str] = &["/usr/lib", "/lib/", "/lib64/", "/apex/", "/system/"];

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
    "KERNELBASE",
    "msvcrt",
    "drmemorylib",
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

/// The functions that hand out and take back heap blocks.
const ALLOCATORS: &[&str] = &[
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "free",
    "memalign",
    "aligned_alloc",
    "posix_memalign",
    "valloc",
    "operator new",
    "operator new[]",
    "operator delete",
    "operator delete[]",
];

/// Other functions that checkers replace, and so may show inside the program's own module.
const REPLACED: &[&str] = &[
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
    "__pthread_start",
    "__start_thread",
    "do_syscall_64",
    "do_syscall_x64",
    "entry_SYSCALL_64_after_hwframe",
    "ret_from_fork",
    "ret_from_fork_asm",
];

impl Frame {
    pub fn is_start_up(&self) -> bool {
        self.short_function().is_some_and(|name| START_UP.contains(&name.as_str()))
    }

    /// Whether the code is the system's, the language's or a checker's, and so not where a reader should look first.
    pub fn is_library(&self) -> bool {
        let name = self.short_function().unwrap_or_default();
        let path = name.trim_start_matches(['<', '&']);
        let in_system_folder = |module: &str| SYSTEM_FOLDERS.iter().any(|folder| module.starts_with(folder));
        let is_system_library = |module: &str| module.contains(".so") && in_system_folder(module);
        self.file.as_deref().is_some_and(|file| LIBRARY_SOURCES.iter().any(|part| file.contains(part)))
            || self.module_name().is_some_and(|module| LIBRARY_MODULES.iter().any(|start| module.starts_with(start)))
            || self.module.as_deref().is_some_and(is_system_library)
            || LIBRARY_PREFIXES.iter().any(|start| path.starts_with(start))
            || START_UP.contains(&name.as_str())
            || (self.line.is_none() && (is_allocator(&name) || REPLACED.contains(&name.as_str())))
            || self.function.as_deref().is_some_and(|function| function.contains("@GLIBC"))
            || self.file.as_deref().is_some_and(|file| !file.contains(['/', '\\']) && is_library_file(file, &name))
            || self.is_kernel_allocator()
    }

    /// Whether this is one of the functions with which Linux allocates and frees, in a frame of a kernel's log.
    pub fn is_kernel_allocator(&self) -> bool {
        (self.function_offset.is_some() || self.address.is_none())
            && self.function.as_deref().is_some_and(is_kernel_allocator)
    }

    /// Whether this is the program's own code. A bare address is nobody's.
    pub fn is_own(&self) -> bool {
        (self.function.is_some() || self.file.is_some() || self.module.is_some()) && !self.is_library()
    }
}

/// Whether this is the short name of one of the C or C++ library's functions for heap blocks.
pub fn is_allocator(name: &str) -> bool {
    ALLOCATORS.contains(&name)
}

/// The program's own frames, but for those of its wrappers around the allocator, unless there are no others.
pub fn telling_frames(stack: &[Frame]) -> impl Iterator<Item = &Frame> {
    let own = stack.iter().filter(|frame| frame.is_own());
    let wrappers = own.clone().position(|frame| !frame.wraps_allocator).unwrap_or(0);
    own.skip(wrappers)
}

/// The innermost frame that is in the program's own code.
pub fn own_frame(stack: &[Frame]) -> Option<&Frame> {
    stack.iter().find(|frame| frame.is_own())
}
