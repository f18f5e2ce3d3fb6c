//! Reads `/dev/kmsg` line by line from its oldest record, and sleeps while it has none.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::findings::Findings;
use crate::probe::EventSource;
use crate::sys::{self, PathWatch, Waker};

/// The kernel drops a record that does not fit in the buffer, and has none that is longer.
const MAX_RECORD: usize = 8192;
/// So many lines are read before the lock is let go, and the time is looked at.
const BATCH: usize = 1024;
const REOPEN_INTERVAL: Duration = Duration::from_secs(30);
const DEVICE: u64 = libc::makedev(1, 11);

/// A check and its listener share it, so each record is read once.
pub(super) struct Log {
    path: PathBuf,
    reader: Mutex<Option<Reader>>,
    pub(super) findings: Mutex<Findings>,
}

struct Reader {
    lines: BufReader<Arc<File>>,
    /// The start of a line whose end is still to come.
    line: Vec<u8>,
    /// `None` for the kernel's own log.
    plain_file: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Batch {
    pub(super) is_last: bool,
    has_news: bool,
}

impl Log {
    pub(super) fn new(path: PathBuf, findings: Findings) -> Self {
        Self { path, reader: Mutex::new(None), findings: Mutex::new(findings) }
    }

    fn open(&self) -> io::Result<Reader> {
        // Some containers link it to their console, whose input is not ours to read.
        let facts = self.path.metadata()?;
        if !(facts.is_file() || (facts.file_type().is_char_device() && facts.rdev() == DEVICE)) {
            return Err(io::Error::other("it is not the kernel's log"));
        }
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.path)?;
        Ok(Reader {
            lines: BufReader::with_capacity(MAX_RECORD, Arc::new(file)),
            line: Vec::new(),
            plain_file: facts.is_file().then(|| facts.ino()),
        })
    }

    /// Whether a plain file has been replaced or emptied.
    fn is_stale(&self, reader: &mut Reader) -> bool {
        reader.plain_file.is_some_and(|inode| {
            let read = reader.lines.stream_position().unwrap_or_default();
            !self.path.metadata().is_ok_and(|now| now.ino() == inode && now.len() >= read)
        })
    }

    /// Never blocks.
    pub(super) fn read_batch(&self) -> io::Result<Batch> {
        let mut slot = self.reader.lock();
        slot.take_if(|reader| self.is_stale(reader));
        let mut reader = slot.take().map_or_else(|| self.open(), Ok)?;
        let batch = reader.read_batch(&mut self.findings.lock())?;
        *slot = Some(reader);
        Ok(batch)
    }

    /// Sleeps until there may be more to read. Says whether it was not stopped.
    fn await_more(&self, file_changes: &mut Option<PathWatch>, stop: &Waker) -> bool {
        let open = self
            .reader
            .lock()
            .as_ref()
            .map(|reader| (reader.lines.get_ref().clone(), reader.plain_file));
        let (source, timeout) = match (&open, &*file_changes) {
            (Some((log, None)), _) => (Some(log.as_fd()), Duration::from_secs(u32::MAX.into())),
            // A plain file is always readable.
            (Some(_), None) => {
                *file_changes = PathWatch::new(vec![self.path.clone()]).ok();
                (None, if file_changes.is_some() { Duration::ZERO } else { REOPEN_INTERVAL })
            }
            (_, Some(changes)) => (Some(changes.as_fd()), Duration::from_secs(u32::MAX.into())),
            (None, None) => (None, REOPEN_INTERVAL),
        };
        let sources = Vec::from_iter([stop.as_fd()].into_iter().chain(source));
        let is_stopped = sys::poll_readable(&sources, timeout)[0];
        file_changes.iter_mut().for_each(|changes| drop(changes.changed()));
        !is_stopped
    }
}

impl Reader {
    fn read_batch(&mut self, findings: &mut Findings) -> io::Result<Batch> {
        let (mut batch, now) = (Batch::default(), sys::uptime());
        for _ in 0..BATCH {
            let read = (&mut self.lines).take(MAX_RECORD as u64).read_until(b'\n', &mut self.line);
            match read.map_err(|error| (error.kind(), error)) {
                Ok(0) | Err((io::ErrorKind::WouldBlock, _)) => {
                    return Ok(Batch { is_last: true, ..batch });
                }
                // The kernel has overwritten some records. The next read gives the oldest that is left.
                Err((io::ErrorKind::BrokenPipe, _)) => {}
                Err((_, error)) => return Err(error),
                Ok(_) if self.line.ends_with(b"\n") => {
                    batch.has_news |= findings.take(&String::from_utf8_lossy(&self.line), now);
                    self.line.clear();
                }
                Ok(_) => self.line.truncate(MAX_RECORD),
            }
        }
        Ok(batch)
    }
}

impl EventSource for Log {
    fn follow(&self, stop: &Waker, tell: &dyn Fn()) {
        let mut file_changes = None;
        loop {
            let batch = self.read_batch().unwrap_or(Batch { is_last: true, has_news: false });
            if batch.has_news {
                tell();
            }
            let goes_on = match batch.is_last {
                true => self.await_more(&mut file_changes, stop),
                false => !sys::poll_readable(&[stop.as_fd()], Duration::ZERO)[0],
            };
            if !goes_on {
                return;
            }
        }
    }
}
