//! Libraries that are opened with `RTLD_DEEPBIND`.
//!
//! Such a library looks in its own dependencies before the program, so it would find the C library's `malloc`, and
//! hand out blocks that the runtime's `free` does not know. Dropping the flag would change which of its own symbols
//! it gets. Instead, the system libraries' symbol tables are made to name the runtime's functions.

use crate::linked::own_code;
use crate::modules::{self, MODULES};
use crate::program::{load, store};
use crate::{sys, thread};
use libc::Elf64_Sym as Symbol;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use vakt_native::SavedCall;
use vakt_pages::page_size;
use vakt_symbols::Module;

/// The libraries whose functions the runtime replaces.
const REPLACED: [&str; 6] = ["libc.so", "libm.so", "libgcc_s.so", "libstdc++.so", "libc++.so", "libc++abi.so"];

const FUNCTION: u8 = 2;
const INDIRECT_FUNCTION: u8 = 10;
const OLD_VERSION: u16 = 0x8000;

static IS_USED: AtomicBool = AtomicBool::new(false);

/// Whether the code at this address may have an `operator new` or `delete` that calls `malloc` or `free`.
pub fn may_bypass_operators(address: u64) -> bool {
    let is_programs = |module: &Module| module.range().contains(&own_code().start);
    IS_USED.load(Relaxed) && MODULES.find(address).is_none_or(|module| !is_programs(&module))
}

/// The runtime's function of this name, if that is what the program gets and it passes its calls straight to `module`.
fn replacement(module: &Module, name: u64) -> Option<u64> {
    // SAFETY: the name is a C string of a loaded module's.
    let look_up = |scope| unsafe { libc::dlsym(scope, name as *const _) } as u64;
    let function = Some(look_up(libc::RTLD_DEFAULT)).filter(|function| own_code().contains(function))?;
    module.range().contains(&look_up(libc::RTLD_NEXT)).then_some(function)
}

fn redirect(module: &Module) -> Option<()> {
    let [symbols, names, versions] =
        [".dynsym", ".dynstr", ".gnu.version"].map(|it| module.sections_named(&[it]).pop());
    let (symbols, names) = (symbols?, names?);
    let entries = symbols.clone().step_by(size_of::<Symbol>()).zip(0..);
    let changes = Vec::from_iter(entries.filter_map(|(at, index)| {
        let symbol = load::<Symbol>(at);
        let is_old = versions.as_ref().is_some_and(|all| load::<u16>(all.start + 2 * index) & OLD_VERSION != 0);
        let is_function = symbol.st_shndx != 0 && [FUNCTION, INDIRECT_FUNCTION].contains(&(symbol.st_info & 0xf));
        let function =
            (is_function && !is_old).then(|| replacement(module, names.start + u64::from(symbol.st_name)))??;
        let (st_value, st_info) = (function.wrapping_sub(module.bias()), symbol.st_info & 0xf0 | FUNCTION);
        Some((at, Symbol { st_value, st_info, ..symbol }))
    }));

    let pages = symbols.start / page_size() * page_size()..symbols.end;
    let is_code = module.code_ranges().any(|code| code.contains(&symbols.start));
    let is_data = module.writable_ranges().any(|data| data.contains(&symbols.start));
    let usual = if is_data { sys::READ_WRITE } else { libc::PROT_READ } | if is_code { libc::PROT_EXEC } else { 0 };
    sys::protect(pages.clone(), usual | libc::PROT_WRITE).then_some(())?;
    changes.into_iter().for_each(|(at, symbol)| store(at, symbol));
    sys::protect(pages, usual).then_some(())
}

#[cold]
fn prepare() {
    IS_USED.store(true, Relaxed);
    modules::refresh();
    for module in MODULES.loaded() {
        let is_replaced = module.soname().is_some_and(|name| REPLACED.iter().any(|start| name.starts_with(start)));
        if is_replaced && redirect(&module).is_none() {
            sys::say("warning: a library that is opened with RTLD_DEEPBIND may bypass the checks and their heap");
        }
    }
}

/// The call goes on with its own return address, which says whose search path is to be used.
extern "C" fn before_dlopen(call: &mut SavedCall) -> u64 {
    crate::globals::relax_order();
    crate::intercept::rows::dlopen.before(&[call.integer(0)]);
    if call.integer(1) as i32 & libc::RTLD_DEEPBIND != 0 {
        thread::with_room(|| sys::keeping_errno(prepare));
    }
    next_address!(dlopen)
}

vakt_native::saving_entry!(export!(@name dlopen), before_dlopen);
