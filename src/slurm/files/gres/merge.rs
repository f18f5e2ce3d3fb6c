//! What slurmd would make of gres.conf and `Gres=`, and whether the controller would accept it.

use std::collections::BTreeSet;

use super::record::{AutoDetect, Record};
use super::request::Request;
use super::{Gpus, Gres, is_shared, registration};
use crate::report::Fault;
use crate::slurm::files::node::Node;
use crate::slurm::slurmd::version::GetVersion;

pub(super) struct Merge<'a> {
    pub(super) node: &'a Node,
    pub(super) gres_types: &'a [String],
    pub(super) records: &'a [Record],
    pub(super) detection: AutoDetect,
    pub(super) version: GetVersion<'a>,
    /// How messages refer to gres.conf.
    pub(super) source: &'a str,
}

/// The records that serve one name, cut to the count that slurm.conf asks for.
#[derive(Default)]
struct Taken {
    records: Vec<Record>,
    /// For each type that gres.conf has too few of: its label, and found against wanted.
    short: Vec<(String, u64, u64)>,
}

impl Merge<'_> {
    fn request(&self, name: &str) -> Request {
        let is_known = self.gres_types.iter().any(|known| known == name);
        if is_known { Request::of(name, &self.node.gres) } else { Request::default() }
    }

    /// If gres.conf `ends_open`, a last record that disagrees with the others may be half-written.
    pub(super) fn fault(&self, ends_open: bool) -> Option<Fault> {
        let gpus = self.take("gpu", &self.request("gpu"));
        self.gres_types.iter().find_map(|name| match self.check_agreement(name) {
            Ok(()) => self.judge(name, &self.request(name), &gpus).err(),
            Err(problem) if ends_open => Some(Fault::waiting(format!(
                "{}: {problem}; is the file still being written?",
                self.source
            ))),
            Err(problem) => Some(Fault::failed(format!("{}: {problem}", self.source))),
        })
    }

    /// All but the fault.
    pub(super) fn outline(&self) -> Gres {
        let wanted_gpus = self.request("gpu");
        let gpus = self.take("gpu", &wanted_gpus);
        Gres {
            is_wanted: self.gres_types.iter().any(|name| self.request(name).total > 0),
            fault: None,
            adds_gpus_by: None,
            has_gpu_record: self.named("gpu").any(|record| record.count > 0),
            names: self.gres_types.to_vec(),
            // slurmd waits for the files of records that it then ignores, too.
            devices: self.records.iter().flat_map(|record| record.files.clone()).collect(),
            gpus: Gpus {
                wanted: (wanted_gpus.parts().into_iter())
                    .map(|(kind, count)| (kind.map(Into::into), count))
                    .collect(),
                listed: gpus.records.iter().flat_map(files_by_device).collect(),
                detection: self.detection,
            },
        }
    }

    fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Record> {
        self.records.iter().filter(move |record| record.name.eq_ignore_ascii_case(name))
    }

    fn take(&self, name: &str, request: &Request) -> Taken {
        let mut unused: Vec<&Record> = self.named(name).collect();
        let mut taken = Taken::default();
        for (kind, wanted) in request.parts() {
            let (mut missing, mut with_files) = (wanted, 0);
            unused.retain(|record| {
                let listed = record.kind.as_deref();
                let fits = kind.is_none_or(|kind| {
                    listed.is_some_and(|listed| listed.eq_ignore_ascii_case(kind))
                });
                if !fits || missing == 0 {
                    return true;
                }
                let mut record = (*record).clone();
                record.kind = record.kind.filter(|_| kind.is_some());
                record.count = record.count.min(missing);
                if !record.is_one_device {
                    record.files.truncate(record.count.try_into().unwrap_or(usize::MAX));
                }
                missing -= record.count;
                with_files += if record.files.is_empty() { 0 } else { record.count };
                taken.records.push(record);
                false
            });
            // slurmd drops a GPU that has no file.
            let found = if name == "gpu" { with_files } else { wanted - missing };
            if found < wanted {
                let label = kind.map_or(name.to_owned(), |kind| format!("{name}:{kind}"));
                taken.short.push((label, found, wanted));
            }
        }
        taken
    }

    fn judge(&self, name: &str, request: &Request, gpus: &Taken) -> Result<(), Fault> {
        let typed = request.types.iter().fold(0, |sum: u64, (_, count)| sum.saturating_add(*count));
        if !request.types.is_empty() && request.total > typed {
            let gres = &self.node.gres;
            return Err(Fault::failed(format!(
                "Gres={gres} gives a type to only some {name} entries"
            )));
        }
        let refuse = |problem| Fault::failed(format!("{}: {problem}", self.source));
        let taken = self.take(name, request);
        if name == "gpu" && self.detection == AutoDetect::Off {
            self.check_count(name, &taken)?;
        } else if is_shared(name) && request.total > 0 {
            self.check_shares(name, request, &taken, gpus)?;
        }
        if !is_shared(name) {
            self.check_devices(name, request, &taken).map_err(refuse)?;
        }
        Ok(())
    }

    fn check_agreement(&self, name: &str) -> Result<(), String> {
        if let Some(record) = self.named(name).find(|record| record.name != name) {
            return Err(format!("the controller does not take Name={} for {name}", record.name));
        }
        let total = self.named(name).count();
        let with_file = self.named(name).filter(|record| !record.files.is_empty()).count();
        let with_type = self.named(name).filter(|record| record.kind.is_some()).count();
        for (key, count) in [("File", with_file), ("Type", with_type)] {
            if count != 0 && count != total {
                return Err(format!("some {name} lines have {key}= and others do not"));
            }
        }
        match total > 1 && with_file + with_type == 0 {
            true => Err(format!("there are several {name} lines with neither File= nor Type=")),
            false => Ok(()),
        }
    }

    fn check_count(&self, name: &str, taken: &Taken) -> Result<(), Fault> {
        let Some((label, found, wanted)) = taken.short.first() else {
            return Ok(());
        };
        let (source, node) = (self.source, &self.node.name);
        let listed: BTreeSet<_> = self.named(name).filter_map(|r| r.kind.as_deref()).collect();
        let is_fileless = |record: &Record| record.count > 0 && record.files.is_empty();
        let cause = if name == "gpu" && self.named(name).any(is_fileless) {
            "; Slurm drops a GPU that has no File=".to_owned()
        } else if label != name && *found == 0 && !listed.is_empty() {
            format!("; its types are {}", crate::text::abridged(listed, ", "))
        } else {
            String::new()
        };
        Err(Fault::waiting(format!(
            "{source} gives {node} {found} of the {wanted} {label} that slurm.conf expects{cause}"
        )))
    }

    fn check_shares(
        &self,
        name: &str,
        request: &Request,
        taken: &Taken,
        gpus: &Taken,
    ) -> Result<(), Fault> {
        if gpus.records.is_empty() && gpus.short.is_empty() {
            return Err(Fault::failed(format!("Gres={} has {name} but no gpu", self.node.gres)));
        }
        // One entry without a file, be it only slurm.conf's, is spread over all GPUs.
        let fileless = taken.records.iter().filter(|r| r.files.is_empty()).count();
        if taken.records.len() == fileless && fileless + taken.short.len() == 1 {
            return Ok(());
        }
        self.check_count(name, taken)?;
        let is_gpu = |file: &&String| {
            self.detection != AutoDetect::Off
                || gpus.records.iter().any(|gpu| gpu.files.contains(file))
        };
        let placed = taken.records.iter().map(|record| {
            let on_gpus = record.files.iter().filter(is_gpu).count() as u64;
            record.count.checked_div(record.files.len() as u64).unwrap_or(0) * on_gpus
        });
        match placed.sum::<u64>() {
            placed if placed >= request.total => Ok(()),
            placed => Err(Fault::failed(format!(
                "{}: only {placed} of {} {name} fall on a GPU; each line needs a File= of GPUs \
                 and a Count= that divides evenly among them",
                self.source, request.total
            ))),
        }
    }

    fn check_devices(&self, name: &str, request: &Request, taken: &Taken) -> Result<(), String> {
        let devices = || taken.records.iter().filter(|record| !record.files.is_empty());
        let mut seen = BTreeSet::new();
        let mut files = devices().filter(|r| !r.is_one_device).flat_map(|record| &record.files);
        if let Some(file) = files.find(|file| matches!(name, "gpu" | "nic") && !seen.insert(*file))
        {
            return Err(format!("{file} is listed twice"));
        }
        // With detection, the records are not yet those that slurmd registers.
        if name == "gpu" && self.detection != AutoDetect::Off {
            return Ok(());
        }
        registration::check_affinity(&taken.records, request, self.node, self.version)?;
        registration::check_types(&taken.records, request, self.node)
    }
}

pub(super) fn files_by_device(record: &Record) -> Vec<Vec<String>> {
    match record.is_one_device {
        true => vec![record.files.clone()],
        false => record.files.iter().map(|file| vec![file.clone()]).collect(),
    }
}
