//! Looking at files that may be on a mount which never answers.

use std::collections::BTreeSet;
use std::fs::DirEntry;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{NoAnswer, Task, TaskContext, Worker};
use crate::sys::locality::Locality;
use crate::sys::{self, TimeLimit, Waker};
use crate::text;

/// How long a file that is needed before any check can start is waited for.
const ONE_OFF_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct FileFacts {
    /// With all links resolved.
    pub(crate) real_path: String,
    pub(crate) is_file: bool,
    /// Unix time.
    pub(crate) written_at: Duration,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Inspect(pub(crate) Vec<PathBuf>);

impl Inspect {
    pub(crate) fn run_inline_if_local(
        self,
        worker: &mut Worker,
        limit: TimeLimit<'_>,
    ) -> Result<<Self as Task>::Output, NoAnswer> {
        let is_local = Locality::read()
            .is_ok_and(|locality| self.0.iter().all(|path| locality.is_local(path)));
        run_inline_if(is_local, self, |task| worker.run(task, limit))
    }
}

/// A task about local files cannot get stuck, and so needs no worker.
fn run_inline_if<T: Task>(
    is_local: bool,
    task: T,
    in_worker: impl FnOnce(&T) -> Result<T::Output, NoAnswer>,
) -> Result<T::Output, NoAnswer> {
    if is_local { Ok(task.run(&TaskContext::default())) } else { in_worker(&task) }
}

impl Task for Inspect {
    const NAME: &'static str = "inspect";
    type Output = Vec<Result<FileFacts, String>>;

    fn subject(&self) -> Option<String> {
        Some(format!("{:?}", self.0))
    }

    fn run(self, _: &TaskContext<'_>) -> Self::Output {
        let inspect = |path: &PathBuf| {
            let file = path.metadata()?;
            Ok(FileFacts {
                real_path: path.canonicalize()?.to_string_lossy().into_owned(),
                is_file: file.is_file(),
                written_at: file
                    .modified()?
                    .duration_since(SystemTime::UNIX_EPOCH)
                    .unwrap_or_default(),
            })
        };
        self.0.iter().map(|path| inspect(path).map_err(|error| text::cause(&error))).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ReadFile {
    pub(crate) path: PathBuf,
    pub(crate) max_mib: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FileContent {
    pub(crate) bytes: Vec<u8>,
    /// Why root should not run what the file names.
    pub(crate) distrust: Option<String>,
}

impl Task for ReadFile {
    const NAME: &'static str = "read-file";
    type Output = Result<FileContent, String>;

    fn subject(&self) -> Option<String> {
        Some(self.path.display().to_string())
    }

    fn run(self, _: &TaskContext<'_>) -> Self::Output {
        let bytes = sys::read_bounded(&self.path, self.max_mib).map_err(|e| text::cause(&e))?;
        Ok(FileContent { bytes, distrust: sys::reason_to_distrust(&self.path) })
    }
}

/// Runs tasks about files outside any check: at once if the files are local, and else in a worker.
pub(crate) struct OneOffRunner(Locality);

impl OneOffRunner {
    pub(crate) fn new() -> Self {
        Self(Locality::read().unwrap_or_default())
    }

    pub(crate) fn run<'a, T: Task>(
        &self,
        task: T,
        paths: impl IntoIterator<Item = &'a Path>,
    ) -> Result<T::Output, NoAnswer> {
        let is_local = paths.into_iter().all(|path| self.0.is_local(path));
        run_inline_if(is_local, task, |task| {
            let interrupt = &Waker::new()?;
            Worker::only_for::<T>().run(task, TimeLimit::after(ONE_OFF_TIMEOUT, interrupt))
        })
    }
}

fn run_once<T: Task>(task: T, path: &Path) -> Result<T::Output, NoAnswer> {
    OneOffRunner::new().run(task, [path])
}

/// `None` if there is no such file.
pub(crate) fn inspect_once(path: &Path) -> Result<Option<FileFacts>, NoAnswer> {
    Ok(run_once(Inspect(vec![path.to_owned()]), path)?.pop().and_then(Result::ok))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ListFolder(pub(crate) PathBuf);

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Entries {
    /// Not even a link to nowhere has this name.
    Absent,
    /// In order.
    Names(Vec<String>),
    /// With the cause.
    NoFolder(String),
}

impl Task for ListFolder {
    const NAME: &'static str = "list-folder";
    type Output = Entries;

    fn subject(&self) -> Option<String> {
        Some(self.0.display().to_string())
    }

    fn run(self, _: &TaskContext<'_>) -> Entries {
        if self.0.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Entries::Absent;
        }
        let name = |entry: DirEntry| entry.file_name().to_string_lossy().into_owned();
        let list =
            || self.0.read_dir()?.map(|entry| entry.map(name)).collect::<io::Result<BTreeSet<_>>>();
        list().map_or_else(
            |error| Entries::NoFolder(text::cause(&error)),
            |all| Entries::Names(Vec::from_iter(all)),
        )
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FindEntry(PathBuf);

impl Task for FindEntry {
    const NAME: &'static str = "find-entry";
    type Output = bool;

    fn subject(&self) -> Option<String> {
        Some(self.0.display().to_string())
    }

    fn run(self, _: &TaskContext<'_>) -> bool {
        self.0.symlink_metadata().is_ok()
    }
}

/// Whether the name is surely taken, be it by a link to nowhere.
pub(crate) fn is_present(path: &Path) -> bool {
    run_once(FindEntry(path.to_owned()), path) == Ok(true)
}

/// The first of `paths` that is a file, and its real path. One that does not answer is passed over,
/// and is the error if no other is found.
pub(crate) fn first_file(
    paths: &[PathBuf],
    limit: TimeLimit<'_>,
) -> Result<Option<(PathBuf, PathBuf)>, (PathBuf, NoAnswer)> {
    let locality = Locality::read().unwrap_or_default();
    let mut unanswered = None;
    for path in paths {
        let task = Inspect(vec![path.clone()]);
        // A worker for each, since one that is stuck can be asked nothing else.
        let found = run_inline_if(locality.is_local(path), task, |task| {
            Worker::only_for::<Inspect>().run(task, limit.at_most(ONE_OFF_TIMEOUT))
        });
        match found.map(|mut found| found.pop()) {
            Ok(Some(Ok(file))) if file.is_file => {
                return Ok(Some((path.clone(), file.real_path.into())));
            }
            Ok(_) => {}
            Err(no_answer) => unanswered = unanswered.or(Some((path.clone(), no_answer))),
        }
    }
    unanswered.map_or(Ok(None), Err)
}
