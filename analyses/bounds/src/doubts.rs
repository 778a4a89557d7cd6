//! Settles which variable an instruction means, where its constant could belong to several.
//!
//! The end of one array is often the start of the next, and `array + n - 1` starts in the one before. But an instruction
//! always means the same variable. So the first access through its address decides among those that a correct program
//! could have meant, and every later access must keep to that one.

use crate::knowledge::Knowledge;
use crate::locals::is_aggregate;
use crate::objects::{Answer, Doubt, Object, Region, Variable};
use crate::sites::{is_read_only, is_text, symbol_at};
use std::ops::Range;
use std::sync::Arc;
use vakt_symbols::{Type, TypeKind};

/// Whether `offset` is that of a member, or of a member of an array's first element. For an index there must be an
/// array on the way.
fn is_member(ty: &Type, offset: u64, needs_array: bool) -> bool {
    match &ty.kind {
        TypeKind::Array { element, .. } => {
            element.size.is_some_and(|size| offset < size) && is_member(element, offset, false)
        }
        TypeKind::Record(record) => record.members.iter().any(|member| {
            let within = offset.checked_sub(member.offset).filter(|&within| within < member.size.max(1));
            within.is_some_and(|within| is_member(&member.ty, within, needs_array))
        }),
        _ => offset == 0 && !needs_array,
    }
}

impl Doubt {
    fn type_at(&self, place: i64) -> Option<Arc<Type>> {
        match &self.region {
            Region::Frame(locals) => Some(locals.list[locals.at(place, self.pc)?].ty.clone()),
            Region::Data(module) => Some(module.global_at(place as u64)?.ty),
        }
    }

    /// Whether the constant is what the likeliest variable or one of its members would have.
    fn is_natural(&self) -> bool {
        self.likeliest.is_some_and(|variable| {
            let offset = (self.place - variable.start) as u64;
            offset == 0 || self.type_at(self.place).is_some_and(|ty| is_member(&ty, offset, self.is_indexed))
        })
    }

    /// Whether a correct program could have formed the constant from this other variable.
    fn allows(&self, other: Variable) -> bool {
        if other.end() == self.place {
            return true;
        }
        let Some(ty) = self.type_at(other.start).filter(|ty| is_aggregate(ty)) else { return false };
        let element = ty.element().and_then(|element| element.size).unwrap_or(0) as i64;
        let steps_back = 1..=if self.is_indexed { 2 } else { 1 };
        steps_back.into_iter().any(|steps| other.start - steps * element == self.place)
            || !self.is_natural() && (self.is_indexed || other.start > self.place)
    }

    /// The same for something that has no name: a temporary, or a string literal.
    fn allows_unnamed(&self, place: i64) -> bool {
        match &self.region {
            Region::Frame(locals) => {
                let is_just_below = place < self.place && !locals.is_named(&(place..self.place));
                locals.may_be_temporary(place) && (is_just_below || !self.is_natural())
            }
            Region::Data(module) => {
                let before = module.file_bytes_at(self.place as u64 - 2);
                let follows_text = before.is_some_and(|bytes| matches!(*bytes, [last, 0, ..] if is_text(last)));
                module.range().contains(&(place as u64))
                    && is_read_only(module, place as u64)
                    && (follows_text && place < self.place || !self.is_natural())
            }
        }
    }
}

impl Knowledge {
    fn variable_at(&mut self, doubt: &Doubt, place: i64) -> Option<Variable> {
        match &doubt.region {
            Region::Frame(locals) => self.objects.local(locals, locals.at(place, doubt.pc)?),
            Region::Data(module) => {
                let symbol = symbol_at(module, place as u64)?;
                self.objects.global(symbol.address, symbol.size)
            }
        }
    }

    /// What a first access to these bytes shows. It leaves the doubt open if it is wrong whatever was meant.
    fn first_answer(&mut self, doubt: &Doubt, touched: &Range<i64>) -> Answer {
        let means = |variable| Answer::Means(variable, touched.clone());
        match (doubt.likeliest, self.variable_at(doubt, touched.start)) {
            (Some(likeliest), _) if likeliest.holds(touched) => means(likeliest),
            (None, Some(other)) if doubt.allows(other) => means(other),
            (None, _) => Answer::Unnamed,
            (_, Some(other)) if other.holds(touched) && doubt.allows(other) => means(other),
            (_, None) if doubt.allows_unnamed(touched.start) => Answer::Unnamed,
            _ => Answer::Open,
        }
    }

    /// The variable that the doubt with this number means, and the access to hold against it. `None` if there is none.
    pub fn settle(&mut self, number: u64, touched: Range<i64>) -> Option<(Variable, Range<i64>)> {
        let Object::Doubt(doubt) = self.objects.get(number)?.clone() else { return None };
        let (answer, touched) = match (&doubt.answer, doubt.likeliest) {
            (Answer::Open, _) => (self.first_answer(&doubt, &touched), touched),
            // A walk that began one element too early looked like one from the end of the variable before.
            (Answer::Means(_, first), Some(likeliest)) if first.end == likeliest.start && likeliest.holds(&touched) => {
                (Answer::Means(likeliest, touched), first.clone())
            }
            (answer, _) => (answer.clone(), touched),
        };
        let variable = match answer {
            Answer::Open => doubt.likeliest,
            Answer::Means(variable, _) => Some(variable),
            Answer::Unnamed => None,
        };
        self.objects.doubt(number)?.answer = answer;
        Some((variable?, touched))
    }
}
