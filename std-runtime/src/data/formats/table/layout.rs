//! Works out a table's separator, header and first row from the top of its text.

use std::collections::{BTreeMap, HashSet};

use super::columns::folded;
use super::number::{counts_up, is_number};
use super::rows::{Dialect, Row, Rows, SAMPLE_ROWS, is_word};

pub(super) struct Layout {
    pub dialect: Dialect,
    pub header: Option<Vec<String>>,
    pub width: usize,
    /// The line that the data starts on, or after.
    pub first_line: u32,
    /// The line of the last title above the table, not counting comments.
    pub last_title: Option<u32>,
    /// The line of the first of those titles that could as well be data, as in a file that was sorted whole.
    pub stray_row: Option<u32>,
    /// Whether the first row of data could also be the header that pandas gives unnamed columns.
    pub starts_with_positions: bool,
    /// The header and the titles, which come again where files were joined.
    top: Vec<Vec<String>>,
}

impl Layout {
    /// `expected` are names that the header should hold. `None` if there are no rows, or none with
    /// numbers in a table that must have some.
    pub fn sniff(text: &str, expected: &[&str], may_be_all_words: bool) -> Option<Self> {
        let dialect = Dialect::of_numbers(text, 2);
        let rows: Vec<Row> = Rows::new(text, dialect).take(SAMPLE_ROWS).collect();
        let Some(body) = Body::of(&rows) else {
            return Self::of_words(dialect, &rows, expected).filter(|_| may_be_all_words);
        };
        let first_data = rows.iter().position(|row| body.resembles(row))?;

        let names_at = |header: usize| body.header(&rows[header], &rows[header + 1..]);
        let first = names_in(&rows[first_data]);
        let header = named_header(&rows, first_data, expected, &body)
            .or_else(|| first_data.checked_sub(1).filter(|&above| body.fits(&names_at(above))))
            .or_else(|| (first[0].is_empty() && are_positions(&first[1..])).then_some(first_data));
        let names = header.map(names_at);
        let above = &rows[..header.unwrap_or(first_data)];
        Some(Self {
            dialect,
            width: names.as_ref().map_or(body.filled_len, Vec::len),
            header: names,
            first_line: header.map_or(rows[first_data].line, |header| rows[header].line + 1),
            last_title: above.iter().rfind(|row| !row.is_comment()).map(|row| row.line),
            stray_row: header.and_then(|header| stray_row(above, &rows[header + 1..])),
            starts_with_positions: header.is_none() && are_positions(&first),
            top: top(&rows[..header.map_or(first_data, |header| header + 1)], dialect),
        })
    }

    /// Where no number tells data from titles, only the expected names mark a header.
    fn of_words(dialect: Dialect, rows: &[Row], expected: &[&str]) -> Option<Self> {
        let width = most_common(rows.iter().filter(|row| !row.is_comment()).map(Row::filled_len))?;
        let is_header = |row: &Row| !expected.is_empty() && holds_all(row, expected);
        let header = rows.iter().position(is_header);
        let first_row =
            header.or_else(|| rows.iter().position(|row| !row.is_comment() && row.filled_len() == width))?;
        // With names to look for, a first row without them is still a header, which the refusal can show.
        let names = (!expected.is_empty()).then(|| names_in(&rows[first_row]));
        let top_len = first_row + usize::from(names.is_some());
        Some(Self {
            dialect,
            width: names.as_ref().map_or(width, Vec::len),
            first_line: rows[first_row].line + u32::from(names.is_some()),
            header: names,
            last_title: rows[..first_row].iter().rfind(|row| !row.is_comment()).map(|row| row.line),
            stray_row: None,
            starts_with_positions: false,
            top: top(&rows[..top_len], dialect),
        })
    }

    /// Whether a row is the header again, or one of the titles.
    pub fn is_repeated(&self, row: &Row) -> bool {
        let first = without_marks(row.cell(0));
        // Nearly every row of data differs in its first cell, or else in its second.
        let may_be = |names: &&Vec<String>| {
            let second = names.get(1).map_or("", String::as_str);
            starts_alike(&names[0], first) && starts_alike(second, row.cell(1))
        };
        let is_same = |names: &Vec<String>| {
            names.iter().map(|name| folded(name)).eq(names_in(row).iter().map(|name| folded(name)))
        };
        self.top.iter().filter(may_be).any(is_same)
    }

    /// Whether a row has the header's names in another order, so that the rows below it would be misread.
    pub fn is_other_header(&self, row: &Row) -> bool {
        let names = self.header.iter().flatten().filter(|name| !name.is_empty());
        self.header.is_some() && holds_all(row, &Vec::from_iter(names.map(String::as_str)))
    }
}

/// Those of the rows that data cannot equal, as names.
fn top(rows: &[Row], dialect: Dialect) -> Vec<Vec<String>> {
    let is_no_data = |row: &&Row| row.words() > 0 || row.cell(0).is_empty();
    let declaration = (dialect.declaring_rows > 0).then(|| vec!["sep=".into()]);
    rows.iter().filter(is_no_data).map(names_in).chain(declaration).collect()
}

fn starts_alike(left: &str, right: &str) -> bool {
    left.bytes().next().map(|byte| byte.to_ascii_lowercase())
        == right.bytes().next().map(|byte| byte.to_ascii_lowercase())
}

fn holds_all(row: &Row, expected: &[&str]) -> bool {
    let names: HashSet<String> = names_in(row).iter().map(|name| folded(name)).collect();
    expected.iter().all(|name| names.contains(&folded(name)))
}

/// What the typical row of data looks like.
struct Body {
    len: usize,
    /// The length without a separator at the end of each line.
    filled_len: usize,
    numbers: usize,
    words: usize,
}

impl Body {
    fn of(rows: &[Row]) -> Option<Self> {
        let data: Vec<&Row> = rows.iter().filter(|row| !row.is_comment() && row.numbers() > 0).collect();
        // Titles are at the top, so the lower half is data even in a short file.
        let data = &data[data.len() / 2..];
        let len = most_common(data.iter().map(|row| row.len()))?;
        let filled_len = data.iter().map(|row| row.filled_len()).max()?.min(len);
        let numbers = most_common(data.iter().map(|row| row.numbers()))?;
        Some(Self { len, filled_len, numbers, words: most_common(data.iter().map(|row| row.words()))? })
    }

    /// Errs towards data: a title taken for data is an error, but data taken for a title is lost.
    fn resembles(&self, row: &Row) -> bool {
        // With all its numbers missing, a row still has fewer words than a header.
        let has_values = row.numbers() > 0 || row.words() <= self.words;
        let reaches_last_column = has_values && row.filled_len() >= self.filled_len;
        let starts_with_number = row.len() > 1 && is_number(row.cell(0));
        !row.is_comment() && (reaches_last_column || starts_with_number || 2 * row.numbers() > self.numbers)
    }

    /// A row's names. R, and pandas between spaces, write no cell above the numbers of the rows `below`.
    fn header(&self, row: &Row, below: &[Row]) -> Vec<String> {
        let mut names = names_in(row);
        let first_cells: Vec<&str> =
            below.iter().filter(|row| !row.is_comment()).map(|row| row.cell(0)).collect();
        let is_one_short = names.len() + 1 == self.filled_len && !row.is_comment();
        if is_one_short && first_cells.len() > 1 && counts_up(&first_cells) {
            names.insert(0, String::new());
        }
        names
    }

    fn fits(&self, names: &[String]) -> bool {
        (self.filled_len..=self.len).contains(&names.len())
    }
}

fn most_common(values: impl Iterator<Item = usize>) -> Option<usize> {
    let mut counts = BTreeMap::<usize, usize>::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    counts.into_iter().max_by_key(|&(_, count)| count).map(|(value, _)| value)
}

/// The row that holds all the expected names. It may be a row of numbers, as pandas names columns by default.
fn named_header(rows: &[Row], first_data: usize, expected: &[&str], body: &Body) -> Option<usize> {
    if expected.is_empty() {
        return None;
    }
    let searched = if expected.iter().all(|name| is_number(name)) { first_data + 1 } else { rows.len() };
    let candidates: Vec<usize> = (0..searched).filter(|&index| holds_all(&rows[index], expected)).collect();
    let is_above_data = |index: usize| rows.get(index + 1).is_some_and(|next| body.resembles(next));
    candidates.into_iter().min_by_key(|&index| (!body.fits(&names_in(&rows[index])), !is_above_data(index)))
}

/// The line of the first row `above` a header that has the length of a row `below`, and words in the same cells.
fn stray_row(above: &[Row], below: &[Row]) -> Option<u32> {
    // With one number, a row looks like a title's `Rate,100`.
    let has_values = |row: &&Row| !row.is_comment() && row.numbers() > 1;
    let pattern = |row: &Row| Vec::from_iter(row.cells().take(row.filled_len()).map(is_word));
    let is_data = |row: &&Row| {
        let own = pattern(row);
        !are_positions(&names_in(row)) && below.iter().filter(has_values).any(|data| pattern(data) == own)
    };
    above.iter().filter(has_values).find(is_data).map(|row| row.line)
}

/// Whether these are `0`, `1`, `2` and so on, which pandas calls columns by default.
fn are_positions(names: &[String]) -> bool {
    names.len() > 2 && names.iter().enumerate().all(|(position, name)| *name == position.to_string())
}

/// A row read as a header: without a `#` before it, or separators after it.
pub(super) fn names_in(row: &Row) -> Vec<String> {
    let mut names: Vec<String> = row.cells().take(row.filled_len()).map(String::from).collect();
    names[0] = without_marks(&names[0]).into();
    names
}

/// A file that was joined to another keeps its byte-order mark, and a serial port may give a zero as it opens.
fn without_marks(first_name: &str) -> &str {
    first_name.trim_start_matches(['\u{feff}', '\0', '#']).trim_start().trim_matches('"')
}
