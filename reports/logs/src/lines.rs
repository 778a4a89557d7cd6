//! Divides bytes into lines of bounded length.

/// A longer line is handed on in pieces.
pub const MAX_LINE: usize = 1 << 20;

pub struct Piece<'a> {
    pub bytes: &'a [u8],
    /// Counted from 1.
    pub line: u64,
    /// The line goes on in the next piece.
    pub unfinished: bool,
}

#[derive(Default)]
pub struct Lines {
    partial: Vec<u8>,
    ended: u64,
}

impl Lines {
    /// A carriage return ends a piece too: progress meters and old consoles send nothing else.
    pub fn feed(&mut self, mut bytes: &[u8], mut read: impl FnMut(Piece<'_>)) {
        while !bytes.is_empty() {
            let window = &bytes[..bytes.len().min(MAX_LINE - self.partial.len())];
            let line = self.ended + 1;
            let Some(end) = memchr::memchr2(b'\n', b'\r', window) else {
                self.partial.extend_from_slice(window);
                bytes = &bytes[window.len()..];
                if self.partial.len() == MAX_LINE {
                    // Cutting at a space keeps characters and escapes whole.
                    let space = memchr::memrchr(b' ', &self.partial).filter(|&at| at > MAX_LINE / 2);
                    let cut = space.unwrap_or(MAX_LINE);
                    read(Piece { bytes: &self.partial[..cut], line, unfinished: true });
                    self.partial.drain(..cut);
                }
                continue;
            };
            if self.partial.is_empty() {
                read(Piece { bytes: &bytes[..end], line, unfinished: false });
            } else {
                self.partial.extend_from_slice(&bytes[..end]);
                read(Piece { bytes: &self.partial, line, unfinished: false });
                self.partial.clear();
            }
            self.ended += u64::from(bytes[end] == b'\n');
            bytes = &bytes[end + 1..];
        }
    }

    pub fn finish(self, mut read: impl FnMut(Piece<'_>)) {
        read(Piece { bytes: &self.partial, line: self.ended + 1, unfinished: false });
    }
}
