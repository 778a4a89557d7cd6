//! Keeps users' text as text in HTML and XML.

use std::fmt::{self, Display, Write};
use vakt_report::printable;

/// Text for an element or a quoted attribute. Line breaks stay; other control characters are spelled out.
pub struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, line) in self.0.split('\n').enumerate() {
            if number > 0 {
                f.write_char('\n')?;
            }
            for character in printable(line).chars() {
                match character {
                    '<' => f.write_str("&lt;"),
                    '>' => f.write_str("&gt;"),
                    '&' => f.write_str("&amp;"),
                    '"' => f.write_str("&quot;"),
                    // XML has no way to write these.
                    '\u{fffe}' | '\u{ffff}' => character.escape_unicode().fmt(f),
                    _ => f.write_char(character),
                }?;
            }
        }
        Ok(())
    }
}
