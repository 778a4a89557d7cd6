//! What all HTML and XML output shares: users' text stays text, and every page has one head.

use crate::text::printable;
use std::fmt::{self, Display};
use std::io::{self, Write};

/// One line of text for an element. XML has no way to write most control characters, nor U+FFFE and U+FFFF.
pub fn escape(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// Text for an element or a quoted attribute. Line breaks stay; other control characters are spelled out.
pub struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.split('\n').map(escape)).join("\n").replace('"', "&quot;"))
    }
}

/// Begins a page that loads no other file, up to its `<body>`. `style` follows the rules that all pages share.
pub fn begin_page(title: &str, style: &str, out: &mut dyn Write) -> io::Result<()> {
    write!(out, include_str!("head.html"), title = Escaped(title), shared = include_str!("shared.css"), style = style)
}

/// Ends a page with its script.
pub fn end_page(script: &str, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "<script>\n{script}</script>\n</body>\n</html>")
}
