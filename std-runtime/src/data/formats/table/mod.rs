//! Tables in text, as people and their spreadsheets save them.

mod columns;
mod layout;
mod matrix;
mod number;
mod rows;
mod text;

use std::path::Path;

use csv::StringRecord;

use super::input::Input;
use super::{DEFAULT_LABEL, Request};
use crate::data::categories::Categories;
use crate::data::features::Stored;
use crate::data::samples::{Labels, Origin, Samples};
use crate::data::{Column, DataError, Features, Result, memory};
pub(in crate::data) use columns::is_same_column;
use columns::{Columns, Roles};
use layout::Layout;
pub use matrix::read_matrix;
use number::{NumberReader, is_number};
pub(crate) use rows::Dialect;
use rows::{Row, Rows, SAMPLE_ROWS, is_word};
pub(crate) use text::decode as decode_text;
pub(super) use text::encoding_of;

/// For a label or a client while a table loads: its text, where that ends, and its number.
const NAME_BYTES: usize = 24;

pub(super) fn read(input: Input, path: &Path, request: &Request, notes: &mut Vec<String>) -> Result<Samples> {
    let file = input.place.clone();
    let text = text::read(input, path)?;
    let Some(layout) = Layout::sniff(&text, &expected_names(request)) else {
        if text.lines().nth(SAMPLE_ROWS).is_none() {
            return Err(DataError::Empty { place: file, what: "rows with numbers" });
        }
        let problem = format!("has no rows with numbers in its first {SAMPLE_ROWS} lines");
        return Err(DataError::format(file, problem));
    };
    if let Some(line) = layout.stray_row {
        let header = layout.first_line - 1;
        let problem = format!(
            "this looks like data, but the header is on line {header}; move the header up, or put `# ` before a title"
        );
        return Err(DataError::format(format!("{file}, line {line}"), problem));
    }
    if let Some(line) = layout.last_title {
        notes.push(format!("{file}: skipped the text above the table, up to line {line}"));
    }
    if layout.header.is_none() {
        notes.push(format!("{file}: found no header, so line {} is read as data", layout.first_line));
    }
    if layout.starts_with_positions {
        notes.push(format!(
            "{file}: if 0, 1, 2, … are its columns' names, choose one in quotes: data.label = \"2\""
        ));
    }
    let columns = Columns::new(&layout, &file);
    let roles = columns.roles(request, notes)?;

    let mut cells = Cells::with_room_for(&text, &roles, &file)?;
    let mut numbers = NumberReader::new(&file, &columns.names);
    let mut rows = Rows::new(&text, layout.dialect);
    let mut row = Row::default();
    let mut comments = Vec::new();
    while rows.advance(&mut row) {
        if row.line < layout.first_line {
            continue;
        }
        if row.is_comment() && !row.open_quote {
            comments.push(row.line);
        } else {
            check_shape(&row, layout.width, &file)?;
            cells.push(&row, &roles, &mut numbers)?;
        }
    }
    if let Some(first) = comments.first() {
        let count = comments.len();
        notes.push(format!("{file}: skipped the comments among the rows, {count} in all, from line {first}"));
    }

    drop(text);
    let labels = cells.labels(&roles, &mut numbers)?;
    numbers.check_marks(layout.dialect.separator)?;
    let name = |&index: &usize| columns.names[index].clone();
    let stored = if cells.floats.is_empty() { Stored::U8(cells.bytes) } else { Stored::F32(cells.floats) };
    Ok(Samples {
        features: Features::new(stored, &[cells.lines.len(), roles.features.len()], &file)?,
        labels,
        owners: roles.client.map(|_| Categories::new(&cells.owners, with_decimal_point)),
        origin: Origin {
            lines: cells.lines,
            label_cells: cells.labels,
            feature_columns: roles.features.iter().map(name).collect(),
            label_columns: roles.labels.iter().map(name).collect(),
            client_column: roles.client.as_ref().map(name),
            file: file.clone(),
            headerless_width: layout.header.is_none().then_some(layout.width),
            kept: None,
            windows: None,
        },
    })
}

/// The names that would mark a row as the header.
fn expected_names<'a>(request: &Request<'a>) -> Vec<&'a str> {
    let labels = request.labels.unwrap_or(request.unread_labels);
    let named = labels.iter().chain(request.client).filter_map(|column| match column {
        Column::Name(name) => Some(name.as_str()),
        Column::Position(_) => None,
    });
    let default = matches!(request.labels, Some([])).then_some(DEFAULT_LABEL);
    named.chain(default).chain(request.features.iter().map(String::as_str)).collect()
}

fn check_shape(row: &Row, width: usize, file: &str) -> Result<()> {
    let place = || format!("{file}, line {}", row.line);
    if row.open_quote {
        return Err(DataError::format(place(), "a quote opens here and never closes; close or remove it"));
    }
    if !(row.filled_len()..=row.len()).contains(&width) {
        return Err(DataError::Ragged { place: place(), found: row.len(), expected: width });
    }
    Ok(())
}

/// The cells that have a role, row after row.
#[derive(Default)]
struct Cells {
    lines: Vec<u32>,
    /// The features while all fit a byte, as pixels do. The first that does not moves them to `floats`.
    bytes: Vec<u8>,
    floats: Vec<f32>,
    /// Kept as text until it is known whether all are numbers.
    labels: StringRecord,
    owners: StringRecord,
}

impl Cells {
    fn with_room_for(text: &str, roles: &Roles, file: &str) -> Result<Self> {
        let rows = text.lines().filter(|line| !line.is_empty()).count();
        // A cell takes a byte of the text at least, so short rows below a wide header claim nothing.
        let cells_of = |columns: usize| rows.saturating_mul(columns).min(text.len());
        let mut cells = Self::default();
        memory::reserve(&mut cells.lines, rows, file)?;
        memory::reserve(&mut cells.bytes, cells_of(roles.features.len()), file)?;
        let names = cells_of(roles.labels.len() + roles.client.iter().len());
        memory::check(names.saturating_mul(NAME_BYTES), file)?;
        Ok(cells)
    }

    fn push(&mut self, row: &Row, roles: &Roles, numbers: &mut NumberReader) -> Result<()> {
        self.lines.push(row.line);
        for &column in &roles.features {
            let advice = "correct it or, if the column is not a feature, list it in data.ignore";
            let value = numbers.read(row.cell(column), row.line, column, advice)?;
            self.push_feature(value as f32, numbers.file)?;
        }
        self.labels.extend(roles.labels.iter().map(|&column| row.cell(column)));
        self.owners.extend(roles.client.map(|column| row.cell(column)));
        Ok(())
    }

    fn push_feature(&mut self, value: f32, file: &str) -> Result<()> {
        if !self.floats.is_empty() {
            self.floats.push(value);
        } else if f32::from(value as u8).to_bits() == value.to_bits() {
            self.bytes.push(value as u8);
        } else {
            let bytes = std::mem::take(&mut self.bytes);
            memory::reserve(&mut self.floats, bytes.capacity(), file)?;
            self.floats.extend(bytes.into_iter().map(f32::from).chain([value]));
        }
        Ok(())
    }

    fn labels(&self, roles: &Roles, numbers: &mut NumberReader) -> Result<Labels> {
        let width = roles.labels.len();
        if width == 1 && self.labels.iter().any(is_word) {
            return Ok(Labels::Words(Categories::new(&self.labels, with_decimal_point)));
        }
        let value = |(at, cell): (usize, &str)| {
            let advice = "with several label columns, each holds numbers";
            numbers.read(cell, self.lines[at / width], roles.labels[at % width], advice)
        };
        let values = self.labels.iter().enumerate().map(value).collect::<Result<_>>()?;
        Ok(Labels::Numbers { values, width })
    }
}

/// Makes the name `1,0` the same as `1`.
fn with_decimal_point(name: &str) -> String {
    if is_number(name) { name.replace(',', ".") } else { name.into() }
}
