//! Where Slurm is installed, and which release it is.

use std::env;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use crate::sys;
use crate::worker::{self, Post, Task};

/// Searched after `PATH`, which under systemd or for an ordinary user may lack them.
const USUAL_FOLDERS: [&str; 3] = ["/usr/sbin", "/usr/local/sbin", "/opt/slurm/sbin"];

pub(super) const PACKAGED_CONF: &str = "/etc/slurm/slurm.conf";

/// The release that this process last found, and when that expires. No lock, which a fork could
/// leave held.
static REMEMBERED: AtomicU64 = AtomicU64::new(0);
const MEMORY_SECONDS: u64 = 60;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Installation {
    pub(super) slurmd: PathBuf,
}

impl Installation {
    pub(super) fn find() -> Option<Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let mut unanswered = None;
        env::split_paths(&path)
            .filter(|folder| folder.is_absolute())
            .chain(USUAL_FOLDERS.map(PathBuf::from))
            .map(|folder| folder.join("slurmd"))
            .find_map(|path| match worker::inspect_early(&path) {
                Ok(found) => found.filter(|file| file.is_file).map(|file| file.real_path.into()),
                // A dead mount in PATH is passed over, unless nothing else has a slurmd.
                Err(_) => unanswered.replace(path).and(None),
            })
            .or(unanswered)
            .map(Self::at)
    }

    pub(super) fn at(slurmd: PathBuf) -> Self {
        Self { slurmd }
    }

    fn prefix(&self) -> &Path {
        self.slurmd.ancestors().nth(2).unwrap_or(Path::new("/"))
    }

    pub(super) fn command(&self, name: &str) -> PathBuf {
        self.prefix().join("bin").join(name)
    }

    /// Where this build's slurm.conf may be. slurmd has one such path compiled in and no option
    /// that prints it, so it is inferred from the installation prefix.
    pub(super) fn default_confs(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        let prefix = self.prefix();
        if prefix != Path::new("/usr") && prefix != Path::new("/") {
            paths.extend(["etc/slurm.conf", "etc/slurm/slurm.conf"].map(|tail| prefix.join(tail)));
        }
        paths.push(PACKAGED_CONF.into());
        paths
    }
}

/// A Slurm release series, such as 22.05.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Release(pub(crate) u8, pub(crate) u8);

/// Gives the installed release. That means starting slurmd, so ask only where the answer matters.
pub(super) type AskRelease<'a> = &'a dyn Fn() -> Option<Release>;

impl Release {
    /// Reads `slurm 24.11.5` or `slurm-wlm 22.05.8`.
    fn parse(output: &str) -> Option<Self> {
        let mut numbers = output.split_whitespace().nth(1)?.split('.');
        Some(Self(numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }

    pub(super) fn remember(self) {
        let expiry = sys::uptime().as_secs() + MEMORY_SECONDS;
        let release = u16::from_be_bytes([self.0, self.1]);
        REMEMBERED.store(expiry << 16 | u64::from(release), Ordering::Relaxed);
    }

    pub(super) fn recalled() -> Option<Self> {
        let remembered = REMEMBERED.load(Ordering::Relaxed);
        let [.., year, month] = remembered.to_be_bytes();
        (sys::uptime().as_secs() < remembered >> 16).then_some(Self(year, month))
    }

    /// From 25.11 the SRV lookup tries search domains first, whatever resolv.conf says.
    pub(crate) fn forced_ndots(self) -> Option<usize> {
        (self >= Self(25, 11)).then_some(2)
    }

    pub(super) fn includes_relative_to_includer(self) -> bool {
        self < Self(23, 2)
    }

    pub(super) fn wants_whole_sockets(self) -> bool {
        self >= Self(24, 11)
    }

    pub(super) fn can_skip_globs(self) -> bool {
        self >= Self(25, 5)
    }

    pub(crate) fn excuses_reboots_in_maintenance(self) -> bool {
        self >= Self(23, 11)
    }

    pub(crate) fn fetches_over_ipv6(self) -> bool {
        self >= Self(24, 5)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0, self.1)
    }
}

/// Runs `slurmd -V`, which exits before it reads or changes anything.
#[derive(Serialize, Deserialize)]
pub(crate) struct AskVersion {
    pub(super) program: PathBuf,
}

impl Task for AskVersion {
    const NAME: &'static str = "slurm-version";
    type Output = Option<Release>;

    fn subject(&self) -> Option<String> {
        Some(self.program.display().to_string())
    }

    fn run(self, post: &Post<'_>) -> Option<Release> {
        let mut command = Command::new(self.program);
        command.arg("-V").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut slurmd = post.spawn(&mut command).ok()?;
        let mut output = String::new();
        let read = slurmd.stdout.take().map(|out| out.take(256).read_to_string(&mut output));
        // The status is lost where the host ignores SIGCHLD; the output is what counts.
        let _ = slurmd.wait();
        read?.ok()?;
        Release::parse(&output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_as_slurmd_prints_them() {
        assert_eq!(Release::parse("slurm-wlm 22.05.8\n"), Some(Release(22, 5)));
        assert_eq!(Release::parse("slurm 26.05.0-0rc1\n"), Some(Release(26, 5)));
        assert_eq!(Release::parse("slurmd: invalid option"), None);
    }

    #[test]
    fn the_default_conf_follows_the_prefix() {
        let confs = |slurmd: &str| Installation::at(slurmd.into()).default_confs();
        assert_eq!(confs("/usr/sbin/slurmd"), [Path::new(PACKAGED_CONF)]);
        assert_eq!(confs("/opt/slurm/sbin/slurmd")[0], Path::new("/opt/slurm/etc/slurm.conf"));
    }
}
