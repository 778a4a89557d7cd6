//! One loaded ELF object.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use once_cell::race::{OnceBool, OnceBox};

use crate::calls::Linkage;
use crate::debug_file::{self, DebugFile};
use crate::dwarf::{self, DebugInfo, Excerpts, LoadedDebugInfo};
use crate::elf::{Layout, Symbol};
use crate::image::Image;
use crate::name_set::NameSet;
use crate::symbol_index::{SymbolIndex, Tables};
use crate::unwind::FrameIndexes;

/// A program, a shared library or the vDSO, at the address where it was loaded.
pub struct Module {
    path: PathBuf,
    bias: u64,
    pub(crate) image: Arc<Image>,
    pub(crate) layout: Layout,
    pub(crate) loaded: AtomicBool,
    pub(crate) is_system_library: OnceBool,
    debug_directories: Arc<[PathBuf]>,
    // Threads race to build these and never wait for each other, so a fork cannot leave one half made.
    debug_file: OnceBox<Option<DebugFile>>,
    functions: OnceBox<SymbolIndex>,
    data: OnceBox<SymbolIndex>,
    pub(crate) linkage: OnceBox<Linkage>,
    pub(crate) frame_indexes: FrameIndexes,
    /// Both are locked only under `dwarf::lock`.
    debug_info: Mutex<Option<LoadedDebugInfo>>,
    excerpts: Mutex<Option<Excerpts>>,
}

impl Module {
    pub(crate) fn new(
        path: &Path,
        image: Arc<Image>,
        layout: Layout,
        bias: u64,
        debug_directories: Arc<[PathBuf]>,
    ) -> Self {
        Self {
            path: path.to_owned(),
            bias,
            image,
            layout,
            loaded: AtomicBool::new(true),
            is_system_library: OnceBool::new(),
            debug_directories,
            debug_file: OnceBox::new(),
            functions: OnceBox::new(),
            data: OnceBox::new(),
            linkage: OnceBox::new(),
            frame_indexes: FrameIndexes::default(),
            debug_info: Mutex::new(None),
            excerpts: Mutex::new(None),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The name by which other modules ask for this library, such as `libc.so.6`.
    pub fn soname(&self) -> Option<&str> {
        str::from_utf8(self.layout.soname(self.bytes())?).ok()
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.is_readable().then(|| debug_file::build_id(&self.image))?
    }

    /// What the loader added to the file's own addresses.
    pub fn bias(&self) -> u64 {
        self.bias
    }

    /// From the first segment's start to the last one's end.
    pub fn range(&self) -> Range<u64> {
        let segments = || self.layout.segments.iter().map(|segment| segment.range());
        let start = segments().map(|range| range.start).min().unwrap_or(0);
        let end = segments().map(|range| range.end).max().unwrap_or(0);
        self.relocate(start..end)
    }

    pub fn code_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.layout.segments.iter().filter(|segment| segment.executable).map(|segment| self.relocate(segment.range()))
    }

    /// The segments that hold the module's variables, `.bss` included.
    pub fn writable_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.layout.segments.iter().filter(|segment| segment.writable).map(|segment| self.relocate(segment.range()))
    }

    /// The stubs through which the module calls others.
    pub fn linkage_stubs(&self) -> Vec<Range<u64>> {
        self.sections_named(&[".plt", ".plt.got", ".plt.sec", ".iplt"])
    }

    /// The words that the dynamic linker fills with the addresses of the symbols that have these names.
    pub fn imports_named(&self, names: &[&str]) -> Vec<u64> {
        let Some(file) = self.is_loaded().then(|| self.image.object()).flatten() else { return Vec::new() };
        let name_of = |target| match target {
            RelocationTarget::Symbol(index) => file.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok(),
            _ => None,
        };
        let relocations = file.dynamic_relocations().into_iter().flatten();
        let wanted = relocations.filter(|(_, it)| name_of(it.target()).is_some_and(|name| names.contains(&name)));
        wanted.map(|(offset, _)| offset.wrapping_add(self.bias)).collect()
    }

    /// Where the sections with these names lie.
    pub fn sections_named(&self, names: &[&str]) -> Vec<Range<u64>> {
        let Some(file) = self.is_loaded().then(|| self.image.object()).flatten() else { return Vec::new() };
        let sections = file.sections().filter(|it| it.name().is_ok_and(|name| names.contains(&name)));
        let starts = sections.map(|section| (section.address().wrapping_add(self.bias()), section.size()));
        starts.map(|(start, size)| start..start.saturating_add(size)).collect()
    }

    pub(crate) fn relocate(&self, offsets: Range<u64>) -> Range<u64> {
        let start = offsets.start.wrapping_add(self.bias);
        start..start.saturating_add(offsets.end - offsets.start)
    }

    pub fn entry(&self) -> u64 {
        self.layout.entry.wrapping_add(self.bias)
    }

    pub fn has_interpreter(&self) -> bool {
        self.layout.has_interpreter
    }

    /// Whether this is a program, position-independent or not, that runs with no dynamic linker.
    pub fn is_static(&self) -> bool {
        const DF_1_PIE: u64 = 0x0800_0000;
        let flags = self.layout.dynamic_value(self.bytes(), object::elf::DT_FLAGS_1).unwrap_or(0);
        !self.has_interpreter() && (!self.layout.is_relocatable || flags & DF_1_PIE != 0)
    }

    /// False once the program has unmapped the module's code.
    pub fn is_loaded(&self) -> bool {
        self.loaded.load(Ordering::Relaxed)
    }

    /// Whether there is DWARF, in the module or in a separate file. It is not opened.
    pub fn has_debug_info(&self) -> bool {
        self.is_readable() && (self.has_own_debug_info() || self.debug_file().is_some())
    }

    /// Whether the DWARF is in the module itself: true of what the user built, false of the system's libraries.
    pub fn has_own_debug_info(&self) -> bool {
        self.is_readable() && self.image.object().is_some_and(|file| file.has_debug_symbols())
    }

    /// The functions in the file's own `.dynsym` and then `.symtab`, so one may come twice. Allocates nothing.
    ///
    /// Reading every name takes 10 ms in a library as large as LLVM: prefer [`functions_named`](Self::functions_named).
    pub fn functions(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.own_symbols().filter(|symbol| symbol.is_function)
    }

    /// Those of [`functions`](Self::functions) that have one of the `names`, each with its name's position there.
    pub fn functions_named(&self, names: &NameSet) -> impl Iterator<Item = (usize, Symbol<'_>)> {
        let [exported, full] = self.layout.symbol_tables(self.bytes());
        let hashes = self.layout.symbol_hashes(self.bytes());
        names.find(exported, hashes, self.bias).chain(names.find(full, None, self.bias))
    }

    /// Those of [`functions`](Self::functions) whose names start with `prefix`. Quick when there are none.
    pub fn functions_starting_with(&self, prefix: &[u8]) -> Vec<Symbol<'_>> {
        let is_mentioned = self.layout.symbol_tables(self.bytes()).iter().any(|table| table.mentions(prefix));
        self.functions().take_while(|_| is_mentioned).filter(|symbol| symbol.name_starts_with(prefix)).collect()
    }

    /// Like [`functions`](Self::functions), for data objects.
    pub fn data_symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.own_symbols().filter(|symbol| !symbol.is_function)
    }

    fn own_symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        let tables = self.layout.symbol_tables(self.bytes());
        tables.into_iter().flat_map(move |table| (0..table.len()).filter_map(move |index| table.get(index, self.bias)))
    }

    /// The function that covers `address`, under its public name. Never opens DWARF.
    pub fn function_at(&self, address: u64) -> Option<Symbol<'_>> {
        self.function_aliases(address).first().copied()
    }

    /// Every name of the function that covers `address`, the public one first.
    pub fn function_aliases(&self, address: u64) -> Vec<Symbol<'_>> {
        let Some(tables) = self.tables() else { return Vec::new() };
        self.functions.get_or_init(|| Box::new(SymbolIndex::new(&tables, true))).aliases(&tables, self.bias, address)
    }

    /// The data object that covers `address`. Never opens DWARF.
    pub fn data_at(&self, address: u64) -> Option<Symbol<'_>> {
        let tables = self.tables()?;
        self.data_index(&tables).aliases(&tables, self.bias, address).first().copied()
    }

    /// The last data object that starts at or before `address`, and the first that starts after it.
    pub fn data_around(&self, address: u64) -> [Option<Symbol<'_>>; 2] {
        let Some(tables) = self.tables() else { return [None; 2] };
        let starts = self.data_index(&tables).neighbours(self.offset_of(address));
        starts.map(|start| self.data_at(start?.wrapping_add(self.bias)))
    }

    /// What the file holds from `address` to the end of its segment, before relocation.
    pub fn file_bytes_at(&self, address: u64) -> Option<&[u8]> {
        self.layout.bytes_at(self.bytes(), self.offset_of(address))
    }

    /// The address that the file itself uses, as `addr2line` and `objdump` do.
    pub fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias)
    }

    fn data_index(&self, tables: &Tables) -> &SymbolIndex {
        self.data.get_or_init(|| Box::new(SymbolIndex::new(tables, false)))
    }

    fn tables(&self) -> Option<Tables<'_>> {
        if !self.is_readable() {
            return None;
        }
        let [exported, full] = self.layout.symbol_tables(self.image.bytes());
        let separate = self.debug_file().map(|file| self.layout.symbol_tables(file.image.bytes())[1]);
        Some([exported, full, separate.unwrap_or_default()])
    }

    /// A program may write a new plug-in over one that it has unloaded; reading the old mapping could then fault.
    fn is_readable(&self) -> bool {
        self.is_loaded() || !self.image.was_rewritten(&self.path)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        if self.is_readable() { self.image.bytes() } else { &[] }
    }

    pub(crate) fn debug_file(&self) -> Option<&DebugFile> {
        let find = || debug_file::find(&self.image, &self.path, &self.debug_directories);
        self.debug_file.get_or_init(|| Box::new(if self.has_own_debug_info() { None } else { find() })).as_ref()
    }

    /// Like [`with_debug_info`](Self::with_debug_info), for a query about the lines and functions of the unit at `offset`.
    pub(crate) fn with_unit_at<T>(&self, offset: u64, query: impl Fn(&DebugInfo) -> Option<T>) -> Option<T> {
        let from_excerpt = || {
            let file = self.is_readable().then(|| self.debug_file())??;
            let _no_fork = dwarf::lock();
            self.debug_info.lock().ok()?.is_none().then_some(())?;
            let mut slot = self.excerpts.lock().ok()?;
            let mut excerpts = slot.take().or_else(|| Excerpts::of(&file.image))?;
            let answer = excerpts.query(&self.path, offset, &query)?;
            *slot = Some(excerpts);
            Some(answer)
        };
        from_excerpt().unwrap_or_else(|| self.with_debug_info(query))
    }

    /// Runs `query` on the module's DWARF, which is opened on first use. It must not come back here.
    pub(crate) fn with_debug_info<T>(&self, query: impl FnOnce(&DebugInfo) -> Option<T>) -> Option<T> {
        if !self.is_readable() {
            return None;
        }
        let _no_fork = dwarf::lock();
        let mut slot = self.debug_info.lock().ok()?;
        let loaded = slot.get_or_insert_with(|| {
            _ = self.excerpts.lock().map(|mut excerpts| excerpts.take());
            let (image, path) = self.debug_file().map_or((&self.image, &self.path), |file| (&file.image, &file.path));
            let supplement = debug_file::find_supplement(image, path, &self.debug_directories);
            LoadedDebugInfo::load(image.clone(), supplement.map(|file| file.image), &self.path)
        });
        loaded.query(query)
    }
}

impl std::fmt::Debug for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {:#x?}", self.path.display(), self.range())
    }
}
