//! The table as `--help` and as the manual's page.

use crate::fixed::{Accepts, FIXED};
use crate::row::{Row, Section};
use crate::table::{SECTIONS, SHORTHANDS};
use crate::{Choice, Tool};

const WIDTH: usize = 100;
const INDENT: &str = "       ";

/// Such as `-q, --quiet` or `--num-callers=N`.
fn usage(row: &Row) -> String {
    let long = format!("--{}", row.name);
    match SHORTHANDS.iter().find(|(_, meaning)| *meaning == long) {
        Some((short, _)) => format!("{short}, {long}"),
        None if row.name == "version" => long,
        None => format!("{long}={}", (row.syntax)()),
    }
}

fn description(row: &Row) -> String {
    const LARGEST_LIMIT_WORTH_SAYING: i128 = 1 << 20;
    match row.limits.as_ref().filter(|limits| *limits.end() <= LARGEST_LIMIT_WORTH_SAYING) {
        Some(limits) => format!("{} From {} to {}.", row.help.trim(), limits.start(), limits.end()),
        None => row.help.trim().into(),
    }
}

fn wrapped(text: &str) -> String {
    let mut lines = String::from(INDENT);
    let mut column = INDENT.len();
    for word in text.split_whitespace() {
        if column + 1 + word.len() > WIDTH {
            lines += &format!("\n{INDENT}");
            column = INDENT.len();
        }
        lines += &format!(" {word}");
        column += 1 + word.len();
    }
    lines
}

/// One option, for manual pages and completions.
pub struct Entry {
    pub section: &'static str,
    pub name: String,
    pub short: Option<char>,
    /// The form of what follows its `=`, if anything does.
    pub value: Option<String>,
    pub default: Option<String>,
    /// Whole sentences, with code in backticks.
    pub help: String,
}

pub fn entries() -> Vec<Entry> {
    let rows = SECTIONS.iter().flat_map(|section| section.rows.iter().map(move |row| (section, row)));
    let entry = |(section, row): (&Section, &Row)| {
        let usage = usage(row);
        let value = usage.split_once('=').map(|(_, value)| value.to_owned());
        Entry {
            section: section.title,
            name: row.name.to_owned(),
            short: usage.chars().nth(1).filter(|&letter| letter != '-'),
            default: (value.is_some() && !row.default.is_empty()).then(|| row.default.to_owned()),
            value,
            help: description(row),
        }
    };
    rows.map(entry).collect()
}

/// The text of `--help`, with the options that apply to `tool`.
pub fn help(tool: Tool) -> String {
    let mut text = String::from(include_str!("help_head.txt"));
    for section in SECTIONS.iter().filter(|section| section.tools.contains(&tool)) {
        text += &format!("\n{}:\n", section.title);
        for row in section.rows {
            let usage = usage(row);
            let has_default = usage.contains('=') && !row.default.is_empty();
            let default = if has_default { format!("  [{}]", row.default) } else { String::new() };
            text += &format!("  {usage}{default}\n{}\n", wrapped(&description(row).replace('`', "")));
        }
    }
    text
}

/// The text of `docs/options.md`.
pub fn manual() -> String {
    let mut text = String::from(include_str!("manual_head.md"));
    for section in SECTIONS {
        text += &format!("\n## {}\n\n", section.title);
        if section.tools != Tool::ALL {
            let tools: Vec<_> = section.tools.iter().map(|tool| format!("`{}`", tool.name())).collect();
            text += &format!("For {}.\n\n", tools.join(", "));
        }
        text += "| Option | Default | Meaning |\n|---|---|---|\n";
        for row in section.rows {
            let usage = usage(row).replace('|', "\\|");
            text += &format!("| `{usage}` | {} | {} |\n", row.default, description(row).replace('|', "\\|"));
        }
    }

    text += "\n## Valgrind's options that have no meaning here\n\nThese are accepted with any value.\n\n";
    text += "| Option | Why |\n|---|---|\n";
    for (name, _, reason) in FIXED.iter().filter(|(_, accepts, _)| matches!(accepts, Accepts::Anything)) {
        text += &format!("| `--{name}` | {reason} |\n");
    }
    text += "\n## Valgrind's options that are refused\n\n| Option | Except with | Why |\n|---|---|---|\n";
    for (name, accepts, reason) in FIXED {
        let values = match accepts {
            Accepts::Anything => continue,
            Accepts::Only(values) => values.join(", "),
            Accepts::Nothing => String::new(),
        };
        text += &format!("| `--{name}` | {values} | {reason} |\n");
    }
    text
}
