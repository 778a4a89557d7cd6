//! The manual pages and shell completions that an installation has, made from the same tables as `--help`.

mod completions;
mod manual;

pub use completions::completions;
pub use manual::manual_page;

use clap::Command;
use vakt_options::Entry;

fn entries_of(command: &Command) -> Vec<Entry> {
    let entry = |option: &clap::Arg| {
        let choices: Vec<_> = option.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
        let named = option.get_value_names().and_then(<[_]>::first).map(ToString::to_string);
        let value = if choices.is_empty() { named } else { Some(choices.join("|")) };
        let takes_value = option.get_action().takes_values();
        let default = option.get_default_values().first().map(|default| default.to_string_lossy().into_owned());
        Some(Entry {
            section: "",
            name: option.get_long()?.to_owned(),
            short: option.get_short(),
            value: value.filter(|_| takes_value),
            default: default.filter(|_| takes_value),
            help: format!("{}.", option.get_help()?),
        })
    };
    command.get_arguments().filter_map(entry).collect()
}
