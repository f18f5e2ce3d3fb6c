//! SRV resolution.

use std::ffi::{CString, c_char, c_int};
use std::mem::MaybeUninit;

use super::context::{control, nodegate_context};
use super::convert::{self, Output, borrowed, c_str, c_string, required, utf8};
use super::error::{NODEGATE_CANCELLED, NODEGATE_NOT_READY, nodegate_error};
use super::guard::guard;
use crate::{SrvRecord, SrvResolver};

/// The result of an SRV lookup: its records, lowest priority number first, and its trace.
pub struct nodegate_srv {
    summary: CString,
    json: CString,
    records: Vec<nodegate_record>,
}

/// One SRV record. It belongs to its lookup.
pub struct nodegate_record {
    target: CString,
    record: SrvRecord,
}

/// Finds the records that slurmd would find, trying until there are some or the timeout passes.
/// A NULL `name` means "_slurmctld._tcp". `srv` may be NULL; otherwise it receives a lookup with
/// NODEGATE_OK, NODEGATE_NOT_READY and NODEGATE_CANCELLED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_srv_resolve(
    context: Option<&nodegate_context>,
    name: *const c_char,
    timeout_ms: i64,
    srv: Option<&mut MaybeUninit<*mut nodegate_srv>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    // SAFETY: the header asks for NULL or a C string.
    let name = unsafe { c_str(name) };
    let srv = Output::cleared(srv);
    guard(error, || {
        let resolver = match name {
            Some(name) => SrvResolver::new(utf8(name, "name")?)?,
            None => SrvResolver::controller(),
        };
        let control = &mut control(context);
        let lookup = match convert::timeout(timeout_ms)? {
            Some(timeout) => resolver.wait(timeout, control)?,
            None => resolver.lookup(control)?,
        };
        let summary = lookup.summary();
        let record = |record: &SrvRecord| nodegate_record {
            target: c_string(&record.target),
            record: record.clone(),
        };
        srv.give(nodegate_srv {
            summary: c_string(&summary),
            json: c_string(&lookup.to_json()),
            records: lookup.records.iter().map(record).collect(),
        });
        match lookup.records.is_empty() {
            false => Ok(()),
            true if control.is_cancelled() => {
                Err(nodegate_error::new(NODEGATE_CANCELLED, "cancelled"))
            }
            true => Err(nodegate_error::new(NODEGATE_NOT_READY, &summary)),
        }
    })
}

/// One line that gives the records, or else what each server said.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_srv_summary(srv: Option<&nodegate_srv>) -> *const c_char {
    borrowed(srv.map(|srv| &srv.summary))
}

/// The records and the trace, as `nodegate resolve --json` prints them.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_srv_json(srv: Option<&nodegate_srv>) -> *const c_char {
    borrowed(srv.map(|srv| &srv.json))
}

/// The number of records.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_srv_count(srv: Option<&nodegate_srv>) -> usize {
    srv.map_or(0, |srv| srv.records.len())
}

/// Finds a record by its index, counted from 0.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_srv_record(
    srv: Option<&nodegate_srv>,
    index: usize,
    record: Option<&mut MaybeUninit<*const nodegate_record>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    guard(error, || {
        let record = required(record, "record")?.write(std::ptr::null());
        *record = convert::item(&required(srv, "srv")?.records, index)?;
        Ok(())
    })
}

/// Frees a lookup and its records.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_srv_free(srv: Option<Box<nodegate_srv>>) {
    drop(srv);
}

/// The host, without a final dot.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_record_target(record: Option<&nodegate_record>) -> *const c_char {
    borrowed(record.map(|record| &record.target))
}

/// The port, in host byte order.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_record_port(record: Option<&nodegate_record>) -> u16 {
    record.map_or(0, |handle| handle.record.port)
}

/// The priority. Lower is preferred.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_record_priority(record: Option<&nodegate_record>) -> u16 {
    record.map_or(0, |handle| handle.record.priority)
}

/// The weight, which Slurm ignores.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_record_weight(record: Option<&nodegate_record>) -> u16 {
    record.map_or(0, |handle| handle.record.weight)
}
