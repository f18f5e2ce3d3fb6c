//! The lines of gres.conf that apply to one node. Each error but our own limit would stop slurmd.

use serde::{Deserialize, Serialize};

use super::is_shared;
use super::request::parse_count;
use crate::settings::did_you_mean;
use crate::slurm::files::conf::{Line, Pairs};
use crate::slurm::slurmd::version::GetVersion;
use crate::slurm::{HostList, SlurmVersion};

const KEYS: &[&str] = &[
    "autodetect",
    "cores",
    "count",
    "cpus",
    "file",
    "files",
    "flags",
    "link",
    "links",
    "multiplefiles",
    "name",
    "type",
];
const ENVIRONMENT_FLAGS: [&str; 5] =
    ["no_gpu_env", "nvidia_gpu_env", "amd_gpu_env", "intel_gpu_env", "opencl_env"];
const MAX_DEVICE_FILES: u64 = 16_384;

/// How slurmd finds GPUs that gres.conf does not list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum AutoDetect {
    Off,
    Nvml,
    /// From the driver's files in /proc, without NVML.
    Nvidia,
    Rsmi,
    OneApi,
    Nrt,
    AnyVendor,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) name: String,
    pub(super) kind: Option<String>,
    pub(super) count: u64,
    pub(super) files: Vec<String>,
    /// Whether the files together are one device, as for a MIG instance.
    pub(super) is_one_device: bool,
    pub(super) cores: Option<String>,
    pub(super) links: Option<String>,
    pub(super) for_this_node_only: bool,
}

pub(super) struct GresConf<'a> {
    node: &'a str,
    version: GetVersion<'a>,
    records: Vec<Record>,
    file_count: u64,
    global_detection: Option<AutoDetect>,
    local_detection: Option<AutoDetect>,
    /// A value of `AutoDetect` that this release passes over.
    pub(super) unknown_detection: Option<String>,
    /// The last record's name, and which environment flags it had.
    environment: Option<(String, Option<[bool; ENVIRONMENT_FLAGS.len()]>)>,
}

impl<'a> GresConf<'a> {
    pub(super) fn new(node: &'a str, version: GetVersion<'a>) -> Self {
        Self {
            node,
            version,
            records: Vec::new(),
            file_count: 0,
            global_detection: None,
            local_detection: None,
            unknown_detection: None,
            environment: None,
        }
    }

    pub(super) fn take(&mut self, line: &Line) -> Result<(), String> {
        let pairs = line.pairs();
        check_syntax(&pairs)?;
        if let Some(method) = pairs.leading("AutoDetect") {
            self.global_detection = self.detection(method);
            return Ok(());
        }
        let nodes = pairs.leading("NodeName");
        if let Some(nodes) = nodes {
            if !HostList::parse(nodes).is_ok_and(|nodes| nodes.contains(self.node)) {
                return Ok(());
            }
            if let Some(method) = pairs.get("AutoDetect").map(|method| self.detection(method)) {
                if self.local_detection.is_some() && self.local_detection != method {
                    return Err(format!("{} has two different AutoDetect values", self.node));
                }
                self.local_detection = method;
            }
        }
        if let Some(name) = pairs.leading("Name").or(pairs.get("Name")) {
            let record = self.record(name, &pairs, nodes.is_some())?;
            self.check_flags(name, pairs.get("Flags"))?;
            self.records.push(record);
        }
        Ok(())
    }

    /// The records in slurmd's order, those for all nodes first, and any stated way of detection.
    pub(super) fn finish(mut self) -> (Vec<Record>, Option<AutoDetect>) {
        self.records.sort_by_key(|record| record.for_this_node_only);
        (self.records, self.local_detection.or(self.global_detection))
    }

    fn detection(&mut self, written: &str) -> Option<AutoDetect> {
        let value = written.to_ascii_lowercase();
        let methods = [
            ("full", AutoDetect::AnyVendor, Some(SlurmVersion(26, 5))),
            ("nvml", AutoDetect::Nvml, None),
            ("rsmi", AutoDetect::Rsmi, None),
            ("oneapi", AutoDetect::OneApi, None),
            ("nrt", AutoDetect::Nrt, Some(SlurmVersion(23, 11))),
            ("nvidia", AutoDetect::Nvidia, Some(SlurmVersion(24, 11))),
        ];
        let is_known = |since| (self.version)().is_none_or(|version| version >= since);
        let named = methods
            .into_iter()
            .find(|(word, _, since)| value.contains(word) && since.is_none_or(is_known));
        let method =
            named.map(|(_, method, _)| method).or((value == "off").then_some(AutoDetect::Off));
        if method.is_none() {
            self.unknown_detection = Some(written.to_owned());
        }
        method
    }

    fn record(&mut self, name: &str, pairs: &Pairs<'_>, is_local: bool) -> Result<Record, String> {
        let (each, together) =
            (pairs.get("File").or(pairs.get("Files")), pairs.get("MultipleFiles"));
        if each.is_some() && together.is_some() {
            return Err("File and MultipleFiles cannot be combined".to_owned());
        }
        let files = each.or(together).map_or(Ok(Vec::new()), |list| self.expand(list))?;
        if together.is_some() && files.len() < 2 {
            return Err("MultipleFiles needs at least two files; use File".to_owned());
        }
        let devices = if together.is_some() { 1 } else { files.len() as u64 };
        let count = match pairs.get("Count") {
            Some(text) => parse_count(text).ok_or(format!("Count={text} is not a count"))?,
            None => devices.max(1),
        };
        if devices > 0 && count != devices && !is_shared(name) {
            return Err(format!("Count={count} differs from the number of devices, {devices}"));
        }
        Ok(Record {
            name: name.to_owned(),
            kind: pairs.get("Type").map(Into::into),
            count,
            files,
            is_one_device: together.is_some(),
            cores: pairs.get("Cores").or(pairs.get("CPUs")).map(Into::into),
            links: pairs.get("Link").or(pairs.get("Links")).map(Into::into),
            for_this_node_only: is_local,
        })
    }

    fn expand(&mut self, list: &str) -> Result<Vec<String>, String> {
        let list = HostList::parse(list).map_err(|problem| format!("File is a list {problem}"))?;
        self.file_count = self.file_count.saturating_add(list.len());
        if self.file_count > MAX_DEVICE_FILES {
            return Err(format!(
                "this node has more device files than the limit of {MAX_DEVICE_FILES}"
            ));
        }
        Ok(list.names().collect())
    }

    /// Records of one name must agree on their environment flags. One without any inherits them.
    fn check_flags(&mut self, name: &str, flags: Option<&str>) -> Result<(), String> {
        let flags = flags.map(str::to_ascii_lowercase);
        let named = ENVIRONMENT_FLAGS.map(|flag| flags.as_ref().is_some_and(|f| f.contains(flag)));
        let previous = self.environment.as_ref().filter(|(previous, _)| previous == name);
        if !named.contains(&true) {
            if name.eq_ignore_ascii_case("gpu") && (previous.is_none() || flags.is_some()) {
                self.environment = Some((name.to_owned(), None));
            }
            return Ok(());
        }
        if named[0] && named[1..].contains(&true) {
            return Err("Flags has no_gpu_env together with another environment flag".to_owned());
        }
        if previous.is_some_and(|(_, previous)| *previous != Some(named)) {
            return Err(format!(
                "the environment in Flags differs from the previous {name} line's"
            ));
        }
        self.environment = Some((name.to_owned(), Some(named)));
        Ok(())
    }
}

fn check_syntax(pairs: &Pairs<'_>) -> Result<(), String> {
    if pairs.leftover.starts_with('\u{feff}') {
        return Err("Slurm cannot read a byte-order mark; save the file without one".to_owned());
    }
    if !pairs.leftover.is_empty() {
        return Err(format!("expected Key=value, found {:?}", pairs.leftover));
    }
    let is_lone_detection = pairs.leading("AutoDetect").is_some() && pairs.all.len() == 1;
    if !is_lone_detection && pairs.leading("Name").or(pairs.leading("NodeName")).is_none() {
        return Err(
            "a line must start with Name= or NodeName=, or hold only AutoDetect=".to_owned()
        );
    }
    let is_unknown = |key: &&str| !KEYS.iter().any(|known| known.eq_ignore_ascii_case(key));
    match pairs.all.iter().skip(1).map(|(key, _)| *key).find(is_unknown) {
        Some(key) if key.eq_ignore_ascii_case("NodeName") => {
            Err("NodeName must come first on its line".to_owned())
        }
        Some(key) => Err(format!("unknown key {key:?}; {}", did_you_mean(key, KEYS))),
        None => Ok(()),
    }
}
