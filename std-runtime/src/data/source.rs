//! The `[data]` table of an experiment.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smart_default::SmartDefault;

use super::categories::canonical;
use super::{DataError, Result};
use crate::base::is_default;

/// Where the samples are, and how to read them: the `[data]` table of an experiment. The default is the
/// embedded digits.
#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Source {
    /// A table, an .npz, an IDX images file, `builtin:digits` or `builtin:synthetic`.
    // Left out of a file, it is empty and refused, rather than the digits.
    #[serde(default)]
    #[default("builtin:digits")]
    pub train: PathBuf,
    /// The test set. Without it, rows are held out of `train`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<PathBuf>,
    /// The labels of an IDX `train`, if they are not under the usual name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub train_labels: Option<PathBuf>,
    /// The labels of an IDX `test`, if they are not under the usual name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test_labels: Option<PathBuf>,
    /// The share of rows to hold out when there is no `test`; 0 means no test set.
    #[default(0.2)]
    pub test_fraction: f64,
    /// The share to hold out besides, on which `keep` and `patience` choose a round.
    #[serde(skip_serializing_if = "is_default")]
    pub validation_fraction: f64,
    /// Which rows are held out.
    #[serde(skip_serializing_if = "is_default")]
    pub hold_out: HoldOut,
    /// The clients whose rows are the test set, by their names in the data.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "labels")]
    pub held_out_clients: Vec<String>,
    /// The label's column or array, or several columns. Empty means `label`, or `y` in an .npz.
    #[serde(
        skip_serializing_if = "Vec::is_empty",
        deserialize_with = "columns",
        serialize_with = "bare_if_one"
    )]
    pub label: Vec<Column>,
    /// What the model learns to give for a sample.
    #[serde(skip_serializing_if = "is_default")]
    pub target: Target,
    /// The column or array that names each row's owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<Column>,
    /// Columns that are not features.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "columns")]
    pub ignore: Vec<Column>,
    /// One sample's shape, as the model takes it, in place of the file's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<Vec<usize>>,
    /// How features are scaled. If it is left at its default, and no file or override gives it, the model of
    /// `model.from` decides.
    pub normalize: Normalize,
    /// With `std`, used in place of the training rows' own: one value, or one per column or channel.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "numbers")]
    pub mean: Vec<f64>,
    /// The deviations that go with `mean`.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "numbers")]
    pub std: Vec<f64>,
    /// Whether a regression trains on targets of mean 0 and deviation 1.
    #[serde(skip_serializing_if = "is_default")]
    pub normalize_targets: bool,
    /// The labels, in the order of the model's outputs. Empty means that the data decides.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "labels")]
    pub classes: Vec<String>,
    /// What to do about missing values.
    pub missing: Missing,
}

/// A column of a table, or an array of an .npz.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display, derive_more::From)]
#[serde(untagged, expecting = "a column's name or position")]
#[non_exhaustive]
pub enum Column {
    /// By name.
    #[display("{_0:?}")]
    #[from(&str)]
    Name(String),
    /// By position: 0 is the first and −1 the last.
    #[from]
    Position(i64),
}

/// What a model learns to give for a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Target {
    /// Its label.
    #[default]
    Label,
    /// The sample itself, unscaled, as an autoencoder does. No labels are read.
    Input,
}

/// Which rows are held out of the training file, for the test set and the validation set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HoldOut {
    /// Rows at random.
    #[default]
    Rows,
    /// The same share of each class, at random.
    Stratified,
    /// All rows of some clients.
    Clients,
    /// The end of each client's rows, for each label.
    EachClient,
}

/// How features are scaled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Normalize {
    /// To mean 0 and deviation 1, per column or channel.
    #[default]
    Standard,
    /// Not at all.
    None,
}

/// What to do about an empty cell, `NA` or NaN.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Missing {
    /// Refuse the file, and say where the value is missing.
    #[default]
    Error,
    /// Leave the row out.
    Drop,
    /// Use the feature's mean over the training rows. A missing label or client is still an error.
    Mean,
}

impl Source {
    /// Trains on this file, with every other key at its default.
    pub fn new(train: impl Into<PathBuf>) -> Self {
        Self { train: train.into(), ..Self::default() }
    }

    /// Whether the data says who owns each row.
    pub(crate) fn names_clients(&self) -> bool {
        self.client.is_some()
    }

    /// Makes every file's path absolute, taking relative ones from the folder `base`.
    pub fn resolve_paths(&mut self, base: impl AsRef<Path>) {
        let base = base.as_ref();
        let optional = [&mut self.test, &mut self.train_labels, &mut self.test_labels];
        for path in optional.into_iter().flatten().chain([&mut self.train]) {
            if builtin_name(path).is_none() && !path.as_os_str().is_empty() {
                let joined = base.join(&path);
                // This fails only with no working folder, which opening the file will report.
                *path = std::path::absolute(&joined).unwrap_or(joined);
            }
        }
    }

    /// Checks all that can be checked without opening a file.
    pub(crate) fn validate(&self) -> Result<()> {
        let refuse = |key, problem: &str| Err(DataError::setting(key, problem));
        if self.train.as_os_str().is_empty() {
            return refuse("data.train", "is needed: a file, or \"builtin:digits\"");
        }
        if self.test_labels.is_some() && self.test.is_none() {
            return refuse("data.test_labels", "needs data.test");
        }
        super::hold_out::validate(self)?;
        if let Some(shape) = self.shape.as_ref().filter(|shape| shape.is_empty() || shape.contains(&0)) {
            return refuse("data.shape", &format!("must be one or more lengths above 0, not {shape:?}"));
        }
        let mut classes: Vec<String> = self.classes.iter().map(|class| canonical(class)).collect();
        classes.sort();
        if let Some(pair) = classes.windows(2).find(|pair| pair[0] == pair[1]) {
            return refuse("data.classes", &format!("lists {:?} twice", pair[0]));
        }

        if self.mean.is_empty() != self.std.is_empty() {
            return refuse("data.mean", "and data.std go together; give both or neither");
        }
        if !self.mean.is_empty() && self.normalize == Normalize::None {
            return refuse("data.mean", "and data.std contradict normalize = \"none\"; remove them, or it");
        }
        if let Some(mean) = self.mean.iter().find(|&&mean| !(mean as f32).is_finite()) {
            return refuse("data.mean", &format!("must be finite in 32 bits, not {mean:?}"));
        }
        if let Some(std) = self.std.iter().find(|&&std| std < 0.0 || !(std as f32).is_normal()) {
            return refuse("data.std", &format!("must be above 0 and finite in 32 bits, not {std:?}"));
        }
        Ok(())
    }
}

/// What follows `builtin:`, if this is not a file.
pub(super) fn builtin_name(path: &Path) -> Option<&str> {
    path.to_str()?.strip_prefix("builtin:")
}

fn columns<'de, D: Deserializer<'de>>(input: D) -> std::result::Result<Vec<Column>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a column's name or position, or a list of them")]
    enum Columns {
        One(Column),
        Many(Vec<Column>),
    }
    Ok(match Columns::deserialize(input)? {
        Columns::One(column) => vec![column],
        Columns::Many(columns) => columns,
    })
}

fn bare_if_one<S: Serializer>(columns: &[Column], output: S) -> std::result::Result<S::Ok, S::Error> {
    match columns {
        [column] => column.serialize(output),
        _ => columns.serialize(output),
    }
}

fn numbers<'de, D: Deserializer<'de>>(input: D) -> std::result::Result<Vec<f64>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a number, or a list of numbers")]
    enum Numbers {
        One(f64),
        Many(Vec<f64>),
    }
    Ok(match Numbers::deserialize(input)? {
        Numbers::One(number) => vec![number],
        Numbers::Many(numbers) => numbers,
    })
}

fn labels<'de, D: Deserializer<'de>>(input: D) -> std::result::Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a word or a number")]
    enum Label {
        Word(String),
        Number(f64),
    }
    let text = |label| match label {
        Label::Word(word) => word,
        Label::Number(number) => number.to_string(),
    };
    Ok(Vec::deserialize(input)?.into_iter().map(text).collect())
}
