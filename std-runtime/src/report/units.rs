//! Figures as people read them.

/// Rounded to that many significant digits, without trailing zeros, and with an exponent if far from 1.
pub(super) fn rounded(value: f64, digits: usize) -> String {
    let value = format!("{value:.*e}", digits - 1).parse().unwrap_or(value) + 0.0;
    if value == 0.0 || (1e-4..1e7).contains(&f64::abs(value)) {
        value.to_string()
    } else {
        format!("{value:e}")
    }
}

/// A loss or an error. Those of a usual size have four decimals, so that they line up in a column.
pub(super) fn figure(value: f64) -> String {
    if (0.01..100.0).contains(&value) { format!("{value:.4}") } else { rounded(value, 4) }
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

/// The decimal unit that suits so many bytes, and its size.
pub(super) fn byte_unit(bytes: f64) -> (&'static str, f64) {
    let units = [("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)];
    units.into_iter().find(|&(_, size)| bytes >= size).unwrap_or(("B", 1.0))
}

pub(super) fn bytes(bytes: f64) -> String {
    let (unit, size) = byte_unit(bytes);
    format!("{} {unit}", rounded(bytes / size, 3))
}

pub(super) fn seconds(seconds: f64) -> String {
    format!("{} s", rounded(seconds, 3))
}

/// With commas between the thousands.
pub(super) fn count(count: usize) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", self::count(count / 1000), count % 1000),
    }
}

/// So many of a thing, given its name for one and for several.
pub(super) fn counted(count: usize, [one, several]: [&str; 2]) -> String {
    format!("{} {}", self::count(count), if count == 1 { one } else { several })
}

/// At most `limit` characters, on one line.
pub(super) fn shortened(text: &str, limit: usize) -> String {
    // These would turn the rest of a line around, or are no characters at all.
    let is_harmful =
        |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}');
    let shown = text.chars().map(|c| if c.is_control() || is_harmful(c) { ' ' } else { c });
    if text.chars().count() <= limit {
        shown.collect()
    } else {
        shown.take(limit - 1).chain(['…']).collect()
    }
}

/// The same, but it is the middle that goes, since long names often differ only at their ends.
pub(super) fn elided(text: &str, limit: usize) -> String {
    let len = text.chars().count();
    if len <= limit {
        return shortened(text, limit);
    }
    let end = String::from_iter(text.chars().skip(len - limit / 2));
    shortened(text, limit - limit / 2) + &shortened(&end, limit)
}

/// The least and the greatest of the finite values, if there are any.
pub(super) fn extent(values: impl IntoIterator<Item = f64>) -> Option<(f64, f64)> {
    let finite = values.into_iter().filter(|value| value.is_finite());
    finite.map(|value| (value, value)).reduce(|(low, high), (value, _)| (low.min(value), high.max(value)))
}

pub(super) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
