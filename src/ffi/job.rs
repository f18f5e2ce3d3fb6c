//! The check at a job's start and end.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;

use super::arguments::Arguments;
use super::context::{control, nodegate_context};
use super::convert::{Output, required};
use super::custom::{self, nodegate_custom_checks};
use super::error::nodegate_error;
use super::guard::guard;
use super::recovery::result_in;
use super::report::nodegate_report;
use crate::{Error, JobBoundary, JobCheck, Level};

/// The caller is a job's Prolog.
pub const NODEGATE_JOB_START: c_int = 1;
/// The caller is a job's Epilog.
pub const NODEGATE_JOB_END: c_int = 2;

/// Does what `nodegate-prolog` or `nodegate-epilog` does, for the job that the environment names.
/// `argv` and `checks`, which may be NULL, are as for nodegate_recover(). A custom check runs only if it
/// has been given "at_job=start", "at_job=end" or "at_job=both".
///
/// Act on `*refuse_job`, which is set whatever the result. If it is true, the node has been drained and
/// the job requeued, as far as that could be done, and the caller must fail. It is false at a job's end,
/// and after any error. The result says what was found, and all of it has been logged already. The
/// report has the JSON of `nodegate-prolog --json`.
///
/// After a fault, a process in a session of its own may outlast the call. It spares the job Slurm's
/// delay and, if no watch runs, returns the node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_job_check(
    context: Option<&nodegate_context>,
    boundary: c_int,
    argc: c_int,
    argv: *const *const c_char,
    checks: Option<&nodegate_custom_checks>,
    refuse_job: Option<&mut MaybeUninit<bool>>,
    report: Option<&mut MaybeUninit<*mut nodegate_report>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    let refuse_job = refuse_job.map(|place| place.write(false));
    let report = Output::cleared(report);
    guard(error, || {
        let (refuse_job, mut control) = (required(refuse_job, "refuse_job")?, control(context));
        // SAFETY: the header asks for `argc` C strings in `argv`.
        let check = job_check(boundary, unsafe { Arguments::read(argc, argv) });
        let check = check.inspect_err(|error| control.log(Level::Error, error))?;
        let done = custom::each(checks).fold(check, JobCheck::check).run(&mut control);
        *refuse_job = done.refuses_job();
        report.give(
            nodegate_report::new(done.state, &done.summary, &done.to_json(), &done.checks)
                .with(done.elapsed, &done.warnings),
        );
        done.error.map_or(Ok(()), Err)?;
        result_in(done.state, &done.summary)
    })
}

fn job_check(
    boundary: c_int,
    (arguments, fault): (Arguments<'_>, Option<Error>),
) -> Result<JobCheck, Error> {
    fault.map_or(Ok(()), Err)?;
    let boundary = match boundary {
        NODEGATE_JOB_START => JobBoundary::Start,
        NODEGATE_JOB_END => JobBoundary::End,
        _ => {
            let problem = format!("boundary is {boundary}, expected a NODEGATE_JOB_ constant");
            return Err(Error::InvalidArgument(problem));
        }
    };
    let (file, settings) = arguments.file_and_settings();
    Ok(file.into_iter().fold(JobCheck::new(boundary).arguments(settings), JobCheck::config_file))
}
