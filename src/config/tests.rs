use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::settings::Value;

const SAMPLE: &str =
    "timeout = \"90s\"\n\n[[rdma]]\nports = 8 # rails\n\n[network]\ninterface = \"ib0\"\n";

/// Every check as `name(key=value,...)`.
fn outline(config: &Config) -> String {
    let check = |(name, check): (String, &Table)| {
        let settings = check.settings.iter().filter(|setting| setting.key != "name");
        let settings = settings.map(|setting| match &setting.value {
            Value::Text(text) => format!("{}={text}", setting.key),
            Value::List(items) => format!("{}={items:?}", setting.key),
        });
        format!("{name}({})", settings.collect::<Vec<_>>().join(","))
    };
    config.tables.named_checks().into_iter().map(check).collect::<Vec<_>>().join(" ")
}

fn parsed(bytes: &[u8]) -> Result<Config, String> {
    file::parse(&"f".into(), bytes).and_then(Config::read).map_err(|error| error.to_string())
}

fn with(toml: &str, assignments: &[&str]) -> Result<String, String> {
    let mut config = parsed(toml.as_bytes())?;
    config.set_all(assignments).map_err(|error| error.to_string())?;
    Ok(outline(&config))
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let variants = [
        SAMPLE.to_owned(),
        format!("\u{feff}{SAMPLE}"),
        SAMPLE.replace('\n', "\r\n"),
        SAMPLE.replace('\n', " \t\n  "),
        SAMPLE.trim_end().to_owned(),
        SAMPLE.replace("[[rdma]]", "[rdma]").replace('8', "\"8\"").replace("\"90s\"", "90"),
    ];
    for text in variants {
        let config = parsed(text.as_bytes()).unwrap();
        assert_eq!(outline(&config), "rdma(ports=8) network(interface=ib0)", "{text:?}");
        assert_eq!(config.options.timeout, Duration::from_secs(90));
    }
}

#[test]
fn checks_keep_the_order_of_the_file_and_get_unique_names() {
    let toml = "[[rdma]]\n[network]\n[[rdma]]\n[[rdma]]\nname = 'rdma-2'";
    assert_eq!(with(toml, &[]).unwrap(), "rdma() network() rdma-3() rdma-2()");
}

#[test]
fn each_fault_has_its_place_and_its_fix() {
    let cases = [
        ("timout = 5", "f:1:1", "did you mean \"timeout\"?"),
        ("\n[[rmda]]", "f:2:1", "did you mean \"rdma\"?"),
        ("[RDMA]", "f:1:2", "did you mean \"rdma\"?"),
        ("[rdma]\n  prots = 2", "f:2:3", "did you mean \"ports\"?"),
        ("[rdma]\nports = 0", "f:2:1", "from 1 to 4096"),
        ("[rdma]\nports = [1, 2]", "f:2:1", "expected one value, found a list"),
        ("[rdma]\ndevice = ''", "f:2:1", "leave the key out"),
        ("[rdma]\nlink_layer = 'ethrenet'", "f:2:1", "did you mean \"ethernet\"?"),
        ("[rdma]\nnodes = 'n[1-'", "f:2:1", "nodes: found \"n[1-\""),
        ("[rdma]\ntimeout = 0", "f:2:1", "more than zero"),
        ("[network]\nroute_to = '192.0.2.300'", "f:2:1", "not a valid IPv4 address"),
        #[cfg(feature = "nvml")]
        ("[gpu]\nmig = 'big:2'", "f:2:1", "such as \"3g.20gb:4"),
        ("ports = 2", "f:1:1", "under a heading such as [rdma]"),
        ("rdma = true", "f:1:1", "write [rdma]"),
        ("[rdma]\non_timeout = 'fail'", "f:2:1", "above the first [heading]"),
        ("on_error = 'fail'", "f:1:1", "only as an argument"),
        ("timeout = '5M'", "f:1:1", "minutes or months"),
        ("timeout = 5m", "f:1:11", "write timeout = \"5m\""),
        ("timeout: 5", "f:1:", "write KEY = VALUE"),
        ("timeout = \u{201c}5m\u{201d}", "f:1:11", "retype U+201C"),
        ("timeout\u{a0}= 5", "f:1:8", "retype U+00A0"),
        ("auto = true\nauto = false", "f:2:1", "give each key once"),
        ("[rdma]\n[rdma]", "f:2:2", "start each with [[rdma]]"),
        ("[rdma.rails]\nports = 2", "f:1:7", "give it a name key"),
        ("[rdma]\nname = 'a'\n[dns]\nname = 'a'", "f:4:1", "another check has this name"),
        ("[dns]\nsrv = 'a'\nhost = 'b'", "f:3:1", "make two checks"),
    ];
    for (toml, place, fix) in cases {
        let error = with(toml, &[]).unwrap_err();
        assert!(error.starts_with(place) && error.contains(fix), "{toml:?} gave: {error}");
    }
}

#[test]
fn other_encodings_are_named_as_the_cause() {
    let utf16: Vec<u8> = SAMPLE.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [&[&[0xff, 0xfe], &utf16[..]].concat()[..], &utf16, b"\n# caf\xe9\n"] {
        let error = parsed(bytes).unwrap_err();
        assert!(error.ends_with("save the file as UTF-8"), "{error}");
    }
    assert!(parsed(b"\n# caf\xe9\n").unwrap_err().starts_with("f:2:6:"));
}

#[test]
fn limits_are_enforced() {
    assert!(with(&"[[rdma]]\n".repeat(tables::MAX_CHECKS), &[]).is_ok());
    assert!(with(&"[[rdma]]\n".repeat(100_000), &[]).unwrap_err().ends_with("limit of 128"));
    assert!(Config::from_toml(&"#".repeat(2 << 20)).unwrap_err().to_string().ends_with("1 MiB"));
    assert!(with(&format!("only = {}", "[".repeat(100_000)), &[]).is_err());
    assert!(with("", &[&"x".repeat(1 << 20)]).unwrap_err().ends_with("limit of 64 KiB"));
}

#[test]
fn assignments_change_checks_or_add_them() {
    let two = "[[rdma]]\n[[rdma]]\nname = 'a.b'";
    assert_eq!(
        with("", &["rdma.ports=2", "rdma.device = \"m*\""]).unwrap(),
        "rdma(ports=2,device=m*)"
    );
    assert_eq!(with(two, &["rdma.ports=2"]).unwrap(), "rdma(ports=2) a.b(ports=2)");
    assert_eq!(with(two, &["rdma.a.b.ports=2"]).unwrap(), "rdma() a.b(ports=2)");
    assert_eq!(with("", &["dns.x.host=a", "dns.y.host=b"]).unwrap(), "x(host=a) y(host=b)");
    assert_eq!(with(SAMPLE, &["rdma.ports=2"]).unwrap(), "rdma(ports=2) network(interface=ib0)");
}

#[test]
fn one_command_line_cannot_silently_drop_a_value() {
    let error = with("", &["network.interface=ib0", "network.interface=eth0"]).unwrap_err();
    assert!(error.contains("network.a.interface and network.b.interface"), "{error}");
    assert!(with("", &["network.ib.interface=ib0", "network.interface=eth0"]).is_err());
}

#[test]
fn a_refused_assignment_changes_nothing() {
    let mut config = Config::from_toml(SAMPLE).unwrap();
    let before = outline(&config);
    assert!(config.set_all(["rdma.ports=2", "dns.host=a b"]).is_err());
    assert_eq!(outline(&config), before);
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_damage_gives_a_config_or_one_line_with_a_place(at in 0..SAMPLE.len(), junk in "(?s).{0,6}") {
        let text = format!("{}{junk}{}", &SAMPLE[..at], &SAMPLE[at + 1..]);
        if let Err(error) = Config::from_toml(&text) {
            prop_assert!(error.line().is_some_and(|line| line <= text.split('\n').count()));
            prop_assert!(!error.to_string().contains(char::is_control));
        }
    }
}

/// Writes files below a new folder.
fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("conf.d")).unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    folder
}

#[test]
fn conf_d_follows_the_main_file_in_order_of_name() {
    let folder = folder(&[
        ("conf.d/20.toml", "timeout = 20\n[clock]"),
        ("conf.d/10.toml", "timeout = 10\nauto = false\n[rdma]"),
        ("nodegate.toml", "timeout = 1\n[rdma]"),
        ("conf.d/10.toml~", "["),
        ("conf.d/.10.toml", "["),
        ("conf.d/30.conf", "["),
    ]);
    let outline = |path: &str| {
        let config = Config::load(folder.path().join(path)).unwrap();
        let names: Vec<_> = config.checks.iter().map(|check| check.name.as_str()).collect();
        (names.join(" "), config.options.timeout.as_secs(), config.warnings().len())
    };
    assert_eq!(outline(""), ("rdma rdma-2 clock".into(), 20, 1));
    assert_eq!(outline("conf.d"), ("rdma clock".into(), 20, 1));
    assert_eq!(outline("nodegate.toml"), ("rdma".into(), 1, 0));
}

#[test]
fn a_fault_in_conf_d_names_its_file() {
    for (text, problem) in [
        ("timeout = 'x'", "a.toml:1:1: timeout: found"),
        ("[clock]\nname = 'x'", "a.toml:2:1: name: another check has this name, at"),
        ("[[override]]\ntimeout = 1", "a.toml:1:1: an override needs nodes or partition"),
        ("[override]\nnodes = 'a'\nports = 8", "a.toml:3:1: ports is a key of a check"),
        ("[[overide]]", "did you mean \"override\"?"),
    ] {
        let others = [("nodegate.toml", "[rdma]\nname = 'x'"), ("conf.d/b.toml", "timeout = 5")];
        let folder = folder(&[others[0], others[1], ("conf.d/a.toml", text)]);
        let error = Config::load(folder.path()).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn a_later_override_outranks_an_earlier_and_an_argument_outranks_all() {
    let text = "timeout = 1\n[[override]]\nnodes = 'g*'\ntimeout = 2\nguess_timeout = 2\n\
                [[override]]\nnodes = ['g2', 'g3']\ntimeout = 3";
    let mut config = Config::from_toml(text).unwrap();
    let timeouts = |config: &Config, name: &str| {
        let node = crate::slurm::NodeIdentity { names: vec![name.into()], record: None };
        let options = config.on_node(&node).options;
        [options.timeout.as_secs(), options.guess_timeout.as_secs()]
    };
    assert_eq!(["c1", "g1", "g2"].map(|name| timeouts(&config, name)), [[1, 120], [2, 2], [3, 2]]);
    config.set("timeout=4").unwrap();
    assert_eq!(timeouts(&config, "g2"), [4, 2]);
}

#[test]
fn windows_line_ends_inside_a_string_make_no_difference() {
    let text =
        "[command]\nnodes = \"\"\"\nn1\nn2\n\"\"\"\nrun = ['sh', '-c', '''\ncd /\ntrue\n''']\n";
    let windows = parsed(text.replace('\n', "\r\n").as_bytes()).unwrap();
    assert_eq!(outline(&windows), with(text, &[]).unwrap());
    let node = crate::slurm::NodeIdentity { names: vec!["n1".into()], record: None };
    assert!(windows.selections().all(|selection| selection.selector.matches(&node)));
}

#[test]
fn a_misnamed_file_beside_the_main_one_draws_a_warning() {
    let misnamed = ["NODEGATE.TOML", "gpu.toml", "nodegate.conf", "nodegate.toml.txt"];
    let others = [
        "nodegate.toml",
        "nodegate.toml.rpmsave",
        "nodegate.toml~",
        "disable",
        "README",
        "nhc.conf",
    ];
    let folder = folder(&Vec::from_iter(misnamed.iter().chain(&others).map(|name| (*name, "#"))));
    let expected = misnamed.map(|name| {
        let path = folder.path().join(name);
        format!("{} is not read; name it nodegate.toml, or conf.d/NAME.toml", path.display())
    });
    assert_eq!(Config::load(folder.path()).unwrap().warnings(), expected);
}

#[test]
fn a_file_that_cannot_be_read_hides_no_other() {
    let large = "#".repeat(2 << 20);
    let folder = folder(&[("conf.d/a.toml", &large), ("conf.d/b.toml", "[clock]")]);
    std::os::unix::fs::symlink("absent", folder.path().join("nodegate.toml")).unwrap();
    let sources = read_sources(Some(folder.path())).unwrap();
    let (config, faults) = Lenient::new(|_| Ok(())).read(&sources, &Copies::default()).unwrap();
    assert_eq!((outline(&config), faults.len()), ("clock()".to_owned(), 2));
    assert_eq!(Config::load(folder.path()).unwrap_err(), faults[0].error);
}

#[test]
fn an_override_copies_no_list_of_nodes_and_no_file() {
    let text = "[[override]]\nnodes = 'a,b'\ntimeout = 1\n[rdma]\nnodes = 'a,b'";
    let config = Config::from_files(super::lenient_tests::sources(&[text])).unwrap();
    let places = |config: &Config| {
        let lists = config.selections().flat_map(Selection::lists);
        let lists =
            Vec::from_iter(lists.map(|(setting, items)| (&raw const *setting, items.as_ptr())));
        let keys = [&config.checks[0].settings, &config.tables.checks[0].settings];
        (lists, keys.map(|keys| &raw const *keys.find("nodes").unwrap()), config.sources.as_ptr())
    };
    assert_eq!(places(&config.with_overrides(&config.overrides)), places(&config));
}

#[test]
fn a_long_value_leaves_room_for_what_is_wrong_with_it() {
    let long = "n".repeat(20_000);
    for (toml, cause) in [
        (format!("[rdma]\nnodes = '{long}[0-999][0-999]'"), "longer than the limit of 255 bytes"),
        (format!("[rdma]\nnodes = 'n[{long}]'"), "is not a number or a rising range"),
        (format!("timeout = '{long}'"), "a duration such as \"90s\" or \"5m\""),
        (format!("{long} = 1"), "expected one of timeout"),
    ] {
        let error = with(&toml, &[]).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
