//! Talks to the controller through Slurm's own library, `scontrol` and `sinfo`, which have the
//! protocol and the credentials of whatever release is installed.

mod call;
mod ping;
mod record;
mod sack;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use call::{CallController, ScontrolError};
use call::{Client, Conf};
pub(crate) use ping::Ping;
pub(crate) use record::{Flag, NodeRecord};
use sack::Sack;
pub(super) use sack::key_variable;

use super::{Authentication, Installation, ParsedConf, Role, ServiceRules, SlurmVersion, Slurmd};
use crate::sys::TimeLimit;
use crate::worker::{self, NoAnswer, Worker};

/// A change to this node's record, made in one call.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Update {
    pub(crate) state: Option<NewState>,
    pub(crate) comment: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum NewState {
    NotResponding,
    Drain { reason: String },
    Resume,
}

/// The slurmd that is running on this node.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Daemon {
    pub(crate) pid: i32,
    /// Unix time.
    pub(crate) started_at: Duration,
}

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
    /// `None` if the controller has no record of this node.
    pub(crate) fn show_node(&mut self) -> Result<Option<NodeRecord>, ScontrolError> {
        let Some(name) = self.node_name() else {
            return Ok(None);
        };
        if let Some(record) = self.load_node(&name) {
            return record;
        }
        match self.run("scontrol", &["--all", "show", "node", &name]) {
            // A name that scontrol took for a list must not lead us to another node.
            Ok(output) => Ok(NodeRecord::parse(&output).filter(|record| record.name == name)),
            Err(ScontrolError::NoSuchNode) => Ok(None),
            Err(problem) => Err(problem),
        }
    }

    /// The record, if it can be had without those of all other nodes. Without the library that
    /// takes sinfo, which cannot show all that matters of a node that is out of service or to be
    /// rebooted.
    pub(crate) fn show_node_briefly(&mut self) -> Result<Option<NodeRecord>, ScontrolError> {
        let Some(name) = self.node_name() else {
            return Ok(None);
        };
        self.load_node(&name).unwrap_or_else(|| {
            let arguments =
                ["--all", "--noheader", "--nodes", &name, "--Format", record::BRIEF_FORMAT];
            let client = self.command("sinfo", &arguments);
            let output = client.and_then(|client| self.call_with(client, self.conf())).ok();
            let is_plain = |own: &NodeRecord| !own.is_out_of_service() && !own.awaits_reboot();
            let record = output.as_deref().and_then(NodeRecord::parse_brief);
            Ok(record.filter(|own| own.name == name && is_plain(own)))
        })
    }

    /// `None` if the library cannot be used. It exits where a command would give a reason.
    fn load_node(&mut self, name: &str) -> Option<Result<Option<NodeRecord>, ScontrolError>> {
        let path = self.installation?.linked(self.limit)?.library.clone()?;
        match self.call_with(Client::Library { path, node: name.to_owned() }, self.conf()) {
            Ok(output) => {
                let (_heading, record) = output.split_once('\n').unwrap_or_default();
                Some(Ok(NodeRecord::parse(record).filter(|record| record.name == name)))
            }
            Err(ScontrolError::NotMade(_)) => None,
            Err(error) => Some(Err(self.explained(error))),
        }
    }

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

    pub(crate) fn update(&mut self, node: &str, update: &Update) -> Result<(), ScontrolError> {
        let mut arguments = vec!["update".to_owned(), format!("NodeName={node}")];
        arguments.extend(match &update.state {
            Some(NewState::NotResponding) => vec!["State=NoResp".to_owned()],
            Some(NewState::Resume) => vec!["State=RESUME".to_owned()],
            // scontrol takes one pair of quotes off a reason, and none off a comment.
            Some(NewState::Drain { reason }) => {
                vec!["State=DRAIN".to_owned(), format!("Reason=\"{reason}\"")]
            }
            None => Vec::new(),
        });
        arguments.extend(update.comment.iter().map(|comment| format!("Comment={comment}")));
        self.run("scontrol", &arguments).map(drop)
    }

    /// Asks the node's own slurmd, and not the controller.
    pub(crate) fn show_slurmd(&mut self) -> Result<Daemon, ScontrolError> {
        let client = self.command("scontrol", &["show", "slurmd"]);
        let output = client.and_then(|client| self.call_with(client, self.conf()))?;
        let value = |key: &str| {
            let mut pairs = output.lines().filter_map(|line| line.split_once('='));
            pairs.find(|(own, _)| own.trim() == key)?.1.trim().parse::<u32>().ok()
        };
        let (pid, seconds) = value("Slurmd PID")
            .zip(value("Boot time"))
            .ok_or(ScontrolError::Failed("no answer".to_owned()))?;
        Ok(Daemon { pid: pid.cast_signed(), started_at: Duration::from_secs(seconds.into()) })
    }

    pub(crate) fn rules(&self) -> Option<ServiceRules> {
        self.parsed.as_ref()?.service
    }

    pub(crate) fn version(&mut self) -> Option<SlurmVersion> {
        self.slurmd.version(self.worker, self.limit)
    }

    fn node_name(&self) -> Option<String> {
        self.slurmd.options.node_name.clone().or_else(|| match &self.parsed {
            Some(parsed) => Some(parsed.node.as_ref().ok()?.as_ref()?.0.name.clone()),
            None => self.slurmd.node_names().into_iter().next(),
        })
    }

    fn has_sack_in_conf(&self) -> bool {
        self.parsed.as_ref().is_some_and(|own| own.authentication == Some(Authentication::Slurm))
    }

    /// Before a fetch, slurmd too goes by whether there is a key.
    fn uses_sack(&self) -> bool {
        if self.parsed.as_ref().is_some_and(|parsed| parsed.authentication.is_some()) {
            return self.has_sack_in_conf();
        }
        let folders = self.slurmd.key_folders(None, self.limit).into_iter();
        let keys = folders.flat_map(|own| ["slurm.jwks", "slurm.key"].map(|file| own.join(file)));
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

    fn command(&self, name: &str, arguments: &[impl AsRef<str>]) -> Result<Client, ScontrolError> {
        let program = self.slurmd.command(name, self.limit).ok_or_else(|| {
            ScontrolError::NotMade(format!(
                "cannot run {name}: it is neither beside slurmd nor in PATH"
            ))
        })?;
        let arguments = arguments.iter().map(|word| word.as_ref().to_owned()).collect();
        Ok(Client::Command { program, arguments })
    }

    fn run(&mut self, name: &str, arguments: &[impl AsRef<str>]) -> Result<String, ScontrolError> {
        let client = self.command(name, arguments);
        let output = client.and_then(|client| self.call_with(client, self.conf()));
        output.map_err(|error| self.explained(error))
    }

    fn explained(&mut self, error: ScontrolError) -> ScontrolError {
        let ScontrolError::Failed(problem) = error else {
            return error;
        };
        ScontrolError::Failed(self.cause_of_refusal(&problem, None).unwrap_or(problem))
    }

    fn call_with(&mut self, client: Client, conf: Conf) -> Result<String, ScontrolError> {
        let own_conf = self.parsed.as_ref().map(|parsed| parsed.slurm_conf.as_path());
        let sack = self.uses_sack().then(|| Sack {
            sackd: self.slurmd.command("sackd", self.limit),
            key_folders: self.slurmd.key_folders(own_conf, self.limit),
            may_use_running: !self.slurmd.is_this_process() && !matches!(conf, Conf::Text(_)),
            may_take_socket: self.slurmd.role == Role::Starter,
        });
        let task = CallController { client, conf, node_name: self.node_name(), sack };
        let answer = self.worker.run(&task, self.limit);
        self.worker.restart();
        answer.map_err(|no_answer| match no_answer {
            NoAnswer::Crashed | NoAnswer::Broken(_) => {
                ScontrolError::NotMade(format!("the call {no_answer}"))
            }
            _ => ScontrolError::Failed(format!("the controller {no_answer}")),
        })?
    }
}
