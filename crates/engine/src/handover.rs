//! What a process passes to the engine that `exec` puts in its place, as that one's first argument.

use crate::sandbox::Sandbox;
use std::ffi::OsStr;
use std::os::fd::RawFd;
use vakt_report::Member;

#[derive(Debug, PartialEq, Eq)]
pub struct Handover {
    pub(crate) member: Member,
    /// The soft and hard limits on address space and on data.
    pub(crate) memory_limits: [[u64; 2]; 2],
    pub(crate) file_limits: [u64; 2],
    pub(crate) sandbox: Sandbox,
    /// The label and number of each of the engine's descriptors that stays open.
    pub(crate) descriptors: Vec<(u64, RawFd)>,
}

impl Handover {
    const PREFIX: &str = "--continue-after-exec=";

    pub(crate) fn word(&self) -> String {
        let Member { is_first, is_checked, files_of: [log, json, xml], has_errors_in_xml } = self.member;
        let member = [[is_first.into(), is_checked.into()], [log, json], [xml, has_errors_in_xml.into()]];
        let descriptors = self.descriptors.iter().map(|&(label, fd)| [label, fd as u64]);
        let member = member.into_iter().map(|pair| pair.map(u64::from));
        let pairs = member.chain(self.memory_limits).chain([self.file_limits]).chain(descriptors);
        let numbers = Vec::from_iter(pairs.flatten().map(|number| number.to_string()));
        format!("{}{};{}", Self::PREFIX, numbers.join(","), self.sandbox.to_text())
    }

    /// After it come the options, `--`, the program's path, and its arguments from the zeroth.
    pub fn from_word(word: &OsStr) -> Option<Self> {
        let (numbers, sandbox) = word.to_str()?.strip_prefix(Self::PREFIX)?.split_once(';')?;
        let numbers = numbers.split(',').map(|number| number.parse().ok());
        let numbers: Vec<u64> = numbers.collect::<Option<_>>()?;
        let (&[[first, checked], [log, json], [xml, errors], space, data, file_limits, ref descriptors @ ..], []) =
            numbers.as_chunks::<2>()
        else {
            return None;
        };
        let files_of = [log, json, xml].map(|pid| pid as u32);
        Some(Self {
            member: Member { is_first: first != 0, is_checked: checked != 0, files_of, has_errors_in_xml: errors != 0 },
            memory_limits: [space, data],
            file_limits,
            sandbox: Sandbox::from_text(sandbox)?,
            descriptors: descriptors.iter().map(|&[label, fd]| (label, fd as RawFd)).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handover_survives_as_a_word() {
        let handover = Handover {
            member: Member { is_first: true, is_checked: false, files_of: [7, 8, 9], has_errors_in_xml: true },
            memory_limits: [[1, u64::MAX], [3, 4]],
            file_limits: [5, 6],
            sandbox: Sandbox::default(),
            descriptors: vec![(2, 1030), (u64::MAX, 1031)],
        };
        assert_eq!(Handover::from_word(handover.word().as_ref()), Some(handover));
        assert_eq!(Handover::from_word("--continue-after-exec=1,2,3;".as_ref()), None);
    }
}
