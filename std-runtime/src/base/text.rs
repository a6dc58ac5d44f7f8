//! Users' text on its way out: short in a message, and no formula in a spreadsheet.

/// A CSV cell that no spreadsheet will run as a formula, even one that splits lines at semicolons or tabs.
pub(crate) fn inert(text: &str) -> String {
    if text.parse::<f64>().is_ok_and(f64::is_finite) {
        return text.into();
    }
    let guarded = |piece: &str| {
        let start = piece.trim_start_matches(|letter: char| letter.is_whitespace() || letter == '"');
        if start.starts_with(['=', '+', '-', '@']) { format!("'{piece}") } else { piece.into() }
    };
    text.split_inclusive([';', '\t', '\r', '\n']).map(guarded).collect()
}

/// Names for a message, with the middle of a long list left out.
pub(crate) fn listed(names: &[String]) -> String {
    let quoted =
        |names: &[String]| names.iter().map(|name| format!("{:?}", clipped(name))).collect::<Vec<_>>();
    match names.len() {
        0 => "none".into(),
        1..=12 => quoted(names).join(", "),
        len => format!("{}, …, {}", quoted(&names[..8]).join(", "), quoted(&names[len - 2..]).join(", ")),
    }
}

/// As much of a cell as a message should show.
pub(crate) fn clipped(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// What notes have in common if they differ only in their numbers, and so are told once.
pub(crate) fn kind_of_note(note: &str) -> String {
    note.replace(|letter: char| letter.is_ascii_digit(), "")
}

/// A message, or a long part of one, with its middle left out if it has more than `limit` bytes. The start of a
/// message names the place, and its end gives the advice.
pub fn abridged(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.into();
    }
    let start = text.char_indices().take_while(|&(at, _)| at < limit / 2);
    let end = text.char_indices().skip_while(|&(at, _)| at < text.len() - limit / 2);
    start.chain([(0, '…')]).chain(end).map(|(_, letter)| letter).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_cell_starts_a_formula() {
        for (text, cell) in [
            ("=A1", "'=A1"),
            (" @x", "' @x"),
            ("-2+3", "'-2+3"),
            ("a;=A1", "a;'=A1"),
            ("a;\"=A1", "a;'\"=A1"),
            ("\t+A1\n-A1", "\t'+A1\n'-A1"),
            ("-1", "-1"),
            ("a-b; c=d", "a-b; c=d"),
        ] {
            assert_eq!(inert(text), cell);
        }
    }
}
