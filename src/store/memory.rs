//! What has worked on this machine, from one boot to the next.

use serde::{Deserialize, Serialize};

use super::{State, Store};
use crate::look::Baseline;
use crate::{probe, sys};

const FILE: &str = "baseline.json";

/// What the file has, if it is there and is this machine's.
pub(super) type Memory = Result<Option<Baseline>, String>;

/// What a boot has learnt from the earlier ones.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Recall {
    Found,
    /// As at a first boot, or without a disk.
    Nothing,
    /// With the warning.
    PassedOver(String),
}

impl State {
    pub(crate) fn memory_warnings(&self) -> Vec<String> {
        let warning =
            if let Some(Recall::PassedOver(line)) = &self.recall { Some(line) } else { None };
        warning.into_iter().chain(&self.past.warning).cloned().collect()
    }
}

impl Store {
    fn memory(&mut self) -> &Memory {
        let memory = self.memory.take().filter(Result::is_ok);
        let memory = memory.unwrap_or_else(|| self.read_lasting(FILE));
        self.memory.insert(memory)
    }

    /// Begins a boot's baseline with that of the last one. That alone is no reason to write.
    pub(super) fn recall(&mut self) {
        if self.state.recall.is_some() {
            return;
        }
        let (memory, trouble) = sys::trouble::during(|| self.memory().clone());
        // A lack of descriptors says nothing of the file.
        if trouble.is_some() {
            self.memory = None;
            return;
        }
        for state in [&mut self.state, &mut self.saved] {
            for (id, parts) in memory.iter().flatten().flatten() {
                state.ledger.baseline.entry(id.clone()).or_insert_with(|| parts.clone());
            }
            state.recall = Some(match &memory {
                Ok(Some(_)) => Recall::Found,
                Ok(None) => Recall::Nothing,
                Err(warning) => Recall::PassedOver(warning.clone()),
            });
        }
    }

    /// Writes the file if it differs, and else tries again with the next status.
    pub(super) fn remember(&mut self) {
        if self.state.recall.is_none() {
            return;
        }
        let mut lasting = self.state.ledger.baseline.clone();
        lasting.retain(|id, _| probe::outlasts_boot(id));
        // Another process may have written it since.
        self.memory.take_if(|known| !matches!(known, Ok(Some(known)) if *known == lasting));
        let is_known = matches!(self.memory(), Ok(Some(known)) if *known == lasting);
        if !is_known && self.write_lasting(FILE, &lasting).is_ok() {
            self.memory = Some(Ok(Some(lasting)));
        }
    }
}
