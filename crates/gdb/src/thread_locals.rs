//! Finds thread-local variables, such as `errno`, for the debugger.
//!
//! GDB names a module by the dynamic linker's record of it. That record holds the module's index into each thread's
//! vector of thread-local blocks, at an offset which glibc publishes for debuggers.

use vakt_engine::Process;
use vakt_host::debugger::THREAD_VECTOR_OFFSET;

/// Three numbers of 32 bits, of which the last is the offset.
const INDEX_DESCRIPTOR: &[u8] = b"_thread_db_link_map_l_tls_modid";
const VECTOR_ENTRY_SIZE: u64 = 16;
const NOT_ALLOCATED: u64 = u64::MAX;

fn index_of(process: &Process, link_map: u64) -> Option<u64> {
    // A static program has no such record, and one block.
    if link_map == 0 {
        return Some(1);
    }
    let descriptor = process.modules.loaded().iter().find_map(|module| {
        module.data_symbols().find(|symbol| symbol.name() == INDEX_DESCRIPTOR).map(|symbol| symbol.address)
    })?;
    let mut offset = [0; 4];
    process.memory().read(descriptor + 8, &mut offset).ok()?;
    process.memory().word(link_map.checked_add(u32::from_ne_bytes(offset).into())?)
}

/// Where a module's thread-local variables lie in this thread. `None` if it has not used any yet.
pub fn block_of(process: &Process, thread: u32, link_map: u64) -> Option<u64> {
    let thread_pointer = process.snapshots().iter().find(|it| it.number == thread)?.thread_pointer;
    let vector = process.memory().word(thread_pointer.checked_add(THREAD_VECTOR_OFFSET)?)?;
    let length = process.memory().word(vector.checked_sub(VECTOR_ENTRY_SIZE)?)?;
    let index = index_of(process, link_map).filter(|index| (1..=length).contains(index))?;
    let block = process.memory().word(vector.wrapping_add(index.wrapping_mul(VECTOR_ENTRY_SIZE)))?;
    (block != 0 && block != NOT_ALLOCATED).then_some(block)
}
