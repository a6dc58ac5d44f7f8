//! Reads back the CSV files of a run's folder, a row at a time and by the names of their columns.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use csv::{ByteRecord, ErrorKind, Reader};
use serde::de::DeserializeOwned;

use crate::base::{Error, Result, clipped};
use crate::data::Dialect;

pub(crate) struct Table {
    path: PathBuf,
    reader: Reader<BufReader<File>>,
    header: Vec<String>,
    row: ByteRecord,
}

impl Table {
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = BufReader::new(File::open(path).map_err(Error::file("read", path))?);
        // A spreadsheet may have saved it with another separator.
        let start = file.fill_buf().map_err(Error::file("read", path))?;
        let dialect = Dialect::of_header(&String::from_utf8_lossy(start), &["round", "client"]);
        let reader = dialect.reader(file);
        let mut table = Self { path: path.into(), reader, header: Vec::new(), row: ByteRecord::new() };
        for _ in 0..=dialect.declaring_rows {
            table.advance()?;
        }
        table.header = (0..table.row.len()).map(|column| table.text(column).trim().into()).collect();
        Ok(table)
    }

    pub fn header(&self) -> &[String] {
        &self.header
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.header.iter().position(|other| other.eq_ignore_ascii_case(name))
    }

    /// Where these columns are. Each must be there.
    pub fn columns<const N: usize>(&self, names: [&str; N]) -> Result<[usize; N]> {
        let mut places = [0; N];
        for (place, name) in places.iter_mut().zip(names) {
            let missing = || Error::run_file(&self.path, format!("its first line names no column `{name}`"));
            *place = self.column(name).ok_or_else(missing)?;
        }
        Ok(places)
    }

    /// Moves to the next row that is not blank, if there is one.
    pub fn next_row(&mut self) -> Result<bool> {
        let found = self.advance()?;
        if found && self.row.len() != self.header.len() {
            return Err(self.ragged_row());
        }
        Ok(found)
    }

    /// The remaining rows, but for a last one that is short: a run that is under way, or was killed, may have
    /// written part of it.
    pub fn whole_rows<T: DeserializeOwned>(mut self) -> Result<Vec<T>> {
        let names = ByteRecord::from_iter(self.header.iter().map(|name| name.to_lowercase()));
        let mut rows = Vec::new();
        while self.advance()? {
            if self.row.len() != names.len() {
                let error = self.ragged_row();
                let is_short = self.row.len() < names.len();
                return if is_short && !self.advance()? { Ok(rows) } else { Err(error) };
            }
            let mut cells = self.row.clone();
            cells.trim();
            rows.push(cells.deserialize(Some(&names)).map_err(|error| match error.kind() {
                ErrorKind::Deserialize { err, .. } => match err.field() {
                    Some(column) => self.bad_cell(column as usize, "a number that this column can hold"),
                    None => self.refusal(err.kind()),
                },
                _ => self.refusal(error),
            })?);
        }
        Ok(rows)
    }

    /// A cell that holds a whole number.
    #[inline]
    pub fn count(&self, column: usize) -> Result<u32> {
        let digits = &self.row[column];
        if (1..=9).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit) {
            return Ok(digits.iter().fold(0, |sum, digit| 10 * sum + u32::from(digit - b'0')));
        }
        match self.number(column) {
            Ok(Some(number)) if f64::from(number as u32) == number => Ok(number as u32),
            _ => Err(self.bad_cell(column, "a whole number from 0 to 4294967295")),
        }
    }

    /// A cell that holds a number, or nothing.
    pub fn number(&self, column: usize) -> Result<Option<f64>> {
        match self.text(column).trim() {
            "" => Ok(None),
            text => text.parse().map(Some).map_err(|_| self.bad_cell(column, "a number")),
        }
    }

    pub fn text(&self, column: usize) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.row[column])
    }

    fn advance(&mut self) -> Result<bool> {
        while self.reader.read_byte_record(&mut self.row).map_err(Error::file("read", &self.path))? {
            if !self.row.as_slice().trim_ascii_start().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn ragged_row(&self) -> Error {
        self.refusal(format!("it has {} cells, but the header has {}", self.row.len(), self.header.len()))
    }

    fn bad_cell(&self, column: usize, expected: &str) -> Error {
        let name = clipped(&self.header[column]);
        let text = clipped(&self.text(column));
        self.refusal(format_args!("`{name}` is {text:?}, not {expected}"))
    }

    /// An error about the current row.
    pub fn refusal(&self, reason: impl Display) -> Error {
        let row = self.row.position().map_or(0, csv::Position::record);
        Error::run_file(&self.path, format!("row {row}: {reason}"))
    }
}
