//! The Rust API of the first release. This file never changes, and must always compile.
#![allow(clippy::type_complexity)]

use std::fmt::{Debug, Display};
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use nodegate::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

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

fn functions() {
    let _: fn() = serve_if_worker;
    let _: fn(&str) -> Result<Duration, Error> = parse_duration;
    let _: fn() -> Result<String, Error> = describe_node;
    let _: fn(&Config, &mut Control<'_>) -> Result<Report, Error> = run_health_program;

    let _: fn() -> PathBuf = Config::default_path;
    let _: fn() -> Result<Config, ConfigError> = Config::load_default;
    let _: fn(&'static str) -> Result<Config, ConfigError> = Config::load;
    let _: fn(&str) -> Result<Config, ConfigError> = Config::from_toml;
    let _: fn(&mut Config, &str) -> Result<(), ConfigError> = Config::set;
    let _: fn(&mut Config, Vec<String>) -> Result<(), ConfigError> = Config::set_all;
    let _: fn(&ConfigError) -> Option<usize> = ConfigError::line;

    let _: fn(&Config) -> Result<Gate, Error> = Gate::new;
    let _: [fn(&Gate) -> Result<Report, Error>; 2] = [Gate::check, Gate::wait];
    let _: [fn(&Gate, &mut Control<'_>) -> Result<Report, Error>; 2] =
        [Gate::check_with, Gate::wait_with];
    let _: fn(&Config) -> Result<GresWatcher, Error> = GresWatcher::new;
    let _: fn(&GresWatcher) -> Result<Report, Error> = GresWatcher::report;

    let _: fn() -> SrvResolver = SrvResolver::controller;
    let _: fn(&str) -> Result<SrvResolver, Error> = SrvResolver::new;
    let _: fn(&SrvResolver, &mut Control<'_>) -> Result<SrvLookup, Error> = SrvResolver::lookup;
    let _: fn(&SrvResolver, Duration, &mut Control<'_>) -> Result<SrvLookup, Error> =
        SrvResolver::wait;

    let _: [fn() -> Hold; 3] = [Hold::before_fetch, Hold::before_gres, Hold::in_plugin];
    let _: Hold = Hold::before_start(["-N", "n1"]).config_file("a").arguments(["auto=false"]);
    let _: fn(&Hold, &mut Control<'_>) -> HoldReport = Hold::run;
    let _: fn(&Hold, &mut Control<'_>) -> Result<Vec<NodeFeature>, Error> = Hold::features;
    let _: fn(&Hold) -> Option<String> = Hold::exemption;
    let _: fn() -> Result<Option<HoldStatus>, Error> = HoldStatus::read;
    let _: fn(&HoldStatus) -> Option<&CheckReport> = HoldStatus::slowest;
    let recovery = Recovery::new().config_file("a").arguments(["auto=false"]);
    let _: Recovery = recovery.slurmd_options(["-Z"]).timeout(Duration::ZERO);
    let _: fn(&Recovery, &mut Control<'_>) -> Result<RecoveryReport, Error> = Recovery::run;

    let _: fn(State) -> bool = State::passes;
    let _: fn(&CheckReport) -> bool = CheckReport::holds;
    let _: fn(&Report) -> bool = Report::is_ready;
    let _: fn(&HoldStatus) -> bool = HoldStatus::is_ready;
    let _: fn(&HoldReport) -> bool = HoldReport::starts_slurmd;
    let _: fn(&Report) -> String = Report::to_json;
    let _: fn(&HoldReport) -> String = HoldReport::to_json;
    let _: fn(&HoldStatus) -> String = HoldStatus::to_json;
    let _: fn(&RecoveryReport) -> String = RecoveryReport::to_json;
    let _: [fn(&SrvLookup) -> String; 2] = [SrvLookup::summary, SrvLookup::to_json];
}

fn data() {
    fields!(Report { state: State, outcome: Outcome, summary: String, elapsed: Duration });
    fields!(Report { checks: Vec<CheckReport> });
    fields!(CheckReport { name: String, kind: String, state: State, message: String });
    fields!(CheckReport { ready_after: Option<Duration>, required: bool, feature: Option<String> });
    fields!(CheckReport { source: CheckSource });
    fields!(HoldReport { decision: Decision, summary: String, report: Option<Report> });
    fields!(HoldReport { error: Option<Error> });
    fields!(HoldStatus { state: State, summary: String, elapsed: Duration, is_running: bool });
    fields!(HoldStatus { checks: Vec<CheckReport>, decision: Option<Decision> });
    fields!(RecoveryReport { state: State, outcome: RecoveryOutcome, summary: String });
    fields!(RecoveryReport { checks: Vec<CheckReport> });
    fields!(NodeFeature { name: String, is_ready: bool });
    fields!(SrvLookup { name: String, records: Vec<SrvRecord>, trace: Vec<DnsExchange> });
    fields!(SrvLookup { notes: Vec<String> });
    fields!(SrvRecord { target: String, port: u16, priority: u16, weight: u16 });
    fields!(DnsExchange { name: String, server: IpAddr, tcp: bool, reply: DnsReply });

    // This one may be matched without a wildcard.
    let _ = |(State::Ready | State::Waiting | State::Failed | State::Skipped)| {};
    let _ = [Level::Error, Level::Warning, Level::Info];
    let _ = |error| match error {
        Error::Config(error) => drop::<ConfigError>(error),
        Error::InvalidArgument(text) | Error::Internal(text) => drop::<String>(text),
        Error::System { action, source, .. } => drop::<(&str, std::io::Error)>((action, source)),
        _ => {}
    };
}

fn traits() {
    has!(Config, Gate, Hold, Recovery, SrvResolver, CancelToken: Clone + Debug + Send + Sync);
    has!(Config, Recovery, CancelToken, SrvLookup, Control<'_>: Default + Debug);
    has!(HoldReport, GresWatcher: Debug + Send + Sync);
    has!(GresWatcher: AsFd);
    has!(Error, ConfigError: std::error::Error + Send + Sync);
    has!(Error: From<ConfigError>);
    has!(ConfigError, NodeFeature: Clone + Debug + Eq);
    has!(Report, CheckReport, HoldStatus, SrvLookup, SrvRecord, DnsExchange, DnsReply:
        Clone + Debug + Eq + Send + Sync + Serialize);
    has!(RecoveryReport: Clone + Debug + Send + Sync + Serialize);
    has!(State, Outcome, Decision, RecoveryOutcome, CheckSource: Copy + Debug + Eq + Serialize);
    has!(State, CheckSource, CheckReport, Decision, HoldStatus: DeserializeOwned);
    has!(Level, CheckSource: Copy + Debug + Ord);
    has!(State, CheckSource, Report, HoldStatus, DnsReply: Display);
}

#[test]
fn a_program_of_the_first_release_builds_and_runs() {
    functions();
    data();
    traits();
    let (token, mut reports) = (CancelToken::new(), 0);
    let mut control = Control::new()
        .cancel_with(token.clone())
        .on_log(|_: Level, _: &str| {})
        .on_progress(|_: &Report| reports += 1);
    token.cancel();
    let gate = Gate::new(&Config::from_toml("auto = false\n[clock]").unwrap()).unwrap();
    assert_eq!(gate.wait_with(&mut control).unwrap().outcome, Outcome::Cancelled);
    drop(control);
    assert!(token.is_cancelled() && reports > 0);
}

#[test]
fn each_word_in_json_keeps_its_spelling() {
    fn words<T: Serialize>(values: &[T]) -> String {
        serde_json::to_string(values).unwrap().replace(['"', '[', ']'], "")
    }
    use {Decision as D, DnsReply as R, Outcome as O, RecoveryOutcome as V};
    let states = [State::Ready, State::Waiting, State::Failed, State::Skipped];
    assert_eq!(words(&states), "ready,waiting,failed,skipped");
    let sources = [CheckSource::Slurm, CheckSource::Guess, CheckSource::Config];
    assert_eq!(words(&sources), "slurm,guess,config");
    let outcomes = [O::Ready, O::NotReady, O::TimedOut, O::Failed, O::Cancelled];
    assert_eq!(words(&outcomes), "ready,not_ready,timed_out,failed,cancelled");
    let decisions = [D::Released, D::Exempt, D::Drained, D::Proceeded, D::Refused, D::Cancelled];
    assert_eq!(words(&decisions), "released,exempt,drained,proceeded,refused,cancelled");
    let ends = [V::Resumed, V::NothingToClear, V::TimedOut, V::Cancelled];
    assert_eq!(words(&ends), "resumed,nothing_to_clear,timed_out,cancelled");
    let replies = [R::Records, R::OtherRecords, R::NoData, R::NxDomain, R::ServFail, R::Refused];
    assert_eq!(words(&replies), "answer,other_records,nodata,nxdomain,servfail,refused");
    let replies = [R::NotImplemented, R::Referral, R::Truncated, R::OtherCode(9), R::Silent];
    assert_eq!(words(&replies), "notimp,referral,truncated,other_code,timeout");
    assert_eq!(words(&[R::PortClosed, R::Unreachable(String::new())]), "port_closed,unreachable");
}

#[cfg(feature = "nvml")]
#[test]
fn every_key_of_the_first_release_is_taken() {
    Gate::new(&Config::from_toml(include_str!("config-1.toml")).unwrap()).unwrap();
}
