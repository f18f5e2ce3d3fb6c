//! After the boot, only the device files count. gres.conf is slurmd's business by then.

use super::Gres;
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
    pub(super) fn key(&self) -> String {
        match &self.files {
            SlurmFiles::Chosen(own, _) => {
                let paths = own.slurm_conf.iter().chain(&own.gres_conf);
                let words = paths.map(|path| path.display().to_string()).chain(own.node.clone());
                words.fold("gres".to_owned(), |key, word| format!("{key} {word}"))
            }
            SlurmFiles::Automatic | SlurmFiles::AsSlurmd => "gres".to_owned(),
        }
    }

    pub(super) fn watch_devices(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let worked = context.worked(&self.key()).map(<[_]>::to_vec);
        let is_first = worked.is_none();
        let Some(mut expected) = worked.or_else(|| self.listed(context)) else {
            return Verdict::skipped("not verified")
                .with_warning("no device file is watched, since Slurm's files are not usable");
        };
        let mut missing = match missing_among(&expected, context.worker, context.limit) {
            Ok(missing) => missing,
            Err(fault) => return fault.into(),
        };
        if !missing.is_empty() {
            // A site that gives up a device takes it out of Slurm's files.
            let listed = if is_first { Some(Vec::new()) } else { self.listed(context) };
            let is_given_up =
                |file: &String| listed.as_ref().is_some_and(|all| !all.contains(file));
            expected.retain(|file| !(missing.contains(file) && is_given_up(file)));
            missing.retain(|file| !is_given_up(file));
        }
        let total = text::counted(expected.len(), "device file");
        let verdict = match expected.len() - missing.len() {
            _ if expected.is_empty() => Verdict::skipped("there is no device file to watch"),
            _ if missing.is_empty() => Verdict::ready(format!("found {total} of gres.conf")),
            found => Verdict::waiting(format!(
                "{found} of {total} in gres.conf exist; missing {} (see dmesg)",
                text::abridged(missing, ", ")
            )),
        };
        verdict.having_worked(self.key(), expected)
    }

    fn listed(&mut self, context: &mut ProbeContext<'_>) -> Option<Vec<String>> {
        devices(&self.files.read(context).ok()?).map(<[_]>::to_vec)
    }
}
