//! Decides whether a file on disk is the text that was compiled.
//!
//! A checksum settles it, but gcc and rustc record none. Time stamps alone mislead both ways: a fresh checkout is newer
//! than the program, and a program that was copied is newer than any edit. So the text is held against the debug
//! information. Each declaration must be on its line, and each piece of code must begin where a token does.

use crate::file::File;
use std::collections::HashSet;
use std::time::SystemTime;
use vakt_symbols::CompiledFile;

/// How a source file stands to the program that was built from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It has the recorded checksum, or it is no newer than the program and fits the debug information.
    AsCompiled,
    /// It fits, but was written after the program: a copy, or an edit that moved nothing. It may be quoted with that
    /// said, and proves nothing.
    Newer,
    Changed,
    Absent,
}

/// Macros declare names that their lines do not show. A file is doubted only if more than one in this many is astray.
const NAMES_FOR_EACH_STRAY: usize = 2;

pub(crate) fn standing(file: &File, compiled: &CompiledFile, built_at: Option<SystemTime>) -> Standing {
    if let Some(md5) = compiled.md5 {
        return if md5 == file.md5 { Standing::AsCompiled } else { Standing::Changed };
    }
    let is_newer = file.written_at.zip(built_at).is_none_or(|(written, built)| written > built);
    let code_fits = |&(line, column): &(u32, u32)| {
        // Columns are off in code that was preprocessed first or generated, so they count only where there is doubt.
        file.line(line).is_some_and(|text| begins_token(text, if is_newer { column } else { 0 }))
    };
    // Code that a compiler makes up for the whole file is put on its first line.
    match compiled.code.iter().filter(|(line, _)| *line > 1).all(code_fits)
        && declarations_fit(file, &compiled.declarations)
    {
        true if is_newer => Standing::Newer,
        true => Standing::AsCompiled,
        false => Standing::Changed,
    }
}

fn declarations_fit(file: &File, declarations: &[(u32, String)]) -> bool {
    // A name that is nowhere in the file was made up by the compiler or by a macro.
    let written: HashSet<&str> = words(&file.text).collect();
    let known = Vec::from_iter(declarations.iter().filter(|(_, name)| written.contains(name.as_str())));
    let is_astray = |(line, name): &&&(u32, String)| {
        let text = file.line(*line).unwrap_or("");
        !words(text).any(|word| word == name) && !may_use_macro(text)
    };
    known.iter().filter(is_astray).count() * NAMES_FOR_EACH_STRAY <= known.len()
}

/// By the habits of C and the rules of Rust.
fn may_use_macro(line: &str) -> bool {
    let is_in_capitals = |word: &str| word.contains(char::is_uppercase) && !word.contains(char::is_lowercase);
    words(line).any(is_in_capitals) || line.contains("!(") || line.contains("#[")
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character| !is_in_word(character)).filter(|word| !word.is_empty())
}

/// Whether a compiler could have given this column to a piece of code.
pub(crate) fn begins_token(line: &str, column: u32) -> bool {
    // What is not UTF-8 is not where its bytes were.
    if column == 0 || line.contains(char::REPLACEMENT_CHARACTER) {
        return !line.is_empty();
    }
    let Some((before, rest)) = line.split_at_checked(column as usize - 1) else { return false };
    match rest.chars().next().filter(|first| !first.is_whitespace()) {
        Some(first) => !(is_in_word(first) && before.ends_with(is_in_word)),
        // rustc puts the return of a function or a closure just after its end.
        None => before.ends_with(['}', ')', ']']) || (rest.is_empty() && !before.is_empty()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    const TEXT: &str = "int main(void) {\n    int cells[10];\n    cells[10] = 1;\n}\n";

    fn judge(text: &str, is_newer: bool, md5: Option<[u8; 16]>) -> Standing {
        let built_at = SystemTime::UNIX_EPOCH + Duration::from_secs(1);
        let file = File::new(text.as_bytes(), Some(built_at + Duration::from_secs(is_newer.into()))).unwrap();
        let declarations = vec![(1, "main".into()), (2, "cells".into()), (1, "__func__".into())];
        let code = vec![(1, 16), (3, 15), (4, 1)];
        standing(&file, &CompiledFile { md5, code, declarations }, Some(built_at))
    }

    #[test]
    fn a_checksum_outweighs_time_stamps() {
        let md5 = Some(md5::compute(TEXT).0);
        assert_eq!(judge(TEXT, true, md5), Standing::AsCompiled);
        assert_eq!(judge(&TEXT.replace("= 1", "= 2"), false, md5), Standing::Changed);
    }

    #[test]
    fn a_copy_fits_and_an_edit_does_not() {
        assert_eq!(judge(TEXT, false, None), Standing::AsCompiled);
        assert_eq!(judge(TEXT, true, None), Standing::Newer);
        assert_eq!(judge(&TEXT.replace('\n', "\r\n"), true, None), Standing::Newer);
        assert_eq!(judge(&TEXT.replace("[10] =", "[9] ="), true, None), Standing::Changed);
        for is_newer in [false, true] {
            assert_eq!(judge(&format!("// one\n// two\n{TEXT}"), is_newer, None), Standing::Changed);
            assert_eq!(judge("", is_newer, None), Standing::Changed);
        }
    }
}
