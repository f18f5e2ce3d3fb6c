//! The end of a program's output, however much there is.

const KEPT_BYTES: usize = 4096;
const QUOTED_LINES: usize = 3;
const QUOTED_CHARS: usize = 300;

#[derive(Debug, Default)]
pub(super) struct Tail(Vec<u8>);

impl Tail {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.0.extend(&bytes[bytes.len().saturating_sub(KEPT_BYTES)..]);
        self.0.drain(..self.0.len().saturating_sub(KEPT_BYTES));
    }

    /// The last few lines, joined.
    pub(super) fn quote(&self) -> String {
        let text = String::from_utf8_lossy(&self.0);
        let lines: Vec<_> =
            text.split(['\n', '\r']).map(str::trim).filter(|l| !l.is_empty()).collect();
        let joined = lines[lines.len().saturating_sub(QUOTED_LINES)..].join(" | ");
        joined.chars().skip(joined.chars().count().saturating_sub(QUOTED_CHARS)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_is_kept() {
        let mut tail = Tail::default();
        (0..100).for_each(|_| tail.push(&[b'x'; 9000]));
        assert_eq!((tail.0.len(), tail.quote().len()), (KEPT_BYTES, QUOTED_CHARS));
        tail.push(b"\none\r\n\n tw");
        tail.push(b"o\n\xff\n");
        assert_eq!(tail.quote(), "one | two | \u{fffd}");
    }
}
