//! What a saved model keeps of `[data]`, so that new files become samples as its training files did.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::samples::Origin;
use super::{BadRows, Categorical, Column, Missing, Source};
use crate::base::{is_default, listed};

/// The keys that turn a file into samples. They are those of [`Source`], with the training files' column names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Reading {
    /// An archive's array.
    #[serde(skip_serializing_if = "is_default")]
    features: Vec<Column>,
    #[serde(skip_serializing_if = "is_default")]
    pub categorical: Vec<Categorical>,
    #[serde(skip_serializing_if = "is_default")]
    pub window: Option<usize>,
    #[serde(skip_serializing_if = "is_default")]
    pub hop: Option<usize>,
    /// A change in any of these three ends a window, if a new file has them.
    #[serde(skip_serializing_if = "is_default")]
    recording: Option<Column>,
    #[serde(skip_serializing_if = "is_default")]
    label: Vec<Column>,
    #[serde(skip_serializing_if = "is_default")]
    client: Option<Column>,
    #[serde(skip_serializing_if = "is_default")]
    channels_last: bool,
    #[serde(skip_serializing_if = "is_default")]
    missing: Missing,
    /// Under `missing = "mean"`, those of the training rows.
    #[serde(skip_serializing_if = "is_default")]
    pub means: Vec<f32>,
    #[serde(skip_serializing_if = "is_default")]
    missing_values: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    bad_rows: BadRows,
}

impl Reading {
    /// Of training files that came from `origin`, and whose one-hot columns have those values.
    pub(super) fn new(source: &Source, origin: &Origin, categorical: Vec<Categorical>) -> Self {
        let is_table = !origin.feature_columns.is_empty();
        let mut reading = Self {
            features: if is_table { Vec::new() } else { source.features.clone() },
            categorical,
            channels_last: source.channels_last,
            // Without windows each whole row gets a prediction, so none is dropped for a gap.
            missing: if source.missing == Missing::Mean { Missing::Mean } else { Missing::Error },
            missing_values: source.missing_values.clone(),
            bad_rows: source.bad_rows,
            ..Self::default()
        };
        if source.window.is_some() {
            let named = origin.name_columns_in(source);
            reading.window = named.window;
            reading.hop = named.hop;
            reading.recording = named.recording;
            reading.label = named.label;
            reading.client = named.client;
            reading.missing = source.missing;
        }
        reading
    }

    /// Whether a reader that knew nothing of it would give the model other values, and not fail.
    pub fn changes_values(&self) -> bool {
        self.channels_last || !self.missing_values.is_empty()
    }

    /// Its keys that change what a sample is, and that `source` lacks.
    pub fn lacking_in(&self, source: &Source) -> Vec<String> {
        let window =
            self.window.filter(|_| source.window.is_none()).map(|rows| format!("`data.window = {rows}`"));
        let turn =
            (self.channels_last && !source.channels_last).then(|| "`data.channels_last = true`".into());
        let gaps = (source.missing_values.is_empty() && !self.missing_values.is_empty())
            .then(|| format!("`data.missing_values = [{}]`", listed(&self.missing_values)));
        [window, turn, gaps].into_iter().flatten().collect()
    }

    /// The keys for new files.
    pub fn source(&self, files: &Path) -> Source {
        // A coordinator that had no rows never learnt the means.
        let has_no_means = self.missing == Missing::Mean && self.means.is_empty();
        Source {
            features: self.features.clone(),
            categorical: self.categorical.clone(),
            window: self.window,
            hop: self.hop,
            recording: self.recording.clone(),
            label: self.label.clone(),
            client: self.client.clone(),
            channels_last: self.channels_last,
            missing: if has_no_means { Missing::Error } else { self.missing },
            missing_values: self.missing_values.clone(),
            bad_rows: self.bad_rows,
            ..Source::new(files)
        }
    }

    /// The names of the features that are made of these columns, as `hand=left` for a one-hot one.
    pub fn feature_names(&self, columns: &[String]) -> Vec<String> {
        let names =
            |name: &String| match self.categorical.iter().find(|one| one.column == name.as_str().into()) {
                Some(one) => one.values.iter().map(|value| format!("{name}={value}")).collect(),
                None => vec![name.clone()],
            };
        columns.iter().flat_map(names).collect()
    }
}

impl Origin {
    /// The same keys, with the names of this table's columns in place of positions, which other files need not share.
    pub(super) fn name_columns_in(&self, source: &Source) -> Source {
        let column = |name: &String| Column::from(name.as_str());
        let mut named = source.clone();
        if !source.label.is_empty() && !self.label_columns.is_empty() {
            named.label = self.label_columns.iter().map(column).collect();
        }
        named.client = self.client_column.as_ref().map(column).or(named.client);
        named.recording = self.recording_column.as_ref().map(column).or(named.recording);
        named
    }
}
