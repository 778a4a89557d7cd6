//! One page that needs nothing else: the reports are in its markup, and its script only hides some of them.

use crate::{Entry, Merged, story};
use std::collections::BTreeMap;
use std::io::{self, Write};
use vakt_explain::markup::{Escaped, begin_page, end_page};
use vakt_explain::{Explainer, severity};
use vakt_finding::Frame;

/// With more findings than this, all start folded.
const MAX_UNFOLDED: usize = 5;

pub fn write(merged: &Merged, explainer: &mut Explainer, out: &mut dyn Write) -> io::Result<()> {
    let mut kinds = BTreeMap::new();
    for entry in merged.entries() {
        *kinds.entry(entry.finding.kind).or_insert(0) += 1;
    }
    let filters: String = kinds
        .iter()
        .map(|(kind, count)| {
            format!(r#"<button data-kind="{kind}" aria-pressed="false">{kind} <b>{count}</b></button>"#)
        })
        .collect();
    let tally = merged.tally();
    begin_page(&tally, include_str!("page.css"), out)?;
    write!(out, include_str!("header.html"), tally = tally, filters = filters)?;
    merged.caveats().iter().try_for_each(|line| writeln!(out, "<p>{}</p>", Escaped(line)))?;
    let unfolded = kinds.values().sum::<usize>() <= MAX_UNFOLDED;
    for entry in merged.entries() {
        card(entry, &explainer.render(&entry.finding), unfolded, out)?;
    }
    writeln!(out, "</main>")?;
    end_page(include_str!("page.js"), out)
}

fn card(entry: &Entry, report: &str, unfolded: bool, out: &mut dyn Write) -> io::Result<()> {
    let finding = &entry.finding;
    let (kind, level, open) = (finding.kind, severity(finding).name(), if unfolded { " open" } else { "" });
    let fingerprint = finding.fingerprint_or_computed();
    writeln!(out, r#"<details class="finding {level}" data-kind="{kind}"{open}>"#)?;
    writeln!(
        out,
        r#"<summary><span class="level">{level}</span><span class="title">{}</span>"#,
        Escaped(&finding.summary)
    )?;
    write!(out, r#"<span class="about"><span>{kind}</span>"#)?;
    if let Some((file, line)) = finding.place().and_then(|frame| frame.file_name().zip(frame.line)) {
        write!(out, "<span>{}:{line}</span>", Escaped(file))?;
    }
    if entry.times_seen() > 1 {
        write!(out, "<span>seen {} times</span>", entry.times_seen())?;
    }
    write!(out, "</span></summary>\n<pre>")?;
    // The headline is already in the summary.
    coloured(
        report.split_once(&format!("[{kind}]\x1b[0m\n")).map_or(report, |(_, body)| body).trim_matches('\n'),
        out,
    )?;
    writeln!(out, "</pre>")?;
    for (label, stack) in story(finding) {
        writeln!(out, r#"<details class="stack"><summary>All calls: {}</summary><ol>"#, Escaped(label))?;
        stack.iter().try_for_each(|frame| call(frame, out))?;
        writeln!(out, "</ol></details>")?;
    }
    let (file, fingerprint) = (Escaped(&entry.first_file), Escaped(&fingerprint));
    writeln!(out, "<footer>First seen in {file}. Fingerprint {fingerprint}.</footer>\n</details>")
}

/// Turns the explainer's colour codes into classes. It has already spelled out any escape in the user's text.
fn coloured(report: &str, out: &mut dyn Write) -> io::Result<()> {
    let mut parts = report.split("\x1b[");
    write!(out, "{}", Escaped(parts.next().unwrap_or_default()))?;
    for (codes, text) in parts.filter_map(|part| part.split_once('m')) {
        let classes: Vec<String> =
            codes.split(';').filter_map(|code| code.parse::<u8>().ok()).map(|code| format!("c{code}")).collect();
        match codes {
            "0" => write!(out, "{}", Escaped(text))?,
            _ => write!(out, r#"<span class="{}">{}</span>"#, classes.join(" "), Escaped(text))?,
        }
    }
    Ok(())
}

fn call(frame: &Frame, out: &mut dyn Write) -> io::Result<()> {
    let function = frame.function.clone().or(frame.address.map(|address| address.to_string()));
    let mut place = frame.file.clone().or(frame.module.clone()).unwrap_or_default();
    place.extend(frame.line.map(|line| format!(":{line}")));
    let class = if frame.is_own() { "own" } else { "library" };
    write!(out, r#"<li class="{class}">{} <i>{}</i>"#, Escaped(&function.unwrap_or_default()), Escaped(&place))?;
    if let Some(source) = &frame.source {
        write!(out, "<code>{}</code>", Escaped(&source.trim().replace('\t', " ")))?;
    }
    writeln!(out, "</li>")
}
