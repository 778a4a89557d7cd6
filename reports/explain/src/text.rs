//! Text that is safe and tidy on a terminal.

use std::borrow::Cow;
use std::fmt::Write;
use unicode_width::UnicodeWidthStr;
use vakt_options::Environment;

/// A report this wide survives being pasted.
pub const WIDTH: usize = 100;

/// Whether output that goes to a terminal should be coloured.
pub fn terminal_has_colour(environment: &Environment) -> bool {
    let variable = |name| environment.variable(name).filter(|value| !value.is_empty());
    variable("NO_COLOR").is_none() && variable("TERM").is_some_and(|name| name != "dumb")
}

/// Spells out the characters that would move the cursor, start an escape sequence or reorder a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        match c {
            _ if !acts(c) => safe.push(c),
            '\n' | '\r' | '\t' => safe.extend(c.escape_default()),
            '\0'..='\x7f' => _ = write!(safe, "\\x{:02x}", c as u32),
            _ => safe.extend(c.escape_unicode()),
        }
    }
    safe.into()
}

pub fn width(text: &str) -> usize {
    text.width()
}

/// Breaks text at spaces into lines of at most `room` columns. A longer word stays whole, as does short code in backticks.
pub fn wrap(text: &str, room: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    let mut rest = Some(text);
    while let Some(text) = rest {
        let code = text.strip_prefix('`').and_then(|code| code.find('`')).filter(|&length| length < room / 2);
        let start = code.unwrap_or(0);
        let end = text.bytes().skip(start).position(|byte| byte == b' ').map(|length| start + length);
        let word = &text[..end.unwrap_or(text.len())];
        rest = end.map(|end| &text[end + 1..]);
        match lines.last_mut() {
            Some(line) if width(line) + 1 + width(word) <= room => {
                line.push(' ');
                line.push_str(word);
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}

/// The start of `text`, with `...` in place of what does not fit.
pub fn clip(text: &str, room: usize) -> String {
    if width(text) <= room {
        return text.to_owned();
    }
    let mut used = 3;
    let fits = |c: &char| {
        used += width(c.encode_utf8(&mut [0; 4]));
        used <= room
    };
    text.chars().take_while(fits).chain("...".chars()).collect()
}

/// `1,234,567`
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::new();
    for (at, digit) in digits.char_indices() {
        if at > 0 && (digits.len() - at).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// `1 byte`, `2,048 bytes`
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// `an Account`, `an 88-byte block`, `a uint8_t`
pub fn a(noun: &str) -> String {
    let lower = noun.to_ascii_lowercase();
    let leading_digits = lower.split(|c: char| !c.is_ascii_digit()).next().unwrap_or("");
    let vowel = lower.starts_with(['a', 'e', 'i', 'o', '8'])
        || matches!(leading_digits, "11" | "18")
        || (lower.starts_with('u')
            && !["uint", "uni", "us", "ut", "u8", "u1", "u3", "u6"].iter().any(|s| lower.starts_with(s)));
    format!("{} {noun}", if vowel { "an" } else { "a" })
}
