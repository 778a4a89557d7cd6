//! Whether an object has the class that the program takes it for, by the C++ ABI's type information.
//!
//! The object may be anything, so nothing here trusts an address.

use crate::program::{self, word};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Hashes of a table pointer and a class that were found to fit. Compiled code looks here before it calls.
#[unsafe(export_name = export!(@name __ubsan_vptr_type_cache))]
static RECENT: [AtomicU64; 128] = [const { AtomicU64::new(0) }; _];
static EARLIER: [[AtomicU64; 4]; 4096] = [const { [const { AtomicU64::new(0) }; 4] }; _];

const DEEPEST_HIERARCHY: u32 = 64;
const MOST_BASES: u64 = 1024;

fn mangled_name(type_info: u64) -> Option<&'static [u8]> {
    let name = word(type_info.checked_add(8)?).filter(|&name| program::read(name, &mut [0]))?;
    Some(program::bytes(name))
}

/// Each module may have its own copy. A star marks a type that is private to one file.
pub fn is_same_type(first: u64, second: u64) -> bool {
    first == second
        || mangled_name(first).is_some_and(|name| !name.starts_with(b"*") && Some(name) == mangled_name(second))
}

/// The type of the whole object that has this part, and where that object starts.
fn whole_object(part: u64) -> Option<(u64, u64)> {
    let table = word(part)?;
    Some((word(table.checked_sub(8)?)?, part.wrapping_add(word(table.checked_sub(16)?)?)))
}

/// Whether the object of this type at `object` is, or has a base that is, a `wanted` at `address`.
///
/// The place of a virtual base is `None`, and fits any address: the table that gives it changes during destruction.
fn has_part(type_info: u64, object: Option<u64>, wanted: u64, address: u64, depth: u32) -> Option<bool> {
    const IS_VIRTUAL: u64 = 1;
    if is_same_type(type_info, wanted) || depth == DEEPEST_HIERARCHY {
        return Some(object.is_none_or(|object| object == address) && depth < DEEPEST_HIERARCHY);
    }
    match mangled_name(whole_object(type_info)?.0)? {
        b"N10__cxxabiv120__si_class_type_infoE" => has_part(word(type_info + 16)?, object, wanted, address, depth + 1),
        b"N10__cxxabiv121__vmi_class_type_infoE" => {
            for base in (0..(word(type_info + 16)? >> 32).min(MOST_BASES)).map(|index| type_info + 24 + 16 * index) {
                let placement = word(base + 8)?;
                let fixed = object.filter(|_| placement & IS_VIRTUAL == 0);
                let place = fixed.map(|object| object.wrapping_add_signed(placement as i64 >> 8));
                if has_part(word(base)?, place, wanted, address, depth + 1)? {
                    return Some(true);
                }
            }
            Some(false)
        }
        _ => Some(false),
    }
}

pub fn is_instance(address: u64, wanted: u64, hash: u64) -> bool {
    let set = &EARLIER[(hash >> 7) as usize % EARLIER.len()];
    if hash == 0 || set.iter().all(|known| known.load(Relaxed) != hash) {
        // Code that was compiled with -fno-rtti makes tables with no type, of which nothing can be said.
        let fits = |(type_info, object)| {
            if type_info == 0 && is_table(address) {
                Some(true)
            } else {
                has_part(type_info, Some(object), wanted, address, 0)
            }
        };
        if whole_object(address).and_then(fits) != Some(true) {
            return false;
        }
        set.iter().find(|known| known.load(Relaxed) == 0).unwrap_or(&set[hash as usize % 4]).store(hash, Relaxed);
    }
    RECENT[hash as usize % RECENT.len()].store(hash, Relaxed);
    true
}

fn is_table(object: u64) -> bool {
    let is_code = |address| {
        let module = crate::modules::MODULES.find(address);
        module.is_some_and(|module| module.code_ranges().any(|code| code.contains(&address)))
    };
    crate::modules::refresh();
    word(object).and_then(word).is_some_and(is_code)
}

pub fn class_of(address: u64) -> Option<String> {
    let name = String::from_utf8_lossy(mangled_name(whole_object(address)?.0)?);
    let symbol = format!("_ZTI{}", name.trim_start_matches('*'));
    Some(vakt_symbols::demangle(&symbol).strip_prefix("typeinfo for ")?.to_owned())
}
