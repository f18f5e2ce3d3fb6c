//! Talks to the controller through Slurm's own library, `scontrol` and `sinfo`, and to slurmdbd
//! through `sacctmgr`. They have the protocol and the credentials of whatever release is installed.

mod accounting;
mod call;
mod dynamic;
mod job;
mod node;
mod ping;
mod power;
mod record;
mod sack;

use std::ffi::OsString;
use std::sync::Arc;

pub(crate) use accounting::NodeEvent;
pub(crate) use call::{CallController, ScontrolError};
use call::{Client, Conf};
pub(crate) use job::{JobChange, JobRecord};
pub(crate) use node::{Daemon, Detail, NewState, Update};
pub(crate) use ping::Ping;
pub(crate) use record::{Features, Flag, NodeRecord, Sizes};
use sack::Sack;
pub(super) use sack::key_variable;

use super::{Authentication, Installation, ParsedConf, Role, ServiceRules, SlurmVersion, Slurmd};
use crate::sys::TimeLimit;
use crate::worker::{self, NoAnswer, Worker};

pub(crate) struct Scontrol<'a> {
    pub(crate) slurmd: &'a Slurmd,
    installation: Option<&'a Installation>,
    parsed: Option<Arc<ParsedConf>>,
    worker: &'a mut Worker,
    limit: TimeLimit<'a>,
}

impl<'a> Scontrol<'a> {
    pub(crate) fn new(
        slurmd: &'a Slurmd,
        parsed: Option<Arc<ParsedConf>>,
        worker: &'a mut Worker,
        limit: TimeLimit<'a>,
    ) -> Self {
        let installation = slurmd.installation(limit).ok().flatten();
        Self { slurmd, installation, parsed, worker, limit }
    }
}

impl Scontrol<'_> {
    /// What a hold cannot do on this node, for lack of a program.
    pub(crate) fn missing_program(&self) -> Option<String> {
        let installation = self.installation?;
        let lacks = |name| installation.command(name, self.limit).is_none();
        let cause = if lacks("scontrol") {
            "scontrol is neither beside slurmd nor in PATH"
        } else if self.has_sack_in_conf() && lacks("sackd") {
            sack::NO_SACKD
        } else {
            return None;
        };
        Some(format!(
            "{cause}, so a hold cannot show its cause in sinfo, keep jobs off a node that the \
             controller thinks is idle, or drain the node at the deadline"
        ))
    }

    pub(crate) fn rules(&self) -> Option<ServiceRules> {
        self.parsed.as_ref()?.service
    }

    pub(crate) fn version(&mut self) -> Option<SlurmVersion> {
        self.slurmd.version(self.worker, self.limit)
    }

    /// `None` if slurm.conf has no record for this host.
    pub(crate) fn node_name(&self) -> Option<String> {
        self.slurmd.options.node_name.clone().or_else(|| match &self.parsed {
            Some(parsed) => Some(parsed.record()?.0.name.clone()),
            None => self.slurmd.node_names().into_iter().next(),
        })
    }

    fn has_sack_in_conf(&self) -> bool {
        self.parsed.as_ref().is_some_and(|conf| conf.authentication == Some(Authentication::Slurm))
    }

    /// Before a fetch, slurmd too goes by whether there is a key.
    fn uses_sack(&self) -> bool {
        if self.parsed.as_ref().is_some_and(|parsed| parsed.authentication.is_some()) {
            return self.has_sack_in_conf();
        }
        let folders = self.slurmd.key_folders(None, self.limit).into_iter();
        let keys =
            folders.flat_map(|folder| ["slurm.jwks", "slurm.key"].map(|file| folder.join(file)));
        matches!(worker::first_file(&keys.collect::<Vec<_>>(), self.limit), Ok(Some(_)))
    }

    /// A client never sees slurmd's options.
    fn conf(&self) -> Conf {
        let read = self.parsed.as_ref().map(|parsed| parsed.slurm_conf.clone());
        match read.or_else(|| self.slurmd.named_conf()) {
            Some(path) => Conf::File(path),
            None => Conf::Fetched(self.slurmd.named_servers()),
        }
    }

    fn command(
        &self,
        name: &str,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Client, ScontrolError> {
        let program = self.slurmd.command(name, self.limit).ok_or_else(|| {
            let problem = format!("cannot run {name}: it is neither beside slurmd nor in PATH");
            ScontrolError::NotMade(problem)
        })?;
        Ok(Client::Command {
            program: program.path,
            arguments: arguments.into_iter().map(Into::into).collect(),
        })
    }

    fn run(
        &mut self,
        name: &str,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Vec<u8>, ScontrolError> {
        self.call_with(self.command(name, arguments)?, self.conf())
    }

    fn explained(&mut self, error: ScontrolError) -> ScontrolError {
        let ScontrolError::Failed(problem) = error else {
            return error;
        };
        ScontrolError::Failed(self.cause_of_refusal(&problem, None).unwrap_or(problem))
    }

    fn call_with(&mut self, client: Client, conf: Conf) -> Result<Vec<u8>, ScontrolError> {
        self.call(&self.task(client, conf), "the controller", self.limit)
    }

    fn task(&self, client: Client, conf: Conf) -> CallController {
        let own_conf = self.parsed.as_ref().map(|parsed| parsed.slurm_conf.as_path());
        let sack = self.uses_sack().then(|| Sack {
            sackd: self.slurmd.command("sackd", self.limit),
            key_folders: self.slurmd.key_folders(own_conf, self.limit),
            may_use_running: !self.slurmd.is_this_process() && !matches!(conf, Conf::Text(_)),
            may_take_socket: self.slurmd.role == Role::Starter,
        });
        // scontrol looks the name up in slurm.conf to find slurmd's port, and a dynamic node is
        // not there. Without a name it takes the usual port.
        let node_name = self.node_name().filter(|_| self.slurmd.options.dynamic.is_none());
        let variables = self.slurmd.variables().clone();
        CallController { client, conf, variables, node_name, sack, time_format: "%s".to_owned() }
    }

    fn call(
        &mut self,
        task: &CallController,
        server: &str,
        limit: TimeLimit<'_>,
    ) -> Result<Vec<u8>, ScontrolError> {
        let answer = self.worker.run(task, limit);
        self.worker.restart();
        let printed = answer.map_err(|no_answer| match no_answer {
            NoAnswer::Crashed | NoAnswer::Broken(_) => {
                ScontrolError::NotMade(format!("the call {no_answer}"))
            }
            _ => ScontrolError::Failed(format!("{server} {no_answer}")),
        })?;
        printed.map(call::RawOutput::into_bytes)
    }
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    node::fuzz(text);
    power::fuzz(text);
}
