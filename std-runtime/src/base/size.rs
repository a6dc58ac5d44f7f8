//! Amounts of memory, as people write them.

use std::fmt;
use std::str::FromStr;

use crate::base::Error;

const PREFIXES: [&str; 5] = ["", "K", "M", "G", "T"];

/// A number of bytes. As text it is such as `4096`, `512MiB`, `1.5G` (the same as `1.5GiB`) or `200MB`.
///
/// ```
/// use fedkern_runtime::Size;
///
/// assert_eq!("1.5 GiB".parse::<Size>()?, Size(3 << 29));
/// assert_eq!(Size(200_000_000).to_string(), "190.7 MiB");
/// # Ok::<(), fedkern_runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_uppercase();
        let (number, unit) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let scale =
            PREFIXES.iter().zip(0..).find_map(|(prefix, power)| match unit.trim().strip_prefix(prefix)? {
                "" | "IB" => Some(1024_f64.powi(power)),
                "B" => Some(1000_f64.powi(power)),
                _ => None,
            });
        let bytes =
            number.parse::<f64>().ok().zip(scale).map(|(number, scale)| Self((number * scale) as u64));
        bytes.ok_or_else(|| Error::setting("size", "must be a size such as 0, 512MiB or 2GiB"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.checked_ilog2().unwrap_or(0) as usize / 10).min(PREFIXES.len() - 1) {
            0 => write!(f, "{} bytes", self.0),
            power => write!(f, "{:.1} {}iB", self.0 as f64 / (1_u64 << (10 * power)) as f64, PREFIXES[power]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_written() {
        for (text, bytes) in
            [("0", 0), ("12 B", 12), ("2k", 2048), ("2kB", 2000), ("0.5MiB", 1 << 19), ("1T", 1 << 40)]
        {
            assert_eq!(text.parse().ok(), Some(Size(bytes)), "{text}");
        }
        for text in ["", "G", "-1", "1,5G", "1e3", "1.2.3", "5 apples", "nan", "１G"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
