//! A file of the kernel's whose reads the engine answers with a text of its own.

/// The file, as one descriptor reads it.
pub struct ServedFile {
    pub fd: i32,
    pub position: u64,
    text: Vec<u8>,
}

impl ServedFile {
    pub fn new(fd: i32) -> Self {
        Self { fd, position: 0, text: Vec::new() }
    }

    /// A read from the start gets a fresh text.
    pub fn bytes(&mut self, offset: u64, most: u64, make_text: impl FnOnce() -> Option<Vec<u8>>) -> Option<&[u8]> {
        if offset == 0 || self.text.is_empty() {
            self.text = make_text()?;
        }
        let rest = self.text.get(offset as usize..).unwrap_or_default();
        Some(&rest[..rest.len().min(most as usize)])
    }
}
