//! Waits until a service of the site's listens on a Unix socket, beside the configured checks.
//!
//! ```text
//! cargo run --example own_check -- /run/licences.socket
//! ```

use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::Duration;

use nodegate::{Config, Control, CustomCheck, Error, Finding, Gate, Report};

fn main() -> ExitCode {
    nodegate::serve_if_worker();
    match wait_for(std::env::args().nth(1).unwrap_or_else(|| "/run/licences.socket".to_owned())) {
        Ok(report) => {
            println!("{report}");
            ExitCode::from(u8::from(!report.is_ready()))
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::from(2)
        }
    }
}

fn wait_for(socket: String) -> Result<Report, Error> {
    let check = CustomCheck::new("licences", move |_| match UnixStream::connect(&socket) {
        Ok(_) => Finding::ready(format_args!("{socket} answers")),
        Err(error) => Finding::waiting(format_args!("cannot connect to {socket}: {error}")),
    });
    let mut config = Config::load_default()?;
    config.add_check(check.settle(Duration::from_secs(1)))?;
    Gate::new(&config)?.wait_with(&mut Control::new().on_log(|_, line| println!("{line}")))
}
