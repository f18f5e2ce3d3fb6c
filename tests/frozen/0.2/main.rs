//! What release 0.2 added to the Rust API. This file never changes, and must always compile.
#![allow(clippy::type_complexity)]

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use nodegate::*;
use serde::Serialize;

/// Each type on the left has the traits on the right.
macro_rules! has {
    ($($kind:ty),+: $($bounds:tt)+) => {{
        fn require<T: $($bounds)+>() {}
        $(require::<$kind>();)+
    }};
}

macro_rules! fields {
    ($kind:ty { $($field:ident: $own:ty),+ }) => {
        $(let _: fn($kind) -> $own = |value| value.$field;)+
    };
}

fn functions(check: CustomCheck) {
    let _: [fn(CustomCheck, Duration) -> CustomCheck; 3] =
        [CustomCheck::timeout, CustomCheck::interval, CustomCheck::settle];
    let _: fn(CustomCheck, bool) -> CustomCheck = CustomCheck::required;
    let _: fn(CustomCheck, &str) -> CustomCheck = CustomCheck::feature;
    let _: fn(&mut CustomCheck, &str) -> Result<(), ConfigError> = CustomCheck::set;
    let _: [fn(String) -> Finding; 4] =
        [Finding::ready, Finding::waiting, Finding::failed, Finding::skipped];
    let _: Finding = Finding::new(State::Ready, 1).with_warning("a");
    let _: fn(&mut Config, CustomCheck) -> Result<(), ConfigError> = Config::add_check;
    let _: Hold = Hold::before_mounts().check(check.clone());
    let _: Recovery = Recovery::new().check(check);

    let _: fn(&Gate) -> Result<RunningGate, Error> = Gate::start;
    let _: fn(&RunningGate) -> Result<Report, Error> = RunningGate::report;
    let _: fn(&Recovery, &mut Control<'_>) -> Result<RecoveryReport, Error> = Recovery::watch;
    let _: fn(&HoldStatus) -> Option<&str> = HoldStatus::released_by;
    let _: fn(Vec<String>, &mut Control<'_>) -> Result<(), Error> = mark_stopped;
    let _: HealthCheck = HealthCheck::new().config_file("a").arguments(["auto=false"]);
    let _: fn(&HealthCheck, &mut Control<'_>) -> Result<Report, Error> = HealthCheck::run;
    let _: fn(&Config) -> Result<SlurmPrograms, Error> = SlurmPrograms::find;
    let _: fn(&SlurmPrograms) -> String = SlurmPrograms::to_json;

    let _: Validator = Validator::new().config_file("a").arguments(["auto=false"]).node("n1");
    let _: fn(&Validator) -> Result<Validation, Error> = Validator::run;
    let _: fn(&Validation) -> String = Validation::to_json;
    let _: fn() -> Result<Fleet, Error> = Fleet::read;
    let _: fn(&Fleet) -> String = Fleet::to_json;
    let _: fn(&str) -> Result<ReleaseReport, Error> = release;
    let _: fn(&ReleaseReport) -> String = ReleaseReport::to_json;
}

fn data() {
    fields!(Report { warnings: Vec<String> });
    fields!(CheckReport { warnings: Vec<String> });
    fields!(HoldStatus { warnings: Vec<String> });
    fields!(SlurmPrograms { slurmd: Option<PathBuf>, scontrol: Option<PathBuf> });
    fields!(SlurmPrograms { warnings: Vec<String> });
    fields!(Validation { is_valid: bool, errors: Vec<String>, warnings: Vec<String> });
    fields!(Validation { files: Vec<String>, slurm_conf: Option<String>, node: Option<String> });
    fields!(Validation { checks: Vec<NodeCheck>, guesses: Vec<String>, gate: Vec<ConfigEntry> });
    fields!(NodeCheck { name: String, kind: String, source: CheckSource, required: bool });
    fields!(NodeCheck { keys: BTreeMap<String, String>, file: Option<String>, line: Option<usize> });
    fields!(ConfigEntry { key: String, value: String, is_default: bool });
    fields!(ConfigEntry { file: Option<String>, line: Option<usize> });
    fields!(Fleet { total: usize, held: usize, drained: usize, warned: usize, ready: usize });
    fields!(Fleet { groups: Vec<FleetGroup> });
    fields!(FleetGroup { check: String, nodes: String, count: usize, example: String });
    fields!(FleetGroup { held: usize, drained: usize, warned: usize });
    fields!(FleetGroup { longest_wait: Option<Duration> });
    fields!(ReleaseReport { released: String, count: usize, untouched: String });
}

fn traits() {
    has!(CustomCheck, Finding, HealthCheck, Validator: Clone + Debug + Send + Sync);
    has!(HealthCheck, Validator: Default);
    has!(RunningGate: AsFd + Debug + Send + Sync);
    has!(SlurmPrograms, Validation, NodeCheck, ConfigEntry, Fleet, FleetGroup, ReleaseReport:
        Clone + Debug + Eq + Send + Sync + Serialize);
}

#[test]
fn a_program_of_this_release_builds_and_runs() {
    let mut calls = std::cell::Cell::new(0);
    let check = CustomCheck::new("own", move |attempt: &Attempt<'_>| {
        let _: (Duration, bool) = (attempt.time_left(), attempt.is_cancelled());
        *calls.get_mut() += 1;
        Finding::ready(calls.get())
    });
    functions(check.clone());
    data();
    traits();
    let mut config = Config::from_toml("auto = false").unwrap();
    config.add_check(check).unwrap();
    let own = Gate::new(&config).unwrap().check().unwrap().checks.remove(0);
    assert_eq!((&*own.kind, &*own.message), ("custom", "1"));
}

#[cfg(feature = "nvml")]
#[test]
fn every_key_of_this_release_is_taken() {
    Gate::new(&Config::from_toml(include_str!("config-1.toml")).unwrap()).unwrap();
}
