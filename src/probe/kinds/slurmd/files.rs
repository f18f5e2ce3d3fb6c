//! File access that, outside the worker, stops short of any path which could hang.

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, Statvfs, statvfs};
use serde::{Deserialize, Serialize};

use crate::sys::locality::Locality;
use crate::worker::TaskContext;
use crate::{sys, text};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Unmet {
    Missing(String),
    /// It is not there, and may not have to be.
    Doubtful(String),
    /// It may well be met, and we cannot tell.
    Unverified(String),
    NeedsWorker,
}

/// The problem follows the path, as in "/a is empty".
pub(super) fn missing_unless(is_met: bool, path: &Path, problem: &str) -> Result<(), Unmet> {
    if is_met { Ok(()) } else { Err(Unmet::Missing(format!("{} {problem}", path.display()))) }
}

/// One that is not verified does not hide a later one that is missing.
pub(super) fn all_met(findings: impl Iterator<Item = Result<(), Unmet>>) -> Result<(), Unmet> {
    let mut result = Ok(());
    for found in findings {
        match found {
            doubt @ Err(Unmet::Unverified(_)) => result = doubt,
            found => found?,
        }
    }
    result
}

impl Unmet {
    pub(super) fn of(path: &Path, error: &io::Error) -> Self {
        let path = path.display();
        match error.kind() {
            ErrorKind::NotFound => {
                Self::Missing(format!("{path} does not exist (is its filesystem mounted?)"))
            }
            // slurmd is root and a job is not, so either may see more than we do.
            ErrorKind::PermissionDenied => {
                Self::Unverified(format!("{path}: {}", text::cause(error)))
            }
            _ => Self::Missing(format!("{path}: {}", text::cause(error))),
        }
    }
}

/// How closely a program is looked at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    WithLibraries,
    /// Finding those would take a quarter of a job hook's time.
    WithoutLibraries,
}

pub(super) enum Files<'a> {
    Local(&'a Locality, Depth),
    Any(&'a TaskContext<'a>),
}

impl<'a> Files<'a> {
    /// For what is not known to be safe on any path.
    pub(super) fn admit_anything(&self) -> Result<&'a TaskContext<'a>, Unmet> {
        if let Self::Any(context) = self { Ok(context) } else { Err(Unmet::NeedsWorker) }
    }

    fn admit(&self, path: &Path) -> Result<(), Unmet> {
        match self {
            Self::Local(locality, _) if !locality.is_local(path) => Err(Unmet::NeedsWorker),
            _ => Ok(()),
        }
    }

    /// Makes a call that touches nothing but `path`.
    pub(super) fn call<T>(
        &self,
        path: &Path,
        call: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<T, Unmet> {
        self.admit(path)?;
        call(path).map_err(|error| Unmet::of(path, &error))
    }

    /// The same, where it is no fault that the path does not exist.
    pub(super) fn call_if_present<T>(
        &self,
        path: &Path,
        call: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<Option<T>, Unmet> {
        self.call(path, |path| match call(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some),
        })
    }

    pub(super) fn metadata(&self, path: &Path) -> Result<Metadata, Unmet> {
        self.call(path, Path::metadata)
    }

    pub(super) fn usage(&self, path: &Path) -> Result<Statvfs, Unmet> {
        self.call(path, |path| Ok(statvfs(path)?))
    }

    /// For a place that a program is run from, or a library is loaded from.
    pub(super) fn allows_execution(&self, path: &Path) -> Result<(), Unmet> {
        let is_allowed = !self.usage(path)?.flags().contains(FsFlags::ST_NOEXEC);
        missing_unless(is_allowed, path, "is on a filesystem that is mounted noexec")
    }

    pub(super) fn exists(&self, path: &Path) -> Result<bool, Unmet> {
        Ok(self.call_if_present(path, Path::metadata)?.is_some())
    }

    pub(super) fn glob(&self, pattern: &Path) -> Result<Vec<PathBuf>, Unmet> {
        let fixed = sys::glob::fixed_part(pattern);
        self.admit(fixed)?;
        // A pattern for folders may lead into any mount.
        if fixed != pattern && Some(fixed) != pattern.parent() {
            self.admit_anything()?;
        }
        Ok(sys::glob::glob(pattern))
    }
}
