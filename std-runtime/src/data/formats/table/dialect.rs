//! How a file separates its cells. Every CSV file that fedkern reads gets its reader here.

use std::io::Read;

use csv::{Reader, ReaderBuilder};

use super::layout::SAMPLE_ROWS;
use super::rows::Rows;

/// In order of preference: a comma or a space may also be inside a cell.
const SEPARATORS: [u8; 5] = *b"\t;|, ";

#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    pub(super) separator: u8,
    /// The rows above the table that only declare its separator: 0 or 1.
    pub declaring_rows: usize,
}

impl Dialect {
    /// The one that sets the most numbers free: in rows of the `width` that is expected, and else in any.
    pub(super) fn of_numbers(text: &str, width: usize) -> Self {
        Self::best(text, |rows| {
            let split = rows.take(SAMPLE_ROWS).filter(|row| row.len() > 1 && !row.is_comment());
            split.fold((0, 0, 0), |(in_full_rows, in_all, rows), row| {
                let numbers = row.numbers();
                (in_full_rows + if row.len() < width { 0 } else { numbers }, in_all + numbers, rows + 1)
            })
        })
    }

    /// The one under which the header starts with fedkern's own names. Any other cell may hold any separator.
    pub fn of_header(text: &str) -> Self {
        let is_name = |cell: &str| cell.chars().all(|letter| letter.is_ascii_alphabetic() || letter == '_');
        Self::best(text, |mut rows| {
            let names = rows.next().map_or(0, |row| row.cells().take(2).filter(|cell| is_name(cell)).count());
            (names, rows.dialect.separator == b',')
        })
    }

    /// What Excel's `sep=;` on the first line says, or else the one whose rows get the highest score.
    fn best<Score: Ord>(text: &str, score: impl Fn(Rows) -> Score) -> Self {
        let first_line = text.lines().next().unwrap_or_default().trim_matches('"');
        if let Some((key, &[separator, ..])) = first_line.as_bytes().split_at_checked(4)
            && key.eq_ignore_ascii_case(b"sep=")
            && separator.is_ascii()
        {
            return Self { separator, declaring_rows: 1 };
        }
        // Of equals the last wins.
        let candidates = SEPARATORS.into_iter().rev().map(|separator| Self { separator, declaring_rows: 0 });
        candidates.max_by_key(|&dialect| score(Rows::new(text, dialect))).expect("there are separators")
    }

    /// A reader that gives every row, of whatever length, the header too.
    pub fn reader<R: Read>(self, source: R) -> Reader<R> {
        ReaderBuilder::new().delimiter(self.separator).has_headers(false).flexible(true).from_reader(source)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_decides_whatever_the_other_cells_hold() {
        for (text, separator) in [
            ("id\nab,\n", b','),
            ("id , gateway\nab , gate 1\n", b','),
            ("id\t,client\nab\t,1\n", b','),
            ("id;gateway\nab;1,2,3\n", b';'),
            ("\u{feff}\"round\";\"client\"\n1;2\n", b';'),
            ("client\trows\tclass_a,b,c,d\n", b'\t'),
        ] {
            assert_eq!(Dialect::of_header(text).separator, separator, "{text:?}");
        }
    }
}
