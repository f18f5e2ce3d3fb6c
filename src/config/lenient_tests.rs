//! What is in force when something is broken.

use super::*;
use crate::custom::CustomCheck;
use crate::gate::plan::Plan;
use crate::settings::Value;

/// The files `c/0`, `c/1` and so on.
pub(super) fn sources(texts: &[impl AsRef<[u8]>]) -> Sources {
    let files = texts.iter().enumerate();
    let files = files.map(|(at, text)| Source::new(&format!("c/{at}"), text.as_ref())).collect();
    Sources { files, ..Sources::default() }
}

fn read_all(sources: &Sources, copies: &Copies) -> Config {
    Lenient::new(Plan::validate).read(sources, copies).unwrap().0
}

pub(super) fn read(texts: &[impl AsRef<[u8]>], copies: &Copies) -> Config {
    read_all(&sources(texts), copies)
}

fn kept(config: &Config) -> Copies {
    Copies { files: config.sources.to_vec(), are_of_this_boot: true, warning: None }
}

pub(super) fn copies_of(texts: &[impl AsRef<[u8]>]) -> Copies {
    kept(&read(texts, &Copies::default()))
}

/// Each top-level key as `key=value`, and then each table as `kind(key=value,...)`.
pub(super) fn contents(config: &Config) -> Vec<String> {
    let keys = |settings: &Settings| {
        Vec::from_iter(settings.iter().map(|setting| match &setting.value {
            Value::Text(text) => format!("{}={text}", setting.key),
            Value::List(items) => format!("{}={items:?}", setting.key),
        }))
    };
    let checks = config.checks.iter();
    let checks =
        checks.map(|check| format!("{}({})", check.kind.name, keys(&check.settings).join(",")));
    let overrides = config.overrides.iter();
    let overrides = overrides.map(|table| {
        format!("override({}:{})", table.selection.selector, keys(&table.keys).join(","))
    });
    keys(&config.gate).into_iter().chain(checks).chain(overrides).collect()
}

#[track_caller]
fn assert_in_force(config: &Config, expected: &str, faults: &[&str]) {
    assert_eq!(contents(config).join(" "), expected, "{:#?}", config.faults);
    assert_eq!(config.faults.len(), faults.len(), "{:#?}", config.faults);
    for (line, part) in config.faults.iter().zip(faults) {
        assert!(line.contains(part) && config.warnings().contains(line), "{line}");
    }
}

const COPY: &str = "the last good configuration stays in force";

#[test]
fn a_misspelt_key_in_a_table_for_other_nodes_loses_only_that_table() {
    let text = "timeout = 9\n[[rdma]]\nports = 2\n[[rdma]]\nnodes = 'gpu*'\nprots = 8\n[clock]";
    let mut config = read(&[text, "[network]"], &Copies::default());
    let line = "c/0:6:1: unknown key \"prots\" for rdma; did you mean \"ports\"?; \
                going on without the table [[rdma]] of line 4";
    assert_in_force(&config, "timeout=9 rdma(ports=2) clock() network()", &[line]);
    config.set("timeout=1").unwrap();
    assert_eq!(config.with_overrides([]).faults, [line]);
    assert!(Config::from_files(sources(&[text])).is_err());
}

#[test]
fn each_kind_of_fault_loses_its_own_part_and_nothing_is_misread() {
    let cases: [(&[u8], &str); 27] = [
        (b"timout = 1\nauto = true\n[clock]", "auto=true clock()"),
        (b"timeout = 5m\nauto = true", "auto=true"),
        (b"timeout: 5\nauto = true", "auto=true"),
        (b"timeout = 1\ntimeout = 2", "timeout=1"),
        (b"only = 'rmda'\nauto = true\n[clock]", "auto=true clock()"),
        (b"only = [rdma]\ntimeout = 1", "timeout=1"),
        (b"resume_reasons = ['a',\ntimeout = 1\n[clock]", "timeout=1 clock()"),
        (b"[dns]\n[clock]", "clock()"),
        (b"[[override]]\nnodes = 'a'\nonly = 'x'\n[clock]", "clock()"),
        (b"[clock]\nname = 'a'\n[rdma]\nname = 'a'\n[network]", "clock(name=a) network()"),
        (b"[rdma]\nports = 1\n[rdma]\nports = 2", "rdma(ports=1) rdma(ports=2)"),
        (b"# caf\xe9\n[rdma] # \xe9\n[file]\npath = '/caf\xe9'", "rdma()"),
        (b"[rdma]\n# a\xffnodes = 'a'\n[clock]", "clock()"),
        (b"[clock]\n[[rdma]\nrequired = false", "clock()"),
        (b"[clock]\nrdma]]\nrequired = false", "clock()"),
        (b"timeout = 1\nrdma\nwatch = 'report'\n[clock]", "timeout=1 clock()"),
        (b"timeout = 1[[gres]]\nwatch = 'report'\n[clock]", "clock()"),
        (b"timeout = 1\n\n#[[override]]\nauto = false\nnodes = 'a'", "timeout=1"),
        (b"[rdma]\nports = 8\nnodse = 'a'\n[clock]", "clock()"),
        (b"[rdma]\nports = 8\nnodes 'a[1-2]'\n[clock]", "clock()"),
        (b"[rdma]\nports = 8\nnode\n[clock]", "clock()"),
        (b"[rdma]\nports = 8\nnode] = [\n'a',\n]\n[clock]", "clock()"),
        (b"auto = {true\ntimeout = 1", "timeout=1"),
        (b"timeout = 1\nauto=false\n''']\nwatch_grace = 1", "timeout=1 watch_grace=1"),
        (b"rdma.ports = 8\nrdam.nodes = 'a'\nauto = true", "auto=true"),
        (b"[command]\nrun = ['sh', \"\"\"\\d\n[rdma]\n[gres]\n\"\"\"]\n[clock]", "clock()"),
        (b"[gres]\nnodes = '''\na\n[rdma]\nnodes = '''b'''", "rdma(nodes=b)"),
    ];
    for (text, expected) in cases {
        let (config, shown) = (read(&[text], &Copies::default()), String::from_utf8_lossy(text));
        assert_eq!(contents(&config).join(" "), expected, "{shown}: {:#?}", config.faults);
        assert!(!config.faults.is_empty() && !config.sources[0].is_good, "{shown}");
        assert_in_force(&read(&[text], &copies_of(&["[munge]"])), "munge()", &[COPY]);
    }
}

#[test]
fn edits_to_other_files_count_while_one_is_broken() {
    let first = read(&["[rdma", "[clock]"], &copies_of(&["[rdma]", "[network]"]));
    assert_in_force(&first, "rdma() clock()", &[COPY]);
    assert_in_force(&read(&["[rdma", "[clock"], &kept(&first)), "rdma() clock()", &[COPY, COPY]);
    assert_in_force(&read(&["[munge]", "[clock]"], &kept(&first)), "munge() clock()", &[]);
}

#[test]
fn a_copy_stands_in_for_what_is_unreadable_or_blank_and_in_its_own_boot_for_all_that_is_gone() {
    let unread = |name: &str| {
        let error = super::sources::fault(name.as_ref(), "cannot read it");
        Source::unread(name.as_ref(), error)
    };
    for are_of_this_boot in [true, false] {
        let copies = Copies { are_of_this_boot, ..copies_of(&["[rdma]", "[clock]"]) };
        let of = |files| read_all(&Sources { files, ..Sources::default() }, &copies);
        let second = Source::new("c/1", "[munge]");
        assert_in_force(&of(vec![unread("c/0"), second.clone()]), "rdma() munge()", &[COPY]);
        assert_in_force(&of(vec![unread("c")]), "rdma() clock()", &[COPY]);
        assert_in_force(&of(vec![second.clone(), unread("c/2")]), "munge()", &["going on without"]);
        assert_in_force(&of(vec![Source::new("c/0", " \n"), second]), "rdma() munge()", &["empty"]);
        match are_of_this_boot {
            true => assert_in_force(
                &of(Vec::new()),
                "rdma() clock()",
                &["c/0: the file has gone", "c/1"],
            ),
            false => assert_in_force(&of(Vec::new()), "", &[]),
        }
    }
}

#[test]
fn a_file_that_others_can_write_runs_no_program_of_theirs() {
    let mut files = sources(&["health_program = '/b'\n[command]\nrun = '/b'\n[clock]"]);
    files.files[0].distrust = Some("it is writable".to_owned());
    let first = read_all(&files, &Copies::default());
    assert_in_force(&first, "clock()", &["refusing"; 2]);
    assert_eq!(contents(&read(&[""], &kept(&first))), ["clock()"]);
    assert_in_force(
        &read_all(&files, &copies_of(&["[command]\nrun = '/a'"])),
        "command(run=/a)",
        &[COPY],
    );
}

#[test]
fn of_files_that_do_not_fit_together_the_edited_one_gives_way() {
    let copies = copies_of(&["[rdma]\nname = 'a'", "only = 'a,b'\n[clock]\nname = 'b'"]);
    let all = "only=a,b rdma(name=a) clock(name=b)";
    for edit in ["[rdma]\nname = 'b'", "[rdma]\nname = 'c'", &"[[rdma]]\n".repeat(128)] {
        let config = read(&[edit, &copies.files[1].text], &copies);
        assert_in_force(&config, all, &[COPY]);
    }
}

#[test]
fn a_new_file_that_takes_a_name_goes_on_losing_its_own_table() {
    let (texts, mut copies) = (
        ["[rdma]\nname = 'a'\n[munge]", "[clock]\nname = 'a'"],
        copies_of(&["", "[clock]\nname = 'a'"]),
    );
    for _ in 0..2 {
        let config = read(&texts, &copies);
        assert_in_force(&config, "munge() clock(name=a)", &["another check has this name"]);
        copies = kept(&config);
    }
}

#[test]
fn a_file_that_was_never_good_loses_no_more_by_a_further_slip_or_by_going() {
    let copies = copies_of(&["[rdma]\n[dns]\nhots = 'a'"]);
    assert_in_force(&read(&["[rdma\n[dns]\nhots = 'a'"], &copies), "rdma()", &[COPY, "hots"]);
    assert_in_force(&read(&[""; 0], &copies), "rdma()", &["has gone", "hots"]);
    assert_in_force(&read(&["[clock]\n[dns]\nhots = 'a'"], &copies), "clock()", &["hots"]);
}

#[test]
fn a_number_that_may_have_passed_to_another_table_selects_nothing() {
    let text = "only = 'rdma-2'\n[[rdma]]\nprots = 1\n[[rdma]]\nports = 2\n[[rdma]]\nports = 3";
    let arguments = &["rdma.rdma-2.required=false".to_owned()];
    let lenient = Lenient { arguments, ..Lenient::new(Plan::validate) };
    let (config, _) = lenient.read(&sources(&[text]), &Copies::default()).unwrap();
    assert_in_force(&config, "rdma(ports=2) rdma(ports=3)", &["prots", "only", "argument"]);
}

#[test]
fn a_bad_argument_loses_only_itself_unless_its_giver_is_there() {
    let files = sources(&["[dns]\nhost = 'a'\n[file]"]);
    for bad in
        ["rdma.prots=1", "ports", "only=rmda", "command.timeout=1", "dns.srv=b", "timeout=5M"]
    {
        let all = &["auto=false", bad, "file.path=/a"].map(String::from)[..];
        let usual = Lenient::new(Plan::validate);
        let (config, _) =
            Lenient { arguments: all, ..usual }.read(&files, &Copies::default()).unwrap();
        assert_in_force(&config, "auto=false dns(host=a) file(path=/a)", &[bad]);
        assert!(config.sources[0].is_good);
        assert!(Lenient { own_arguments: all, ..usual }.read(&files, &Copies::default()).is_err());
    }
}

#[test]
fn a_programs_own_check_keeps_its_name_and_its_place() {
    let checks = &[CustomCheck::new("a", |_| crate::Finding::ready(""))];
    let lenient = Lenient { checks, ..Lenient::new(Plan::validate) };
    let files = sources(&["[clock]\nname = 'a'", &"[[rdma]]\n".repeat(200)]);
    let (config, _) = lenient.read(&files, &Copies::default()).unwrap();
    assert_eq!(config.checks.iter().filter(|check| check.name == "a").count(), 1);
    assert_eq!((config.checks.last().unwrap().kind.name, config.faults.len()), ("custom", 2));
}

#[test]
fn a_file_that_is_all_faults_gives_few_lines() {
    for line in ["x\n", "[[rdma]]\n", "[x]\n", "a = \\\"\"\"\n", "[rdma]\na = \\\"\"\"\n"] {
        let config = read(&[line.repeat((1 << 20) / line.len())], &Copies::default());
        assert!((1..=17).contains(&config.faults.len()), "{line}");
    }
}

#[test]
fn overrides_that_do_not_fit_together_lose_only() {
    let text = "[[override]]\nnodes = 'a'\nauto = false\n[[override]]\nnodes = 'a'\nonly = 'x'";
    // As for a guess named x, which only the automatic checks have.
    let validate = |config: &Config| match &config.options.only {
        Some((_, setting)) if !config.options.auto => Err(setting.error("there is no x")),
        _ => Ok(()),
    };
    let general = Config::from_toml(text).unwrap();
    let [second, both] = [1, 0]
        .map(|from| general.with_overrides(&general.overrides[from..]).without_bad_only(validate));
    assert!(second.options.only.is_some() && second.faults.is_empty());
    assert!(both.options.only.is_none() && both.faults.concat().ends_with("without the key only"));
}
