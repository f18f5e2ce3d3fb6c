//! `status.json`: the status as users read it, and the state itself under the key `store`.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{HoldStatus, State, upgrade};
use crate::config::Invocation;
use crate::record::HoldHistory;
use crate::report::Millis;

/// Raised only if a reader of an earlier format would misread the file. A field may be added,
/// with a default, so that a file from before it still opens.
pub(super) const FORMAT: u32 = 1;

pub(super) struct Stored {
    pub(super) boot_id: String,
    /// As a span since the boot.
    pub(super) written: Duration,
    pub(super) state: State,
}

#[derive(Serialize, Deserialize)]
struct Private<T> {
    #[serde(with = "Millis")]
    written: Duration,
    state: T,
}

pub(super) fn text(
    status: &HoldStatus,
    state: &State,
    written: Duration,
) -> serde_json::Result<Vec<u8>> {
    #[derive(Serialize)]
    struct File<'a> {
        #[serde(flatten)]
        status: &'a HoldStatus,
        store: Private<&'a State>,
    }
    let mut json = serde_json::to_vec(&File { status, store: Private { written, state } })?;
    json.push(b'\n');
    Ok(json)
}

impl Stored {
    pub(super) fn parse(json: &[u8]) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct File {
            format: u32,
            boot_id: String,
            store: Option<Private<State>>,
            #[serde(flatten)]
            history: HoldHistory,
            #[serde(flatten)]
            invocation: Invocation,
        }
        let File { format, boot_id, store, history, invocation } = serde_json::from_slice(json)?;
        if format != FORMAT {
            return Err(io::Error::other("it is in the format of a later release"));
        }
        Ok(match store {
            Some(Private { written, state }) => {
                Self { boot_id, written, state: State { history, invocation, ..state } }
            }
            None => {
                let state = upgrade::state_of(json, history, invocation)?;
                Self { boot_id, written: Duration::ZERO, state }
            }
        })
    }
}

#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(json: &[u8]) {
    if let Ok(Stored { boot_id, state, .. }) = Stored::parse(json) {
        let status = HoldStatus::of(&state, boot_id, Duration::ZERO);
        assert!(!status.to_string().contains(|c: char| c.is_control() && c != '\n'));
        status.to_json();
        status.metrics(Duration::ZERO, Duration::ZERO);
    }
}
