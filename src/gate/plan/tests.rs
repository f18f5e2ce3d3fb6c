//! Which checks a configuration gives.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn plan(toml: &str) -> Result<Plan, String> {
    Plan::new(&Config::from_toml(toml).unwrap()).map_err(|error| error.to_string())
}

fn names(toml: &str) -> Vec<String> {
    let mut checks = plan(toml).unwrap().checks;
    // Guesses depend on the machine that runs the test.
    checks.retain(|check| check.spec.source != CheckSource::Guess);
    checks.into_iter().map(|check| check.spec.name).collect()
}

#[test]
fn checks_are_implied_unless_auto_is_off() {
    assert_eq!(names("[rdma]")[..3], ["controller", "node", "gres"]);
    assert_eq!(names("auto = false\n[rdma]"), ["rdma"]);
}

#[test]
fn a_table_for_some_nodes_lends_the_automatic_check_none_of_its_keys() {
    let table = "[[gres]]\nnodes = 'a[1-4]'\nfeature = 'h100'\nrequired = false";
    let checks = plan(&format!("only = 'gres'\n{table}")).unwrap().checks;
    let specs = checks.iter().map(|Planned { spec, .. }| spec);
    assert_eq!(
        Vec::from_iter(specs.map(|spec| (&*spec.name, spec.required, spec.feature.as_deref()))),
        [("gres", true, None), ("gres", false, Some("h100"))]
    );
}

#[test]
fn an_explicit_check_replaces_the_automatic_one() {
    assert_eq!(names("only = 'controller'\n[controller]\nname = 'head'"), ["head"]);
}

#[test]
fn a_check_is_known_by_its_subject_wherever_its_table_stands() {
    let ids = |toml: &str| {
        let checks = plan(&format!("auto = false\n{toml}")).unwrap().checks;
        Vec::from_iter(checks.into_iter().map(|check| check.spec.id))
    };
    let [home, scratch] = ["/home", "/scratch"].map(|path| format!("[[mount]]\npath = '{path}'\n"));
    assert_eq!(ids(&format!("{home}{scratch}"))[1], ids(&format!("{scratch}name = 'a'"))[0]);
    let twice = ids(&home.repeat(2));
    assert_eq!(twice, ["/home", "/home#2"].map(|subject| CheckId::new("mount", subject)));
}

#[test]
fn a_watch_bounds_the_growth_of_a_timeout() {
    let config = Config::from_toml("auto = false\n[dns]\nhost = 'a'").unwrap();
    let plan = Plan::for_watch(&config, Occasion::Service, Baseline::new(), &[], Duration::MAX);
    assert_eq!(plan.unwrap().checks[0].spec.max_timeout, MAX_WATCHED_TIMEOUT);
}

#[test]
fn only_selects_by_kind_or_name() {
    let checks = "[[rdma]]\nname = 'rails'\n[[rdma]]\n[dns]\nhost = 'a'";
    assert_eq!(names(&format!("only = 'rails, dns'\n{checks}")), ["rails", "dns"]);
    assert_eq!(names(&format!("only = ['rdma']\n{checks}")), ["rails", "rdma"]);
}

#[test]
fn only_refuses_a_typo_and_warns_of_a_kind_without_checks() {
    let error = plan("only = 'rmda'").err().unwrap();
    assert!(error.ends_with("did you mean \"rdma\"?"), "{error}");
    let warnings = plan("auto = false\nonly = 'rdma'").unwrap().warnings;
    assert_eq!(warnings, ["there is no rdma check to run"]);
}

#[test]
fn a_settle_that_cannot_fit_draws_a_warning() {
    let warnings = plan("timeout = 5\n[rdma]\nsettle = 6").unwrap().warnings;
    assert_eq!(warnings, ["rdma: settle is longer than the timeout"]);
}

#[test]
fn a_timeout_that_was_appended_to_the_file_draws_a_warning() {
    let warnings = plan("[rdma]\ntimeout = '10m'").unwrap().warnings;
    assert!(warnings.concat().starts_with("rdma: timeout limits one run"));
}

#[test]
fn after_the_boot_only_the_nodes_own_health_is_checked() {
    let toml = "[node]\nwatch = true\n[clock]\nwatch = false\n[dns]\nhost = 'a'\n[network]";
    let plan = Plan::for_watch(
        &Config::from_toml(toml).unwrap(),
        Occasion::Service,
        Baseline::new(),
        &[],
        Duration::MAX,
    )
    .unwrap();
    let specs = plan.checks.iter().map(|check| &check.spec);
    let specs = specs.filter(|spec| spec.source != CheckSource::Guess && spec.name != "gpu");
    assert_eq!(
        Vec::from_iter(specs.map(|spec| (&*spec.name, spec.watched))),
        [
            ("gres", Watched::Often),
            ("munge", Watched::Seldom),
            ("slurmd", Watched::Seldom),
            ("dns", Watched::Seldom),
            ("network", Watched::Often)
        ]
    );
    assert_eq!(plan.warnings, ["node: a node check runs only at boot"]);
}

#[test]
fn a_check_with_nothing_to_look_at_is_refused() {
    assert_eq!(
        plan("\n[dns]").err().unwrap(),
        "<text>:2:2: dns has nothing to check; add srv or host"
    );
}

/// Tables, each with the automatic check that it is about.
const TABLES: [(&str, &str); 12] = [
    ("[[mount]]\npath = '/home'", "mount:/home"),
    ("[[mount]]\npath = '/home/'\ntype = 'nfs'", "mount:/home"),
    ("[[mount]]\npath = '/apps'", "mount:/apps"),
    ("[[mount]]\npath = '/home/shared'", ""),
    ("[[rdma]]\nmin_rate = 400", "rdma:infiniband"),
    ("[[rdma]]\nlink_layer = 'InfiniBand'\nports = 1", "rdma:infiniband"),
    ("[[rdma]]\nlink_layer = 'roce'", "rdma:ethernet"),
    ("[[rdma]]\ndevice = 'mlx5_0'", ""),
    ("[[munge]]", "munge:"),
    ("[[gres]]", "gres:"),
    ("[[network]]", ""),
    ("[[file]]\npath = '/home'", ""),
];
const KEYS: [&str; 5] = ["", "required = false", "watch = false", "nodes = 'n1'", "nodes = 'n2'"];

/// On n1, which has had two fabrics and two mounts.
fn automatic_checks(toml: &str, occasion: Occasion) -> Vec<String> {
    let had =
        [("mount", "/home"), ("mount", "/apps"), ("rdma", "infiniband"), ("rdma", "ethernet")];
    let baseline = had.map(|(kind, subject)| (CheckId::new(kind, subject), vec![String::new()]));
    let plan = Plan::of(&Config::from_toml(toml).unwrap(), occasion, baseline.into()).unwrap();
    let node = NodeIdentity { names: vec!["n1".to_owned()], record: None };
    let specs = plan.checks.into_iter().map(|check| check.spec);
    let specs = specs.filter(|spec| spec.source != CheckSource::Config && spec.scope.has(&node));
    specs.filter(|spec| spec.required).map(|spec| spec.id.as_str().to_owned()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(6817), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_table_takes_the_place_of_the_automatic_check_of_its_subject_and_of_no_other(
        tables in prop::collection::vec((prop::sample::select(&TABLES), prop::sample::select(&KEYS)), 0..6),
        occasion in prop::sample::select(&[Occasion::Boot, Occasion::Service]),
    ) {
        let toml = String::from_iter(tables.iter().map(|((table, _), key)| format!("{table}\n{key}\n")));
        let mut left = automatic_checks("", occasion);
        left.retain(|id| tables.iter().all(|((_, about), key)| about != id || key.contains("n2")));
        prop_assert_eq!(automatic_checks(&toml, occasion), left);
    }
}
