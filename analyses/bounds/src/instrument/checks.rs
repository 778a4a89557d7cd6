//! Checks each access against the object that its address names, or that its pointer's tag does.

use super::{PlainTracker, indexed};
use crate::linear::frame_cell;
use crate::sites::{Form, Meaning, Site};
use crate::tables::{self, announce};
use crate::tags::{NAMED_HERE, START_BITS, slot};
use vakt_ir::BinaryOp::{Or, Sub};
use vakt_ir::{Access, AccessKind, Anchor, Code, Comparison, HelperId, Place, Pointer, Test, Value};

/// Has Rust judge the access with this number.
pub fn call_check(code: &mut Code, helper: HelperId, tag: Value, number: u8, access: &Access) {
    let address = code.address(Pointer::Access(number), 0);
    let how = u64::from(access.size) << 1 | u64::from(access.kind == AccessKind::Write);
    code.call(helper, [tag, address, how.into()]);
}

impl PlainTracker<'_> {
    /// For an access whose own constant names the variable. `anchor` is the address of the meaning's anchor.
    fn check_against(&self, code: &mut Code, meaning: Meaning, anchor: Value, number: u8, access: &Access) {
        let call = |code: &mut Code, tag: Value| {
            let tag = code.binary(Or, tag, NAMED_HERE);
            call_check(code, self.helpers.check, tag, number, access);
        };
        let address = code.address(Pointer::Access(number), 0);
        let offset = code.binary(Sub, address, anchor);
        let limit = meaning.variable.map_or(0, |variable| (variable.size + 1).saturating_sub(access.size.into()));
        if let (Some(_), Some(doubt)) = (meaning.variable, meaning.doubt) {
            code.when(tables::is_open(doubt), |code| {
                code.when(Test::Compare(Comparison::Below, offset, limit.into()), |code| {
                    let tag = code.binary(Or, anchor, doubt << START_BITS);
                    call(code, tag);
                });
            });
        }
        code.when(Test::Compare(Comparison::NotBelow, offset, limit.into()), |code| {
            let tag = match (meaning.doubt, meaning.variable) {
                (Some(doubt), _) => {
                    let tag = code.binary(Or, anchor, doubt << START_BITS);
                    tables::break_if_inside(code, tag, number, access.size);
                    tag
                }
                (_, Some(variable)) => announce(code, variable.number, anchor, variable.size.into()),
                (None, None) => return,
            };
            call(code, tag);
        });
    }

    pub(super) fn check(&mut self, code: &mut Code, pc: u64, number: u8, access: &Access) {
        let (function, is_in_frame) = (self.function.clone(), !(access.address_cells & frame_cell()).is_empty());
        let site = Site { pc, operand: 1, form: if function.folds_offsets { Form::Indexed } else { Form::Exact } };
        let meaning = match access.anchor {
            Anchor::Stack(_) | Anchor::StackIndexed | Anchor::ThreadLocal(_) => return,
            Anchor::Frame(offset) => {
                let index = function.array_overrun_by(access, offset.into(), pc);
                index.and_then(|index| self.knowledge.objects.local(&function.locals, index)).map(Meaning::from)
            }
            Anchor::Fixed(address) => self.knowledge.global_before_padding(address, access.size.into()),
            _ if is_in_frame => self.knowledge.local(&function, site, access.displacement),
            _ => self.knowledge.global(site, access.displacement as u64),
        };
        if let Some(meaning) = meaning {
            let anchor = if is_in_frame {
                function.address_of(code, meaning.anchor)
            } else {
                Value::Const(meaning.anchor as u64)
            };
            self.check_against(code, meaning, anchor, number, access);
        } else if !is_in_frame {
            self.check_tag(code, number, access);
        }
    }

    fn check_tag(&self, code: &mut Code, number: u8, access: &Access) {
        let cells = access.address_cells & !access.scaled_cells & !self.untagged;
        let check = |code: &mut Code, tag: Value| {
            tables::break_if_inside(code, tag, number, access.size);
            let tag = code.binary(Or, tag, if (cells & self.named_here).is_empty() { 0 } else { NAMED_HERE });
            call_check(code, self.helpers.check, tag, number, access);
        };
        match (access.anchor, cells.indexes().next()) {
            (Anchor::Register(_, -64..64), Some(cell)) => {
                let has_tag = Test::CompareWith(Comparison::LessSigned, Value::ZERO, Place::Slot(slot(cell)));
                code.when(has_tag, |code| {
                    let tag = self.tag_of(code, cells);
                    check(code, tag);
                });
            }
            _ => {
                let tag = self.tag_of(code, cells);
                let tag = indexed(code, tag);
                code.when(Test::Compare(Comparison::NotEqual, tag, Value::ZERO), |code| check(code, tag));
            }
        }
    }
}
