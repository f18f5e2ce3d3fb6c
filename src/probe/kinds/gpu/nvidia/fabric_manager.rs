//! Fabric Manager, on boards with NVSwitches. Without it, NVML shows healthy GPUs and CUDA fails.
//! GPUs from the H100 on report whether it has set up their fabric, but not that it has died since.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::look::{self, Baseline, Basis, CheckId, Need};
use crate::probe::{Clues, Probe, ProbeContext, Retry, Triggers, Verdict};
use crate::slurm::Slurmd;
use crate::sys::pci::{self, Function};
use crate::worker::{Task, TaskContext};
use crate::{sys, text};

pub(crate) const SUBJECT: &str = "fabric-manager";
const SWITCH_CLASS: u32 = 0x0680;
/// Those of HGX V100 and A100 boards.
const SILENT_SWITCHES: [u32; 2] = [0x1ac2, 0x1af1];
/// That of HGX H100 and H200 boards.
const REPORTED_SWITCH: u32 = 0x22a3;
const CONFIG: &str = "/usr/share/nvidia/nvswitch/fabricmanager.cfg";
const USUAL_PORT: u16 = 6666;
/// Lower ids are those of root and of services.
const FIRST_USER_ID: u32 = 1000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// What PCI shows of the switches that are this machine's to manage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Switches {
    /// On PCI, with GPUs that report no fabric.
    Silent,
    /// On PCI, with GPUs that do.
    Reported,
    /// From the B200 on they are behind a ConnectX card, which only a slow read tells from any other.
    Possible,
}

impl Switches {
    pub(super) fn among(functions: &[Function]) -> Option<Self> {
        let has = |devices: &[u32]| {
            let mut switches = functions.iter().filter(|function| function.class == SWITCH_CLASS);
            switches
                .any(|switch| switch.is_one_of(pci::NVIDIA, devices) && !switch.is_passed_through())
        };
        if has(&SILENT_SWITCHES) {
            Some(Self::Silent)
        } else if has(&[REPORTED_SWITCH]) {
            Some(Self::Reported)
        } else {
            let has_gpu = functions.iter().any(super::VENDOR.is_card);
            (has_gpu && may_manage(functions).next().is_some()).then_some(Self::Possible)
        }
    }

    pub(super) fn are_on_pci(self) -> bool {
        self != Self::Possible
    }

    /// It may ask a card, so it belongs in the worker.
    pub(super) fn are_there(self, functions: &[Function]) -> bool {
        let is_marked = |function: &Function| function.has_management_marker().unwrap_or(false);
        self.are_on_pci() || may_manage(functions).any(is_marked)
    }
}

/// The functions of each ConnectX card that has four, as the managing one does. Few others have.
fn may_manage(functions: &[Function]) -> impl Iterator<Item = &Function> {
    let is_ours = |function: &&Function| {
        function.class >> 8 == 0x02
            && function.vendor() == Some(pci::MELLANOX)
            && !function.is_virtual()
            && !function.is_passed_through()
    };
    let fourths =
        functions.iter().filter(|function| function.address.ends_with(".3")).filter(is_ours);
    fourths.flat_map(|fourth| {
        let slot = fourth.address.trim_end_matches('3');
        functions.iter().filter(move |function| function.address.starts_with(slot))
    })
}

fn id() -> CheckId {
    CheckId::new(crate::probe::kinds::gpu::KIND.name, SUBJECT)
}

pub(crate) fn guess(clues: &Clues<'_>) -> Vec<Box<dyn Probe>> {
    let switches = Switches::among(clues.functions);
    let is_expected = switches.is_some() || look::has_worked(clues.baseline, &id());
    is_expected.then(|| Box::new(FabricManager(switches)) as _).into_iter().collect()
}

/// Where it takes commands: a Unix socket, or else an address.
fn endpoint(config: &str) -> Result<&Path, SocketAddr> {
    let value = |key: &str| {
        let mut values =
            config.lines().filter_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='));
        values.next_back().map(str::trim).filter(|value| !value.is_empty())
    };
    let ip = value("FM_CMD_BIND_INTERFACE").and_then(|text| text.parse::<IpAddr>().ok());
    let port = value("FM_CMD_PORT_NUMBER").and_then(|text| text.parse().ok());
    let ip = ip.filter(|ip| !ip.is_unspecified()).unwrap_or(Ipv4Addr::LOCALHOST.into());
    value("FM_CMD_UNIX_SOCKET_PATH").map(Path::new).ok_or((ip, port.unwrap_or(USUAL_PORT)).into())
}

/// The file outlives a process that was killed.
fn connect(socket: &Path) -> io::Result<()> {
    match UnixStream::connect(socket) {
        Err(error) if error.raw_os_error() == Some(libc::EPROTOTYPE) => Ok(()),
        // Another user can tell only that the file is there.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        result => result.map(drop),
    }
}

/// Any job may listen on the port, and must not come to be required.
fn connect_to_port(address: SocketAddr, is_new: bool) -> io::Result<()> {
    TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)?;
    let is_users = |table: &str| {
        let lines =
            File::open(table).into_iter().flat_map(|file| BufReader::new(file).lines().skip(1));
        // Those that listen come first, and a busy node has very many others.
        let mut listeners = lines.map_while(|line| listener(&line.ok()?));
        listeners.any(|(port, user)| port == address.port() && user >= FIRST_USER_ID)
    };
    match is_new && ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().any(is_users) {
        true => Err(io::Error::other("a user's process listens there")),
        false => Ok(()),
    }
}

/// The port and the owner in a line of `/proc/net/tcp`, if that socket listens.
fn listener(line: &str) -> Option<(u16, u32)> {
    let [_, local, _, "0A", _, _, _, user, ..] = Vec::from_iter(line.split_whitespace())[..] else {
        return None;
    };
    Some((u16::from_str_radix(local.rsplit(':').next()?, 16).ok()?, user.parse().ok()?))
}

/// `is_new` if an answer would make it required.
pub(super) fn answers(is_on_pci: bool, is_new: bool) -> Result<String, String> {
    let why = if is_on_pci { "NVSwitches are on PCI" } else { "the node has NVSwitches" };
    let config = sys::read_bounded(CONFIG.as_ref(), 1).unwrap_or_default();
    let (place, result) = match endpoint(&String::from_utf8_lossy(&config)) {
        Ok(socket) => (socket.display().to_string(), connect(socket)),
        Err(address) => (address.to_string(), connect_to_port(address, is_new)),
    };
    result.map(|()| format!("Fabric Manager answers at {place}")).map_err(|error| {
        format!(
            "{why}, and Fabric Manager does not answer at {place} ({}); \
             see `systemctl status nvidia-fabricmanager`",
            text::cause(&error)
        )
    })
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AskFabricManager {
    is_on_pci: bool,
    /// Whether it has never answered on this machine.
    is_new: bool,
}

impl Task for AskFabricManager {
    const NAME: &'static str = "ask-fabric-manager";
    /// `None` if nothing shows that the node should have it.
    type Output = Option<Result<String, String>>;

    fn subject(&self) -> Option<String> {
        Some(String::new())
    }

    fn run(self, _: &TaskContext<'_>) -> Self::Output {
        let answer = answers(self.is_on_pci, self.is_new);
        // Without switches, what listens there may be a job.
        let has_switches = || Switches::Possible.are_there(&pci::functions(pci::SYSFS.as_ref()));
        (self.is_on_pci || !self.is_new || (answer.is_ok() && has_switches())).then_some(answer)
    }
}

struct FabricManager(Option<Switches>);

impl Probe for FabricManager {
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

    /// Where GPUs report their fabric, the boot waits for that, wherever Fabric Manager runs.
    fn is_awaited(&self) -> bool {
        self.0 == Some(Switches::Silent)
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::default()
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let is_on_pci = self.0.is_some_and(Switches::are_on_pci);
        let is_new = !look::has_worked(context.baseline, &id());
        let answer = match context.run_in_worker(&AskFabricManager { is_on_pci, is_new }) {
            Ok(Some(answer)) => answer,
            Err(no_answer) if is_on_pci || !is_new => Err(format!("Fabric Manager {no_answer}")),
            // As a look that was seen, it ends the excuse of a release.
            Ok(None) => return Verdict { basis: Basis::Seen, ..Verdict::unlisted() },
            Err(_) => return Verdict::unlisted(),
        };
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
    listener(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each function is its class, vendor, device and vital product data.
    fn switches(functions: &[[&str; 4]]) -> Option<(Switches, bool)> {
        let tree = sys::sysfs::Tree::new();
        for (number, values) in functions.iter().enumerate() {
            for (name, value) in ["class", "vendor", "device", "vpd"].iter().zip(values) {
                tree.write(&format!("bus/pci/devices/0000:05:00.{number}/{name}"), value);
            }
        }
        let functions = pci::functions(tree.path());
        Switches::among(&functions).map(|found| (found, found.are_there(&functions)))
    }

    #[test]
    fn only_switches_or_their_managing_card_call_for_it() {
        let gpu = ["0x030200", "0x10de", "0x2330", ""];
        let switch = |device| ["0x068000", "0x10de", device, ""];
        let card = |vpd| ["0x020700", "0x15b3", "0x1021", vpd];
        assert_eq!(switches(&[gpu]), None);
        let (plain, marked) = (card(""), card("SMDL=SW_MNG"));
        assert_eq!(switches(&[plain, plain, gpu]), None);
        assert_eq!(switches(&[marked; 4]), None);
        assert_eq!(switches(&[gpu, switch("0x1af1")]), Some((Switches::Silent, true)));
        assert_eq!(switches(&[gpu, switch("0x22a3")]), Some((Switches::Reported, true)));
        assert_eq!(switches(&[plain, plain, plain, plain, gpu]), Some((Switches::Possible, false)));
        assert_eq!(switches(&[plain, marked, plain, plain, gpu]), Some((Switches::Possible, true)));
    }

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
