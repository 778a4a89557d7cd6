//! Whether the loaded libraries define a name, read from their own tables.
//!
//! A `dlsym` that fails allocates its message. That would run a program's own `malloc` before the runtime can serve
//! the calls that it makes, so the runtime asks only for what is there. Nothing here may call a replaced function.

use crate::program::load;
use std::ffi::{c_int, c_void};
use std::ops::Range;

const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_VERSYM: u64 = 0x6fff_fff0;
const HIDDEN_VERSION: u16 = 0x8000;

#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    /// What `dlsym` finds.
    Default,
    /// One that is kept for old programs.
    Superseded,
}

struct Search {
    name: u64,
    version: Version,
    is_past_program: bool,
}

/// `name` is the address of a C string.
pub fn defines(name: u64, version: Version) -> bool {
    extern "C" fn visit(info: *mut libc::dl_phdr_info, _size: usize, search: *mut c_void) -> c_int {
        // SAFETY: the first is the C library's and the second is the local below, both for the length of this call.
        let (info, search) = unsafe { (&*info, &mut *search.cast::<Search>()) };
        let is_library = std::mem::replace(&mut search.is_past_program, true);
        (is_library && Library::of(info).and_then(|library| library.find(search)).is_some()).into()
    }
    let mut search = Search { name, version, is_past_program: false };
    // SAFETY: `visit` takes a `Search`.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) != 0 }
}

struct Library {
    bias: u64,
    dynamic_section: u64,
}

impl Library {
    fn of(info: &libc::dl_phdr_info) -> Option<Self> {
        // SAFETY: the C library gives this many headers.
        let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let dynamic = headers.iter().find(|header| header.p_type == libc::PT_DYNAMIC)?;
        Some(Self { bias: info.dlpi_addr, dynamic_section: info.dlpi_addr.wrapping_add(dynamic.p_vaddr) })
    }

    fn table(&self, tag: u64) -> Option<u64> {
        let mut entries = (self.dynamic_section..).step_by(16).take_while(|&entry| load::<u64>(entry) != 0);
        let address: u64 = load(entries.find(|&entry| load::<u64>(entry) == tag)? + 8);
        // The dynamic linker has added the bias, unless the section is read-only.
        Some(if address < self.bias { address.wrapping_add(self.bias) } else { address })
    }

    /// The indexes of the symbols that may have this name.
    fn candidates(&self, name: u64) -> Option<Range<u64>> {
        let word = |table: u64, index: u64| u64::from(load::<u32>(table + 4 * index));
        let Some(table) = self.table(DT_GNU_HASH) else { return Some(0..word(self.table(DT_HASH)?, 1)) };
        let (bucket_count, first_hashed, filter_words) = (word(table, 0), word(table, 1), word(table, 2));
        let buckets = table + 16 + 8 * filter_words;
        let bytes = (name..).map(load::<u8>).take_while(|&byte| byte != 0);
        let hash = bytes.fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        let first = Some(word(buckets, u64::from(hash).checked_rem(bucket_count)?)).filter(|&first| first != 0)?;
        let ends_chain = |&index: &u64| word(buckets, bucket_count + index - first_hashed) & 1 != 0;
        Some(first..(first..).find(ends_chain)? + 1)
    }

    fn find(&self, search: &Search) -> Option<u64> {
        let mut candidates = self.candidates(search.name)?;
        let (symbols, names, versions) = (self.table(DT_SYMTAB)?, self.table(DT_STRTAB)?, self.table(DT_VERSYM));
        candidates.find(|&index| {
            let symbol: libc::Elf64_Sym = load(symbols + index * size_of::<libc::Elf64_Sym>() as u64);
            let is_hidden = versions.is_some_and(|versions| load::<u16>(versions + 2 * index) & HIDDEN_VERSION != 0);
            symbol.st_shndx != 0
                && is_hidden == (search.version == Version::Superseded)
                && are_equal(names + u64::from(symbol.st_name), search.name)
        })
    }
}

fn are_equal(left: u64, right: u64) -> bool {
    let mut pairs = (0..).map(|at| (load::<u8>(left + at), load::<u8>(right + at)));
    pairs.find(|&(left, right)| left != right || left == 0) == Some((0, 0))
}
