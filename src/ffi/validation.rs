//! Validating a configuration.

use std::ffi::{CString, c_char, c_int};
use std::mem::MaybeUninit;

use super::arguments::Arguments;
use super::convert::{Output, borrowed, c_str, c_string, c_strings, utf8};
use super::error::{NODEGATE_BAD_CONFIG, nodegate_error};
use super::guard::guard;
use crate::Validator;

/// What nodegate_validate() found.
pub struct nodegate_validation {
    errors: Vec<CString>,
    warnings: Vec<CString>,
    json: CString,
}

/// Tries a configuration against slurm.conf without running a check, as `nodegate validate` does.
///
/// `argv` holds "config=FILE" and whatever nodegate_gate_set() takes. With a `node` that is not NULL,
/// the JSON lists what that node would check. `validation` may be NULL; otherwise it receives an
/// object with NODEGATE_OK and NODEGATE_BAD_CONFIG.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_validate(
    argc: c_int,
    argv: *const *const c_char,
    node: *const c_char,
    validation: Option<&mut MaybeUninit<*mut nodegate_validation>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    let validation = Output::cleared(validation);
    guard(error, || {
        // SAFETY: the header asks for `argc` C strings in `argv`, and for NULL or a C string.
        let ((arguments, fault), node) = unsafe { (Arguments::read(argc, argv), c_str(node)) };
        fault.map_or(Ok(()), Err)?;
        let (file, settings) = arguments.file_and_settings();
        let mut validator = Validator::new().arguments(settings);
        if let Some(file) = file {
            validator = validator.config_file(file);
        }
        if let Some(node) = node {
            validator = validator.node(utf8(node, "node")?);
        }
        let found = validator.run()?;
        validation.give(nodegate_validation {
            errors: c_strings(&found.errors),
            warnings: c_strings(&found.warnings),
            json: c_string(&found.to_json()),
        });
        found
            .errors
            .first()
            .map_or(Ok(()), |line| Err(nodegate_error::new(NODEGATE_BAD_CONFIG, line)))
    })
}

/// The number of errors.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_validation_error_count(
    validation: Option<&nodegate_validation>,
) -> usize {
    validation.map_or(0, |found| found.errors.len())
}

/// An error, in one line with its place, by its index counted from 0; "" past the last.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_validation_error(
    validation: Option<&nodegate_validation>,
    index: usize,
) -> *const c_char {
    borrowed(validation.and_then(|found| found.errors.get(index)))
}

/// The number of warnings.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_validation_warning_count(
    validation: Option<&nodegate_validation>,
) -> usize {
    validation.map_or(0, |found| found.warnings.len())
}

/// A warning, in one line, by its index counted from 0; "" past the last.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_validation_warning(
    validation: Option<&nodegate_validation>,
    index: usize,
) -> *const c_char {
    borrowed(validation.and_then(|found| found.warnings.get(index)))
}

/// All of it, as `nodegate validate --json` prints it.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_validation_json(
    validation: Option<&nodegate_validation>,
) -> *const c_char {
    borrowed(validation.map(|found| &found.json))
}

/// Frees a validation.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_validation_free(validation: Option<Box<nodegate_validation>>) {
    drop(validation);
}
