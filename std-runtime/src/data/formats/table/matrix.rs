//! A square table of numbers.
//!
//! Its blanks would mislead the search for a header that other tables get, so its known size leads instead.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use ndarray::Array2;

use super::columns::folded;
use super::number::{NumberReader, counts_up, is_number};
use super::rows::{Dialect, Row, Rows};
use super::text::Text;
use crate::base::clipped;
use crate::data::categories::canonical;
use crate::data::formats::input::Input;
use crate::data::gaps::Gaps;
use crate::data::samples::cell_place;
use crate::data::{DataError, Result};

/// Reads a table of `size` × `size` numbers, such as gossip's probabilities. A blank cell is 0.
///
/// The file may be in any form that [`read`](crate::data::read) takes a table in. Its rows and columns may
/// have names, or be numbered from 0 or 1. A line of nothing but blanks is not a row.
///
/// `clients` are the `size` [names](crate::data::Dataset::owner_names) of its rows, or none. A file that uses these
/// names may have them in any order.
pub fn read_matrix(path: impl AsRef<Path>, size: usize, clients: &[String]) -> Result<Array2<f64>> {
    let path = path.as_ref();
    let file = path.display().to_string();
    let text = Text::open(Input::open(path)?, path)?.all()?;
    let dialect = Dialect::of_numbers(&text, size);
    let rows: Vec<Row> =
        Rows::new(&text, dialect).filter(|row| row.open_quote || !row.is_comment()).collect();

    let clients = Clients::new(clients);
    let are_names =
        |cells: &[&str]| cells.len() == size && (counts_up(cells) || clients.order(cells).is_some());
    let mut first_data = rows.iter().position(|row| row.numbers() > 0).unwrap_or(rows.len());
    while rows.len() - first_data > size && is_title(&rows[first_data], size) {
        first_data += 1;
    }
    if rows.len() - first_data > size && are_names(&column_names(&rows[first_data], size)) {
        first_data += 1;
    }
    let (above, body) = rows.split_at(first_data);
    if body.len() != size {
        let problem = format!("has {} rows of numbers, but {size} are needed, of {size} each", body.len());
        return Err(DataError::format(file, problem));
    }

    let header = above.last().filter(|row| row.filled_len() >= size);
    let row_names: Vec<&str> = body.iter().map(|row| row.cell(0)).collect();
    let is_wider = header.into_iter().chain(body).any(|row| row.filled_len() > size);
    let has_row_names = is_wider && are_names(&row_names)
        || row_names.iter().all(|name| !name.is_empty() && !is_number(name));
    if let Some(header) = header.filter(|_| has_row_names) {
        check_same_order(&column_names(header, size), body, &file)?;
    }

    let given = if has_row_names { Some(row_names) } else { header.map(|header| column_names(header, size)) };
    let order = clients.places(&given.unwrap_or_default(), &file)?.filter(|order| order.len() == size);
    let place = |index: usize| order.as_ref().map_or(index, |order| order[index]);

    let first_column = usize::from(has_row_names);
    // Rows are measured before their numbers get room, so that memory follows the file rather than `size`.
    body.iter().try_for_each(|row| row.check_shape(first_column + size, &file))?;
    let names: Vec<String> = (0..first_column + size).map(|column| format!("#{column}")).collect();
    let gaps = Gaps::default();
    let mut numbers = NumberReader::new(&file, &names, &gaps);
    let mut matrix = Array2::zeros((size, size));
    for ((index, column), value) in matrix.indexed_iter_mut() {
        let row = &body[place(index)];
        let column = first_column + place(column);
        if !row.cell(column).is_empty() {
            let advice = "write a number, or leave the cell blank for 0";
            *value = numbers.read(row.cell(column), row.line, column, advice)?;
            if value.is_nan() {
                let place = cell_place(&file, row.line, &names[column]);
                return Err(DataError::Missing { place, advice });
            }
        }
    }
    numbers.check_marks(dialect.separator)?;
    Ok(matrix)
}

/// Whether a line is too short for a row of the matrix, or has words past a row's name.
fn is_title(row: &Row, size: usize) -> bool {
    let name = usize::from(!row.cell(0).is_empty() && !is_number(row.cell(0)));
    row.len() - name < size || row.words() > name
}

/// The number of the client that a name stands for. An exact match wins over one that differs in case or spacing.
struct Clients<'a> {
    names: &'a [String],
    numbers: HashMap<String, usize>,
}

impl<'a> Clients<'a> {
    fn new(names: &'a [String]) -> Self {
        let loose = names.iter().map(|name| folded(name)).zip(0..);
        Self { names, numbers: loose.chain(names.iter().cloned().zip(0..)).collect() }
    }

    fn number(&self, name: &str) -> Option<usize> {
        let name = canonical(name);
        self.numbers.get(&name).or_else(|| self.numbers.get(&folded(&name))).copied()
    }

    /// Each client's place among `cells`, if they name every client once.
    fn order(&self, cells: &[&str]) -> Option<Vec<usize>> {
        let places: HashMap<_, _> = cells.iter().map(|cell| self.number(cell)).zip(0..).collect();
        let order = (0..self.names.len()).map(|client| places.get(&Some(client)).copied());
        order.collect::<Option<_>>().filter(|_| cells.len() == self.names.len())
    }

    /// The [order](Self::order), or none if `cells` are a numbering or other names altogether.
    fn places(&self, cells: &[&str], file: &str) -> Result<Option<Vec<usize>>> {
        let named: HashSet<usize> = cells.iter().filter_map(|cell| self.number(cell)).collect();
        // A title may hold a client's number or name by chance.
        let are_meant = cells.len() == self.names.len()
            && cells.iter().any(|cell| !is_number(cell) && self.number(cell).is_some());
        match (0..self.names.len()).find(|client| !named.contains(client)) {
            Some(client) if are_meant => {
                let name = clipped(&self.names[client]);
                let problem = format!("names some clients, but not {name:?}; name each one once");
                Err(DataError::format(file, problem))
            }
            _ => Ok(self.order(cells)),
        }
    }
}

/// A header's cells, without the corner above the rows' names.
fn column_names(header: &Row, size: usize) -> Vec<&str> {
    let len = header.filled_len();
    header.cells().take(len).skip(usize::from(len > size)).collect()
}

fn check_same_order(columns: &[&str], rows: &[Row], file: &str) -> Result<()> {
    let key = |name| folded(&canonical(name));
    let row_keys: Vec<String> = rows.iter().map(|row| key(row.cell(0))).collect();
    // Columns may be named in another manner than rows, as V1 is beside 1.
    let Some(at) = row_keys.iter().zip(columns).position(|(row, column)| *row != key(column)) else {
        return Ok(());
    };
    if !row_keys.contains(&key(columns[at])) {
        return Ok(());
    }
    let row = clipped(rows[at].cell(0));
    let column = clipped(columns[at]);
    Err(DataError::format(
        format!("{file}, line {}", rows[at].line),
        format!("the row {row:?} stands where the header has {column:?}; put rows and columns in one order"),
    ))
}
