//! From segments to the names and lines of a profile.

use crate::{Segment, Segments};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use vakt_engine::Process;
use vakt_profiles::costs::{Identity, Name, Position, UNKNOWN, is_own_file};
use vakt_symbols::Module;

pub struct Places {
    process: &'static Process,
    segments: &'static Segments,
    unknown: Name,
    /// By zone, with its path, and whether it has lines.
    modules: FxHashMap<u32, Option<(Arc<Module>, Name, bool)>>,
    functions: FxHashMap<u32, Identity>,
    /// Whether each source file is the program's own.
    own_files: FxHashMap<Name, bool>,
}

impl Places {
    pub fn new(process: &'static Process, segments: &'static Segments) -> Self {
        Self {
            process,
            segments,
            unknown: UNKNOWN.into(),
            modules: FxHashMap::default(),
            functions: FxHashMap::default(),
            own_files: FxHashMap::default(),
        }
    }

    fn module(&mut self, segment: &Segment) -> Option<&(Arc<Module>, Name, bool)> {
        let find = || {
            let module = self.segments.module(segment)?;
            let (path, has_lines) = (module.path().to_string_lossy().into(), module.has_debug_info());
            Some((module, path, has_lines))
        };
        self.modules.entry(segment.zone).or_insert_with(find).as_ref()
    }

    /// The name that a symbol gives the segment's function. It reads no lines.
    pub fn symbol(process: &Process, segments: &Segments, segment: &Segment) -> Option<String> {
        let frame = segments.module(segment)?.symbolize_name(segment.pc);
        if process.options.demangle { frame.function } else { frame.linkage_name }
    }

    /// Like [`identity`](Self::identity), with no file.
    pub fn identity_by_symbol(process: &Process, segments: &Segments, segment: &Segment) -> Identity {
        let name = Self::symbol(process, segments, segment).filter(|_| segment.is_named());
        let object = segments.module(segment).map(|module| module.path().to_string_lossy().into_owned());
        let [name, object, file] = [name, object, None].map(|it| it.as_deref().unwrap_or(UNKNOWN).into());
        Identity { object, file, name }
    }

    /// Of addresses in the segment's module, which become the module's own.
    fn locate(&mut self, segment: &Segment, addresses: &[u64]) -> Vec<Position> {
        let unknown = self.unknown.clone();
        let module = self.module(segment).cloned();
        let module = module.as_ref();
        let lines = module.filter(|module| module.2).map(|module| module.0.source_lines(addresses));
        let mut lines = lines.into_iter().flatten();
        let position = |&address: &u64| {
            let (file, line) = lines.next().flatten().unwrap_or_else(|| (unknown.clone(), 0));
            let inlined_at =
                module.filter(|module| line != 0 && module.0.has_own_variables()).and_then(|(module, path, _)| {
                    let mut is_own = |file: &str| match self.own_files.get(file) {
                        Some(&is_own) => is_own,
                        None => *self.own_files.entry(file.into()).or_insert(is_own_file(file, path)),
                    };
                    if is_own(&file) { None } else { module.inlined_at(address, is_own) }
                });
            Position { address: module.map_or(address, |module| module.0.offset_of(address)), file, line, inlined_at }
        };
        addresses.iter().map(position).collect()
    }

    pub fn has_lines(&mut self, segment: &Segment) -> bool {
        self.module(segment).is_some_and(|module| module.2)
    }

    /// One for each instruction.
    pub fn positions(&mut self, segment: &Segment) -> Vec<Position> {
        self.locate(segment, &Vec::from_iter(segment.addresses()))
    }

    /// Where the segment's function starts.
    pub fn entry(&mut self, segment: &Segment) -> Position {
        self.locate(segment, &[segment.entry()]).remove(0)
    }

    /// The function that holds the segment. With no symbol its name is [`UNKNOWN`].
    pub fn identity(&mut self, segment: &Segment) -> Identity {
        if let Some(known) = self.functions.get(&segment.function) {
            return known.clone();
        }
        let name = Self::symbol(self.process, self.segments, segment).map(Name::from);
        let object = self.module(segment).map(|module| module.1.clone());
        let [name, object] = [name, object].map(|it| it.unwrap_or_else(|| self.unknown.clone()));
        let identity = Identity { object, file: self.entry(segment).file, name };
        self.functions.insert(segment.function, identity.clone());
        identity
    }

    /// Says so if the profile lacks some of the program.
    pub fn warn_if_incomplete(&self) {
        if self.segments.is_full() {
            let most = vakt_report::grouped(Segments::MOST as u64);
            self.process.warn_once(&format!("the program ran over {most} pieces of code; later ones were not counted"));
        }
    }
}
