//! The paragraphs of a report that follow the stack: the object, its history and the shadow around it.

use super::blocks::{Block, Event, Life};
use super::console::Console;
use super::diagnose::Object;
use super::stacks::Stacks;
use super::variables::Frame;
use super::{FULL, Mode, Region};
use crate::sys::Task;

pub fn task<'a>(console: &'a mut Console, task: &Task) -> &'a mut Console {
    // SAFETY: the kernel's `task` callback gave us the name.
    unsafe { console.name(task.name) }.text("/").decimal(task.id as usize)
}

pub fn object(console: &mut Console, stacks: &Stacks, object: &Object, running: &Task, bad: usize) {
    match object {
        Object::Block(found) => block(console, stacks, found, bad),
        Object::Global(global) if FULL => {
            console.text("\nThe buggy address belongs to the variable:\n ");
            // SAFETY: the compiler's record points at a literal.
            unsafe { console.name(global.name) };
            console.text(if bad < global.start { "-0x" } else { "+0x" }).hex(bad.abs_diff(global.start), 1);
            console.text("/0x").hex(global.size_with_red_zone, 1).end_line();
            position(console, bad, "", global.start, global.size);
        }
        Object::Stack(found) if FULL => {
            task(console.text("\nThe buggy address belongs to stack of task "), running).end_line();
            if let Some(found) = found {
                frame(console, found, bad);
            }
        }
        _ => {}
    }
}

fn block(console: &mut Console, stacks: &Stacks, block: &Block, bad: usize) {
    let mut event = |title, event: Event| {
        console.text(title).decimal(event.task as usize).text(":\n").frames(stacks.get(event.stack));
    };
    event("\nAllocated by task ", block.allocated);
    if block.life != Life::Live {
        event("\nFreed by task ", block.freed);
    }
    if block.noted != 0 {
        console.text("\nLast potentially related work creation:\n").frames(stacks.get(block.noted));
    }
    console.text("\nThe buggy address belongs to the object at ").address(block.address).end_line();
    // SAFETY: a pool and its name stay in place until `destroy_pool` clears this pointer.
    unsafe {
        if let Some(pool) = block.pool.as_ref() {
            console.text(" which belongs to the cache ").name(pool.name);
            console.text(" of size ").decimal(block.slot_size).end_line();
        }
    }
    position(console, bad, if block.life == Life::Live { "allocated " } else { "freed " }, block.address, block.size);
}

fn position(console: &mut Console, bad: usize, adjective: &str, start: usize, size: usize) {
    let (distance, side) = match bad.checked_sub(start) {
        None => (start - bad, " bytes to the left of\n "),
        Some(offset) if offset < size => (offset, " bytes inside of\n "),
        Some(offset) => (offset - size, " bytes to the right of\n "),
    };
    console.text("The buggy address is located ").decimal(distance).text(side).text(adjective).decimal(size);
    console.text("-byte region [").address(start).text(", ").address(start + size).text(")\n");
}

fn frame(console: &mut Console, frame: &Frame, bad: usize) {
    console.text(" and is located at offset ").decimal(bad - frame.start).text(" in frame:\n");
    let count = frame.variables().count();
    console.frames(&[frame.function]).text("\nThis frame has ").decimal(count);
    console.text(if count == 1 { " object:\n" } else { " objects:\n" });
    for variable in frame.variables() {
        console.text(" [").decimal(variable.offset).text(", ").decimal(variable.offset + variable.size);
        console.text(") '").bytes(variable.name).text("'\n");
    }
}

/// Five rows of shadow bytes or tags, with a caret under the bad one.
pub fn memory_state<M: Mode>(console: &mut Console, region: Region, bad: usize) {
    const COLUMNS: usize = 16;
    let row_size = COLUMNS * M::GRANULE;
    let middle = bad - bad % row_size;
    console.text("\nMemory state around the buggy address:\n");
    for row in (0..5).map(|i| middle.wrapping_add(i * row_size).wrapping_sub(2 * row_size)) {
        if row != middle && !region.contains(row) {
            continue;
        }
        console.text(if row == middle { ">" } else { " " }).address(row).text(":");
        for address in (0..COLUMNS).map(|column| row + column * M::GRANULE) {
            match region.contains(address) {
                true => console.text(" ").hex(M::state(region, address).into(), 2),
                false => console.text(" .."),
            };
        }
        console.end_line();
        if row == middle {
            for _ in 0..2 * size_of::<usize>() + 3 + 3 * ((bad - row) / M::GRANULE) {
                console.text(" ");
            }
            console.text("^\n");
        }
    }
}
