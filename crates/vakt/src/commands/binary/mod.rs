//! `--binary`: adds to a log's findings what the program's own file knows.

mod placement;

use placement::Placement;
use std::path::Path;
use std::sync::Arc;
use vakt_finding::{Address, Finding, Frame};
use vakt_options::Environment;
use vakt_report::{Explainer, add_types, named_frame};
use vakt_symbols::{Debuginfod, Module, Modules, demangle};

pub struct Binary {
    /// At the addresses that its file uses.
    module: Arc<Module>,
    modules: Modules,
    functions: placement::Functions,
    saw_an_address: bool,
    matched_a_frame: bool,
    is_another_build: bool,
}

impl Binary {
    pub fn open(path: &Path) -> Result<Self, String> {
        let environment = Environment::current();
        let client = Debuginfod::new(|name| environment.variable(name));
        if let (Some(client), Ok((module, _))) = (&client, Modules::new().register_file(path, 0))
            && let Err(error) = client.fetch_for(&module)
        {
            super::warn(format!("DEBUGINFOD_URLS is set, but nothing can be fetched: {error}"));
        }
        let modules = Modules::with_debug_directories(client.map(|client| client.cache().to_owned()));
        let (module, _) = modules
            .register_file(path, 0)
            .map_err(|error| format!("cannot use --binary={}: {error}", path.display()))?;
        let functions = placement::functions(&module);
        Ok(Self { module, modules, functions, saw_an_address: false, matched_a_frame: false, is_another_build: false })
    }

    pub fn enrich(&mut self, finding: &mut Finding, explainer: &mut Explainer) {
        let Some(placement) = Placement::find(&self.module, &self.functions, finding) else {
            self.is_another_build = true;
            return;
        };
        self.saw_an_address |= finding.stack.iter().any(|frame| frame.address.is_some() || frame.function.is_some());
        for stack in finding.stacks_mut() {
            // Inlined calls share their caller's address.
            let calls = stack.chunk_by(|inner, _| inner.inlined);
            *stack = calls.flat_map(|call| symbolize(&placement, call).unwrap_or_else(|| call.to_vec())).collect();
        }
        let in_module = |frame: &Frame| frame.module.as_deref().map(Path::new) == Some(self.module.path());
        self.matched_a_frame |= finding.stacks_mut().flatten().any(|frame| in_module(frame));
        for frame in finding.stacks_mut().flatten().filter(|frame| in_module(frame) && frame.is_own()) {
            if let (Some(file), Some(offset)) = (&frame.file, frame.module_offset) {
                explainer.sources.standing(&self.module, file, Some(offset.0));
            }
        }
        add_types(finding, &self.modules, explainer, |frame| placement.offset_of(frame));
    }

    /// Why the file was of no use, if it was not.
    pub fn complaint(&self) -> Option<String> {
        let path = self.module.path().display();
        if self.is_another_build {
            Some(format!("{path} is not the build that made the log: their build ids differ"))
        } else if self.saw_an_address && !self.matched_a_frame {
            Some(format!("no call in the log matches {path}; is it the same build?"))
        } else {
            (!self.module.has_debug_info()).then(|| format!("{path} has no lines or types; compile it with -g"))
        }
    }
}

/// The frames of one call, unless the file contradicts the log.
fn symbolize(placement: &Placement<'_>, call: &[Frame]) -> Option<Vec<Frame>> {
    let (innermost, outermost) = (call.first()?, call.last()?);
    let offset = placement.offset_of(outermost)?;
    let found = placement.module.symbolize(offset).into_iter().map(|frame| Frame {
        module: Some(placement.module.path().to_string_lossy().into_owned()),

        address: outermost.address,
        module_offset: Some(Address(offset)),
        ..named_frame(frame)
    });
    let found: Vec<Frame> = found.collect();
    let same_function = outermost.function.is_none()
        || outermost.function_offset.is_some()
        || found.iter().any(|frame| frame.short_function() == outermost.short_function());
    let same_line = innermost.line.is_none() || found.iter().any(|frame| frame.line == innermost.line);
    (same_function && same_line).then_some(found)
}

/// Valgrind leaves the names of variables mangled, and a tool with no demangler those of functions.
pub fn demangle_names(finding: &mut Finding) {
    let object = finding.object.as_mut().and_then(|object| object.name.as_mut());
    object.into_iter().for_each(|name| *name = demangle(name).into_owned());
    for name in finding.stacks_mut().flatten().filter_map(|frame| frame.function.as_mut()) {
        *name = demangle(name).into_owned();
    }
}
