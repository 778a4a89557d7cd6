//! Says what went wrong in the program's own terms, for a finding from any source.
//!
//! A report is a sentence, the source lines in time order, a picture, further facts, the calls and one guess. Each
//! part has its own module and is left out when it has nothing to say; `page` alone knows about columns and colour.
#![forbid(unsafe_code)]

mod calls;
mod expression;
mod facts;
mod found_late;
mod likely;
mod loss;
pub mod markup;
mod page;
mod picture;
mod public_names;
mod severity;
mod signal;
mod site;
mod story;
mod subject;
mod summary;
pub mod text;
mod undefined_behavior;

pub use expression::{Line, Target};
pub use severity::{Severity, severity};
pub use signal::describe as describe_signal;
pub use subject::family;
pub use summary::amount;

use page::Page;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use subject::Subject;
use vakt_finding::{Finding, Frame};
use vakt_options::Moved;
use vakt_source::{Sources, Standing};

/// The finding's first sentence, made afresh from its facts.
pub fn summary(finding: &Finding) -> String {
    summary::sentence(&Subject::new(finding))
}

#[derive(Clone, Debug, Default)]
pub struct Style {
    pub colour: bool,
    /// Add every stack whole, with its addresses.
    pub verbose: bool,
    /// The findings were read from another tool's log, which changes the advice on missing names.
    pub from_log: bool,
    /// Relative source paths start here, and paths below it are shown without it. Empty means the current folder.
    pub folder: PathBuf,
    /// Folders as the compiler recorded them, each with the one where its files are now.
    pub source_map: Vec<Moved>,
}

/// Renders a series of findings. It keeps the source files that it has read, and gives general advice only once.
pub struct Explainer {
    style: Style,
    pub sources: Sources,
    already_said: HashSet<String>,
}

impl Explainer {
    pub fn new(style: Style) -> Self {
        Self {
            sources: Sources::new(style.folder.clone()).with_map(style.source_map.clone()),
            style,
            already_said: HashSet::new(),
        }
    }

    /// Fills in what follows from the facts: the text of source lines, then `summary` and `fingerprint` if they are
    /// empty. Call it before writing a finding as JSON.
    pub fn complete(&mut self, finding: &mut Finding) {
        self.attach_sources(finding);
        if finding.summary.is_empty() {
            finding.summary = summary(finding);
        }
        finding.fingerprint = Some(finding.fingerprint_or_computed());
    }

    pub fn attach_sources(&mut self, finding: &mut Finding) {
        for frame in finding.stacks_mut().flatten().filter(|frame| frame.is_own()) {
            self.sources.attach(frame);
        }
        if let Some(declared) = finding.object.as_mut().and_then(|object| object.declared.as_mut()) {
            self.sources.attach(declared);
        }
    }

    pub fn source_line(&mut self, path: &str, line: u32) -> Option<String> {
        self.sources.line(path, line).map(str::to_owned)
    }

    /// The guess at the cause, without its `likely:`.
    pub fn likely(&mut self, finding: &Finding) -> Option<String> {
        let subject = Subject::new(finding);
        likely::guess(&subject, &likely::Context::read(&subject, &mut self.sources))
    }

    /// The whole report. It ends with one line break.
    pub fn render(&mut self, finding: &Finding) -> String {
        let mut finding = finding.clone();
        self.complete(&mut finding);
        let subject = Subject::new(&finding);
        let story = story::tell(&subject);
        let picture = picture::draw(&subject);

        let mut page = Page::new(self.style.colour, severity(&finding));
        page.headline(severity(&finding), &finding.summary, finding.kind);
        if let Some(frame) = subject.site.frame {
            let file = frame.file.as_deref().map(|file| self.sources.mapped(file).to_string_lossy().into_owned());
            page.location(frame, file.as_deref().map(|file| self.short_path(file)));
        }
        page.story(&story);
        page.gap();
        page.picture(picture.as_deref().unwrap_or_default());
        page.gap();
        facts::facts(&subject, picture.is_some()).iter().for_each(|fact| page.fact(fact));
        if let Some(lesson) = facts::lesson(&subject).filter(|lesson| self.is_news(lesson)) {
            page.fact(lesson);
        }
        page.gap();
        calls::chains(&story).iter().for_each(|chain| page.calls(chain));
        page.gap();
        if let Some(guess) = self.likely(&finding) {
            page.likely(&guess);
        }
        page.gap();
        let missing = [self.doubts_of_source(&story), facts::missing(&subject, self.style.from_log)];
        let missing = missing.into_iter().flatten().filter(|note| self.is_news(note));
        finding.notes.iter().cloned().chain(missing).for_each(|note| page.note(&note));
        if self.style.verbose {
            page.gap();
            add_details(&mut page, &finding);
        }
        page.finish()
    }

    /// Names the story's files that are not, or may not be, what was compiled.
    fn doubts_of_source(&self, story: &story::Story) -> Vec<String> {
        let doubt = |frame: &Frame| {
            let (path, name) = (frame.file.as_deref()?, frame.file_name()?);
            match self.sources.known_standing(path) {
                _ if frame.source_changed => {
                    Some(format!("{name} has changed since it was compiled, so its lines are not shown. Build again."))
                }
                Some(Standing::Newer) => Some(format!(
                    "{name} is newer than the program. Its lines are shown because they still fit the compiled code."
                )),
                _ => None,
            }
        };
        story.steps.iter().filter_map(|step| doubt(step.site.frame?)).collect()
    }

    fn is_news(&mut self, text: &str) -> bool {
        self.already_said.insert(text.to_owned())
    }

    /// A path that still opens from the reader's folder, or the file's name when that would be long.
    fn short_path<'a>(&self, file: &'a str) -> &'a str {
        let below = Path::new(file).strip_prefix(&self.style.folder).ok().and_then(Path::to_str);
        let path = below.filter(|_| self.style.folder.parent().is_some()).unwrap_or(file).trim_start_matches("./");
        if path.len() <= 56 { path } else { path.rsplit(['/', '\\']).next().unwrap_or(path) }
    }
}

fn add_details(page: &mut Page, finding: &Finding) {
    if let Some(address) = finding.access.as_ref().and_then(|access| access.address) {
        page.fact(&format!("address: {address}"));
    }
    let Finding { stack, allocated, freed, origin, other, .. } = finding;
    for (title, stack) in
        [("stack", stack), ("allocated", allocated), ("freed", freed), ("origin", origin), ("other", other)]
    {
        if !stack.is_empty() {
            page.whole_stack(title, stack);
        }
    }
}
