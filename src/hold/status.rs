//! The status file: the current or last hold of this boot.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::story::Story;
use super::{Decision, marker};
use crate::report::{CheckReport, State};
use crate::{sys, text};

const PATH: &str = "/run/nodegate/status.json";
/// Raised only if a reader of an earlier format would misread the file. Fields may be added.
const FORMAT: u32 = 1;
const MAX_MIB: u64 = 16;

/// How a hold was called, so that `recover` can run the same checks.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Invocation {
    pub(super) config_file: Option<PathBuf>,
    pub(super) arguments: Vec<String>,
    pub(super) slurmd_options: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Status {
    format: u32,
    boot_id: String,
    pub(super) state: State,
    pub(super) summary: String,
    #[serde(rename = "elapsed_ms", with = "crate::report::millis")]
    pub(super) elapsed: Duration,
    pub(super) checks: Vec<CheckReport>,
    /// `None` until the hold ends.
    pub(super) decision: Option<Decision>,
    #[serde(flatten)]
    pub(super) story: Story,
    #[serde(flatten)]
    pub(super) invocation: Invocation,
}

impl Status {
    pub(super) fn new(story: Story, invocation: Invocation) -> Self {
        Self {
            format: FORMAT,
            boot_id: marker::boot_id().unwrap_or_default(),
            state: State::Waiting,
            summary: String::new(),
            elapsed: Duration::ZERO,
            checks: Vec::new(),
            decision: None,
            story,
            invocation,
        }
    }

    /// `None` if there is no readable file from this boot.
    pub(super) fn read() -> Option<Self> {
        let status: Self =
            serde_json::from_slice(&sys::read_bounded(Path::new(PATH), MAX_MIB).ok()?).ok()?;
        (status.format == FORMAT && status.boot_id == marker::boot_id().ok()?).then_some(status)
    }

    pub(super) fn write(&self) -> Result<(), String> {
        let write = || {
            fs::create_dir_all(Path::new(PATH).with_file_name(""))?;
            sys::replace_file(Path::new(PATH), (serde_json::to_string(self)? + "\n").as_bytes())
        };
        write().map_err(|error| format!("cannot write {PATH}: {}", text::cause(&error)))
    }
}
