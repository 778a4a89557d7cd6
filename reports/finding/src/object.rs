//! The variable or heap block that a finding is about.

use crate::{Address, Frame};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Storage {
    Heap,
    Stack,
    Global,
}

record! {
    pub struct Object {
        /// A variable's own name. A heap block has none, but may have a `pointer`.
        pub name: Option<String>,
        pub storage: Option<Storage>,
        pub size: Option<u64>,
        /// Of the access, from the object's start; negative before it.
        pub offset: Option<i64>,
        /// The whole object's type: `double[20]`, `Account`, `struct point[5]`.
        #[serde(rename = "type")]
        pub type_name: Option<String>,
        /// The element at `offset`, when the object is an array.
        pub index: Option<i64>,
        /// `index` was worked out from the access's size, not from a type.
        pub index_inferred: bool,
        /// The member at `offset`, within the element if there is one. Nested members are joined by dots.
        pub member: Option<String>,
        /// `offset` lies in the padding that follows `member`.
        pub padding: bool,
        /// The bytes before the typed part of a heap block: the count that `new[]` keeps, or a node's links.
        pub header: Option<u64>,
        /// What the object is an array of.
        pub element: Option<Element>,
        /// The direct members of the object, or of each element, in order of offset.
        pub members: Vec<Member>,
        /// The variable through which the program reached the object, or failed to.
        pub pointer: Option<String>,
        /// The type of `pointer`, when that is a container or a smart pointer.
        pub container: Option<String>,
        /// Where `container` lies, when the object is the elements that its `size()` counts.
        pub container_address: Option<Address>,
        /// Its destructor has run, and the finding's `freed` is that call. Its memory is still there.
        pub destroyed: bool,
        /// A string literal's text, without the closing zero.
        pub literal: Option<String>,
        /// Where the variable is declared; for a local, `function` is its owner.
        pub declared: Option<Frame>,
        pub address: Option<Address>,
        /// The block had been freed. `heap-use-after-free` and `double-free` imply it.
        pub freed: bool,
        /// The program's or the kernel's own name for the kind of block: a pool's, a slab cache's.
        pub pool: Option<String>,
    }
}

record! {
    pub struct Element {
        #[always] pub size: u64,
        ;
        #[serde(rename = "type")]
        pub type_name: Option<String>,
    }
}

record! {
    pub struct Member {
        #[always] pub name: String,
        #[always] pub offset: u64,
        #[always] pub size: u64,
        ;
        #[serde(rename = "type")]
        pub type_name: Option<String>,
    }
}
