//! A program's own checks.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;

use super::convert::{self, c_str, required, utf8};
use super::error::nodegate_error;
use super::gate::nodegate_gate;
use super::guard::{guard, guarded_drop};
use super::report::{
    NODEGATE_STATE_FAILED, NODEGATE_STATE_READY, NODEGATE_STATE_SKIPPED, NODEGATE_STATE_WAITING,
};
use crate::{Attempt, Config, CustomCheck, Error, Finding};

/// A list of the program's own checks, to be added to gates, holds and recoveries.
pub struct nodegate_custom_checks(Vec<(String, CustomCheck)>);

/// One call of a custom check's function. It is valid until that returns.
pub struct nodegate_attempt<'a> {
    attempt: &'a Attempt<'a>,
    message: String,
    warnings: Vec<String>,
}

/// Checks once, and returns a NODEGATE_STATE_ constant. Any other value fails the check.
///
/// It runs on a thread of nodegate's, with a stack of 2 MiB and all signals blocked, and never twice at once. It
/// must return: no longjmp(), no exception and no pthread_exit(). If it outlasts the check's timeout,
/// the check is waiting, and the function is not called again until it has returned. A call that ends
/// meanwhile waits a second for it, and then leaves its thread behind. So link a plugin that has such
/// a function with `-z nodelete`.
pub type nodegate_check_fn =
    Option<unsafe extern "C" fn(user_data: *mut c_void, attempt: *mut nodegate_attempt) -> c_int>;

/// Called once, on any thread, when the check's function has returned and will not be called again.
pub type nodegate_free_fn = Option<unsafe extern "C" fn(user_data: *mut c_void)>;

struct UserData {
    pointer: *mut c_void,
    free: nodegate_free_fn,
}

// SAFETY: the header says that both functions are called on other threads.
unsafe impl Send for UserData {}

impl Drop for UserData {
    fn drop(&mut self) {
        if let Some(free) = self.free {
            // SAFETY: the caller gave the two together, and this is the last use of the pointer.
            unsafe { free(self.pointer) };
        }
    }
}

pub(super) fn each(checks: Option<&nodegate_custom_checks>) -> impl Iterator<Item = CustomCheck> {
    checks.into_iter().flat_map(|list| list.0.iter().map(|(_, check)| check.clone()))
}

fn finding(state: c_int, attempt: nodegate_attempt<'_>) -> Finding {
    let nodegate_attempt { message, warnings, .. } = attempt;
    let found = match state {
        NODEGATE_STATE_READY => Finding::ready(message),
        NODEGATE_STATE_WAITING => Finding::waiting(message),
        NODEGATE_STATE_FAILED => Finding::failed(message),
        NODEGATE_STATE_SKIPPED => Finding::skipped(message),
        _ => Finding::failed(format_args!("returned {state}, expected a NODEGATE_STATE_ constant")),
    };
    warnings.into_iter().fold(found, Finding::with_warning)
}

/// Makes an empty list. Never returns NULL.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_custom_checks_new() -> Box<nodegate_custom_checks> {
    Box::new(nodegate_custom_checks(Vec::new()))
}

/// Adds a required check, which shows in reports with the kind "custom". `free_user_data` may be
/// NULL. It is called also if this call fails, and after that `user_data` is not used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_custom_checks_add(
    checks: Option<&mut nodegate_custom_checks>,
    name: *const c_char,
    function: nodegate_check_fn,
    user_data: *mut c_void,
    free_user_data: nodegate_free_fn,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    // SAFETY: the header asks for NULL or a C string.
    let name = unsafe { c_str(name) };
    guard(error, || {
        let user_data = UserData { pointer: user_data, free: free_user_data };
        let (checks, function) = (required(checks, "checks")?, required(function, "function")?);
        let name = utf8(required(name, "name")?, "name")?;
        let check = CustomCheck::new(name, move |attempt| {
            // All of it, since a closure would otherwise capture only the pointer.
            let user_data = &user_data;
            let message = "the check gave no message".to_owned();
            let mut attempt = nodegate_attempt { attempt, message, warnings: Vec::new() };
            // SAFETY: the caller gave the function and its data together, and `attempt` outlives it.
            finding(unsafe { function(user_data.pointer, &raw mut attempt) }, attempt)
        });
        let mut trial = Config::default();
        each(Some(checks)).chain([check.clone()]).try_for_each(|check| trial.add_check(check))?;
        checks.0.push((name.to_owned(), check));
        Ok(())
    })
}

/// Applies "key=value" to the check with this name. The keys are those that all checks take, such as
/// timeout (10 s by default), settle, required and feature; and interval, the pause between calls
/// while the check does not pass (250 ms by default). After an error the check is as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_custom_checks_set(
    checks: Option<&mut nodegate_custom_checks>,
    name: *const c_char,
    assignment: *const c_char,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    // SAFETY: the header asks for NULL or C strings.
    let (name, assignment) = unsafe { (c_str(name), c_str(assignment)) };
    guard(error, || {
        let name = utf8(required(name, "name")?, "name")?;
        let found = required(checks, "checks")?.0.iter_mut().find(|(known, _)| known == name);
        let (_, check) =
            found.ok_or_else(|| Error::InvalidArgument(format!("no check is named {name:?}")))?;
        Ok(check.set(utf8(required(assignment, "assignment")?, "assignment")?)?)
    })
}

/// Frees a list. A gate that was given its checks keeps them.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_custom_checks_free(checks: Option<Box<nodegate_custom_checks>>) {
    guarded_drop(checks);
}

/// Adds the checks to a gate. After an error the gate is as it was.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_gate_add_checks(
    gate: Option<&mut nodegate_gate>,
    checks: Option<&nodegate_custom_checks>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    guard(error, || {
        let gate = required(gate, "gate")?;
        let mut config = gate.0.clone();
        each(Some(required(checks, "checks")?)).try_for_each(|check| config.add_check(check))?;
        gate.0 = config;
        Ok(())
    })
}

/// Says what was expected and what was found. It is shown as one line, and need not be UTF-8.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_attempt_set_message(
    attempt: Option<&mut nodegate_attempt>,
    message: *const c_char,
) {
    // SAFETY: the header asks for NULL or a C string.
    if let Some((attempt, message)) = attempt.zip(unsafe { c_str(message) }) {
        attempt.message = message.to_string_lossy().into_owned();
    }
}

/// Adds a warning, which is shown but holds nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_attempt_warn(
    attempt: Option<&mut nodegate_attempt>,
    line: *const c_char,
) {
    // SAFETY: the header asks for NULL or a C string.
    if let Some((attempt, line)) = attempt.zip(unsafe { c_str(line) }) {
        attempt.warnings.push(line.to_string_lossy().into_owned());
    }
}

/// How long the function may still take.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_attempt_time_left_ms(attempt: Option<&nodegate_attempt>) -> i64 {
    attempt.map_or(0, |handle| convert::millis(handle.attempt.time_left()))
}

/// Whether the function should give up, since its time is over or its answer is no longer wanted. It
/// should then return NODEGATE_STATE_WAITING.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_attempt_is_cancelled(attempt: Option<&nodegate_attempt>) -> bool {
    attempt.is_some_and(|handle| handle.attempt.is_cancelled())
}
