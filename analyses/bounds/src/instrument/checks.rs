//! Checks each access against the object that its address names, or that its pointer's tag does.

use super::{Tracker, in_frame, indexed};
use crate::linear::frame_cell;
use crate::sites::Site;
use crate::tables::{self, announce};
use crate::tags::slot;
use vakt_ir::BinaryOp::Sub;
use vakt_ir::{Access, AccessKind, Anchor, Code, Comparison, Place, Pointer, Test, Value};

impl Tracker<'_> {
    fn call_check(&self, code: &mut Code, tag: Value, number: u8, access: &Access) {
        let address = code.address(Pointer::Access(number), 0);
        let how = u64::from(access.size) << 1 | u64::from(access.kind == AccessKind::Write);
        code.call(self.helpers.check, [tag, address, how.into()]);
    }

    /// For an object whose start and size are at hand.
    fn check_against(&self, code: &mut Code, (object, start, size): (u64, Value, u64), number: u8, access: &Access) {
        let address = code.address(Pointer::Access(number), 0);
        let offset = code.binary(Sub, address, start);
        let limit = (size + 1).saturating_sub(access.size.into());
        code.when(Test::Compare(Comparison::NotBelow, offset, limit.into()), |code| {
            let tag = announce(code, object, start, size.into());
            self.call_check(code, tag, number, access);
        });
    }

    pub(super) fn check(&mut self, code: &mut Code, site: Site, number: u8, access: &Access) {
        let (size, is_in_frame) = (u64::from(access.size), !(access.address_cells & frame_cell()).is_empty());
        let by_index = Site { is_indexed: true, ..site };
        let (local, global) = match access.anchor {
            Anchor::Stack(_) | Anchor::StackIndexed | Anchor::ThreadLocal(_) => return,
            Anchor::Frame(offset) => (self.knowledge.local_before_padding(site, offset.into(), size), None),
            Anchor::Fixed(address) => (None, self.knowledge.global_before_padding(site, address, size)),
            _ if is_in_frame => (self.knowledge.local(by_index, access.displacement), None),
            _ => (None, self.knowledge.global(by_index, access.displacement as u64)),
        };
        if let Some((index, object)) =
            local.and_then(|it| Some((it, self.knowledge.number_of_local(site.function, it)?)))
        {
            let local = &site.function.plain.locals[index];
            let start = in_frame(code, local.offset);
            self.check_against(code, (object, start, local.size), number, access);
        } else if let Some(global) = global {
            self.check_against(code, (global.number, global.start.into(), global.size), number, access);
        } else if !is_in_frame {
            self.check_tag(code, number, access);
        }
    }

    fn check_tag(&self, code: &mut Code, number: u8, access: &Access) {
        let cells = access.address_cells & !access.scaled_cells & !self.untagged;
        let check = |code: &mut Code, tag: Value| {
            tables::break_if_inside(code, tag, number, access.size);
            self.call_check(code, tag, number, access);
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
