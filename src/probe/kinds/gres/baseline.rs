//! Once the check has passed, only the device files count. gres.conf is slurmd's business by then.

use super::{Gres, KIND};
use crate::look::CheckId;
use crate::probe::slurm_files::SlurmFiles;
use crate::probe::{ProbeContext, Verdict};
use crate::slurm::{CachedConf, missing_among};
use crate::text;

/// `None` unless the files are sound.
pub(super) fn devices(cached: &CachedConf) -> Option<&[String]> {
    let (_, gres) = cached.parsed.record()?;
    gres.fault.is_none().then_some(&gres.devices)
}

impl Gres {
    pub(super) fn id(&self) -> CheckId {
        let mut words = Vec::new();
        if let SlurmFiles::Chosen(chosen, _) = &self.files {
            let paths = chosen.slurm_conf.iter().chain(&chosen.gres_conf);
            words.extend(paths.map(|path| path.display().to_string()).chain(chosen.node.clone()));
        }
        CheckId::new(KIND.name, &words.join(" "))
    }

    pub(super) fn compare_with(
        &mut self,
        mut expected: Vec<String>,
        context: &mut ProbeContext<'_>,
    ) -> Verdict {
        let mut missing = match missing_among(&expected, context.worker, context.limit) {
            Ok(missing) => missing,
            Err(fault) => return fault.into(),
        };
        if !missing.is_empty() {
            // A site that gives up a device takes it out of Slurm's files.
            let listed = self.listed(context);
            let is_given_up =
                |file: &String| listed.as_ref().is_some_and(|all| !all.contains(file));
            expected.retain(|file| !(missing.contains(file) && is_given_up(file)));
            missing.retain(|file| !is_given_up(file));
        }
        let total = text::counted(expected.len(), "device file");
        let verdict = match expected.len() - missing.len() {
            _ if expected.is_empty() => Verdict::not_asked("there is no device file to watch"),
            _ if missing.is_empty() => Verdict::ready(format!("found {total} of gres.conf")),
            found => Verdict::waiting(format!(
                "{found} of {total} in gres.conf exist; missing {} (see dmesg)",
                text::abridged(missing, ", ")
            )),
        };
        verdict.having_worked(self.id(), expected)
    }

    fn listed(&mut self, context: &mut ProbeContext<'_>) -> Option<Vec<String>> {
        devices(&self.files.read(context).ok()?).map(<[_]>::to_vec)
    }
}
