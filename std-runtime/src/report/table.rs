//! Tables as plain data, and as text. A [page](super::page) shows them too.

use super::units::{count, elided, figure, percent};

/// What stands for a figure that does not apply.
const NOTHING: &str = "-";
/// A longer name loses its middle.
const MAX_NAME_LEN: usize = 48;

/// A table's column.
pub(super) struct Column {
    pub title: String,
    pub cells: Vec<String>,
    pub is_numeric: bool,
}

/// A table with a row of figures for each class, client or the like.
pub(super) struct Listing {
    /// The title above the names.
    pub subject: &'static str,
    /// Those above the figures.
    pub titles: Vec<&'static str>,
    pub rows: Vec<Row>,
}

pub(super) struct Row {
    pub name: String,
    pub cells: Vec<Cell>,
    /// Whether it is to stand out.
    pub is_marked: bool,
}

#[derive(Clone, Copy, derive_more::Display)]
pub(super) enum Cell {
    #[display("{}", count(*_0 as usize))]
    Count(u64),
    /// From 0 to 1.
    #[display("{}", percent(*_0))]
    Share(f64),
    #[display("{}", figure(*_0))]
    Number(f64),
    #[display("{NOTHING}")]
    Empty,
}

impl Cell {
    pub fn share(share: Option<f64>) -> Self {
        share.map_or(Self::Empty, Self::Share)
    }

    pub fn number(number: Option<f64>) -> Self {
        number.map_or(Self::Empty, Self::Number)
    }
}

impl Row {
    pub fn new(name: &str, cells: impl Into<Vec<Cell>>) -> Self {
        Self { name: elided(name, MAX_NAME_LEN), cells: cells.into(), is_marked: false }
    }
}

impl Listing {
    /// A column with nothing to show is left out.
    pub fn new(subject: &'static str, titles: &[&'static str], mut rows: Vec<Row>) -> Self {
        let mut titles = titles.to_vec();
        for column in (0..titles.len()).rev() {
            if rows.iter().all(|row| matches!(row.cells[column], Cell::Empty)) {
                titles.remove(column);
                rows.iter_mut().for_each(|row| _ = row.cells.remove(column));
            }
        }
        Self { subject, titles, rows }
    }

    /// As lines of text. Each row that is marked ends with `mark`.
    pub fn to_text(&self, mark: &str) -> String {
        let column = |title: &str, is_numeric: bool, cell: &dyn Fn(&Row) -> String| Column {
            title: uncapitalized(title),
            cells: self.rows.iter().map(cell).collect(),
            is_numeric,
        };
        let mut columns = vec![column(self.subject, false, &|row| row.name.clone())];
        for (place, title) in self.titles.iter().enumerate() {
            columns.push(column(title, true, &|row| row.cells[place].to_string()));
        }
        columns.push(column("", false, &|row| if row.is_marked { mark.into() } else { String::new() }));
        aligned(&columns)
    }
}

/// The command's tables have no capitals, but for a name such as F1.
fn uncapitalized(title: &str) -> String {
    match title.as_bytes() {
        [_, second, ..] if second.is_ascii_lowercase() => title[..1].to_lowercase() + &title[1..],
        _ => title.into(),
    }
}

/// As lines of text, with the columns aligned.
pub(super) fn aligned(columns: &[Column]) -> String {
    let mut lines = vec![String::new(); 1 + columns.first().map_or(0, |column| column.cells.len())];
    for Column { title, cells, is_numeric } in columns {
        let cells = || [title].into_iter().chain(cells);
        let width = cells().map(|cell| cell.chars().count()).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(cells()) {
            *line += &if *is_numeric { format!("{cell:>width$}  ") } else { format!("{cell:<width$}  ") };
        }
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}
