//! Reads slurm.conf and gres.conf as slurmd would, and keeps what it has read current.

pub(super) mod cache;
pub(super) mod cluster;
pub(super) mod conf;
pub(super) mod gres;
mod groups;
pub(super) mod hooks;
mod layout;
pub(super) mod listing_cache;
pub(super) mod needs;
pub(super) mod node;
pub(super) mod outline;
pub(super) mod parsed;
pub(super) mod state;
