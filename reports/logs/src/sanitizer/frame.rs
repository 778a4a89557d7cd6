//! The sanitizers' stack frames: `#0 0x4011a8 in f(int) /src/a.c:3:12`, and ThreadSanitizer's `#0 f a.c:3 (a.out+0x11)`.

use crate::pattern::hexadecimal;
use crate::report::{Report, source_place};
use crate::rule::{Rule, add, resume};
use crate::token::Token;
use vakt_finding::{Address, Frame};

pub const RULES: &[Rule] = &[
    resume(r"#(\d+) {x}(?: in )?", |report, token| {
        let frame = Frame { address: token.address(2), ..report.read_frame.unwrap_or(parse)(token.tail()) };
        report.push_numbered_frame(token.number(1), frame);
    })
    .fitting(fit),
    add(r"#(\d+) ([A-Za-z_<(])", |report, token| {
        let frame = report.read_frame.unwrap_or(parse)(token.from(2).trim_start_matches("in "));
        // Programs number things too.
        let is_deep_and_next = token.number(1) == Some(report.next_frame) && report.next_frame >= 10;
        if frame.file.is_some() || frame.module.is_some() || (is_deep_and_next && report.read_frame.is_some()) {
            report.push_numbered_frame(token.number(1), frame);
        }
    })
    .fitting(fit),
    // A report as a handout abridges it.
    add(r"(?:#(\d+) )?(?:0x)?(?:\.\.\.|\xE2\x80\xA6) in ", |report, token| {
        if !token.tail().starts_with("thread T") {
            report.push_numbered_frame(token.number(1), parse(token.tail()));
        }
    }),
];

/// A frame suits the stack that awaits its number, and the process whose code is near its address.
fn fit(report: &Report, token: &Token<'_>) -> u8 {
    let near = |known: Option<Address>| known.zip(token.address(2)).is_some_and(|(a, b)| a.0.abs_diff(b.0) < 1 << 26);
    let is_near = near(report.pc) || report.finding.stack.iter().any(|frame| near(frame.address));
    2 * u8::from(token.number(1) == Some(report.next_frame)) + u8::from(is_near)
}

/// Reads a function and its place. Both may hold spaces, and on one line anything may follow them.
pub fn parse(text: &str) -> Frame {
    let mut words = text.match_indices(' ').map(|(at, _)| at + 1);
    let starts_here = |&at: &usize| begins_place(&text[at..]) && !text[..at].ends_with(" at ");
    let place_start = if begins_place(text) { 0 } else { words.find(starts_here).unwrap_or(text.len()) };
    let (function, rest) = text.split_at(place_start);
    let (module_start, module) = module(rest).unwrap_or((rest.len(), Frame::default()));
    let place = source(rest[..module_start].trim());
    // macOS and Windows add the offset in the function.
    let function = function.trim().split("+0x").next().unwrap_or_default();
    let build_id = rest.split_once("(BuildId: ").and_then(|(_, id)| id.split_once(')'));
    Frame {
        function: Some(function.to_owned()).filter(|name| !["", "??"].contains(&name.as_str())),
        module: module.module,
        module_offset: module.module_offset,
        build_id: build_id.map(|(id, _)| id.to_owned()),
        ..place
    }
}

fn begins_place(text: &str) -> bool {
    let word = text.split(' ').next().unwrap_or_default();
    let is_drive = matches!(word.as_bytes(), [letter, b':', b'\\' | b'/', ..] if letter.is_ascii_alphabetic());
    is_drive
        || ["/", "./", "../", "(/", "\\\\", "<null>", "(<unknown", "??:", "\u{2026}"]
            .iter()
            .any(|s| word.starts_with(s))
        || word == "..."
        || (word.starts_with('(') && (word.contains("+0x") || word.contains(":\\")))
        || (word.contains(['.', '/']) && !word.contains(['(', '<', '>']) && with_line(word).is_some())
        || [".c", ".cc", ".cpp", ".cxx", ".h", ".o", ".S"].iter().any(|extension| word.ends_with(extension))
}

/// The start of `text` up to the end of its first `:line` or `:line:column`.
fn with_line(text: &str) -> Option<&str> {
    let digits = |from: usize| text[from..].bytes().take_while(u8::is_ascii_digit).count();
    let colon = text.match_indices(':').map(|(at, _)| at).find(|&at| digits(at + 1) > 0)?;
    let end = colon + 1 + digits(colon + 1);
    let column = if text[end..].starts_with(':') { digits(end + 1) } else { 0 };
    Some(&text[..if column > 0 { end + 1 + column } else { end }])
}

fn source(text: &str) -> Frame {
    let place = with_line(text).or(text.split(' ').next()).unwrap_or_default();
    if place == "..." || place.starts_with(['(', '\u{2026}']) { Frame::default() } else { source_place(place) }
}

/// Finds `(module+0x1234)`, and where it starts.
fn module(text: &str) -> Option<(usize, Frame)> {
    let (before, after) = text.split_once("+0x")?;
    let start = if before.starts_with('(') { 0 } else { before.rfind(" (")? + 1 };
    let path = &before[start + 1..];
    // macOS names the processor.
    let path = path
        .rsplit_once(':')
        .filter(|(_, end)| end.starts_with("arm") || end.starts_with("x86"))
        .map_or(path, |(path, _)| path);
    let module_offset = hexadecimal(after.split_once(')')?.0).map(Address);
    Some((start, Frame { module: Some(path.to_owned()), module_offset, ..Frame::default() }))
}

/// Reads `heap-use-after-free /src/a.c:5 in f`.
pub fn from_summary(text: &str) -> Option<Frame> {
    let start = text.match_indices(' ').map(|(at, _)| at + 1).find(|&at| begins_place(&text[at..]))?;
    let (place, function) = text[start..].split_once(" in ").unwrap_or((&text[start..], ""));
    let function = Some(function.trim().to_owned()).filter(|name| !name.is_empty());
    Some(Frame { function, ..parse(place) }).filter(|frame| *frame != Frame::default())
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn functions_part_from_their_places() {
        for (text, function, file, line, module) in [
            ("f(int, char) const /a b/c.cpp:3:12", "f(int, char) const", "/a b/c.cpp", 3, ""),
            (r"paint C:\My Project\p.c:4", "paint", r"C:\My Project\p.c", 4, ""),
            ("late /src/c.c:11 (c+0x1229) (BuildId: ab)", "late", "/src/c.c", 11, "c"),
            ("lock <null> (bank+0x63b9e)", "lock", "", 0, "bank"),
            ("start+0x748 (dyld:arm64e+0xcef0)", "start", "", 0, "dyld"),
            ("(/opt/my app/a.out+0xddf14)", "", "", 0, "/opt/my app/a.out"),
            ("g<(lambda at /s/a.cc:1:2)>() a.cc:7 Thanks: 3", "g<(lambda at /s/a.cc:1:2)>()", "a.cc", 7, ""),
            ("operator/(A, A) src/a.cc:7\"}", "operator/(A, A)", "src/a.cc", 7, ""),
            ("log(char const*, ...) a.cc:2", "log(char const*, ...)", "a.cc", 2, ""),
            ("main ...", "main", "", 0, ""),
        ] {
            let frame = parse(text);
            let text_of = |field: Option<String>| field.unwrap_or_default();
            let read = (text_of(frame.function), text_of(frame.file), frame.line.unwrap_or(0), text_of(frame.module));
            assert_eq!(read, (function.into(), file.into(), line, module.into()), "{text}");
        }
    }
}
