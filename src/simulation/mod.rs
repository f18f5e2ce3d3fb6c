//! The real loops of the hold and the watch, with their configuration, store and locks, against a
//! model of slurmctld and on a simulated clock.

mod after_start;
mod at_job;
mod calls;
mod checks;
mod cures;
mod deadline;
mod disk;
mod faults;
mod hooks;
mod in_service;
mod invariants;
mod job_invariants;
mod kept_faults;
mod kernel;
mod liveness;
mod others;
mod overruled;
mod paced;
mod power;
mod power_save;
mod processes;
mod random;
mod seeds;
mod slurmctld;
mod socket;
mod transitions;
mod unit;
mod without_watch;
mod world;
