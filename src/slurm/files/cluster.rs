//! What slurm.conf says. Keys that do not matter here, known or not, are passed over, and so are
//! lines that make no sense: a file that the site's controller runs on is never refused.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::conf::{Line, Pairs};
use super::groups::{Groups, Partition};
use super::node::{Node, NodeKeys, has_config_overrides};
use crate::net::Endpoint;
use crate::slurm::HostList;
use crate::slurm::slurmd::source::DEFAULT_PORT;

#[derive(Debug, Default)]
pub(super) struct Cluster {
    pub(super) gres_types: Vec<String>,
    pub(super) has_lines: bool,
    controller_hosts: Vec<String>,
    /// The settings that may stand in for `SlurmctldHost`, and others with one value.
    scalars: HashMap<&'static str, String>,
    pub(super) prologs: Vec<String>,
    pub(super) epilogs: Vec<String>,
    defaults: NodeKeys,
    records: Vec<Record>,
    node_count: u64,
    pub(super) groups: Groups,
}

const SCALARS: &[&str] = &[
    "MaxNodeCount",
    "ClusterName",
    "TLSType",
    "ResumeProgram",
    "RebootProgram",
    "NodeFeaturesPlugins",
    "AuthType",
    "AuthInfo",
    "SlurmctldAddr",
    "SlurmctldPort",
    "ControlMachine",
    "ControlAddr",
    "BackupController",
    "BackupAddr",
    "SlurmdParameters",
    "SlurmctldParameters",
    "FastSchedule",
    "SelectType",
    "PreemptMode",
    "ResumeTimeout",
    "SuspendTime",
    "SlurmdTimeout",
    "ReturnToService",
    "SlurmUser",
    "SlurmdUser",
    "SlurmdSpoolDir",
    "SlurmdLogFile",
    "TmpFS",
    "PluginDir",
    "PlugStackConfig",
    "PrEpPlugins",
    "PrologEpilogTimeout",
    "PrologTimeout",
    "EpilogTimeout",
    "TaskProlog",
    "TaskEpilog",
    "HealthCheckProgram",
    "UnkillableStepProgram",
    "JobContainerType",
    "NamespaceType",
    "SwitchType",
    "SwitchParameters",
    "ProctrackType",
    "TaskPlugin",
    "JobAcctGatherType",
    "MpiDefault",
    "CredType",
    "AcctGatherEnergyType",
    "AcctGatherFilesystemType",
    "AcctGatherInterconnectType",
    "AcctGatherProfileType",
];

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Authentication {
    Munge { socket: Option<String> },
    Slurm,
    Other,
}

/// How the controller treats a node that stays away. A limit of `None` is no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct ServiceRules {
    pub(crate) resume_timeout: Option<Duration>,
    /// Before 26.05, a partition's ResumeTimeout does not lengthen it.
    pub(crate) reboot_timeout: Option<Duration>,
    pub(crate) slurmd_timeout: Option<Duration>,
    pub(crate) suspend_time: Option<Duration>,
    /// `ReturnToService=2`: any valid registration lifts DOWN.
    pub(crate) returns_any_node: bool,
    /// `ReturnToService=1` or `2`: a node that was DOWN for not responding returns once it does.
    pub(crate) returns_silent_node: bool,
    pub(crate) is_cloud: bool,
    /// Whether there is a `ResumeProgram`.
    pub(crate) saves_power: bool,
    /// Whether there is a `RebootProgram`.
    pub(crate) can_reboot: bool,
    /// Whether `NodeFeaturesPlugins` has nodegate's.
    pub(crate) has_our_features: bool,
    /// How many nodes the cluster has, or may have.
    pub(crate) node_count: u64,
}

impl ServiceRules {
    /// The limit on a boot of unknown cause. Only a cloud node is always booted by Slurm.
    pub(crate) fn usual_boot_limit(&self) -> Option<Duration> {
        self.resume_timeout.filter(|_| self.is_cloud)
    }
}

impl Default for ServiceRules {
    fn default() -> Self {
        Self {
            resume_timeout: Some(Duration::from_secs(60)),
            reboot_timeout: Some(Duration::from_secs(60)),
            slurmd_timeout: Some(Duration::from_secs(300)),
            suspend_time: None,
            returns_any_node: false,
            returns_silent_node: false,
            is_cloud: false,
            saves_power: false,
            can_reboot: false,
            has_our_features: false,
            node_count: 1,
        }
    }
}

/// One `NodeName=` line. Its lists are kept as text, which is far smaller than their parts.
#[derive(Debug)]
struct Record {
    names: Box<str>,
    hostnames: Option<Box<str>>,
    addresses: Option<Box<str>>,
    keys: NodeKeys,
}

/// Empty if Slurm would refuse it.
fn list(text: &str) -> HostList {
    HostList::parse(text).unwrap_or_default()
}

impl Cluster {
    pub(super) fn take(&mut self, line: &Line) -> Result<(), String> {
        self.has_lines = true;
        let pairs = line.pairs();
        if let Some(names) = pairs.leading("NodeName") {
            return self.take_nodes(names, &pairs);
        }
        if let Some(types) = pairs.leading("GresTypes") {
            self.gres_types = types.split(',').filter(|t| !t.is_empty()).map(Into::into).collect();
        } else if let Some(hosts) = pairs.leading("SlurmctldHost") {
            self.controller_hosts.extend(hosts.split(',').map(address_of_controller));
        }
        self.groups.take(&pairs);
        for (key, list) in [("Prolog", &mut self.prologs), ("Epilog", &mut self.epilogs)] {
            list.extend(pairs.leading(key).map(Into::into));
        }
        self.scalars
            .extend(SCALARS.iter().filter_map(|key| Some((*key, pairs.leading(key)?.into()))));
        Ok(())
    }

    fn take_nodes(&mut self, names: &str, pairs: &Pairs<'_>) -> Result<(), String> {
        let keys = self.defaults.overridden_by(pairs);
        if names.eq_ignore_ascii_case("DEFAULT") {
            self.defaults = keys;
            return Ok(());
        }
        let checked = |key: &str, text: &str| match HostList::parse_bounded(text) {
            Ok(list) => Ok((Box::from(text), list.len())),
            Err(problem) => Err(format!("{key} is a list {problem}")),
        };
        let hostnames = pairs.get("NodeHostname").map(|text| checked("NodeHostname", text));
        let (names, count) = checked("NodeName", names)?;
        let hostnames = hostnames.transpose()?.map(|(hostnames, _)| hostnames);
        self.node_count = self.node_count.saturating_add(count);
        let addresses = pairs.get("NodeAddr").map(Into::into);
        self.records.push(Record { names, hostnames, addresses, keys });
        Ok(())
    }

    pub(super) fn name(&self) -> Option<String> {
        self.scalar("ClusterName").map(str::to_ascii_lowercase)
    }

    pub(super) fn has_tls(&self) -> bool {
        self.scalar("TLSType").is_some_and(|plugin| !plugin.ends_with("none"))
    }

    pub(super) fn runs_prologs(&self) -> bool {
        self.scalar("PrEpPlugins").is_none_or(|list| list.is_empty() || list.contains("script"))
    }

    /// `key` must be one of [`SCALARS`].
    pub(super) fn scalar(&self, key: &str) -> Option<&str> {
        debug_assert!(SCALARS.contains(&key), "{key}");
        self.scalars.get(key).map(String::as_str)
    }

    pub(super) fn authentication(&self) -> Authentication {
        match self.scalar("AuthType").map(|plugin| plugin.trim_start_matches("auth/")) {
            None | Some("munge") => {
                Authentication::Munge { socket: self.scalar("AuthInfo").and_then(munge_socket) }
            }
            Some("slurm") => Authentication::Slurm,
            Some(_) => Authentication::Other,
        }
    }

    fn partitions_of(&self, node: Option<&Node>) -> Vec<&Partition> {
        match node {
            Some(node) => {
                let names: HashSet<_> = node.partitions.iter().collect();
                self.groups
                    .partitions()
                    .iter()
                    .filter(|partition| names.contains(&partition.name))
                    .collect()
            }
            None => self.groups.of(|_| false, |_| false).partitions,
        }
    }

    pub(super) fn service_rules(&self, node: Option<&Node>) -> ServiceRules {
        let limit = |text: &str| text.parse().ok().filter(|s| *s != 0).map(Duration::from_secs);
        // Of the node's partitions, the most patient one counts.
        let partitions = self.partitions_of(node);
        let timeouts = partitions
            .iter()
            .filter_map(|partition| partition.resume_timeout.as_deref())
            .map(limit);
        let idle_times =
            partitions.iter().filter_map(|partition| partition.suspend_time.as_deref());
        let idle_time = idle_times.map(limit).max_by_key(|limit| limit.unwrap_or(Duration::MAX));
        let longest = timeouts.max_by_key(|limit| limit.unwrap_or(Duration::MAX));
        let usual = ServiceRules::default();
        let allowed = self.scalar("MaxNodeCount").and_then(|count| count.parse().ok());
        let global = self.scalar("ResumeTimeout").map_or(usual.resume_timeout, limit);
        ServiceRules {
            resume_timeout: longest.unwrap_or(global),
            reboot_timeout: longest.flatten().into_iter().chain(global).min(),
            slurmd_timeout: self.scalar("SlurmdTimeout").map_or(usual.slurmd_timeout, limit),
            suspend_time: idle_time.unwrap_or_else(|| self.scalar("SuspendTime").and_then(limit)),
            returns_any_node: self.scalar("ReturnToService") == Some("2"),
            returns_silent_node: matches!(self.scalar("ReturnToService"), Some("1" | "2")),
            is_cloud: node.is_some_and(|node| node.is_cloud),
            saves_power: self.scalar("ResumeProgram").is_some(),
            can_reboot: self.scalar("RebootProgram").is_some(),
            has_our_features: (self.scalar("NodeFeaturesPlugins").unwrap_or_default().split(','))
                .any(|name| name.trim_start_matches("node_features/") == "nodegate"),
            node_count: self.node_count.max(allowed.unwrap_or(0)),
        }
    }

    /// Where slurmd would look for a controller, in its order.
    pub(super) fn controllers(&self) -> Vec<Endpoint> {
        let first_port = self.scalar("SlurmctldPort").and_then(|range| range.split('-').next());
        let port = first_port.and_then(|port| port.parse().ok()).unwrap_or(DEFAULT_PORT);
        let mut hosts: Vec<&str> = self.controller_hosts.iter().map(String::as_str).collect();
        if let Some(address) = self.scalar("SlurmctldAddr") {
            hosts = vec![address];
        } else if hosts.is_empty() {
            hosts.extend(self.scalar("ControlAddr").or(self.scalar("ControlMachine")));
            hosts.extend(self.scalar("BackupAddr").or(self.scalar("BackupController")));
        }
        hosts.into_iter().map(|host| Endpoint { host: host.to_owned(), port }).collect()
    }

    pub(super) fn node_named(&self, name: &str) -> Option<Node> {
        let record = self.records.iter().find(|record| list(&record.names).contains(name))?;
        let node = self.node(name.to_owned(), &record.keys);
        let hostname = || list(record.hostnames.as_ref()?).nth(list(&record.names).position(name)?);
        Some(Node { hostname: hostname().unwrap_or(node.hostname), ..node })
    }

    /// The node's `NodeAddr`, if its record has one.
    pub(super) fn address_of(&self, name: &str) -> Option<String> {
        let record = self.records.iter().find(|record| list(&record.names).contains(name))?;
        let addresses = HostList::parse_bounded(record.addresses.as_ref()?).ok()?;
        addresses.nth(list(&record.names).position(name)?)
    }

    pub(super) fn node_on_host(&self, hostname: &str) -> Option<Node> {
        self.records.iter().find_map(|record| {
            let name = match &record.hostnames {
                Some(hosts) => {
                    let index = list(hosts).position(hostname)?;
                    list(&record.names).nth(index)?
                }
                None => list(&record.names).contains(hostname).then(|| hostname.to_owned())?,
            };
            Some(Node { hostname: hostname.to_owned(), ..self.node(name, &record.keys) })
        })
    }

    /// The node that `slurmd -Z --conf` describes.
    pub(super) fn dynamic_node(&self, name: String, conf: &str) -> Node {
        let keys = NodeKeys::default().overridden_by(&Pairs::of(conf));
        self.node(name, &keys).into_dynamic()
    }

    /// A few of the hosts that have records, to show beside a host name that has none.
    pub(super) fn sample_hosts(&self) -> impl Iterator<Item = String> {
        self.records.iter().filter_map(|r| list(r.hostnames.as_ref().unwrap_or(&r.names)).nth(0))
    }

    fn node(&self, name: String, keys: &NodeKeys) -> Node {
        let parameters = |key| self.scalar(key).unwrap_or_default().to_ascii_lowercase();
        let is_trusted = has_config_overrides(&parameters("SlurmdParameters"))
            || self.scalar("FastSchedule") == Some("2");
        let memory_percent = parameters("SlurmctldParameters")
            .split(',')
            .find_map(|parameter| parameter.strip_prefix("node_reg_mem_percent=")?.parse().ok())
            .filter(|percent: &f64| percent.is_finite());
        let groups =
            self.groups.of(|list| list.contains(&name), |feature| keys.has_feature(feature));
        let partitions = groups.partitions.iter().map(|partition| partition.name.clone()).collect();
        Node {
            partitions,
            node_sets: groups.node_sets,
            ..keys.node(name, is_trusted, memory_percent)
        }
    }

    /// Each record's names, with its host names if it has any.
    pub(super) fn lists_of_names(&self) -> impl Iterator<Item = HostList> {
        let texts =
            self.records.iter().flat_map(|record| record.hostnames.iter().chain([&record.names]));
        texts.map(|text| list(text))
    }

    pub(super) fn lists_of_cloud_nodes(&self) -> Vec<HostList> {
        self.records
            .iter()
            .filter(|record| record.keys.is_cloud)
            .map(|record| list(&record.names))
            .collect()
    }

    pub(super) fn has_feature(&self, wanted: &str) -> bool {
        self.records.iter().any(|record| record.keys.has_feature(wanted))
    }

    pub(super) fn allows_dynamic_nodes(&self) -> bool {
        self.service_rules(None).node_count > self.node_count
    }
}

/// The address in `name(address)`, or else the name.
pub(crate) fn address_of_controller(host: &str) -> String {
    host.split_once('(').map_or(host, |(_, address)| address.trim_end_matches(')')).to_owned()
}

/// The socket that `AuthInfo` names.
pub(crate) fn munge_socket(info: &str) -> Option<String> {
    let named = info.split(',').find_map(|option| option.strip_prefix("socket="));
    named.or(Some(info).filter(|path| path.starts_with('/') && !path.contains('='))).map(Into::into)
}
