//! The reader and the judge together, on folders laid out as the kernel lays out sysfs.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::verbs::{EFA, ETHERNET, INFINIBAND};
use super::*;
use crate::net::{Address, AddressState, Interface};
use crate::report::{Cure, State};
use crate::sys::sysfs::Tree;
use crate::worker::Task;

const ACTIVE: (&str, &str) = ("4: ACTIVE", "5: LinkUp");
const INIT: (&str, &str) = ("2: INIT", "5: LinkUp");
const POLLING: (&str, &str) = ("1: DOWN", "2: Polling");
const DISABLED: (&str, &str) = ("1: DOWN", "3: Disabled");

struct Sysfs(Tree);

impl Sysfs {
    fn new() -> Self {
        Self(Tree::new())
    }

    fn write(&self, path: &str, content: &str) {
        self.0.write(&format!("sys/{path}"), content);
    }

    fn remove(&self, path: &str) {
        let path = self.0.path().join(path);
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
    }

    fn set(&self, device: &str, file: &str, content: &str) {
        self.write(&format!("class/infiniband/{device}/ports/1/{file}"), content);
    }

    fn port(&self, device: &str, link_layer: &str, (state, physical): (&str, &str)) {
        self.set(device, "link_layer", link_layer);
        self.set(device, "state", state);
        self.set(device, "phys_state", physical);
        self.set(device, "rate", "400 Gb/sec (4X NDR)");
        self.write(&format!("class/infiniband_verbs/uverbs_{device}/ibdev"), device);
        self.0.write(&format!("dev/infiniband/uverbs_{device}"), "");
    }

    fn rails(&self, count: usize) {
        (0..count).for_each(|n| self.port(&format!("mlx5_{n}"), "InfiniBand", ACTIVE));
    }

    fn on_pci(&self, device: &str, address: &str, vpd: &str) {
        self.write(&format!("bus/pci/devices/{address}/vpd"), vpd);
        self.0.link(
            &format!("sys/class/infiniband/{device}/device"),
            &format!("sys/bus/pci/devices/{address}"),
        );
    }

    fn cassini(&self, number: u32, files: &[(&str, &str)]) {
        let sound = [("net/hsn7/address", "02:00:00:00:07:ea"), ("properties/pct_eq", "3")];
        for (file, content) in sound.iter().chain(files) {
            self.write(&format!("class/cxi/cxi{number}/device/{file}"), content);
        }
        self.0.write(&format!("dev/cxi{number}"), "");
    }

    fn read(&self, wanted: &Wanted) -> Fabric {
        ReadPorts::new(self.0.path(), wanted).run(&Default::default())
    }

    fn guess(&self, layer: &'static Layer) -> (State, Vec<String>) {
        let any = Wanted::automatic(layer);
        let fabric = self.read(&any);
        (expected::judge(&any, &[], &fabric, &[]).state, degraded::warnings(&any, &fabric))
    }

    /// For a node on which `known` ports have worked.
    fn expect(&self, wanted: &Wanted, known: usize) -> Verdict {
        let known = Vec::from_iter((0..known).map(|n| format!("mlx5_{n}/1")));
        expected::judge(wanted, &known, &self.read(wanted), &[])
    }

    fn judge_with(&self, wanted: &Wanted, interfaces: &[Interface]) -> Result<String, String> {
        judge::judge(wanted, &self.read(wanted), interfaces)
    }

    fn judge(&self, wanted: &Wanted) -> Result<String, String> {
        self.judge_with(wanted, &[])
    }
}

fn want(ports: usize, layer: &'static Layer) -> Wanted {
    Wanted { ports, is_count_stated: true, ..Wanted::any_port(layer) }
}

fn infiniband(ports: usize) -> Wanted {
    want(ports, &INFINIBAND)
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
fn a_narrow_link_needs_repair_and_a_missing_link_does_not() {
    let (sysfs, wanted) = (Sysfs::new(), Wanted { min_pcie_width: Some(16), ..infiniband(2) });
    sysfs.rails(1);
    sysfs.port("mlx5_1", "InfiniBand", POLLING);
    let with_width = |width| {
        let mut fabric = sysfs.read(&wanted);
        let link = pcie::Link { width, possible: Some(16), is_idle: false };
        fabric.ports[0].status.as_mut().unwrap().pcie = Some(link);
        let verdict = judge::verdict(&wanted, &fabric, &[]);
        (verdict.state, verdict.cure)
    };
    assert_eq!(with_width(4), (State::Failed, Some(Cure::Repair)));
    assert_eq!(with_width(16), (State::Waiting, None));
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
    assert!(sysfs.judge(&want(1, &EFA)).is_ok());
    assert_eq!(
        sysfs.judge(&want(4, &EFA)).unwrap_err(),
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
    let roce = want(1, &ETHERNET);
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
    sysfs.0.link("sys/bus/pci/devices/0000:0b:00.1/physfn", "sys/bus/pci/devices/0000:0b:00.0");
    sysfs.on_pci("mlx5_0", "0000:0b:00.0", "");
    let fault = sysfs.judge(&want(2, &INFINIBAND)).unwrap_err();
    assert!(fault.starts_with("1 of 2") && fault.ends_with("mlx5_1 (virtual function)"), "{fault}");

    // A container may be given the virtual function alone.
    sysfs.remove("sys/class/infiniband/mlx5_0");
    assert_eq!(sysfs.judge(&want(1, &INFINIBAND)).unwrap(), "1 port active: mlx5_1/1");
}

#[test]
fn as_few_ports_are_watched_as_could_not_all_stay_as_they_are() {
    let sysfs = Sysfs::new();
    sysfs.rails(5);
    (5..8).for_each(|n| sysfs.port(&format!("mlx5_{n}"), "InfiniBand", INIT));
    let watched = |ports| {
        let wanted = want(ports, &INFINIBAND);
        let fabric = ReadPorts::new(sysfs.0.path(), &wanted).run(&Default::default());
        watch::watched_ports(&wanted, &fabric, &[]).len()
    };
    assert_eq!([5, 6, 7, 8, 9].map(watched), [0, 3, 2, 1, 0]);
}

#[test]
fn a_watch_ends_when_a_port_changes_or_a_device_appears() {
    let (sysfs, wanted) = (Sysfs::new(), want(1, &INFINIBAND));
    for (device, state) in [("mlx5_0", INIT), ("mlx5_1", ACTIVE)] {
        sysfs.port("mlx5_0", "InfiniBand", POLLING);
        let request = ReadPorts::new(sysfs.0.path(), &wanted);
        let (folder, fabric) = (request.devices_folder(), request.run(&Default::default()));
        let watched_ports = watch::watched_ports(&wanted, &fabric, &[]);
        assert_eq!(watched_ports.len(), 1);
        sysfs.port(device, "InfiniBand", state);
        let (ended, end) = std::sync::mpsc::channel();
        let change = HasChanged { ports: watched_ports, folder, devices: fabric.devices };
        let watch = AwaitChange { change, span: value::MAX_DURATION };
        std::thread::spawn(move || {
            watch.run(&Default::default());
            ended.send(())
        });
        end.recv_timeout(Duration::from_secs(60)).unwrap();
    }
}

#[test]
fn a_port_needs_its_verbs_device() {
    let sysfs = Sysfs::new();
    sysfs.rails(1);
    sysfs.remove("dev/infiniband");
    assert!(sysfs.judge(&infiniband(1)).unwrap_err().ends_with("uverbs_mlx5_0 does not exist"));
    sysfs.remove("sys/class/infiniband_verbs");
    assert!(sysfs.judge(&infiniband(1)).unwrap_err().contains("ib_uverbs"));
}

#[test]
fn a_pkey_is_found_at_any_index_and_with_either_membership() {
    let (sysfs, wanted) = (Sysfs::new(), Wanted { pkey: Some(0x8012), ..infiniband(1) });
    sysfs.rails(1);
    sysfs.set("mlx5_0", "pkeys/0", "0xffff");
    sysfs.set("mlx5_0", "pkeys/1", "0x0000");
    assert!(sysfs.judge(&wanted).unwrap_err().contains("lacks the P_Key 0x8012, and has 0xffff ("));
    sysfs.set("mlx5_0", "pkeys/127", "0x0012");
    assert!(sysfs.judge(&wanted).is_ok());
    assert!(sysfs.read(&wanted).memory.pkey_files["mlx5_0/1"].ends_with("127"));
}

#[test]
fn pkeys_as_people_type_them() {
    assert_eq!(["0x8012", "0X8012", "32786"].map(verbs::pkey::parse), [const { Ok(0x8012) }; 3]);
    assert!(verbs::pkey::parse("8012").unwrap_err().contains("decimal or hexadecimal"));
    assert!(["0x8000", "0x10000", "ffff"].map(verbs::pkey::parse).iter().all(Result::is_err));
}

#[test]
fn only_a_port_that_falls_short_of_its_like_draws_a_warning() {
    let sysfs = Sysfs::new();
    for card in 0..4 {
        sysfs.port(&format!("first{card}"), "InfiniBand", ACTIVE);
        sysfs.on_pci(&format!("first{card}"), &format!("0000:1{card}:00.0"), "");
        sysfs.port(&format!("second{card}"), "InfiniBand", POLLING);
        sysfs.on_pci(&format!("second{card}"), &format!("0000:1{card}:00.1"), "");
    }
    sysfs.port("storage", "InfiniBand", ACTIVE);
    sysfs.set("storage", "rate", "100 Gb/sec (4X EDR)");
    sysfs.write("class/infiniband/storage/board_id", "OTHER");
    sysfs.port("first3", "InfiniBand", DISABLED);
    assert_eq!(sysfs.guess(&INFINIBAND), (State::Ready, vec![]));

    sysfs.port("first3", "InfiniBand", POLLING);
    sysfs.set("first1", "rate", "200 Gb/sec (2X NDR)");
    let warnings = [
        "no link on 1 of 4 like cards: first3/1",
        "first1/1 runs at 200 Gb/s, and like cards at 400",
    ];
    assert_eq!(sysfs.guess(&INFINIBAND), (State::Ready, warnings.map(String::from).into()));
    let stated = Wanted { min_rate: Some(100.0), ..infiniband(3) };
    assert!(degraded::warnings(&stated, &sysfs.read(&stated)).is_empty());
}

#[test]
fn a_guess_never_waits_for_roce() {
    let sysfs = Sysfs::new();
    sysfs.port("irdma0", "Ethernet", DISABLED);
    assert_eq!(sysfs.guess(&ETHERNET), (State::Skipped, vec![]));
}

#[test]
fn both_cassinis_need_a_link_a_device_file_an_address_and_a_retry_handler() {
    let wanted = Wanted { min_rate: Some(200.0), ..want(1, &slingshot::LAYER) };
    for (state, speed, fast, slow) in [
        ("port/link", "port/speed", "BS_200G", "BJ_100G"),
        ("port/0/link/state", "port/0/link/speed", "ck400G", "cd50G"),
    ] {
        let sysfs = Sysfs::new();
        let with = |file, content| {
            sysfs.cassini(0, &[(state, "up"), (speed, fast), (file, content)]);
            sysfs.judge(&wanted)
        };
        assert_eq!(with(state, "up").unwrap(), "1 port active: cxi0");
        for (file, content, cause) in [
            (state, "starting", "bringing its link up"),
            (state, "down", "has no link"),
            (speed, slow, "0 Gb/s, expected 200"),
            ("net/hsn7/address", "00:40:a6:01:02:03", "hsn7 has not got its address"),
            ("properties/pct_eq", "0", "cxi_rh@cxi0"),
        ] {
            assert!(with(file, content).unwrap_err().contains(cause), "{file}");
        }
        sysfs.remove("sys/class/cxi/cxi0/device/net");
        assert!(sysfs.judge(&wanted).unwrap_err().contains("cxi_eth"));
        sysfs.remove("dev/cxi0");
        assert!(sysfs.judge(&wanted).unwrap_err().contains("cxi_user"));
    }
}

#[test]
fn a_port_is_required_once_it_has_had_a_link() {
    let (sysfs, automatic) = (Sysfs::new(), Wanted::automatic(&INFINIBAND));
    let shown = |known| {
        let verdict = sysfs.expect(&automatic, known);
        (verdict.state, verdict.need.unwrap().expected().map(|(_, count)| count))
    };
    sysfs.port("mlx5_0", "InfiniBand", POLLING);
    sysfs.port("mlx5_1", "InfiniBand", POLLING);
    assert_eq!([shown(0), shown(1)], [(State::Waiting, None), (State::Waiting, Some(1))]);
    sysfs.port("mlx5_0", "InfiniBand", INIT);
    assert_eq!(shown(0), (State::Waiting, Some(1)));
    sysfs.port("mlx5_0", "InfiniBand", ACTIVE);
    assert_eq!([shown(0), shown(2)], [(State::Ready, Some(1)), (State::Waiting, Some(2))]);
}

#[test]
fn a_rate_is_expected_of_every_rail() {
    let (sysfs, table) =
        (Sysfs::new(), Wanted { min_rate: Some(400.0), ..Wanted::any_port(&INFINIBAND) });
    sysfs.rails(8);
    assert_eq!(sysfs.expect(&table, 0).state, State::Ready);
    (1..8).for_each(|n| sysfs.set(&format!("mlx5_{n}"), "rate", "100 Gb/sec (4X EDR)"));
    assert!(
        sysfs.expect(&table, 0).message.starts_with("1 of 8 ports active; mlx5_1/1 runs at 100")
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(6817), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_table_without_a_count_passes_no_node_that_the_automatic_check_fails(
        ports in prop::collection::vec(prop::sample::select(&[ACTIVE, ACTIVE, INIT, POLLING, DISABLED]), 0..5),
        has_idle_card: bool,
        known in 0..5usize,
        min_rate in prop::option::of(0.0..500.0),
        min_pcie_width in prop::option::of(1..=16u8),
    ) {
        let sysfs = Sysfs::new();
        for (number, state) in ports.into_iter().enumerate() {
            sysfs.port(&format!("mlx5_{number}"), "InfiniBand", state);
        }
        if has_idle_card {
            sysfs.write("bus/pci/devices/0000:3b:00.0/class", "0x020700");
            sysfs.write("bus/pci/devices/0000:3c:00.0/class", "0x020700");
            sysfs.write("bus/pci/drivers/mlx5_core/bind", "");
            sysfs.0.link("sys/bus/pci/devices/0000:3c:00.0/driver", "sys/bus/pci/drivers/mlx5_core");
        }
        let table = Wanted { min_rate, min_pcie_width, ..Wanted::any_port(&INFINIBAND) };
        let [without, with] = [Wanted::automatic(&INFINIBAND), table].map(|wanted| sysfs.expect(&wanted, known));
        prop_assert!(without.state.passes() || !with.state.passes());
        let is_required = |verdict: &Verdict| !verdict.state.passes() && verdict.need != Some(Need::Guessed);
        prop_assert!(!is_required(&without) || is_required(&with));
    }
}
