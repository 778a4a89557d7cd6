//! JUnit's XML, as Jenkins, GitLab and their kind read it: a test case for each finding.

use crate::{Merged, relative};
use std::io::{self, Write};
use std::path::Path;
use vakt_explain::markup::Escaped;
use vakt_explain::{Explainer, Severity, severity};

pub fn write(merged: &Merged, explainer: &mut Explainer, root: &Path, out: &mut dyn Write) -> io::Result<()> {
    let findings = merged.entries().count();
    let failures = merged.entries().filter(|entry| severity(&entry.finding) != Severity::Note).count();
    let (caveats, tests) = (merged.caveats(), findings.max(1));
    let skipped = caveats.len();
    let totals = format!(r#"name="vakt" tests="{}" failures="{failures}" errors="0""#, tests + skipped);
    writeln!(
        out,
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>\n<testsuite {totals} skipped=\"{skipped}\">"
    )?;
    // Several readers take a suite with no tests for a failed run.
    if findings == 0 {
        writeln!(out, r#"<testcase classname="vakt" name="no findings"/>"#)?;
    }
    for finding in merged.entries().map(|entry| &entry.finding) {
        let place = finding.place();
        // Readers follow a test from run to run by its name, so the name holds no line or size.
        let function = place.and_then(|frame| frame.short_function()).unwrap_or_else(|| finding.kind.to_string());
        let name = format!("{function} ({})", finding.fingerprint_or_computed());
        write!(out, r#"<testcase classname="vakt.{}" name="{}""#, finding.kind, Escaped(&name))?;
        if let Some((file, line)) = place.and_then(|frame| frame.file.as_deref().zip(frame.line)) {
            write!(out, r#" file="{}" line="{line}""#, Escaped(relative(file, root)))?;
        }
        let report = explainer.render(finding);
        let (summary, report) = (Escaped(&finding.summary), Escaped(&report));
        match severity(finding) {
            Severity::Note => writeln!(out, ">\n<system-out>{report}</system-out>")?,
            _ => writeln!(out, ">\n<failure type=\"{}\" message=\"{summary}\">{report}</failure>", finding.kind)?,
        }
        writeln!(out, "</testcase>")?;
    }
    for line in caveats.iter().map(|line| Escaped(line)) {
        writeln!(out, r#"<testcase classname="vakt.unchecked" name="{line}"><skipped/></testcase>"#)?;
    }
    writeln!(out, "</testsuite>\n</testsuites>")
}
