//! The machine against a model of slurmctld, on a simulated clock.

mod after_start;
mod deadline;
mod faults;
mod following;
mod overruled;
mod random;
mod records;
mod slurmctld;
mod transitions;
mod world;
