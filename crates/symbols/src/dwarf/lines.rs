//! Source lines and inlined calls.

use std::ops::Range;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::entry::Entry;
use super::{DebugInfo, Reader, names};
use crate::{Frame, Language, Module};

/// A function returns within this many bytes of setting its result.
const LONGEST_ENDING: u64 = 16;

/// By address, the line and column of each statement whose row is followed there by one for a later line.
pub(super) type HiddenStatements = FxHashMap<u64, (u32, Option<u32>)>;

fn hidden_statements(program: gimli::IncompleteLineProgram<Reader>) -> HiddenStatements {
    let (mut rows, mut statement, mut hidden) = (program.rows(), None, HiddenStatements::default());
    while let Ok(Some((_, &row))) = rows.next_row() {
        let earlier = statement.take().filter(|it: &gimli::LineRow| it.address() == row.address());
        if row.end_sequence() {
            continue;
        }
        statement = if row.is_stmt() { Some(row) } else { earlier };
        let place =
            statement.filter(|it| it.file_index() == row.file_index() && it.line() < row.line()).and_then(|it| {
                let column = if let gimli::ColumnType::Column(it) = it.column() { Some(it.get() as u32) } else { None };
                Some((it.line()?.get() as u32, column))
            });
        match place {
            Some(place) => hidden.insert(row.address(), place),
            None => earlier.and_then(|_| hidden.remove(&row.address())),
        };
    }
    hidden
}

impl Module {
    /// This code, cut wherever the line table has a row.
    pub fn line_ranges(&self, code: Range<u64>) -> Vec<Range<u64>> {
        let ranges = self.with_debug_info(|info| {
            let rows = info.lines.find_location_range(self.offset_of(code.start), self.offset_of(code.end)).ok()?;
            Some(rows.map(|(offset, size, _)| self.relocate(offset..offset.saturating_add(size))).collect())
        });
        ranges.unwrap_or_default()
    }

    /// GCC may merge the one instruction of a `return` with the setting of the result, and so give it the line of the
    /// closing brace. The statement still has a row at that address, whose line and column this gives.
    pub(crate) fn statement_hidden_by_end(&self, address: u64) -> Option<(u32, Option<u32>)> {
        let (offset, function) = (self.offset_of(address), self.function_at(address)?);
        let last = self.offset_of(function.address + function.size.checked_sub(1)?);
        (last.checked_sub(offset)? < LONGEST_ENDING).then_some(())?;
        self.with_unit_at(offset, |info| {
            info.line(offset).filter(|&line| Some(line) == info.line(last))?;
            let unit = info.lines.find_dwarf_and_unit(offset).skip_all_loads()?;
            let program = unit.line_program.as_ref()?;
            let mut known = info.hidden_statements.borrow_mut();
            let of_unit =
                known.entry(program.header().offset().0).or_insert_with(|| hidden_statements(program.clone()));
            of_unit.get(&offset).copied()
        })
    }

    /// All the code of the compilation unit that covers `address`, in order.
    pub fn unit_ranges(&self, address: u64) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        self.with_debug_info(|info| {
            let mut listed =
                info.lines.find_dwarf_and_unit(self.offset_of(address)).skip_all_loads()?.unit_ranges().ok()?;
            while let Some(range) = listed.next().ok()? {
                // The linker gives the code that it has dropped the address 0.
                ranges.extend(
                    (0 < range.begin && range.begin < range.end).then(|| self.relocate(range.begin..range.end)),
                );
            }
            Some(())
        });
        ranges.sort_by_key(|range| range.start);
        ranges
    }
}

impl<'a> DebugInfo<'a> {
    /// The functions at `offset`, innermost first.
    pub fn frames(&self, offset: u64) -> Vec<Frame> {
        let mut frames = Vec::new();
        if let Ok(mut found) = self.finish(self.lines.find_frames(offset)) {
            while let Ok(Some(function)) = found.next() {
                let mut frame = function.location.map(frame_at).unwrap_or_default();
                if let Some(name) = function.function {
                    frame.set_name(name.name.to_string_lossy().into_owned());
                    let entry = self.entry_at(offset, function.dw_die_offset);
                    frame.declared_name = entry.as_ref().and_then(|entry| entry.name());
                    // GCC gives no linkage name to a C++ function that only its own file can see.
                    if frame.function == frame.linkage_name && Language::of(name.language) == Language::Cpp {
                        frame.function = entry.and_then(|entry| names::function(&entry)).or(frame.function);
                    }
                }
                frames.push(frame);
            }
        }
        if frames.is_empty() {
            // The line table may have survived whatever happened to the functions.
            frames.extend(self.lines.find_location(offset).ok().flatten().map(frame_at));
        }
        frames
    }

    /// The file, as the line table spells it, and the line. Cheaper than `frames`.
    pub fn line(&self, offset: u64) -> Option<(&str, u32)> {
        let location = self.lines.find_location(offset).ok()??;
        Some((location.file?, location.line.unwrap_or(0)))
    }

    pub fn inlined_at(&self, offset: u64, mut is_wanted: impl FnMut(&str) -> bool) -> Option<(String, u32)> {
        let mut frames = self.lines.find_frames(offset).skip_all_loads().ok()?;
        let mut places = std::iter::from_fn(|| frames.next().ok()?).filter_map(|frame| frame.location);
        let place =
            places.find(|place| place.line.is_some_and(|line| line != 0) && place.file.is_some_and(&mut is_wanted))?;
        Some((without_dots(place.file?.as_ref()), place.line?))
    }

    /// The line of the outermost inlined call at `offset`, if there is one.
    pub fn line_of_inlined_call(&self, offset: u64) -> Option<u32> {
        let mut frames = self.finish(self.lines.find_frames(offset)).ok()?;
        std::iter::from_fn(|| frames.next().ok()?).skip(1).last()?.location?.line
    }

    fn entry_at(&self, offset: u64, entry: Option<gimli::UnitOffset>) -> Option<Entry<'_, 'a>> {
        let unit = self.finish(self.lines.find_dwarf_and_unit(offset))?;
        self.units().entry_in(&unit, entry?)
    }
}

/// Drops `.` but not `..`, which only the file system can resolve.
pub(crate) fn without_dots(path: &Path) -> String {
    path.components().collect::<PathBuf>().to_string_lossy().into_owned()
}

fn frame_at(location: addr2line::Location) -> Frame {
    Frame {
        file: location.file.map(|file| without_dots(file.as_ref())),
        line: location.line.filter(|&line| line != 0),
        column: location.column.filter(|&column| column != 0),
        ..Frame::default()
    }
}
