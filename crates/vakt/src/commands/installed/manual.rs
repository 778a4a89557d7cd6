//! The manual pages, in roff.

use super::entries_of;
use crate::commands::{explain, report};
use clap::Command;
use vakt_options::{Entry, entries};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PAGES: [&str; 4] = ["vakt", "vakt-cc", "vakt-explain", "vakt-report"];

pub fn manual_page(name: &str) -> Result<String, String> {
    let body = match name {
        "vakt" => include_str!("vakt.1").replace("@OPTIONS@\n", &sections(&entries())),
        "vakt-cc" => include_str!("vakt-cc.1").to_owned(),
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
