//! Amounts of memory, as people write them.

use std::fmt;
use std::str::FromStr;

use bytesize::ByteSize;

use crate::base::Error;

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
        let text = text.trim().to_ascii_uppercase().replace(char::is_whitespace, " ");
        // To bytesize a bare `G` is 10⁹, and here it is 2³⁰.
        let bare = text.strip_suffix("IB").unwrap_or(&text);
        let suffix = match bare.chars().next_back() {
            Some('K' | 'M' | 'G' | 'T' | 'P' | 'E') => "IB",
            Some('B') => "",
            _ => "B",
        };
        match format!("{bare}{suffix}").parse() {
            Ok(ByteSize(bytes)) => Ok(Self(bytes)),
            Err(_) => Err(Error::setting("size", "must be a size such as 0, 512MiB or 2GiB")),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            ..1024 => write!(f, "{} bytes", self.0),
            bytes => write!(f, "{}", ByteSize(bytes).display().iec()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_written() {
        for (text, bytes) in [
            ("0", 0),
            ("12 B", 12),
            ("4096.0", 4096),
            ("2k", 2048),
            ("2kB", 2000),
            ("0.5MiB", 1 << 19),
            ("1T", 1 << 40),
        ] {
            assert_eq!(text.parse().ok(), Some(Size(bytes)), "{text}");
        }
        for text in ["", "G", "-1", "1,5G", "1e3", "1.2.3", "5 apples", "nan", "１G"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
