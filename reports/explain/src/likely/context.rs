//! The source above a faulty line, which often shows the cause.

use crate::expression::Line;
use crate::subject::Subject;
use vakt_finding::Frame;
use vakt_source::Sources;

/// How far above a line a pointer's last value is looked for.
const LINES_READ: u32 = 30;
/// How far above an access its loop or its lambda's captures are looked for.
const LINES_NEAR: usize = 8;

/// Numbered lines that end with a frame's own, nearest first.
pub(super) type Lines = [(u32, String)];

pub(crate) struct Context {
    pub(super) own: Vec<(u32, String)>,
    /// Those of the call that led to the faulty function.
    pub(super) caller: Vec<(u32, String)>,
}

impl Context {
    pub fn read(s: &Subject, sources: &mut Sources) -> Self {
        let mut above = |frame: Option<&Frame>| {
            let mut lines = frame.map(|frame| sources.lines_up_to(frame, LINES_READ)).unwrap_or_default();
            // The function before ends at the margin.
            let end = lines.iter().skip(1).position(|(_, text)| text.starts_with('}'));
            lines.truncate(end.map_or(usize::MAX, |end| end + 1));
            lines
        };
        Self { own: above(s.site.frame), caller: above(s.site.callers.first()) }
    }

    pub(super) fn near(&self) -> &Lines {
        &self.own[..self.own.len().min(LINES_NEAR)]
    }

    /// Whether the nearest list of captures has this word in it: `&`, `this`, `=`.
    pub(super) fn captures(&self, word: &str) -> bool {
        let captures = |(_, text): &(u32, String)| {
            let words = Line::new(text, None).words();
            let opens = |&at: &usize| {
                words[at] == "[" && (at == 0 || matches!(words[at - 1], "(" | "," | "=" | "return" | "{"))
            };
            let open = (0..words.len()).rfind(opens)?;
            Some(words[open..].iter().take_while(|it| **it != "]").any(|it| *it == word))
        };
        self.near().iter().find_map(captures).unwrap_or(false)
    }
}
