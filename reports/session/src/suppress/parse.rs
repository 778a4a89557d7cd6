//! Reads suppression files in Valgrind's format.

use super::entry::{Pattern, Suppression};
use super::kind::{has_argument, kinds_of};
use super::spelling::without_wrappers;
use vakt_options::{Set, closest};

type Lines<'a> = [(usize, &'a str)];

/// The error starts with the number of the line at fault.
pub(super) fn parse(text: &str, file: &str) -> Result<Vec<Suppression>, String> {
    let numbered = (1..).zip(text.lines().flat_map(|line| line.split('\r')).map(str::trim));
    let lines: Vec<(usize, &str)> = numbered.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).collect();
    let mut suppressions = Vec::new();
    let mut rest = &lines[..];
    while let [(number, first), after @ ..] = rest {
        if *first != "{" {
            return Err(format!("line {number}: expected \"{{\" on a line of its own, found {}", quote(first)));
        }
        let end = after.iter().position(|(_, line)| matches!(*line, "{" | "}")).filter(|&end| after[end].1 == "}");
        let end = end.ok_or_else(|| format!("line {number}: this entry has no closing \"}}\""))?;
        suppressions.extend(entry(*number, &after[..end], file)?);
        rest = &after[end + 1..];
    }
    Ok(suppressions)
}

/// `None` for an entry that is meant for a tool that Vakt does not have.
fn entry(opening: usize, lines: &Lines, file: &str) -> Result<Option<Suppression>, String> {
    let [(name_line, name), (kind_line, tools_and_kind), rest @ ..] = lines else {
        return Err(format!("line {opening}: an entry needs a name, a kind such as Memcheck:Leak, and frames"));
    };
    let mut rest = rest;
    let (tools, kind) = match tools_and_kind.split_once(':') {
        Some(("fun" | "obj" | "src" | "match-leak-kinds", _)) => {
            return Err(format!("line {name_line}: an entry needs a name, then a kind such as Memcheck:Leak"));
        }
        Some((tools, kind)) => (tools, kind.trim()),
        None => {
            return Err(format!(
                "line {kind_line}: expected a kind such as Memcheck:Leak, found {}",
                quote(tools_and_kind)
            ));
        }
    };
    let known: Vec<&str> = tools.split(',').filter_map(|tool| kinds_of(tool.trim())).flatten().collect();
    if known.is_empty() {
        return match closest(tools, ["Memcheck", "Helgrind"])
            .filter(|_| !tools.to_ascii_lowercase().contains("sgcheck"))
        {
            Some(tool) => Err(format!("line {kind_line}: unknown tool {}; did you mean {tool:?}?", quote(tools))),
            None => Ok(None),
        };
    }
    if !known.contains(&kind) {
        let advice = closest(kind, known.iter().copied())
            .map_or_else(|| format!("choose from {}", known.join(", ")), |kind| format!("did you mean {kind:?}?"));
        return Err(format!("line {kind_line}: unknown kind {}; {advice}", quote(tools_and_kind)));
    }

    let (mut argument, mut classes) = (None, Set::all());
    match rest {
        [(number, line), after @ ..] if has_argument(kind) => {
            if pattern(line).is_some() {
                return Err(format!("line {number}: {kind} needs a line such as write(buf) before the frames"));
            }
            (argument, rest) = (Some((*line).to_owned()), after);
        }
        [(number, line), after @ ..] if matches!(kind, "Leak" | "leak") && line.starts_with("match-leak-kinds") => {
            let list = line.split_once(':').map_or("", |(_, list)| list);
            (classes, rest) = (Set::from_list(list).map_err(|error| format!("line {number}: {error}"))?, after);
        }
        _ => {}
    }
    let frame = |(number, line): &(usize, &str)| {
        pattern(line).ok_or_else(|| format!("line {number}: expected fun:, obj:, src: or ..., found {}", quote(line)))
    };
    let frames = rest.iter().map(frame).collect::<Result<Vec<_>, _>>()?;
    if frames.iter().all(|frame| matches!(frame, Pattern::AnyFrames)) {
        return Err(format!("line {name_line}: {} needs at least one fun:, obj: or src: line", quote(name)));
    }
    let (name, place) = ((*name).to_owned(), format!("{file}:{name_line}"));
    Ok(Some(Suppression {
        name,
        place,
        kind: kind.to_owned(),
        argument,
        classes,
        frames: without_wrappers(frames),
        uses: 0,
        bytes: 0,
        blocks: 0,
    }))
}

fn pattern(line: &str) -> Option<Pattern> {
    if line == "..." {
        return Some(Pattern::AnyFrames);
    }
    let (key, value) = line.split_once(':')?;
    let value = value.trim().to_owned();
    match key.trim() {
        "fun" => Some(Pattern::Function(value)),
        "obj" => Some(Pattern::Module(value)),
        "src" => Some(match value.rsplit_once(':').and_then(|(file, line)| Some((file, line.trim().parse().ok()?))) {
            Some((file, line)) => Pattern::Source(file.to_owned(), Some(line)),
            None => Pattern::Source(value, None),
        }),
        _ => None,
    }
}

fn quote(text: &str) -> String {
    format!("{:?}", crate::text::clip(text, 60))
}
