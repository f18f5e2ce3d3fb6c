//! A configuration that describes this node as it is now.

use std::time::Duration;

use crate::error::Error;
use crate::probe::{KINDS, find_task};
use crate::settings::TomlWriter;
use crate::sys::{self, TimeLimit, Waker};
use crate::worker::Worker;

/// NVML is the slowest to answer.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Gives a commented configuration that demands what this node has now: its active fabric ports and
/// their rates, its GPUs, their PCIe widths and its network mounts. It names no device, since udev
/// may rename them. Run it as root, on a node that is known to be healthy.
///
/// ```
/// let text = nodegate::describe_node()?;
/// nodegate::Config::from_toml(&text)?;
/// # Ok::<(), nodegate::Error>(())
/// ```
pub fn describe_node() -> Result<String, Error> {
    let interrupt = &Waker::new().map_err(Error::system("make a descriptor"))?;
    let limit = TimeLimit::after(TIMEOUT, interrupt);
    let mut toml = TomlWriter::default();
    introduce(&mut toml, &sys::hostname());
    let worker = &mut Worker::new(find_task);
    for describe in KINDS.iter().filter_map(|kind| kind.describe) {
        describe(&mut toml, worker, limit).map_err(Error::system("describe this node"))?;
    }
    Ok(toml.into_text())
}

fn introduce(toml: &mut TomlWriter, host: &str) {
    toml.comment(format_args!("Written by `nodegate init`, from what {host} has now."));
    toml.comment("See nodegate.toml(5), and run `nodegate check` after each edit.");
    toml.comment("");
    toml.comment("Every node that gets this file must have what it lists. For a mixed cluster,");
    toml.comment(
        "add a line such as nodes = \"gpu[001-128]\" to each table, and keep names unique.",
    );
    toml.comment("The controller, the node's record, GRES, munge, and the users, folders and");
    toml.comment("programs that slurm.conf names are checked without a table.");
    toml.comment(
        "A [[mount]] also takes min_free = \"5%\", and a [[file]] a pattern with a count.",
    );
    toml.paragraph();
    toml.comment("How long to wait, and what to do then. For a trial, set \"proceed\".");
    toml.comment("These two must stay above the first table.");
    toml.suggest("timeout", "5m");
    toml.suggest("on_timeout", "drain");
}
