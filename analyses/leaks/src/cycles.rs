//! Tells a cycle of leaked blocks by the members that form it.
//!
//! The code that allocated one block gives its type, and each pointer's type gives that of the next block.

use crate::Inspector;
use std::sync::Arc;
use vakt_heap::Family;
use vakt_heap::leak::Pointer;
use vakt_symbols::{Allocator, Module, PointsTo, Type, code_addresses};

/// A longer ring is a list, whose first links say all that there is to say.
const MOST_LINKS: usize = 64;

/// What lies in a block.
struct Contents {
    ty: Arc<Type>,
    address: u64,
    module: Arc<Module>,
    /// It is the buffer of the container that led here.
    is_elements: bool,
}

fn contents_by_allocation(start: u64, memory: &Inspector) -> Option<Contents> {
    let (block, modules) = (memory.heap.blocks.block_at(start)?, &memory.process.modules);
    let calls: Vec<_> = code_addresses(memory.heap.stacks.frames(block.allocated.stack)).skip(1).collect();
    let module = calls.iter().find_map(|&call| modules.find(call).filter(|module| module.has_own_variables()))?;
    let allocator = match block.family {
        Family::Malloc => Allocator::Malloc,
        Family::New => Allocator::New,
        Family::NewArray => Allocator::NewArray,
    };
    let asked = vakt_symbols::Block { address: start, size: block.size, allocator, allocated_at: &calls };
    let found = modules.block_type(&asked, &[], |_| None).filter(|found| found.ty.record().is_some())?;
    Some(Contents { ty: found.ty, address: start + found.start, module, is_elements: false })
}

/// Such as `parent` and `children[0]`. `None` unless every link is known, and keeps its target alive.
pub(crate) fn members(ring: &[Pointer], memory: &Inspector) -> Option<Vec<String>> {
    let is_own = |it: &Contents| !it.ty.name.starts_with("std::");
    let typed =
        |(at, pointer): (usize, &Pointer)| Some((at, contents_by_allocation(pointer.block, memory).filter(is_own)?));
    let (first, contents) = ring.iter().enumerate().take(MOST_LINKS).find_map(typed)?;
    let (mut names, mut contents) = (Vec::<String>::new(), Some(contents));
    let (mut is_in_container, mut objects) = (false, 0);
    for pointer in ring.iter().cycle().skip(first).take(ring.len().min(MOST_LINKS)) {
        let Some(Contents { ty, address, module, is_elements }) =
            contents.take().or_else(|| contents_by_allocation(pointer.block, memory))
        else {
            // The nodes of a list or a map go by the container's name.
            is_in_container.then_some(())?;
            continue;
        };
        let size = ty.size.filter(|&size| size > 0)?;
        let offset = pointer.address.checked_sub(address);
        let is_array = is_elements || ty.record().is_none();
        let slot = offset.and_then(|offset| ty.pointer_slot(if is_array { offset % size } else { offset }, true));
        let Some((slot, offset)) = slot.zip(offset) else {
            is_in_container.then_some(())?;
            continue;
        };
        if slot.container.as_ref().is_some_and(|it| it.name.contains("weak_ptr<") || it.name.starts_with("Weak<")) {
            return None;
        }
        match names.last_mut() {
            Some(last) if is_array => *last += &format!("[{}]{}", offset / size, slot.path),
            Some(_) if is_in_container && (slot.path.is_empty() || ty.name.starts_with("std::")) => {}
            _ => names.push(slot.path.trim_start_matches('.').to_owned()),
        }
        is_in_container = slot.container.is_some() && slot.target.is_none();
        objects += usize::from(!is_in_container);
        let is_elements = slot.points_to == PointsTo::Elements;
        let target = slot.target.and_then(|target| module.resolve(target)).filter(|ty| ty.size.is_some());
        contents = target.map(|ty| Contents { ty, address: pointer.value, module, is_elements });
    }
    // A container's nodes point back to it, which is no cycle of the program's making.
    (objects > 0).then_some(names)
}
