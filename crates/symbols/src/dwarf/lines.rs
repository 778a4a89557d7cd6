//! Source lines and inlined calls.

use std::path::{Path, PathBuf};

use super::{DebugInfo, names};
use crate::{Frame, Language};

impl DebugInfo<'_> {
    /// The functions at `offset`, innermost first.
    pub fn frames(&self, offset: u64) -> Vec<Frame> {
        let mut frames = Vec::new();
        if let Ok(mut found) = self.finish(self.lines.find_frames(offset)) {
            while let Ok(Some(function)) = found.next() {
                let mut frame = function.location.map(frame_at).unwrap_or_default();
                if let Some(name) = function.function {
                    frame.set_name(name.name.to_string_lossy().into_owned());
                    // GCC gives no linkage name to a C++ function that only its own file can see.
                    if frame.function == frame.linkage_name && Language::of(name.language) == Language::Cpp {
                        frame.function = self.qualified_name(offset, function.dw_die_offset).or(frame.function);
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

    fn qualified_name(&self, offset: u64, entry: Option<gimli::UnitOffset>) -> Option<String> {
        let unit = self.finish(self.lines.find_dwarf_and_unit(offset))?;
        names::function(&self.units().entry_in(&unit, entry?)?)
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
