//! `controller`: slurmd's source of configuration exists, and a controller serves there.

mod reach;

use std::time::{Duration, Instant};

use self::reach::Reach;
use super::{Automatic, Built, Kind, Look, Pace, Probe, Triggers, Verdict, munge};
use crate::dns::parse_srv_name;
use crate::net::Endpoint;
use crate::report::{Fault, State};
use crate::settings::Settings;
use crate::slurm::{ConfigSource, NO_SLURMD, Ping, SRV_NAME, Slurmd, cannot_fetch, parse_servers};
use crate::text;

pub(crate) const KIND: Kind = Kind {
    name: "controller",
    keys: &["srv", "server"],
    needs_one_of: &[],
    build,
    automatic: Automatic::Stated(|| Box::new(Controller::AsSlurmd(AsSlurmd::new(true)))),
};

/// How long slurmd's fetch gets at first to prove us wrong. It doubles with each try.
const FIRST_PATIENCE: Duration = Duration::from_secs(3);
/// The same for a fault that may pass by itself, since the fetch delays our own next look.
const FIRST_PATIENCE_WHILE_WAITING: Duration = Duration::from_millis(300);
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const MAX_PAUSE: Duration = Duration::from_secs(60);

enum Controller {
    AsSlurmd(AsSlurmd),
    Srv(String),
    Servers(Vec<Endpoint>),
}

/// Whatever slurmd would use at the moment of each look.
struct AsSlurmd {
    is_implied: bool,
    /// How many fetches in a row have agreed that there is no controller.
    agreements: u32,
    /// When a fetch may next be tried although we find no controller. `None` before the first look.
    next_opinion: Option<Instant>,
}

fn build(settings: &Settings) -> Built {
    settings.at_most_one_of("srv", "server")?;
    let srv = settings.get("srv", parse_srv_name)?.map(Controller::Srv);
    let servers = settings.get("server", parse_servers)?.map(Controller::Servers);
    Ok(Box::new(srv.or(servers).unwrap_or(Controller::AsSlurmd(AsSlurmd::new(false)))))
}

impl Probe for Controller {
    fn pace(&self) -> Pace {
        Pace::Remote
    }

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        let mut triggers = Triggers::name_resolution();
        if let Self::AsSlurmd { .. } = self {
            match slurmd.config_source(|_| false) {
                ConfigSource::File(named) => triggers.files.push(named),
                _ => {
                    triggers.files.extend(slurmd.default_confs());
                    triggers.files.push(munge::USUAL_SOCKET.into());
                }
            }
        }
        triggers
    }

    fn look(&mut self, look: &mut Look<'_>) -> Verdict {
        let mut verdict = match self {
            Self::AsSlurmd(own) => own.look(look).unwrap_or_else(Verdict::from),
            Self::Srv(name) => serving(reach::through_srv(name, look), false, look),
            Self::Servers(servers) => {
                serving(reach::first_to_answer(servers.clone(), true, look), false, look)
            }
        };
        let survey =
            look.shared.last_survey().or_else(|| verdict.state.passes().then(|| look.glance())?);
        verdict.warnings.extend(look.scontrol(survey).shortcoming());
        if look.slurmd.is_described() && matches!(look.slurmd.installation(look.limit), Ok(None)) {
            verdict = verdict.with_warning(NO_SLURMD);
        }
        verdict
    }
}

impl AsSlurmd {
    fn new(is_implied: bool) -> Self {
        Self { is_implied, agreements: 0, next_opinion: None }
    }

    fn look(&mut self, look: &mut Look<'_>) -> Result<Verdict, Fault> {
        Ok(match look.slurmd.current_source(look.worker, look.limit)? {
            ConfigSource::File(_) => self.local_file(look)?,
            ConfigSource::Servers(list) => match parse_servers(&list) {
                Ok(servers) => {
                    self.configless(reach::first_to_answer(servers, true, look), look)?
                }
                Err(expected) => {
                    let doubt = format!("slurmd's config server is {list:?}, {expected}");
                    match self.is_implied && !look.slurmd.may_fetch() {
                        true => Verdict::skipped("not verified").with_warning(doubt),
                        false => self.configless(Verdict::failed(doubt).into(), look)?,
                    }
                }
            },
            ConfigSource::Srv => {
                let mut reach = reach::through_srv(SRV_NAME, look);
                // A late slurm.conf looks just like a DNS fault, so both are named.
                if reach.verdict.state == State::Waiting {
                    let confs = look.slurmd.default_confs();
                    let confs = text::abridged(confs.iter().map(|path| path.display()), " or ");
                    reach.verdict.message +=
                        &text::one_line(&format!("; there is no {confs} either"));
                }
                self.configless(reach, look)?
            }
        })
    }

    /// A slurmd that has its own slurm.conf starts without a controller and registers later. So
    /// only a configured check insists on one.
    fn local_file(&self, look: &mut Look<'_>) -> Result<Verdict, Fault> {
        let reading = look.read_slurm_files()?;
        let path = reading.survey.slurm_conf.display();
        match &reading.survey.controllers {
            Err(own) if self.is_implied => Ok(look.unless_slurmd_accepts(own, &reading, true)),
            Err(own) => Err(own.clone()),
            Ok(_) if self.is_implied => {
                Ok(Verdict::ready(format!("slurmd's configuration is {path}")))
            }
            Ok(none) if none.is_empty() => {
                Err(Fault::waiting(format!("{path} has no SlurmctldHost")))
            }
            Ok(all) => Ok(serving(reach::first_to_answer(all.clone(), false, look), true, look)),
        }
    }

    /// Where slurmd's own fetch may be tried, that decides, whatever we have found.
    fn configless(&mut self, reach: Reach, look: &mut Look<'_>) -> Result<Verdict, Fault> {
        if !look.slurmd.may_fetch() {
            return Ok(serving(reach, false, look));
        }
        if !reach.verdict.state.passes() {
            return self.unless_fetched(reach.verdict, look);
        }
        let fetched = look.shared.surveyor(look.limit)?.fetches(look.slurmd, look.limit);
        let Err(cause) = fetched else {
            return Ok(reach.verdict);
        };
        let survey = look.glance();
        let refusal = look.scontrol(survey).cause_of_refusal(&cause, Some(&reach.servers));
        Ok(not_serving(reach.verdict, cannot_fetch(&refusal.unwrap_or(cause))))
    }

    /// Most faults pass within moments, and a fetch that fails can take long. So it is not tried
    /// at the first look, and then ever less often.
    fn unless_fetched(&mut self, own: Verdict, look: &mut Look<'_>) -> Result<Verdict, Fault> {
        let now = Instant::now();
        let is_due = self.next_opinion.map_or(own.state == State::Failed, |at| at <= now);
        self.next_opinion.get_or_insert(now);
        if !is_due {
            return Ok(own);
        }
        let factor = 1 << self.agreements.min(9);
        let patience =
            if own.state == State::Failed { FIRST_PATIENCE } else { FIRST_PATIENCE_WHILE_WAITING };
        let limit = look.limit.at_most(patience * factor);
        if look.shared.surveyor(look.limit)?.fetches_after_all(look.slurmd, limit) {
            self.agreements = 0;
            let warning = format!("slurmd overrules nodegate, which found: {}", own.message);
            return Ok(Verdict::ready("slurmd gets its configuration").with_warning(warning));
        }
        if !limit.is_interrupted() {
            self.next_opinion = Some(Instant::now() + MAX_PAUSE.min(FIRST_PAUSE * factor));
            self.agreements += 1;
        }
        Ok(own)
    }
}

/// Lets a verdict on a connection stand only if the controller also answers a call.
fn serving(reach: Reach, uses_conf: bool, look: &mut Look<'_>) -> Verdict {
    let Reach { servers, verdict } = reach;
    if !verdict.state.passes() {
        return verdict;
    }
    let survey = look.glance();
    match look.scontrol(survey).ping((!uses_conf).then_some(&servers)) {
        Ping::Serves => verdict,
        Ping::Refuses(cause) => not_serving(verdict, cause),
        Ping::NoService(cause) => {
            let message = format!("{}, but does not serve: {cause}", verdict.message);
            not_serving(verdict, message)
        }
        Ping::NotAsked(why) => verdict
            .with_warning(format_args!("whether the controller serves is not verified: {why}")),
    }
}

/// Also names the servers that did not even answer, at which Slurm may have given up.
fn not_serving(reached: Verdict, cause: String) -> Verdict {
    let causes = reached.warnings.into_iter().chain([cause]);
    Verdict { rest: reached.rest, ..Verdict::waiting(text::abridged(causes, "; ")) }
}
