//! Whether the programs that a configuration names are on this machine.

use std::path::Path;

use super::Validation;
use crate::config::{Config, Selection};
use crate::settings::Settings;
use crate::slurm::NodeIdentity;
use crate::sys::TimeLimit;
use crate::text;
use crate::worker::{self, program};

/// A warning each, since the nodes may have what the head node lacks.
pub(super) fn examine(
    config: &Config,
    node: Option<&NodeIdentity>,
    found: &mut Validation,
    limit: TimeLimit<'_>,
) {
    let applies = |selection: Option<&Selection>| super::is_for(selection, node);
    let checks = config.checks.iter().filter(|check| applies(check.options.selection.as_ref()));
    let overrides = config.overrides.iter().filter(|table| applies(Some(&table.selection)));
    let tables = [&config.gate].into_iter().chain(overrides.map(|table| &table.keys));
    for keys in tables.chain(checks.map(|check| &check.settings)) {
        for key in ["run", "health_program", "slurmd_path"] {
            let Some((setting, name)) = keys.find(key).zip(program_of(keys, key)) else {
                continue;
            };
            let folders = if name.starts_with('/') { "/" } else { program::PATH };
            let paths =
                Vec::from_iter(folders.split(':').map(|folder| Path::new(folder).join(&name)));
            let cause = match worker::first_file(&paths, limit) {
                Ok(Some(_)) => continue,
                Ok(None) if name.starts_with('/') => String::new(),
                Ok(None) => format!(" in {folders}"),
                Err((_, no_answer)) => format!(", since it {no_answer}"),
            };
            let name = text::quoted(&name);
            let problem = format!("cannot find {name} on this machine{cause}; the nodes need it");
            found.warn(setting.error(problem));
        }
    }
}

fn program_of(keys: &Settings, key: &str) -> Option<String> {
    match key {
        "slurmd_path" => keys.get(key, |path| Ok(path.to_owned())).ok()?,
        _ => keys.argv(key).ok()??.into_iter().next(),
    }
}
