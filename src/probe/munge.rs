//! `munge`: munged makes a credential. Its own client asks, since only that knows its socket.

use std::time::Duration;

use super::{Automatic, Kind, Look, Pace, Probe, Triggers, Verdict, command};
use crate::program::{End, Run};
use crate::slurm::{Authentication, Slurmd};

pub(super) const KIND: Kind = Kind {
    name: "munge",
    keys: &[],
    needs_one_of: &[],
    build: |_| Ok(Box::new(Munge { is_implied: false })),
    automatic: Automatic::Stated(|| Box::new(Munge { is_implied: true })),
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const REST_WHILE_READY: Duration = Duration::from_secs(30);

struct Munge {
    is_implied: bool,
}

impl Probe for Munge {
    fn pace(&self) -> Pace {
        Pace::Local(POLL_INTERVAL)
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::of_files(vec!["/run/munge/munge.socket.2".into()])
    }

    fn look(&mut self, look: &mut Look<'_>) -> Verdict {
        let authentication = look.glance().and_then(|survey| survey.authentication.clone());
        let socket = match authentication {
            Some(Authentication::Munge { socket }) => socket,
            Some(Authentication::Other) if self.is_implied => {
                return Verdict::skipped("slurm.conf's AuthType is not munge");
            }
            None if self.is_implied => {
                return Verdict::skipped("there is no slurm.conf to ask for it");
            }
            Some(Authentication::Other) | None => None,
        };
        let mut argv = ["munge", "--no-input", "--output=/dev/null"].map(String::from).to_vec();
        argv.extend(socket.map(|path| format!("--socket={path}")));
        match look.run_program(argv, Vec::new()) {
            Ok(Run { end: End::Exited(0), .. }) => {
                Verdict { rest: REST_WHILE_READY, ..Verdict::ready("munged answers") }
            }
            Ok(Run { end: End::Exited(_), output }) => Verdict::waiting(format!(
                "munged does not answer: {}; see `systemctl status munge`",
                output.trim_start_matches("munge: Error: ")
            )),
            Ok(Run { end: End::NotFound | End::Untrusted(_) | End::StatusLost, .. })
                if self.is_implied =>
            {
                Verdict::skipped("there is no munge command that can be used to ask")
            }
            other => command::judge("munge", other, &[]),
        }
    }
}
