//! `munge`: munged makes a credential. Its own client asks, since only that knows its socket.

use std::sync::Arc;
use std::time::Duration;

use super::{Automatic, Kind, Look, Pace, Probe, Triggers, Verdict, command};
use crate::program::{End, Run};
use crate::slurm::{Authentication, ConfigSource, Ping, Scontrol, Slurmd, Survey};

pub(super) const KIND: Kind = Kind {
    name: "munge",
    keys: &[],
    needs_one_of: &[],
    build: |_| Ok(Box::new(Munge::default())),
    automatic: Automatic::Stated(|| Box::new(Munge { is_implied: true, ..Munge::default() })),
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const PING_TIMEOUT: Duration = Duration::from_secs(1);
pub(super) const USUAL_SOCKET: &str = "/run/munge/munge.socket.2";
const REST_WHILE_READY: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Munge {
    is_implied: bool,
    has_looked: bool,
    /// Why the controller refuses the credential, once it has been asked.
    refusal: Option<Option<String>>,
}

impl Munge {
    /// Tries a credential on the controller, once for each munged. If it is accepted, munged need
    /// not be asked.
    ///
    /// A slurmd with its own slurm.conf starts with any key, so a refusal is only a warning. A hold
    /// does not wait for it; there `nodegate recover` names the cause.
    fn is_accepted(&mut self, survey: Option<Arc<Survey>>, look: &mut Look<'_>) -> bool {
        if !self.is_implied || self.refusal.is_some() || look.slurmd.is_held() {
            return false;
        }
        let limit = look.limit.at_most(PING_TIMEOUT.min(look.limit.remaining() / 2));
        let source = look.slurmd.current_source(look.worker, limit);
        let ping = matches!(source, Ok(ConfigSource::File(_)))
            .then(|| Scontrol::new(look.slurmd, survey, look.worker, limit).ping(None));
        let is_accepted = ping == Some(Ping::Serves);
        self.refusal = Some(ping.and_then(Ping::refusal));
        is_accepted
    }

    fn ready(&self) -> Verdict {
        let warnings = self.refusal.iter().flatten().cloned().collect();
        Verdict { rest: REST_WHILE_READY, warnings, ..Verdict::ready("munged answers") }
    }
}

impl Probe for Munge {
    fn pace(&self) -> Pace {
        Pace::Local(POLL_INTERVAL)
    }

    /// It comes after the controller check, and is the last to end on a ready node.
    fn wants_worker_early(&self) -> bool {
        self.is_implied
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::of_files(vec![USUAL_SOCKET.into()])
    }

    fn look(&mut self, look: &mut Look<'_>) -> Verdict {
        let survey = match self.is_implied {
            // Before the first look, the controller check has just read the files.
            true => (look.shared.last_survey().filter(|_| !self.has_looked))
                .or_else(|| Some(look.read_slurm_files().ok()?.survey)),
            false => look.glance(),
        };
        let is_first = !std::mem::replace(&mut self.has_looked, true);
        let socket = match survey.as_ref().and_then(|survey| survey.authentication.clone()) {
            Some(Authentication::Munge { socket }) => socket,
            Some(_) if self.is_implied => {
                return Verdict::skipped("slurm.conf's AuthType is not munge");
            }
            None if self.is_implied => {
                return Verdict::skipped("there is no slurm.conf to ask for it");
            }
            Some(_) | None => None,
        };
        // Only at first, since without munged the call takes all its time.
        if is_first && self.is_accepted(survey.clone(), look) {
            return self.ready();
        }
        let mut argv = ["munge", "--no-input", "--output=/dev/null"].map(String::from).to_vec();
        argv.extend(socket.map(|path| format!("--socket={path}")));
        match look.run_program(argv, Vec::new()) {
            Ok(Run { end: End::Exited(0), .. }) => {
                self.is_accepted(survey, look);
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
                if self.is_implied =>
            {
                Verdict::skipped("there is no munge command that can be used to ask")
                    .with_warning("munged is not verified, for lack of a munge command")
            }
            other => command::judge("munge", other, &[]),
        }
    }
}
