//! The list of a program's loaded objects.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::elf::Layout;
use crate::image::Image;
use crate::{Error, Module, debug_file, dwarf};

struct Placed {
    range: Range<u64>,
    module: Arc<Module>,
}

/// The program's modules, shared by all its threads.
///
/// Each way to register returns the module, and whether it is new: not yet loaded at that address.
pub struct Modules {
    /// Sorted and disjoint.
    list: RwLock<Vec<Placed>>,
    generation: AtomicU64,
    debug_directories: Arc<[PathBuf]>,
}

/// Holds every lock of this crate. Drop it in both parent and child.
pub struct ForkGuard<'a> {
    _dwarf: MutexGuard<'static, ()>,
    _list: RwLockWriteGuard<'a, Vec<Placed>>,
}

impl Default for Modules {
    fn default() -> Self {
        Self::new()
    }
}

impl Modules {
    pub fn new() -> Self {
        Self::with_debug_directories([])
    }

    /// Looks for separate debug files under these absolute paths before `/usr/lib/debug`.
    pub fn with_debug_directories(directories: impl IntoIterator<Item = PathBuf>) -> Self {
        Self {
            list: RwLock::default(),
            generation: AtomicU64::new(0),
            debug_directories: directories.into_iter().chain([debug_file::SYSTEM_DIRECTORY.into()]).collect(),
        }
    }

    /// Registers the file of which `len` bytes from `file_offset` were mapped executable at `start`.
    /// It is open, and so may have been deleted or never had a name; `path` only names it.
    pub fn register_open_mapping(
        &self,
        start: u64,
        len: u64,
        file_offset: u64,
        path: &Path,
        file: &File,
    ) -> Registered {
        self.register(path, Image::map(file)?, |layout| bias_of_mapping(layout, start, len, file_offset))
    }

    /// Registers a file that was loaded with `bias` added to its addresses.
    pub fn register_file(&self, path: &Path, bias: u64) -> Registered {
        self.register(path, Image::open(path)?, |_| Some(bias))
    }

    /// Registers an object that has no file, such as the vDSO, whose first byte lies at `start`.
    pub fn register_image(&self, name: &str, bytes: &[u8], start: u64) -> Registered {
        self.register(Path::new(name), Image::Copied(bytes.into()), |layout| {
            let first = layout.segments.first()?;
            Some(start.wrapping_add(first.file_offset).wrapping_sub(first.address))
        })
    }

    fn register(&self, path: &Path, image: Image, bias: impl FnOnce(&Layout) -> Option<u64>) -> Registered {
        let layout = Layout::parse(image.bytes()).ok_or(Error::NotElf)?;
        let bias = bias(&layout).ok_or(Error::NotASegment)?;
        // A library that is loaded again and again, at changing addresses, must not take a new mapping each time.
        let shared = self.read().iter().map(|old| &old.module.image).find(|old| old.is_same_as(&image)).cloned();
        let module =
            Module::new(path, shared.unwrap_or_else(|| image.into()), layout, bias, self.debug_directories.clone());
        let range = module.range();

        let mut list = self.write();
        let overlapping = overlapping(&list, &range);
        let known = list[overlapping.clone()].iter().map(|placed| &placed.module);
        let (module, is_new) =
            match known.into_iter().find(|old| old.bias() == bias && old.image.is_same_as(&module.image)) {
                Some(same) => (same.clone(), !same.loaded.swap(true, Ordering::Relaxed)),
                None => {
                    let module = Arc::new(module);
                    for replaced in list.splice(overlapping, [Placed { range, module: module.clone() }]) {
                        replaced.module.loaded.store(false, Ordering::Relaxed);
                    }
                    (module, true)
                }
            };
        self.generation.fetch_add(u64::from(is_new), Ordering::Release);
        Ok((module, is_new))
    }

    /// Notes that the program unmapped these bytes, and returns the modules that thereby lost all their code.
    ///
    /// They still name the frames of old stacks, until another module takes their addresses.
    pub fn unmap(&self, start: u64, len: u64) -> Vec<Arc<Module>> {
        let gone = start..start.saturating_add(len);
        let list = self.read();
        let mut unloaded = Vec::new();
        for Placed { module, .. } in &list[overlapping(&list, &gone)] {
            let lost_code = module.code_ranges().all(|code| gone.start <= code.start && code.end <= gone.end);
            if lost_code && module.loaded.swap(false, Ordering::Relaxed) {
                self.generation.fetch_add(1, Ordering::Release);
                unloaded.push(module.clone());
            }
        }
        unloaded
    }

    /// The module at `address`, which may since have been unloaded.
    pub fn find(&self, address: u64) -> Option<Arc<Module>> {
        let list = self.read();
        let placed = list.get(list.partition_point(|placed| placed.range.end <= address))?;
        placed.range.contains(&address).then(|| placed.module.clone())
    }

    /// Whether this file, loaded here, would take the addresses of an unloaded module that is not itself.
    pub fn would_replace(&self, start: u64, len: u64, file: &File) -> bool {
        let list = self.read();
        let is_itself =
            |old: &Placed| old.range.start.abs_diff(start) < vakt_pages::page_size() && old.module.image.is_of(file);
        list[overlapping(&list, &(start..start.saturating_add(len)))].iter().any(|old| !is_itself(old))
    }

    /// The modules that are loaded now, in order of address.
    pub fn loaded(&self) -> Vec<Arc<Module>> {
        self.read().iter().map(|placed| &placed.module).filter(|module| module.is_loaded()).cloned().collect()
    }

    /// Changes whenever a module comes or goes.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    pub fn lock_for_fork(&self) -> ForkGuard<'_> {
        ForkGuard { _dwarf: dwarf::lock(), _list: self.write() }
    }

    fn read(&self) -> RwLockReadGuard<'_, Vec<Placed>> {
        self.list.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Vec<Placed>> {
        self.list.write().unwrap_or_else(PoisonError::into_inner)
    }
}

type Registered = Result<(Arc<Module>, bool), Error>;

fn overlapping(list: &[Placed], range: &Range<u64>) -> Range<usize> {
    let first = list.partition_point(|placed| placed.range.end <= range.start);
    first..first + list[first..].partition_point(|placed| placed.range.start < range.end)
}

/// Segments may share a page of the file, so it is the code segment that must lie in the mapping.
fn bias_of_mapping(layout: &Layout, start: u64, len: u64, file_offset: u64) -> Option<u64> {
    let end = file_offset.saturating_add(len.checked_next_multiple_of(vakt_pages::page_size())?);
    let segment = layout.segments.iter().find(|segment| {
        segment.executable
            && segment.file_offset < end
            && file_offset < segment.file_offset.saturating_add(segment.file_size)
    })?;
    Some(start.wrapping_add(segment.file_offset).wrapping_sub(file_offset).wrapping_sub(segment.address))
}
