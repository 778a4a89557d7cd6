//! A tool whose shadow memory holds the undefined bits as they are.

use vakt_definedness::Inline;
use vakt_ir::{Code, HelperId, Place, Pointer, Value};

pub const DECIDE: HelperId = HelperId(0);
pub const EVALUATE: HelperId = HelperId(1);

pub struct PlainShadow;

impl Inline for PlainShadow {
    fn load(&mut self, code: &mut Code, access: u8, offset: u16, size: u8) -> Value {
        code.load(Place::Shadow(Pointer::Access(access), offset.into()), size).into()
    }

    fn store(&mut self, code: &mut Code, access: u8, offset: u16, size: u8, shadow: Value) {
        code.store(Place::Shadow(Pointer::Access(access), offset.into()), size, shadow);
    }

    fn decide(&mut self, code: &mut Code, shadow: Value) {
        code.call(DECIDE, [shadow, Value::ZERO, Value::ZERO]);
    }

    fn evaluate(&mut self, code: &mut Code) {
        code.call(EVALUATE, [Value::ZERO; 3]);
    }
}
