//! The tables and top-level keys of one broken file that can still be read. Pure.

use std::ops::Range;
use std::sync::Arc;

use super::pieces::{self, Piece, Pieces};
use super::schema::{CHECK_KEYS, GATE_KEYS, GateOptions};
use super::selection::SELECTOR_KEYS;
use super::tables::Tables;
use super::{Config, FileCopy, OnTimeout, WatchPolicy, file, trusted};
use crate::probe::KINDS;
use crate::settings::{ConfigError, Origin};
use crate::text;

pub(super) const THE_KEY: &str = "the key";

/// A fault, and the part of a file that it costs.
#[derive(Debug, Clone)]
pub(super) struct Loss {
    pub(super) error: ConfigError,
    /// Such as "the key timeout".
    pub(super) what: String,
}

#[derive(Debug, Default)]
pub(super) struct Salvage {
    pub(super) tables: Tables,
    pub(super) losses: Vec<Loss>,
}

/// Finds all faults that do not depend on other files or on arguments.
pub(super) fn accept(tables: Tables, distrust: Option<&str>) -> Result<Tables, ConfigError> {
    let tables = trusted(tables, distrust)?;
    Ok(Config::read(tables)?.tables)
}

pub(super) fn table_at(heading: &str, line: usize) -> String {
    format!("the table {} of line {line}", text::shortened(heading, 40))
}

/// `error` is what a reading of the whole file gave, and is preferred for the piece that it is in.
pub(super) fn salvage(copy: &FileCopy, error: Option<&ConfigError>) -> Salvage {
    let name: Arc<str> = copy.name.as_str().into();
    let read = |piece: &Piece| {
        let tables = file::parse_part(&name, &piece.text, piece.lines_before);
        tables.and_then(|tables| accept(tables, copy.distrust.as_deref())).map_err(|of_piece| {
            let is_in_piece =
                |error: &&ConfigError| error.line().is_some_and(|at| piece.has_line(at));
            error.filter(is_in_piece).cloned().unwrap_or(of_piece)
        })
    };
    let at = |lines_before| Origin::Line { file: name.clone(), line: lines_before + 1, column: 1 };
    let Pieces { keys, tables, given_up_after } = pieces::cut(&file::plain(&copy.text));
    let mut found = Salvage::default();
    match read(&joined(&keys)) {
        Ok(top) => found.tables = top,
        Err(_) => {
            let doubts = Doubts::of(&keys);
            for piece in &keys {
                let of_piece = read(piece).and_then(|tables| {
                    match doubts.about(piece, &tables, &found.tables) {
                        Some(doubt) => Err(ConfigError::new(&at(piece.lines_before), doubt)),
                        None => Ok(tables),
                    }
                });
                found.take(of_piece, || match piece.key() {
                    Some(key) => format!("{THE_KEY} {}", text::shortened(key, 40)),
                    None => format!("line {}", piece.lines_before + 1),
                });
            }
        }
    }
    for piece in &tables {
        found.take(read(piece), || table_at(piece.first_line(), piece.lines_before + 1));
    }
    if let Some(count) = given_up_after {
        let error = ConfigError::new(&at(count), "there are too many faults or tables to read on");
        found.losses.push(Loss { error, what: "the rest of the file".to_owned() });
    }
    found
}

impl Salvage {
    fn take(&mut self, read: Result<Tables, ConfigError>, what: impl FnOnce() -> String) {
        match read {
            // The limits are on all files together.
            Ok(Tables { gate, checks, overrides }) => {
                gate.iter().for_each(|setting| self.tables.gate.insert(setting.clone()));
                self.tables.checks.extend(checks);
                self.tables.overrides.extend(overrides);
            }
            Err(error) => self.losses.push(Loss { error, what: what() }),
        }
    }
}

/// All the top-level keys, each in its own line of the file.
fn joined(keys: &[Piece]) -> Piece {
    let (mut text, mut lines) = (String::new(), 0);
    for piece in keys {
        text.extend(["\n".repeat(piece.lines_before - lines).as_str(), &piece.text]);
        lines = piece.lines_before + piece.text.lines().count();
    }
    Piece { lines_before: 0, text, paragraph: 0 }
}

/// Signs that a line above the first heading is no top-level key, although it reads as one.
struct Doubts {
    /// The paragraph of the first key that only a table takes.
    strays_from: Option<usize>,
    /// Whether those keys may be of an override, which takes every top-level key.
    may_be_override: bool,
    /// The lines that may be inside a damaged string. It may also have begun before them.
    string: Option<Range<usize>>,
    /// The keys that are followed by what looks like the rest of their list.
    cut_short: Vec<usize>,
}

impl Doubts {
    fn of(keys: &[Piece]) -> Self {
        let is_stray = |key: &str| {
            !GATE_KEYS.contains(&key)
                && (CHECK_KEYS.contains(&key) || KINDS.iter().any(|kind| kind.keys.contains(&key)))
        };
        let strays = Vec::from_iter(keys.iter().filter(|piece| piece.key().is_some_and(is_stray)));
        let is_selector =
            |piece: &&Piece| piece.key().is_some_and(|key| SELECTOR_KEYS.contains(&key));
        let bad = Vec::from_iter(keys.iter().filter(|piece| !piece.is_toml()));
        let has_quotes = |piece: &&Piece| {
            let line = piece.first_line();
            piece.text.lines().count() == 1 && (line.contains("\"\"\"") || line.contains("'''"))
        };
        let is_item = |piece: &Piece| {
            let line = piece.first_line();
            piece.key().is_none()
                && line.starts_with(['"', '\''])
                && line.ends_with(',')
                && !line.contains('=')
        };
        Self {
            strays_from: strays.first().map(|piece| piece.paragraph),
            may_be_override: strays.iter().any(is_selector),
            string: bad.iter().copied().rfind(has_quotes).map(|last| match last.key() {
                Some(_) => bad[0].lines_before..usize::MAX,
                None => bad[0].lines_before..last.lines_before,
            }),
            cut_short: (keys.windows(2).filter(|pair| is_item(&pair[1])))
                .map(|pair| pair[0].lines_before)
                .collect(),
        }
    }

    fn about(&self, piece: &Piece, tables: &Tables, earlier: &Tables) -> Option<&'static str> {
        let key = piece.key().unwrap_or_default();
        let fits_a_table = self.may_be_override || CHECK_KEYS.contains(&key);
        let is_among_strays = |from: usize| piece.paragraph >= from || turns_off(tables);
        let is_in_string = |lines: &Range<usize>| {
            let has_lost_start = lines.end != usize::MAX && piece.lines_before < lines.end;
            lines.contains(&piece.lines_before) || (has_lost_start && turns_off(tables))
        };
        if tables.gate.iter().any(|setting| earlier.gate.find(&setting.key).is_some()) {
            Some("duplicate key; give each key once")
        } else if key.contains('.') {
            Some("another key of this table may be among the broken lines")
        } else if self.cut_short.contains(&piece.lines_before) {
            Some("this value seems to go on in the next line")
        } else if self.string.as_ref().is_some_and(is_in_string) {
            Some("this may be part of a damaged string of several lines")
        } else if fits_a_table && self.strays_from.is_some_and(is_among_strays) {
            Some("this may belong to a table whose heading is missing")
        } else {
            None
        }
    }
}

/// Whether these top-level keys let a bad node take jobs that the defaults would keep out.
fn turns_off(tables: &Tables) -> bool {
    GateOptions::read(&tables.gate).is_ok_and(|options| {
        !options.auto
            || options.only.is_some()
            || options.on_timeout == OnTimeout::Proceed
            || options.watch.policy != WatchPolicy::Drain
    })
}
