//! Trouble of nodegate's own during one look, such as a lack of descriptors.
//!
//! A failed read often becomes an empty list or a sentence long before there is a verdict. So the
//! trouble is noted on the side, for the thread, and whoever began the look asks at its end.

use std::cell::Cell;
use std::io;

use nix::errno::Errno;

use super::Waker;

/// The most that a plain read, a name lookup or the loader has open at once.
const SPARE_DESCRIPTORS: usize = 3;

thread_local! {
    static NOTED: Cell<Option<String>> = const { Cell::new(None) };
}

/// Runs `look`. With a cause, its result says nothing about the node, whether good or bad.
pub(crate) fn during<T>(look: impl FnOnce() -> T) -> (T, Option<String>) {
    let outer = NOTED.take();
    try_descriptors();
    let result = look();
    try_descriptors();
    let cause = NOTED.take();
    NOTED.set(outer.or_else(|| cause.clone()));
    (result, cause)
}

/// Makes another attempt after one that met trouble and gave `true`. Only the last one's counts.
pub(crate) fn repeating<T>(mut attempt: impl FnMut() -> (T, bool)) -> T {
    let outer = NOTED.take();
    loop {
        let ((result, may_repeat), cause) = (attempt(), NOTED.take());
        if cause.is_none() || !may_repeat {
            NOTED.set(outer.or(cause));
            return result;
        }
    }
}

/// Keeps the first cause, since later ones follow from it.
pub(crate) fn note(cause: &str) {
    NOTED.set(NOTED.take().or_else(|| Some(cause.to_owned())));
}

/// Whether an error means a lack of descriptors or memory.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

pub(crate) fn note_shortage(error: &io::Error) {
    if let Some(code) = error.raw_os_error().filter(|_| is_shortage(error)) {
        note(&Errno::from_raw(code).desc().to_lowercase());
    }
}

/// The same for the start of a process or thread, where `EAGAIN` means that none is left.
pub(crate) fn note_failed_start(error: &io::Error) {
    match error.raw_os_error() {
        Some(libc::EAGAIN) => note("no process or thread can be started"),
        _ => note_shortage(error),
    }
}

/// Finds a shortage that foreign code, or a read whose error is dropped, would not tell of.
fn try_descriptors() {
    let _spare = [(); SPARE_DESCRIPTORS].map(|()| Waker::new().inspect_err(note_shortage));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cause_of(note: fn(&io::Error), code: i32) -> Option<String> {
        during(|| note(&io::Error::from_raw_os_error(code))).1
    }

    #[test]
    fn only_a_shortage_is_our_own() {
        assert_eq!(cause_of(note_shortage, libc::EMFILE).unwrap(), "too many open files");
        assert_eq!(cause_of(note_shortage, libc::ENOENT), None);
        assert_eq!(cause_of(note_shortage, libc::EAGAIN), None);
        assert!(cause_of(note_failed_start, libc::EAGAIN).is_some());
    }

    #[test]
    fn trouble_counts_only_if_the_last_attempt_meets_it() {
        let look = |troubled: u32, allowed: u32| {
            let mut attempts = 0;
            during(|| {
                repeating(|| {
                    attempts += 1;
                    (attempts <= troubled).then(|| note("no turn"));
                    (attempts, attempts < allowed)
                })
            })
        };
        assert_eq!(look(2, 5), (3, None));
        assert_eq!(look(9, 5), (5, Some("no turn".to_owned())));
    }

    #[test]
    fn a_look_has_its_own_first_cause_and_those_of_looks_within() {
        note("earlier");
        assert_eq!(during(|| ()).1, None);
        let (_, cause) = during(|| (during(|| note("first")), note("second")));
        assert_eq!(cause.unwrap(), "first");
    }
}
