//! Lines of text for the kernel's console. `core::fmt` would double the size of the heap-only library.

use core::ffi::c_char;

use super::host::Host;

/// Where a name from the kernel is cut off, in case it has no terminator.
const LONGEST_NAME: usize = 128;

/// Gathers a line, so that a console which stamps each call stamps whole lines.
pub struct Console {
    host: Host,
    line: [u8; 120],
    used: usize,
}

impl Console {
    pub fn new(host: Host) -> Self {
        Self { host, line: [0; _], used: 0 }
    }

    #[inline(never)]
    fn put(&mut self, byte: u8) {
        if let Some(next) = self.line.get_mut(self.used) {
            *next = byte;
            self.used += 1;
        }
        if byte == b'\n' || self.used == self.line.len() {
            self.host.print(self.line.get(..self.used).unwrap_or_default());
            self.used = 0;
        }
    }

    pub fn end_line(&mut self) -> &mut Self {
        self.text("\n")
    }

    #[inline(never)]
    pub fn text(&mut self, text: &str) -> &mut Self {
        text.bytes().for_each(|byte| self.put(byte));
        self
    }

    /// Text that is not ours, and so must not break the line or drive the terminal.
    #[inline(never)]
    pub fn bytes(&mut self, text: &[u8]) -> &mut Self {
        text.iter().for_each(|&byte| self.put(if byte.is_ascii_control() { b'?' } else { byte }));
        self
    }

    /// # Safety
    /// `name` is null, or readable up to its terminator.
    #[inline(never)]
    pub unsafe fn name(&mut self, name: *const c_char) -> &mut Self {
        if name.is_null() {
            return self.text("unknown");
        }
        // SAFETY: the caller's promise; we stop at the terminator.
        for byte in (0..LONGEST_NAME).map(|i| unsafe { *name.cast::<u8>().add(i) }).take_while(|&byte| byte != 0) {
            self.bytes(&[byte]);
        }
        self
    }

    pub fn decimal(&mut self, value: usize) -> &mut Self {
        self.number(value, 10, 1)
    }

    /// At least `digits` digits.
    pub fn hex(&mut self, value: usize, digits: usize) -> &mut Self {
        self.number(value, 16, digits)
    }

    #[inline(never)]
    fn number(&mut self, mut value: usize, base: usize, least_digits: usize) -> &mut Self {
        let mut digits = [b'0'; 20];
        let mut count = 0;
        for digit in digits.iter_mut().rev() {
            if value == 0 && count >= least_digits {
                break;
            }
            *digit = b"0123456789abcdef"[value % base % 16];
            (value, count) = (value / base, count + 1);
        }
        self.bytes(&digits[digits.len() - count..])
    }

    pub fn address(&mut self, address: usize) -> &mut Self {
        self.hex(address, 2 * size_of::<usize>())
    }

    pub fn frames(&mut self, frames: &[usize]) -> &mut Self {
        for &frame in frames {
            self.text(" ").code_address(frame).end_line();
        }
        self
    }

    /// On 32-bit ARM, the lowest bit only says that the code is Thumb.
    pub fn code_address(&mut self, address: usize) -> &mut Self {
        self.text("0x").address(address & !usize::from(cfg!(target_arch = "arm")))
    }
}
