//! What each release's users have written down: configs, and the words of the JSON.

use nodegate::{
    CheckSource, Decision, DnsReply, JobBoundary, JobFate, JobOutcome, Outcome, RecoveryOutcome,
    State,
};
use serde::Serialize;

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
    assert_eq!(words(&[JobBoundary::Start, JobBoundary::End]), "start,end");
    let outcomes = [JobOutcome::Passed, JobOutcome::Unchecked, JobOutcome::Fault];
    assert_eq!(words(&outcomes), "passed,unchecked,fault");
    let fates = [JobFate::Requeued, JobFate::Held, JobFate::NotRequeued];
    assert_eq!(words(&fates), "requeued,held,not_requeued");
    let replies = [R::Records, R::OtherRecords, R::NoData, R::NxDomain, R::ServFail, R::Refused];
    assert_eq!(words(&replies), "answer,other_records,nodata,nxdomain,servfail,refused");
    let replies = [R::NotImplemented, R::Referral, R::Truncated, R::OtherCode(9), R::Silent];
    assert_eq!(words(&replies), "notimp,referral,truncated,other_code,timeout");
    assert_eq!(words(&[R::PortClosed, R::Unreachable(String::new())]), "port_closed,unreachable");
}

#[cfg(feature = "nvml")]
#[test]
fn every_key_of_each_release_is_taken() {
    let configs = [
        include_str!("config-1.toml"),
        include_str!("0.2/config-1.toml"),
        include_str!("0.3/config-1.toml"),
    ];
    for text in configs {
        nodegate::Gate::new(&nodegate::Config::from_toml(text).unwrap()).unwrap();
    }
}
