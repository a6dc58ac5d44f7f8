//! A text file of labels or owners. It may have no numbers at all, so its known length leads the search for a header.

use std::path::Path;

use csv::StringRecord;

use super::columns::{Columns, folded};
use super::layout::names_in;
use super::names::Names;
use super::number::{NumberReader, counts_up};
use super::rows::{Dialect, Row, Rows, SAMPLE_ROWS};
use super::text::Text;
use crate::base::listed;
use crate::data::categories::Categories;
use crate::data::findings::Findings;
use crate::data::formats::apart;
use crate::data::formats::input::Input;
use crate::data::gaps::Gaps;
use crate::data::samples::Labels;
use crate::data::{Column, DataError, Result, memory};

pub(in crate::data::formats) struct List {
    file: String,
    text: String,
    dialect: Dialect,
    /// The header and the titles above it.
    top_rows: usize,
    len: usize,
    names: Vec<String>,
    /// The columns that hold what is wanted.
    chosen: Vec<usize>,
}

impl List {
    /// Reads one that should have `len` rows, perhaps below a header.
    pub fn read(
        input: Input,
        path: &Path,
        len: usize,
        wanted: apart::Names,
        findings: &mut Findings,
    ) -> Result<Self> {
        let file = input.place.clone();
        let text = Text::open(input, path)?.all()?;
        let dialect = Dialect::of_list(&text);
        let first = Vec::from_iter(rows(&text, dialect).take(2 * SAMPLE_ROWS));
        let found = rows(&text, dialect).count();
        let mismatch = |found| Err(DataError::Length { place: file.clone(), found, samples: len });

        let is_named = |row: &Row| {
            let is_key = |name: &String| {
                folded(name) == wanted.default || wanted.given.contains(&name.as_str().into())
            };
            row.words() > 0 && names_in(row).iter().any(is_key)
        };
        let top_rows = found.saturating_sub(len);
        if let Some(header) =
            first.iter().take(SAMPLE_ROWS).position(is_named).filter(|&header| header + 1 != top_rows)
        {
            return mismatch(found - header - 1);
        }
        // One row too many must not be taken for a header, or each label would go with its neighbour's row.
        let is_unlike_data = |row: &Row| {
            let is_text = row.words() > 0 || matches!(row.cell(0), "" | "0");
            is_text && !rows(&text, dialect).skip(top_rows).any(|other| other.cells().eq(row.cells()))
        };
        if found < len || top_rows > SAMPLE_ROWS || !first[..top_rows].iter().all(is_unlike_data) {
            return mismatch(found);
        }
        let header = first[..top_rows].last();
        if let Some(row) = header.filter(|row| !is_named(row)) {
            findings.note(&file, format!("line {} is read as a header", row.line));
        }

        let body = &first[top_rows..];
        let width = body.iter().map(Row::filled_len).max().unwrap_or(1);
        let header = header.map(names_in).filter(|names| names.len() == width);
        let columns = Columns::new(header.as_deref(), width, &file);
        let chosen = choose(&columns, wanted, body, findings)?;
        let names = columns.names;
        Ok(Self { file, text, dialect, top_rows, len, names, chosen })
    }

    /// The labels, and how they are written.
    pub fn labels(self, gaps: &Gaps) -> Result<(Labels, StringRecord)> {
        let mut numbers = NumberReader::new(&self.file, &self.names, gaps);
        let labels = if let [column] = self.chosen[..] {
            let (names, lines) = self.column(column)?;
            names.labels(gaps, &mut numbers, &lines, column)?
        } else {
            let mut values = Vec::new();
            memory::reserve(
                &mut values,
                self.len.saturating_mul(self.chosen.len()).min(self.text.len()),
                &self.file,
            )?;
            for row in self.body() {
                let row = row?;
                for &column in &self.chosen {
                    let advice = "several label columns each hold numbers, so choose one with data.label";
                    values.push(numbers.read(row.cell(column), row.line, column, advice)?);
                }
            }
            (Labels::Numbers { values, width: self.chosen.len() }, StringRecord::new())
        };
        numbers.check_marks(self.dialect.separator)?;
        Ok(labels)
    }

    /// The owners, and how they are written.
    pub fn owners(self, gaps: &Gaps) -> Result<(Categories, StringRecord)> {
        let [column] = self.chosen[..] else {
            let problem =
                format!("has the columns {}; choose the owners' with data.client", listed(&self.names));
            return Err(DataError::format(&self.file, problem));
        };
        self.column(column)?.0.owners(gaps, &self.file)
    }

    fn body(&self) -> impl Iterator<Item = Result<Row>> {
        let rows = rows(&self.text, self.dialect).skip(self.top_rows);
        rows.map(|row| row.check_shape(self.names.len(), &self.file).map(|()| row))
    }

    /// Its cells, and each row's line.
    fn column(&self, column: usize) -> Result<(Names, Vec<u32>)> {
        let mut names = Names::default();
        let mut lines = Vec::new();
        memory::reserve(&mut lines, self.len, &self.file)?;
        for row in self.body() {
            let row = row?;
            names.push(row.cell(column), &self.file)?;
            lines.push(row.line);
        }
        Ok((names, lines))
    }
}

fn rows(text: &str, dialect: Dialect) -> impl Iterator<Item = Row> {
    // A label may start with `#`, as a colour does.
    Rows::new(text, dialect).filter(|row| row.open_quote || !row.cell(0).starts_with("# "))
}

/// The columns that are named, or else all but a count of the rows.
fn choose(
    columns: &Columns,
    wanted: apart::Names,
    body: &[Row],
    findings: &mut Findings,
) -> Result<Vec<usize>> {
    let width = columns.names.len();
    if width == 1 {
        return Ok(vec![0]);
    }
    if !wanted.given.is_empty() {
        return columns.find_all(wanted.given);
    }
    if let Ok(column) = columns.find(&Column::from(wanted.default)) {
        return Ok(vec![column]);
    }
    let is_counted = body.len() > 2 && counts_up(&Vec::from_iter(body.iter().map(|row| row.cell(0))));
    let first = usize::from(is_counted || columns.is_row_number(0));
    if first > 0 {
        let rest = listed(&columns.names[first..]);
        findings.note(
            columns.file,
            format!("its first column counts the rows, so the {} is {rest}", wanted.default),
        );
    }
    Ok((first..width).collect())
}
