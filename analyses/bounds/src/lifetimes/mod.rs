//! The lifetimes of C++ in unoptimised code, where `operator[]` and destructors are calls of their own.
//!
//! An accessor that is asked for an element past the size has its result tagged, so that `&v[v.size()]` may be formed
//! but not read. A destructor has what it leaves watched: see `destroyed`. Both take effect where the call returns.

mod destroyed;
mod methods;

pub use destroyed::{Destroyed, Graveyard};
pub use methods::{IN_LIBRARIES, Method, Remains, destroys_parts};

use crate::check::{Violation, holds, placed};
use crate::instrument::handover;
use crate::tags::{
    AWAITED_CALLER, AWAITED_METHOD, AWAITED_OBJECT, AWAITED_SP, HANDOVER, PAST_SIZE, START, ThreadTags, cell_of,
    make_tag, slot,
};
use methods::{Accessor, Count, Element};
use std::ops::Range;
use std::sync::Arc;
use vakt_engine::{MACHINE, Thread, lock};
use vakt_ir::BinaryOp::{Mul, Sub};
use vakt_ir::{Code, Comparison, HelperId, Op, Place, Pointer, Test, Value};
use vakt_report::finding::{self, Address, Kind, Storage};

/// A thread remembers this many elements that were asked for past a size.
const MOST_REMEMBERED: usize = 32;
/// The helper's argument where a call has returned. At a method's entry it is the method's number.
const RETURNED: u64 = u64::MAX;

/// An element that an accessor was asked for, and that its container did not have.
pub struct PastSize {
    /// 0 until the accessor has returned.
    tag: u64,
    method: Arc<Method>,
    container: u64,
    /// The container's first words. If they have changed, it may have the element by now.
    state: [Option<u64>; 3],
    size: u64,
    index: i64,
}

fn state_of(thread: &Thread, container: u64) -> [Option<u64>; 3] {
    [0, 8, 16].map(|offset| thread.memory().word(container.wrapping_add(offset)))
}

/// Adds the code for the entry of the method with this number.
pub fn enter(code: &mut Code, helper: HelperId, number: u64, method: &Method) {
    let call = |code: &mut Code| _ = code.call(helper, [number.into(), Value::ZERO, Value::ZERO]);
    let word = |code: &mut Code, offset: u64| {
        Value::from(code.load(Place::Memory(Pointer::Register(MACHINE.arguments[0]), offset as i32), 8))
    };
    match method {
        Method::Accessor(Accessor { which, count, element_size, .. }) => {
            let index = if *which == Element::Indexed { code.register(MACHINE.arguments[1], 8) } else { Value::ZERO };
            let (wanted, held) = match *count {
                Count::Between { begin, end } => {
                    let (end, begin) = (word(code, end), word(code, begin));
                    (code.binary(Mul, index, *element_size), code.binary(Sub, end, begin))
                }
                Count::Word(offset) => (index, word(code, offset)),
                Count::Fixed(count) => (index, count.into()),
                Count::Chunks { .. } | Count::ShortOrLong => return call(code),
            };
            code.when(Test::Compare(Comparison::NotBelow, wanted, held), call);
        }
        Method::StringDestructor { .. } => {
            let sum = handover(code, &MACHINE.arguments, 0);
            code.when(Test::CompareWith(Comparison::Equal, sum, Place::Slot(HANDOVER)), call);
        }
        Method::Destructor(_) => {}
    }
}

/// Adds the code for the return of a destructor, which has left its `this` in [`AWAITED_OBJECT`].
pub fn leave_destructor(code: &mut Code, number: u64) {
    let caller = MACHINE.load_return_address(code);
    code.store(Place::Slot(AWAITED_CALLER), 8, caller);
    let sp = code.address(Pointer::Register(MACHINE.stack_pointer), MACHINE.pushed_by_call().into());
    code.store(Place::Slot(AWAITED_SP), 8, sp);
    code.store(Place::Slot(AWAITED_METHOD), 8, number);
}

/// Adds the code for where a call returns. If the caller `destroys_parts`, the whole is watched later or not at all.
pub fn after_call(code: &mut Code, helper: HelperId, destroys_parts: bool) {
    let sp = code.register(MACHINE.stack_pointer, 8);
    code.when(Test::CompareWith(Comparison::Equal, sp, Place::Slot(AWAITED_SP)), |code| {
        code.store(Place::Slot(AWAITED_SP), 8, 0);
        if destroys_parts {
            code.when(Test::Differs { place: Place::Slot(AWAITED_OBJECT), size: 8, byte: 0 }, |code| {
                code.push(Op::Break)
            });
        }
        code.call(helper, [RETURNED.into(), Value::ZERO, Value::ZERO]);
    });
}

impl ThreadTags {
    /// For the calls that [`enter`] and [`after_call`] add. Answers with an object that is to be watched from now on.
    pub fn follow_method(&mut self, thread: &mut Thread, argument: u64) -> Option<Destroyed> {
        let has_returned = argument == RETURNED;
        (!has_returned || thread.slot(AWAITED_CALLER) == thread.pc()).then_some(())?;
        let number = if has_returned { thread.slot(AWAITED_METHOD) } else { argument };
        let method = lock(&self.bounds.knowledge).methods.get(number as usize)?.clone();
        match &*method {
            Method::Destructor(_) => Some(Destroyed::new(thread.slot(AWAITED_OBJECT), method, true)),
            Method::StringDestructor { is_gnu } => {
                let this = thread.argument(0);
                let remains = Remains::of_string(*is_gnu, this, thread.memory().word(this)?);
                Some(Destroyed::new(this, Arc::new(Method::Destructor(remains)), false))
            }
            Method::Accessor(_) if has_returned => self.tag_element(thread).and(None),
            Method::Accessor(accessor) => self.await_element(thread, number, &method, accessor).and(None),
        }
    }

    fn await_element(
        &mut self,
        thread: &mut Thread,
        number: u64,
        method: &Arc<Method>,
        accessor: &Accessor,
    ) -> Option<()> {
        let container = thread.argument(0);
        let size = accessor.size_of(container, |address| thread.memory().word(address))?;
        let (index, is_there) = match accessor.which {
            Element::Indexed => (thread.argument(1), thread.argument(1) < size + u64::from(accessor.has_terminator)),
            Element::Front => (0, size > 0),
            Element::Back => (u64::MAX, size > 0),
        };
        // `back` may call `operator[]`.
        let (sp, awaited) = (thread.caller_sp(), thread.slot(AWAITED_SP));
        let is_inner = sp < awaited && self.past_size.back().is_some_and(|it| it.tag == 0 && it.container == container);
        (!is_there && !is_inner).then_some(())?;
        let caller = thread.return_address()?;
        for (slot, value) in [(AWAITED_SP, sp), (AWAITED_CALLER, caller), (AWAITED_METHOD, number), (AWAITED_OBJECT, 0)]
        {
            thread.set_slot(slot, value);
        }
        if self.past_size.len() == MOST_REMEMBERED {
            self.past_size.pop_front();
        }
        let (method, state) = (method.clone(), state_of(thread, container));
        self.past_size.push_back(PastSize { tag: 0, method, container, state, size, index: index as i64 });
        Some(())
    }

    fn tag_element(&mut self, thread: &mut Thread) -> Option<()> {
        let element = thread.register(MACHINE.result);
        let tag = make_tag(PAST_SIZE, element & START);
        self.past_size.back_mut()?.tag = tag;
        (element <= START).then_some(())?;
        self.tables.cache(tag, 0..0);
        thread.set_slot(slot(cell_of(MACHINE.result)), tag);
        thread.set_slot(HANDOVER, thread.sp().wrapping_add(element));
        Some(())
    }

    /// For an access through the result of an accessor that was asked for too much.
    pub(crate) fn check_element(&self, thread: &Thread, tag: u64, touched: Range<u64>) -> Option<Violation> {
        let asked =
            self.past_size.iter().rfind(|it| it.tag == tag).filter(|it| it.state == state_of(thread, it.container));
        let Some((asked, Method::Accessor(accessor))) = asked.map(|asked| (asked, &*asked.method)) else {
            self.tables.cache(tag, 0..u64::MAX);
            return None;
        };
        let (size, address) = (accessor.element_size, touched.start);
        let start = (tag & START).wrapping_sub((asked.index as u64).wrapping_mul(size));
        let extent = start..start.checked_add(asked.size.checked_mul(size)?)?;
        let is_unchanged =
            accessor.size_of(asked.container, |address| thread.memory().word(address)) == Some(asked.size);
        if holds(&extent, &touched) {
            self.tables.cache(tag, extent);
            return None;
        }
        // An address that is not mapped speaks for itself.
        thread.memory().word(address & !7).filter(|_| is_unchanged)?;
        let (kind, storage) = match thread.process.modules.find(address) {
            Some(_) => (Kind::GlobalBufferOverflow, Storage::Global),
            None if thread.stack().contains(&address) => (Kind::StackBufferOverflow, Storage::Stack),
            None => (Kind::HeapBufferOverflow, Storage::Heap),
        };
        let offset = address.wrapping_sub(start) as i64;
        let variable = finding::Object {
            index: Some(offset.div_euclid(size as i64)),
            element: Some(finding::Element {
                size,
                type_name: Some(accessor.element_name.clone()),
                ..Default::default()
            }),
            container: Some(accessor.name.clone()),
            container_address: Some(Address(asked.container)),
            ..placed(storage, start, extent.end - start, address)
        };
        Some(Violation { kind, address, start, variable: Some(variable) })
    }
}
