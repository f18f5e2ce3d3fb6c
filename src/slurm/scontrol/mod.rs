//! Talks to the controller through Slurm's own `scontrol` and `sinfo`, which have the protocol and the
//! credentials of whatever release is installed.

mod record;

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use record::{Flag, NodeRecord};

use super::fetch::first_error;
use super::{Release, ServiceRules, Slurmd, Survey};
use crate::sys::Limit;
use crate::text;
use crate::worker::{Post, Task, Worker};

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
    /// Since 1970.
    pub(crate) started_at: Duration,
}

pub(crate) struct Scontrol<'a> {
    pub(crate) slurmd: &'a Slurmd,
    pub(crate) survey: Option<Arc<Survey>>,
    pub(crate) worker: &'a mut Worker,
    pub(crate) limit: Limit<'a>,
}

impl Scontrol<'_> {
    /// `None` if the controller has no record of this node.
    pub(crate) fn show_node(&mut self) -> Result<Option<NodeRecord>, String> {
        let Some(name) = self.node_name() else {
            return Ok(None);
        };
        match self.call("scontrol", ["--all", "show", "node", &name].map(Into::into).into()) {
            // A name that scontrol took for a list must not lead us to another node.
            Ok(output) => Ok(NodeRecord::parse(&output).filter(|record| record.name == name)),
            Err(problem) if problem == format!("Node {name} not found") => Ok(None),
            Err(problem) => Err(problem),
        }
    }

    /// Asks sinfo, which gets one record where scontrol gets those of all nodes. `None` if the node
    /// is out of service or to be rebooted, since sinfo cannot show all that matters then, and if
    /// sinfo fails, since scontrol may not.
    pub(crate) fn show_node_in_service(&mut self) -> Option<NodeRecord> {
        let name = self.node_name()?;
        let arguments = ["--all", "--noheader", "--nodes", &name, "--Format", record::BRIEF_FORMAT];
        let output = self.call("sinfo", arguments.map(Into::into).into()).ok()?;
        let is_plain = |own: &NodeRecord| !own.is_out_of_service() && !own.awaits_reboot();
        NodeRecord::parse_brief(&output).filter(|own| own.name == name && is_plain(own))
    }

    pub(crate) fn update(&mut self, node: &str, update: &Update) -> Result<(), String> {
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
        self.call("scontrol", arguments).map(drop)
    }

    /// Asks the node's own slurmd, and not the controller.
    pub(crate) fn show_slurmd(&mut self) -> Result<Daemon, String> {
        let output = self.call("scontrol", ["show", "slurmd"].map(Into::into).into())?;
        let value = |key: &str| {
            let mut pairs = output.lines().filter_map(|line| line.split_once('='));
            pairs.find(|(own, _)| own.trim() == key)?.1.trim().parse::<u32>().ok()
        };
        let (pid, seconds) = value("Slurmd PID").zip(value("Boot time")).ok_or("no answer")?;
        Ok(Daemon { pid: pid.cast_signed(), started_at: Duration::from_secs(seconds.into()) })
    }

    pub(crate) fn rules(&self) -> Option<ServiceRules> {
        self.survey.as_ref()?.service
    }

    pub(crate) fn release(&mut self) -> Option<Release> {
        self.slurmd.release(self.worker, self.limit)
    }

    fn node_name(&self) -> Option<String> {
        self.slurmd.options.node_name.clone().or_else(|| match &self.survey {
            Some(survey) => Some(survey.node.as_ref().ok()?.as_ref()?.0.name.clone()),
            None => self.slurmd.node_names().into_iter().next(),
        })
    }

    fn call(&mut self, program: &str, arguments: Vec<String>) -> Result<String, String> {
        let mut environment = vec![("SLURM_TIME_FORMAT", "%s".to_owned())];
        environment.extend(self.node_name().map(|name| ("SLURMD_NODENAME", name)));
        // scontrol never sees slurmd's options.
        let options = &self.slurmd.options;
        let conf = self.survey.as_ref().map(|survey| &survey.slurm_conf);
        environment.extend(match (conf.or(options.conf_file.as_ref()), &options.conf_server) {
            (Some(path), _) => Some(("SLURM_CONF", path.to_string_lossy().into_owned())),
            (None, Some(servers)) => Some(("SLURM_CONF_SERVER", servers.clone())),
            (None, None) => None,
        });
        let task = CallScontrol {
            program: program.to_owned(),
            beside_slurmd: self.slurmd.installation.as_ref().map(|own| own.command(program)),
            arguments,
            environment: environment.into_iter().map(|(key, value)| (key.into(), value)).collect(),
        };
        self.worker.run(&task, self.limit).map_err(|no_answer| format!("{program} {no_answer}"))?
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CallScontrol {
    program: String,
    beside_slurmd: Option<PathBuf>,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
}

impl Task for CallScontrol {
    const NAME: &'static str = "scontrol";
    /// What it printed, or why it failed.
    type Output = Result<String, String>;

    fn subject(&self) -> Option<String> {
        Some(format!("{:?} {:?}", self.beside_slurmd, self.environment))
    }

    fn run(self, post: &Post<'_>) -> Self::Output {
        let (program, path) = (&self.program, self.beside_slurmd.filter(|path| path.exists()));
        let mut command = Command::new(path.unwrap_or_else(|| program.into()));
        // These change the format, or the cluster.
        let misleads = |key: &str| {
            ["SCONTROL_", "SINFO_", "SLURM_CLUSTERS"].iter().any(|own| key.starts_with(own))
        };
        for (key, _) in env::vars_os().filter(|(key, _)| misleads(&key.to_string_lossy())) {
            command.env_remove(key);
        }
        command.args(self.arguments).envs(self.environment);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let output = (post.spawn(&mut command).and_then(|child| child.wait_with_output()))
            .map_err(|error| format!("cannot run {program}: {}", text::cause(&error)))?;
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
        match stdout.lines().next() {
            _ if output.status.success() => Ok(stdout.into_owned()),
            Some(line) => Err(line.to_owned()),
            // Its own complaints have no "error:" before them.
            None => {
                Err(first_error(&stderr).or(stderr.lines().next()).unwrap_or("it failed").into())
            }
        }
    }
}
