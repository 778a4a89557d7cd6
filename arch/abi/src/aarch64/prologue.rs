//! What the first instructions of an unoptimised function do to the stack.

/// Depths are in bytes below where the stack pointer was at the call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Prologue {
    /// In instructions.
    pub length: usize,
    /// The depth of the stack pointer, unless it is then aligned further.
    pub stack: Option<u64>,
    /// The depth of the frame pointer. A leaf sets none.
    pub frame: Option<u64>,
    /// How much at the top of the frame is saved registers. GCC mostly keeps them at the bottom.
    pub saved_on_top: u64,
}

/// `sub sp, sp, 65536; str xzr, [sp, 1024]; cmp sp, x12; b.ne`, with which GCC goes down a large frame as far as x12.
const PROBING_LOOP: [u32; 4] = [0xd140_43ff, 0xf902_03ff, 0xeb2c_63ff, 0x54ff_ffa1];

impl Prologue {
    /// `None` if the stack is aligned, or lowered in an unknown way, before any frame pointer is set.
    pub fn of(code: &[u8]) -> Option<Self> {
        let (mut this, mut depth, mut constant) = (Self::default(), 0u64, 0u64);
        let (mut saved, mut deepest_saved) = (0u64, 0u64);
        let words = || super::instructions::words(code);
        for (index, word) in words().enumerate() {
            if index < this.length {
                continue;
            }
            let field = |low: u32, width: u32| u64::from(word >> low & ((1 << width) - 1));
            let signed = |low: u32, width: u32| i64::from((word << (32 - low - width)) as i32 >> (32 - width));
            let immediate = field(10, 12) << (12 * field(22, 1));
            // A store of one or two preserved registers, with its offset, and whether that moves the stack pointer.
            let preserved = if field(26, 1) == 1 { 8..16 } else { 19..31 };
            let store = match word & 0xffc0_03e0 {
                _ if !preserved.contains(&field(0, 5)) => None,
                0xa900_03e0 | 0xa980_03e0 | 0x6d00_03e0 | 0x6d80_03e0 => {
                    Some((16, 8 * signed(15, 7), field(23, 1) == 1))
                }
                0xf900_03e0 | 0xfd00_03e0 => Some((8, 8 * field(10, 12) as i64, false)),
                0xf800_03e0 | 0xfc00_03e0 if field(10, 2) == 3 => Some((8, signed(12, 9), true)),
                _ => None,
            };
            if let Some((size, offset, moves)) = store {
                let place = depth.checked_add_signed(-offset)?;
                (saved, deepest_saved) = (saved + size, deepest_saved.max(place));
                depth = if moves { place } else { depth };
            } else if word & 0xff80_03ff == 0xd100_03ff {
                // `sub sp, sp, SIZE`
                depth += immediate;
            } else if word & 0xffe0_ffff == 0xcb20_63ff {
                // `sub sp, sp, x12`
                depth += constant;
            } else if word & 0xff80_03ff == 0x9100_03fd {
                // `add x29, sp, OFFSET`
                this.frame = Some(depth.checked_sub(immediate)?);
            } else if word & 0xdf80_001e == 0xd280_000c {
                // `movz` or `movk`, into x12 or x13.
                constant = (field(29, 1) * constant) | field(5, 16) << (16 * field(21, 2));
                continue;
            } else if words().skip(index + 1).take(PROBING_LOOP.len()).eq(PROBING_LOOP) {
                // `sub x12, sp, x12`, or `sub x12, sp, SIZE`
                depth += if word == 0xcb2c_63ec { constant } else { immediate };
                this.length = index + 1 + PROBING_LOOP.len();
                continue;
            } else if word & 0xff80_03e0 == 0xd100_03e0 {
                // `sub x9, sp, SIZE`, which leads to an `and` or to a loop.
                return this.frame.map(|_| this.ending(saved, deepest_saved));
            } else if word & 0xffff_f01f == 0xd503_201f
                || word & 0xffc0_03ff == 0xf900_03ff && field(10, 12) == 128 && depth >= 1 << 16
            {
                // A hint, or GCC's probe of a large frame.
                continue;
            } else {
                break;
            }
            this.length = index + 1;
        }
        Some(Self { stack: Some(depth), ..this.ending(saved, deepest_saved) })
    }

    fn ending(self, saved: u64, deepest_saved: u64) -> Self {
        Self { saved_on_top: if deepest_saved <= saved.next_multiple_of(16) { deepest_saved } else { 0 }, ..self }
    }
}
