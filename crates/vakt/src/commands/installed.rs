//! The manual pages and shell completions that an installation has, made from the same tables as `--help`.

use super::{explain, report};
use clap::Command;
use vakt_options::{Entry, entries};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PAGES: [&str; 4] = ["vakt", "vakt-cc", "vakt-explain", "vakt-report"];

pub fn manual_page(name: &str) -> Result<String, String> {
    let body = match name {
        "vakt" => include_str!("installed/vakt.1").replace("@OPTIONS@\n", &sections(&entries())),
        "vakt-cc" => include_str!("installed/vakt-cc.1").to_owned(),
        "vakt-explain" => subcommand_page(name, explain::command()),
        "vakt-report" => subcommand_page(name, report::command()),
        _ => return Err(format!("there is no manual page {name:?}; there are {}", PAGES.join(", "))),
    };
    let others: Vec<_> =
        PAGES.iter().filter(|&&page| page != name).map(|page| format!(".BR {} (1)", roff(page))).collect();
    let title = roff(&name.to_uppercase());
    Ok(format!(".TH {title} 1 \"\" \"Vakt {VERSION}\"\n.nh\n.ad l\n{body}.SH SEE ALSO\n{}\n", others.join(",\n")))
}

fn roff(text: &str) -> String {
    let escaped = text.replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq");
    let parts = escaped.split('`').enumerate();
    parts.map(|(at, part)| if at % 2 == 1 { format!("\\fB{part}\\fR") } else { part.to_owned() }).collect()
}

fn sections(entries: &[Entry]) -> String {
    let mut text = String::new();
    for section in entries.chunk_by(|a, b| a.section == b.section) {
        text +=
            &if section[0].section.is_empty() { String::new() } else { format!(".SS {}\n", roff(section[0].section)) };
        for Entry { name, short, value, default, help, .. } in section {
            let short = short.map_or(String::new(), |letter| format!("\\fB\\-{letter}\\fR, "));
            let value = value
                .as_ref()
                .map_or(String::new(), |it| format!("={}", roff(it).replace('|', "|\\:").replace(',', ",\\:")));
            let default = default.as_ref().map_or(String::new(), |default| format!(" The default is `{default}`."));
            text +=
                &format!(".TP\n{short}\\fB\\-\\-{}\\fR{value}\n\\&{}\n", roff(name), roff(&format!("{help}{default}")));
        }
    }
    text
}

fn subcommand_page(name: &str, mut command: Command) -> String {
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    let usage = command.render_usage().to_string();
    let files = command
        .get_positionals()
        .filter_map(|file| Some(format!(".PP\n\\fIFILE\\fR: {}.\n", roff(&file.get_help()?.to_string()))));
    format!(
        ".SH NAME\n{} \\- {}\n.SH SYNOPSIS\n{}\n{}.SH OPTIONS\n{}.SH EXIT STATUS\n0 if the input could be read, and 2 if not.\n",
        roff(name),
        roff(&about),
        roff(usage.trim_start_matches("Usage: ")),
        String::from_iter(files),
        sections(&entries_of(&command)),
    )
}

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
        "bash" => (include_str!("installed/completions.bash"), for_bash),
        "zsh" => (include_str!("installed/completions.zsh"), for_zsh),
        "fish" => (include_str!("installed/completions.fish"), for_fish),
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
