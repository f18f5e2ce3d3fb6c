//! Host names, resolved by the system so that /etc/hosts and nsswitch.conf apply as for slurmd.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use serde::{Deserialize, Serialize};

use crate::sys::TimeLimit;
use crate::text;
use crate::worker::{Task, TaskContext, Worker};

/// A `getaddrinfo` call, which nothing can interrupt.
#[derive(Serialize, Deserialize)]
pub(crate) struct LookUpHost {
    host: String,
    port: u16,
}

impl Task for LookUpHost {
    const NAME: &'static str = "look-up-host";
    type Output = Result<Vec<SocketAddr>, String>;

    fn run(self, _: &TaskContext<'_>) -> Self::Output {
        let addresses = (self.host, self.port).to_socket_addrs().map_err(|error| {
            let cause = text::cause(&error).to_lowercase();
            cause.replace("failed to lookup address information: ", "")
        })?;
        Ok(addresses.collect())
    }
}

/// The addresses of `host`, in the system's order, or a message that says why there are none.
pub(crate) fn resolve_host(
    host: &str,
    port: u16,
    worker: &mut Worker,
    limit: TimeLimit<'_>,
) -> Result<Vec<SocketAddr>, String> {
    if let Ok(ip) = host.parse::<IpAddr>() {
        return Ok(vec![SocketAddr::new(ip, port)]);
    }
    let task = LookUpHost { host: host.to_owned(), port };
    match worker.run(&task, limit) {
        Ok(Ok(addresses)) => Ok(addresses),
        Ok(Err(cause)) => Err(format!("{host} does not resolve: {cause}")),
        Err(no_answer) => Err(format!("the lookup of {host} {no_answer}")),
    }
}
