//! A table's columns, found by name or by position.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

use crate::base::listed;
use crate::data::{Column, DataError, Result};

/// A table's columns. One with no name is called by its position: `#0`, `#1` and so on.
pub(super) struct Columns<'a> {
    pub names: Vec<String>,
    by_folded_name: HashMap<String, Vec<usize>>,
    pub has_header: bool,
    pub file: &'a str,
}

impl<'a> Columns<'a> {
    pub fn new(header: Option<&[String]>, width: usize, file: &'a str) -> Self {
        let given = |index: usize| header?.get(index).filter(|name| !name.is_empty());
        let names = Vec::from_iter(
            (0..width).map(|index| given(index).cloned().unwrap_or_else(|| format!("#{index}"))),
        );
        let mut by_folded_name = HashMap::<_, Vec<_>>::new();
        for (index, name) in names.iter().enumerate() {
            by_folded_name.entry(folded(name)).or_default().push(index);
        }
        Self { names, by_folded_name, has_header: header.is_some(), file }
    }

    /// Whether a column is the unnamed one that pandas and R write.
    pub fn is_row_number(&self, index: usize) -> bool {
        let name = &self.names[index];
        self.has_header && (name == "#0" || folded(name).starts_with("unnamed:0"))
    }

    pub fn find_all(&self, columns: &[Column]) -> Result<Vec<usize>> {
        columns.iter().map(|column| self.find(column)).collect()
    }

    pub fn find(&self, column: &Column) -> Result<usize> {
        let width = self.names.len() as i64;
        match *column {
            Column::Name(ref name) => self.find_name(name),
            Column::Position(position) if (-width..width).contains(&position) => {
                Ok(position.rem_euclid(width) as usize)
            }
            Column::Position(_) => Err(self.not_found(column, format!("it has {width}, counted from 0"))),
        }
    }

    /// An exact match wins over one that differs in case or spacing.
    pub fn find_name(&self, name: &str) -> Result<usize> {
        let similar = self.by_folded_name.get(&folded(name)).map_or(&[][..], Vec::as_slice);
        let exact: Vec<usize> = similar.iter().copied().filter(|&index| self.names[index] == name).collect();
        match (if exact.is_empty() { similar } else { &exact }, position_in(name)) {
            (&[index], _) => Ok(index),
            ([first, second, ..], _) => Err(DataError::format(
                self.file,
                format!("columns {first} and {second} are both {name:?}; rename one"),
            )),
            (_, Some(position)) => self.find(&Column::Position(position.into())),
            _ if self.has_header => {
                Err(self.not_found(&name.into(), format!("its columns are {}", listed(&self.names))))
            }
            _ => Err(self.not_found(
                &name.into(),
                "it has no header, so add one, or, if no file has one, choose columns by position (data.label = -1 is the last)"
                    .into(),
            )),
        }
    }

    fn not_found(&self, column: &Column, hint: String) -> DataError {
        DataError::NotFound { place: self.file.into(), wanted: format!("column {column}"), hint }
    }
}

/// A name without what people vary: letter case, spaces, underscores and how accents are encoded.
pub(super) fn folded(name: &str) -> String {
    name.nfc()
        .filter(|&letter| !letter.is_whitespace() && letter != '_')
        .flat_map(char::to_lowercase)
        .collect()
}

/// Whether the column that a table calls `found` is what a search for `wanted` can find.
pub(in crate::data) fn is_same_column(found: &str, wanted: &str) -> bool {
    folded(found) == folded(wanted) || position_in(wanted).is_some()
}

pub(super) fn position_in(name: &str) -> Option<u32> {
    name.strip_prefix('#')?.parse().ok()
}
