//! The program's modules, looked up when an unknown address turns up. To act after `dlopen`, the runtime would have to
//! be its caller, which would change whose search path it uses.

use crate::arena::lock;
use crate::{descriptors, program, sys, thread};
use std::ffi::{OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use vakt_symbols::Modules;

pub static MODULES: LazyLock<Arc<Modules>> = LazyLock::new(|| {
    Arc::new(Modules::with_debug_directories(crate::settings::settings().options.extra_debuginfo_path.clone()))
});

/// How many loads and unloads the dynamic linker had counted when the list was made, and that list.
static KNOWN: Mutex<(u64, Vec<Loaded>)> = Mutex::new((0, Vec::new()));

#[derive(PartialEq)]
struct Loaded {
    path: PathBuf,
    bias: u64,
}

struct Listing {
    changes: u64,
    loaded: Vec<Loaded>,
}

extern "C" fn list_one(info: *mut libc::dl_phdr_info, _size: usize, listing: *mut c_void) -> c_int {
    // SAFETY: the first is the C library's and the second is `refresh`'s, both for the length of this call.
    let (info, listing) = unsafe { (&*info, &mut *listing.cast::<Listing>()) };
    let changes = info.dlpi_adds + info.dlpi_subs;
    if listing.loaded.is_empty() && std::mem::replace(&mut listing.changes, changes) == changes {
        return 1;
    }
    let path = OsStr::from_bytes(program::bytes(info.dlpi_name as u64)).into();
    listing.loaded.push(Loaded { path, bias: info.dlpi_addr });
    0
}

/// Says whether anything had changed.
pub fn refresh() -> bool {
    thread::with_room(list_again)
}

fn list_again() -> bool {
    let mut listing = Listing { changes: lock(&KNOWN).value.0, loaded: Vec::new() };
    // SAFETY: `list_one` takes a `Listing`. No lock of ours is held, since the linker may call `free` under its own.
    unsafe { libc::dl_iterate_phdr(Some(list_one), (&raw mut listing).cast()) };
    if listing.loaded.is_empty() {
        return false;
    }
    let (changes, known) = &mut *lock(&KNOWN).value;
    if listing.changes > *changes {
        for module in MODULES.loaded() {
            if known.iter().any(|old| old.bias == module.bias() && !listing.loaded.contains(old)) {
                MODULES.unmap(module.range().start, module.range().end - module.range().start);
            }
        }
        let mut register_new = || listing.loaded.iter().filter(|loaded| !known.contains(loaded)).for_each(register);
        sys::keeping_errno(|| descriptors::with_spare(&mut register_new));
        (*changes, *known) = (listing.changes, listing.loaded);
        crate::stack::capture::forget();
    }
    true
}

/// A module whose file is gone has no names, and is unwound by its frame pointers.
fn register(&Loaded { ref path, bias }: &Loaded) {
    const OWN_FILE: &str = "/proc/self/exe";
    if path.as_os_str().is_empty() {
        let name = std::fs::read_link(OWN_FILE).ok().filter(|name| name.exists());
        _ = MODULES.register_file(name.as_deref().unwrap_or(Path::new(OWN_FILE)), bias);
    } else if let Ok(path) = std::path::absolute(path) {
        _ = MODULES.register_file(&path, bias);
    }
}

pub fn lock_for_fork() -> impl Sized {
    (lock(&KNOWN), MODULES.lock_for_fork())
}

intercept! {
    dlclose(handle) => |real| {
        // Its blocks may outlive it, and their stacks need its names.
        refresh();
        let result = real();
        refresh();
        result
    };
}
