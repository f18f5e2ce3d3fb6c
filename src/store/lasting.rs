//! Files that outlast a boot. Each is for one machine, so a copy in an image is passed over.

use std::io;
use std::path::Path;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::{Store, cannot_write, is_absent};
use crate::sys::machine::MachineId;
use crate::text;

const FOLDER: &str = "/var/lib/nodegate";
/// Raised only if a reader of an earlier format would misread a file.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct File<T> {
    format: u32,
    machine: MachineId,
    content: T,
}

pub(super) fn parse<T: DeserializeOwned>(
    json: &[u8],
    this_machine: &MachineId,
) -> Result<T, String> {
    let damaged = |error| format!("it is damaged ({error})");
    let File::<IgnoredAny> { format, machine, .. } =
        serde_json::from_slice(json).map_err(damaged)?;
    if format != FORMAT {
        Err("it is in the format of a later release".to_owned())
    } else if !machine.is_same(this_machine) {
        Err("it is from another machine".to_owned())
    } else {
        Ok(serde_json::from_slice::<File<T>>(json).map_err(damaged)?.content)
    }
}

impl Store {
    /// `None` if there is no such file for this user. The error is a warning.
    pub(super) fn read_lasting<T: DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<Option<T>, String> {
        let path = Path::new(FOLDER).join(name);
        let content = match self.disk.is_local(&path).then(|| self.disk.read(&path)) {
            None => return Ok(None),
            Some(Err(error)) if is_absent(&error) => return Ok(None),
            Some(Err(error)) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(None),
            Some(Err(error)) => Err(text::cause(&error)),
            Some(Ok(json)) => parse(&json, &self.disk.machine()),
        };
        content.map(Some).map_err(|problem| format!("passing over {}: {problem}", path.display()))
    }

    /// It fails on a node without a disk, which is no cause for a warning.
    pub(super) fn write_lasting(&self, name: &str, content: &impl Serialize) -> Result<(), String> {
        let path = Path::new(FOLDER).join(name);
        if !self.disk.is_local(&path) {
            return Err(format!("{FOLDER} is not on a local filesystem"));
        }
        let file = File { format: FORMAT, machine: self.disk.machine(), content };
        let json = serde_json::to_vec(&file).map_err(|error| error.to_string())?;
        self.disk.replace_durably(&path, &json).map_err(|error| cannot_write(&path, &error))
    }
}

/// Reads any text as each of these files.
#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz_lasting(json: &[u8]) {
    let machine = &MachineId::default();
    if let Ok(baseline) = parse(json, machine) {
        crate::probe::kinds::fuzz_baseline(&baseline);
    }
    for incident in parse::<Vec<super::Incident>>(json, machine).unwrap_or_default() {
        assert!(!incident.to_string().contains(char::is_control));
    }
    let _ = parse::<super::config_copy::Configs>(json, machine);
}
