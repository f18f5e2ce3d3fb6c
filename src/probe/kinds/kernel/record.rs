//! One record of `/dev/kmsg`: `PREFIX,SEQUENCE,MICROSECONDS,FLAGS;MESSAGE`. Pure.

use std::time::Duration;

/// The prefix is eight times the facility, plus the level.
const LEVELS: u32 = 8;
pub(super) const INFO: u32 = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Record<'a> {
    prefix: u32,
    pub(super) sequence: u64,
    /// Since the kernel started.
    pub(super) time: Duration,
    /// The kernel has spelled out each byte that is not printable, so this is one line.
    pub(super) message: &'a str,
}

impl<'a> Record<'a> {
    /// `None` for the lines that follow a record, which begin with a space.
    pub(super) fn parse(line: &'a str) -> Option<Self> {
        let (head, message) = line.split_once(';')?;
        let mut fields = head.split(',');
        Some(Self {
            prefix: fields.next()?.parse().ok()?,
            sequence: fields.next()?.parse().ok()?,
            time: Duration::from_micros(fields.next()?.parse().ok()?),
            message: message.trim_end(),
        })
    }

    /// `None` unless the kernel has written it. No process can write with facility 0.
    pub(super) fn level(&self) -> Option<u32> {
        (self.prefix < LEVELS).then_some(self.prefix)
    }
}
