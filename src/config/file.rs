//! TOML text to settings, each with its line and column.

use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::overrides::Override;
use super::tables::{Table, Tables};
use super::{overrides, schema};
use crate::settings::{ConfigError, Origin, Setting, Settings, Value};

/// More keys than any table takes. The limit keeps a huge file from being slow to refuse.
const MAX_KEYS_READ: usize = 64;

type Key<'a> = Spanned<DeString<'a>>;

pub(super) fn parse(file: &Arc<str>, bytes: &[u8]) -> Result<Tables, ConfigError> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let valid = String::from_utf8_lossy(&bytes[..error.valid_up_to()]);
        let origin = Source::new(file, &valid, 0).origin(valid.len());
        ConfigError::new(&origin, "this is not UTF-8 text; save the file as UTF-8")
    })?;
    parse_part(file, &plain(text), 0)
}

/// Without what Windows adds. The parser would keep its line ends inside a string.
pub(super) fn plain(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

pub(super) fn parse_part(
    file: &Arc<str>,
    text: &str,
    lines_before: usize,
) -> Result<Tables, ConfigError> {
    let source = Source::new(file, text, lines_before);
    let table = DeTable::parse(text).map_err(|error| source.syntax_error(&error))?;
    source.config(table.get_ref())
}

struct Source<'a> {
    file: &'a Arc<str>,
    text: &'a str,
    line_starts: Vec<usize>,
    lines_before: usize,
}

impl<'a> Source<'a> {
    fn new(file: &'a Arc<str>, text: &'a str, lines_before: usize) -> Self {
        let later = text.match_indices('\n').map(|(at, _)| at + 1);
        Self { file, text, line_starts: [0].into_iter().chain(later).collect(), lines_before }
    }

    fn config(&self, root: &DeTable<'_>) -> Result<Tables, ConfigError> {
        let mut config = Tables::default();
        let mut tables = Vec::new();
        for (key, value) in root.iter().take(MAX_KEYS_READ) {
            match value.get_ref() {
                DeValue::Table(table) => tables.push((key.span().start, key, table)),
                DeValue::Array(items) if is_list_of_tables(items) => {
                    tables.extend(items.iter().filter_map(|item| {
                        Some((item.span().start, key, item.get_ref().as_table()?))
                    }));
                }
                value => config.gate.insert(self.setting(key, value)?),
            }
        }
        // The parser groups tables by kind; reports keep the order of the file.
        tables.sort_by_key(|(offset, ..)| *offset);
        for (offset, kind, table) in tables {
            let origin = self.origin(offset);
            let is_override = kind.get_ref() == overrides::HEADING;
            let kind =
                (!is_override).then(|| schema::kind_named(kind.get_ref(), &origin)).transpose()?;
            let mut settings = Settings::default();
            for (key, value) in table.iter().take(MAX_KEYS_READ) {
                settings.insert(self.setting(key, value.get_ref())?);
            }
            match kind {
                Some(kind) => config.add_check(Table { settings, ..Table::new(kind, origin) })?,
                None => config.add_override(Override::read(&settings, &origin)?)?,
            }
        }
        Ok(config)
    }

    fn setting(&self, key: &Key<'_>, value: &DeValue<'_>) -> Result<Setting, ConfigError> {
        let origin = self.origin(key.span().start);
        let key = key.get_ref().to_string();
        let value = match value {
            DeValue::Array(items) => scalars(items),
            value => scalar(value).map(Value::Text),
        };
        match value {
            Some(value) => Ok(Setting { key, value, origin }),
            None => Err(ConfigError::new(
                &origin,
                format!(
                    "{key}: expected a value, found a table; for several checks of a kind, \
                     start each with [[kind]] and give it a name key"
                ),
            )),
        }
    }

    fn syntax_error(&self, error: &toml::de::Error) -> ConfigError {
        const SHOWN_CHARS: usize = 120;
        let offset = error.span().map_or(0, |span| span.start);
        let start = self.before(offset).rfind('\n').map_or(0, |end| end + 1);
        let line = self.text[start..].lines().next().unwrap_or_default();
        let line: String = line.trim_ascii().chars().take(SHOWN_CHARS).collect();
        let message = error.message();
        let fix = syntax_fix(message, &line).map_or(String::new(), |fix| format!("; {fix}"));
        ConfigError::new(&self.origin(offset), format!("{message} in `{line}`{fix}"))
    }

    fn before(&self, offset: usize) -> &str {
        self.text.get(..offset).unwrap_or(self.text)
    }

    fn origin(&self, offset: usize) -> Origin {
        let before = self.before(offset);
        let line = self.line_starts.partition_point(|start| *start <= before.len());
        Origin::Line {
            file: self.file.clone(),
            line: self.lines_before + line,
            column: before[self.line_starts[line - 1]..].chars().count() + 1,
        }
    }
}

/// Reads text such as `["a", "b"]`, so that an argument can give a list as the file does.
pub(super) fn list(text: &str) -> Option<Value> {
    scalars(DeValue::parse(text).ok()?.get_ref().as_array()?)
}

fn scalars(items: &[Spanned<DeValue<'_>>]) -> Option<Value> {
    items.iter().map(|item| scalar(item.get_ref())).collect::<Option<_>>().map(Value::List)
}

fn is_list_of_tables(items: &[Spanned<DeValue<'_>>]) -> bool {
    !items.is_empty() && items.iter().all(|item| item.get_ref().is_table())
}

fn scalar(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => {
            let decimal = i64::from_str_radix(number.as_str(), number.radix());
            Some(decimal.map_or_else(|_| number.to_string(), |decimal| decimal.to_string()))
        }
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        DeValue::Boolean(truth) => Some(truth.to_string()),
        DeValue::Datetime(time) => Some(time.to_string()),
        DeValue::Array(_) | DeValue::Table(_) => None,
    }
}

/// The fix for the slips that people make most, which the parser's own message does not name.
fn syntax_fix(message: &str, line: &str) -> Option<String> {
    let code = line.split('#').next().unwrap_or_default().trim_ascii();
    if code.contains('\0') {
        return Some("save the file as UTF-8".to_owned());
    }
    if let Some(odd) = code.chars().find(|c| !c.is_ascii() && !c.is_alphanumeric()) {
        let number = u32::from(odd);
        return Some(format!("retype U+{number:04X} as a plain quote, space or dash"));
    }
    if message.contains("duplicate") {
        return Some(match code.strip_prefix('[') {
            Some(heading) => {
                let kind = heading.trim_matches(['[', ']']);
                format!("for several checks of a kind, start each with [[{kind}]]")
            }
            None => "give each key once".to_owned(),
        });
    }
    match code.split_once('=') {
        Some((key, value)) if !value.is_empty() && !value.contains(['"', '\'', '=']) => {
            Some(format!("write {} = \"{}\"", key.trim(), value.trim()))
        }
        None if !code.starts_with('[') => {
            Some("write KEY = VALUE, or # before a comment".to_owned())
        }
        _ => None,
    }
}
