//! The `vakt` program.

use std::process::ExitCode;

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().collect();
    ExitCode::from(vakt::commands::run(&args).unwrap_or_else(|| {
        eprintln!("usage: vakt explain [FILE] | vakt report FILE...");
        2
    }))
}
