//! A module's DWARF. Addresses here are the file's own, and nothing that leaves borrows from it.

mod catalog;
mod compiled_file;
mod entry;
mod excerpts;
mod frames;
mod lines;
mod names;
mod outline;
mod split;
mod types;
mod variables;

pub use compiled_file::CompiledFile;
pub use frames::{Build, DynamicArray, FunctionFrame, Local, Undescribed};

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use addr2line::{LookupContinuation, LookupResult};
use gimli::{Dwarf, DwarfSections, EndianSlice, LittleEndian, SectionId};
use rustc_hash::FxHashMap;

use self::catalog::Catalog;
pub(crate) use self::entry::Key;
use self::entry::Units;
pub(crate) use self::excerpts::Excerpts;
pub(crate) use self::lines::without_dots;
use self::split::{SplitFiles, SplitUnits};
use crate::Type;
use crate::image::{Image, section_contents};

pub(crate) type Reader<'a> = EndianSlice<'a, LittleEndian>;

pub(crate) fn reader(bytes: &[u8]) -> Reader<'_> {
    EndianSlice::new(bytes, LittleEndian)
}

/// Held while any module's DWARF is read, so that a fork has one lock to take.
pub(crate) fn lock() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

type Sections<'a> = DwarfSections<Cow<'a, [u8]>>;

self_cell::self_cell!(
    struct Uncompressed {
        owner: Arc<Image>,
        #[covariant]
        dependent: Sections,
    }
);

impl Uncompressed {
    fn of(image: Arc<Image>) -> Self {
        Self::load(image, |id| Some(id.name()))
    }

    fn of_split(image: Arc<Image>) -> Self {
        Self::load(image, SectionId::dwo_name)
    }

    fn split_dwarf(&self) -> Dwarf<Reader<'_>> {
        let mut dwarf = self.borrow_dependent().borrow(|bytes| reader(bytes));
        dwarf.file_type = gimli::DwarfFileType::Dwo;
        dwarf
    }

    fn load(image: Arc<Image>, name_of: impl Fn(SectionId) -> Option<&'static str>) -> Self {
        const UNUSED: &[SectionId] = &[SectionId::DebugMacinfo, SectionId::DebugMacro, SectionId::DebugNames];
        Self::new(image, |image| {
            let file = image.object();
            let Ok(sections) = DwarfSections::load(|id| {
                let section = file.as_ref().filter(|_| !UNUSED.contains(&id)).zip(name_of(id));
                Ok::<_, Infallible>(section.map(|(file, name)| section_contents(file, name)).unwrap_or_default())
            });
            sections
        })
    }
}

pub(crate) struct DebugInfo<'a> {
    dwarf: Arc<Dwarf<Reader<'a>>>,
    files: &'a SplitFiles,
    lines: addr2line::Context<Reader<'a>>,
    units: OnceCell<Units<'a>>,
    catalog: OnceCell<Catalog<'a>>,
    types: RefCell<FxHashMap<Key, Arc<Type>>>,
    // A unit may be very large, and is gone through once for each of these.
    /// By the offset of its line program.
    hidden_statements: RefCell<FxHashMap<usize, lines::HiddenStatements>>,
    /// By its root.
    unit_variables: RefCell<FxHashMap<Key, Arc<[Key]>>>,
}

impl<'a> DebugInfo<'a> {
    fn new(dwarf: Arc<Dwarf<Reader<'a>>>, files: &'a SplitFiles) -> Option<Self> {
        let lines = addr2line::Context::from_arc_dwarf(dwarf.clone()).ok()?;
        let (units, catalog, types, hidden_statements, unit_variables) = Default::default();
        Some(Self { dwarf, files, lines, units, catalog, types, hidden_statements, unit_variables })
    }

    fn units(&self) -> &Units<'a> {
        self.units.get_or_init(|| Units::new(&self.dwarf, SplitUnits::new(self.files, self.dwarf.clone())))
    }

    /// The outcome of a lookup by address, which may have to open a unit's own file.
    fn finish<L: LookupContinuation<Buf = Reader<'a>>>(&self, lookup: LookupResult<L>) -> L::Output {
        match lookup {
            LookupResult::Output(output) => output,
            lookup => self.units().split.finish(lookup),
        }
    }

    fn catalog(&self) -> &Catalog<'a> {
        self.catalog.get_or_init(|| Catalog::of(self.units()))
    }
}

type Parsed<'a> = Option<DebugInfo<'a>>;

self_cell::self_cell!(
    pub(crate) struct LoadedDebugInfo {
        owner: (Uncompressed, Option<Uncompressed>, SplitFiles),
        #[not_covariant]
        dependent: Parsed,
    }
);

impl LoadedDebugInfo {
    pub fn load(image: Arc<Image>, supplement: Option<Arc<Image>>, program: &Path) -> Self {
        let files = (Uncompressed::of(image), supplement.map(Uncompressed::of), SplitFiles::beside(program));
        Self::new(files, |(main, supplement, split)| {
            let supplement = supplement.as_ref().map(Uncompressed::borrow_dependent);
            let dwarf = main.borrow_dependent().borrow_with_sup(supplement, |bytes| reader(bytes));
            DebugInfo::new(Arc::new(dwarf), split)
        })
    }

    pub fn query<T>(&self, query: impl FnOnce(&DebugInfo) -> Option<T>) -> Option<T> {
        self.with_dependent(|_, parsed| query(parsed.as_ref()?))
    }
}
