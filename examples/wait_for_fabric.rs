//! Waits up to a minute for some InfiniBand ports, and says what it is waiting for.
//!
//! ```text
//! cargo run --example wait_for_fabric -- 2
//! ```

use std::process::ExitCode;

use nodegate::{Config, Control, Error, Gate, Report};

fn main() -> ExitCode {
    nodegate::serve_if_worker();
    let ports = std::env::args().nth(1).unwrap_or_else(|| "1".to_owned());
    match wait_for(&ports) {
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

fn wait_for(ports: &str) -> Result<Report, Error> {
    let mut config = Config::default();
    config.set_all(["auto=false", "timeout=1m", &format!("rdma.ports={ports}")])?;
    let mut control = Control::new().on_log(|_, line| println!("{line}"));
    Gate::new(&config)?.wait_with(&mut control)
}
