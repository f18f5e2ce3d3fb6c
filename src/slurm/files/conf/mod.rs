//! Reads Slurm's configuration files, with their includes, as Slurm does.

mod line;
mod stamp;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub(crate) use line::{Line, Pairs};
pub(crate) use stamp::{Stamp, change_time};

use crate::report::Fault;
use crate::slurm::slurmd::version::{GetVersion, SlurmVersion};
use crate::{sys, text};

/// For slurm.conf, gres.conf and all that they include, together.
const MAX_TOTAL_MIB: u64 = 64;
const MAX_LINES: usize = 1 << 19;
const MAX_LINE_MIB: usize = 4;
const MAX_FILES: usize = 4096;
const MAX_INCLUDE_DEPTH: usize = 32;

/// Takes each line in turn, and says what is wrong with it if Slurm would refuse it.
pub(super) type Visit<'a> = &'a mut dyn FnMut(&Line) -> Result<(), String>;

pub(super) struct Reader<'a> {
    /// slurm.conf's folder.
    folder: PathBuf,
    version: GetVersion<'a>,
    bytes_read: u64,
    lines_read: usize,
    /// For `%c` in an include.
    cluster_name: Option<String>,
    /// Every file that was read or missed, in order.
    pub(super) stamps: Vec<Stamp>,
}

impl<'a> Reader<'a> {
    pub(super) fn beside(slurm_conf: &Path, version: GetVersion<'a>) -> Self {
        let folder = slurm_conf.with_file_name("");
        Self {
            folder,
            version,
            bytes_read: 0,
            lines_read: 0,
            cluster_name: None,
            stamps: Vec::new(),
        }
    }

    /// Reads a file that must exist.
    pub(super) fn read(&mut self, path: &Path, visit: Visit<'_>) -> Result<(), Fault> {
        self.cluster_name = None;
        self.read_nested(path, 0, visit)
    }

    /// Reads a file if it exists, and says whether it does.
    pub(super) fn read_optional(&mut self, path: &Path, visit: Visit<'_>) -> Result<bool, Fault> {
        let stamp = Stamp::take(path);
        if path.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            self.stamps.push(stamp);
            return Ok(false);
        }
        self.read(path, visit).map(|()| true)
    }

    fn read_nested(&mut self, path: &Path, depth: usize, visit: Visit<'_>) -> Result<(), Fault> {
        let bytes = self.load(path)?;
        for line in line::split(&String::from_utf8_lossy(&bytes)) {
            self.admit(&line, path)?;
            let refuse = |problem: String| {
                let message = format!("{}:{}: {problem}", path.display(), line.number);
                match line.is_open {
                    true => Fault::waiting(message + "; is the file still being written?"),
                    false => Fault::failed(message),
                }
            };
            let Some(name) = line.include() else {
                self.note_cluster_name(&line);
                visit(&line).map_err(refuse)?;
                continue;
            };
            if depth == MAX_INCLUDE_DEPTH {
                return Err(Fault::failed(format!(
                    "{} is included more than {MAX_INCLUDE_DEPTH} deep; does it include itself?",
                    path.display()
                )));
            }
            if let Some(included) = self.locate(name, path).map_err(refuse)? {
                self.read_nested(&included, depth + 1, visit)?;
            }
        }
        Ok(())
    }

    fn admit(&mut self, line: &Line, path: &Path) -> Result<(), Fault> {
        self.lines_read += 1;
        let excess = if self.lines_read > MAX_LINES {
            format!("takes Slurm's configuration past the limit of {MAX_LINES} lines")
        } else if line.text.len() > MAX_LINE_MIB << 20 {
            format!("is longer than the limit of {MAX_LINE_MIB} MiB")
        } else {
            return Ok(());
        };
        Err(Fault::past_limit(format!("{}:{} {excess}", path.display(), line.number)))
    }

    fn note_cluster_name(&mut self, line: &Line) {
        const KEY: &str = "ClusterName";
        let start = line.text.trim_start().get(..KEY.len());
        if start.is_some_and(|start| start.eq_ignore_ascii_case(KEY)) {
            self.cluster_name = line.pairs().leading(KEY).map(str::to_ascii_lowercase);
        }
    }

    fn locate(&self, name: &str, including: &Path) -> Result<Option<PathBuf>, String> {
        // Slurm takes no globs. Where it starts at all, it was told to pass over them.
        if name.contains('*') && (self.version)().is_none_or(SlurmVersion::can_skip_globs) {
            return Ok(None);
        }
        let name = match &self.cluster_name {
            Some(cluster) => name.replace("%c", cluster),
            None if name.contains("%c") => return Err("%c needs an earlier ClusterName".to_owned()),
            None => name.to_owned(),
        };
        let (beside, usual) = (including.with_file_name("").join(&name), self.folder.join(name));
        let is_old = || (self.version)().is_some_and(SlurmVersion::includes_relative_to_includer);
        Ok(Some(if beside != usual && is_old() { beside } else { usual }))
    }

    fn load(&mut self, path: &Path) -> Result<Vec<u8>, Fault> {
        let shown = path.display();
        if self.stamps.len() >= MAX_FILES {
            return Err(Fault::past_limit(format!(
                "{shown} is past the limit of {MAX_FILES} files"
            )));
        }
        // Before reading, so that a write in between shows as a change next time.
        let mut stamp = Stamp::take(path);
        self.bytes_read = self.bytes_read.saturating_add(stamp.version.map_or(0, |v| v.size));
        let bytes = match self.bytes_read > MAX_TOTAL_MIB << 20 {
            true => Err(ErrorKind::FileTooLarge.into()),
            false => sys::read_bounded(path, MAX_TOTAL_MIB),
        };
        let mut hasher = DefaultHasher::new();
        bytes.as_ref().ok().hash(&mut hasher);
        stamp.content = hasher.finish();
        self.stamps.push(stamp);
        bytes.map_err(|error| match error.kind() {
            ErrorKind::FileTooLarge => Fault::past_limit(format!(
                "{shown} takes Slurm's configuration past the limit of {MAX_TOTAL_MIB} MiB"
            )),
            ErrorKind::NotFound => Fault::waiting(format!("{shown} does not exist yet")),
            _ => Fault::waiting(format!("cannot read {shown}: {}", text::cause(&error))),
        })
    }
}
