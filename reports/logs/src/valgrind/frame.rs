//! The text after the address in one of Valgrind's frames.

use crate::report::source_place;
use vakt_finding::Frame;

/// Reads `f(int) (a.c:3)`, `malloc (in /lib/libc.so)` or `???`.
pub fn frame(text: &str) -> Frame {
    let place = |(at, _): (usize, &str)| {
        let inside = text[at + 2..].split(')').next()?;
        let place = match inside.strip_prefix("in ") {
            Some(module) => Frame { module: Some(module.to_owned()), ..Frame::default() },
            None => Some(source_place(inside)).filter(|place| place.line.is_some())?,
        };
        Some((&text[..at], place))
    };
    let (function, place) = text.match_indices(" (").take(64).find_map(place).unwrap_or((text, Frame::default()));
    let function = function.trim_start_matches("UnknownInlinedFun");
    Frame { function: Some(function.to_owned()).filter(|name| !name.is_empty() && !name.starts_with("???")), ..place }
}
