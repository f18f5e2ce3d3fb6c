//! `controller`: slurmd's source of configuration exists, and a controller serves there.

mod reach;

use std::time::{Duration, Instant};

use self::reach::Reach;
use super::munge;
use crate::dns::parse_srv_name;
use crate::net::Endpoint;
use crate::probe::{
    Automatic, Built, Kind, NeededToStart, Probe, ProbeContext, ProbeFactory, Retry, Triggers,
    Verdict, Watched,
};
use crate::report::{Fault, State};
use crate::settings::Settings;
use crate::slurm::{ConfigSource, NO_SLURMD, Ping, SRV_NAME, Slurmd, cannot_fetch, parse_servers};
use crate::text;

pub(crate) const KIND: Kind = Kind {
    keys: &["srv", "server"],
    automatic: &[Automatic::FromSlurm(|| Box::new(Controller::AsSlurmd(AsSlurmd::new(true))))],
    needed_to_start: NeededToStart::Yes,
    reruns_after_fetch: true,
    watched: Watched::Never,
    ..Kind::new("controller", build)
};

/// How long slurmd's fetch gets at first to prove us wrong. It doubles with each try.
const FIRST_FETCH_TIMEOUT: Duration = Duration::from_secs(3);
/// The same for a fault that may pass by itself, since the fetch delays our own next look.
const FIRST_FETCH_TIMEOUT_WHILE_WAITING: Duration = Duration::from_millis(300);
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const MAX_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone)]
enum Controller {
    AsSlurmd(AsSlurmd),
    Srv(String),
    Servers(Vec<Endpoint>),
}

/// Whatever slurmd would use at the moment of each look.
#[derive(Clone)]
struct AsSlurmd {
    is_from_slurm: bool,
    /// How many fetches in a row have agreed that there is no controller.
    agreements: u32,
    /// When a fetch may next be tried although we find no controller. `None` before the first look.
    next_opinion: Option<Instant>,
}

fn build(settings: &Settings) -> Built {
    settings.at_most_one_of("srv", "server")?;
    let srv = settings.get("srv", parse_srv_name)?.map(Controller::Srv);
    let servers = settings.get("server", parse_servers)?.map(Controller::Servers);
    Ok(ProbeFactory::cloning(srv.or(servers).unwrap_or(Controller::AsSlurmd(AsSlurmd::new(false)))))
}

impl Probe for Controller {
    fn retry(&self) -> Retry {
        Retry::Backoff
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

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let mut verdict = match self {
            Self::AsSlurmd(probe) => probe.run(context).unwrap_or_else(Verdict::from),
            Self::Srv(name) => serving(reach::through_srv(name, context), false, context),
            Self::Servers(servers) => {
                serving(reach::first_to_answer(servers.clone(), true, context), false, context)
            }
        };
        let parsed = context
            .slurm
            .last_parsed()
            .or_else(|| verdict.state.passes().then(|| context.parsed_without_fetch())?);
        verdict.warnings.extend(context.scontrol(parsed).missing_program());
        if context.slurmd.is_described()
            && matches!(context.slurmd.installation(context.limit), Ok(None))
        {
            verdict = verdict.with_warning(NO_SLURMD);
        }
        verdict
    }
}

impl AsSlurmd {
    fn new(is_from_slurm: bool) -> Self {
        Self { is_from_slurm, agreements: 0, next_opinion: None }
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Result<Verdict, Fault> {
        Ok(match context.slurmd.current_source(context.worker, context.limit)? {
            ConfigSource::File(_) => self.local_file(context)?,
            ConfigSource::Servers(list) => match parse_servers(&list) {
                Ok(servers) => {
                    self.configless(reach::first_to_answer(servers, true, context), context)?
                }
                Err(expected) => {
                    let doubt = format!("slurmd's config server is {list:?}, {expected}");
                    match self.is_from_slurm && !context.slurmd.may_fetch() {
                        true => Verdict::skipped("not verified").with_warning(doubt),
                        false => self.configless(Verdict::failed(doubt).into(), context)?,
                    }
                }
            },
            ConfigSource::Srv => {
                let mut reach = reach::through_srv(SRV_NAME, context);
                // A late slurm.conf looks just like a DNS fault, so both are named.
                if reach.verdict.state == State::Waiting {
                    let confs = context.slurmd.default_confs();
                    let confs = text::abridged(confs.iter().map(|path| path.display()), " or ");
                    reach.verdict.message +=
                        &text::one_line(&format!("; there is no {confs} either"));
                }
                self.configless(reach, context)?
            }
        })
    }

    /// A slurmd that has its own slurm.conf starts without a controller and registers later. So
    /// only a configured check insists on one.
    fn local_file(&self, context: &mut ProbeContext<'_>) -> Result<Verdict, Fault> {
        let cached = context.read_slurm_files()?;
        let path = cached.parsed.slurm_conf.display();
        match &cached.parsed.controllers {
            Err(fault) if self.is_from_slurm => {
                Ok(context.unless_slurmd_accepts(fault, &cached, true))
            }
            Err(fault) => Err(fault.clone()),
            Ok(_) if self.is_from_slurm => {
                Ok(Verdict::ready(format!("slurmd's configuration is {path}")))
            }
            Ok(none) if none.is_empty() => {
                Err(Fault::waiting(format!("{path} has no SlurmctldHost")))
            }
            Ok(all) => {
                Ok(serving(reach::first_to_answer(all.clone(), false, context), true, context))
            }
        }
    }

    /// Where slurmd's own fetch may be tried, that decides, whatever we have found.
    fn configless(
        &mut self,
        reach: Reach,
        context: &mut ProbeContext<'_>,
    ) -> Result<Verdict, Fault> {
        if !context.slurmd.may_fetch() {
            return Ok(serving(reach, false, context));
        }
        if !reach.verdict.state.passes() {
            return self.unless_fetched(reach.verdict, context);
        }
        let fetched = context.slurm.cache(context.limit)?.fetches(context.slurmd, context.limit);
        let Some(cause) = fetched.err().filter(|cause| !context.slurmd.may_store_later(cause))
        else {
            return Ok(reach.verdict);
        };
        let parsed = context.parsed_without_fetch();
        let refusal = context.scontrol(parsed).cause_of_refusal(&cause, Some(&reach.servers));
        Ok(not_serving(reach.verdict, cannot_fetch(&refusal.unwrap_or(cause))))
    }

    /// Most faults pass within moments, and a fetch that fails can take long. So it is not tried
    /// at the first look, and then ever less often.
    fn unless_fetched(
        &mut self,
        ours: Verdict,
        context: &mut ProbeContext<'_>,
    ) -> Result<Verdict, Fault> {
        let now = Instant::now();
        let is_due = self.next_opinion.map_or(ours.state == State::Failed, |at| at <= now);
        self.next_opinion.get_or_insert(now);
        if !is_due {
            return Ok(ours);
        }
        let factor = 1 << self.agreements.min(9);
        let timeout = if ours.state == State::Failed {
            FIRST_FETCH_TIMEOUT
        } else {
            FIRST_FETCH_TIMEOUT_WHILE_WAITING
        };
        let limit = context.limit.at_most(timeout * factor);
        if context.slurm.cache(context.limit)?.fetches_after_all(context.slurmd, limit) {
            self.agreements = 0;
            let warning = format!("slurmd overrules nodegate, which found: {}", ours.message);
            return Ok(Verdict::ready("slurmd gets its configuration").with_warning(warning));
        }
        if !limit.is_interrupted() {
            self.next_opinion = Some(Instant::now() + MAX_PAUSE.min(FIRST_PAUSE * factor));
            self.agreements += 1;
        }
        Ok(ours)
    }
}

/// Lets a verdict on a connection stand only if the controller also answers a call.
fn serving(reach: Reach, uses_conf: bool, context: &mut ProbeContext<'_>) -> Verdict {
    let Reach { servers, verdict } = reach;
    if !verdict.state.passes() {
        return verdict;
    }
    let parsed = context.parsed_without_fetch();
    match context.scontrol(parsed).ping((!uses_conf).then_some(&servers)) {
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
    Verdict { retry_delay: reached.retry_delay, ..Verdict::waiting(text::abridged(causes, "; ")) }
}
