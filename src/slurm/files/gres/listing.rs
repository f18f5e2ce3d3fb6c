//! What `slurmd -G` printed, and whether the controller would accept that.

use serde::{Deserialize, Serialize};

use super::record::Record;
use super::request::Request;
use super::{Gres, is_shared, registration};
use crate::report::Fault;
use crate::slurm::HostList;
use crate::slurm::files::node::Node;
use crate::slurm::slurmd::launch::{self, has_any};
use crate::slurm::slurmd::version::{GetVersion, SlurmVersion};

/// Words by which a complaint is about the files or the devices. slurmd also
/// starts its cgroup and auth plugins, which may fail only because of how it was called.
const ABOUT_FILES: &[&str] = &[
    "gres",
    "sharing",
    "multiplefiles",
    "cpu affinity",
    "cpu range",
    "autodetect",
    "pars",
    "nodename",
    "configuration file",
    "bad configuration",
    "lookup failure",
    "nvml",
    "rsmi",
    "hostlist",
];

/// Words by which a line says why detection found nothing.
const ABOUT_DETECTION: &[&str] =
    &["configured to autodetect", "configured with", "fail", "unable", "cannot"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Printed {
    Listed(Listing),
    /// slurmd would not start on these files or devices, for this reason.
    Refused(String),
    /// It gave no opinion, for this reason.
    Unknown(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listing {
    records: Vec<Record>,
    /// The line that best says why devices are missing.
    complaint: Option<String>,
    /// The machine's cores per socket, if slurmd says that it reports those.
    real_cores_per_socket: Option<u64>,
}

impl Printed {
    pub(crate) fn read(lines: Vec<String>, has_succeeded: bool) -> Self {
        let (listed, other): (Vec<_>, Vec<_>) = (lines.iter())
            .map(|line| without_program(line))
            .partition(|line| line.contains("Gres Name="));
        let errors = || other.iter().filter_map(|line| launch::error_in(line));
        if let Some(line) = errors().find(|line| line.contains("lookup failure for node")) {
            return Self::Refused(line.to_owned());
        }
        if !has_succeeded {
            // 22.05 leaves "fatal:" out once it has come to the GRES.
            let last = other.last().map(|line| launch::error_in(line).unwrap_or(line));
            // GRES come last, so whatever ends slurmd after that is about them.
            let has_come_to_gres = errors().any(|line| has_any(line, &["gres"]));
            return match last.filter(|line| has_come_to_gres || has_any(line, ABOUT_FILES)) {
                Some(last) => {
                    let cause = errors().find(|line| has_any(line, ABOUT_FILES));
                    Self::Refused(cause.unwrap_or(last).to_owned())
                }
                None => Self::Unknown(errors().next().or(last).unwrap_or("it failed").to_owned()),
            };
        }
        let complaint =
            other.iter().find(|line| has_any(line, ABOUT_DETECTION) && has_any(line, ABOUT_FILES));
        let complaint = complaint.map(|line| launch::error_in(line).unwrap_or(line).to_owned());
        let real_cores_per_socket = other.iter().find_map(|line| real_cores_per_socket(line));
        match listed.into_iter().map(record).collect() {
            Some(records) => Self::Listed(Listing { records, complaint, real_cores_per_socket }),
            None => Self::Unknown("its list has a form that nodegate does not know".to_owned()),
        }
    }
}

/// Some releases start each line with `slurmd: ` or `slurmd-NODE: `.
fn without_program(line: &str) -> &str {
    line.split_once(": ")
        .filter(|(name, _)| name.starts_with("slurmd"))
        .map_or(line, |parts| parts.1)
}

/// From a line that ends like `CoresPerSocket=4:2(hw)`.
fn real_cores_per_socket(line: &str) -> Option<u64> {
    let (_, counts) = line.split_once("socket/core boundaries")?;
    let (_, cores) = counts.split_once("CoresPerSocket=")?.1.split_once(':')?;
    cores.split('(').next()?.parse().ok().filter(|cores| *cores > 0)
}

fn record(line: &str) -> Option<Record> {
    let value = |key: &str| {
        let mut words = line.split_whitespace();
        words
            .find_map(|word| word.strip_prefix(key))
            .filter(|value| !["", "(null)"].contains(value))
    };
    let count = value("Count=")?.parse().ok()?;
    let files = HostList::parse_bounded(value("File=").unwrap_or_default()).ok()?;
    Some(Record {
        name: value("Name=")?.to_owned(),
        kind: value("Type=").map(Into::into),
        count,
        is_one_device: count == 1,
        files: files.names().collect(),
        cores: value("Cores=").map(Into::into),
        links: value("Links=").map(Into::into),
        for_this_node_only: true,
    })
}

impl Listing {
    fn named(&self, name: &str) -> Vec<Record> {
        self.records
            .iter()
            .filter(|record| record.name == name && record.count > 0)
            .cloned()
            .collect()
    }

    /// The files of each GPU.
    #[cfg(feature = "nvml")]
    pub(crate) fn gpus(&self) -> Vec<Vec<String>> {
        self.named("gpu").iter().flat_map(super::merge::files_by_device).collect()
    }

    /// Why the controller would not accept the registration.
    pub(crate) fn fault(&self, node: &Node, gres: &Gres, version: GetVersion<'_>) -> Option<Fault> {
        let mut node = node.clone();
        if let Some(hardware) = &mut node.hardware {
            hardware.real_cores_per_socket =
                self.real_cores_per_socket.or(hardware.real_cores_per_socket);
        }
        gres.names.iter().find_map(|name| {
            let (request, records) = (Request::of(name, &node.gres), self.named(name));
            let has_rules = request.total > 0 && !is_shared(name);
            self.shortfall(name, &request, &records).or_else(|| {
                let problem =
                    has_rules.then(|| check(&records, &request, &node, version))?.err()?;
                Some(Fault::failed(format!(
                    "the controller would refuse what slurmd -G lists: {problem}"
                )))
            })
        })
    }

    fn shortfall(&self, name: &str, request: &Request, records: &[Record]) -> Option<Fault> {
        let of_type = |kind: &str| {
            let fits = |record: &&Record| {
                record.kind.as_ref().is_some_and(|listed| listed.eq_ignore_ascii_case(kind))
            };
            total(records.iter().filter(fits))
        };
        // With one type, or none among the records, the controller goes by the total alone.
        let counts_types =
            request.types.len() > 1 && records.iter().any(|record| record.kind.is_some());
        let typed = (request.types.iter().filter(|_| counts_types))
            .map(|(kind, wanted)| (format!("{name}:{kind}"), of_type(kind), *wanted));
        let mut counts = typed.chain([(name.to_owned(), total(records.iter()), request.total)]);
        let (label, found, wanted) = counts.find(|(_, found, wanted)| found < wanted)?;
        let cause = self.complaint.as_ref().map_or(String::new(), |line| format!(" ({line})"));
        Some(Fault::waiting(format!(
            "slurmd -G finds {found} of the {wanted} {label} that slurm.conf expects{cause}"
        )))
    }
}

fn check(
    records: &[Record],
    request: &Request,
    node: &Node,
    version: GetVersion<'_>,
) -> Result<(), String> {
    registration::check_affinity(records, request, node, version)?;
    let is_examined = || {
        records.len() > 1 || version().is_none_or(SlurmVersion::checks_the_type_of_a_lone_record)
    };
    registration::check_types(records, request, node)
        .err()
        .filter(|_| is_examined())
        .map_or(Ok(()), Err)
}

fn total<'a>(records: impl Iterator<Item = &'a Record>) -> u64 {
    records.map(|record| record.count).fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_complaint_about_files_or_devices_is_a_refusal() {
        let failed = |log: &str| Printed::read(log.lines().map(Into::into).collect(), false);
        assert_eq!(
            failed("slurmd: error: Parse error in file gres.conf line 2\nfatal: bad gres.conf"),
            Printed::Refused("Parse error in file gres.conf line 2".into())
        );
        assert_eq!(
            failed("slurmd: error: Unable to initialize cgroup plugin"),
            Printed::Unknown("Unable to initialize cgroup plugin".into())
        );
        assert_eq!(failed(""), Printed::Unknown("it failed".into()));
    }

    #[test]
    fn a_list_in_a_new_form_is_no_opinion() {
        let printed = Printed::read(vec!["Gres Name=gpu Amount=1".into()], true);
        assert!(matches!(printed, Printed::Unknown(_)));
    }
}
