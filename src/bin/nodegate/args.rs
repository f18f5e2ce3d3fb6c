//! The command line.

use std::ffi::OsString;

use clap::{Args, Parser, Subcommand, ValueHint};
use clap_complete::Shell;

/// Holds a Slurm node's registration until the node can really run jobs
#[derive(Debug, Parser)]
#[command(
    version,
    after_help = "Exit status: 0 ready, 1 not ready or timed out, 2 bad usage or config, 3 failed."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

/// Runs the config's health_program and a round of the watch, and returns in time even if they hang
#[derive(Debug, Parser)]
#[command(name = "nodegate-health", version)]
pub(crate) struct HealthCli {
    #[command(flatten)]
    pub(crate) flags: Flags,
}

/// Checks the node at a job's start or end, as slurm.conf's Prolog or Epilog
#[derive(Debug, Default, Parser)]
#[command(version, after_help = "Exit status: 1 if the job must not start, and otherwise 0.")]
pub(crate) struct HookCli {
    /// Read this file or folder in place of the one that the node is watched with
    #[arg(long, value_name = "FILE", value_hint = ValueHint::AnyPath)]
    pub(crate) config: Option<OsString>,
    /// Set a key, such as job_wait=2s; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) set: Vec<OsString>,
    /// Print the result as JSON on stdout
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Run each check once
    Check(Flags),
    /// Wait until the node is ready, a check fails or the time is up
    Wait(Flags),
    /// Wait before slurmd starts; exit status 0 means "start it"
    Hold {
        #[command(flatten)]
        flags: Flags,
        /// Wait only for the fabric, ahead of the mounts that need it; exit status 0 means "it is up"
        #[arg(long, conflicts_with = "slurmd_options")]
        before_mounts: bool,
        /// The options that slurmd will be given, such as --conf-server or -N
        #[arg(last = true)]
        slurmd_options: Vec<OsString>,
    },
    /// Once the node is ready and registered, return it to service if the reason is ours to clear
    Recover {
        #[command(flatten)]
        flags: Flags,
        /// slurmd's options, if this boot's hold was not given them
        #[arg(last = true)]
        slurmd_options: Vec<OsString>,
    },
    /// Beside slurmd: keep an unready node out of service, and return it; see the key `watch`
    Watch {
        #[command(flatten)]
        flags: Flags,
        /// slurmd's options, if this boot's hold was not given them
        #[arg(last = true)]
        slurmd_options: Vec<OsString>,
    },
    /// After slurmd has stopped: keep the controller from sending jobs to this idle node
    Stopped {
        /// slurmd's options, if this boot's hold was not given them
        #[arg(last = true)]
        slurmd_options: Vec<OsString>,
    },
    /// Show this boot's hold, and what the watch has seen since
    Status(Flags),
    /// Find the faults of a config, and compare it with slurm.conf; runs no check
    Validate {
        #[command(flatten)]
        flags: Flags,
        /// List what this node would check, and its keys of the gate
        #[arg(long, value_name = "NAME", value_hint = ValueHint::Hostname)]
        node: Option<String>,
    },
    /// Show the cluster's nodes that are held, drained or warned of, by check
    Fleet {
        /// Rank the nodes by nodegate's drains in this period, such as 7d, from Slurm's accounting
        #[arg(long, value_name = "DURATION")]
        since: Option<String>,
        /// Print the result as JSON on stdout
        #[arg(long)]
        json: bool,
    },
    /// As an administrator of Slurm: make nodes stop holding slurmd, and lift nodegate's drain
    Release {
        /// A Slurm host list, such as 'gpu[001-032]', or - to read it from stdin
        #[arg(required_unless_present = "check", value_name = "HOSTLIST", value_hint = ValueHint::Hostname)]
        nodes: Vec<String>,
        /// Release the nodes of this group of `fleet`, and only from that check
        #[arg(long, value_name = "NAME")]
        check: Option<String>,
        /// Print the result as JSON on stdout
        #[arg(long)]
        json: bool,
    },
    /// Print a commented config that describes this healthy node
    Init(Flags),
    /// Show which slurmd and scontrol a hold would use
    Which(Flags),
    #[command(skip)]
    Health(Flags),
    /// Look up SRV records as slurmd would, showing each query; with --timeout, keep trying
    Resolve {
        #[command(flatten)]
        flags: Flags,
        /// The name to look up [default: _slurmctld._tcp]
        name: Option<String>,
    },
    /// Print the script with which a shell completes this command
    Completions { shell: Shell },
}

#[derive(Debug, Args)]
pub(crate) struct Flags {
    #[arg(
        long,
        value_name = "FILE",
        value_hint = ValueHint::AnyPath,
        help = format!("Read this file or folder in place of {} and conf.d", nodegate::Config::default_path().display())
    )]
    pub(crate) config: Option<OsString>,
    /// Set a key, such as on_timeout=fail or rdma.ports=2; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) set: Vec<OsString>,
    /// Run only the checks with these kinds or names
    #[arg(long, value_name = "KIND_OR_NAME,...")]
    pub(crate) only: Vec<String>,
    /// Limit the whole wait, such as 90s or 5m
    // Kept as text, so that a hold treats a bad value as it treats any bad setting.
    #[arg(
        long,
        value_name = "DURATION",
        allow_negative_numbers = true,
        overrides_with = "timeout"
    )]
    pub(crate) timeout: Option<String>,
    /// Print the result as JSON on stdout
    #[arg(long)]
    pub(crate) json: bool,
}

impl Flags {
    /// The flags as `key=value`.
    pub(crate) fn assignments(&self) -> Vec<String> {
        let mut assignments: Vec<_> =
            self.set.iter().map(|set| set.to_string_lossy().into_owned()).collect();
        assignments.extend(self.timeout.iter().map(|timeout| format!("timeout={timeout}")));
        if !self.only.is_empty() {
            assignments.push(format!("only={}", self.only.join(",")));
        }
        assignments
    }
}
