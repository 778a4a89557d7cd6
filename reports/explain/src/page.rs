//! Lays an explanation out for a terminal. All text passes through [`printable`] here, before any colour is added.

use crate::calls::Chain;
use crate::expression::Line;
use crate::severity::Severity;
use crate::site::{describe, name, position};
use crate::story::{Label, Step, Story};
use crate::text::{WIDTH, clip, printable, width, wrap};
use std::ops::Range;
use vakt_finding::{Frame, Kind};

#[derive(Clone, Copy)]
enum Ink {
    Red,
    Yellow,
    Blue,
    Green,
    Bold,
    Faint,
}

pub(super) struct Page {
    text: String,
    colour: bool,
    accent: Ink,
    /// A blank line is owed before the next part.
    gap: bool,
}

impl Page {
    pub fn new(colour: bool, severity: Severity) -> Self {
        let accent = match severity {
            Severity::Error => Ink::Red,
            Severity::Warning => Ink::Yellow,
            Severity::Note => Ink::Green,
        };
        Self { text: String::new(), colour, accent, gap: false }
    }

    pub fn finish(self) -> String {
        self.text
    }

    /// Starts a new part.
    pub fn gap(&mut self) {
        self.gap = true;
    }

    fn paint(&self, ink: Ink, text: &str) -> String {
        let code = match ink {
            Ink::Red => "1;31",
            Ink::Yellow => "1;33",
            Ink::Blue => "1;34",
            Ink::Green => "1;32",
            Ink::Bold => "1",
            Ink::Faint => "2",
        };
        if self.colour && !text.is_empty() { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_owned() }
    }

    fn line(&mut self, text: &str) {
        if std::mem::take(&mut self.gap) {
            self.text.push('\n');
        }
        self.text.push_str(text.trim_end());
        self.text.push('\n');
    }

    pub fn headline(&mut self, severity: Severity, summary: &str, kind: Kind) {
        let lead = format!("{}: ", severity.name());
        let (tag, room) = (format!("[{kind}]"), WIDTH - lead.len());
        let mut lines = wrap(&printable(summary), room);
        if lines.last().is_some_and(|last| width(last) + 2 + tag.len() > room) {
            lines.push(String::new());
        }
        for (at, line) in lines.iter().enumerate() {
            let lead = if at == 0 { self.paint(self.accent, lead.trim_end()) + " " } else { " ".repeat(lead.len()) };
            let space = if line.is_empty() { "" } else { "  " };
            let tag =
                if at + 1 == lines.len() { format!("{space}{}", self.paint(Ink::Faint, &tag)) } else { String::new() };
            self.line(&format!("{lead}{}{tag}", self.paint(Ink::Bold, line)));
        }
    }

    /// `path` is the frame's file as the reader should see it.
    pub fn location(&mut self, frame: &Frame, path: Option<&str>) {
        let place = match (path, frame.line, frame.column) {
            (Some(path), Some(line), Some(column)) => Some(format!("{path}:{line}:{column}")),
            (Some(path), Some(line), None) => Some(format!("{path}:{line}")),
            _ if frame.function.is_some() || frame.module.is_none() => None,
            _ => position(frame),
        };
        let Some(place) = place else { return };
        let function = name(frame).map_or(String::new(), |name| format!(", in {name}"));
        self.line(&format!("  {} {}", self.paint(Ink::Blue, "-->"), printable(&(place + &function))));
    }

    pub fn story(&mut self, story: &Story) {
        let number = |at: usize| if story.numbered { format!("{}. ", at + 1) } else { String::new() };
        let frames = || story.steps.iter().filter_map(|step| step.site.frame);
        if frames().all(|frame| frame.source.is_none()) {
            self.gap();
            for (at, step) in
                story.steps.iter().enumerate().filter(|(_, step)| story.numbered || !step.is_only_a_pointer())
            {
                self.paragraph(&number(at), None, &step.in_words());
            }
            return;
        }
        let digits = frames().filter_map(|frame| frame.line).max().unwrap_or(0).to_string().len().max(2);
        let bar = format!(" {:digits$} {}", "", self.paint(Ink::Blue, "|"));
        let main = story.steps.iter().find(|step| step.primary).and_then(|step| step.site.frame);
        let in_main_file = |frame: &Frame| main.is_some_and(|main| main.file == frame.file);
        let scattered =
            frames().any(|frame| main.is_some_and(|main| frame.function != main.function || frame.file != main.file));
        let (mut previous, mut last_shown): (Option<&Frame>, _) = (None, String::new());
        for (at, step) in story.steps.iter().enumerate() {
            let Some(frame) = step.site.frame else { continue };
            let (Some(text), Some(line_number)) = (&frame.source, frame.line) else {
                if !story.numbered && step.is_only_a_pointer() {
                    continue;
                }
                self.line(&bar);
                for line in wrap(&printable(&(number(at) + &step.in_words())), WIDTH - digits - 4) {
                    self.line(&format!("{bar} {line}"));
                }
                previous = None;
                continue;
            };
            let same_function = previous.is_some_and(|last| last.file == frame.file && last.function == frame.function);
            let distance = previous.filter(|_| same_function).and_then(|last| line_number.checked_sub(last.line?));
            if !matches!(distance, Some(0 | 1)) {
                self.line(&bar);
            }
            // A lone remark in the same file names its function in passing; anything else gets a heading.
            let in_passing = !story.numbered && in_main_file(frame);
            let is_first_and_main = at == 0 && step.primary;
            if scattered && !same_function && !in_passing && !is_first_and_main {
                let file =
                    frame.file_name().filter(|_| frames().any(|other| other.file != frame.file)).map(str::to_owned);
                let parts: Vec<String> = [name(frame), file].into_iter().flatten().collect();
                if !parts.is_empty() {
                    self.line(&format!("{bar} in {}:", printable(&parts.join(", "))));
                }
            }
            let elsewhere =
                name(frame).filter(|_| in_passing && main.is_some_and(|main| main.function != frame.function));
            let label = number(at) + &step.under_source(elsewhere);
            let (shown, marks) = excerpt(text, Line::new(text, frame.column).span(&step.target), WIDTH - digits - 4);
            if distance != Some(0) || shown != last_shown {
                self.line(&format!(" {} {shown}", self.paint(Ink::Blue, &format!("{line_number:>digits$} |"))));
            }
            self.underline(&bar, digits + 4, marks, step.primary, &printable(&label));
            (previous, last_shown) = (Some(frame), shown);
        }
    }

    fn underline(&mut self, bar: &str, gutter: usize, marks: Range<usize>, primary: bool, label: &str) {
        let (ink, mark) = if primary { (self.accent, "^") } else { (Ink::Blue, "-") };
        let (indent, rule, room) = (" ".repeat(marks.start), mark.repeat(marks.len().max(1)), WIDTH - gutter);
        if marks.start + rule.len() + 1 + width(label) <= room {
            return self.line(&format!("{bar} {indent}{}", self.paint(ink, &format!("{rule} {label}"))));
        }
        self.line(&format!("{bar} {indent}{}", self.paint(ink, &rule)));
        let indent = " ".repeat(marks.start.min(room.saturating_sub(width(label))));
        for line in wrap(label, room) {
            self.line(&format!("{bar} {indent}{}", self.paint(ink, &line)));
        }
    }

    pub fn picture(&mut self, lines: &[String]) {
        for line in lines {
            let start = line.find("^^^").unwrap_or(line.len());
            let end = line[start..].find(" |").map_or(line.len(), |length| start + length);
            self.line(&format!("    {}{}{}", &line[..start], self.paint(self.accent, &line[start..end]), &line[end..]));
        }
    }

    pub fn calls(&mut self, chain: &Chain) {
        let heading = printable(&chain.heading);
        let with_detail = chain.calls.iter().filter(|call| !call.detail.is_empty());
        let column = with_detail.map(|call| width(&printable(&call.place))).max().unwrap_or(0).min(44);
        for (at, call) in chain.calls.iter().enumerate() {
            let lead = if at == 0 { heading.to_string() } else { format!("{:>1$}", "from", width(&heading)) };
            let place = printable(&call.place);
            let start = format!("  {lead} {place}{}    ", " ".repeat(column.saturating_sub(width(&place))));
            let room = WIDTH.saturating_sub(width(&start));
            let detail =
                if room < 16 { String::new() } else { clip(&printable(&call.detail.replace('\t', " ")), room) };
            self.line(&format!("{start}{}", self.paint(Ink::Faint, &detail)));
        }
    }

    pub fn fact(&mut self, text: &str) {
        self.paragraph("", None, text);
    }

    pub fn likely(&mut self, text: &str) {
        self.paragraph("likely: ", Some(Ink::Green), text);
    }

    pub fn note(&mut self, text: &str) {
        self.paragraph("note: ", Some(Ink::Bold), text);
    }

    /// Every frame as it is, for `--verbose`.
    pub fn whole_stack(&mut self, title: &str, stack: &[Frame]) {
        self.line(&format!("  {title}:"));
        for frame in stack {
            let address = frame.address.map_or(String::new(), |address| format!("{address} "));
            let place = position(frame).map_or(String::new(), |place| format!(" ({place})"));
            self.line(&printable(&format!("    {address}{}{place}", frame.function.as_deref().unwrap_or("?"))));
        }
    }

    fn paragraph(&mut self, lead: &str, ink: Option<Ink>, text: &str) {
        for (at, line) in wrap(&printable(text), WIDTH - 2 - lead.len()).iter().enumerate() {
            let lead = match (at, ink) {
                (0, Some(ink)) => self.paint(ink, lead.trim_end()) + " ",
                (0, None) => lead.to_owned(),
                _ => " ".repeat(lead.len()),
            };
            self.line(&format!("  {lead}{line}"));
        }
    }
}

impl Step<'_> {
    /// Without source, such a step would only repeat the location.
    fn is_only_a_pointer(&self) -> bool {
        self.primary && matches!(self.label, Label::Pointing(_))
    }

    fn under_source(&self, function: Option<String>) -> String {
        let function = function.map_or(String::new(), |name| format!(", in {name}"));
        match &self.label {
            Label::Here(lead, tail) => format!("{lead} here{function}{tail}"),
            Label::Pointing(text) | Label::Quoted(text) => format!("{text}{function}"),
        }
    }

    fn in_words(&self) -> String {
        let place = self.site.frame.map(describe).unwrap_or_default();
        match &self.label {
            Label::Here(lead, tail) if tail.starts_with(" by ") || tail.starts_with(" with ") => {
                format!("{lead} in {place},{tail}")
            }
            Label::Here(lead, tail) => format!("{lead} in {place}{tail}"),
            Label::Pointing(_) => format!("used in {place}"),
            Label::Quoted(text) => format!("{text}: {place}"),
        }
    }
}

/// The line as it is shown, cut to `room` columns around the span, and the span's columns in it.
fn excerpt(text: &str, span: Range<usize>, room: usize) -> (String, Range<usize>) {
    let show = |part: &str| printable(&part.replace('\t', "    ")).into_owned();
    let (mut before, marked, after) = (show(&text[..span.start]), show(&text[span.clone()]), show(&text[span.end..]));
    if width(&before) + width(&marked) + 3 > room {
        before = before.trim_start().to_owned();
    }
    if width(&before) + width(&marked) + 3 > room && width(&before) > 24 {
        let tail: Vec<char> = before.chars().rev().take(16).collect();
        before = "...".chars().chain(tail.into_iter().rev()).collect();
    }
    let start = width(&before);
    (clip(&format!("{before}{marked}{after}"), room), start..(start + width(&marked)).min(room))
}
