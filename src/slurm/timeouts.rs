//! How a hold fits into the time that Slurm gives a node to come up. Pure.

use std::time::Duration;

use super::ServiceRules;
use crate::text;

/// A warning for each of Slurm's limits that a hold of `timeout` would overrun. `boot_limit` is the
/// ResumeTimeout that is running, if one is.
pub(crate) fn conflicts(
    timeout: Duration,
    rules: &ServiceRules,
    boot_limit: Option<Duration>,
) -> Vec<String> {
    let ours = text::duration(timeout);
    // ResumeTimeout has to cover the boot as well.
    let resume = boot_limit.filter(|limit| timeout >= *limit).map(|limit| {
        format!(
            "timeout={ours} does not fit in ResumeTimeout={}, after which Slurm gives up on a \
             booting node; raise ResumeTimeout to cover the boot and the hold, or lower timeout",
            limit.as_secs()
        )
    });
    let silence = rules.slurmd_timeout.filter(|limit| timeout > *limit).map(|limit| {
        format!(
            "timeout={ours} does not fit in SlurmdTimeout={}, after which Slurm sets a held node \
             DOWN; lower timeout, or let `nodegate watch` return such nodes",
            limit.as_secs()
        )
    });
    resume.into_iter().chain(silence).collect()
}

/// How long a guess may still hold, when Slurm's `limit` has been running for `used`.
pub(crate) fn left_for_guesses(limit: Duration, used: Duration) -> Duration {
    const TIME_TO_REGISTER: Duration = Duration::from_secs(15);
    limit.saturating_sub(used + TIME_TO_REGISTER)
}

/// How much of a `limit` that runs from the request for a boot has been used, by a hold that `began`
/// at that uptime. A container or a resumed machine is older than the request that started it.
pub(crate) fn used_of_boot(limit: Duration, began: Duration, uptime: Duration) -> Duration {
    if began < limit { uptime } else { uptime.saturating_sub(began) }
}

/// [`left_for_guesses`], under the shortest of the clocks that may be running. `None` if none can.
pub(crate) fn least_left(
    rules: &ServiceRules,
    began: Duration,
    uptime: Duration,
) -> Option<Duration> {
    let power_up = rules.resume_timeout.filter(|_| rules.is_cloud || rules.saves_power);
    let reboot = rules.reboot_timeout.filter(|_| rules.can_reboot);
    let boots = power_up.into_iter().chain(reboot);
    let boots = boots.map(|limit| (limit, used_of_boot(limit, began, uptime)));
    let silence = rules.slurmd_timeout.map(|limit| (limit, uptime.saturating_sub(began)));
    boots.chain(silence).map(|(limit, used)| left_for_guesses(limit, used)).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_the_record_the_shortest_possible_clock_counts() {
        let left = |rules, began| {
            let [began, uptime] = [began, began + 5].map(Duration::from_secs);
            least_left(&rules, began, uptime).map(|left| left.as_secs())
        };
        let usual = ServiceRules::default();
        assert_eq!(left(usual, 20), Some(280));
        assert_eq!(left(ServiceRules { is_cloud: true, ..usual }, 20), Some(20));
        assert_eq!(left(ServiceRules { can_reboot: true, ..usual }, 9000), Some(40));
        assert_eq!(left(ServiceRules { slurmd_timeout: None, ..usual }, 20), None);
    }

    #[test]
    fn the_defaults_conflict_only_on_a_node_that_slurm_boots() {
        let found = |seconds, is_booting| {
            let rules = ServiceRules::default();
            conflicts(
                Duration::from_secs(seconds),
                &rules,
                rules.resume_timeout.filter(|_| is_booting),
            )
        };
        assert_eq!(found(300, false), [""; 0]);
        assert_eq!(found(59, true), [""; 0]);
        assert!(
            found(300, true).concat().starts_with("timeout=5m does not fit in ResumeTimeout=60")
        );
        assert!(found(301, false).concat().contains("SlurmdTimeout=300"));
    }
}
