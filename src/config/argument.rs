//! `key=value`, as given on a command line, in plugstack.conf or through the C API.

use super::schema;
use super::tables::{Table, Tables};
use crate::settings::{ConfigError, Origin, Setting, Value};

const MAX_ARGUMENT_BYTES: usize = 64 << 10;

/// The key and the value, without the spaces and quotes that a line copied from a file has.
pub(crate) fn split_assignment(assignment: &str) -> Option<(&str, &str)> {
    let (key, value) = assignment.split_once('=')?;
    let value = value.trim();
    let unquoted = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    Some((key.trim(), unquoted('"').or(unquoted('\'')).unwrap_or(value)))
}

pub(super) fn apply(
    config: &mut Tables,
    assignments: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<(), ConfigError> {
    let mut applied: Vec<(usize, Setting)> = Vec::new();
    for assignment in assignments {
        let (owner, setting) = parse(assignment.as_ref())?;
        let Some(owner) = owner else {
            config.gate.insert(setting);
            continue;
        };
        for index in select(config, owner, &setting.origin)? {
            let check = &mut config.checks[index];
            let clashes = |(other_index, other): &(usize, Setting)| {
                *other_index == index && other.key == setting.key && other.value != setting.value
            };
            if applied.iter().any(clashes) {
                let (kind, key) = (check.kind.name, &setting.key);
                return Err(setting.error(format!(
                    "given twice; for two checks name each, as in {kind}.a.{key} and {kind}.b.{key}"
                )));
            }
            check.settings.insert(setting.clone());
            applied.push((index, setting.clone()));
        }
    }
    Ok(())
}

pub(super) fn origin(assignment: &str) -> Origin {
    const SHOWN_CHARS: usize = 200;
    Origin::Argument(crate::text::shortened(assignment, SHOWN_CHARS))
}

/// The setting, and the `kind` or `kind.name` before its key.
fn parse(assignment: &str) -> Result<(Option<&str>, Setting), ConfigError> {
    let origin = origin(assignment);
    if assignment.len() > MAX_ARGUMENT_BYTES {
        return Err(ConfigError::new(&origin, "it is longer than the limit of 64 KiB"));
    }
    let Some((path, value)) = split_assignment(assignment) else {
        let problem = "expected KEY=VALUE, such as timeout=90s or rdma.ports=2";
        return Err(ConfigError::new(&origin, problem));
    };
    let (owner, key) = match path.rsplit_once('.') {
        Some((owner, key)) => (Some(owner), key),
        None => (None, path),
    };
    let setting = Setting {
        key: key.to_owned(),
        value: super::file::list(value).unwrap_or_else(|| Value::Text(value.to_owned())),
        origin,
    };
    Ok((owner, setting))
}

/// The checks that `kind` or `kind.name` stands for, after adding one if there is none.
fn select(config: &mut Tables, owner: &str, origin: &Origin) -> Result<Vec<usize>, ConfigError> {
    let (kind, name) = match owner.split_once('.') {
        Some((kind, name)) => (kind, Some(name)),
        None => (owner, None),
    };
    let kind = schema::kind_named(kind, origin)?;
    let matching: Vec<usize> = (config.named_checks().iter().enumerate())
        .filter(|(_, (check_name, check))| {
            check.kind.name == kind.name && name.is_none_or(|n| n == check_name)
        })
        .map(|(index, _)| index)
        .collect();
    if !matching.is_empty() {
        return Ok(matching);
    }
    let mut check = Table::new(kind, origin.clone());
    if let Some(name) = name {
        check.settings.insert(Setting {
            key: "name".to_owned(),
            value: Value::Text(name.to_owned()),
            origin: origin.clone(),
        });
    }
    config.add_check(check)?;
    Ok(vec![config.checks.len() - 1])
}
