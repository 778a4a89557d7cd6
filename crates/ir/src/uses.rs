//! The temporaries that an operation names, from which a back end knows how long each one lives.

use crate::{Op, Place, Pointer, Temp, Test, Value};

impl Pointer {
    #[inline]
    fn input(self) -> Value {
        if let Self::Value(value) = self { value } else { Value::ZERO }
    }
}

impl Place {
    /// The value that its address is made from, or a constant if there is none.
    #[inline]
    pub fn input(self) -> Value {
        match self {
            Self::Memory(pointer, _) | Self::Shadow(pointer, _) => pointer.input(),
            Self::Entry { index, .. } => index.into(),
            Self::Slot(_) | Self::Table(_) => Value::ZERO,
        }
    }
}

impl Op {
    /// Visits every temporary that it defines or uses.
    #[inline]
    pub fn for_each_temp(&self, mut visit: impl FnMut(Temp)) {
        let mut all = |values: &[Value]| {
            values.iter().for_each(|value| {
                if let Value::Temp(temp) = *value {
                    visit(temp)
                }
            });
        };
        match *self {
            Self::If(Test::Declines(_)) => {}
            Self::Begin(_)
            | Self::Execute
            | Self::Yield
            | Self::End
            | Self::Break
            | Self::Exit(_)
            | Self::Successor(_) => {}
            Self::Assign { to, value: a } | Self::Unary { to, a, .. } => all(&[to.into(), a]),
            Self::Load { to, place, .. } => all(&[to.into(), place.input()]),
            Self::Lookup { to, place, key } => all(&[to.into(), place.input(), key]),
            Self::Store { place, value, .. }
            | Self::Update { place, value, .. }
            | Self::If(Test::CompareWith(_, value, place)) => {
                all(&[place.input(), value]);
            }
            Self::Fill { place, .. }
            | Self::If(Test::Differs { place, .. } | Test::AnyBits { place, .. } | Test::NoBits { place, .. }) => {
                all(&[place.input()]);
            }
            Self::If(Test::BelowStack { pointer, .. }) => all(&[pointer.input()]),
            Self::Register { to, .. } => all(&[to.into()]),
            Self::Address { to, pointer, .. } => all(&[to.into(), pointer.input()]),
            Self::Binary { to, a, b, .. } => all(&[to.into(), a, b]),
            Self::Select { to, condition, a, b } => all(&[to.into(), condition, a, b]),
            Self::If(Test::Compare(_, a, b)) | Self::FillShadow { start: a, end: b } => all(&[a, b]),
            Self::Call { to, arguments: [a, b, c], .. } => all(&[to.into(), a, b, c]),
        }
    }
}
