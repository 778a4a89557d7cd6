//! What the program may ask about its own addresses.

use super::print;
use crate::modules::{self, MODULES};
use crate::program::{self, store_optional, store_text};
use crate::report::{self, Origin, with_stop};
use crate::shadow;
use vakt_finding::Storage;
use vakt_symbols::{Frame, code_addresses, demangle};

/// The kind of place, and the name, start and size of the object there.
fn locate(address: u64) -> (&'static std::ffi::CStr, String, u64, u64) {
    let target = with_stop(Origin::here(), |_| {
        modules::refresh();
        report::locate(address, 1)
    });
    match (target.block, target.object) {
        (Some(block), _) => (c"heap", String::new(), block.start, block.size),
        (_, Some(object)) => {
            let kind = if object.storage == Some(Storage::Stack) { c"stack" } else { c"global" };
            (kind, object.name.unwrap_or_default(), object.address.map_or(0, |start| start.0), object.size.unwrap_or(0))
        }
        _ if crate::thread_checks::are_linked() => locate_unmarked(address),
        _ if shadow::gap().contains(&address) => (c"shadow gap", String::new(), 0, 0),
        _ if (shadow::range().start..shadow::gap().start).contains(&address) => (c"low shadow", String::new(), 0, 0),
        _ if shadow::range().contains(&address) => (c"high shadow", String::new(), 0, 0),
        _ => (c"heap-invalid", String::new(), 0, 0),
    }
}

/// Code that has only the thread checks tells of no variables.
fn locate_unmarked(address: u64) -> (&'static std::ffi::CStr, String, u64, u64) {
    if crate::thread::all().iter().any(|thread| thread.stack().contains(&address)) {
        return (c"stack", String::new(), 0, 0);
    }
    let global = MODULES.find(address).and_then(|module| {
        let symbol = module.data_at(address)?;
        Some((c"global", demangle(&String::from_utf8_lossy(symbol.name())).into_owned(), symbol.address, symbol.size))
    });
    global.unwrap_or((c"unknown", String::new(), 0, 0))
}

/// What [`locate`] finds, into the program's variables.
pub fn locate_address(address: u64, name_buffer: u64, room: u64, start_at: u64, size_at: u64) -> u64 {
    let (kind, name, start, size) = locate(address);
    store_text(name_buffer, if name_buffer == 0 { 0 } else { room }, &name);
    store_optional(start_at, start);
    store_optional(size_at, size);
    kind.as_ptr() as u64
}

/// Fills in the sanitizers' directives for a frame.
fn render(format: &str, number: usize, address: u64, frame: &Frame) -> String {
    let module = frame.module.as_ref().map_or("<unknown module>".into(), |path| path.to_string_lossy());
    let in_module = format!("({module}+{:#x})", frame.offset);
    let numbers: String = frame.line.iter().chain(&frame.column).map(|number| format!(":{number}")).collect();
    let source = frame.file.as_ref().map(|file| format!("{file}{numbers}"));
    let (mut text, mut characters) = (String::new(), format.chars());
    while let Some(character) = characters.next() {
        text += &match (character == '%').then(|| characters.next()).flatten() {
            Some('n') => number.to_string(),
            Some('p') => format!("{address:#x}"),
            Some('m') => module.to_string(),
            Some('o') => format!("{:#x}", frame.offset),
            Some('f' | 'g') => frame.function.clone().unwrap_or_else(|| "<null>".into()),
            Some('F') => frame.function.as_ref().map_or(String::new(), |name| format!("in {name}")),
            Some('s') => frame.file.clone().unwrap_or_else(|| "<null>".into()),
            Some('l') => frame.line.unwrap_or(0).to_string(),
            Some('c') => frame.column.unwrap_or(0).to_string(),
            Some('S' | 'L') => source.clone().unwrap_or_else(|| in_module.clone()),
            Some('M') => in_module.clone(),
            other => other.unwrap_or(character).to_string(),
        };
    }
    text
}

pub fn stack_text(stack: &[u64]) -> String {
    let frames = code_addresses(stack).flat_map(|at| MODULES.symbolize(at).into_iter().map(move |frame| (at, frame)));
    frames.enumerate().map(|(number, (at, frame))| render("    #%n %p %F %L\n", number, at, &frame)).collect()
}

/// The global at this address, as a frame that has its name for a function's.
fn global_at(address: u64) -> Option<Frame> {
    let module = MODULES.find(address)?;
    let variable = module.global_at(address);
    let symbol = module.data_at(address).map(|it| demangle(&String::from_utf8_lossy(it.name())).into_owned());
    let function = Some(symbol.or_else(|| Some(variable.as_ref()?.name.clone()))?);
    let place = MODULES.symbolize_name(address);
    let Frame { file, line, .. } = variable.map(|variable| variable.declared).unwrap_or_default();
    Some(Frame { function, file, line, ..place })
}

export! {
    fn __asan_get_shadow_mapping(scale: u64, offset: u64) {
        store_optional(scale, u64::from(shadow::GRANULE.ilog2()));
        store_optional(offset, shadow::OFFSET);
    }

    fn __asan_locate_address(address: u64, name_buffer: u64, room: u64, start_at: u64, size_at: u64) -> u64 {
        locate_address(address, name_buffer, room, start_at, size_at)
    }

    fn __asan_describe_address(address: u64) {
        print(&match locate(address) {
            (_, _, 0, _) => format!("{address:#x} is not in or beside any block or variable"),
            (kind, name, start, size) => {
                let (offset, kind) = (address.wrapping_sub(start) as i64, kind.to_string_lossy());
                format!("{address:#x} is at byte {offset} of a {kind} object of {size} bytes {name}").trim_end().into()
            }
        });
    }

    fn __sanitizer_print_stack_trace() {
        with_stop(Origin::here(), |stop| stop.session().print(&stack_text(stop.stack())));
    }

    fn __sanitizer_symbolize_global(address: u64, format: u64, buffer: u64, room: u64) {
        let text = with_stop(Origin::here(), |_| {
            modules::refresh();
            global_at(address).map(|global| render(&program::text(format), 0, address, &global))
        });
        store_text(buffer, room, &text.unwrap_or_default());
    }

    /// `pc` is a return address. Inlined frames follow each other, and an empty string ends them.
    fn __sanitizer_symbolize_pc(pc: u64, format: u64, buffer: u64, room: u64) {
        let (format, address) = (program::text(format), pc.wrapping_sub(1));
        let text: String = with_stop(Origin::here(), |_| {
            modules::refresh();
            let frames = MODULES.symbolize(address);
            frames.iter().enumerate().map(|(number, frame)| render(&format, number, address, frame) + "\0").collect()
        });
        store_text(buffer, room, &text);
    }

    fn __sanitizer_get_module_and_offset_for_pc(pc: u64, name_buffer: u64, room: u64, offset_at: u64) -> i32 {
        modules::refresh();
        let Some(module) = MODULES.find(pc) else { return 0 };
        store_text(name_buffer, if name_buffer == 0 { 0 } else { room }, &module.path().to_string_lossy());
        store_optional(offset_at, module.offset_of(pc));
        1
    }
}
