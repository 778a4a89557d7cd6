//! Works out what a heap block holds. DWARF describes only variables, so the evidence is indirect.

mod site;
mod statement;
mod wrappers;

use std::sync::Arc;

use crate::pointers::Role;
use crate::types::Type;
use crate::{Frame, Modules, Pointer};

/// What the allocating function says about the contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocator {
    /// Anything at all.
    Malloc,
    /// One object, or a container's buffer.
    New,
    /// An array, perhaps after a word that counts its elements.
    NewArray,
}

#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    /// Matters only for matching pointers.
    pub address: u64,
    pub size: u64,
    pub allocator: Allocator,
    /// The allocation's stack as [`code_addresses`](crate::code_addresses).
    pub allocated_at: &'a [u64],
}

#[derive(Clone, Debug)]
pub struct BlockType {
    /// An array type if the block holds several objects. It is larger than a block that was made too small.
    pub ty: Arc<Type>,
    /// Where in the block it starts: after the count that `new[]` keeps or the links of a container's node.
    pub start: u64,
    /// What the allocation's result was assigned to, if that gave the type.
    pub assigned_to: Option<String>,
}

impl Modules {
    /// The type of a block, by the code that allocated it or else by the `pointers` that lead to it.
    ///
    /// `source` gives the text of a frame's line. Without it, only declarations and constructors count as evidence.
    pub fn block_type(
        &self,
        block: &Block,
        pointers: &[Pointer],
        mut source: impl FnMut(&Frame) -> Option<String>,
    ) -> Option<BlockType> {
        site::type_by_site(self, block, &mut source).or_else(|| type_by_pointers(block, pointers))
    }
}

fn type_by_pointers(block: &Block, pointers: &[Pointer]) -> Option<BlockType> {
    let candidates = pointers.iter().filter_map(|pointer| {
        let offset = pointer.value.checked_sub(block.address).filter(|&offset| offset <= block.size)?;
        let target = pointer.target()?;
        let size = target.size?;
        // A pointer to the middle may be one to a member, but one that reached the end has walked an array.
        let is_buffer = pointer.role == Role::Buffer || offset == block.size;
        let found = block.holding(&target, is_buffer)?;
        let is_exact = block.is_filled_by(&found) || target.flexible_member().is_some();
        let is_placed = offset == found.start || offset == block.size && is_exact && size > 1;
        // A pointer to an object's first member has the same value, and a smaller type.
        is_placed.then_some(((is_exact, size), found))
    });
    candidates.rev().max_by_key(|(rank, _)| *rank).map(|(_, found)| found)
}

impl Block<'_> {
    /// The block as one or more of `element`, if it can be that. `is_buffer` says that it is an array.
    fn holding(&self, element: &Arc<Type>, is_buffer: bool) -> Option<BlockType> {
        let size = element.size.filter(|&size| size > 0)?;
        let whole = |ty, start| Some(BlockType { ty, start, assigned_to: None });
        if element.element().is_some() && size == self.size {
            return whole(element.clone(), 0);
        }
        let array = |start| whole(Type::array(element, Some((self.size - start) / size)), start);
        let is_record = element.record().is_some();
        match self.allocator {
            Allocator::NewArray => {
                let counts: &[u64] = if is_record { &[0, 8, 16] } else { &[0] };
                let fits = |&&start: &&u64| self.size.checked_sub(start).is_some_and(|rest| rest.is_multiple_of(size));
                array(*counts.iter().find(fits)?)
            }
            _ if is_buffer => array(0).filter(|_| self.size.is_multiple_of(size)),
            Allocator::New => whole(element.clone(), 0).filter(|_| size == self.size),
            Allocator::Malloc if is_record && (self.size <= size || element.flexible_member().is_some()) => {
                whole(element.clone(), 0)
            }
            // Most likely a header with something else after it.
            Allocator::Malloc if is_record && !self.size.is_multiple_of(size) && self.size < 2 * size => {
                whole(element.clone(), 0)
            }
            Allocator::Malloc => array(0),
        }
    }

    fn is_filled_by(&self, found: &BlockType) -> bool {
        found.ty.size == Some(self.size - found.start)
    }
}
