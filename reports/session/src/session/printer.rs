//! Writes each event to the log, the JSON and the XML, in the form that each one takes.

use super::membership::{Member, Run};
use super::outputs::{Outputs, Stream};
use super::setup::{Setup, Surround};
use crate::classic::{self, Rank, Report};
use crate::ledger::Ledger;
use crate::suppress::Generated;
use crate::text::{printable, terminal_has_colour};
use crate::{Error, Explainer, Style, explain, xml};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Instant;
use vakt_finding::{Finding, Kind, Signal, VERSION};
use vakt_options::{Choice, Color, GenSuppressions, Options, ReportStyle};

pub(super) struct Printer {
    pub pid: u32,
    pub explainer: Explainer,
    pub surround: Option<Surround>,
    pub options: Arc<Options>,
    outputs: Outputs,
    command: Vec<String>,
    started: Instant,
    /// The XML is this process's own, so it writes the opening and the closing. A child that shares it adds errors.
    owns_xml: bool,
    /// The context of each error in the XML, and its `unique` there.
    errors_in_xml: Vec<(usize, usize)>,
    has_errors_in_xml: bool,
    ledger: Option<Ledger>,
    /// The streams that [`begin`](Self::begin) is to give their opening lines.
    to_begin: Vec<Stream>,
    has_ended: bool,
    /// Another checked program forked this process, or became it.
    is_child: bool,
    is_within_line: bool,
    /// The classic style says when the thread changes.
    last_thread: u64,
}

impl Printer {
    pub fn new(setup: Setup, run: &Run, options: Arc<Options>) -> Result<Self, Error> {
        let on_stderr = options.log_file.is_none()
            && options.log_socket.is_none()
            && options.log_fd.is_none_or(|number| number == 2);
        let colour = match options.color {
            Color::Auto => on_stderr && setup.stderr_is_terminal && terminal_has_colour(setup.environment),
            choice => choice == Color::Yes,
        };
        let folder = setup.environment.directory.clone();
        let (pid, outputs) = (std::process::id(), Outputs::new(setup.open, options.clone(), run.ledger));
        let mut printer = Self {
            pid,
            explainer: Explainer::new(Style {
                colour,
                verbose: options.verbose,
                from_log: false,
                folder,
                source_map: options.source_map.clone(),
            }),
            surround: None,
            options,
            outputs,
            command: setup.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            started: Instant::now(),
            owns_xml: true,
            errors_in_xml: Vec::new(),
            has_errors_in_xml: false,
            ledger: run.ledger,
            to_begin: Stream::ALL.into(),
            has_ended: false,
            is_child: setup.continues_log,
            is_within_line: false,
            last_thread: 1,
        };
        match run.member {
            Some(member) => printer.continue_outputs(member),
            None => Stream::ALL.into_iter().try_for_each(|stream| {
                printer.outputs.open(stream, pid, stream == Stream::Xml || !setup.continues_log)
            })?,
        }
        Ok(printer)
    }

    /// Takes over what was open before `exec`. Nothing that fails here may stop the program.
    fn continue_outputs(&mut self, member: Member) {
        for (stream, pid) in Stream::ALL.into_iter().zip(member.files_of) {
            self.outputs.open(stream, pid, false).unwrap_or_else(|error| self.outputs.lose(&error.to_string()));
        }
        let has_own_xml = member.files_of[Stream::Xml as usize] == self.pid;
        self.owns_xml = if self.outputs.is_per_process(Stream::Xml) { has_own_xml } else { member.is_first };
        self.has_errors_in_xml = self.owns_xml && member.has_errors_in_xml;
        self.to_begin.clear();
        for stream in Stream::ALL.into_iter().filter(|_| member.is_checked) {
            let is_xml = stream == Stream::Xml;
            // A document with no errors yet starts afresh, so that it names the new program.
            let needs_file = member.files_of[stream as usize] != self.pid || (is_xml && !self.has_errors_in_xml);
            let has_moved = needs_file && self.move_to_own_file(stream);
            self.to_begin.extend((has_moved || !is_xml).then_some(stream));
        }
    }

    /// After `setuid` or `chroot` this may fail. The parent's file then serves.
    fn move_to_own_file(&mut self, stream: Stream) -> bool {
        if !self.outputs.is_per_process(stream) {
            return false;
        }
        match self.outputs.open(stream, self.pid, true) {
            Ok(()) => {
                self.owns_xml |= stream == Stream::Xml;
                return true;
            }
            // A parent's document may end before this process does.
            Err(error) if stream == Stream::Xml => {
                self.outputs.lose(&error.to_string());
                self.outputs.close(stream);
            }
            Err(error) => self.outputs.complain(&format!("{error}; its parent's file is used")),
        }
        false
    }

    /// A child of `vfork` has its parent's printer.
    pub fn is_callers_own(&self) -> bool {
        self.pid == std::process::id()
    }

    pub fn member(&self, is_first: bool, is_checked: bool) -> Member {
        Member { is_first, is_checked, files_of: self.outputs.files_of, has_errors_in_xml: self.has_errors_in_xml }
    }

    pub fn is_classic(&self) -> bool {
        self.options.report_style == ReportStyle::Classic
    }

    pub fn has_lost_output(&self) -> bool {
        !self.outputs.losses.is_empty()
    }

    pub fn lose(&mut self, complaint: &str) {
        self.outputs.lose(&printable(complaint));
    }

    pub fn writes_json(&self) -> bool {
        self.outputs.is_open(Stream::Json)
    }

    pub fn begin(&mut self) {
        std::mem::take(&mut self.to_begin).into_iter().for_each(|stream| self.begin_stream(stream));
    }

    fn begin_stream(&mut self, stream: Stream) {
        let (tool, parent) = (self.options.tool.name(), std::os::unix::process::parent_id());
        let command: Vec<String> =
            self.command.iter().map(|word| word.replace('\\', "\\\\").replace(' ', "\\ ")).collect();
        let mut preamble = vec![
            format!("Vakt {}, running {tool}", env!("CARGO_PKG_VERSION")),
            format!("Command: {}", command.join(" ")),
        ];
        match stream {
            Stream::Log if self.is_classic() => {
                let is_redirected = self.options.log_file.is_some() || self.options.log_socket.is_some();
                preamble.extend(is_redirected.then(|| format!("Parent PID: {parent}")));
                preamble.push(String::new());
                self.classic_summary(&preamble);
            }
            Stream::Log if self.options.verbose => self.message(&preamble.join("\n")),
            Stream::Json if self.outputs.is_open(stream) => {
                self.json(
                    &json!({"type": "run", "version": VERSION, "tool": tool, "pid": self.pid, "child": self.is_child,
                        "command": self.command}),
                );
            }
            Stream::Xml if self.outputs.is_open(stream) => {
                let run =
                    xml::Run { preamble: &preamble, pid: self.pid, parent, command: &self.command, time: &self.time() };
                self.outputs.write(stream, &xml::opening(&run, &self.options));
            }
            _ => {}
        }
    }

    pub fn after_fork(&mut self, is_checked: bool) {
        self.pid = std::process::id();
        (self.owns_xml, self.has_errors_in_xml, self.is_child) = (false, false, true);
        self.errors_in_xml.clear();
        self.outputs.is_silent = self.options.child_silent_after_fork;
        for stream in Stream::ALL.into_iter().filter(|_| is_checked) {
            if (stream == Stream::Json || !self.outputs.is_silent) && self.move_to_own_file(stream) {
                self.begin_stream(stream);
            }
        }
    }

    /// Days, hours, minutes and seconds since the start.
    fn time(&self) -> String {
        let (elapsed, seconds) = (self.started.elapsed(), self.started.elapsed().as_secs());
        let (days, hours, minutes) = (seconds / 86400, seconds / 3600 % 24, seconds / 60 % 60);
        format!("{days:02}:{hours:02}:{minutes:02}:{:02}.{:03}", seconds % 60, elapsed.subsec_millis())
    }

    /// Lines that are already printable, each with the style's prefix.
    fn prefixed<'a>(&self, lines: impl IntoIterator<Item = &'a String>) -> String {
        self.marked("==", lines)
    }

    fn marked<'a>(&self, mark: &str, lines: impl IntoIterator<Item = &'a String>) -> String {
        let time = if self.options.time_stamp { self.time() + " " } else { String::new() };
        let prefix = if self.is_classic() { format!("{mark}{time}{}{mark} ", self.pid) } else { time };
        lines.into_iter().map(|line| format!("{prefix}{line}\n")).collect()
    }

    pub fn report(&mut self, lines: &[String]) {
        self.write_lines(&self.prefixed(lines));
    }

    pub fn message(&mut self, text: &str) {
        let lead = if self.is_classic() { "" } else { "vakt: " };
        self.report(&Vec::from_iter(text.lines().map(|line| format!("{lead}{}", printable(line)))));
    }

    /// The classic style marks the lines of a trace with dashes.
    pub fn trace(&mut self, line: &str) {
        match self.is_classic() {
            true => self.write_lines(&self.marked("--", [&printable(line).to_string()])),
            false => self.message(line),
        }
    }

    /// The classic style marks the program's own lines with stars.
    pub fn relay(&mut self, thread: u32, text: &str) {
        if self.options.xml && self.outputs.write(Stream::Xml, &xml::client_message(thread, text)) {
            return;
        }
        let lead = if self.is_classic() { format!("**{}** ", self.pid) } else { String::new() };
        let mut lines = String::new();
        for line in text.split_inclusive('\n') {
            let lead = if std::mem::replace(&mut self.is_within_line, !line.ends_with('\n')) { "" } else { &lead };
            let end = if self.is_within_line { "" } else { "\n" };
            lines += &format!("{lead}{}{end}", printable(line.trim_end_matches('\n')));
        }
        self.outputs.write(Stream::Log, &lines);
    }

    /// Ends a line that the program left open, since readers look for the prefix at a line's start.
    fn write_lines(&mut self, lines: &str) {
        if std::mem::take(&mut self.is_within_line) {
            self.outputs.write(Stream::Log, "\n");
        }
        self.outputs.write(Stream::Log, lines);
    }

    /// As with Valgrind, XML takes the place of the classic log.
    pub fn classic_log(&mut self, lines: &[String]) {
        if self.is_classic() && !self.options.xml {
            self.report(&safe(lines));
        }
    }

    pub fn classic_summary(&mut self, lines: &[String]) {
        if !self.options.quiet {
            self.classic_log(lines);
        }
    }

    pub fn json(&mut self, record: &Value) {
        self.outputs.write(Stream::Json, &format!("{record}\n"));
    }

    pub fn report_lines(&mut self, finding: &Finding, rank: Rank) -> Vec<String> {
        if self.is_classic() {
            return safe(&Report::new(finding, rank).lines(&self.options));
        }
        let mut finding = finding.clone();
        for frame in finding.stacks_mut().flatten().filter(|frame| !self.options.demangle && frame.is_own()) {
            frame.function = frame.linkage_name.take().or(frame.function.take());
        }
        self.explainer.render(&finding).lines().chain([""]).map(str::to_owned).collect()
    }

    pub fn json_finding(&mut self, finding: &Finding) {
        self.outputs.write(Stream::Json, &(finding.to_json() + "\n"));
    }

    /// Writes the finding everywhere, the JSON first in case the process is killed. Returns its lines in the log.
    pub fn finding(&mut self, context: usize, finding: &Finding, rank: Rank) -> Vec<String> {
        self.json_finding(finding);
        // Valgrind tells of these only as the end of the process.
        let is_only_a_signal =
            finding.kind == Kind::FatalSignal || (finding.kind == Kind::StackOverflow && finding.signal.is_some());
        let suppression = (self.options.gen_suppressions != GenSuppressions::No).then(|| Generated::new(finding));
        let mut is_in_xml = false;
        if self.outputs.is_open(Stream::Xml) && !is_only_a_signal {
            let unique = self.ledger.map_or(context, Ledger::next_xml_number);
            let record = xml::error(unique, finding, &Report::new(finding, rank), suppression.as_ref(), &self.options);
            is_in_xml = self.outputs.write(Stream::Xml, &record);
            self.has_errors_in_xml = true;
            self.errors_in_xml.extend(finding.leak.is_none().then_some((context, unique)));
        }
        if self.is_classic() && (is_in_xml || is_only_a_signal) {
            return Vec::new();
        }
        let lines = self.report_lines(finding, rank);
        let thread = classic::thread_number(finding);
        let changed = std::mem::replace(&mut self.last_thread, thread) != thread;
        let heading = (changed && self.is_classic()).then(|| format!("Thread {thread}:"));
        let markers = &self.options.error_markers;
        let text = self.prefixed(markers.begin.iter().chain(&heading).chain(&lines).chain(&markers.end));
        let [before, after] = self.surround.map(|surround| surround(finding)).unwrap_or_default();
        self.write_lines(&(before + &text + &after + &suppression.map(|entry| entry.text()).unwrap_or_default()));
        lines
    }

    /// Whether a signal that is no crash is written with its stack.
    pub fn tells_of_any_signal(&self) -> bool {
        self.options.xml || (self.is_classic() && !self.options.quiet)
    }

    pub fn ended_by(&mut self, finding: &Finding, signal: &Signal, code: i32) {
        self.outputs.write(Stream::Xml, &xml::fatal_signal(finding, signal, code, &self.options));
        self.classic_summary(&classic::termination(finding, signal, &self.options));
        if !self.is_classic() && !self.options.quiet {
            self.message(&format!("the program was ended by {}", explain::describe_signal(signal)));
        }
    }

    /// `is_told` if the finding itself was just written; otherwise `earlier` may name the one that the signal ends.
    pub fn crashed(&mut self, finding: &Finding, signal: &Signal, code: i32, is_told: bool, earlier: Option<&str>) {
        if !is_told {
            self.json(&json!({"type": "signal", "version": VERSION, "pid": self.pid, "fingerprint": earlier, "signal": signal}));
        }
        self.outputs.write(Stream::Xml, &xml::fatal_signal(finding, signal, code, &self.options));
        if self.is_classic() {
            self.report(&safe(&classic::termination(finding, signal, &self.options)));
        } else if !is_told {
            let place = if earlier.is_some() { " at that operation" } else { "" };
            self.message(&format!("the program was stopped{place} by {}", explain::describe_signal(signal)));
        }
    }

    /// Marks, once, that what follows are the closing summaries.
    pub fn program_ended(&mut self) {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.classic_summary(&[String::new()]);
            self.finish_xml();
        }
    }

    pub fn finish_xml(&mut self) {
        if self.owns_xml {
            self.outputs.write(Stream::Xml, &xml::finished(&self.time()));
        }
    }

    pub fn errors_in_xml(&self) -> &[(usize, usize)] {
        &self.errors_in_xml
    }

    pub fn close_xml(&mut self, closing: &str) {
        if self.owns_xml {
            self.outputs.end_xml(closing);
        }
    }
}

fn safe(lines: &[String]) -> Vec<String> {
    lines.iter().map(|line| printable(line).into_owned()).collect()
}
