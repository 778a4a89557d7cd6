//! The functions that hand out and take back heap blocks: the C and C++ libraries', other allocators' and Rust's.
//!
//! Every function of an allocator that *takes* a block must be here, or a block of the checker's would reach it.

use Action::*;
use Parameter::*;
use vakt_heap::Family::{self, Malloc, New, NewArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    Block,
    Size,
    Count,
    Alignment,
    /// The size that the block is said to have, where `Size` is the one that it is to get.
    OldSize,
    /// Where the result is stored.
    Destination,
    /// Where the block is found, and the result is stored.
    Place,
    /// Those of jemalloc: an alignment's logarithm, and whether to clear.
    Flags,
    /// A group of blocks that the allocator can release all at once.
    Arena,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allocate,
    /// At the start of a page, and in whole pages if true.
    AllocatePages(bool),
    Reallocate,
    Release,
    /// Answers with the block's size.
    Measure,
    /// A question about a block, which has this answer for all of the checker's.
    Answer(u64),
    /// Answers with a `struct mallinfo` whose fields have this size.
    Summarize(u8),
    /// Makes blocks that only the allocator itself can look after.
    Unchecked,
    /// Rust's default allocator, which drops the size and alignment that it is told before it calls the C library.
    DropsLayout,
}

/// Who has a function of this name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    /// The C or C++ library, or whatever takes its place.
    Standard,
    /// An allocator that also works beside the C library's, under names of its own.
    Branded,
    Rust,
}

#[derive(Clone, Copy)]
pub struct Row {
    /// Separated by spaces. Reports use the first.
    pub names: &'static str,
    pub action: Action,
    pub family: Family,
    pub parameters: &'static [Parameter],
    pub provider: Provider,
    /// The new bytes are zeros.
    pub clears: bool,
}

const fn standard(names: &'static str, action: Action, family: Family, parameters: &'static [Parameter]) -> Row {
    Row { names, action, family, parameters, provider: Provider::Standard, clears: false }
}

const fn branded(names: &'static str, action: Action, parameters: &'static [Parameter]) -> Row {
    Row { provider: Provider::Branded, ..standard(names, action, Malloc, parameters) }
}

const fn rust(names: &'static str, action: Action, parameters: &'static [Parameter]) -> Row {
    Row { provider: Provider::Rust, ..standard(names, action, Malloc, parameters) }
}

impl Row {
    const fn clearing(self) -> Self {
        Self { clears: true, ..self }
    }

    pub fn name(&self) -> &'static str {
        self.names.split(' ').next().unwrap_or_default()
    }
}

/// Where several names share their code, the earliest row counts.
#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    standard("malloc", Allocate, Malloc, &[Size]),
    standard("calloc", Allocate, Malloc, &[Count, Size]).clearing(),
    standard("realloc reallocf", Reallocate, Malloc, &[Block, Size]),
    standard("reallocarray", Reallocate, Malloc, &[Block, Count, Size]),
    standard("reallocarr", Reallocate, Malloc, &[Place, Count, Size]),
    standard("free cfree vfree", Release, Malloc, &[Block]),
    standard("free_sized", Release, Malloc, &[Block, Size]),
    standard("free_aligned_sized", Release, Malloc, &[Block, Alignment, Size]),
    standard("memalign", Allocate, Malloc, &[Alignment, Size]),
    standard("aligned_alloc", Allocate, Malloc, &[Alignment, Size]),
    standard("posix_memalign", Allocate, Malloc, &[Destination, Alignment, Size]),
    standard("valloc", AllocatePages(false), Malloc, &[Size]),
    standard("pvalloc", AllocatePages(true), Malloc, &[Size]),
    standard("malloc_usable_size malloc_size xallocx sallocx", Measure, Malloc, &[Block]),
    standard("mallinfo", Summarize(4), Malloc, &[]),
    standard("mallinfo2", Summarize(8), Malloc, &[]),
    standard("mallocx", Allocate, Malloc, &[Size, Flags]),
    standard("rallocx", Reallocate, Malloc, &[Block, Size, Flags]),
    standard("dallocx sdallocx", Release, Malloc, &[Block]),

    standard("_Znwm _ZnwmRKSt9nothrow_t", Allocate, New, &[Size]),
    standard("_ZnwmSt11align_val_t _ZnwmSt11align_val_tRKSt9nothrow_t", Allocate, New, &[Size, Alignment]),
    standard("_Znam _ZnamRKSt9nothrow_t", Allocate, NewArray, &[Size]),
    standard("_ZnamSt11align_val_t _ZnamSt11align_val_tRKSt9nothrow_t", Allocate, NewArray, &[Size, Alignment]),
    standard("_ZdlPv _ZdlPvRKSt9nothrow_t", Release, New, &[Block]),
    standard("_ZdlPvm", Release, New, &[Block, Size]),
    standard("_ZdlPvSt11align_val_t _ZdlPvSt11align_val_tRKSt9nothrow_t", Release, New, &[Block, Alignment]),
    standard("_ZdlPvmSt11align_val_t", Release, New, &[Block, Size, Alignment]),
    standard("_ZdaPv _ZdaPvRKSt9nothrow_t", Release, NewArray, &[Block]),
    standard("_ZdaPvm", Release, NewArray, &[Block, Size]),
    standard("_ZdaPvSt11align_val_t _ZdaPvSt11align_val_tRKSt9nothrow_t", Release, NewArray, &[Block, Alignment]),
    standard("_ZdaPvmSt11align_val_t", Release, NewArray, &[Block, Size, Alignment]),

    // mimalloc, and jemalloc as Rust's crate names it.
    branded("mi_malloc mi_malloc_small mi_new mi_new_nothrow _rjem_malloc", Allocate, &[Size]),
    branded("mi_zalloc mi_zalloc_small", Allocate, &[Size]).clearing(),
    branded("mi_mallocn mi_new_n", Allocate, &[Count, Size]),
    branded("mi_calloc _rjem_calloc", Allocate, &[Count, Size]).clearing(),
    branded("mi_malloc_aligned mi_new_aligned mi_new_aligned_nothrow", Allocate, &[Size, Alignment]),
    branded("mi_zalloc_aligned", Allocate, &[Size, Alignment]).clearing(),
    branded("mi_calloc_aligned", Allocate, &[Count, Size, Alignment]).clearing(),
    branded("mi_memalign mi_aligned_alloc _rjem_aligned_alloc", Allocate, &[Alignment, Size]),
    branded("mi_posix_memalign _rjem_posix_memalign", Allocate, &[Destination, Alignment, Size]),
    branded("mi_valloc", AllocatePages(false), &[Size]),
    branded("mi_pvalloc", AllocatePages(true), &[Size]),
    branded("_rjem_mallocx", Allocate, &[Size, Flags]),
    branded("_rjem_rallocx", Reallocate, &[Block, Size, Flags]),
    branded("mi_realloc mi_reallocf mi_new_realloc _rjem_realloc", Reallocate, &[Block, Size]),
    branded("mi_reallocn mi_reallocarray mi_new_reallocn", Reallocate, &[Block, Count, Size]),
    branded("mi_reallocarr", Reallocate, &[Place, Count, Size]),
    branded("mi_rezalloc", Reallocate, &[Block, Size]).clearing(),
    branded("mi_recalloc", Reallocate, &[Block, Count, Size]).clearing(),
    branded("mi_realloc_aligned mi_realloc_aligned_at", Reallocate, &[Block, Size, Alignment]),
    branded("mi_rezalloc_aligned mi_rezalloc_aligned_at", Reallocate, &[Block, Size, Alignment]).clearing(),
    branded("mi_recalloc_aligned mi_recalloc_aligned_at mi_aligned_recalloc mi_aligned_offset_recalloc",
        Reallocate, &[Block, Count, Size, Alignment]).clearing(),
    branded("mi_heap_realloc mi_heap_reallocf", Reallocate, &[Arena, Block, Size]),
    branded("mi_heap_reallocn", Reallocate, &[Arena, Block, Count, Size]),
    branded("mi_heap_rezalloc", Reallocate, &[Arena, Block, Size]).clearing(),
    branded("mi_heap_recalloc", Reallocate, &[Arena, Block, Count, Size]).clearing(),
    branded("mi_heap_realloc_aligned mi_heap_realloc_aligned_at", Reallocate, &[Arena, Block, Size, Alignment]),
    branded("mi_heap_rezalloc_aligned mi_heap_rezalloc_aligned_at", Reallocate, &[Arena, Block, Size, Alignment])
        .clearing(),
    branded("mi_heap_recalloc_aligned mi_heap_recalloc_aligned_at", Reallocate, &[Arena, Block, Count, Size, Alignment])
        .clearing(),
    branded("mi_free mi_cfree mi_free_size mi_free_aligned mi_free_size_aligned _rjem_free _rjem_dallocx _rjem_sdallocx",
        Release, &[Block]),
    branded("mi_usable_size mi_malloc_size mi_malloc_usable_size _rjem_malloc_usable_size _rjem_sallocx _rjem_xallocx",
        Measure, &[Block]),
    branded("mi_expand mi__expand", Answer(0), &[Block]),
    branded("mi_is_in_heap_region mi_check_owned", Answer(1), &[Block]),
    branded("mi_heap_contains_block mi_heap_check_owned", Answer(1), &[Arena, Block]),
    branded("mi_heap_malloc mi_heap_malloc_small mi_heap_zalloc mi_heap_calloc mi_heap_mallocn mi_heap_malloc_aligned \
        mi_heap_zalloc_aligned mi_heap_calloc_aligned mi_heap_malloc_aligned_at mi_heap_zalloc_aligned_at \
        mi_heap_calloc_aligned_at mi_heap_strdup mi_heap_strndup mi_heap_realpath mi_malloc_aligned_at \
        mi_zalloc_aligned_at mi_calloc_aligned_at mi_strdup mi_strndup mi_realpath", Unchecked, &[]),

    rust("__rust_alloc", Allocate, &[Size, Alignment]),
    rust("__rust_alloc_zeroed", Allocate, &[Size, Alignment]).clearing(),
    rust("__rust_realloc", Reallocate, &[Block, OldSize, Alignment, Size]),
    rust("__rust_dealloc", Release, &[Block, Size, Alignment]),
    rust("__rdl_dealloc __rdl_realloc", DropsLayout, &[Block, Size, Alignment]),
];
