//! Source lines and inlined calls.

use super::DebugInfo;
use crate::Frame;

impl DebugInfo<'_> {
    /// The functions at `offset`, innermost first.
    pub fn frames(&self, offset: u64) -> Vec<Frame> {
        let mut frames = Vec::new();
        if let Ok(mut found) = self.lines.find_frames(offset).skip_all_loads() {
            while let Ok(Some(function)) = found.next() {
                let mut frame = function.location.map(frame_at).unwrap_or_default();
                if let Some(name) = function.function {
                    frame.set_name(name.name.to_string_lossy().into_owned());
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
}

fn frame_at(location: addr2line::Location) -> Frame {
    Frame {
        file: location.file.map(str::to_owned),
        line: location.line.filter(|&line| line != 0),
        column: location.column.filter(|&column| column != 0),
        ..Frame::default()
    }
}
