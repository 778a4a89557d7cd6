//! Tests against programs from real compilers, stopped while they run.

mod damage;
mod modules;
mod names;
mod objects;
mod probe;
mod stacks;
