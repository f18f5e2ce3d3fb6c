//! What the comparison with real Slurm cannot show: messages, limits, and releases that the lab
//! does not have.

use std::fs;

use super::*;
use crate::report::State::{self, Failed, Waiting};
use crate::slurm::{AutoDetect, Printed, SlurmVersion};

const HEAD: &str = "GresTypes=gpu,shard,qpu\n";
const NODE: &str = "NodeName=n1 Sockets=2 CoresPerSocket=8 ThreadsPerCore=2";

struct Site(tempfile::TempDir);

impl Site {
    fn new(slurm_conf: &str, gres_conf: &str) -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        site.write("slurm.conf", slurm_conf);
        site.write("gres.conf", gres_conf);
        site
    }

    fn with_gres(gres: &str, gres_conf: &str) -> Self {
        Self::new(&format!("{HEAD}{NODE} Gres={gres}\n"), gres_conf)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn parsed(&self, version: Option<SlurmVersion>) -> ParsedConf {
        parse_folder(self.0.path(), version)
    }

    fn gres(&self, version: Option<SlurmVersion>) -> Result<Gres, Fault> {
        let (_, gres) = self.parsed(version).node?.unwrap();
        gres.fault.clone().map_or(Ok(gres), Err)
    }

    #[track_caller]
    fn is_refused(&self, state: State, words: &str) {
        let fault = self.gres(None).unwrap_err();
        assert!(fault.state() == state && fault.message.contains(words), "{fault:?}");
    }
}

#[test]
fn each_fault_is_named_with_its_cause() {
    let cases = [
        ("gpu:3", "Name=gpu Count=0\n", Waiting, "gives n1 0 of the 3 gpu that slurm.conf expects"),
        ("gpu:t1:1", "Name=gpu Type=t1 Cores=0\n", Waiting, "Slurm drops a GPU that has no File="),
        ("gpu:a100:1", "Name=gpu Type=v100 File=/a\n", Waiting, "its types are v100"),
        (
            "gpu:1",
            "\nName=gpu Flie=/a\n",
            Failed,
            "gres.conf:2: unknown key \"Flie\"; did you mean",
        ),
        ("gpu:1", "Name=gpu File=/a[0-", Waiting, "still being written"),
        ("gpu:1", "\u{feff}Name=gpu File=/a\n", Failed, "byte-order mark"),
        ("gpu:1", "Include absent.conf\n", Waiting, "absent.conf does not exist yet"),
    ];
    for (gres, gres_conf, state, words) in cases {
        Site::with_gres(gres, gres_conf).is_refused(state, words);
    }
}

#[test]
fn autodetect_alone_is_complete_and_the_count_comes_from_slurm_conf() {
    let site = Site::with_gres("gpu:a100:8(S:0-1),shard:1k", "# GPUs\nAutoDetect=nvml\n");
    let gpus = site.gres(None).unwrap().gpus;
    assert_eq!(gpus.wanted, [(Some("a100".to_owned()), 8)]);
    assert_eq!(gpus.detection, AutoDetect::Nvml);
}

#[test]
fn rules_follow_the_installed_release() {
    let [old, new] = [SlurmVersion(22, 5), SlurmVersion(26, 5)].map(Some);
    let site = Site::with_gres("gpu:1", "Name=gpu File=/a CPUs=0-3\n");
    assert!(site.gres(old).is_ok() && site.gres(None).is_ok() && site.gres(new).is_err());
    let site = Site::with_gres("gpu:1", "AutoDetect=nvidia\n");
    assert!(site.gres(old).is_err() && site.gres(new).is_ok());
    let site = Site::new(&format!("Include conf.d/*.conf\n{NODE}\n"), "");
    assert!(site.gres(old).is_err() && site.gres(new).is_ok());
}

#[test]
fn cores_are_judged_as_the_installed_controller_judges_them() {
    let refusals = |cores: &str| {
        let conf = format!("{HEAD}NodeName=n1 Sockets=4 CoresPerSocket=8 Gres=gpu:1\n");
        let site = Site::new(&conf, &format!("Name=gpu File=/a Cores={cores}\n"));
        [SlurmVersion(22, 5), SlurmVersion(24, 11), SlurmVersion(26, 5)]
            .map(|version| site.gres(Some(version)).err())
    };
    for (cores, expected, words) in [
        ("8-15", [false, false, false], ""),
        ("0-31", [false, false, false], ""),
        ("0-15", [false, false, true], "one socket, or all"),
        ("0-3", [false, true, true], "whole sockets"),
        ("0-7,32-39", [false, true, true], "counts cores, not threads"),
    ] {
        let faults = refusals(cores);
        assert_eq!(faults.each_ref().map(Option::is_some), expected, "{cores}");
        assert!(faults.iter().flatten().all(|fault| fault.message.contains(words)), "{faults:?}");
    }
}

#[test]
fn cores_must_fit_the_sockets_that_the_installed_slurmd_reports() {
    let accepts = |line: &str, cores: &str| {
        let conf = format!("{HEAD}{line}\nNodeName=n1 Sockets=1 CoresPerSocket=4 Gres=gpu:1\n");
        let site = Site::new(&conf, &format!("Name=gpu File=/a Cores={cores}\n"));
        fs::create_dir_all(site.0.path().join("sys/devices/system/cpu/cpu0/topology")).unwrap();
        site.write("sys/devices/system/cpu/online", "0-3");
        site.write("sys/devices/system/cpu/cpu0/topology/core_siblings_list", "0-1");
        site.write("sys/devices/system/cpu/cpu0/topology/thread_siblings_list", "0");
        [(24, 5), (24, 11), (25, 5), (25, 11)]
            .map(|(year, month)| site.gres(Some(SlurmVersion(year, month))).is_ok())
    };
    let [by_machine, by_record] = [[true, true, true, false], [true, false, false, false]];
    assert_eq!(accepts("", "2-3"), by_machine);
    assert_eq!(accepts("", "1-2"), by_record);
    assert_eq!(accepts("SlurmdParameters=config_overrides", "2-3"), by_record);
    assert_eq!(accepts("SelectType=select/linear", "2-3"), by_record);
    assert_eq!(accepts("SelectType=select/linear\nPreemptMode=SUSPEND,GANG", "2-3"), by_machine);
}

#[test]
fn each_way_of_trusting_the_record_waives_what_slurm_waives() {
    let waived = |line: &str, keys: &str| {
        let parsed = Site::new(&format!("{line}\n{NODE} {keys}\n"), "").parsed(None);
        let hardware = parsed.node.unwrap().unwrap().0.hardware.unwrap();
        (hardware.is_trusted, hardware.claims_cpus)
    };
    assert_eq!(waived("", ""), (false, false));
    assert!(waived("SlurmdParameters=config_overrides", "").0);
    assert!(waived("SlurmdParameters=l3cache_as_socket,Config_Override", "").0);
    assert_eq!(waived("", "Parameters=config_overrides"), (false, true));
}

#[test]
fn a_dynamic_node_adds_gpus_unless_its_options_or_gres_conf_speak_of_them() {
    for (keys, gres_conf, detection) in [
        ("", "", Some(AutoDetect::AnyVendor)),
        ("Gres=shard:8", "AutoDetect=rsmi\n", Some(AutoDetect::Rsmi)),
        ("Gres=gpu:0", "AutoDetect=nvml\n", None),
        ("", "AutoDetect=nvml\nName=gpu File=/a\n", None),
        ("", "AutoDetect=nvml\nNodeName=n1 AutoDetect=off\n", None),
    ] {
        let site = Site::new(HEAD, gres_conf);
        let query = ConfQuery {
            slurm_conf: site.0.path().join("slurm.conf"),
            gres_conf: site.0.path().join("gres.conf"),
            node_name: None,
            dynamic: Some(Dynamic::Described(keys.to_owned())),
            hostname: "n1".to_owned(),
        };
        let parsed = query.answer(site.0.path(), &|| None);
        assert_eq!(parsed.record().unwrap().1.adds_gpus_by, detection, "{keys} {gres_conf}");
    }
}

#[test]
fn an_untidy_slurm_conf_is_not_refused() {
    let text = "FutureKey=1\r\nwhat is this\n GresTypes = gpu\nNodeSet=gpu Feature=gpu\n\
                PartitionName=p Nodes=n[9-1]\nnodename=n1 Hoverboards=4 gres=gpu:1 stray";
    let gres = Site::new(text, "Name=gpu File=/dev/a").gres(None).unwrap();
    assert_eq!(gres.devices, ["/dev/a"]);
}

#[test]
fn controllers_are_read_in_each_spelling() {
    let controllers = |text| {
        let found = Site::new(text, "").parsed(None).controllers.unwrap();
        found.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        controllers("SlurmctldHost=a(::1)\nSlurmctldHost=b\nSlurmctldPort=7-9"),
        "[::1]:7 b:7"
    );
    assert_eq!(controllers("SlurmctldHost=a,b\nSlurmctldAddr=vip"), "vip:6817");
    assert_eq!(controllers("ControlMachine=a\nControlAddr=x\nBackupController=b"), "x:6817 b:6817");
}

#[test]
fn fifty_thousand_lines_are_fine() {
    let others = |line: fn(u32) -> String| (0..50_000).map(line).collect::<String>();
    let nodes = others(|n| format!("NodeName=other{n} NodeHostname=h{n} CPUs=64 Gres=gpu:8\n"));
    let records = others(|n| format!("NodeName=other{n} Name=gpu File=/dev/nvidia[0-7]\n"));
    let site =
        Site::new(&format!("{HEAD}{nodes}{NODE} Gres=gpu:1\n"), &(records + "Name=gpu File=/a"));
    assert_eq!(site.gres(None).unwrap().devices, ["/a"]);
}

#[test]
fn input_past_a_limit_is_refused_with_the_cause() {
    Site::with_gres("gpu:1", "Include gres.conf\n").is_refused(Failed, "more than 32 deep");
    Site::with_gres("gpu:1", "Name=gpu File=/a[0-9999]b[0-9999]\n")
        .is_refused(Failed, "limit of 16384");
    Site::new("NodeName=a[0-9999]b[0-9999]\n", "").is_refused(Failed, "limit of 1048576");

    let site = Site::with_gres("gpu:1", &"Include wide.conf\n".repeat(100));
    site.write("wide.conf", &"Include empty.conf\n".repeat(100));
    site.write("empty.conf", "");
    site.is_refused(Failed, "limit of 4096 files");

    Site::new(&"a=1\n".repeat(600_000), "").is_refused(Failed, "limit of 524288");

    let site = Site::with_gres("gpu:1", "");
    let sparse = fs::File::options().write(true).open(site.0.path().join("gres.conf")).unwrap();
    sparse.set_len(1 << 40).unwrap();
    site.is_refused(Failed, "limit of 64 MiB");
}

#[test]
fn no_cut_of_a_complete_gres_conf_is_taken_for_complete_or_hopeless() {
    let whole = "# GPUs\nName=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b \\\n Count=2 File=/dev/nvidia[2-3]";
    for cut in 0..whole.len() {
        let found = Site::with_gres("gpu:a:2,gpu:b:2", &whole[..cut]).gres(None);
        assert_eq!(found.map_err(|fault| fault.state()), Err(Waiting), "{:?}", &whole[..cut]);
    }
}

#[test]
fn a_partitions_resume_timeout_does_not_lengthen_a_reboot() {
    let conf = "ResumeTimeout=120\nNodeName=n1\nPartitionName=p Nodes=n1 ResumeTimeout=900\n";
    let rules = Site::new(conf, "").parsed(None).service.unwrap();
    let seconds =
        [rules.resume_timeout, rules.reboot_timeout].map(|limit| limit.unwrap().as_secs());
    assert_eq!(seconds, [900, 120]);
}

#[test]
fn a_partitions_resume_timeout_is_found_through_defaults_and_node_sets() {
    let seconds = |partitions: &str| {
        let conf = format!("NodeName=n1 Features=a,b\nNodeName=n2\n{partitions}\n");
        Site::new(&conf, "").parsed(None).service.unwrap().resume_timeout.unwrap().as_secs()
    };
    let over_set = "PartitionName=p Nodes=n2,set ResumeTimeout=900";
    assert_eq!(seconds("PartitionName=DEFAULT ResumeTimeout=900\nPartitionName=p Nodes=n1"), 900);
    assert_eq!(seconds("PartitionName=DEFAULT Nodes=ALL\nPartitionName=p ResumeTimeout=900"), 900);
    assert_eq!(seconds("PartitionName=p Nodes=n1\nPartitionName=DEFAULT ResumeTimeout=900"), 60);
    assert_eq!(seconds(&format!("NodeSet=set Nodes=n[1-2]\n{over_set}")), 900);
    assert_eq!(seconds(&format!("NodeSet=set Feature=b\n{over_set}")), 900);
    assert_eq!(seconds(&format!("NodeSet=set Feature=c\n{over_set}")), 60);
}

#[test]
fn a_hundred_thousand_ranges_with_host_names_are_fine() {
    let list =
        |stem: &str| Vec::from_iter((0..100_000).map(|n| format!("{stem}{n}x[1-2]"))).join(",");
    let conf = format!("NodeName={},n1 NodeHostname={},h\n", list("a"), list("b"));
    assert_eq!(Site::new(&conf, "").parsed(None).node.unwrap().unwrap().0.name, "n1");
}

#[test]
fn what_slurmd_lists_is_judged_as_the_controller_judges_it() {
    let fault = |gres: &str, version, lines: &[String]| {
        let parsed = Site::with_gres(gres, "AutoDetect=nvml\n").parsed(Some(version));
        let (node, gres) = parsed.node.unwrap().unwrap();
        let Printed::Listed(listing) = Printed::read(lines.to_vec(), true) else { panic!() };
        listing.fault(&node, &gres, &|| Some(version)).map(|fault| (fault.state(), fault.message))
    };
    let cards = |count, keys: &str| {
        Vec::from_iter((0..count).map(|n| {
            format!("slurmd: Gres Name=gpu Count=1 Index={n} ID=1 File=/dev/nvidia{n} {keys}")
        }))
    };
    let [old, new] = [SlurmVersion(22, 5), SlurmVersion(26, 5)];
    assert_eq!(fault("gpu:a100:2", new, &cards(2, "Type=a100 Cores=0-7 Links=(null)")), None);
    assert_eq!(fault("gpu:2", old, &cards(2, "Type=(null) Cores=0-3")), None);
    let mut lines = cards(2, "Type=a100 Cores=0-3");
    lines.push(
        "slurmd: socket/core boundaries SocketsPerBoard=2:4(hw) CoresPerSocket=8:4(hw)".into(),
    );
    assert_eq!(fault("gpu:2", SlurmVersion(25, 5), &lines), None);
    for (gres, lines, state, words) in [
        ("gpu:2", cards(1, "Type=a100"), Waiting, "finds 1 of the 2 gpu"),
        ("gpu:2", cards(2, "Type=a100 Cores=0-3"), Failed, "whole sockets"),
        ("gpu:A100:2", cards(2, "Type=a100"), Failed, "differs in case"),
        (
            "gpu:a100:2",
            cards(2, "Type=a100 Links=-1,0,0"),
            Failed,
            "for 3 devices, and Gres= has 2",
        ),
    ] {
        let found = fault(gres, new, &lines).unwrap();
        assert!(found.0 == state && found.1.contains(words), "{found:?}");
    }
}
