//! Valgrind's report of a death by signal.

use crate::report::{Report, Role};
use crate::token::Token;
use vakt_finding::{Kind, Signal};

pub fn is_death(report: &Report) -> bool {
    report.role == Role::Death
}

pub fn die(report: &mut Report, signal: &str, number: Option<u32>) {
    report.role = Role::Death;
    if report.finding.kind != Kind::StackOverflow {
        report.name(if signal == "SIGSEGV" { Kind::WildAccess } else { Kind::FatalSignal }, "Process terminating");
    }
    let name = if signal.is_empty() { format!("signal {}", number.unwrap_or_default()) } else { signal.to_owned() };
    let number = number.map(u32::cast_signed);
    report.finding.signal.get_or_insert(Signal { name, number, ..Signal::default() });
}

pub fn fault(report: &mut Report, token: &Token<'_>) {
    let Some(signal) = &mut report.finding.signal else { return };
    let codes = [("Access", "SEGV_MAPERR"), ("Bad", "SEGV_ACCERR"), ("Integer", "FPE_INTDIV")];
    signal.code = codes.iter().find(|(word, _)| token.text(1).starts_with(word)).map(|&(_, code)| code.to_owned());
    report.address = token.address(2);
}
