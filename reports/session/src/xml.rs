//! Valgrind's XML, protocol 4: the one version that all its clients read. Each function gives one whole record.

use crate::classic::{self, Report};
use crate::markup::escape;
use crate::suppress::{Generated, PLACEHOLDER_NAME};
use std::fmt::Display;
use vakt_finding::{Finding, Frame, Signal};
use vakt_options::{Choice, Options, Tool};

#[derive(Default)]
struct Writer {
    text: String,
    depth: usize,
}

impl Writer {
    fn line(&mut self, markup: &str) {
        self.text += &format!("{:1$}{markup}\n", "", self.depth * 2);
    }

    fn value(&mut self, tag: &str, value: impl Display) {
        self.line(&format!("<{tag}>{}</{tag}>", escape(&value.to_string())));
    }

    fn optional(&mut self, tag: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.value(tag, value);
        }
    }

    fn group(&mut self, tag: &str, inside: impl FnOnce(&mut Self)) {
        self.line(&format!("<{tag}>"));
        self.depth += 1;
        inside(self);
        self.depth -= 1;
        self.line(&format!("</{tag}>"));
        if self.depth == 0 {
            self.line("");
        }
    }

    /// The protocol has no empty stack.
    fn stack(&mut self, stack: &[Frame], options: &Options) {
        let unknown = [Frame::default()];
        let stack = if stack.is_empty() { &unknown } else { stack };
        let on_stack = stack.iter().filter(|frame| !frame.tail_call);
        self.group("stack", |xml| on_stack.for_each(|frame| xml.group("frame", |xml| xml.frame(frame, options))));
    }

    fn frame(&mut self, frame: &Frame, options: &Options) {
        self.value("ip", format!("0x{:X}", frame.address.unwrap_or_default().0));
        self.optional("obj", frame.module.as_ref());
        self.optional("fn", classic::function(frame, options));
        self.optional("dir", frame.file.as_ref().and_then(|file| file.rsplit_once('/')).map(|(folder, _)| folder));
        self.optional("file", frame.file_name());
        self.optional("line", frame.line);
    }

    fn status(&mut self, state: &str, time: &str) {
        self.group("status", |xml| {
            xml.value("state", state);
            xml.value("time", format!("{time} "));
        });
    }

    fn command(&mut self, tag: &str, words: &[String]) {
        self.group(tag, |xml| {
            words.iter().enumerate().for_each(|(at, word)| xml.value(if at == 0 { "exe" } else { "arg" }, word))
        });
    }
}

fn escape_lines(text: &str) -> String {
    Vec::from_iter(text.lines().map(escape)).join("\n")
}

pub(crate) struct Run<'a> {
    pub preamble: &'a [String],
    pub pid: u32,
    pub parent: u32,
    pub command: &'a [String],
    pub time: &'a str,
}

pub(crate) fn opening(run: &Run, options: &Options) -> String {
    let mut xml = Writer { text: "<?xml version=\"1.0\"?>\n\n<valgrindoutput>\n\n".to_owned(), depth: 0 };
    // Clients know neither of these, and their errors are Memcheck's.
    let tool =
        if matches!(options.tool, Tool::Addrcheck | Tool::Sgcheck) { Tool::Memcheck } else { options.tool }.name();
    xml.value("protocolversion", 4);
    xml.value("protocoltool", tool);
    xml.line("");
    xml.group("preamble", |xml| run.preamble.iter().for_each(|line| xml.value("line", line)));
    xml.value("pid", run.pid);
    xml.value("ppid", run.parent);
    xml.value("tool", tool);
    xml.optional("usercomment", options.xml_user_comment.as_ref());
    xml.line("");
    xml.group("args", |xml| {
        let words = options.words.iter().map(|word| word.to_string_lossy().into_owned());
        xml.command("vargv", &Vec::from_iter(["vakt".to_owned()].into_iter().chain(words)));
        xml.command("argv", run.command);
    });
    xml.status("RUNNING", run.time);
    xml.text
}

pub(crate) fn error(
    unique: usize,
    finding: &Finding,
    report: &Report,
    suppression: Option<&Generated>,
    options: &Options,
) -> String {
    let mut xml = Writer::default();
    xml.group("error", |xml| {
        xml.value("unique", format!("{unique:#x}"));
        xml.value("tid", classic::thread_number(finding));
        xml.value("kind", report.xml_kind);
        match &finding.leak {
            Some(leak) => xml.group("xwhat", |xml| {
                xml.value("text", &report.headline);
                xml.value("leakedbytes", leak.bytes.unwrap_or(0) + leak.indirect_bytes.unwrap_or(0));
                xml.value("leakedblocks", leak.blocks.unwrap_or(0));
            }),
            None => xml.value("what", &report.headline),
        }
        xml.stack(report.stack, options);
        for (sentence, stack) in &report.details {
            xml.value("auxwhat", sentence);
            if !stack.is_empty() {
                xml.stack(stack, options);
            }
        }
        if let Some(suppression) = suppression {
            xml.group("suppression", |xml| {
                xml.value("sname", PLACEHOLDER_NAME);
                xml.value("skind", &suppression.kind);
                xml.optional("skaux", suppression.extra.as_ref());
                for (key, name) in &suppression.frames {
                    xml.line(&format!("<sframe> <{key}>{}</{key}> </sframe>", escape(name)));
                }

                xml.line(&format!("<rawtext>\n{}\n</rawtext>", escape_lines(&suppression.text())));
            });
        }
    });
    xml.text
}

pub(crate) fn fatal_signal(finding: &Finding, signal: &Signal, code: i32, options: &Options) -> String {
    let mut xml = Writer::default();
    xml.group("fatal_signal", |xml| {
        xml.value("tid", classic::thread_number(finding));
        xml.optional("signo", signal.number);
        xml.value("signame", &signal.name);
        xml.value("sicode", code);
        xml.optional("event", classic::event(signal));
        xml.optional("siaddr", signal.address);
        xml.stack(&finding.stack, options);
    });
    xml.text
}

pub(crate) fn client_message(thread: u32, text: &str) -> String {
    let mut xml = Writer::default();
    xml.group("clientmsg", |xml| {
        xml.value("tid", thread);
        xml.line(&format!("<text>{}</text>", escape_lines(text)));
    });
    xml.text
}

pub(crate) fn finished(time: &str) -> String {
    let mut xml = Writer::default();
    xml.status("FINISHED", time);
    xml.text
}

/// How often each error came, by its `unique`, and how often each suppression was used, by its name.
pub(crate) fn closing(errors: &[(u64, usize)], suppressions: &[(u64, &str)]) -> String {
    let mut xml = Writer::default();
    let pair = |xml: &mut Writer, count: u64, tag: &str, value: &str| {
        xml.group("pair", |xml| {
            xml.value("count", count);
            xml.value(tag, value);
        });
    };
    xml.group("errorcounts", |xml| {
        errors.iter().for_each(|&(count, unique)| pair(xml, count, "unique", &format!("{unique:#x}")))
    });
    xml.group("suppcounts", |xml| suppressions.iter().for_each(|&(count, name)| pair(xml, count, "name", name)));
    xml.text + "</valgrindoutput>\n\n"
}
