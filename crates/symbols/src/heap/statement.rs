//! Reads just enough of a line of C or C++ to see where an allocation's result goes.

/// A step from a variable towards the pointer that is assigned.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Selector {
    /// `[i]` or `*`.
    Element,
    /// `.name` or `->name`.
    Member(String),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Assigned {
    pub text: String,
    pub root: String,
    pub selectors: Vec<Selector>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Statement {
    pub assigned: Option<Assigned>,
    /// The result is returned as it is.
    pub is_return: bool,
    /// The type after `new`, or else in a cast of the result.
    pub type_name: Option<String>,
}

impl Statement {
    /// `column` counts from 1 and lies in the call: compilers differ on where.
    pub fn parse(line: &str, column: Option<u32>) -> Self {
        let Some(start) = call_start(line, column) else { return Self::default() };
        let (before, call) = line.split_at(start);
        let (before, cast) = strip_cast(before.trim_end());
        let created = call.strip_prefix("new").filter(|rest| !rest.starts_with(is_word)).and_then(created_type);
        let left = before.strip_suffix('=').filter(|left| !left.ends_with(|c| "=!<>+-".contains(c)));
        Self {
            assigned: left.and_then(|left| assigned(left.trim_end())),
            is_return: last_word(before) == "return",
            type_name: created.or(cast).map(str::to_owned),
        }
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn last_word(text: &str) -> &str {
    &text[text.trim_end_matches(is_word).len()..]
}

/// Where the `new` expression or the called function's name begins.
fn call_start(line: &str, column: Option<u32>) -> Option<usize> {
    let at = (column? as usize).checked_sub(1).filter(|&at| line.is_char_boundary(at))?;
    // GCC points to the end of a `new` expression, and to the parenthesis of a call in C++.
    let keyword = line.match_indices("new").map(|(start, _)| start).filter(|&start| {
        start <= at
            && !line[..start].ends_with(is_word)
            && line[start + 3..].starts_with([' ', '('])
            && !line[start..at].contains(';')
    });
    keyword.last().or_else(|| {
        let before = if line[at..].starts_with('(') { line[..at].trim_end() } else { &line[..at] };
        Some(before.trim_end_matches(|c| is_word(c) || c == ':').len())
    })
}

/// Takes `(T *)` or `static_cast<T *>(` off the end, and gives `T`.
fn strip_cast(text: &str) -> (&str, Option<&str>) {
    let old_style = || text.strip_suffix(')')?.rsplit_once('(');
    let named = || {
        let (before, name) = text.strip_suffix('(')?.trim_end().strip_suffix('>')?.rsplit_once("_cast<")?;
        Some((before.trim_end_matches(is_word), name))
    };
    let cast = old_style().or_else(named).and_then(|(before, name)| Some((before, name.trim().strip_suffix('*')?)));
    cast.map_or((text, None), |(before, name)| (before.trim_end(), Some(name.trim())))
}

fn created_type(after_new: &str) -> Option<&str> {
    let text = after_new.trim_start();
    let text = if text.starts_with('(') { text.split_once(')')?.1 } else { text };
    let mut depth = 0;
    let end = text.find(|c| {
        depth += i32::from(c == '<') - i32::from(c == '>');
        depth == 0 && "([{;,)".contains(c)
    });
    Some(text[..end.unwrap_or(text.len())].trim()).filter(|name| !name.is_empty())
}

/// Reads the left side of an assignment or of a declaration backwards.
fn assigned(left: &str) -> Option<Assigned> {
    let mut selectors = Vec::new();
    let mut rest = left;
    let root = loop {
        if rest.ends_with(']') {
            let mut depth = 0;
            let open = rest.rfind(|c| {
                depth += i32::from(c == ']') - i32::from(c == '[');
                depth == 0
            })?;
            selectors.push(Selector::Element);
            rest = &rest[..open];
            continue;
        }
        let word = Some(last_word(rest)).filter(|word| !word.is_empty())?;
        rest = &rest[..rest.len() - word.len()];
        let Some(owner) = rest.strip_suffix("->").or(rest.strip_suffix('.')) else { break word };
        selectors.push(Selector::Member(word.to_owned()));
        rest = owner;
    };
    selectors.reverse();
    // Stars after a type or a comma declare; at a statement's start they dereference.
    let unstarred = rest.trim_end_matches(['*', ' ', '\t']);
    let dereferences = !unstarred.ends_with(|c| is_word(c) || c == '>' || c == ',') || last_word(unstarred) == "else";
    let stars = if dereferences { rest[unstarred.len()..].matches('*').count() } else { 0 };
    selectors.extend((0..stars).map(|_| Selector::Element));
    Some(Assigned { text: "*".repeat(stars) + &left[rest.len()..], root: root.to_owned(), selectors })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The line has `^` before the column. Gives what is assigned, with its count of selectors, and the type.
    fn read(marked: &str) -> (Option<(String, usize)>, Option<String>) {
        let column = marked.find('^').unwrap() as u32 + 1;
        let statement = Statement::parse(&marked.replace('^', ""), Some(column));
        (statement.assigned.map(|place| (place.text, place.selectors.len())), statement.type_name)
    }

    #[test]
    fn finds_the_pointer_and_the_type() {
        let cases = [
            ("  struct point *points = ^calloc(count, sizeof *points);", Some(("points", 0)), None),
            ("  list->rows[at[i]].cells = (int *) malloc^(8);", Some(("list->rows[at[i]].cells", 3)), Some("int")),
            ("  *out = ^malloc(8);", Some(("*out", 1)), None),
            ("  if ((p = ^malloc(8)) == NULL)", Some(("p", 0)), None),
            ("  auto *p = static_cast<Node *>(std::malloc^(8));", Some(("p", 0)), Some("Node")),
            ("  Shape *s = new Circle(1, 2^);", Some(("s", 0)), Some("Circle")),
            ("  keep(^new (std::nothrow) Pair<int, char>[4]);", None, Some("Pair<int, char>")),
            ("  char *a = ^malloc(1); int *b = malloc(4);", Some(("a", 0)), None),
            ("  p = wrap(^malloc(8));", None, None),
            ("  same = p == ^malloc(8);", None, None),
            ("  größe = ^malloc(8);", Some(("größe", 0)), None),
        ];
        for (line, assigned, type_name) in cases {
            let expected = (assigned.map(|(text, count)| (text.to_owned(), count)), type_name.map(str::to_owned));
            assert_eq!(read(line), expected, "{line}");
        }
    }

    #[test]
    fn any_column_of_any_line_is_safe() {
        let line = "é]] = *(new é<>>[ ->.] = (é *) _cast<(new";
        for end in (0..=line.len()).filter(|&end| line.is_char_boundary(end)) {
            for column in 0..60 {
                assert!(!Statement::parse(&line[..end], Some(column)).is_return);
            }
        }
    }
}
