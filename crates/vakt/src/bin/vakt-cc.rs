//! `vakt-cc`, and `vakt-c++` through a link of that name.

fn main() -> std::process::ExitCode {
    vakt_cc_driver::main()
}
