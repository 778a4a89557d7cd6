//! Links `vakt` statically. A dynamic engine would obey the `LD_PRELOAD` and `LD_LIBRARY_PATH` meant for the program.
//!
//! The compiler's own switch for this cannot be set by a package, so each shared library that it asks the linker for is
//! hidden behind a linker script that names the static one.

use std::path::PathBuf;

const STAND_INS: [(&str, &str); 3] = [
    ("libc.so", "GROUP(libc.a libgcc.a libgcc_eh.a)"),
    ("libgcc_s.so", "GROUP(libgcc_eh.a libgcc.a)"),
    ("libm.so", "INPUT(libm.a)"),
];

fn main() -> std::io::Result<()> {
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo names the output folder")).join("static");
    // The conformance tool has this script too. In both, the program is named after its package.
    let program = env!("CARGO_PKG_NAME");
    std::fs::create_dir_all(&folder)?;
    for (name, script) in STAND_INS {
        std::fs::write(folder.join(name), script)?;
    }
    println!("cargo::rustc-link-arg-bin={program}=-L{}", folder.display());
    println!("cargo::rustc-link-arg-bin={program}=-static-pie");
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
