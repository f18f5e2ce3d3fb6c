//! Looking at files that may be on a mount which never answers.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Handler, NoAnswer, Post, Task, Worker};
use crate::sys::{self, Bell, Limit};
use crate::text;

/// How long a file that is needed before any check can start is waited for.
const EARLY_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct FileFacts {
    /// With all links resolved.
    pub(crate) real_path: String,
    pub(crate) is_file: bool,
    pub(crate) owner: u32,
    /// Since 1970.
    pub(crate) written_at: Duration,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Inspect(pub(crate) Vec<PathBuf>);

impl Inspect {
    /// Starts no worker for paths that are all local.
    pub(crate) fn sparing(
        self,
        worker: &mut Worker,
        limit: Limit<'_>,
    ) -> Result<<Self as Task>::Output, NoAnswer> {
        match sys::mounts::are_local(self.0.iter().map(PathBuf::as_path)) {
            true => Ok(self.run(&Post::default())),
            false => worker.run(&self, limit),
        }
    }
}

impl Task for Inspect {
    const NAME: &'static str = "inspect";
    type Output = Vec<Result<FileFacts, String>>;

    fn subject(&self) -> Option<String> {
        Some(format!("{:?}", self.0))
    }

    fn run(self, _: &Post<'_>) -> Self::Output {
        let inspect = |path: &PathBuf| {
            let file = path.metadata()?;
            Ok(FileFacts {
                real_path: path.canonicalize()?.to_string_lossy().into_owned(),
                is_file: file.is_file(),
                owner: file.uid(),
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

    fn run(self, _: &Post<'_>) -> Self::Output {
        let bytes = sys::read_bounded(&self.path, self.max_mib).map_err(|e| text::cause(&e))?;
        Ok(FileContent { bytes, distrust: sys::reason_to_distrust(&self.path) })
    }
}

/// Runs a task about `path` outside any check: at once if the path is local, and else in a worker.
pub(crate) fn run_early<T: Task>(task: T, path: &Path) -> Result<T::Output, NoAnswer> {
    if sys::mounts::is_local(path) {
        return Ok(task.run(&Post::default()));
    }
    let limit = Limit { deadline: Instant::now() + EARLY_TIMEOUT, interrupt: &Bell::new()? };
    Worker::new(const { &[Handler::of::<T>()] }).run(&task, limit)
}

/// `None` if there is no such file.
pub(crate) fn inspect_early(path: &Path) -> Result<Option<FileFacts>, NoAnswer> {
    Ok(run_early(Inspect(vec![path.to_owned()]), path)?.pop().and_then(Result::ok))
}
