//! Reads a file of the user's as text, however an editor or a shell saved it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Like [`read_text`], but a file that is too large is refused unread.
pub fn read_file(path: &Path, limit: u64) -> io::Result<String> {
    let file = File::open(path)?;
    if file.metadata()?.len() > limit { Err(too_large(limit)) } else { read_text(file, limit) }
}

fn too_large(limit: u64) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, format!("it is larger than {} MiB", limit >> 20))
}

/// Takes UTF-8, or UTF-16 with its byte-order mark, which PowerShell's `>` writes. The mark is dropped, and bytes that
/// are no text become U+FFFD. More than `limit` bytes give [`io::ErrorKind::FileTooLarge`].
pub fn read_text(input: impl Read, limit: u64) -> io::Result<String> {
    // Most files then take one read.
    let mut bytes = Vec::with_capacity(64 << 10);
    if input.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(too_large(limit));
    }
    let wide = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&Vec::from_iter(units.as_chunks().0.iter().copied().map(unit)))
    };
    Ok(match &bytes[..] {
        [0xff, 0xfe, units @ ..] => wide(units, u16::from_le_bytes),
        [0xfe, 0xff, units @ ..] => wide(units, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, text @ ..] | text => String::from_utf8_lossy(text).into_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_marked_encoding_gives_the_same_text() {
        let marked = "\u{feff}gr\u{f6}\u{df}e \u{1f41b}";
        let wide = |unit: fn(u16) -> [u8; 2]| Vec::from_iter(marked.encode_utf16().flat_map(unit));
        for bytes in [marked.into(), marked[3..].into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
            assert_eq!(read_text(&bytes[..], 100).unwrap(), marked[3..]);
        }
    }

    #[test]
    fn an_endless_input_is_refused() {
        assert_eq!(read_text(io::repeat(b'x'), 1 << 20).unwrap_err().to_string(), "it is larger than 1 MiB");
    }
}
