//! The program's modules, looked up when an unknown address turns up. To act after `dlopen`, the runtime would have to
//! be its caller, which would change whose search path it uses.

use crate::arena::lock;
use crate::{descriptors, program, sys, thread};
use std::ffi::{OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use vakt_finding::{Gap, Unchecked};
use vakt_symbols::{Module, Modules};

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

/// Each file that was compiled with the address checks calls `__asan_init`.
fn lacks_checks(module: &Module) -> bool {
    const NAME: &[u8] = b"__asan_init\0";
    let Some(names) = module.sections_named(&[".dynstr"]).pop() else { return false };
    let bytes = module.file_bytes_at(names.start).and_then(|bytes| bytes.get(..(names.end - names.start) as usize));
    bytes.is_some_and(|bytes| bytes.windows(NAME.len()).all(|name| name != NAME))
}

/// The user's own libraries that a program with the address checks runs without them.
pub fn unchecked() -> impl Iterator<Item = Unchecked> {
    refresh();
    let is_wanted = crate::process::HAS_ADDRESS_CHECKS.load(std::sync::atomic::Ordering::Relaxed);
    MODULES.loaded().into_iter().filter_map(move |module| {
        let path = module.path().canonicalize().unwrap_or_else(|_| module.path().into());
        let (name, why) = (Some(path.to_string_lossy().into()), "compiled without the checks".into());
        let is_unchecked = is_wanted && !vakt_finding::is_systems_own(&path) && lacks_checks(&module);
        is_unchecked.then_some(Unchecked { what: Gap::Variables, module: name, why })
    })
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
