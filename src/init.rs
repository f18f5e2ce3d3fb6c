//! A configuration that describes this node as it is now.

use std::time::{Duration, Instant};

use crate::error::Error;
use crate::probe::{self, TASKS};
use crate::settings::Draft;
use crate::sys::{self, Bell, Limit};
use crate::worker::Worker;

/// NVML is the slowest to answer.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Gives a commented configuration that demands what this node has now: its active RDMA ports and
/// their rates, its NVIDIA GPUs and its network mounts. It names no device, since udev may rename
/// them. Run it as root, on a node that is known to be healthy.
///
/// ```
/// let text = nodegate::describe_node()?;
/// nodegate::Config::from_toml(&text)?;
/// # Ok::<(), nodegate::Error>(())
/// ```
pub fn describe_node() -> Result<String, Error> {
    let interrupt = &Bell::new().map_err(Error::system("make a descriptor"))?;
    let limit = Limit { deadline: Instant::now() + TIMEOUT, interrupt };
    let mut draft = Draft::default();
    introduce(&mut draft, &sys::hostname());
    probe::describe(&mut draft, &mut Worker::new(TASKS), limit)
        .map_err(Error::system("describe this node"))?;
    Ok(draft.into_text())
}

fn introduce(draft: &mut Draft, host: &str) {
    draft.comment(format_args!("Written by `nodegate init`, from what {host} has now."));
    draft.comment("See nodegate.toml(5), and run `nodegate check` after each edit.");
    draft.comment("");
    draft.comment("Every node that gets this file must have what it lists. For a mixed cluster,");
    draft.comment(
        "add a line such as nodes = \"gpu[001-128]\" to each table, and keep names unique.",
    );
    draft.comment("The controller, the node's record, GRES and munge are checked without a table.");
    draft.paragraph();
    draft.comment("How long to wait, and what to do then. For a trial, set \"proceed\".");
    draft.comment("These two must stay above the first table.");
    draft.suggest("timeout", "5m");
    draft.suggest("on_timeout", "drain");
}
