//! Names the runs' folders, as `algorithm.name=fedavg,seed=0`. A resume finds a run by its name, so that does not
//! depend on the axes' other values.

use std::collections::HashSet;

use unicode_normalization::UnicodeNormalization;

/// With a checksum after it, this fits the shortest limit in use, the 143 bytes of an encrypted home folder.
const MAX_NAME_BYTES: usize = 130;
const MAX_VALUE_BYTES: usize = 40;

/// The names that are taken, as a file system that ignores letter case sees them.
#[derive(Default)]
pub(super) struct Names(HashSet<String>);

impl Names {
    pub fn claim<'a>(
        &mut self,
        case: Option<&'a str>,
        values: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> String {
        let pairs = case.map(|name| ("case", name)).into_iter().chain(values);
        let parts = pairs.map(|(key, value)| format!("{}={}", safe(key), safe(value)));
        let mut name = Vec::from_iter(parts).join(",");
        if name.len() > MAX_NAME_BYTES {
            name = with_checksum(start(&name, MAX_NAME_BYTES), &name);
        }
        while !self.0.insert(name.to_lowercase().nfc().collect()) {
            name = with_checksum(start(&name, MAX_NAME_BYTES), &name);
        }
        name
    }
}

/// The text itself, if shells and file systems take it as it is. Otherwise its plain words, and a checksum.
fn safe(text: &str) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "._+-".contains(letter);
    // Windows drops a dot at the end of a name.
    if text.chars().all(is_plain) && text.len() <= MAX_VALUE_BYTES && !text.ends_with('.') {
        return text.into();
    }
    let words = text.split(|letter| !is_plain(letter)).map(|word| word.trim_matches('.'));
    let words = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    // Paths differ at their ends.
    let shown = if text.contains(['/', '\\']) {
        end(&words, MAX_VALUE_BYTES)
    } else {
        start(&words, MAX_VALUE_BYTES)
    };
    with_checksum(shown, text)
}

fn with_checksum(shown: &str, whole: &str) -> String {
    format!("{}-{:08x}", shown.trim_matches('-'), crc32fast::hash(whole.as_bytes()))
}

fn start(text: &str, bytes: usize) -> &str {
    &text[..(0..=bytes).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0)]
}

fn end(text: &str, bytes: usize) -> &str {
    &text[(text.len().saturating_sub(bytes)..).find(|&at| text.is_char_boundary(at)).unwrap_or(0)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The checksums are those of Python's `zlib.crc32`.
    #[test]
    fn names_stay_as_they_are_so_that_a_later_release_finds_the_runs() {
        let mut names = Names::default();
        let mut claim = |case, values: &[_]| names.claim(case, values.iter().copied());
        assert_eq!(claim(Some("A"), &[("lr", "1e-3"), ("seed", "0")]), "case=A,lr=1e-3,seed=0");
        assert_eq!(claim(None, &[("k", "../a b.csv")]), "k=a-b.csv-a6ec47dc");
        assert_eq!([claim(Some("x"), &[]), claim(Some("X"), &[])], ["case=x", "case=X-a33e156b"]);
    }
}
