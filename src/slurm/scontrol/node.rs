//! The calls about one node: reading and changing its record, and asking its slurmd.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use super::call::Client;
use super::record::{self, Features, NodeRecord, Sizes};
use super::{Scontrol, ScontrolError};
use crate::slurm::slurmd::launch::changes_loader;

/// A change to a node's record, made in one call.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Update {
    pub(crate) state: Option<NewState>,
    pub(crate) reason: Option<String>,
    pub(crate) comment: Option<Vec<u8>>,
    pub(crate) features: Option<Features>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum NewState {
    NotResponding,
    Drain,
    /// As a drain, but a drain of Slurm's own shows on top of it.
    Fail,
    Undrain,
    Resume,
    /// As `Resume`, but it cancels no reboot and does not mark the node as not responding.
    Idle,
    /// Slurm suspends the node once it is idle, and takes its drain away then.
    PowerDown,
}

/// How much of a record is needed. Only without Slurm's library is one cheaper than the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    /// The state, the reason and the comment.
    Brief,
    /// Also what the last registration left, if the node is out of service.
    FullIfOutOfService,
    Full,
}

/// The slurmd that is running on this node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Daemon {
    pub(crate) pid: i32,
    /// Unix time, by the node's clock.
    pub(crate) started_at: Duration,
    pub(crate) sizes: Sizes,
}

/// A record, and the controller's time if that came with it.
pub(super) type Shown = Option<(NodeRecord, Option<Duration>)>;

impl Scontrol<'_> {
    /// `None` if the controller has no such node.
    pub(crate) fn show_node(&mut self, name: &str, detail: Detail) -> Result<Shown, ScontrolError> {
        let shown = match self.load_nodes(&[name.to_owned()]) {
            Err(ScontrolError::NotMade(_)) => self.show_node_by_command(name, detail),
            loaded => loaded.map(|mut shown| shown.pop().flatten()),
        };
        match shown {
            // A name that Slurm took for a list must not lead us to another node.
            Ok(shown) => Ok(shown.filter(|(record, _)| record.name == name)),
            Err(ScontrolError::NoSuchNode) => Ok(None),
            Err(error) => Err(self.explained(error)),
        }
    }

    pub(super) fn load_nodes(&mut self, names: &[String]) -> Result<Vec<Shown>, ScontrolError> {
        // Only a new program can be given the unit's path for libraries.
        let installation =
            self.installation.filter(|found| !changes_loader(&found.slurmd.variables));
        let path = installation.and_then(|found| found.linked(self.limit)?.library.clone());
        let path = path.ok_or_else(|| ScontrolError::NotMade("there is no library".to_owned()))?;
        let output =
            self.call_with(Client::Library { path, nodes: names.to_vec() }, self.conf())?;
        Ok(parse_loaded(&output))
    }

    /// scontrol gets the records of all nodes to show one, so sinfo is asked where it will do.
    fn show_node_by_command(&mut self, name: &str, detail: Detail) -> Result<Shown, ScontrolError> {
        if detail != Detail::Full {
            let format = record::BRIEF_FORMAT;
            let brief = self.run("sinfo", ["--all", "--noheader", "-n", name, "--Format", format]);
            if let Some(record) = brief.ok().as_deref().and_then(NodeRecord::parse_brief)
                && !record.awaits_reboot()
                && (detail == Detail::Brief || !record.is_out_of_service())
            {
                return Ok(Some((record, None)));
            }
        }
        // Before the record, so that nothing slow comes between reading and changing it.
        let heading = self.run("scontrol", ["show", "config"]).ok();
        let output = self.run("scontrol", ["--all", "show", "node", name])?;
        let one_liner = NodeRecord::is_ambiguous(&output)
            .then(|| self.run("scontrol", ["--all", "--oneliner", "show", "node", name]));
        let record = NodeRecord::parse(&output, one_liner.transpose()?.as_deref());
        Ok(record.map(|record| (record, heading.as_deref().and_then(record::time_of_heading))))
    }

    /// Takes one call. A comment of several lines may then have later fields at its end.
    pub(crate) fn show_all_nodes(&mut self) -> Result<Vec<NodeRecord>, ScontrolError> {
        let output = self
            .run("scontrol", ["--all", "show", "node"])
            .map_err(|error| self.explained(error))?;
        Ok(NodeRecord::parse_all(&output))
    }

    /// Whole comments, for a host list.
    pub(crate) fn show_nodes(&mut self, list: &str) -> Result<Vec<NodeRecord>, ScontrolError> {
        let output = self.run("scontrol", ["--all", "show", "node", list])?;
        let records = NodeRecord::parse_all(&output);
        if !records.iter().any(|record| record.comment.contains(&b'\n')) {
            return Ok(records);
        }
        let one_liners = self.run("scontrol", ["--all", "--oneliner", "show", "node", list])?;
        Ok(NodeRecord::parse_all_exactly(&output, &one_liners))
    }

    /// Asks the controller, since this machine's clock and slurm.conf may both differ from its own.
    pub(crate) fn show_time_and_return_to_service(
        &mut self,
    ) -> Result<(Duration, u8), ScontrolError> {
        let output =
            self.run("scontrol", ["show", "config"]).map_err(|error| self.explained(error))?;
        record::time_of_heading(&output).zip(return_to_service(&output)).ok_or_else(|| {
            let problem = "`scontrol show config` does not give the time and ReturnToService";
            ScontrolError::Failed(problem.to_owned())
        })
    }

    pub(crate) fn show_controllers_start(&mut self) -> Result<Duration, ScontrolError> {
        let output = self.run("scontrol", ["show", "config"])?;
        let seconds = setting(&String::from_utf8_lossy(&output), "BOOT_TIME")
            .and_then(|value| value.parse().ok());
        let problem =
            || ScontrolError::Failed("`scontrol show config` has no BOOT_TIME".to_owned());
        seconds.map(Duration::from_secs).ok_or_else(problem)
    }

    pub(crate) fn reboot(&mut self, node: &str) -> Result<(), ScontrolError> {
        // scontrol takes these names for its own words, and the first for every node.
        if ["ALL", "ASAP"].iter().any(|word| word.eq_ignore_ascii_case(node)) {
            return Err(ScontrolError::NotMade(format!(
                "scontrol cannot reboot a node called {node}"
            )));
        }
        self.run("scontrol", ["reboot", node]).map(drop).map_err(|error| self.explained(error))
    }

    pub(crate) fn update(&mut self, node: &str, update: &Update) -> Result<(), ScontrolError> {
        let state = update.state.map(|state| match state {
            NewState::NotResponding => "NoResp",
            NewState::Drain => "DRAIN",
            NewState::Fail => "FAIL",
            NewState::Undrain => "UNDRAIN",
            NewState::Resume => "RESUME",
            NewState::Idle => "IDLE",
            NewState::PowerDown => "POWER_DOWN",
        });
        let mut arguments = vec![OsString::from("update"), format!("NodeName={node}").into()];
        arguments.extend(state.map(|state| format!("State={state}").into()));
        // scontrol takes one pair of quotes off a reason, and none off a comment.
        arguments.extend(update.reason.iter().map(|text| format!("Reason=\"{text}\"").into()));
        let comment = update.comment.iter().map(|text| [b"Comment=", &text[..]].concat());
        arguments.extend(comment.map(OsString::from_vec));
        if let Some(Features { available, active }) = &update.features {
            arguments.push(format!("AvailableFeatures={}", available.join(",")).into());
            arguments.push(format!("ActiveFeatures={}", active.join(",")).into());
        }
        self.run("scontrol", arguments).map(drop).map_err(|error| self.explained(error))
    }

    /// Asks the node's own slurmd, and not the controller.
    pub(crate) fn show_slurmd(&mut self) -> Result<Daemon, ScontrolError> {
        let output = self.run("scontrol", ["show", "slurmd"])?;
        let daemon = parse_daemon(&String::from_utf8_lossy(&output));
        daemon.ok_or_else(|| ScontrolError::Failed("no answer".to_owned()))
    }
}

/// The library gives each node in both forms, each with a heading and a NUL after it.
fn parse_loaded(output: &[u8]) -> Vec<Shown> {
    let forms: Vec<_> = output.split(|byte| *byte == 0).collect();
    let shown = |both: &[&[u8]]| {
        let [lines, one_liner] = [both[0], both[1]]
            .map(|form| form.splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default());
        Some((NodeRecord::parse(lines, Some(one_liner))?, record::time_of_heading(both[0])))
    };
    forms.chunks_exact(2).map(shown).collect()
}

fn parse_daemon(status: &str) -> Option<Daemon> {
    let number = |key: &str| -> Option<u64> {
        setting(status, key)?.split_whitespace().next()?.parse().ok()
    };
    Some(Daemon {
        pid: number("Slurmd PID")?.try_into().ok()?,
        started_at: Duration::from_secs(number("Boot time")?),
        sizes: Sizes {
            real_memory: number("Actual real memory").unwrap_or(u64::MAX),
            tmp_disk: number("Actual temp disk space").unwrap_or(u64::MAX),
        },
    })
}

fn return_to_service(config: &[u8]) -> Option<u8> {
    setting(&String::from_utf8_lossy(config), "ReturnToService")?.parse().ok()
}

/// From lines of the form `KEY = VALUE`. `None` if it is not set.
pub(super) fn setting<'a>(lines: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = lines.lines().filter_map(|line| line.split_once('='));
    Some(pairs.find(|(name, _)| name.trim() == key)?.1.trim()).filter(|value| *value != "(null)")
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    parse_loaded(text.as_bytes());
    parse_daemon(text);
    return_to_service(text.as_bytes());
    record::time_of_heading(text.as_bytes());
}
