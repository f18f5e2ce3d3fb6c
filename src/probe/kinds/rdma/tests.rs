//! The reader and the judge together, on folders laid out as the kernel lays out sysfs.

use std::fs;
use std::os::unix::fs::symlink;

use super::*;
use crate::net::{Address, AddressState, Interface};
use crate::worker::Task;

const ACTIVE: (&str, &str) = ("4: ACTIVE", "5: LinkUp");
const INIT: (&str, &str) = ("2: INIT", "5: LinkUp");
const POLLING: (&str, &str) = ("1: DOWN", "2: Polling");
const DISABLED: (&str, &str) = ("1: DOWN", "3: Disabled");

struct Sysfs(tempfile::TempDir);

impl Sysfs {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, path: &str, content: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{content}\n")).unwrap();
    }

    fn set(&self, device: &str, file: &str, content: &str) {
        self.write(&format!("class/infiniband/{device}/ports/1/{file}"), content);
    }

    fn port(&self, device: &str, link_layer: &str, (state, physical): (&str, &str)) {
        self.set(device, "link_layer", link_layer);
        self.set(device, "state", state);
        self.set(device, "phys_state", physical);
        self.set(device, "rate", "400 Gb/sec (4X NDR)");
    }

    fn rails(&self, count: usize) {
        (0..count).for_each(|n| self.port(&format!("mlx5_{n}"), "InfiniBand", ACTIVE));
    }

    fn on_pci(&self, device: &str, address: &str, vpd: &str) {
        self.write(&format!("bus/pci/devices/{address}/vpd"), vpd);
        let link = self.0.path().join(format!("class/infiniband/{device}/device"));
        symlink(format!("../../../bus/pci/devices/{address}"), link).unwrap();
    }

    fn judge_with(&self, wanted: &Wanted, interfaces: &[Interface]) -> Result<String, String> {
        let fabric = ReadPorts::new(self.0.path().into(), wanted).run(&Default::default());
        judge::judge(wanted, &fabric, interfaces)
    }

    fn judge(&self, wanted: &Wanted) -> Result<String, String> {
        self.judge_with(wanted, &[])
    }
}

fn want(ports: usize, link_layer: LinkLayer) -> Wanted {
    Wanted { ports, device: None, link_layer, min_rate: None }
}

fn infiniband(ports: usize) -> Wanted {
    want(ports, LinkLayer::InfiniBand)
}

#[test]
fn an_ethernet_card_does_not_stand_in_for_the_fabric() {
    let sysfs = Sysfs::new();
    sysfs.port("irdma0", "Ethernet", ACTIVE);
    sysfs.port("hfi1_0", "InfiniBand", INIT);
    assert_eq!(
        sysfs.judge(&infiniband(1)).unwrap_err(),
        "0 of 1 port active; hfi1_0/1 has a link but no subnet manager yet (INIT)"
    );
}

#[test]
fn a_card_without_its_driver_is_named() {
    let sysfs = Sysfs::new();
    sysfs.write("bus/pci/devices/0000:3b:00.0/class", "0x020700");
    sysfs.write("bus/pci/devices/0000:01:00.0/class", "0x020000");
    assert_eq!(
        sysfs.judge(&infiniband(1)).unwrap_err(),
        "0 of 1 port active; found no InfiniBand port, but a card is on PCI at 0000:3b:00.0: \
         its driver is not loaded yet"
    );
}

#[test]
fn spare_ports_do_not_matter_but_a_missing_rail_is_explained() {
    let sysfs = Sysfs::new();
    sysfs.rails(8);
    sysfs.port("mlx5_8", "Ethernet", DISABLED);
    sysfs.port("mlx5_9", "Ethernet", DISABLED);
    assert!(sysfs.judge(&infiniband(8)).unwrap().starts_with("8 ports active"));
    for (state, cause) in
        [(INIT, "no subnet manager"), (POLLING, "no link"), (DISABLED, "disabled")]
    {
        sysfs.port("mlx5_3", "InfiniBand", state);
        let message = sysfs.judge(&infiniband(8)).unwrap_err();
        assert!(message.starts_with("7 of 8 ports active; mlx5_3/1 "), "{message}");
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn management_functions_are_not_counted_even_when_only_one_is_marked() {
    let sysfs = Sysfs::new();
    sysfs.rails(12);
    sysfs.port("mlx5_7", "InfiniBand", POLLING);
    sysfs.on_pci("mlx5_0", "0000:18:00.0", "MLX:MN=MLNX:MODL=CX755106A");
    for function in 0..4 {
        let vpd = if function == 2 { "\u{90}VA\x21MODL=C7010Z:SMDL=SW_MNG" } else { "" };
        sysfs.on_pci(&format!("mlx5_{}", 8 + function), &format!("0000:05:00.{function}"), vpd);
    }
    let message = sysfs.judge(&infiniband(8)).unwrap_err();
    assert!(message.starts_with("7 of 8 ports active; mlx5_7/1 has no link"), "{message}");
}

#[test]
fn the_rate_counts_only_on_an_active_port() {
    let sysfs = Sysfs::new();
    let wanted = Wanted { min_rate: Some(400.0), ..infiniband(1) };
    sysfs.port("mlx5_0", "InfiniBand", POLLING);
    assert!(sysfs.judge(&wanted).is_err());
    sysfs.rails(1);
    assert!(sysfs.judge(&wanted).is_ok());
    for (rate, cause) in [
        ("2.5 Gb/sec (1X SDR)", "runs at 2.5 Gb/s, expected 400 (check its cable)"),
        ("0 GB/sec", "runs at 0 Gb/s, expected 400 (check its cable)"),
        ("", "does not report its rate"),
    ] {
        sysfs.set("mlx5_0", "rate", rate);
        assert!(sysfs.judge(&wanted).unwrap_err().ends_with(cause), "{rate}");
    }
}

#[test]
fn a_pattern_that_misses_names_what_exists() {
    let sysfs = Sysfs::new();
    sysfs.port("ibp0s12", "InfiniBand", ACTIVE);
    let wanted = Wanted { device: glob::Pattern::new("mlx5_*").ok(), ..infiniband(1) };
    assert_eq!(
        sysfs.judge(&wanted).unwrap_err(),
        "0 of 1 port active; found no InfiniBand port on mlx5_*; not counted: ibp0s12 (InfiniBand)"
    );
}

#[test]
fn efa_devices_are_counted() {
    let sysfs = Sysfs::new();
    sysfs.port("rdmap0s6", "Unknown", ACTIVE);
    assert!(sysfs.judge(&infiniband(1)).is_err());
    assert!(sysfs.judge(&want(1, LinkLayer::Efa)).is_ok());
    assert_eq!(
        sysfs.judge(&want(4, LinkLayer::Efa)).unwrap_err(),
        "1 of 4 ports active; found only 1 EFA port"
    );
}

#[test]
fn roce_needs_an_address_on_its_interface_or_one_stacked_on_it() {
    let sysfs = Sysfs::new();
    sysfs.port("bnxt_re0", "Ethernet", ACTIVE);
    sysfs.set("bnxt_re0", "gid_attrs/ndevs/0", "eth2");
    let interface = |index, name: &str| Interface {
        index,
        name: name.to_owned(),
        is_up: true,
        has_carrier: true,
        ..Interface::default()
    };
    let mut interfaces = [interface(2, "eth2"), interface(3, "bond0"), interface(4, "bond0.7")];
    interfaces[2]
        .addresses
        .push(Address { ip: [192, 0, 2, 7].into(), state: AddressState::Usable });
    let roce = want(1, LinkLayer::Ethernet);
    assert_eq!(
        sysfs.judge_with(&roce, &interfaces).unwrap_err(),
        "0 of 1 port active; bnxt_re0/1 is active, but eth2 has no address yet"
    );
    interfaces[0].master = Some(3);
    interfaces[2].parent = Some(3);
    assert!(sysfs.judge_with(&roce, &interfaces).is_ok());
}

#[test]
fn one_link_is_one_port_whatever_else_shows_it() {
    let sysfs = Sysfs::new();
    for device in ["mlx5_0", "mlx5_1", "smi0"] {
        sysfs.port(device, "InfiniBand", ACTIVE);
    }
    sysfs.on_pci("mlx5_1", "0000:0b:00.1", "");
    let functions = sysfs.0.path().join("bus/pci/devices");
    symlink("../0000:0b:00.0", functions.join("0000:0b:00.1/physfn")).unwrap();
    sysfs.on_pci("mlx5_0", "0000:0b:00.0", "");
    let fault = sysfs.judge(&want(2, LinkLayer::InfiniBand)).unwrap_err();
    assert!(fault.starts_with("1 of 2") && fault.ends_with("mlx5_1 (virtual function)"), "{fault}");

    // A container may be given the virtual function alone.
    fs::remove_dir_all(sysfs.0.path().join("class/infiniband/mlx5_0")).unwrap();
    assert_eq!(sysfs.judge(&want(1, LinkLayer::InfiniBand)).unwrap(), "1 port active: mlx5_1/1");
}

#[test]
fn as_few_ports_are_watched_as_could_not_all_stay_as_they_are() {
    let sysfs = Sysfs::new();
    sysfs.rails(5);
    (5..8).for_each(|n| sysfs.port(&format!("mlx5_{n}"), "InfiniBand", INIT));
    let watched = |ports| {
        let wanted = want(ports, LinkLayer::InfiniBand);
        let fabric = ReadPorts::new(sysfs.0.path().into(), &wanted).run(&Default::default());
        watch::watched_ports(&wanted, &fabric, &[]).len()
    };
    assert_eq!([5, 6, 7, 8, 9].map(watched), [0, 3, 2, 1, 0]);
}

#[test]
fn a_watch_ends_when_a_port_changes_or_a_device_appears() {
    let (sysfs, wanted) = (Sysfs::new(), want(1, LinkLayer::InfiniBand));
    for (device, state) in [("mlx5_0", INIT), ("mlx5_1", ACTIVE)] {
        sysfs.port("mlx5_0", "InfiniBand", POLLING);
        let request = ReadPorts::new(sysfs.0.path().into(), &wanted);
        let (folder, fabric) = (request.devices_folder(), request.run(&Default::default()));
        let watched_ports = watch::watched_ports(&wanted, &fabric, &[]);
        assert_eq!(watched_ports.len(), 1);
        sysfs.port(device, "InfiniBand", state);
        let (ended, end) = std::sync::mpsc::channel();
        let watch = AwaitChange {
            watched_ports,
            folder,
            devices: fabric.devices,
            span: value::MAX_DURATION,
        };
        std::thread::spawn(move || {
            watch.run(&Default::default());
            ended.send(())
        });
        end.recv_timeout(Duration::from_secs(60)).unwrap();
    }
}
