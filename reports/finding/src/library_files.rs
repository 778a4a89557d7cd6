//! Recognises a library's frame where a log gives little to go by.
//!
//! Valgrind prints a file's name without its folder, and an inlined function's without its namespace. A kernel has
//! no libraries at all, but its allocator is no more the place of a driver's bug than `malloc` is.

/// Names of source files of libstdc++, glibc and Rust's standard library. `*` stands for any beginning or end.
const FILES: &[&str] = &[
    "stl_*",
    "*.tcc",
    "alloc_traits.h",
    "allocated_ptr.h",
    "atomic_base.h",
    "basic_string.h",
    "char_traits.h",
    "gthr-default.h",
    "hashtable_policy.h",
    "new_allocator.h",
    "predefined_ops.h",
    "ranges_*",
    "shared_ptr.h",
    "shared_ptr_base.h",
    "std_function.h",
    "std_mutex.h",
    "std_thread.h",
    "unique_lock.h",
    "unique_ptr.h",
    "unordered_map.h",
    "unordered_set.h",
    "allocatestack.c",
    "dl-*",
    "filedoalloc.c",
    "genops.c",
    "iofopen.c",
    "libc_fatal.c",
    "printf_fp.c",
    "pthread_create.c",
    "pthread_kill.c",
    "rtld*",
    "stdio2.h",
    "*_fortified.h",
    "vfprintf-*",
    "vfscanf-*",
    "boxed.rs",
    "const_ptr.rs",
    "mut_ptr.rs",
    "non_null.rs",
    "raw_vec.rs",
    "spec_extend.rs",
    "spec_from_*",
];

/// Files whose names a program might use too, with the beginnings of the library's functions in them.
const FUNCTIONS_IN_FILES: &[(&str, &[&str])] = &[
    ("move.h", &["swap", "move", "forward", "__"]),
    ("allocator.h", &["allocate", "deallocate"]),
    ("hashtable.h", &["_M_", "_Hashtable", "~_Hashtable"]),
    ("invoke.h", &["__invoke"]),
    ("alloc.rs", &["alloc", "dealloc", "realloc", "exchange_malloc", "grow"]),
    ("mod.rs", &["drop_in_place"]),
];

/// Beginnings of the names of Linux's allocating and freeing functions, after any underscores.
const KERNEL_ALLOCATOR: &[&str] = &[
    "kmalloc",
    "kzalloc",
    "kcalloc",
    "krealloc",
    "kvmalloc",
    "kvzalloc",
    "kfree",
    "kvfree",
    "vfree",
    "kmem_cache_alloc",
    "kmem_cache_free",
    "kmem_cache_zalloc",
    "do_kmalloc",
    "do_krealloc",
    "slab_alloc",
    "slab_free",
    "slab_post_alloc_hook",
    "cache_free",
    "new_slab",
    "allocate_slab",
    "alloc_slab_page",
    "folio_alloc",
    "vmalloc",
    "vzalloc",
    "alloc_pages",
    "alloc_frozen_pages",
    "free_pages",
    "free_frozen_pages",
    "free_unref_page",
    "get_page_from_freelist",
    "post_alloc_hook",
    "prep_new_page",
    "set_page_owner",
    "reset_page_owner",
];

/// The words by which the allocator's functions differ from each other.
const KERNEL_VARIANTS: &[&str] = &[
    "noprof",
    "node",
    "track",
    "caller",
    "trace",
    "cache",
    "large",
    "array",
    "lru",
    "bulk",
    "hook",
    "freelist",
    "order",
    "range",
    "mpol",
    "prepare",
    "ok",
    "sensitive",
    "const",
    "current",
    "nodemask",
    "reserve",
];

/// `name` is a file's name that came with no folder.
pub(crate) fn is_library_file(name: &str, function: &str) -> bool {
    let matches = |pattern: &&str| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(end), _) => name.ends_with(end),
        (_, Some(start)) => name.starts_with(start),
        _ => name == *pattern,
    };
    let has_function = |starts: &[&str]| starts.iter().any(|start| function.starts_with(start));
    // Only the standard's own headers have no extension.
    ["vector", "array", "tuple", "optional", "variant", "string_view", "span", "atomic", "ostream"].contains(&name)
        || FILES.iter().any(matches)
        || FUNCTIONS_IN_FILES.iter().any(|(file, starts)| *file == name && has_function(starts))
}

pub(crate) fn is_kernel_allocator(function: &str) -> bool {
    let name = function.trim_start_matches('_');
    // Tests of the allocator are named after it, as in `kmalloc_oob_right`.
    let is_variant = |rest: &str| rest.split('_').skip(1).all(|word| KERNEL_VARIANTS.contains(&word));
    let is_named = |start: &&str| {
        name.strip_prefix(start).is_some_and(|rest| !rest.starts_with(char::is_alphabetic) && is_variant(rest))
    };
    KERNEL_ALLOCATOR.iter().any(is_named)
}
