//! The things that tags can name, each under a number.

use crate::locals::Locals;
use crate::tags::{FIRST_OBJECT, MOST_OBJECTS};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use vakt_symbols::Module;

#[derive(Clone)]
pub enum Object {
    Global {
        size: u64,
    },
    /// A string literal. It may go on past a zero, so only its start is a bound, and `room` reaches its section's end.
    Literal {
        text: String,
        room: u64,
    },
    /// With its index in the list.
    Local(Arc<Locals>, usize),
    /// A variable-length array, or what `alloca` gave.
    Dynamic(Arc<Locals>, Option<String>),
    Doubt(Doubt),
}

/// An object and its place: an address, or for a local an offset in its frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Variable {
    pub number: u64,
    pub start: i64,
    pub size: u64,
}

impl Variable {
    pub fn end(&self) -> i64 {
        self.start + self.size as i64
    }

    pub fn holds(&self, bytes: &Range<i64>) -> bool {
        self.start <= bytes.start && bytes.end <= self.end()
    }
}

#[derive(Clone)]
pub enum Region {
    Frame(Arc<Locals>),
    Data(Arc<Module>),
}

/// An instruction that forms an address which could be meant for one of several variables.
#[derive(Clone)]
pub struct Doubt {
    pub region: Region,
    pub pc: u64,
    /// The instruction's constant.
    pub place: i64,
    /// The instruction adds an index to it.
    pub is_indexed: bool,
    /// The variable at that place.
    pub likeliest: Option<Variable>,
    pub answer: Answer,
    /// How often its tag was not in the cache.
    pub misses: u32,
}

impl Doubt {
    /// The place that the doubt's tag holds in the stead of an object's start.
    pub fn anchor(&self) -> i64 {
        self.likeliest.map_or(self.place, |variable| variable.start)
    }
}

#[derive(Clone)]
pub enum Answer {
    Open,
    /// With the access that showed it.
    Means(Variable, Range<i64>),
    /// It means something whose extent is not known.
    Unnamed,
}

/// Whose an object is, and which of theirs.
pub type Key = (u64, u64, i64);

#[derive(Default)]
pub struct Objects {
    list: Vec<Object>,
    numbers: FxHashMap<Key, u64>,
}

impl Objects {
    pub fn is_full(&self) -> bool {
        self.list.len() as u64 + FIRST_OBJECT >= MOST_OBJECTS
    }

    pub fn number(&mut self, key: Key, object: impl FnOnce() -> Object) -> Option<u64> {
        if !self.numbers.contains_key(&key) && !self.is_full() {
            self.numbers.insert(key, self.list.len() as u64 + FIRST_OBJECT);
            self.list.push(object());
        }
        self.numbers.get(&key).copied()
    }

    pub fn local(&mut self, locals: &Arc<Locals>, index: usize) -> Option<Variable> {
        let number =
            self.number((Arc::as_ptr(locals) as u64, 0, index as i64), || Object::Local(locals.clone(), index));
        Some(Variable { number: number?, start: locals.list[index].offset, size: locals.list[index].size })
    }

    /// `holder` is the offset of the word that has the array's address, if it has a name.
    pub fn dynamic(&mut self, locals: &Arc<Locals>, holder: i64, name: Option<&str>) -> Option<u64> {
        self.number((Arc::as_ptr(locals) as u64, 1, holder), || Object::Dynamic(locals.clone(), name.map(Into::into)))
    }

    pub fn global(&mut self, start: u64, size: u64) -> Option<Variable> {
        let number = self.number((0, start, size as i64), || Object::Global { size })?;
        Some(Variable { number, start: start as i64, size })
    }

    pub fn get(&self, number: u64) -> Option<&Object> {
        self.list.get(number.checked_sub(FIRST_OBJECT)? as usize)
    }

    pub fn get_mut(&mut self, number: u64) -> Option<&mut Object> {
        self.list.get_mut(number.checked_sub(FIRST_OBJECT)? as usize)
    }

    pub fn doubt(&mut self, number: u64) -> Option<&mut Doubt> {
        match self.get_mut(number)? {
            Object::Doubt(doubt) => Some(doubt),
            _ => None,
        }
    }
}
