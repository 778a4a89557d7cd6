//! The files that let `perf` name translated code, and `scripts/annotate` list it.

use super::store::Tier;
use crate::process::Process;
use std::fmt::Write as _;
use std::io::Write as _;
use std::os::unix::fs::OpenOptionsExt;
use vakt_host::emit::{Placement, Translation};
use vakt_ir::Version;

/// Adds a line to the map for the hot and the cold code of each leg, and their bytes in the same order to the other file.
pub fn record(
    process: &Process,
    tier: Tier,
    legs: &[(u64, Version)],
    placement: &Placement,
    translation: &Translation,
) {
    let (mut lines, mut bytes) = (String::new(), Vec::new());
    let tier = if tier == Tier::Trace { " trace" } else { "" };
    let parts = [(placement.hot, translation.hot().0, ""), (placement.cold, translation.cold().0, " cold")];
    for (part, (base, code, heat)) in parts.into_iter().enumerate() {
        let mut start = base;
        for (leg, &(pc, Version(version))) in legs.iter().enumerate() {
            let end = translation.legs.get(leg + 1).map_or(base + code.len() as u64, |next| next.starts[part]);
            let frame = process.modules.symbolize_name(pc);
            let name = frame.function.unwrap_or_else(|| format!("{:#x}", frame.offset));
            _ = writeln!(lines, "{start:x} {:x} {} [v{version}{tier}{heat}]", end - start, name.escape_debug());
            start = end;
        }
        bytes.extend_from_slice(code);
    }
    for (extension, contents) in [("map", lines.as_bytes()), ("code", &bytes)] {
        let path = format!("/tmp/perf-{}.{extension}", crate::sys::process_id());
        let file = std::fs::File::options().custom_flags(libc::O_NOFOLLOW).create(true).append(true).open(&path);
        if let Err(error) = file.and_then(|mut file| file.write_all(contents)) {
            process.warn_once(&format!("cannot write {path}: {}", crate::describe(&error)));
        }
    }
}
