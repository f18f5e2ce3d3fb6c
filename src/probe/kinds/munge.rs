//! `munge`: munged makes a credential. Its own client asks, since only that knows its socket.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::command;
use crate::look::{CheckId, Occasion};
use crate::net::unix_sockets;
use crate::probe::{
    Automatic, Kind, NeededToStart, Probe, ProbeContext, ProbeFactory, Retry, Triggers, Verdict,
    Watched,
};
use crate::slurm::{Authentication, ConfigSource, ParsedConf, Ping, Scontrol, Slurmd};
use crate::worker::program::{End, Run};

pub(super) const KIND: Kind = Kind {
    automatic: &[Automatic::FromSlurm(|| {
        Box::new(Munge { is_from_slurm: true, ..Munge::default() })
    })],
    needed_to_start: NeededToStart::Yes,
    watched: Watched::Seldom,
    ..Kind::new("munge", |_| Ok(ProbeFactory::new(Munge::default)))
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const PING_TIMEOUT: Duration = Duration::from_secs(1);
pub(super) const USUAL_SOCKET: &str = "/run/munge/munge.socket.2";
const DELAY_WHILE_READY: Duration = Duration::from_secs(30);

const NOT_MUNGE: &str = "slurm.conf's AuthType is not munge";

/// The baseline has the socket, which is empty for the usual one. It has none if munge is not used.
fn id() -> CheckId {
    CheckId::new(KIND.name, "")
}

#[derive(Default)]
struct Munge {
    is_from_slurm: bool,
    has_looked: bool,
    /// Why the controller refuses the credential, once it has been asked.
    refusal: Option<Option<String>>,
    /// When munged last made one.
    answered_at: Option<Instant>,
}

impl Munge {
    /// Tries a credential on the controller, once for each munged. If it is accepted, munged need
    /// not be asked.
    ///
    /// A slurmd with its own slurm.conf starts with any key, so a refusal is only a warning. A hold
    /// and a watch do not ask, since their own calls name the cause.
    fn is_accepted(
        &mut self,
        parsed: Option<Arc<ParsedConf>>,
        context: &mut ProbeContext<'_>,
    ) -> bool {
        let slurmd = context.slurmd;
        if !self.is_from_slurm || self.refusal.is_some() || slurmd.is_held() || slurmd.is_watched {
            return false;
        }
        let limit = context.limit.at_most(PING_TIMEOUT.min(context.limit.remaining() / 2));
        let source = context.slurmd.current_source(context.worker, limit);
        let ping = matches!(source, Ok(ConfigSource::File(_)))
            .then(|| Scontrol::new(context.slurmd, parsed, context.worker, limit).ping(None));
        let is_accepted = ping == Some(Ping::Serves);
        self.refusal = Some(ping.and_then(Ping::refusal));
        is_accepted
    }

    /// The socket is `None` for the usual one.
    fn ask(&mut self, socket: Option<&str>, context: &mut ProbeContext<'_>) -> Verdict {
        let mut argv = ["munge", "--no-input", "--output=/dev/null"].map(String::from).to_vec();
        argv.extend(socket.map(|path| format!("--socket={path}")));
        self.answered_at = None;
        let environment = Vec::from_iter(context.slurmd.library_path());
        match context.run_program(argv, environment, false) {
            Ok(Run { end: End::Exited(0), .. }) => {
                self.answered_at = Some(Instant::now());
                self.ready()
            }
            Ok(Run { end: End::Exited(_), output }) => {
                // The next munged may have another key.
                self.refusal = None;
                Verdict::waiting(format!(
                    "munged does not answer: {}; see `systemctl status munge`",
                    output.trim_start_matches("munge: Error: ")
                ))
            }
            Ok(Run { end: End::NotFound | End::Untrusted(_) | End::StatusLost, .. })
                if self.is_from_slurm =>
            {
                Verdict::skipped("there is no munge command that can be used to ask")
                    .with_warning("munged is not verified, for lack of a munge command")
            }
            other => command::judge("munge", other, &[]),
        }
    }

    /// Goes by the socket that slurmd started with, so that an edit of slurm.conf drains nothing.
    fn in_service(&mut self, kept: &[String], context: &mut ProbeContext<'_>) -> Verdict {
        let Some(socket) = kept.first() else {
            return Verdict::not_asked(NOT_MUNGE).having_worked(id(), Vec::new());
        };
        let named = Some(socket.as_str()).filter(|path| !path.is_empty());
        let name = Path::new(named.unwrap_or(USUAL_SOCKET)).file_name();
        let listens = || {
            unix_sockets::listeners("munged")
                .iter()
                .any(|listener| listener.path.file_name() == name)
        };
        // Seeing the socket costs no process.
        let verdict =
            match self.answered_at.is_some_and(|at| !context.is_long_since(at)) && listens() {
                true => self.ready(),
                false => self.ask(named, context),
            };
        verdict.having_worked(id(), kept.to_vec())
    }

    fn ready(&self) -> Verdict {
        let warnings = self.refusal.iter().flatten().cloned().collect();
        Verdict { retry_delay: DELAY_WHILE_READY, warnings, ..Verdict::ready("munged answers") }
    }
}

impl Probe for Munge {
    fn retry(&self) -> Retry {
        Retry::Poll(POLL_INTERVAL)
    }

    /// It comes after the controller check, and is the last to end on a ready node.
    fn wants_worker_early(&self) -> bool {
        self.is_from_slurm
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::of_files(vec![USUAL_SOCKET.into()])
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let is_in_service = context.occasion == Occasion::Service;
        let kept = context.worked(&id()).filter(|_| is_in_service && self.is_from_slurm);
        let Some(kept) = kept else {
            return self.by_files(context);
        };
        let verdict = self.in_service(kept, context);
        if verdict.state.passes() || context.limit.has_ended() {
            return verdict;
        }
        // A site that gives up munged, or its socket, says so in slurm.conf.
        let other = Some(self.by_files(context)).filter(|other| other.state.passes());
        other.filter(|other| !other.worked.is_empty()).unwrap_or(verdict)
    }
}

impl Munge {
    fn by_files(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let parsed = match self.is_from_slurm {
            // Before the first look, the controller check has just read the files.
            true => (context.slurm.last_parsed().filter(|_| !self.has_looked))
                .or_else(|| Some(context.read_slurm_files().ok()?.parsed)),
            false => context.parsed_without_fetch(),
        };
        let is_first = !std::mem::replace(&mut self.has_looked, true);
        let socket = match parsed.as_ref().and_then(|parsed| parsed.authentication.clone()) {
            Some(Authentication::Munge { socket }) => socket,
            Some(_) if self.is_from_slurm => {
                return Verdict::not_asked(NOT_MUNGE).having_worked(id(), Vec::new());
            }
            None if self.is_from_slurm => {
                return Verdict::skipped("there is no slurm.conf to ask for it");
            }
            Some(_) | None => None,
        };
        // Only at first, since without munged the call takes all its time.
        let mut verdict = match is_first && self.is_accepted(parsed.clone(), context) {
            true => self.ready(),
            false => self.ask(socket.as_deref(), context),
        };
        if self.answered_at.is_some() {
            self.is_accepted(parsed, context);
            verdict = self.ready();
        }
        verdict.having_worked(id(), vec![socket.unwrap_or_default()])
    }
}
