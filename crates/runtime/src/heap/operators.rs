//! C++'s `new` and `delete`.
//!
//! A program may replace any of them, and the language says that the array, sized and non-throwing forms then call its
//! replacement.

use super::functions::allocator;
use super::{Claim, Order, allocate, release};
use crate::linked::{LINKED, own_code};
use crate::stack::capture::Call;
use crate::{program, sys};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use vakt_heap::Family::{self, New, NewArray};

static ARE_REPLACED: AtomicBool = AtomicBool::new(false);

pub fn start() {
    ARE_REPLACED.store(LINKED.new.iter().chain(&LINKED.delete).any(|operator| !own_code().contains(operator)), Relaxed);
}

#[inline(always)]
pub fn are_replaced() -> bool {
    ARE_REPLACED.load(Relaxed)
}

/// The program's own operator that this form comes down to.
#[cold]
fn replacement(operators: &[u64; 4], family: Family, align: Option<u64>) -> Option<u64> {
    let plain = if align.is_some() { 2 } else { 0 };
    let candidates = [operators[plain + usize::from(family == NewArray)], operators[plain]];
    candidates.into_iter().find(|operator| !own_code().contains(operator))
}

/// The C++ library's non-throwing form, which calls the program's operator and catches what that throws.
fn catching_form(family: Family, align: Option<u64>) -> u64 {
    match (family, align) {
        (NewArray, None) => next_address!(_ZnamRKSt9nothrow_t),
        (NewArray, Some(_)) => next_address!(_ZnamSt11align_val_tRKSt9nothrow_t),
        (_, None) => next_address!(_ZnwmRKSt9nothrow_t),
        (_, Some(_)) => next_address!(_ZnwmSt11align_val_tRKSt9nothrow_t),
    }
}

#[inline(always)]
fn new(call: Call, family: Family, size: u64, align: Option<u64>, may_throw: bool) -> u64 {
    if are_replaced()
        && let Some(operator) = replacement(&LINKED.new, family, align)
    {
        let operator = Some(catching_form(family, align)).filter(|&form| !may_throw && form != 0).unwrap_or(operator);
        return program::call(operator, [size, align.unwrap_or(0)]);
    }
    let order = Order { function: if family == New { "operator new" } else { "operator new[]" }, size, align, family };
    match allocate(call, order, false) {
        0 if may_throw => retry_or_throw(call, order),
        block => block,
    }
}

#[cold]
fn retry_or_throw(call: Call, order: Order) -> u64 {
    while let Some(handler @ 1..) = program::call_optional(program::symbol(c"_ZSt15get_new_handlerv"), []) {
        program::call(handler, []);
        if let block @ 1.. = allocate(call, order, false) {
            return block;
        }
    }
    program::call_optional(program::symbol(c"_ZSt17__throw_bad_allocv"), []);
    sys::give_up("operator new has no memory to give, and no C++ library to throw std::bad_alloc with")
}

#[inline(always)]
fn delete(call: Call, family: Family, address: u64, size: Option<u64>, align: Option<u64>) -> u64 {
    if are_replaced()
        && let Some(operator) = replacement(&LINKED.delete, family, align)
    {
        return program::call(operator, [address, align.unwrap_or(0)]);
    }
    release(call, address, Claim { family, size, align });
    0
}

allocator! {
    _Znwm => |call, size, _, _| new(call, New, size, None, true);
    _Znam => |call, size, _, _| new(call, NewArray, size, None, true);
    _ZnwmRKSt9nothrow_t => |call, size, _, _| new(call, New, size, None, false);
    _ZnamRKSt9nothrow_t => |call, size, _, _| new(call, NewArray, size, None, false);
    _ZnwmSt11align_val_t => |call, size, align, _| new(call, New, size, Some(align), true);
    _ZnamSt11align_val_t => |call, size, align, _| new(call, NewArray, size, Some(align), true);
    _ZnwmSt11align_val_tRKSt9nothrow_t => |call, size, align, _| new(call, New, size, Some(align), false);
    _ZnamSt11align_val_tRKSt9nothrow_t => |call, size, align, _| new(call, NewArray, size, Some(align), false);

    _ZdlPv => |call, block, _, _| delete(call, New, block, None, None);
    _ZdaPv => |call, block, _, _| delete(call, NewArray, block, None, None);
    _ZdlPvRKSt9nothrow_t => |call, block, _, _| delete(call, New, block, None, None);
    _ZdaPvRKSt9nothrow_t => |call, block, _, _| delete(call, NewArray, block, None, None);
    _ZdlPvm => |call, block, size, _| delete(call, New, block, Some(size), None);
    _ZdaPvm => |call, block, size, _| delete(call, NewArray, block, Some(size), None);
    _ZdlPvSt11align_val_t => |call, block, align, _| delete(call, New, block, None, Some(align));
    _ZdaPvSt11align_val_t => |call, block, align, _| delete(call, NewArray, block, None, Some(align));
    _ZdlPvSt11align_val_tRKSt9nothrow_t => |call, block, align, _| delete(call, New, block, None, Some(align));
    _ZdaPvSt11align_val_tRKSt9nothrow_t => |call, block, align, _| delete(call, NewArray, block, None, Some(align));
    _ZdlPvmSt11align_val_t => |call, block, size, align| delete(call, New, block, Some(size), Some(align));
    _ZdaPvmSt11align_val_t => |call, block, size, align| delete(call, NewArray, block, Some(size), Some(align));
}
