//! `min_free`. Pure.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum MinFree {
    Bytes(f64),
    Percent(f64),
}

const PREFIXES: [&str; 5] = ["K", "M", "G", "T", "P"];

impl MinFree {
    /// As for `df`, `G` and `GiB` are powers of 1024, and `GB` of 1000.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number: Option<f64> = text[..text.len() - unit.len()].parse().ok();
        let unit = unit.trim_start().to_ascii_uppercase();
        let size = |(power, prefix): (i32, &str)| match unit.strip_prefix(prefix)? {
            "" | "I" | "IB" => Some(1024f64.powi(power)),
            "B" => Some(1000f64.powi(power)),
            _ => None,
        };
        let parsed = number.filter(|number| number.is_finite()).and_then(|number| match &*unit {
            "%" => (number <= 100.0).then_some(Self::Percent(number)),
            "B" => Some(Self::Bytes(number)),
            _ => Some(Self::Bytes(number * (1..).zip(PREFIXES).find_map(size)?)),
        });
        parsed.ok_or_else(|| {
            "expected a size with its unit or a share, such as \"20G\" or \"5%\"".to_owned()
        })
    }

    /// What there is, or what is missing. Either reads on from the path.
    pub(super) fn judge(self, free: f64, total: f64) -> Result<String, String> {
        let (needed, wanted) = match self {
            Self::Bytes(bytes) => (bytes, size(bytes)),
            Self::Percent(percent) => (total * percent / 100.0, format!("{percent}%")),
        };
        let found = format!("has {} of {} free", size(free), size(total));
        if free >= needed { Ok(found) } else { Err(format!("{found}, expected {wanted}")) }
    }
}

fn size(bytes: f64) -> String {
    let mut scaled =
        (1..).zip(PREFIXES).map(|(power, prefix)| (bytes / 1024f64.powi(power), prefix));
    let (number, prefix) =
        scaled.find(|(number, prefix)| *number < 1024.0 || *prefix == "P").unwrap_or_default();
    format!("{number:.1} {prefix}iB")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_as_people_type_them() {
        for text in ["1.5G", "1.5 GiB", "1536m", "1.5Gi"] {
            assert_eq!(MinFree::parse(text), Ok(MinFree::Bytes(1_610_612_736.0)), "{text}");
        }
        assert_eq!(MinFree::parse("2 TB"), Ok(MinFree::Bytes(2e12)));
        assert_eq!(MinFree::parse("5 %"), Ok(MinFree::Percent(5.0)));
        for text in ["10", "101%", "-1G", "G", "1,5G", "1X"] {
            assert!(MinFree::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_message_gives_expected_against_found() {
        let judge = |text| MinFree::parse(text).unwrap().judge(1048576.0, 104857600.0);
        assert_eq!(judge("1%").unwrap(), "has 1.0 MiB of 100.0 MiB free");
        assert_eq!(judge("1G").unwrap_err(), "has 1.0 MiB of 100.0 MiB free, expected 1.0 GiB");
    }
}
