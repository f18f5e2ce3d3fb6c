//! Parsers for values, as people type them. Each error says what was expected.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use glob::Pattern;

use super::did_you_mean;

/// The longest duration that a key takes.
pub(crate) const MAX_DURATION: Duration = Duration::from_secs(7 * 24 * 3600);

pub(crate) fn boolean(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("expected true or false".to_owned()),
    }
}

pub(crate) fn count(text: &str) -> Result<usize, String> {
    number(text, 1..=4096)
}

pub(crate) fn number(text: &str, range: RangeInclusive<usize>) -> Result<usize, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number
        .ok_or_else(|| format!("expected a whole number from {} to {}", range.start(), range.end()))
}

pub(crate) fn absolute_path(text: &str) -> Result<PathBuf, String> {
    let path = Some(PathBuf::from(text)).filter(|path| path.is_absolute() && !text.contains('\0'));
    path.ok_or_else(|| "expected a path that starts with /".to_owned())
}

/// One of a few words, in any case.
pub(crate) fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        did_you_mean(text, &words)
    })
}

/// Seconds, or a number with a unit.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let duration = Some(long_duration(text)?).filter(|duration| *duration <= MAX_DURATION);
    duration.ok_or_else(|| "expected at most 7 days".to_owned())
}

/// The same of any length, for what sets no timer.
pub(crate) fn long_duration(text: &str) -> Result<Duration, String> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("in which \"M\" could be minutes or months; write \"m\" or \"min\"".to_owned());
    }
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    duration.ok_or_else(|| "expected seconds, or a duration such as \"90s\" or \"5m\"".to_owned())
}

/// Gigabits a second, with or without the unit.
pub(crate) fn rate(text: &str) -> Result<f64, String> {
    let number = text.trim_end_matches(|c: char| c.is_alphabetic() || c == '/');
    let unit = &text[number.len()..];
    if unit.starts_with("GB") {
        return Err("in which \"GB\" could be bytes or bits; write the rate in Gb/s".to_owned());
    }
    let units = ["", "g", "gb", "gb/s", "gb/sec", "gbps", "gbit", "gbit/s"];
    let is_gigabits = units.iter().any(|known| known.eq_ignore_ascii_case(unit));
    let rate = number.trim_end().parse().ok();
    rate.filter(|rate| is_gigabits && (0.0..=100_000.0).contains(rate))
        .ok_or_else(|| "expected a rate in Gb/s up to 100000, such as 400 or \"400G\"".to_owned())
}

/// A name, which may hold `*`, `?` and `[...]`.
pub(crate) fn pattern(text: &str) -> Result<Pattern, String> {
    // A list would be taken as one name that never appears.
    if text.contains([',', ' ', '{']) {
        return Err("expected one name or a pattern such as \"ib*\" or \"ib[01]\"; \
                    for several, make one check each"
            .to_owned());
    }
    Pattern::new(text).map_err(|error| format!("which is not a valid pattern: {}", error.msg))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_as_people_type_them() {
        for text in ["90", "90.0", "90s", "90 S", "1m30s", "1min 30sec", "1.5 Minutes"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        assert_eq!(duration("250MS"), Ok(Duration::from_millis(250)));
        assert_eq!(duration("0"), Ok(Duration::ZERO));
    }

    #[test]
    fn ambiguous_or_absurd_durations_are_refused() {
        assert!(duration("5M").unwrap_err().contains("minutes or months"));
        assert!(duration("8d").unwrap_err().contains("at most 7 days"));
        for text in ["5:00", "-1", "nan", "inf", "1e300", "soon", "1,5s"] {
            assert!(duration(text).unwrap_err().contains("expected seconds"), "{text}");
        }
    }

    #[test]
    fn rates_as_people_type_them() {
        for text in ["400", "400.0", "400G", "400 Gb/s", "400gbps", "400 Gb/sec"] {
            assert_eq!(rate(text), Ok(400.0), "{text}");
        }
        assert!(rate("50GB/s").unwrap_err().contains("bytes or bits"));
        for text in ["400M", "NDR", "-1", "nan", "400000000000"] {
            assert!(rate(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_list_is_not_taken_for_a_pattern() {
        assert!(pattern("ib[01]").unwrap().matches("ib1"));
        for text in ["ib0,ib1", "ib0 ib1", "ib{0,1}", "ib[0"] {
            assert!(pattern(text).is_err(), "{text}");
        }
    }
}
