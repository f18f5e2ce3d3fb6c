//! Custom checks in a real gate. The lab also runs these under Valgrind.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use nodegate::{CancelToken, Config, Control, CustomCheck, Finding, Gate, Outcome, State};

const LONG: Duration = Duration::from_secs(60);

fn gate(check: CustomCheck) -> Gate {
    let mut config = Config::from_toml("auto = false").unwrap();
    config.add_check(check).unwrap();
    config.set("timeout=1m").unwrap();
    Gate::new(&config).unwrap()
}

/// A check whose function does not return until the sender is dropped, and its count of calls.
fn hanging() -> (CustomCheck, Sender<()>, Arc<AtomicUsize>) {
    let ((sender, receiver), calls) = (mpsc::channel(), Arc::new(AtomicUsize::new(0)));
    let counter = calls.clone();
    let check = CustomCheck::new("own", move |_| {
        counter.fetch_add(1, Ordering::SeqCst);
        let _ = receiver.recv();
        Finding::ready("at last")
    });
    (check, sender, calls)
}

#[test]
fn one_that_passes_is_reported_like_any_other() {
    let caller = std::thread::current().id();
    let check = CustomCheck::new("own", move |attempt| {
        assert!(std::thread::current().id() != caller && attempt.time_left() > LONG / 2);
        Finding::ready("two\nlines").with_warning("mind")
    });
    let report = gate(check.feature("licensed").timeout(LONG)).check().unwrap();
    let own = &report.checks[0];
    assert_eq!((&*own.name, &*own.kind, own.state), ("own", "custom", State::Ready));
    assert_eq!(own.feature.as_deref(), Some("licensed"));
    assert!(own.message.starts_with("two") && !own.message.contains('\n'));
    assert_eq!(report.warnings, ["own: mind"]);
}

#[test]
fn one_that_waits_is_called_until_it_passes_and_has_settled() {
    let mut calls = 0;
    let check = CustomCheck::new("own", move |_| {
        calls += 1;
        Finding::new(if calls < 3 { State::Waiting } else { State::Ready }, calls)
    });
    let settle = Duration::from_millis(20);
    let report = gate(check.interval(Duration::ZERO).settle(settle)).wait().unwrap();
    assert!(report.is_ready() && report.checks[0].message.parse::<u32>().unwrap() > 3);
}

#[test]
fn one_that_fails_ends_the_wait_unless_it_is_optional() {
    let check = CustomCheck::new("own", |_| Finding::failed("expired"));
    let report = gate(check.clone()).wait().unwrap();
    assert_eq!((report.outcome, &*report.summary), (Outcome::Failed, "own: expired"));
    assert!(gate(check.required(false)).wait().unwrap().is_ready());
}

#[test]
fn one_that_panics_has_failed() {
    let gate = gate(CustomCheck::new("own", |_| panic!("as asked")));
    for _ in 0..2 {
        let report = gate.wait().unwrap();
        assert_eq!(
            (report.outcome, &*report.summary),
            (Outcome::Failed, "own: panicked: as asked")
        );
    }
}

#[test]
fn one_that_hangs_is_waiting_and_is_not_called_again_until_it_returns() {
    let (check, sender, calls) = hanging();
    let hurried = gate(check.clone().timeout(Duration::from_millis(50)));
    for _ in 0..3 {
        let report = hurried.check().unwrap();
        assert!(report.summary.starts_with("own: did not answer"), "{}", report.summary);
        assert_eq!(report.outcome, Outcome::NotReady);
    }
    assert_eq!(calls.load(Ordering::SeqCst), 1);
    drop(sender);
    assert!(gate(check).wait().unwrap().is_ready());
}

#[test]
fn a_pass_after_the_timeout_does_not_count() {
    let check = CustomCheck::new("own", |attempt| {
        std::thread::sleep(attempt.time_left());
        Finding::ready("late")
    });
    let report = gate(check.timeout(Duration::from_millis(10))).check().unwrap();
    assert_eq!(report.outcome, Outcome::NotReady);
}

#[test]
fn one_that_is_running_learns_of_a_cancellation() {
    let (token, (sender, receiver)) = (CancelToken::new(), mpsc::channel());
    let mut control = Control::new().cancel_with(token.clone());
    let check = CustomCheck::new("own", move |attempt| {
        token.cancel();
        while !attempt.is_cancelled() {
            std::thread::sleep(Duration::from_millis(1));
        }
        sender.send(attempt.time_left()).unwrap();
        Finding::waiting("stopped")
    });
    let report = gate(check.timeout(LONG)).wait_with(&mut control).unwrap();
    assert_eq!(report.outcome, Outcome::Cancelled);
    assert!(!receiver.recv().unwrap().is_zero());
}

#[test]
fn a_running_gate_signals_its_progress_and_its_end() {
    let (check, sender, _) = hanging();
    let running = gate(check.timeout(LONG)).start().unwrap();
    let has_news = |ms| poll(&mut [PollFd::new(running.as_fd(), PollFlags::POLLIN)], ms) == Ok(1);
    assert_eq!(running.report().unwrap().outcome, Outcome::NotReady);
    drop(sender);
    while running.report().unwrap().outcome == Outcome::NotReady {
        assert!(has_news(60_000_u16));
    }
    assert!(running.report().unwrap().is_ready());
    assert!(!has_news(0));
}

#[test]
fn names_and_keys_are_judged_as_in_a_file() {
    let named = |name| CustomCheck::new(name, |_| Finding::skipped(""));
    let mut config = Config::from_toml("[rdma]\nname = 'rails'").unwrap();
    for (check, words) in [
        (named("rails"), "another check has this name"),
        (named("a,b"), "no comma"),
        (named(""), "the value is empty"),
        (named("a").timeout(Duration::ZERO), "more than zero"),
        (named("a").settle(Duration::MAX), "expected"),
    ] {
        let error = config.add_check(check).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    config.add_check(named("a")).unwrap();
    assert!(named("a").set("intreval=1").unwrap_err().to_string().ends_with("\"interval\"?"));
    assert!(config.set("custom.timeout=1").is_err() && Config::from_toml("[custom]").is_err());

    assert!(named("a").set("name=b").is_err());
    config.set("only=a").unwrap();
    assert!(Gate::new(&config).unwrap_err().to_string().contains("always runs"));
    config.set("only=clock").unwrap();
    config.set("auto=false").unwrap();
    assert_eq!(Gate::new(&config).unwrap().check().unwrap().checks[0].name, "a");

    let mut elsewhere = CustomCheck::new("own", |_| Finding::failed("not here"));
    elsewhere.set("nodes=absent-node").unwrap();
    assert_eq!(gate(elsewhere).check().unwrap().checks[0].state, State::Skipped);
}
