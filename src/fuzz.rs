//! What `make fuzz` feeds its inputs to. A test replays `fuzz/inputs`, where each finding is kept.

use std::time::Duration;
use std::{env, fs, process};

use crate::config::{Copies, Lenient, Source, Sources};
use crate::gate::plan::Plan;
use crate::slurm::{self, HostList, NodeRecord, Options, SlurmVersion};
use crate::worker::{Task, TaskContext};
use crate::{Config, dns, fleet, job, net, probe, record, store, sys, watch, worker};

pub(crate) fn run(target: &str, input: &[u8]) {
    let text = &String::from_utf8_lossy(input);
    match target {
        "config" => {
            config(text);
            broken_config(input);
        }
        "slurm-files" => slurm_files(input),
        "host-list" => host_list(text),
        "records" => records(text),
        "system" => system(input, text),
        "kernel-log" => probe::kinds::kernel::fuzz(text),
        _ => panic!("no target is called {target}"),
    }
}

/// A file, and then assignments, each after a NUL.
fn config(text: &str) {
    let mut parts = text.split('\0');
    let plan = Config::from_toml(parts.next().unwrap_or_default()).and_then(|mut config| {
        config.set_all(parts)?;
        config.set("auto=false")?;
        Plan::validate(&config)?;
        Plan::new(&config)
    });
    assert!(!plan.is_err_and(|error| error.to_string().contains(char::is_control)));
}

/// The same with what is broken passed over, which must always leave something to go by.
fn broken_config(input: &[u8]) {
    let mut parts = input.split(|byte| *byte == 0);
    let files = vec![Source::new("f", parts.next().unwrap_or_default())];
    let sources = Sources { files, ..Sources::default() };
    let arguments =
        &Vec::from_iter(parts.take(16).map(|word| String::from_utf8_lossy(word).into()));
    let lenient = Lenient { arguments, ..Lenient::new(Plan::validate) };
    let (config, _) = lenient.read(&sources, &Copies::default()).expect("no fault is fatal");
    let whole = Config::from_files(sources.clone()).and_then(|mut config| {
        config.set_all(arguments)?;
        Plan::validate(&config)
    });
    assert_eq!(config.faults.is_empty(), whole.is_ok());
    assert!(!config.faults.concat().contains(char::is_control));
    let copies = Copies { files: config.sources.to_vec(), are_of_this_boot: true, warning: None };
    let (gone, _) = lenient.read(&Sources::default(), &copies).expect("no fault is fatal");
    assert_eq!(gone.checks.len(), config.checks.len());
}

/// slurm.conf, gres.conf, a file to include, cgroup.conf and job_container.conf, between NULs.
fn slurm_files(input: &[u8]) {
    let folder = env::temp_dir().join(format!("nodegate-fuzz-{}", process::id()));
    fs::create_dir_all(&folder).expect("there is a temporary folder");
    let names = ["slurm.conf", "gres.conf", "a", "cgroup.conf", "job_container.conf"];
    for (name, content) in names.iter().zip(input.split(|b| *b == 0)) {
        fs::write(folder.join(name), content).expect("it is writable");
    }
    let releases = [None, Some(SlurmVersion(22, 5)), Some(SlurmVersion(26, 5))];
    let parsed = slurm::parse_folder(&folder, releases[input.len() % 3]);
    // It has to survive the way from the worker.
    let sent = serde_json::to_string(&parsed).expect("it can be sent");
    serde_json::from_str::<slurm::ParsedConf>(&sent).expect("it can be received");
    let outline =
        slurm::ReadOutline { slurm_conf: folder.join("slurm.conf"), node: Some("n1".into()) };
    let _ = outline.run(&TaskContext::default());
    fs::remove_dir_all(folder).expect("it is ours");
}

fn host_list(text: &str) {
    for item in slurm::Item::parse_list(text).unwrap_or_default().iter() {
        assert_eq!(item.matches("gpu012"), item.matches_any(&["gpu012"]));
    }
    let Ok(list) = HostList::parse_bounded(text) else {
        return;
    };
    for (index, name) in list.names().take(4).enumerate() {
        assert!(list.position(&name).is_some_and(|first| first <= index as u64));
    }
}

/// What Slurm's commands print, slurmd's options and unit, the stored files, and what a hook and
/// the watch send each other.
fn records(text: &str) {
    NodeRecord::parse(text.as_bytes(), Some(text.replace("\n   ", " ").as_bytes()));
    NodeRecord::parse_all_exactly(text.as_bytes(), text.replace("\n   ", " ").as_bytes());
    NodeRecord::parse_brief(text.as_bytes());
    let nodes = NodeRecord::parse_all(text.as_bytes());
    crate::Fleet::of(&nodes, Duration::ZERO);
    nodes.iter().for_each(fleet::fuzz);
    nodes.into_iter().for_each(record::fuzz);
    job::fuzz(text);
    if let Ok(events) = slurm::NodeEvent::parse_all(text, "@") {
        let ranking =
            crate::Ranking::of(events, Duration::from_secs(100), Duration::from_secs(1000));
        let mut causes = ranking.nodes.iter().filter_map(|node| node.last_cause.as_ref());
        assert!(!causes.any(|cause| cause.contains(char::is_control)));
        assert!(ranking.nodes.iter().all(|node| node.out_of_service <= ranking.period));
    }
    Options::parse(text.split(' '));
    let _ = slurm::parse_servers(text);
    slurm::fuzz(text);
    store::fuzz(text.as_bytes());
    store::fuzz_lasting(text.as_bytes());
    store::marker::parse(text, "boot");
    worker::fuzz(text.as_bytes());
    crate::look::JobEvent::parse(text);
    watch::socket::fuzz(text.as_bytes());
}

/// resolv.conf, a DNS reply, fstab, a line of mountinfo, a netlink message, what a driver publishes,
/// a program, and files of /proc.
fn system(input: &[u8], text: &str) {
    dns::fuzz(text);
    probe::kinds::fuzz(text);
    sys::mounts::parse_mount(input);
    sys::elf::fuzz(input);
    sys::fuzz(input, text);
    net::fuzz(input);
    net::unix_sockets::fuzz(input);
}

#[test]
fn every_kept_input_passes() {
    for target in ["config", "slurm-files", "host-list", "records", "system", "kernel-log"] {
        let inputs = fs::read_dir(format!("fuzz/inputs/{target}")).unwrap();
        let replay = |entry: std::io::Result<fs::DirEntry>| {
            run(target, &fs::read(entry.unwrap().path()).unwrap());
        };
        assert!(inputs.map(replay).count() > 0);
    }
}
