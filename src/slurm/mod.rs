//! The installed Slurm: its slurmd, its files and its controller.

mod files;
mod hostlist;
mod plugins;
pub(crate) mod plugstack;
mod scontrol;
mod selector;
mod slurmd;
mod steps;
pub(crate) mod timeouts;

pub(crate) use files::cache::{CachedConf, ConfCache, NoConf, Overrides, cannot_fetch};
pub(crate) use files::cluster::{Authentication, ServiceRules};
#[cfg(feature = "nvml")]
pub(crate) use files::gres::Gpus;
pub(crate) use files::gres::{AutoDetect, Gres, PrintGres, Printed};
pub(crate) use files::hooks::hook_status;
pub(crate) use files::listing_cache::{missing_among, no_listing_in_time};
pub(crate) use files::needs::{ControlGroups, Loss, Need, Needed};
pub(crate) use files::node::{Hardware, Node};
pub(crate) use files::outline::{Outline, ReadOutline};
pub(crate) use files::parsed::ParsedConf;
#[cfg(any(test, fuzzing))]
pub(crate) use files::parsed::parse_folder;
pub(crate) use files::state::SlurmState;
pub(crate) use hostlist::{HostList, compress};
pub(crate) use plugins::{FindPlugins, Plugin, version_misfit};
pub(crate) use scontrol::{
    Daemon, Detail, Features, Flag, JobChange, JobRecord, NewState, NodeEvent, NodeRecord, Ping,
    Scontrol, ScontrolError, Sizes, Update,
};
pub(crate) use selector::{Item, KnownAs, NodeIdentity, Selector};
use slurmd::Role;
pub(crate) use slurmd::Slurmd;
pub(crate) use slurmd::absence::{Absence, Presence, with_error};
pub(crate) use slurmd::fetch::Fetch;
pub(crate) use slurmd::install::{Installation, NO_SLURMD};
pub(crate) use slurmd::launch::{Program, changes_loader, output_of};
pub(crate) use slurmd::options::Options;
pub(crate) use slurmd::source::{ConfigSource, SRV_NAME, parse_servers};
pub(crate) use slurmd::systemctl::{UnitState, start_unit};
pub(crate) use slurmd::try_conf::Tried;
pub(crate) use slurmd::version::{AskVersion, SlurmVersion};
pub(crate) use steps::live_step;

use crate::worker::Handler;

pub(crate) const TASKS: &[Handler] = &[
    Handler::of::<AskVersion>(),
    Handler::of::<Fetch>(),
    Handler::of::<FindPlugins>(),
    Handler::of::<PrintGres>(),
    Handler::of::<ReadOutline>(),
    Handler::of::<files::hooks::FindHooks>(),
    Handler::of::<files::parsed::ParseConf>(),
    Handler::of::<scontrol::CallController>(),
    Handler::of::<slurmd::absence::ReadLog>(),
    Handler::of::<slurmd::systemctl::CallSystemd>(),
    Handler::of::<slurmd::library::FindLibrary>(),
    Handler::of::<slurmd::try_conf::TryConf>(),
    Handler::of::<slurmd::unit::ListUnit>(),
];

/// Reads any text as what slurmd and scontrol print, as a Prolog, as plugstack.conf, and as the
/// path of a step's socket.
#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(text: &str) {
    slurmd::fuzz(text);
    scontrol::fuzz(text);
    files::hooks::fuzz(text);
    steps::fuzz(text);
    text.split('\n').for_each(|line| _ = plugstack::entry(line));
}
