//! Debug information that `-gsplit-dwarf` left outside the program.
//!
//! The program then holds only a skeleton of each unit, with its lines and addresses. The functions, variables and types
//! lie in a `.dwo` file beside each object file, or in one `.dwp` package beside the program. A large build has
//! thousands, so each is opened when it is first needed.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use addr2line::{LookupContinuation, LookupResult};
use gimli::{Dwarf, DwarfPackageSections, DwoId, Unit};
use rustc_hash::FxHashMap;

use super::{Reader, Uncompressed, reader};
use crate::image::{Image, section_contents};

type PackageSections<'a> = DwarfPackageSections<std::borrow::Cow<'a, [u8]>>;

self_cell::self_cell!(
    struct Package {
        owner: Image,
        #[covariant]
        dependent: Packed,
    }
);

struct Packed<'a>(Option<PackageSections<'a>>);

impl Package {
    fn open(path: &Path) -> Option<Self> {
        Some(Self::new(Image::open(path).ok()?, |image| {
            let load = |file| {
                let contents = |id: gimli::SectionId| id.dwo_name().map(|name| section_contents(&file, name));
                DwarfPackageSections::load(|id| Ok::<_, gimli::Error>(contents(id).unwrap_or_default())).ok()
            };
            Packed(image.object().and_then(load))
        }))
    }
}

/// Keeps the files that have been opened.
pub(super) struct SplitFiles {
    program: PathBuf,
    package: OnceLock<Option<Package>>,
    /// A place for each unit of the program.
    opened: OnceLock<Box<[OnceLock<Uncompressed>]>>,
    count: AtomicUsize,
}

impl SplitFiles {
    pub fn beside(program: &Path) -> Self {
        Self { program: program.to_owned(), package: OnceLock::new(), opened: OnceLock::new(), count: 0.into() }
    }
}

pub(super) struct SplitUnits<'a> {
    files: &'a SplitFiles,
    parent: Arc<Dwarf<Reader<'a>>>,
    found: RefCell<FxHashMap<DwoId, Option<Arc<Dwarf<Reader<'a>>>>>>,
}

fn path_of(text: Reader<'_>) -> &Path {
    Path::new(OsStr::from_bytes(text.slice()))
}

impl<'a> SplitUnits<'a> {
    pub fn new(files: &'a SplitFiles, parent: Arc<Dwarf<Reader<'a>>>) -> Self {
        Self { files, parent, found: RefCell::default() }
    }

    /// The outcome of a lookup, with whatever units it asks for.
    pub fn finish<L: LookupContinuation<Buf = Reader<'a>>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            lookup = match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    continuation.resume(self.sections(load.dwo_id, load.comp_dir, load.path))
                }
            };
        }
    }

    /// The whole unit that a skeleton stands for, and its sections.
    pub fn unit(&self, skeleton: &Unit<Reader<'a>>) -> Option<(Arc<Dwarf<Reader<'a>>>, Unit<Reader<'a>>)> {
        let id = skeleton.dwo_id?;
        let name = skeleton.dwo_name().ok()?.and_then(|name| self.parent.attr_string(skeleton, name).ok());
        let dwarf = self.sections(id, skeleton.comp_dir, name)?;
        let mut unit = unit_with_id(&dwarf, id)?;
        unit.copy_relocated_attributes(skeleton);
        (unit.line_program, unit.comp_dir) = (skeleton.line_program.clone(), skeleton.comp_dir);
        Some((dwarf, unit))
    }

    fn sections(&self, id: DwoId, folder: Option<Reader>, name: Option<Reader>) -> Option<Arc<Dwarf<Reader<'a>>>> {
        let find = || {
            let mut dwarf =
                self.in_package(id).or_else(|| self.in_own_file(id, folder.map(path_of), path_of(name?)))?;
            dwarf.debug_line_str = self.parent.debug_line_str;
            Some(Arc::new(dwarf))
        };
        self.found.borrow_mut().entry(id).or_insert_with(find).clone()
    }

    fn in_package(&self, id: DwoId) -> Option<Dwarf<Reader<'a>>> {
        let files = self.files;
        let open = || {
            let mut path = files.program.canonicalize().ok()?.into_os_string();
            path.push(".dwp");
            Package::open(path.as_ref())
        };
        let sections = files.package.get_or_init(open).as_ref()?.borrow_dependent().0.as_ref()?;
        sections.borrow(|bytes| reader(bytes), reader(&[])).ok()?.find_cu(id, &self.parent).ok()?
    }

    /// Looks where the compiler wrote the file, and then beside the program, in case the two were moved together.
    fn in_own_file(&self, id: DwoId, folder: Option<&Path>, name: &Path) -> Option<Dwarf<Reader<'a>>> {
        let (files, beside) = (self.files, self.files.program.parent()?);
        let paths = [folder.unwrap_or(beside).join(name), beside.join(name), beside.join(name.file_name()?)];
        let mut opened = paths.iter().filter_map(|path| Some(Uncompressed::of_split(Image::open(path).ok()?.into())));
        // A file from another build describes other code.
        let file = opened.find(|file| unit_with_id(&file.split_dwarf(), id).is_some())?;
        let places =
            files.opened.get_or_init(|| self.parent.units().map_while(Result::ok).map(|_| OnceLock::new()).collect());
        let place = places.get(files.count.fetch_add(1, Relaxed))?;
        let mut dwarf = place.get_or_init(|| file).split_dwarf();
        dwarf.make_dwo(&self.parent);
        Some(dwarf)
    }
}

fn unit_with_id<'a>(dwarf: &Dwarf<Reader<'a>>, id: DwoId) -> Option<Unit<Reader<'a>>> {
    dwarf
        .units()
        .map_while(Result::ok)
        .filter_map(|header| dwarf.unit(header).ok())
        .find(|unit| unit.dwo_id == Some(id))
}
