//! The `vakt` program.
#![no_main]

vakt_engine::main!(|arguments, variables| {
    vakt::commands::run(&arguments)
        .unwrap_or_else(|| vakt_engine::command::run(arguments, variables, vakt::tools::choose, Some(vakt_gdb::set_up)))
});
