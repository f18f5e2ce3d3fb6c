//! The line grammar that slurm.conf and gres.conf share.

/// One line, after comments, continuations and escapes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Line {
    /// Where it starts, counted from 1.
    pub(crate) number: usize,
    pub(crate) text: String,
    /// Whether the file ends in it, without a newline. A file that is being written does.
    pub(crate) is_open: bool,
}

fn is_blank(c: char) -> bool {
    c.is_ascii_whitespace() || c == '\x0b'
}

/// The lines that are not blank.
pub(super) fn split(text: &str) -> impl Iterator<Item = Line> {
    let mut physical = text.split_inclusive('\n').enumerate();
    let logical = std::iter::from_fn(move || {
        let (index, mut part) = physical.next()?;
        let mut joined = String::new();
        loop {
            let code = without_comment(part).trim_end_matches(is_blank);
            let is_continued = (code.len() - code.trim_end_matches('\\').len()) % 2 == 1;
            joined += &code[..code.len() - usize::from(is_continued)];
            match is_continued.then(|| physical.next()).flatten() {
                Some((_, next)) => part = next,
                None => {
                    let is_open = is_continued || !part.ends_with('\n');
                    return Some(Line { number: index + 1, text: unescaped(joined), is_open });
                }
            }
        }
    });
    logical.filter(|line| !line.text.trim_matches(is_blank).is_empty())
}

/// Quotes do not protect a `#`; only a backslash does.
fn without_comment(line: &str) -> &str {
    let mut is_escaped = false;
    let end = line.bytes().position(|byte| {
        let starts_comment = byte == b'#' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        starts_comment
    });
    &line[..end.unwrap_or(line.len())]
}

fn unescaped(mut text: String) -> String {
    let mut is_escaped = false;
    text.retain(|c| {
        is_escaped = c == '\\' && !is_escaped;
        !is_escaped
    });
    text
}

impl Line {
    /// The path of an `Include`, which counts only in the first column.
    pub(super) fn include(&self) -> Option<&str> {
        let (word, rest) = self.text.split_once(is_blank)?;
        let path = rest.split(is_blank).find(|word| !word.is_empty());
        path.filter(|_| word.eq_ignore_ascii_case("include"))
    }

    pub(crate) fn pairs(&self) -> Pairs<'_> {
        Pairs::of(&self.text)
    }
}

/// The `Key=value` pairs that a line starts with.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Pairs<'a> {
    pub(crate) all: Vec<(&'a str, &'a str)>,
    /// What follows them and is no pair.
    pub(crate) leftover: &'a str,
}

impl<'a> Pairs<'a> {
    pub(crate) fn of(mut text: &'a str) -> Self {
        let mut all = Vec::new();
        while let Some((key, value, rest)) = next_pair(text) {
            all.push((key, value));
            text = rest;
        }
        Self { all, leftover: text.trim_matches(is_blank) }
    }

    /// The value of the first pair, if it has this key. That pair says what kind of line it is.
    pub(crate) fn leading(&self, key: &str) -> Option<&'a str> {
        self.all.first().filter(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| *value)
    }

    /// Of a repeated key, the last value counts.
    pub(crate) fn get(&self, key: &str) -> Option<&'a str> {
        self.all.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| *value)
    }
}

fn next_pair(text: &str) -> Option<(&str, &str, &str)> {
    let text = text.trim_start_matches(is_blank);
    let rest = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_.".contains(c));
    let key = Some(&text[..text.len() - rest.len()]).filter(|key| !key.is_empty())?;
    let rest = rest.trim_start_matches(is_blank);
    let rest = rest.strip_prefix(['+', '-', '*', '/']).unwrap_or(rest);
    let rest = rest.strip_prefix('=')?.trim_start_matches(is_blank);

    let quoted = rest.strip_prefix('"').and_then(|inside| inside.split_once('"'));
    match quoted.filter(|(_, after)| after.chars().next().is_none_or(is_blank)) {
        Some((value, after)) => Some((key, value, after)),
        None => {
            let (value, after) = rest.split_once(is_blank).unwrap_or((rest, ""));
            (!value.is_empty()).then_some((key, value, after))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(text: &str) -> Vec<(usize, String, bool)> {
        split(text).map(|line| (line.number, line.text, line.is_open)).collect()
    }

    #[test]
    fn comments_go_before_continuations_and_escapes() {
        assert_eq!(
            lines("# a \\\nA=1 \\ # note\r\nB=\\#2\\\\\n\nC=\"x#y\""),
            [(2, "A=1 B=#2\\".to_owned(), false), (5, "C=\"x".to_owned(), true)]
        );
    }

    #[test]
    fn pairs_take_blanks_quotes_and_operators() {
        let pairs = Pairs::of(" a = 1\tB+=\"x y\" c='z d=\"\" File= Type=x stray e=2");
        let expected = [("a", "1"), ("B", "x y"), ("c", "'z"), ("d", ""), ("File", "Type=x")];
        assert_eq!(pairs.all, expected);
        assert_eq!(pairs.leftover, "stray e=2");
    }

    #[test]
    fn include_counts_only_in_the_first_column() {
        let include = |text| split(text).next().unwrap().include().map(str::to_owned);
        assert_eq!(include("INCLUDE \t a.conf # x\r\n").as_deref(), Some("a.conf"));
        assert_eq!(include(" Include a.conf"), None);
        assert_eq!(include("Included a.conf"), None);
    }
}
