//! Trials, warnings and what is expected, on the ledger alone.

use std::time::Duration;

use super::*;
use crate::config::GateOptions;
use crate::look::{Baseline, Basis, CheckId, Event, Look, Need, Occasion};
use crate::report::{CheckReport, CheckSource, Cure, History, Report, State};

/// A check as its looks show it.
#[derive(Clone)]
struct Check {
    look: Look,
    report: CheckReport,
}

fn passing(kind: &str) -> Check {
    let look = Look {
        id: CheckId::new(kind, "a"),
        basis: Basis::Seen,
        need: Need::Stated,
        working_parts: 0,
        definition: Some(1),
        only_reports: false,
        is_settling: false,
        is_boot_only: false,
        signs: Default::default(),
        at: None,
        began: None,
        is_running: false,
        job: Default::default(),
    };
    let report = CheckReport {
        name: kind.to_owned(),
        kind: kind.to_owned(),
        state: State::Ready,
        message: "down".to_owned(),
        cure: None,
        ready_after: None,
        required: true,
        feature: None,
        source: CheckSource::Config,
        warnings: Vec::new(),
        history: History::default(),
    };
    Check { look, report }
}

fn failing(kind: &str) -> Check {
    passing(kind).with(|check| check.report.state = State::Waiting)
}

fn guessed(kind: &str) -> Check {
    failing(kind).with(|check| (check.look.need, check.report.required) = (Need::Guessed, false))
}

impl Check {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}

/// A node in service, with every key at its default.
#[derive(Default)]
struct Node {
    ledger: Ledger,
    now: Duration,
    worked: Baseline,
    has_lost_table: bool,
    sight: Sight,
}

impl Node {
    fn healthy() -> Self {
        let mut node = Self::default();
        assert_eq!(node.run(1, &[passing("rdma")]), Intent::Serve);
        node
    }

    /// Looks once a second.
    fn run(&mut self, seconds: u64, checks: &[Check]) -> Intent {
        let policy = Policy::of(&GateOptions::default());
        let by = Observer {
            occasion: Occasion::Service,
            config: String::new(),
            rank: Rank::Owner,
            has_lost_table: self.has_lost_table,
            has_lost_file: false,
        };
        let intents = (0..seconds).map(|_| {
            self.now += Duration::from_secs(1);
            let look = |check: &Check| Look { at: Some(self.now), ..check.look.clone() };
            let reports = checks.iter().map(|check| check.report.clone()).collect();
            let looks = checks.iter().map(look).collect();
            let report = Report { looks, ..Report::of(reports, Vec::new(), self.now) };
            let sight = self.ledger.observe(&report, &by, &policy, self.now);
            self.ledger.learn(self.worked.clone());
            self.ledger.learn_guesses(&report);
            self.ledger.advance(&policy, &sight, self.now);
            self.ledger.update_warning(Vec::new(), &policy, self.now);
            self.sight = sight;
            decide(&self.ledger, &policy, &self.sight)
        });
        intents.last().unwrap()
    }

    fn is_drained_after(&mut self, seconds: u64, checks: &[Check]) -> bool {
        matches!(self.run(seconds, checks), Intent::Drain(_))
    }

    fn warning(&self) -> String {
        self.ledger.warning.text().unwrap_or_default()
    }
}

#[test]
fn a_check_that_an_edit_adds_or_changes_only_warns_until_its_trial_is_over() {
    let changed = failing("rdma").with(|check| check.look.definition = Some(2));
    for checks in [&[passing("rdma"), failing("command")][..], &[changed]] {
        let mut node = Node::healthy();
        assert_eq!(node.run(600, checks), Intent::Serve);
        assert!(node.warning().ends_with(": on trial: down"));
        assert!(node.is_drained_after(1, checks));
        node.run(30, checks);
        assert_eq!(node.warning(), "");
    }
}

#[test]
fn a_trial_ends_with_a_pass_and_an_edit_that_is_taken_back_leaves_nothing() {
    let mut node = Node::healthy();
    node.run(60, &[passing("rdma"), failing("command")]);
    assert_eq!((node.run(1, &[passing("rdma")]), node.warning()), (Intent::Serve, String::new()));
    assert!(!node.is_drained_after(599, &[passing("rdma"), failing("command")]));
    node.run(1, &[passing("rdma"), passing("command")]);
    assert!(node.is_drained_after(11, &[passing("rdma"), failing("command")]));
}

#[test]
fn a_trial_hides_no_other_fault_and_none_that_was_there_before() {
    assert!(Node::healthy().is_drained_after(11, &[failing("rdma"), failing("command")]));
    let renumbered = |check: &mut Check| check.look.id = CheckId::new("rdma", "a#2");
    for edit in [|check: &mut Check| check.look.definition = Some(2), renumbered] {
        let mut node = Node::healthy();
        node.run(11, &[failing("rdma")]);
        assert!(node.is_drained_after(100, &[failing("rdma").with(edit)]));
    }
}

#[test]
fn only_an_edit_begins_a_trial() {
    assert!(Node::default().is_drained_after(11, &[failing("command")]));
    let from_argument = failing("command").with(|check| check.look.definition = None);
    assert!(Node::healthy().is_drained_after(11, &[passing("rdma"), from_argument]));
}

#[test]
fn a_check_that_only_reports_and_a_guess_warn_and_an_optional_check_does_not() {
    let checks = [
        failing("command").with(|check| check.look.only_reports = true),
        guessed("mount"),
        failing("file").with(|check| check.report.required = false),
    ];
    let mut node = Node::default();
    node.run(10, &checks);
    assert_eq!(node.warning(), "");
    assert_eq!(node.run(3600, &checks), Intent::Serve);
    assert_eq!(node.warning(), "command, mount: down; mount: down");
    assert!(node.ledger.baseline.keys().eq([&CheckId::new("mount", "a").of_guess()]));
}

#[test]
fn a_check_that_cannot_be_run_is_warned_of() {
    let blind = passing("rdma").with(|check| {
        (check.look.basis, check.report.warnings) = (Basis::Unknown, vec!["no memory".to_owned()]);
    });
    let mut node = Node::healthy();
    assert_eq!((node.run(11, &[blind]), &*node.warning()), (Intent::Undecided, "rdma: no memory"));
}

#[test]
fn a_guess_that_comes_to_be_required_has_its_whole_grace() {
    let mut node = Node::default();
    node.run(100, &[guessed("rdma")]);
    assert!(!node.is_drained_after(10, &[failing("rdma")]));
    assert!(node.is_drained_after(1, &[failing("rdma")]));
}

#[test]
fn a_release_of_one_check_leaves_the_node_out_for_another() {
    let (both, mut node) = ([failing("a"), failing("b")], Node::default());
    node.run(11, &both);
    assert!(!node.ledger.release(Some("c"), node.now, node.now));
    assert!(node.ledger.release(Some("a"), node.now, node.now));
    let Intent::Drain(cause) = node.run(60, &both) else { panic!("it is not drained") };
    assert_eq!(cause.text, "b: down");
    assert!(node.ledger.release(Some("b"), node.now, node.now));
    assert_eq!(node.run(1, &both), Intent::Serve);
}

#[test]
fn a_release_is_for_no_further_part() {
    let with = |parts| [failing("rdma").with(|check| check.look.working_parts = parts)];
    let mut node = Node::default();
    assert!(node.is_drained_after(11, &with(7)));
    node.ledger.release(None, node.now, node.now);
    assert!(!node.is_drained_after(30, &with(7)));
    assert!(!node.is_drained_after(5, &with(6)), "a blip has its grace");
    assert!(!node.is_drained_after(30, &with(7)));
    assert!(node.is_drained_after(11, &with(6)));
    assert_eq!(node.run(121, &with(7)), Intent::Serve);
    assert!(node.is_drained_after(11, &with(6)));
    node.ledger.release(None, node.now, node.now);
    assert!(!node.is_drained_after(30, &with(6)));
}

#[test]
fn a_release_accepts_the_loss_of_what_was_only_expected() {
    let id = CheckId::new("rdma", "a");
    let lost = [failing("rdma").with(|check| check.look.need = Need::Expected(id.clone(), 8))];
    let mut node =
        Node { worked: [(id.clone(), vec![String::new(); 8])].into(), ..Node::default() };
    let Intent::Drain(cause) = node.run(11, &lost) else { panic!("it is not drained") };
    assert_eq!(expected_in(&cause.text), [(id.clone(), 8)]);

    node.ledger.release(None, node.now, node.now);
    // A look that began before the release still counts eight.
    assert_eq!(node.run(1, &lost), Intent::Serve);
    assert_eq!(
        (node.ledger.baseline.get(&id), &*node.warning()),
        (None, "rdma: let through: down")
    );
    node.worked.insert(id.clone(), vec![String::new(); 7]);
    node.run(1, &[passing("rdma")]);
    assert_eq!(node.ledger.baseline[&id].len(), 7);
}

#[test]
fn a_checks_own_words_make_nothing_expected() {
    let check = failing("command").with(|check| check.report.message += " [expects rdma:a=9]");
    assert_eq!(expected_in(&Cause::of([&check.report]).text), []);
}

#[test]
fn a_servers_second_outage_is_no_relapse_of_the_node() {
    let returns_after = |kinds: [&str; 3]| {
        let mut node = Node::default();
        kinds.map(|kind| {
            let all = |bad| {
                ["mount", "rdma"]
                    .map(|kind| if kind == bad { failing(kind) } else { passing(kind) })
            };
            assert!(node.is_drained_after(11, &all(kind)));
            (1..).find(|_| node.run(1, &all("")) == Intent::Serve).unwrap()
        })
    };
    assert_eq!(returns_after(["mount"; 3]), [61; 3]);
    assert_eq!(returns_after(["rdma", "mount", "rdma"]), [61, 61, 121]);
    assert_eq!(returns_after(["mount", "rdma", "rdma"]), [61, 61, 121]);
}

#[test]
fn a_table_that_a_typo_has_cost_ends_no_fault() {
    let mut node = Node::default();
    node.run(11, &[passing("rdma"), failing("command")]);
    node.has_lost_table = true;
    assert!(node.is_drained_after(100, &[passing("rdma")]));
    node.has_lost_table = false;
    assert_eq!(node.run(100, &[passing("rdma")]), Intent::Serve);
}

#[test]
fn the_third_short_failure_in_ten_minutes_is_a_fault() {
    let blip = |node: &mut Node, pause| {
        node.run(pause, &[passing("rdma")]);
        node.is_drained_after(2, &[failing("rdma")])
    };
    let mut node = Node::healthy();
    assert_eq!([1, 300, 300, 200].map(|pause| blip(&mut node, pause)), [false, false, false, true]);
    assert_eq!(node.ledger.cause().text, "rdma: down; it has failed 3 or more times in 10 minutes");
    assert_eq!(node.run(60, &[passing("rdma")]), Intent::Settle);
    assert!(node.ledger.release(None, node.now, node.now));
    assert_eq!([1; 3].map(|pause| blip(&mut node, pause)), [false, false, true]);
}

#[test]
fn failures_between_two_looks_are_a_fault_too() {
    let counted = |count| {
        passing("rdma")
            .with(|check| check.look.signs.carrier_changes = [("ib0".into(), count)].into())
    };
    let mut node = Node::healthy();
    assert_eq!(
        [9, 11, 13, 15].map(|count| node.is_drained_after(5, &[counted(count)])),
        [false, false, false, true]
    );
    assert!(node.ledger.cause().text.starts_with("rdma: ib0 has lost its link 3 or more times"));
    assert_eq!(node.run(10, &[counted(15)]), Intent::Settle);
    assert_eq!(node.run(60, &[counted(15)]), Intent::Serve);
}

/// The event was found at the second that is its position.
fn with_event(position: u64) -> Check {
    let event = Event { key: "xid".to_owned(), position, found_at: Duration::from_secs(position) };
    failing("rdma").with(|check| check.look.signs.events = vec![event])
}

#[test]
fn an_event_has_no_grace_and_a_person_accepts_none_that_came_later() {
    let accepts: [fn(&mut Ledger, Duration) -> bool; 2] =
        [|ledger, at| ledger.release(None, at, at), |ledger, at| ledger.accept_events(at, at)];
    for accept in accepts {
        let mut node = Node::healthy();
        assert!(node.is_drained_after(1, &[with_event(2)]));
        assert!(node.is_drained_after(5, &[with_event(5)]));
        assert!(!accept(&mut node.ledger, Duration::from_secs(4)));
        assert!(accept(&mut node.ledger, Duration::from_secs(5)));
        let is_accepted =
            |at| with_event(at).look.signs.events[0].is_accepted(&node.ledger.baseline);
        assert_eq!([5, 6].map(is_accepted), [true, false]);
        assert_eq!(node.run(1, &[with_event(5)]), Intent::Serve, "a look that was under way");
        assert_eq!(node.warning(), "");
        assert!(node.is_drained_after(1, &[with_event(9)]));
    }
}

#[test]
fn a_reboot_is_for_a_fault_that_it_cures_and_must_hide_no_other() {
    let needs_reboot = |cures: &[Option<Cure>]| {
        let check = |(cure, kind)| failing(kind).with(|check| check.report.cure = cure);
        let checks = Vec::from_iter(cures.iter().copied().zip(["gpu", "kernel"]).map(check));
        let mut node = Node::default();
        assert!(node.is_drained_after(11, &checks));
        assert!(!node.ledger.needs_reboot(&Sight::default()), "a fault that is only stored");
        node.ledger.needs_reboot(&node.sight)
    };
    let (reboot, repair) = (Some(Cure::Reboot), Some(Cure::Repair));
    assert_eq!(
        [&[reboot][..], &[reboot, None], &[None], &[reboot, repair]].map(needs_reboot),
        [true, true, false, false]
    );
}

#[test]
fn only_the_nodes_own_hardware_counts_towards_max_faults() {
    let leftovers = failing("gres").with(|check| check.look.signs.is_jobs_doing = true);
    let counts =
        [failing("rdma"), failing("kernel"), failing("mount"), failing("command"), leftovers].map(
            |check| {
                let mut node = Node::default();
                assert!(node.is_drained_after(11, &[check]));
                node.ledger.has_hardware_fault()
            },
        );
    assert_eq!(counts, [true, true, false, false, false]);
}
