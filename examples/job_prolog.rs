//! A Prolog that checks for `/run/licences`, beside the configured checks. No other program has that
//! check, so with the argument `recover` it returns the node once the file is back.

use std::process::ExitCode;

use nodegate::{Control, CustomCheck, Finding, JobBoundary, JobCheck, Recovery};

fn main() -> ExitCode {
    nodegate::serve_if_worker();
    let check = CustomCheck::new("licences", |_| match std::fs::exists("/run/licences") {
        Ok(true) => Finding::ready("they are there"),
        _ => Finding::waiting("there are none"),
    });
    let check = check.at_job(&[JobBoundary::Start]);
    let control = &mut Control::new().on_log(|_, line| println!("{line}"));
    let fails = match std::env::args().nth(1).as_deref() {
        Some("recover") => Recovery::new().check(check).run(control).is_err(),
        _ => JobCheck::new(JobBoundary::Start).check(check).run(control).refuses_job(),
    };
    ExitCode::from(u8::from(fails))
}
