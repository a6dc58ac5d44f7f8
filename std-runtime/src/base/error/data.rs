//! What can be wrong with data.

use std::{fmt::Display, io};

/// Why data could not be read, prepared or partitioned.
///
/// A `place` is the file, with the line and column where there are any. Lines count from 1, as in
/// an editor; rows and columns count from 0, as in NumPy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum DataError {
    /// A key of the experiment has a value that cannot work.
    #[error("{key} {problem}")]
    Setting { key: &'static str, problem: String },

    /// A file could not be opened, read or unpacked.
    #[error("cannot read {place}: {cause}")]
    Io { place: String, cause: io::Error },

    /// A file is not in a form that fedkern reads, or could be read in two ways.
    #[error("{place}: {problem}")]
    Format { place: String, problem: String },

    /// A header promises more than follows it.
    #[error(
        "{place}: the header claims {claimed} bytes, but there are at most {held}; is the file cut short?"
    )]
    Truncated { place: String, claimed: u128, held: u64 },

    /// Something is past a stated limit.
    #[error("{place}: more than the limit of {limit} {unit}")]
    TooLarge { place: String, limit: u64, unit: &'static str },

    /// There are no rows, or no values in a row.
    #[error("{place} has no {what}")]
    Empty { place: String, what: &'static str },

    /// A column or array that is needed is not there.
    #[error("{place} has no {wanted}; {hint}")]
    NotFound { place: String, wanted: String, hint: String },

    /// A row is longer or shorter than the others.
    #[error(
        "{place}: {found} cells where the table has {expected} columns; mend or remove the row, or set data.bad_rows = \"skip\""
    )]
    Ragged { place: String, found: usize, expected: usize },

    /// A cell is empty, `NA` or NaN.
    #[error("{place}: the value is missing; {advice}")]
    Missing { place: String, advice: &'static str },

    /// A cell holds text or an infinity where a number belongs.
    #[error("{place}: {text:?} is not a finite 32-bit number; {advice}")]
    NotANumber { place: String, text: String, advice: &'static str },

    /// Two arrays that need a row for each sample differ in length.
    #[error("{place} has {found} rows, but there are {samples} samples")]
    Length { place: String, found: usize, samples: usize },

    /// Samples cannot be given the shape that is needed.
    #[error("{place}: samples of shape {found:?} do not fit the shape {expected:?}; {advice}")]
    Shape { place: String, found: Vec<usize>, expected: Vec<usize>, advice: &'static str },

    /// There are more classes than the model can tell apart.
    #[error(
        "{place}: label {label:?} is out of range: there are {classes} classes ({names}), but the model \
         tells {outputs} apart; correct the labels, or change the last layer or model.loss"
    )]
    TooManyClasses { place: String, label: String, classes: usize, names: String, outputs: usize },

    /// A label is not among `data.classes`, or is only in the test set.
    #[error(
        "{place}: label {label:?} is not one of the classes ({names}); correct it, or list it in data.classes"
    )]
    UnknownLabel { place: String, label: String, names: String },

    /// A number cannot be a class index, or a target of binary cross-entropy.
    #[error("{place}: label {label} is out of range; {advice}")]
    LabelOutOfRange { place: String, label: f64, advice: &'static str },

    /// Rows have another number of labels than the loss takes.
    #[error(
        "{place}: each row has {found} labels, but the model and its loss take {expected}; change data.label or \
         the model, or turn one-hot rows into classes"
    )]
    LabelWidth { place: String, found: usize, expected: usize },
}

impl DataError {
    pub(crate) fn setting(key: &'static str, problem: impl Into<String>) -> Self {
        Self::Setting { key, problem: problem.into() }
    }

    pub(crate) fn io(place: impl Display, cause: impl Into<io::Error>) -> Self {
        Self::Io { place: place.to_string(), cause: cause.into() }
    }

    pub(crate) fn format(place: impl Display, problem: impl Into<String>) -> Self {
        Self::Format { place: place.to_string(), problem: problem.into() }
    }
}
