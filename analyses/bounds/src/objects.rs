//! The variables that tags can name.

use crate::function::Function;
use crate::tags::{HEAP, MOST_OBJECTS};
use rustc_hash::FxHashMap;
use std::sync::Arc;

#[derive(Clone)]
pub enum Object {
    Global {
        size: u64,
    },
    /// An index into the function's locals.
    Local(Arc<Function>, usize),
    /// A variable-length array, or what `alloca` gave.
    Dynamic(Arc<Function>, Option<String>),
}

#[derive(Default)]
pub struct Objects {
    list: Vec<Object>,
    /// By the address of a global or a function, and a number within it.
    numbers: FxHashMap<(u64, i64), u64>,
}

impl Objects {
    pub fn is_full(&self) -> bool {
        self.list.len() as u64 + HEAP + 1 >= MOST_OBJECTS
    }

    pub fn number(&mut self, key: (u64, i64), object: impl FnOnce() -> Object) -> Option<u64> {
        if !self.numbers.contains_key(&key) && !self.is_full() {
            self.list.push(object());
            self.numbers.insert(key, self.list.len() as u64 + HEAP);
        }
        self.numbers.get(&key).copied()
    }

    pub fn get(&self, number: u64) -> Option<&Object> {
        self.list.get(number.checked_sub(HEAP + 1)? as usize)
    }
}
