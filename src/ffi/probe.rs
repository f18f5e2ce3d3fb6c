//! One check in one call.

use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;

use super::context::{control, nodegate_context};
use super::convert::{self, Output, c_str, utf8};
use super::error::nodegate_error;
use super::guard::guard;
use super::report::{conclude, nodegate_report};
use crate::{Config, Error, Gate, Report};

/// Waits until an interface has carrier and a usable address. `interface` is a name or a pattern
/// such as "ib*"; NULL means any but loopback. For routes and connections, use a gate. Reports as
/// nodegate_gate_check() does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_network_wait(
    context: Option<&nodegate_context>,
    interface: *const c_char,
    timeout_ms: i64,
    report: Option<&mut MaybeUninit<*mut nodegate_report>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    // SAFETY: the header asks for NULL or a C string.
    let interface = unsafe { c_str(interface) };
    let report = Output::cleared(report);
    guard(error, || {
        let interface = assignment("network", "interface", interface)?;
        conclude(&run(context, "network.family=any", interface, timeout_ms)?, report)
    })
}

/// Waits until `ports` InfiniBand or Omni-Path ports, from 1 to 4096, are active. `device` is a
/// name or a pattern such as "mlx5_*"; NULL means any. For RoCE, EFA and rates, use a gate. Reports
/// as nodegate_gate_check() does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_rdma_wait(
    context: Option<&nodegate_context>,
    device: *const c_char,
    ports: c_int,
    timeout_ms: i64,
    report: Option<&mut MaybeUninit<*mut nodegate_report>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    // SAFETY: the header asks for NULL or a C string.
    let device = unsafe { c_str(device) };
    let report = Output::cleared(report);
    guard(error, || {
        let device = assignment("rdma", "device", device)?;
        conclude(&run(context, &format!("rdma.ports={ports}"), device, timeout_ms)?, report)
    })
}

/// Waits until `count` NVIDIA GPUs, from 1 to 4096, answer and are healthy. 0 means those that
/// Slurm's files give this node, of any vendor, or else one. For MIG and nvidia-uvm, use a gate.
/// Reports as nodegate_gate_check() does.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_gpu_wait(
    context: Option<&nodegate_context>,
    count: c_int,
    timeout_ms: i64,
    report: Option<&mut MaybeUninit<*mut nodegate_report>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    let report = Output::cleared(report);
    guard(error, || {
        let count = (count != 0).then(|| format!("gpu.count={count}"));
        conclude(&run(context, "gpu.fabric=auto", count, timeout_ms)?, report)
    })
}

fn assignment(kind: &str, key: &str, value: Option<&CStr>) -> Result<Option<String>, Error> {
    value.map(|value| Ok(format!("{kind}.{key}={}", utf8(value, key)?))).transpose()
}

fn run(
    context: Option<&nodegate_context>,
    check: &str,
    selection: Option<String>,
    timeout_ms: i64,
) -> Result<Report, Error> {
    let timeout = convert::timeout(timeout_ms)?.map(|_| format!("timeout={timeout_ms}ms"));
    let assignments = [Some("auto=false"), Some(check), selection.as_deref(), timeout.as_deref()];
    let mut config = Config::default();
    config
        .set_all(assignments.into_iter().flatten())
        .map_err(|error| Error::InvalidArgument(error.to_string()))?;
    let gate =
        if selection.is_some() { Gate::apart_from_slurm(&config) } else { Gate::new(&config) }?;
    match timeout {
        Some(_) => gate.wait_with(&mut control(context)),
        None => gate.check_with(&mut control(context)),
    }
}
