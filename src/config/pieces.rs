//! Cuts damaged TOML into pieces that can be read apart. Pure.
//!
//! A line is taken for a heading only if it cannot be a damaged key, since a table that ended too
//! early could lack its `nodes`. Any other bad line stays in its table, which is then lost whole.

use toml::de::DeTable;

use super::overrides;
use crate::probe::Kind;

/// Far more than a good file has. With the next, it keeps any text quick to cut.
const MAX_PIECES: usize = 1024;
const MAX_OPEN_STRINGS: usize = 64;

/// A top-level key with its value, or a heading with all below it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Piece {
    pub(super) lines_before: usize,
    /// Whole lines, without comments.
    pub(super) text: String,
    /// How many blank lines come before it in the file.
    pub(super) paragraph: usize,
}

#[derive(Debug, Default)]
pub(super) struct Pieces {
    pub(super) keys: Vec<Piece>,
    pub(super) tables: Vec<Piece>,
    /// How many lines were cut, if there are more.
    pub(super) given_up_after: Option<usize>,
}

impl Piece {
    /// Counted from 1.
    pub(super) fn has_line(&self, line: usize) -> bool {
        line > self.lines_before && line <= self.lines_before + self.text.lines().count()
    }

    pub(super) fn first_line(&self) -> &str {
        self.text.lines().next().unwrap_or_default().trim()
    }

    /// As it was written, if the piece starts with `KEY =`.
    pub(super) fn key(&self) -> Option<&str> {
        key_of(self.first_line())
    }

    pub(super) fn is_toml(&self) -> bool {
        is_toml(&self.text)
    }
}

pub(super) fn cut(text: &str) -> Pieces {
    let lines: Vec<_> = text.lines().collect();
    let mut pieces = Pieces::default();
    let (mut at, mut paragraph, mut open_strings) = (0, 0, 0);
    let mut previous = String::new();
    while at < lines.len() {
        let (text, count) = statement(&lines[at..]).unwrap_or_else(|| {
            open_strings += 1;
            (format!("{}\n", lines[at]), 1)
        });
        paragraph += usize::from(lines[at].trim().is_empty());
        let piece = Piece { lines_before: at, text, paragraph };
        let line = piece.first_line();
        let starts_table = is_heading(line, &previous)
            || (pieces.tables.is_empty() && may_hide_heading(line, &previous) && !piece.is_toml());
        if !line.is_empty() {
            previous.clone_from(&piece.text);
        }
        match pieces.tables.last_mut() {
            _ if starts_table => pieces.tables.push(piece),
            Some(table) => table.text += &piece.text,
            None if line.is_empty() => {}
            None => pieces.keys.push(piece),
        }
        if pieces.keys.len() + pieces.tables.len() > MAX_PIECES || open_strings > MAX_OPEN_STRINGS {
            // Its end has not been seen.
            let last = pieces.tables.pop().or_else(|| pieces.keys.pop());
            pieces.given_up_after = last.map(|piece| piece.lines_before);
            break;
        }
        at += count;
    }
    pieces
}

/// The first line and those that continue its value, and their number. `None` if it opens a string
/// of several lines whose end is missing.
fn statement(lines: &[&str]) -> Option<(String, usize)> {
    let (mut scan, mut text, mut count) = (Scan::default(), String::new(), 0);
    let (is_key, mut spans_heading) = (key_of(lines[0]).is_some(), false);
    let is_table = key_of(lines[0]).is_some_and(is_kind);
    for line in lines {
        let starts_another = line.trim_start().starts_with('[')
            || (key_of(line).is_some() && !(is_table && scan.open_braces > 0));
        match scan.quotes {
            Some(_) => spans_heading |= names_kind_in_brackets(line),
            None if count > 0 && starts_another => break,
            None => {}
        }
        text.extend([scan.code_of(line), "\n"]);
        count += 1;
        // Those quotes begin a string of a later table.
        if spans_heading && scan.has_closed_where_a_value_starts {
            return None;
        }
        if !is_key || (scan.quotes.is_none() && scan.open_brackets + scan.open_braces == 0) {
            return Some((text, count));
        }
    }
    scan.quotes.is_none().then_some((text, count))
}

/// What is open at the end of the lines so far.
#[derive(Default)]
struct Scan {
    quotes: Option<&'static str>,
    open_brackets: usize,
    open_braces: usize,
    /// The last byte that is no space.
    last: u8,
    has_closed_where_a_value_starts: bool,
}

impl Scan {
    /// Takes in a line, and gives it without its comment.
    fn code_of<'a>(&mut self, line: &'a str) -> &'a str {
        let (bytes, mut at) = (line.as_bytes(), 0);
        while let Some(&byte) = bytes.get(at) {
            let starts = |quotes: &&str| bytes[at..].starts_with(quotes.as_bytes());
            let mut step = 1;
            match (self.quotes, byte) {
                (Some("\"" | "\"\"\""), b'\\') => step = 2,
                (Some(quotes), _) if starts(&quotes) => {
                    step = quotes.len();
                    if step > 1 {
                        self.has_closed_where_a_value_starts = b"=[,".contains(&self.last);
                        // The string itself may end in quotes.
                        step = bytes[at..].iter().take(5).take_while(|next| **next == byte).count();
                    }
                    self.quotes = None;
                }
                (Some(_), _) => {}
                (None, b'"' | b'\'') => {
                    self.quotes = ["\"\"\"", "'''", "\"", "'"].into_iter().find(starts);
                    step = self.quotes.map_or(1, str::len);
                }
                (None, b'#') if may_hide_line(&line[at..]) => break,
                (None, b'#') => return &line[..at],
                (None, b'[') => self.open_brackets += 1,
                (None, b']') => self.open_brackets = self.open_brackets.saturating_sub(1),
                (None, b'{') => self.open_braces += 1,
                (None, b'}') => self.open_braces = self.open_braces.saturating_sub(1),
                (None, _) => {}
            }
            if !byte.is_ascii_whitespace() {
                self.last = byte;
            }
            at += step;
        }
        self.quotes.take_if(|quotes| quotes.len() == 1);
        line
    }
}

/// Whether a bad byte in a comment may have been the end of its line.
fn may_hide_line(comment: &str) -> bool {
    let after = comment.split_once(|c: char| c.is_ascii_control() && c != '\t');
    after.is_some_and(|(_, rest)| rest.contains(['=', '[']))
}

fn is_toml(text: &str) -> bool {
    DeTable::parse(text).is_ok()
}

fn key_of(line: &str) -> Option<&str> {
    let key = line.split_once('=')?.0.trim();
    // The item of a list, such as "A=b", has only its first quote before the sign.
    let has_whole_quotes = key.matches(['"', '\'']).count() % 2 == 0;
    let is_in_key = |c: char| c.is_alphanumeric() || "_-. \"'".contains(c);
    (has_whole_quotes && key.chars().all(is_in_key)).then_some(key)
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

fn is_kind(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    word == overrides::HEADING || Kind::named(&word).is_some()
}

/// Such as `[[rdma]]` or `rdma]]`, with no other word in the line.
fn names_kind_in_brackets(line: &str) -> bool {
    let code = line.split('#').next().unwrap_or_default();
    let is_alone = words(code).count() == 1 && !code.contains('=');
    let is_bracketed =
        |word| code.contains(&format!("[{word}")) || code.contains(&format!("{word}]"));
    is_alone && words(code).any(|word| is_kind(word) && is_bracketed(word))
}

/// `previous` is the statement before it.
fn is_heading(line: &str, previous: &str) -> bool {
    let Some(rest) = line.strip_prefix('[') else {
        return names_kind_in_brackets(line);
    };
    let (name, after) = rest.split_once(']').unwrap_or((rest, ""));
    let name = name.trim_start_matches('[').trim();
    match name {
        _ if names_kind_in_brackets(line) => true,
        // It could be a list that has slipped into the next line.
        _ if name.contains(['"', '\'']) => is_toml(line) && is_toml(previous),
        _ if name.contains(['=', ',']) => false,
        _ if rest.starts_with('[') => true,
        _ if after.contains(|c: char| c != ']' && !c.is_whitespace()) => is_kind(name),
        _ => name.contains(char::is_alphabetic),
    }
}

/// For a bad line above the first table. Keys below it would be taken for those of the gate.
fn may_hide_heading(line: &str, previous: &str) -> bool {
    let is_quoted = line.contains(['"', '\'']);
    let is_bare_kind = words(line).count() == 1 && words(line).all(is_kind);
    let is_cut_short = line == "[" && !previous.trim_end().ends_with('=');
    let ends_in_heading = line.rsplit_once('[').is_some_and(|(before, name)| {
        is_kind(name.trim_end_matches(']')) && !before.trim_end().ends_with('=')
    });
    ends_in_heading || (!is_quoted && key_of(line).is_none() && (is_bare_kind || is_cut_short))
}
