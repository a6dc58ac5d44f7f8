//! Which of a table's columns are features, labels and the client.

use std::collections::{HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;

use super::layout::Layout;
use crate::base::{clipped, listed};
use crate::data::formats::{DEFAULT_LABEL, Request};
use crate::data::{Column, DataError, Result};

/// A table's columns. One with no name is called by its position: `#0`, `#1` and so on.
pub(super) struct Columns<'a> {
    pub names: Vec<String>,
    by_folded_name: HashMap<String, Vec<usize>>,
    has_header: bool,
    file: &'a str,
}

/// The positions of the columns that are read.
pub(super) struct Roles {
    pub features: Vec<usize>,
    pub labels: Vec<usize>,
    pub client: Option<usize>,
}

impl<'a> Columns<'a> {
    pub fn new(layout: &Layout, file: &'a str) -> Self {
        let given =
            |index: usize| layout.header.as_ref().map(|names| &names[index]).filter(|name| !name.is_empty());
        let names: Vec<String> = (0..layout.width)
            .map(|index| given(index).cloned().unwrap_or_else(|| format!("#{index}")))
            .collect();
        let mut by_folded_name = HashMap::<_, Vec<_>>::new();
        for (index, name) in names.iter().enumerate() {
            by_folded_name.entry(folded(name)).or_default().push(index);
        }
        Self { names, by_folded_name, has_header: layout.header.is_some(), file }
    }

    pub fn roles(&self, request: &Request, notes: &mut Vec<String>) -> Result<Roles> {
        if let Some(width) = request.width.filter(|&width| width != self.names.len()) {
            let problem = format!(
                "has {} columns, but the training file has {width} and no header to match them by; give both a header",
                self.names.len()
            );
            return Err(DataError::format(self.file, problem));
        }
        let find_all =
            |columns: &[Column]| columns.iter().map(|column| self.find(column)).collect::<Result<Vec<_>>>();
        let labels = match request.labels {
            Some([]) => vec![self.find_name(DEFAULT_LABEL)?],
            labels => find_all(labels.unwrap_or_default())?,
        };
        let client = request.client.map(|column| self.find(column)).transpose()?;
        let ignored = find_all(request.ignore)?;
        let unread = match request.labels {
            Some(_) => Vec::new(),
            None => self.unread_labels(request)?,
        };
        let taken: HashSet<usize> =
            labels.iter().chain(&client).chain(&ignored).chain(&unread).copied().collect();
        if request.is_training_file
            && request.unread_labels.is_empty()
            && !unread.iter().all(|index| ignored.contains(index))
        {
            notes.push(format!(
                "{}: left out the column {DEFAULT_LABEL:?}, as each sample is its own target",
                self.file
            ));
        }

        let unnamed = !self.has_header || request.features.iter().all(|name| position_in(name).is_some());
        let only_features = unnamed && labels.is_empty() && request.features.len() == self.names.len();
        let features = if only_features {
            (0..self.names.len()).collect()
        } else if request.features.is_empty() {
            self.remaining(&taken, notes)?
        } else {
            request.features.iter().map(|name| self.find_feature(name, request)).collect::<Result<_>>()?
        };
        if request.is_training_file && !request.features.is_empty() {
            self.check_chosen(&features, &taken, notes)?;
        }
        Ok(Roles { features, labels, client })
    }

    fn find_feature(&self, name: &str, request: &Request) -> Result<usize> {
        self.find_name(name).map_err(|error| match error {
            DataError::NotFound { place, wanted, hint } if request.is_training_file => {
                DataError::NotFound { place, wanted: format!("{wanted}, which the model takes"), hint }
            }
            other => other,
        })
    }

    fn unread_labels(&self, request: &Request) -> Result<Vec<usize>> {
        match request.unread_labels {
            [] => Ok(Vec::from_iter(self.find_name(DEFAULT_LABEL))),
            columns => columns.iter().map(|column| self.find(column)).collect(),
        }
    }

    /// Where a model chose the features, refuses one that is `taken` for another use, and tells of columns with none.
    fn check_chosen(
        &self,
        features: &[usize],
        taken: &HashSet<usize>,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        if let Some(&index) = features.iter().find(|index| taken.contains(index)) {
            let name = clipped(&self.names[index]);
            let problem = format!(
                "the model takes the column {name:?} as a feature, so it cannot be in data.label, data.client or data.ignore"
            );
            return Err(DataError::format(self.file, problem));
        }
        let used: HashSet<&usize> = features.iter().chain(taken).collect();
        let spare =
            (0..self.names.len()).filter(|index| !used.contains(index) && !self.is_row_number(*index));
        let spare = Vec::from_iter(spare.map(|index| self.names[index].clone()));
        if !spare.is_empty() {
            notes.push(format!(
                "{}: left out the columns that the model does not take: {}",
                self.file,
                listed(&spare)
            ));
        }
        Ok(())
    }

    /// Whether a column is the unnamed one that pandas and R write.
    fn is_row_number(&self, index: usize) -> bool {
        let name = &self.names[index];
        self.has_header && (name == "#0" || folded(name).starts_with("unnamed:0"))
    }

    /// The columns with no other use, but for pandas' row numbers.
    fn remaining(&self, taken: &HashSet<usize>, notes: &mut Vec<String>) -> Result<Vec<usize>> {
        let (skipped, features): (Vec<usize>, Vec<usize>) = (0..self.names.len())
            .filter(|index| !taken.contains(index))
            .partition(|&index| self.is_row_number(index));
        notes.extend(
            skipped.iter().map(|index| format!("{}: left out column {index}, an unnamed index", self.file)),
        );
        // Other files will be matched by these names, so each must lead to one column.
        features.iter().map(|&index| self.find_name(&self.names[index])).collect()
    }

    fn find(&self, column: &Column) -> Result<usize> {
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
    fn find_name(&self, name: &str) -> Result<usize> {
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

fn position_in(name: &str) -> Option<u32> {
    name.strip_prefix('#')?.parse().ok()
}
