//! Reads the words in any record, for each thing that the record may be meant to say.

use std::time::Duration;

use super::{
    Drain, Health, HoldHistory, KeepOut, NodeSnapshot, Remedy, Request, Started, Target, update,
};
use crate::slurm::{Daemon, NodeRecord, ServiceRules, Sizes};

pub(crate) fn fuzz(record: NodeRecord) {
    let [booted_at, uptime] = [10, 200].map(Duration::from_secs);
    let rules = ServiceRules { saves_power: true, can_reboot: true, ..ServiceRules::default() };
    let node = NodeSnapshot {
        record,
        host_names: Vec::new(),
        rules: Some(rules),
        booted_at,
        uptime,
        local_time: booted_at + uptime,
        has_reboot_flag: false,
        may_reboot_freely: false,
        is_spared: false,
        controller_started_at: None,
    };
    let started = |health, remedy| {
        Target::Started(Started {
            health,
            daemon: Some(Daemon { pid: 1, started_at: booted_at, sizes: Sizes::default() }),
            resume_reasons: Vec::new(),
            features: Vec::new(),
            warning: None,
            slurmd_fault: None,
            remedy,
        })
    };
    for target in [
        Target::Held(Drain::AndStart),
        Target::Disabled,
        started(Health::Ready { was_reloaded: true }, Remedy::None),
        started(Health::Unready(KeepOut::Yes), Remedy::Reboot { max: 2, earlier: Vec::new() }),
    ] {
        // A check's words may be anything too.
        let cause = String::from_utf8_lossy(&node.record.comment).into_owned();
        let request = Request { target, cause, ..Request::slurmd_stopped(HoldHistory::default()) };
        // The first reading may only learn from the record.
        let history = update::for_request(&request, &node).history;
        update::for_request(&Request { history, ..request }, &node);
    }
}
