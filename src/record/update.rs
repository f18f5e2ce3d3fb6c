//! The difference between a record and what it should say.

use std::fmt;
use std::time::Duration;

use super::history::{HoldHistory, MarkedNode, StartCause};
use super::reason::{self, AND_NOT_RESPONDING, NOT_RESPONDING, REBOOT_TIMED_OUT};
use super::request::{Drain, Health, KeepOut, OnJob, Request, Started, Target};
use super::snapshot::{NodeSnapshot, ReleaseRequest};
use super::{cure, disabled, marks, power, takeover};
use crate::health::{self, NodeFeature, SlurmdFault, Stage};
use crate::look::CheckId;
use crate::slurm::{Daemon, Features, Flag, NewState, Sizes, Update};

const READY_BUT_LEFT_OUT: &str = "ready, and left for an operator to resume";
/// The start of a hold, by the controller's clock, comes out a little different at each read.
const SINCE_SLACK: Duration = Duration::from_secs(30);
/// slurmd notes its start twice: once for its status, and later for its registration.
const START_SLACK: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub(crate) struct Change {
    pub(crate) update: Update,
    /// How the node stands once the update is made.
    pub(crate) effect: Effect,
    pub(super) history: HoldHistory,
    /// Whether slurmd must start, since it may have a job to look after.
    pub(crate) has_job: bool,
    /// Whether the record had our drain.
    pub(crate) had_our_drain: bool,
    /// A request that has not been read before. If there is one, or either of the next two, nothing is
    /// changed until the caller has taken that in.
    pub(crate) release: Option<ReleaseRequest>,
    /// What our words from an earlier boot say that the node had.
    pub(crate) expected: Vec<(CheckId, usize)>,
    /// Whether an operator has resumed the node since [`Request::out_at`].
    pub(crate) was_resumed: bool,
    /// Whether Slurm is to be asked for a reboot. The update is empty then.
    pub(crate) reboots: bool,
    /// How soon the record must be read again, if the usual interval may not do.
    pub(super) read_within: Option<Duration>,
}

impl Change {
    pub(crate) fn is_empty(&self) -> bool {
        self.update == Update::default()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    /// Nothing that the machine must act on.
    None,
    /// Our drain keeps jobs away.
    Drained,
    /// Somebody else's reason keeps jobs away.
    OutOfService,
    CannotDrain(Obstacle),
    Resumed,
    InService,
    /// The reason is not ours to clear.
    LeftOut,
    /// The reason is ours, but names a crash that the site does not forgive, or waits for a person.
    NeedsPerson,
    /// The reason is ours to clear, but not yet.
    Waits(Wait),
    NotRegistered,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    Readiness,
    Reboot,
    ValidRegistration,
}

/// Why a drain would do harm, or would not last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Obstacle {
    NoRecord,
    PowerCycle,
    Reboot,
    OperatorsReason,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoRecord => "the controller has no record of it",
            Self::PowerCycle => "Slurm never powers up a drained node again",
            Self::Reboot => "a reboot is under way, and its end would erase a drain",
            Self::OperatorsReason => "its reason is an operator's, and would not keep jobs away",
        })
    }
}

pub(super) fn for_request(request: &Request, node: &NodeSnapshot) -> Change {
    let (has_leftover, is_down_for_crash) = (node.has_our_leftover(), node.is_down_for_crash());
    let (reason_as_read, mut node) = (&node.record.reason.text, node.clone().normalised());
    let (mut history, cause) = (request.history.clone(), request.cause.as_str());
    let expected = if history.readings.is_complete { Vec::new() } else { expected_by(&node) };
    let is_this_node = request.target != Target::WrongNode;
    if is_this_node {
        history.note_name(&node.record.name);
        history.readings.note_reason(&node.record.reason.text);
        history.note_next_state(&node);
        history.readings.has_crashed |= is_down_for_crash;
    }
    if let Some(first) = request.first_read {
        history.note_record(&node, first.hold_began);
    }
    let conceded = is_this_node.then(|| takeover::concede(&mut node, &mut history)).flatten();
    let node = &node;
    if is_this_node {
        cure::note(&mut history, &request.target, node, reason_as_read);
    }
    let had_our_drain = has_our_drain(node, &history);
    let release = new_release(&request.target, node, &history);
    let on_job = request.first_read.filter(|first| first.finds_job(node)).map(|first| first.on_job);
    let may_return = matches!(request.target, Target::Released { .. } | Target::Started(_));
    let was_resumed = request.out_at.is_some_and(|at| node.was_resumed_since(at));
    let is_put_off = release.is_some() || was_resumed || (may_return && !expected.is_empty());
    let (update, effect) = match &request.target {
        _ if is_put_off => (Update::default(), Effect::None),
        Target::Held(drain) => {
            let name = node.record.name.clone();
            history.marked_node = Some(MarkedNode { name, cause: cause.to_owned() });
            held(*drain, on_job, request, node, &history)
        }
        Target::Released { resume_reasons } => released(resume_reasons, node, &history),
        Target::Withdrawn => (site_comment(node), Effect::None),
        Target::Disabled => disabled::update(node, &history),
        Target::Started(started) => {
            let (mut update, effect) = after_start(started, request, node, &history);
            let comment = update.comment.as_ref().unwrap_or(&node.record.comment);
            let has_our_words = marks::in_comment(comment).is_some()
                || effect == Effect::Drained
                || (had_our_drain && effect != Effect::Resumed);
            match (&started.slurmd_fault, &started.warning) {
                _ if has_our_words => {}
                (Some(fault), _) if update.state.is_none() => update = for_slurmd(fault, node),
                (_, Some(warning)) => {
                    update.comment = with_comment(marks::warning(warning, comment), node).comment;
                }
                (_, None) => {}
            }
            (Update { features: with_features(&started.features, node), ..update }, effect)
        }
        Target::Stopped => (Update { state: after_stop(node), ..Update::default() }, Effect::None),
        Target::WrongNode => (wrong_node(cause, node), Effect::None),
    };
    let mut update = keeping_reason(update, node);
    if let Some(Update { state, reason, .. }) = conceded.filter(|_| update.state.is_none()) {
        (update.state, update.reason) = (state, reason);
    }
    let read_within =
        (!is_put_off).then(|| power::amend(&mut update, &request.target, node, &history)).flatten();
    let until_reboot = cure::time_left(&history, &request.target, node).filter(|_| !is_put_off);
    let reboots = until_reboot == Some(Duration::ZERO) && update == Update::default();
    let read_within = read_within.into_iter().chain(until_reboot.filter(|_| !reboots)).min();
    if has_leftover && effect == Effect::InService {
        update.reason = Some(reason::RETURNED.to_owned());
    }
    if is_this_node {
        note_reading(&mut history, &request.target, node, &update, effect);
    }
    history.readings.release_at =
        release.as_ref().map(|new| new.at).or(history.readings.release_at);
    let has_job = on_job.is_some();
    Change {
        update,
        effect,
        history,
        has_job,
        had_our_drain,
        release,
        expected,
        was_resumed,
        reboots,
        read_within,
    }
}

fn expected_by(node: &NodeSnapshot) -> Vec<(CheckId, usize)> {
    let record = &node.record;
    let reason = Some(reason::as_first_written(&record.reason.text))
        .filter(|words| record.is_out_of_service() && words.starts_with(marks::PREFIX))
        .map(|words| words.trim_end_matches(reason::UNSAVED).to_owned());
    let comment = marks::in_comment(&record.comment).map(|(cause, _)| cause);
    reason.iter().chain(&comment).flat_map(|cause| health::expected_in(cause)).collect()
}

fn note_reading(
    history: &mut HoldHistory,
    target: &Target,
    node: &NodeSnapshot,
    update: &Update,
    effect: Effect,
) {
    let record = &node.record;
    let has_fail = record.is(Flag::Fail) && reason::is_written_by_us(node, history);
    history.readings.has_our_fail = has_fail || update.state == Some(NewState::Fail);
    // Until the node is out of service for another reason, or has served, Slurm's may yet come.
    let is_past_refusal = record.is_out_of_service() || effect == Effect::InService;
    let is_for_prolog = record.is(Flag::Drain) && reason::may_be_for_prolog(&record.reason.text);
    history.readings.has_failed_prolog &= is_for_prolog || !is_past_refusal;
    if let Target::Started(Started { daemon: Some(daemon), .. }) = target {
        let is_up = has_registered(*daemon, node) && !record.is(Flag::Down);
        history.readings.was_up |= is_up || effect == Effect::InService;
    }
}

/// A held node whose DOWN is another's must not register, if that would return it.
fn new_release(
    target: &Target,
    node: &NodeSnapshot,
    history: &HoldHistory,
) -> Option<ReleaseRequest> {
    let request =
        node.release_request().filter(|new| history.readings.release_at != Some(new.at))?;
    let would_lift_down = node.record.is(Flag::Down)
        && effect_of_drain(node, history) == Effect::CannotDrain(Obstacle::OperatorsReason);
    match target {
        Target::Held(_) if !would_lift_down => Some(request),
        Target::Started(_) => Some(request),
        _ => None,
    }
}

fn has_our_drain(node: &NodeSnapshot, history: &HoldHistory) -> bool {
    node.record.is(Flag::Drain)
        && effect_of_drain(node, history) == Effect::Drained
        && reason::is_written_by_us(node, history)
}

/// What a drain would come to: `Drained`, `OutOfService` or `CannotDrain`.
pub(super) fn effect_of_drain(node: &NodeSnapshot, history: &HoldHistory) -> Effect {
    let record = &node.record;
    let text = record.reason.text.as_str();
    // Slurm's own reason gives way only if the node would get jobs in spite of it, or if ours keeps
    // it for a person too.
    let would_return = node.rules.is_none_or(|rules| rules.returns_silent_node);
    let is_after_crash =
        history.start_cause == Some(StartCause::UnplannedReboot) && history.ended.is_none();
    let is_slurms = !record.is(Flag::Drain)
        && match record.is(Flag::Down) {
            true => text.is_empty() || (text == NOT_RESPONDING && (would_return || is_after_crash)),
            false => text.is_empty() || text == NOT_RESPONDING || reason::is_default(text),
        };
    // With ReturnToService=2 a registration lifts DOWN, and with it the drain of a late reboot.
    let may_return = record.is(Flag::Down)
        && node.rules.is_none_or(|rules| rules.returns_any_node)
        && (!record.is(Flag::Drain) || text.contains(REBOOT_TIMED_OUT));
    if record.is(Flag::PowerCycle) || record.is(Flag::PowerDownRequested) {
        Effect::CannotDrain(Obstacle::PowerCycle)
    } else if is_rebooting_drained(node, history) {
        Effect::OutOfService
    } else if record.is(Flag::RebootIssued) && record.is(Flag::Down) {
        Effect::CannotDrain(Obstacle::Reboot)
    } else if is_slurms || reason::is_ours(node, history) {
        Effect::Drained
    } else if record.is_out_of_service() && !may_return {
        Effect::OutOfService
    } else {
        Effect::CannotDrain(Obstacle::OperatorsReason)
    }
}

/// Whether an operator, or nodegate for a cure, drained the node and then rebooted it. That drain
/// outlasts a registration, but on 22.05 not the reboot's timing out.
pub(crate) fn is_rebooting_drained(node: &NodeSnapshot, history: &HoldHistory) -> bool {
    let record = &node.record;
    record.is(Flag::RebootIssued)
        && record.is(Flag::Drain)
        && record.next_state.is_none()
        && !reason::is_default(reason::stem(&record.reason.text))
        && (!reason::is_ours(node, history)
            || !reason::cure_words(&record.reason.text).reboots.is_empty())
}

/// `on_job` is given if slurmd may have a job.
fn held(
    drain: Drain,
    on_job: Option<OnJob>,
    request: &Request,
    node: &NodeSnapshot,
    history: &HoldHistory,
) -> (Update, Effect) {
    let cause = request.cause.as_str();
    let began = node.booted_at.saturating_add(history.began);
    let shown = marks::in_comment(&node.record.comment).and_then(|(_, since)| since);
    let since = shown.filter(|at| at.abs_diff(began) <= SINCE_SLACK).unwrap_or(began);
    let comment = with_comment(marks::comment(cause, Some(since), &node.record.comment), node);
    let marks = Update { state: no_response(node), ..comment };
    let has_crashed = history.start_cause == Some(StartCause::UnplannedReboot);
    let drained = |comment| {
        with_drain(
            reason_for(cause, has_crashed, request, node, history),
            on_job.is_some(),
            node,
            comment,
        )
    };
    match (on_job, drain, effect_of_drain(node, history)) {
        (Some(OnJob::Start), ..) => (site_comment(node), Effect::None),
        (None, Drain::No, _) => (marks, Effect::None),
        (None, Drain::AndHold, Effect::Drained) => (drained(marks), Effect::Drained),
        (_, _, Effect::Drained) => (drained(site_comment(node)), Effect::Drained),
        (_, _, effect) => (marks, effect),
    }
}

pub(super) fn released(
    listed: &[String],
    node: &NodeSnapshot,
    history: &HoldHistory,
) -> (Update, Effect) {
    let record = &node.record;
    let lifts = reason::is_ours(node, history)
        && reason::may_clear(node, history, listed)
        && !record.awaits_reboot()
        && !record.is(Flag::InvalidRegistration)
        && !record.is(Flag::PowerCycle)
        && !record.is(Flag::PowerDownRequested)
        // `slurmd -b` would be taken for a crash once the node is back in service.
        && !node.has_reboot_flag;
    if lifts { resumed(node) } else { (site_comment(node), Effect::None) }
}

fn after_start(
    started: &Started,
    request: &Request,
    node: &NodeSnapshot,
    history: &HoldHistory,
) -> (Update, Effect) {
    let (record, drain) = (&node.record, effect_of_drain(node, history));
    let cause = request.cause.as_str();
    let has_our_drain = has_our_drain(node, history);
    let has_jobs = record.is(Flag::Busy) || record.is(Flag::Completing);
    let drained = |cause: &str| {
        with_drain(
            reason_for(cause, false, request, node, history),
            has_jobs,
            node,
            site_comment(node),
        )
    };
    let standing = standing(started, node, history);
    match (started.health, standing) {
        (Health::Unready(KeepOut::Yes), _) => {
            let is_ours = drain == Effect::Drained;
            (if is_ours { drained(cause) } else { our_comment(cause, node) }, drain)
        }
        (Health::Unready(KeepOut::AsItIs), _) => {
            let effect = match record.is_out_of_service() {
                true if has_our_drain => Effect::Drained,
                true => Effect::OutOfService,
                false => Effect::InService,
            };
            (Update::default(), effect)
        }
        (Health::Unready(_), _) if has_our_drain => {
            (drained(cause), Effect::Waits(Wait::Readiness))
        }
        (Health::Unready(KeepOut::OnlyComment), _) => (our_comment(cause, node), Effect::None),
        (Health::Ready { .. }, Effect::Waits(Wait::Readiness)) => {
            match (record.is(Flag::InvalidRegistration), started.health, started.daemon) {
                (false, ..) => resumed(node),
                (true, Health::Ready { was_reloaded: true }, Some(daemon)) if has_our_drain => {
                    let cause = refusal(record.sizes, daemon.sizes);
                    (drained(&cause), Effect::Waits(Wait::ValidRegistration))
                }
                (true, ..) => (site_comment(node), Effect::Waits(Wait::ValidRegistration)),
            }
        }
        (Health::Ready { .. }, Effect::NeedsPerson) if has_our_drain => {
            (drained(READY_BUT_LEFT_OUT), standing)
        }
        _ => (site_comment(node), standing),
    }
}

/// How the record stands to nodegate, whatever the node's health.
fn standing(started: &Started, node: &NodeSnapshot, history: &HoldHistory) -> Effect {
    let (record, listed) = (&node.record, &started.resume_reasons);
    let has_registered = started.daemon.is_some_and(|daemon| has_registered(daemon, node));
    if !record.is_out_of_service() {
        // Only a listed reason can arise from a registration that is still to come.
        let is_settled = started.daemon.is_some()
            && !record.is(Flag::NotResponding)
            && (has_registered || listed.is_empty());
        let comment = site_comment(node);
        match is_settled {
            false => Effect::NotRegistered,
            true if keeping_reason(comment.clone(), node).comment != comment.comment => {
                Effect::Waits(Wait::Reboot)
            }
            true => Effect::InService,
        }
    } else if !has_registered
        || (record.is(Flag::NotResponding) && reason::is_listed(&record.reason.text, listed))
    {
        Effect::NotRegistered
    } else if !reason::may_clear(node, history, listed) {
        if reason::is_written_by_us(node, history) { Effect::NeedsPerson } else { Effect::LeftOut }
    } else if record.is(Flag::RebootIssued)
        || record.is(Flag::PowerCycle)
        // The drain may be the operator's by now, to empty the node. Slurm may do neither until the
        // registration is valid.
        || ((record.is(Flag::RebootRequested) || record.is(Flag::PowerDownRequested))
            && !record.is(Flag::InvalidRegistration))
    {
        Effect::Waits(Wait::Reboot)
    } else {
        Effect::Waits(Wait::Readiness)
    }
}

fn has_registered(daemon: Daemon, node: &NodeSnapshot) -> bool {
    match node.record.slurmd_started_at {
        // `slurmd -F` registers first of all, long before the start that it reports to us.
        Some(_) if node.record.is(Flag::DynamicFuture) => true,
        // A node may boot with its clock behind. The last boot's slurmd then seems the newer one.
        Some(at) if at > daemon.started_at + START_SLACK => {
            node.is_from_earlier_boot() != Some(true)
        }
        Some(at) => at.as_secs() + 1 >= daemon.started_at.as_secs(),
        // A controller that has restarted does not ask such a node to register again.
        None => node.record.is(Flag::InvalidRegistration),
    }
}

/// Slurm 22.05 does not put its own cause in the reason of a node that is drained already.
fn refusal(configured: Sizes, found: Sizes) -> String {
    let sizes = [
        ("RealMemory", found.real_memory, configured.real_memory),
        ("TmpDisk", found.tmp_disk, configured.tmp_disk),
    ];
    let low = sizes.iter().filter(|(_, found, configured)| found < configured);
    let low = low.map(|(key, found, configured)| format!("Low {key} ({found} < {configured} MiB)"));
    let causes: Vec<_> = low.chain(["see slurmctld's log".to_owned()]).collect();
    format!("ready, but Slurm refuses the registration: {}", causes.join("; "))
}

/// A state is changed back only where our own words show that we changed it.
fn wrong_node(cause: &str, node: &NodeSnapshot) -> Update {
    let record = &node.record;
    let shown = |comment: &[u8]| marks::in_comment(comment).map(|(cause, _)| cause);
    let has_our_comment = shown(&record.comment) == shown(&marks::comment(cause, None, b""));
    let has_our_reason = record.reason.text.starts_with(&reason::for_drain(cause));
    // Nothing clears the flag but an answer, and UNDRAIN makes the controller ping at once.
    let is_flagged =
        has_our_comment && record.is(Flag::NotResponding) && !record.is_out_of_service();
    let undrains = (is_flagged || has_our_reason) && !record.is(Flag::InvalidRegistration);
    let state = if record.is(Flag::Fail) { NewState::Resume } else { NewState::Undrain };
    Update { state: undrains.then_some(state), ..site_comment(node) }
}

/// Nothing would take the flag off a node that is powered down again. On one that is out of
/// service, setting it would cancel a ResumeAfter, or the next state of a late reboot.
fn no_response(node: &NodeSnapshot) -> Option<NewState> {
    let record = &node.record;
    let is_needless =
        record.is(Flag::NotResponding) || record.is(Flag::PowerCycle) || record.is_out_of_service();
    (!is_needless).then_some(NewState::NotResponding)
}

/// The flag is set only along with the comment. At a later call slurmd may be back without our
/// knowing, and the flag would keep a healthy node out.
fn for_slurmd(fault: &SlurmdFault, node: &NodeSnapshot) -> Update {
    let update = our_comment(&fault.cause().text, node);
    let is_news = fault.stage == Stage::Gone
        && marks::in_comment(&node.record.comment)
            .is_none_or(|(cause, _)| marks::warning_in(&cause).is_some());
    Update { state: after_stop(node).filter(|_| is_news), ..update }
}

fn after_stop(node: &NodeSnapshot) -> Option<NewState> {
    no_response(node).filter(|_| !node.record.is(Flag::Busy))
}

/// A drain and a resume would hide a crash, so the reason keeps it on record.
fn reason_for(
    cause: &str,
    has_crashed: bool,
    request: &Request,
    node: &NodeSnapshot,
    history: &HoldHistory,
) -> String {
    let unsaved = if request.is_saved { "" } else { reason::UNSAVED };
    let crash = if has_crashed || reason::names_crash(node) { marks::AFTER_CRASH } else { "" };
    let (words, cure) = (reason::for_drain(cause), &history.cure);
    format!("{words}{unsaved}{}{crash}{}", cure.words(), cure.slurms_ending(node))
}

/// If a job's Epilog fails on a node that is drained already, Slurm leaves no trace of that. It does
/// on one with the state FAIL, which keeps new jobs away just as well.
fn with_drain(reason: String, has_jobs: bool, node: &NodeSnapshot, rest: Update) -> Update {
    let record = &node.record;
    let fails = match record.is(Flag::Drain) && record.awaits_reboot() {
        true => record.is(Flag::Fail),
        false => has_jobs && !record.is(Flag::Down),
    };
    let present = record.reason.text.trim_end_matches(AND_NOT_RESPONDING);
    let state = if fails { NewState::Fail } else { NewState::Drain };
    match record.is(Flag::Drain) && record.is(Flag::Fail) == fails && present == reason {
        true => rest,
        false => Update { state: Some(state), reason: Some(reason), ..rest },
    }
}

/// UNDRAIN where that is enough, since RESUME would also cancel a reboot that has just been asked for.
pub(super) fn resumed(node: &NodeSnapshot) -> (Update, Effect) {
    let needs_more = node.record.is(Flag::Down) || node.record.is(Flag::Fail);
    let state = if needs_more { NewState::Resume } else { NewState::Undrain };
    let reason = Some(reason::RETURNED.to_owned());
    (Update { state: Some(state), reason, ..site_comment(node) }, Effect::Resumed)
}

/// `None` if the record is right. Without our plugin, the features are the site's alone.
///
/// They are changed in the record and not by SIGHUP, on which slurmd would read its files again, and
/// exit if those are half edited.
fn with_features(wanted: &[NodeFeature], node: &NodeSnapshot) -> Option<Features> {
    let has_plugin = node.rules.is_some_and(|rules| rules.has_our_features);
    let present = node.record.features.as_ref().filter(|_| has_plugin)?;
    let mut features = present.clone();
    for list in [&mut features.available, &mut features.active] {
        for NodeFeature { name, is_ready } in wanted {
            list.retain(|listed| listed != name || *is_ready);
            list.extend((*is_ready && !list.contains(name)).then(|| name.clone()));
        }
    }
    (features != *present).then_some(features)
}

fn our_comment(cause: &str, node: &NodeSnapshot) -> Update {
    with_comment(marks::comment(cause, None, &node.record.comment), node)
}

fn site_comment(node: &NodeSnapshot) -> Update {
    with_comment(marks::site_comment(&node.record.comment).to_vec(), node)
}

fn with_comment(comment: Vec<u8>, node: &NodeSnapshot) -> Update {
    Update { comment: (comment != node.record.comment).then_some(comment), ..Update::default() }
}

/// Slurm keeps the reason of a pending reboot only through an update that repeats it exactly, and
/// changes no state.
fn keeping_reason(update: Update, node: &NodeSnapshot) -> Update {
    let reason = &node.record.reason;
    if !node.has_erasable_reason() {
        update
    } else if reason.is_exact && (update.comment.is_some() || update.features.is_some()) {
        Update { state: None, reason: Some(reason.text.clone()), ..update }
    } else {
        Update::default()
    }
}
