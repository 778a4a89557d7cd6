//! From an address to functions and source lines.

use std::path::PathBuf;
use std::sync::Arc;

use crate::demangle::{demangle, without_clone_suffix};
use crate::{Module, Modules, Symbol};

/// One function at an address. What is not known is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// Demangled.
    pub function: Option<String>,
    /// As the linker spells it, which is what suppressions match.
    pub linkage_name: Option<String>,
    /// For an inlined function, its name with no scope or parameters, by which Valgrind knows it.
    pub declared_name: Option<String>,
    /// Absolute, if the compiler recorded where it ran.
    pub file: Option<String>,
    pub line: Option<u32>,
    pub column: Option<u32>,
    pub module: Option<PathBuf>,
    /// The address in the module's own terms; outside any module, the address itself.
    pub offset: u64,
    /// The function was inlined into that of the next frame.
    pub inlined: bool,
}

/// The addresses to look up for a stack from the [`Unwinder`](crate::Unwinder).
///
/// A return address may belong to the next line or even the next function, so each is moved back into its call.
pub fn code_addresses(stack: &[u64]) -> impl Iterator<Item = u64> {
    stack.iter().enumerate().map(|(depth, address)| address.wrapping_sub(u64::from(depth > 0)))
}

impl Modules {
    /// The frames at the instruction that covers `address`, innermost first. There is always at least one.
    pub fn symbolize(&self, address: u64) -> Vec<Frame> {
        self.find(address).map_or_else(|| vec![Frame::bare(address)], |module| module.symbolize(address))
    }

    /// The function alone, from symbol tables. Cheap, because it never opens DWARF.
    pub fn symbolize_name(&self, address: u64) -> Frame {
        self.find(address).map_or_else(|| Frame::bare(address), |module| module.symbolize_name(address))
    }
}

impl Module {
    /// See [`Modules::symbolize`].
    pub fn symbolize(&self, address: u64) -> Vec<Frame> {
        let offset = self.offset_of(address);
        let mut frames = self.with_unit_at(offset, |info| Some(info.frames(offset))).unwrap_or_default();
        let mut outermost = frames.pop().unwrap_or_default();
        outermost.declared_name = None;
        if let Some((line, column)) = frames.is_empty().then(|| self.statement_hidden_by_end(address)).flatten() {
            (outermost.line, outermost.column) = (Some(line), column);
        }
        if let Some(name) = best_name(&self.function_aliases(address), outermost.linkage_name.as_deref()) {
            outermost.set_name(name);
        }
        frames.iter_mut().for_each(|frame| frame.inlined = true);
        frames.push(outermost);
        frames.into_iter().map(|frame| Frame { module: Some(self.path().to_owned()), offset, ..frame }).collect()
    }

    /// The file and line of each address: those of the innermost frame, at much less cost. Best in order of address.
    pub fn source_lines(&self, addresses: &[u64]) -> Vec<Option<(Arc<str>, u32)>> {
        let lines = self.with_debug_info(|info| {
            let mut latest = ("", Arc::<str>::from(""));
            let line_at = |&address| {
                let (file, line) = info.line(self.offset_of(address))?;
                if file != latest.0 {
                    latest = (file, crate::dwarf::without_dots(file.as_ref()).into());
                }
                Some((latest.1.clone(), line))
            };
            Some(addresses.iter().map(line_at).collect())
        });
        lines.unwrap_or_else(|| vec![None; addresses.len()])
    }

    /// For each address in inlined code, the line of the function that holds it all at which that code is called.
    pub fn lines_of_inlined_calls(&self, addresses: &[u64]) -> Vec<Option<u32>> {
        let lines = self.with_debug_info(|info| {
            Some(addresses.iter().map(|&address| info.line_of_inlined_call(self.offset_of(address))).collect())
        });
        lines.unwrap_or_else(|| vec![None; addresses.len()])
    }

    /// The innermost line in a wanted file at which the code at `address` lies or was inlined. It names no function,
    /// and so costs much less than [`symbolize`](Self::symbolize).
    pub fn inlined_at(&self, address: u64, is_wanted: impl FnMut(&str) -> bool) -> Option<(Arc<str>, u32)> {
        let (file, line) = self.with_debug_info(|info| info.inlined_at(self.offset_of(address), is_wanted))?;
        Some((file.into(), line))
    }

    /// See [`Modules::symbolize_name`].
    pub fn symbolize_name(&self, address: u64) -> Frame {
        let mut frame = Frame { module: Some(self.path().to_owned()), ..Frame::bare(self.offset_of(address)) };
        if let Some(name) = best_name(&self.function_aliases(address), None) {
            frame.set_name(name);
        }
        frame
    }
}

impl Frame {
    fn bare(offset: u64) -> Self {
        Self { offset, ..Self::default() }
    }

    pub(crate) fn set_name(&mut self, linkage_name: String) {
        self.function = Some(demangle(without_clone_suffix(&linkage_name)).into_owned());
        self.linkage_name = Some(linkage_name);
    }
}

/// DWARF knows which of several merged functions the lines belong to, but has a library's internal names.
fn best_name(aliases: &[Symbol], in_dwarf: Option<&str>) -> Option<String> {
    let is_internal = |name: &str| name.starts_with('_') && !name.starts_with("_Z") && !name.starts_with("_R");
    let in_dwarf = in_dwarf.filter(|name| !is_internal(name));
    let confirmed = in_dwarf.and_then(|name| aliases.iter().find(|alias| alias.name() == name.as_bytes()));
    let name = confirmed.or(aliases.first())?.name();
    (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned())
}
