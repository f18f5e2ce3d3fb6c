//! Whether the installed Slurm would load the plugins of nodegate's that its files name.

use super::Validation;
use crate::probe::find_task;
use crate::slurm::plugstack::JOB_PLUGIN;
use crate::slurm::{FindPlugins, Outline, Plugin, SlurmVersion, Slurmd, version_misfit};
use crate::sys::TimeLimit;
use crate::worker::Worker;
use crate::worker::program::RunProgram;

pub(super) fn examine(
    outline: &Outline,
    slurmd: &Slurmd,
    found: &mut Validation,
    limit: TimeLimit<'_>,
) {
    let task = FindPlugins {
        stack: outline.plug_stack.clone(),
        folders: outline.plugin_folders.clone(),
        has_features: outline.rules.has_our_features,
    };
    let plugins = match Worker::new(find_task).run(&task, limit) {
        Ok(plugins) => plugins,
        Err(no_answer) => {
            return found.warn(format!("the search for plugins {no_answer}"));
        }
    };
    let installed = plugins.first().and_then(|_| installed_version(slurmd, limit));
    for plugin in plugins {
        if let Some((is_error, problem)) = judge(&plugin, installed) {
            found.report(is_error, format!("{}: {problem}", plugin.path.display()));
        }
    }
}

/// A head node may have no slurmd.
fn installed_version(slurmd: &Slurmd, limit: TimeLimit<'_>) -> Option<[u8; 3]> {
    let program = ["slurmd", "slurmctld"].iter().find_map(|name| slurmd.command(name, limit))?;
    let argv = vec![program.path.to_str()?.to_owned(), "-V".to_owned()];
    let environment = program.variables.into_iter().collect();
    let task = RunProgram { argv, environment, may_detach: false, timeout: limit.remaining() };
    let output = Worker::new(find_task).run(&task, limit).ok()?.output;
    let mut numbers = SlurmVersion::numbers(output.rsplit(' ').next()?);
    Some([numbers.next()?, numbers.next()?, numbers.next()?])
}

/// Whether it is an error, and the problem.
fn judge(plugin: &Plugin, installed: Option<[u8; 3]>) -> Option<(bool, String)> {
    let (built_for, installed) = match (&plugin.built_for, installed) {
        (Err(cause), _) => return Some((false, format!("the plugin is not verified: {cause}"))),
        (_, None) => {
            return Some((
                false,
                "the plugin is not verified: Slurm's version is not known".into(),
            ));
        }
        (Ok(built_for), Some(installed)) => (*built_for, installed),
    };
    let effect = match plugin.is_spank {
        true if plugin.path.ends_with(JOB_PLUGIN) => {
            "jobs will start unchecked, or slurmd not at all if the plugin is required"
        }
        true => "slurmd will start unchecked, or not at all if the plugin is required",
        false => "slurmctld and slurmd will not start",
    };
    let misfit = version_misfit(built_for, installed, plugin.is_spank)?;
    Some((true, format!("the plugin {misfit}, so {effect}; rebuild it")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_features_plugin_needs_the_exact_version() {
        let is_stale = |is_spank, built_for| {
            let plugin = Plugin { path: "a.so".into(), is_spank, built_for: Ok(built_for) };
            judge(&plugin, Some([24, 11, 5])).is_some_and(|(is_error, _)| is_error)
        };
        let versions = [[24, 11, 5], [24, 11, 4], [24, 5, 5]];
        assert_eq!(versions.map(|version| is_stale(true, version)), [false, false, true]);
        assert_eq!(versions.map(|version| is_stale(false, version)), [false, true, true]);
    }

    #[test]
    fn a_stale_job_plugin_costs_the_jobs_their_check_and_not_slurmd() {
        let problem = |path: &str| {
            let plugin = Plugin { path: path.into(), is_spank: true, built_for: Ok([23, 2, 0]) };
            judge(&plugin, Some([24, 11, 5])).unwrap().1
        };
        assert!(problem("/a/spank_nodegate_job.so").contains("jobs will start unchecked"));
        assert!(problem("/a/spank_nodegate.so").contains("slurmd will start unchecked"));
    }
}
