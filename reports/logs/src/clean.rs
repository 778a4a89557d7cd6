//! Undoes what terminals, web pages, editors and log collectors do to a line.

use std::borrow::Cow;

/// How the escape character looks in a log that kept it, or that made it visible.
const ESCAPES: &[&str] = &["\x1b", "^[", "\u{241b}", "\u{fffd}", "\\x1b", "\\x1B", "\\033", "\\e", "#033", "ESC"];

const ENTITIES: &[(&str, char)] =
    &[("lt", '<'), ("gt", '>'), ("amp", '&'), ("quot", '"'), ("apos", '\''), ("nbsp", ' ')];

/// Whether so much of a line is undecodable that it is no text in any encoding.
pub fn is_junk(line: &str) -> bool {
    !line.is_ascii() && line.matches(char::REPLACEMENT_CHARACTER).count() > 8.max(line.len() / 16)
}

/// Whether [`clean`] has nothing to look into.
pub fn is_plain(line: &[u8]) -> bool {
    !has_any(line, |byte| !(b' '..=b'~').contains(&byte) | (byte == b'\\') | (byte == b'&') | (byte == b'['))
}

/// Tests whole blocks, the last of which may overlap the one before, so that it is vectorized to the end.
#[inline(always)]
fn has_any(bytes: &[u8], test: impl Fn(u8) -> bool) -> bool {
    let in_block = |block: &[u8; 16]| block.iter().fold(false, |any, &byte| any | test(byte));
    match bytes.last_chunk() {
        Some(last) => bytes.as_chunks().0.iter().any(in_block) || in_block(last),
        None => bytes.iter().any(|&byte| test(byte)),
    }
}

/// The line as its tool wrote it, but for prefixes. A line that held an escaped log comes back as several.
pub fn clean(line: &str) -> Cow<'_, str> {
    let mut line = Cow::Borrowed(line);
    if line.contains('\0') {
        line = line.replace('\0', "").into();
    }
    if line.contains('\\') && is_string_literal(&line) {
        line = unescape(&line).into();
    }
    // Markup's own entities are decoded once its elements are known.
    if line.contains('&') && !line.contains("</") {
        line = decode_entities(&line).into();
    }
    if let Some(plain) = without_colours(&line) {
        line = plain.into();
    }
    if has_any(line.as_bytes(), |byte| !(b' '..=b'~').contains(&byte)) {
        line = line.chars().filter_map(plain_character).collect::<String>().into();
    }
    line
}

/// A line may be the last field of a JSON record.
pub fn without_record_end(text: &str) -> &str {
    text.strip_suffix("\"}").unwrap_or(text)
}

/// Tells a JSON or Python string from a Windows path such as `C:\new`.
fn is_string_literal(line: &str) -> bool {
    // GDB shows the format string of every abort in glibc, as a frame's last argument.
    let line = line.replace("\\n\")", "");
    let unpaired = line.replace("\\\\", "");
    let escapes = || unpaired.match_indices('\\').map(|(at, _)| &unpaired.as_bytes()[at + 1..]);
    let is_sure = |escape: &[u8]| {
        matches!(escape, [b'n', b'"' | b'\'' | b' ' | b'=', ..] | [b'n', b'\\', b'n', ..] | [b'u', b'0', b'0', ..])
    };
    let all_valid = escapes().all(|escape| matches!(escape, [b'n' | b'"', ..]));
    let has_drive = unpaired.match_indices(":\\").any(|(at, _)| {
        unpaired.as_bytes()[..at].iter().rev().take_while(|byte| byte.is_ascii_alphabetic()).count() == 1
    });
    let is_quoted = line.starts_with("{\"") || unpaired.contains("\\\"");
    escapes().any(is_sure) || (all_valid && (is_quoted || !has_drive && escapes().count() > 2))
}

fn unescape(line: &str) -> String {
    let mut plain = String::with_capacity(line.len());
    let mut rest = line;
    while let Some((before, after)) = rest.split_once('\\') {
        plain.push_str(before);
        let code = |digits: usize| after.get(1..=digits).and_then(|hex| character(hex, 16)).map(|c| (c, digits + 1));
        let (decoded, length) = match after.bytes().next() {
            Some(b'n' | b'r') => Some(('\n', 1)),
            Some(b't') => Some((' ', 1)),
            Some(b'u') => code(4),
            Some(b'x') => code(2),
            Some(same @ (b'"' | b'\'' | b'\\' | b'/')) => Some((char::from(same), 1)),
            _ => None,
        }
        .unwrap_or(('\\', 0));
        plain.push(decoded);
        rest = &after[length..];
    }
    plain + rest
}

pub fn decode_entities(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('&') {
        plain.push_str(before);
        let name = after.bytes().take(10).position(|byte| byte == b';').map(|end| &after[..end]);
        let (decoded, length) = name.and_then(|name| Some((entity(name)?, name.len() + 1))).unwrap_or(('&', 0));
        plain.push(decoded);
        rest = &after[length..];
    }
    plain + rest
}

fn entity(name: &str) -> Option<char> {
    match name.strip_prefix('#') {
        Some(number) => number.strip_prefix('x').map_or_else(|| character(number, 10), |hex| character(hex, 16)),
        None => ENTITIES.iter().find(|(known, _)| *known == name).map(|&(_, character)| character),
    }
}

fn character(digits: &str, radix: u32) -> Option<char> {
    u32::from_str_radix(digits, radix).ok().and_then(char::from_u32)
}

/// Removes `ESC [ 1;31 m` and its kin, also where the escape character was spelled out or lost.
fn without_colours(line: &str) -> Option<String> {
    let mut plain = String::new();
    let mut copied = 0;
    for open in memchr::memchr_iter(b'[', line.as_bytes()) {
        let after = &line.as_bytes()[open + 1..];
        let parameters = after.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b';' | b'?')).count();
        let Some(last) = after.get(parameters).filter(|last| last.is_ascii_alphabetic()) else { continue };
        let before = &line[copied..open];
        let lost_escape = (*last == b'm' && parameters > 0).then_some(before);
        if let Some(before) = ESCAPES.iter().find_map(|escape| before.strip_suffix(escape)).or(lost_escape) {
            plain.push_str(before);
            copied = open + parameters + 2;
        }
    }
    (copied > 0).then(|| plain + &line[copied..])
}

fn plain_character(character: char) -> Option<char> {
    match character {
        '\n' => Some('\n'),
        '\u{2018}' | '\u{2019}' => Some('\''),
        '\u{201c}' | '\u{201d}' => Some('"'),
        '\u{200b}' | '\u{feff}' => None,
        _ if character.is_whitespace() => Some(' '),
        _ if character.is_control() => None,
        _ => Some(character),
    }
}

#[cfg(test)]
mod tests {
    use super::clean;

    #[test]
    fn damage_is_undone() {
        for (damaged, plain) in [
            ("\x1b[1m\x1b[31mERROR\x1b[0m\x1b[K", "ERROR"),
            ("^[[1;31mERROR^[[m", "ERROR"),
            ("[1m[31mERROR[0m", "ERROR"),
            ("\\x1b[31mERROR", "ERROR"),
            ("E\0R\0R\0", "ERR"),
            ("free\u{2019}d\u{a0}here", "free'd here"),
            ("vector&lt;int&gt;&amp; &#39;y&#x27;", "vector<int>& 'y'"),
            (r#"{"log":"f\u003cint\u003e\n"}"#, "{\"log\":\"f<int>\n\"}"),
        ] {
            assert_eq!(clean(damaged), plain);
        }
    }

    #[test]
    fn what_only_looks_like_damage_stays() {
        for line in [r"C:\new\test\x64\users.c:4", "f(int&, char (&)[4]); [32, 56) 'm'", "<fn>a&lt;b&gt;</fn>"] {
            assert_eq!(clean(line), line);
        }
    }
}
