//! Links `vakt-c++` to `vakt-cc` and, in a release build, makes the runtime for the driver to embed.

#[path = "src/runtime.rs"]
mod runtime;
#[path = "src/runtime_build.rs"]
mod runtime_build;

use runtime::Runtime;
use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::{env, fs};

fn main() -> runtime_build::Result {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let profile_folder = out.ancestors().nth(3).ok_or("OUT_DIR is not inside a target folder")?;
    let target_folder = profile_folder.with_file_name("vakt-cc-runtime");
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(embedded)");

    // Cargo cannot name a program `vakt-c++`. The driver goes by the name that it was started under.
    let link = profile_folder.join("vakt-c++");
    if link.symlink_metadata().is_err() {
        std::os::unix::fs::symlink("vakt-cc", link)?;
    }
    if profile_folder.ends_with("debug") || profile_folder.ends_with("quick") {
        println!("cargo::rustc-env=RUNTIME_TARGET_FOLDER={}", target_folder.display());
        return Ok(());
    }

    let runtimes = [Runtime::Common, Runtime::Threads];
    let (folder, sources) = runtime_build::update(env::var("CARGO")?.as_ref(), &target_folder, &runtimes)?;
    let mut hasher = DefaultHasher::new();
    let own_pieces = runtimes.into_iter().flat_map(|runtime| [runtime.object(), runtime.exports()]);
    for piece in own_pieces.chain(["start.o".into(), "hooks.a".into()]) {
        let contents = fs::read(folder.join(&piece))?;
        hasher.write(&contents);
        fs::write(out.join(piece), contents)?;
    }
    sources.iter().for_each(|source| println!("cargo::rerun-if-changed={}", source.display()));
    println!("cargo::rustc-cfg=embedded");
    println!("cargo::rustc-env=RUNTIME_FOLDER={}", out.display());
    println!("cargo::rustc-env=RUNTIME_HASH={:016x}", hasher.finish());
    Ok(())
}
