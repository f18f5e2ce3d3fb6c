//! Fabric Manager on HGX A100 and V100 boards. Until it runs, NVML shows healthy GPUs and CUDA
//! fails. Later GPUs report the state of their fabric themselves.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::look::{self, Baseline, CheckId, Need};
use crate::probe::{Clues, Probe, ProbeContext, Retry, Triggers, Verdict};
use crate::slurm::Slurmd;
use crate::sys::pci::{self, Function};
use crate::worker::{Task, TaskContext};
use crate::{sys, text};

pub(crate) const SUBJECT: &str = "fabric-manager";
const SWITCH_CLASS: u32 = 0x0680;
const SILENT_SWITCHES: [u32; 2] = [0x1ac2, 0x1af1];
const CONFIG: &str = "/usr/share/nvidia/nvswitch/fabricmanager.cfg";
const USUAL_PORT: u16 = 6666;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(super) fn is_needed(functions: &[Function]) -> bool {
    let mut switches = functions.iter().filter(|own| own.class == SWITCH_CLASS);
    switches.any(|own| own.is_one_of(pci::NVIDIA, &SILENT_SWITCHES) && !own.is_passed_through())
}

fn id() -> CheckId {
    CheckId::new(crate::probe::kinds::gpu::KIND.name, SUBJECT)
}

pub(crate) fn guess(clues: &Clues<'_>) -> Vec<Box<dyn Probe>> {
    let is_expected = is_needed(clues.functions) || look::has_worked(clues.baseline, &id());
    is_expected.then(|| Box::new(AskFabricManager) as _).into_iter().collect()
}

/// Where it takes commands: a Unix socket, or else an address.
fn endpoint(config: &str) -> Result<&Path, SocketAddr> {
    let value = |key: &str| {
        let mut values =
            config.lines().filter_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='));
        values.next_back().map(str::trim).filter(|own| !own.is_empty())
    };
    let ip = value("FM_CMD_BIND_INTERFACE").and_then(|own| own.parse::<IpAddr>().ok());
    let port = value("FM_CMD_PORT_NUMBER").and_then(|own| own.parse().ok());
    let ip = ip.filter(|own| !own.is_unspecified()).unwrap_or(Ipv4Addr::LOCALHOST.into());
    value("FM_CMD_UNIX_SOCKET_PATH").map(Path::new).ok_or((ip, port.unwrap_or(USUAL_PORT)).into())
}

pub(super) fn answers() -> Result<String, String> {
    let config = sys::read_bounded(CONFIG.as_ref(), 1).unwrap_or_default();
    let (place, result) = match endpoint(&String::from_utf8_lossy(&config)) {
        Ok(socket) => (socket.display().to_string(), socket.metadata().map(drop)),
        Err(address) => {
            (address.to_string(), TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).map(drop))
        }
    };
    result.map(|()| format!("Fabric Manager answers at {place}")).map_err(|error| {
        format!(
            "NVSwitches are on PCI, and Fabric Manager does not answer at {place} ({}); \
             see `systemctl status nvidia-fabricmanager`",
            text::cause(&error)
        )
    })
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AskFabricManager;

impl Task for AskFabricManager {
    const NAME: &'static str = "ask-fabric-manager";
    type Output = Result<String, String>;

    fn subject(&self) -> Option<String> {
        Some(String::new())
    }

    fn run(self, _: &TaskContext<'_>) -> Self::Output {
        answers()
    }
}

impl Probe for AskFabricManager {
    fn retry(&self) -> Retry {
        Retry::Poll(POLL_INTERVAL)
    }

    fn subject(&self) -> String {
        SUBJECT.to_owned()
    }

    fn name(&self) -> Option<String> {
        Some(id().as_str().to_owned())
    }

    fn need(&self, baseline: &Baseline) -> Need {
        Need::by_baseline(baseline, id())
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::default()
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let answer = context.run_in_worker(self);
        let answer = answer.unwrap_or_else(|no_answer| Err(format!("Fabric Manager {no_answer}")));
        answer.map_or_else(Verdict::waiting, |found| {
            Verdict::ready(found)
                .having_worked(id(), vec![SUBJECT.to_owned()])
                .needed_as(Need::Expected(id(), 1))
        })
    }
}

#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(text: &str) {
    let _ = endpoint(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_own_file_says_where_it_listens() {
        let address = |text: &str| Err(text.parse().unwrap());
        assert_eq!(
            endpoint("# FM_CMD_PORT_NUMBER=1\nFM_CMD_UNIX_SOCKET_PATH=\n"),
            address("127.0.0.1:6666")
        );
        assert_eq!(
            endpoint("FM_CMD_BIND_INTERFACE=0.0.0.0\r\nFM_CMD_PORT_NUMBER=7000"),
            address("127.0.0.1:7000")
        );
        assert_eq!(endpoint("FM_CMD_UNIX_SOCKET_PATH=/run/fm.sock"), Ok(Path::new("/run/fm.sock")));
    }
}
