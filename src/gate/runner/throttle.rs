//! How long to ignore a source of hints that keeps changing. Pure.

use std::time::Duration;

/// Changes that are further apart do not belong to one stream.
const CALM: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// A lone change, or a short burst, is passed on at once. The longer a stream lasts, as when a
/// routing daemon or a container runtime is busy, the longer the pauses.
#[derive(Debug, Default)]
pub(super) struct Throttle {
    /// When the stream began, and its last change.
    stream: Option<(Duration, Duration)>,
}

impl Throttle {
    pub(super) fn note_change(&mut self, now: Duration) {
        let going_on = self.stream.filter(|(_, last)| now - *last < CALM);
        self.stream = Some((going_on.map_or(now, |(began, _)| began), now));
    }

    /// `None` if the source is to be listened to.
    pub(super) fn pause_left(&self, now: Duration) -> Option<Duration> {
        let (began, last) = self.stream?;
        let end = last + MAX_PAUSE.min((last - began) / 20);
        (end > now).then(|| end - now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lasting_stream_is_slowed_and_calm_ends_that() {
        let (mut throttle, ms) = (Throttle::default(), Duration::from_millis);
        throttle.note_change(ms(0));
        assert_eq!(throttle.pause_left(ms(0)), None);
        throttle.note_change(ms(100));
        assert_eq!(throttle.pause_left(ms(100)), Some(ms(5)));
        (1..=60).for_each(|second| throttle.note_change(ms(1000 * second)));
        assert_eq!(throttle.pause_left(ms(60_000)), Some(MAX_PAUSE));
        assert_eq!(throttle.pause_left(ms(61_000)), None);
        throttle.note_change(ms(63_000));
        assert_eq!(throttle.pause_left(ms(63_000)), None);
    }
}
