//! Decodes one instruction.

use vakt_ir::Instruction;

pub struct Decoded;

impl Decoded {
    pub fn is_valid(&self) -> bool {
        unimplemented!()
    }
}

pub struct Truncated;

pub struct Reader;

pub fn reader(bytes: &[u8], pc: u64) -> Reader {
    unimplemented!()
}

#[derive(Default)]
pub struct Decoder {}

impl Decoder {
    pub fn decode(&mut self, bytes: &[u8], pc: u64) -> Result<(Decoded, Instruction), Truncated> {
        unimplemented!()
    }

    pub fn next(&mut self, reader: &mut Reader, bytes: &[u8]) -> Result<(Decoded, Instruction), Truncated> {
        unimplemented!()
    }
}
