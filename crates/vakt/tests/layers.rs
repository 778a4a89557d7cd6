//! Only a back end knows its processor.

use std::fs;
use std::path::{Path, PathBuf};
use vakt_testkit::repository;

/// What only `arch/` may hold. The runtime for kernels has its own few lines for each processor.
const PROCESSOR_WORDS: [&str; 12] = [
    "vakt_x86_64",
    "vakt-x86-64",
    "vakt_aarch64",
    "vakt-aarch64",
    "iced_x86",
    "iced-x86",
    "asm!",
    "core::arch",
    "std::arch",
    "target_arch",
    "target_feature",
    "_feature_detected",
];

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn nothing_outside_the_back_ends_knows_a_processor() {
    let files =
        ["analyses", "crates", "dev", "reports", "tools"].into_iter().flat_map(|it| files_under(&repository(it)));
    let (mut seen, mut leaks) = (0, Vec::new());
    for path in files.filter(|path| !path.starts_with(repository("crates/kasan")) && !path.ends_with("tests/layers.rs"))
    {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("s" | "S") if !path.iter().any(|part| part == "tests") => {
                leaks.push(format!("{} is assembly", path.display()))
            }
            Some("rs" | "toml") => {
                let text = fs::read_to_string(&path).unwrap();
                let words = PROCESSOR_WORDS.iter().filter(|word| text.contains(*word));
                leaks.extend(words.map(|word| format!("{} has {word}", path.display())));
                seen += 1;
            }
            _ => {}
        }
    }
    assert!(seen > 100 && leaks.is_empty(), "of {seen} files: {leaks:#?}");
}
