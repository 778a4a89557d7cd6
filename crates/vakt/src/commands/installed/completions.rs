//! Completions for bash, zsh and fish.

use super::entries_of;
use crate::commands::{explain, report};
use vakt_options::{Entry, entries};

/// What may follow an option's `=`.
enum Values {
    None,
    Words(String),
    Files,
    Any,
}

fn values(entry: &Entry) -> Values {
    match entry.value.as_deref() {
        None => Values::None,
        Some("FILE" | "PATH" | "OUT") => Values::Files,
        Some(words) if words.contains('|') => Values::Words(words.replace(['|', ','], " ")),
        Some(_) => Values::Any,
    }
}

fn first_sentence(entry: &Entry) -> String {
    entry.help.split(". ").next().unwrap_or_default().trim_end_matches('.').replace('`', "")
}

pub fn completions(shell: &str) -> Result<String, String> {
    let (template, line): (_, fn(&str, &Entry) -> String) = match shell {
        "bash" => (include_str!("completions.bash"), for_bash),
        "zsh" => (include_str!("completions.zsh"), for_zsh),
        "fish" => (include_str!("completions.fish"), for_fish),
        _ => return Err(format!("there are no completions for {shell:?}; there are for bash, zsh and fish")),
    };
    let lists =
        [("run", entries()), ("explain", entries_of(&explain::command())), ("report", entries_of(&report::command()))];
    Ok(lists.iter().fold(template.to_owned(), |text, (mode, entries)| {
        let lines: Vec<_> = entries.iter().map(|entry| line(mode, entry)).collect();
        text.replace(&format!("@{mode}@"), &lines.join("\n"))
    }))
}

fn for_bash(_mode: &str, entry: &Entry) -> String {
    match values(entry) {
        Values::None => format!("        [--{}]=''", entry.name),
        Values::Words(words) => format!("        [--{}=]='{words}'", entry.name),
        Values::Files => format!("        [--{}=]='FILE'", entry.name),
        Values::Any => format!("        [--{}=]=''", entry.name),
    }
}

fn for_zsh(_mode: &str, entry: &Entry) -> String {
    let (equals, action) = match values(entry) {
        Values::None => ("", String::new()),
        Values::Words(words) => ("=-", format!(":value:({words})")),
        Values::Files => ("=-", ":file:_files".to_owned()),
        Values::Any => ("=-", ":value: ".to_owned()),
    };
    let help = first_sentence(entry).replace('[', "\\[").replace(']', "\\]").replace('\'', "'\\''");
    format!("    '*--{}{equals}[{help}]{action}'", entry.name)
}

fn for_fish(mode: &str, entry: &Entry) -> String {
    let value = match values(entry) {
        Values::None => String::new(),
        Values::Words(words) => format!(" -xa '{words}'"),
        Values::Files => " -rF".to_owned(),
        Values::Any => " -x".to_owned(),
    };
    let help = first_sentence(entry).replace('\\', "\\\\").replace('\'', "\\'");
    format!("complete -c vakt -n '__vakt_is_in {mode}' -l {}{value} -d '{help}'", entry.name)
}
