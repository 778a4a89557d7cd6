//! A module's DWARF. Addresses here are the file's own, and nothing that leaves borrows from it.

mod catalog;
mod compiled_file;
mod entry;
mod lines;
mod names;
mod outline;
mod plain;
mod types;
mod variables;

pub use compiled_file::CompiledFile;
pub use plain::{DynamicArray, Local, PlainFunction};

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gimli::{Dwarf, DwarfSections, EndianSlice, LittleEndian, SectionId};
use rustc_hash::FxHashMap;

use self::catalog::Catalog;
pub(crate) use self::entry::Key;
use self::entry::Units;
pub(crate) use self::lines::without_dots;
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
        const UNUSED: &[SectionId] = &[SectionId::DebugMacinfo, SectionId::DebugMacro, SectionId::DebugNames];
        Self::new(image, |image| {
            let file = image.object();
            let Ok(sections) = DwarfSections::load(|id| {
                let file = file.as_ref().filter(|_| !UNUSED.contains(&id));
                Ok::<_, Infallible>(file.map(|file| section_contents(file, id.name())).unwrap_or_default())
            });
            sections
        })
    }
}

pub(crate) struct DebugInfo<'a> {
    dwarf: Arc<Dwarf<Reader<'a>>>,
    lines: addr2line::Context<Reader<'a>>,
    units: OnceCell<Units<'a>>,
    catalog: OnceCell<Catalog<'a>>,
    types: RefCell<FxHashMap<Key, Arc<Type>>>,
}

impl<'a> DebugInfo<'a> {
    fn new(dwarf: Arc<Dwarf<Reader<'a>>>) -> Option<Self> {
        let lines = addr2line::Context::from_arc_dwarf(dwarf.clone()).ok()?;
        Some(Self { dwarf, lines, units: OnceCell::new(), catalog: OnceCell::new(), types: RefCell::default() })
    }

    fn units(&self) -> &Units<'a> {
        self.units.get_or_init(|| Units::new(&self.dwarf))
    }

    fn catalog(&self) -> &Catalog<'a> {
        self.catalog.get_or_init(|| Catalog::of(self.units()))
    }
}

type Parsed<'a> = Option<DebugInfo<'a>>;

self_cell::self_cell!(
    pub(crate) struct LoadedDebugInfo {
        owner: (Uncompressed, Option<Uncompressed>),
        #[not_covariant]
        dependent: Parsed,
    }
);

impl LoadedDebugInfo {
    pub fn load(image: Arc<Image>, supplement: Option<Arc<Image>>) -> Self {
        Self::new((Uncompressed::of(image), supplement.map(Uncompressed::of)), |(main, supplement)| {
            let supplement = supplement.as_ref().map(Uncompressed::borrow_dependent);
            let dwarf = main.borrow_dependent().borrow_with_sup(supplement, |bytes| reader(bytes));
            DebugInfo::new(Arc::new(dwarf))
        })
    }

    pub fn query<T>(&self, query: impl FnOnce(&DebugInfo) -> Option<T>) -> Option<T> {
        self.with_dependent(|_, parsed| query(parsed.as_ref()?))
    }
}
