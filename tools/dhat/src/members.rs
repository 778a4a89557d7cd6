//! The members of a site's blocks that are never read, where DWARF gives their type.

use crate::ledger::Site;
use vakt_engine::Process;
use vakt_heap::Family;
use vakt_report::Explainer;
use vakt_symbols::{Allocator, Block, Member, code_addresses};

/// The type's name, and the members'.
pub fn unread(process: &Process, site: &Site, stack: &[u64], sources: &mut Explainer) -> Option<(String, Vec<String>)> {
    // A block that is never read at all is told of as a whole.
    let reads = Some(&site.by_offset[0]).filter(|reads| reads.contains(&0) && site.used[0] > 0)?;
    let allocated_at: Vec<_> = code_addresses(stack).skip(1).collect();
    process.modules.find(*allocated_at.first()?).filter(|module| module.has_own_debug_info())?;
    let allocator = match site.family? {
        Family::Malloc => Allocator::Malloc,
        Family::New => Allocator::New,
        Family::NewArray => Allocator::NewArray,
    };
    let block = Block { address: 0, size: site.size?, allocator, allocated_at: &allocated_at };
    let found =
        process.modules.block_type(&block, &[], |frame| sources.source_line(frame.file.as_ref()?, frame.line?))?;
    let element = found.ty.element().unwrap_or(&found.ty);
    let (record, stride) = (element.record().filter(|it| !it.is_union)?, element.size.filter(|&size| size > 0)?);
    let objects = reads.get(found.start as usize..)?.chunks_exact(stride as usize);
    let objects = objects.take(if found.ty.element().is_some() { usize::MAX } else { 1 });
    let is_unread = |member: &&Member| {
        let bytes = member.offset as usize..member.offset.saturating_add(member.size) as usize;
        let in_one = |object: &[u64]| object.get(bytes.clone()).is_some_and(|own| own.iter().all(|&count| count == 0));
        member.size > 0 && !member.is_internal() && objects.len() > 0 && objects.clone().all(in_one)
    };
    Some((element.name.clone(), record.members.iter().filter(is_unread).map(|member| member.name.clone()).collect()))
}
