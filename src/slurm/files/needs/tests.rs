use std::fs;

use super::*;
use crate::slurm::parse_folder;

const OLD: SlurmVersion = SlurmVersion(22, 5);
const NEW: SlurmVersion = SlurmVersion(26, 5);

/// The needs that `key` states, with the folder of the files shown as /conf.
fn stated(key: &str, version: SlurmVersion, slurm_conf: &str, other: (&str, &str)) -> Vec<Needed> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("slurm.conf"), format!("{slurm_conf}\nNodeName=n1\n")).unwrap();
    fs::write(folder.path().join(other.0), other.1).unwrap();
    let needs = parse_folder(folder.path(), Some(version)).needs;
    let text =
        serde_json::to_string(&needs).unwrap().replace(folder.path().to_str().unwrap(), "/conf");
    let needs: Vec<Need> = serde_json::from_str(&text).unwrap();
    needs.into_iter().filter(|need| need.key == key).map(|need| need.object).collect()
}

fn of(key: &str, version: SlurmVersion, slurm_conf: &str) -> Vec<Needed> {
    stated(key, version, slurm_conf, ("unused", ""))
}

#[test]
fn only_the_first_of_each_placeholder_is_filled_in_and_none_in_a_prolog() {
    let spool = of("SlurmdSpoolDir", NEW, "SlurmdSpoolDir=/s/%n/%h/%n");
    assert_eq!(spool[0], Needed::Spool("/s/n1/host/%n".into()));
    assert_eq!(of("Prolog", NEW, "Prolog=/p/%n"), [Needed::Programs("/p/%n".into())]);
}

#[test]
fn the_release_decides_which_prologs_run_and_where_they_are() {
    let two = "Prolog=/a\nprolog=b/*";
    let both = ["/a", "/conf/b/*"].map(|path| Needed::Programs(path.into()));
    assert_eq!(of("Prolog", NEW, two), both);
    assert_eq!(of("Prolog", SlurmVersion(23, 11), two), both[1..]);
    assert!(matches!(of("Prolog", OLD, two)[..], [Needed::Correction(_)]));
    assert_eq!(of("Prolog", NEW, "Prolog=/a\nPrEpPlugins=prep/site"), []);

    assert_eq!(of("TaskProlog", NEW, "TaskProlog=t"), [Needed::Program("/conf/t".into())]);
    let old = of("TaskProlog", SlurmVersion(25, 5), "TaskProlog=t");
    assert!(matches!(old[..], [Needed::Correction(_)]));
}

#[test]
fn tmp_disk_counts_unless_the_controller_takes_it_on_trust() {
    let conf = "TmpFS=/local/%n\nNodeName=DEFAULT TmpDisk=100";
    assert_eq!(
        of("TmpDisk", NEW, conf),
        [Needed::Filesystem { path: "/local/n1".into(), size_mib: 100 }]
    );
    assert_eq!(of("TmpDisk", NEW, &format!("{conf}\nSlurmdParameters=config_overrides")), []);
    assert_eq!(of("TmpDisk", NEW, "TmpFS=/local"), []);
}

#[test]
fn a_base_path_is_needed_only_where_slurmd_would_use_it_and_not_make_it() {
    let base = |version, text| {
        let conf = "JobContainerType=job_container/tmpfs";
        stated("BasePath", version, conf, ("job_container.conf", text))
    };
    let at = |path: &str| [Needed::BasePath { path: path.into(), node: "n1".into() }];
    assert_eq!(base(NEW, "BasePath=/a/%n"), at("/a/n1"));
    assert_eq!(base(OLD, "BasePath=/a/%n"), at("/a/%n"));
    assert_eq!(
        base(NEW, "BasePath=/a\nNodeName=n[1-2] BasePath=/b\nNodeName=m BasePath=/c"),
        at("/b")
    );
    assert_eq!(base(NEW, "AutoBasePath=true\nNodeName=n1 AutoBasePath=no BasePath=/a"), at("/a"));
    for text in [
        "AutoBasePath=true\nBasePath=/a",
        "BasePath=/a\nNodeName=n1 BasePath=none",
        "NodeName=m BasePath=/a",
    ] {
        assert_eq!(base(NEW, text), [], "{text}");
    }
}

#[test]
fn systemd_is_needed_unless_cgroup_conf_does_without() {
    let needs_systemd = |text| match &stated("CgroupPlugin", NEW, "", ("cgroup.conf", text))[..] {
        [Needed::ControlGroups(groups)] if groups.is_v2 != Some(false) => {
            Some(groups.needs_systemd)
        }
        _ => None,
    };
    assert_eq!(
        ["", "CgroupPlugin=cgroup/v2\nIgnoreSystemd=no"].map(needs_systemd),
        [Some(true); 2]
    );
    assert_eq!(
        ["ignoresystemd=yes", "IgnoreSystemdOnFailure=up"].map(needs_systemd),
        [Some(false); 2]
    );
    assert_eq!(["CgroupPlugin=disabled", "CgroupPlugin=cgroup/v1"].map(needs_systemd), [None; 2]);
}

#[test]
fn imex_matters_only_on_a_node_with_gpus_and_no_stated_major() {
    let imex = |more: &str| {
        of("SwitchType", NEW, &format!("SwitchType=switch/nvidia_imex\nGresTypes=gpu\n{more}"))
            .split_off(1)
    };
    assert_eq!(imex("NodeName=DEFAULT Gres=gpu:4"), [Needed::ImexDriver { is_nvidia: false }]);
    assert_eq!(imex(""), []);
    assert_eq!(imex("NodeName=DEFAULT Gres=gpu:4\nSwitchParameters=imex_dev_major=234"), []);
}

#[test]
fn a_list_of_plugins_may_leave_out_their_sort() {
    let plugin =
        |name: &str| Needed::Plugin { types: vec![name.into()], folders: vec!["/p".into()] };
    let named = |list| of("TaskPlugin", NEW, &format!("PluginDir=/p\nTaskPlugin={list}"));
    assert_eq!(named("task/affinity,cgroup"), ["task/affinity", "task/cgroup"].map(plugin));
    assert_eq!(named("task/none"), []);
    assert_eq!(of("MpiDefault", NEW, "MpiDefault=OpenMPI"), []);
}

#[test]
fn cgroup_v1_needs_the_controllers_that_are_used_and_that_slurmd_does_not_mount() {
    let controllers =
        |conf, text| match &stated("CgroupPlugin", OLD, conf, ("cgroup.conf", text))[0] {
            Needed::ControlGroups(groups) => groups.controllers.join(" "),
            other => panic!("{other:?}"),
        };
    let confined = "ProctrackType=proctrack/pgid\nTaskPlugin=task/cgroup";
    assert_eq!(controllers("", "ConstrainCores=yes"), "freezer");
    assert_eq!(controllers(confined, "ConstrainCores=yes\nConstrainDevices=no"), "cpuset");
    assert_eq!(controllers("", "CgroupAutomount=yes"), "");
}

#[test]
fn a_job_container_hides_its_dirs_or_else_tmp_and_shm() {
    let private = |text| {
        let conf = "JobContainerType=job_container/tmpfs";
        match stated("SlurmdSpoolDir", NEW, conf, ("job_container.conf", text)).pop() {
            Some(Needed::SeenByJobs { private, .. }) => private,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(private("BasePath=/a"), ["/tmp", "/dev/shm"].map(PathBuf::from));
    assert_eq!(private("Dirs=/var/tmp\nBasePath=/a"), [Path::new("/var/tmp")]);
    assert_eq!(private("BasePath=none"), [] as [PathBuf; 0]);
}

#[test]
fn only_a_prolog_can_make_the_task_prolog() {
    let with = |more| of("TaskProlog", NEW, &format!("TaskProlog=/t\n{more}"));
    assert_eq!(with("Prolog=/p"), [Needed::ProgramAfterProlog("/t".into())]);
    assert_eq!(with("Epilog=/p"), [Needed::Program("/t".into())]);
}

#[test]
fn an_address_counts_if_it_says_more_than_the_host_name_and_is_fixed() {
    let address = |keys| of("NodeAddr", NEW, &format!("NodeName=n[0-1] {keys}"));
    assert_eq!(address("NodeAddr=10.0.0.[4-5]"), [Needed::Address("10.0.0.5".into())]);
    for keys in ["", "NodeAddr=n[0-1]", "NodeAddr=ib[0-1] State=CLOUD"] {
        assert_eq!(address(keys), [], "{keys}");
    }
}
