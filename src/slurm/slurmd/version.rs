//! Which release of Slurm is installed, and what depends on that.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use super::launch::{self, Program};
use crate::sys;
use crate::worker::{Task, TaskContext};

/// The release that this process last found, and when that expires. No lock, which a fork could
/// leave held.
static REMEMBERED: AtomicU64 = AtomicU64::new(0);
const MEMORY_SECONDS: u64 = 60;

/// A Slurm release series, such as 22.05.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SlurmVersion(pub(crate) u8, pub(crate) u8);

/// Gives the installed release. That means starting slurmd, so ask only where the answer matters.
pub(crate) type GetVersion<'a> = &'a dyn Fn() -> Option<SlurmVersion>;

impl SlurmVersion {
    /// Reads `slurm 24.11.5` or `slurm-wlm 22.05.8`.
    fn parse(output: &str) -> Option<Self> {
        let mut numbers = Self::numbers(output.split_whitespace().nth(1)?);
        Some(Self(numbers.next()?, numbers.next()?))
    }

    /// Those that a version such as `26.05.0-0rc1` begins with.
    pub(crate) fn numbers(version: &str) -> impl Iterator<Item = u8> {
        version.split(['.', '-']).map_while(|number| number.parse().ok())
    }

    pub(super) fn remember(self) {
        let expiry = sys::uptime().as_secs() + MEMORY_SECONDS;
        let version = u16::from_be_bytes([self.0, self.1]);
        REMEMBERED.store(expiry << 16 | u64::from(version), Ordering::Relaxed);
    }

    pub(crate) fn recalled() -> Option<Self> {
        let remembered = REMEMBERED.load(Ordering::Relaxed);
        let [.., year, month] = remembered.to_be_bytes();
        (sys::uptime().as_secs() < remembered >> 16).then_some(Self(year, month))
    }

    /// From 25.11 the SRV lookup tries search domains first, whatever resolv.conf says.
    pub(crate) fn forced_ndots(self) -> Option<usize> {
        (self >= Self(25, 11)).then_some(2)
    }

    pub(crate) fn includes_relative_to_includer(self) -> bool {
        self < Self(23, 2)
    }

    pub(crate) fn wants_whole_sockets(self) -> bool {
        self >= Self(24, 11)
    }

    /// Whether slurmd reports the machine's sockets where its record divides the same cores otherwise.
    pub(crate) fn reports_the_real_sockets(self) -> bool {
        self < Self(25, 11)
    }

    pub(crate) fn wants_one_socket_or_all(self) -> bool {
        self >= Self(25, 11)
    }

    pub(crate) fn checks_the_type_of_a_lone_record(self) -> bool {
        self >= Self(23, 11)
    }

    /// Late 23.11 releases do too.
    pub(crate) fn checks_the_links_of_shared_gpus(self) -> bool {
        self >= Self(24, 5)
    }

    pub(crate) fn expands_base_path(self) -> bool {
        self >= Self(23, 2)
    }

    pub(crate) fn finds_prologs_beside_conf(self) -> bool {
        self >= Self(23, 11)
    }

    pub(crate) fn runs_several_prologs(self) -> bool {
        self >= Self(24, 5)
    }

    pub(crate) fn finds_task_prologs_beside_conf(self) -> bool {
        self >= Self(25, 11)
    }

    pub(crate) fn adds_detected_gpus_to_a_dynamic_node(self) -> bool {
        self >= Self(26, 5)
    }

    pub(crate) fn can_disable_cgroups(self) -> bool {
        self >= Self(24, 5)
    }

    pub(crate) fn loads_the_select_plugin(self) -> bool {
        self < Self(25, 5) && self != Self(23, 11)
    }

    pub(crate) fn can_skip_globs(self) -> bool {
        self >= Self(25, 5)
    }

    pub(crate) fn excuses_reboots_in_maintenance(self) -> bool {
        self >= Self(23, 11)
    }

    pub(crate) fn fetches_over_ipv6(self) -> bool {
        self >= Self(24, 5)
    }
}

impl fmt::Display for SlurmVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0, self.1)
    }
}

/// Runs `slurmd -V`, which exits before it reads or changes anything.
#[derive(Serialize, Deserialize)]
pub(crate) struct AskVersion {
    pub(crate) program: Program,
}

impl Task for AskVersion {
    const NAME: &'static str = "slurm-version";
    type Output = Option<SlurmVersion>;

    fn subject(&self) -> Option<String> {
        Some(self.program.path.display().to_string())
    }

    fn run(self, context: &TaskContext<'_>) -> Option<SlurmVersion> {
        SlurmVersion::parse(&launch::output_of(self.program.as_slurmd().arg("-V"), context)?)
    }
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    SlurmVersion::parse(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_as_slurmd_prints_them() {
        assert_eq!(SlurmVersion::parse("slurm-wlm 22.05.8\n"), Some(SlurmVersion(22, 5)));
        assert_eq!(SlurmVersion::parse("slurm 26.05.0-0rc1\n"), Some(SlurmVersion(26, 5)));
        assert_eq!(SlurmVersion::parse("slurmd: invalid option"), None);
    }
}
