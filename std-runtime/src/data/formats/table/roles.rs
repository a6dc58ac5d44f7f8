//! Which of a table's columns are features, labels, the client and the recording.

use std::collections::HashSet;

use super::columns::{Columns, position_in};
use crate::base::{clipped, listed};
use crate::data::findings::Findings;
use crate::data::formats::{DEFAULT_LABEL, Request, Want};
use crate::data::one_hot::Vocabulary;
use crate::data::set::Purpose;
use crate::data::{Column, DataError, Result, Target};

/// The positions of the columns that are read.
#[derive(Default)]
pub(super) struct Roles {
    pub features: Vec<usize>,
    pub labels: Vec<usize>,
    pub client: Option<usize>,
    pub recording: Option<usize>,
}

impl Roles {
    pub fn new(columns: &Columns, request: &Request, findings: &mut Findings) -> Result<Self> {
        check_width(columns, request)?;
        let [labels, client, recording] = keys(request);
        let needed = |(want, keys): &(Want, Vec<Column>)| {
            if *want == Want::Yes { columns.find_all(keys) } else { Ok(Vec::new()) }
        };
        let mut roles = Self {
            features: Vec::new(),
            labels: needed(&labels)?,
            client: needed(&client)?.pop(),
            recording: needed(&recording)?.pop(),
        };
        roles.features = match request.chooses_columns {
            true => roles.choose_features(columns, request, findings)?,
            false => roles.find_features(columns, request)?,
        };

        let features = HashSet::<usize>::from_iter(roles.features.iter().copied());
        let optional = |(want, keys): &(Want, Vec<Column>)| {
            let found = (*want == Want::IfPresent).then(|| columns.find_all(keys).ok()).flatten();
            found.filter(|found| !found.iter().any(|index| features.contains(index))).unwrap_or_default()
        };
        roles.labels.extend(optional(&labels));
        roles.client = roles.client.or(optional(&client).pop());
        roles.recording = roles.recording.or(optional(&recording).pop());
        if request.chooses_columns || findings.vocabularies.len() != roles.features.len() {
            findings.vocabularies = roles.vocabularies(columns, request)?;
        }
        Ok(roles)
    }

    /// The features of a file that follows a model, or another file.
    fn find_features(&self, columns: &Columns, request: &Request) -> Result<Vec<usize>> {
        let wanted = request.columns;
        if wanted.is_empty() {
            // The model learnt from arrays, which have no names.
            let (taken, _) = self.taken(columns, request);
            return Ok(Vec::from_iter(spare(columns, &taken).filter(|&index| !columns.is_row_number(index))));
        }
        let is_unnamed = !columns.has_header || wanted.iter().all(|name| position_in(name).is_some());
        if is_unnamed && self.labels.is_empty() && wanted.len() == columns.names.len() {
            return Ok((0..wanted.len()).collect());
        }
        wanted.iter().map(|name| columns.find_name(name)).collect()
    }

    /// The features of the first training file: those that a key or a model names, or else all that have no other use.
    fn choose_features(
        &self,
        columns: &Columns,
        request: &Request,
        findings: &mut Findings,
    ) -> Result<Vec<usize>> {
        let source = request.source;
        let ignored = columns.find_all(&source.ignore)?;
        if source.target == Target::Input {
            columns.find_all(&source.label)?;
        }
        let (taken, unread_label) = self.taken(columns, request);
        if source.label.is_empty()
            && source.features.is_empty()
            && unread_label.is_some_and(|index| !ignored.contains(&index))
        {
            let why = if source.target == Target::Input {
                "each sample is its own target"
            } else {
                "the labels come from elsewhere"
            };
            findings.note(columns.file, format!("left out the column {DEFAULT_LABEL:?}, as {why}"));
        }
        if !source.features.is_empty() {
            let features = columns.find_all(&source.features)?;
            check_are_free(columns, &features, taken, "data.features has")?;
            return Ok(features);
        }
        if request.columns.is_empty() {
            let (row_numbers, features): (Vec<_>, Vec<_>) =
                spare(columns, &taken).partition(|&index| columns.is_row_number(index));
            for index in row_numbers {
                findings.note(columns.file, format!("left out column {index}, an unnamed index"));
            }
            // Other files will be matched by these names, so each must lead to one column.
            return features.iter().map(|&index| columns.find_name(&columns.names[index])).collect();
        }

        let features = self.find_features(columns, request).map_err(|error| match error {
            DataError::NotFound { place, wanted, hint } => {
                DataError::NotFound { place, wanted: format!("{wanted}, which the model takes"), hint }
            }
            other => other,
        })?;
        let used = check_are_free(columns, &features, taken, "the model takes")?;
        let unused = spare(columns, &used).filter(|&index| !columns.is_row_number(index));
        let unused = Vec::from_iter(unused.map(|index| columns.names[index].clone()));
        if !unused.is_empty() {
            findings.note(
                columns.file,
                format!("left out the columns that the model does not take: {}", listed(&unused)),
            );
        }
        Ok(features)
    }

    /// The columns that a key gives another use than a feature's, and the one of those that is a label and is not read.
    fn taken(&self, columns: &Columns, request: &Request) -> (HashSet<usize>, Option<usize>) {
        let found = |keys: &[Column]| Vec::from_iter(keys.iter().filter_map(|key| columns.find(key).ok()));
        // Where labels or owners come from another file, a position counts in that file.
        let is_here = |want: Want, key: &Column| {
            want != Want::No || request.source.target == Target::Input || matches!(key, Column::Name(_))
        };
        let [labels, client, recording] = keys(request).map(|(want, mut keys)| {
            keys.retain(|key| is_here(want, key));
            found(&keys)
        });
        let unread_label = labels.first().copied().filter(|_| self.labels.is_empty());
        let ignored =
            if request.purpose == Purpose::Predicting { Vec::new() } else { found(&request.source.ignore) };
        ([labels, client, recording, ignored].into_iter().flatten().collect(), unread_label)
    }

    /// For each feature, an empty vocabulary if it is categorical.
    fn vocabularies(&self, columns: &Columns, request: &Request) -> Result<Vec<Option<Vocabulary>>> {
        let mut vocabularies = Vec::from_iter(self.features.iter().map(|_| None));
        for categorical in &request.source.categorical {
            // A file with no header may have just the model's features, in their order.
            let by_model = request.columns.iter().position(|name| categorical.column == name.as_str().into());
            let feature =
                match by_model.filter(|_| request.source.features.is_empty() || !request.chooses_columns) {
                    Some(feature) => Some(feature),
                    None => {
                        let column = columns.find(&categorical.column)?;
                        self.features.iter().position(|&feature| feature == column)
                    }
                };
            let problem =
                || format!("has the column {}, which is no feature of {}", categorical.column, columns.file);
            let feature = feature.ok_or_else(|| DataError::setting("data.categorical", problem()))?;
            vocabularies[feature] = Some(Vocabulary::new(&categorical.values));
        }
        Ok(vocabularies)
    }
}

/// What is wanted of the labels, the client and the recording, and their columns.
fn keys(request: &Request) -> [(Want, Vec<Column>); 3] {
    let source = request.source;
    let labels = if source.label.is_empty() { vec![DEFAULT_LABEL.into()] } else { source.label.clone() };
    [
        (request.labels, labels),
        (request.client, Vec::from_iter(source.client.clone())),
        (request.recording, Vec::from_iter(request.recording_column().cloned())),
    ]
}

/// The names that would mark a row as the header.
pub(super) fn expected_names(request: &Request) -> Vec<String> {
    let source = request.source;
    let mut columns = Vec::from_iter(
        keys(request).into_iter().filter(|(want, _)| *want == Want::Yes).flat_map(|(_, keys)| keys),
    );
    if request.chooses_columns {
        let unread_labels = source.label.iter().filter(|_| source.target == Target::Input);
        let categorical = source.categorical.iter().map(|one| &one.column);
        columns.extend(source.features.iter().chain(unread_labels).chain(categorical).cloned());
    }
    let named = columns.into_iter().filter_map(|column| match column {
        Column::Name(name) => Some(name),
        Column::Position(_) => None,
    });
    named.chain(request.columns.iter().cloned()).filter(|name| position_in(name).is_none()).collect()
}

fn check_width(columns: &Columns, request: &Request) -> Result<()> {
    let found = columns.names.len();
    let Some(width) = request.headerless_width.filter(|&width| width != found) else { return Ok(()) };
    let first = if request.purpose == Purpose::Training { "first" } else { "training" };
    let problem = format!(
        "has {found} columns, but the {first} file has {width} and no header to match them by; give both a header"
    );
    Err(DataError::format(columns.file, problem))
}

fn spare<'a>(columns: &Columns, taken: &'a HashSet<usize>) -> impl Iterator<Item = usize> + use<'a> {
    (0..columns.names.len()).filter(|index| !taken.contains(index))
}

/// Refuses a chosen feature that has another use, and gives all columns that have one.
fn check_are_free(
    columns: &Columns,
    features: &[usize],
    mut taken: HashSet<usize>,
    chooser: &str,
) -> Result<HashSet<usize>> {
    let Some(&index) = features.iter().find(|&&index| !taken.insert(index)) else { return Ok(taken) };
    let name = clipped(&columns.names[index]);
    let problem = match features.iter().filter(|&&other| other == index).count() {
        1 => format!(
            "{chooser} the column {name:?} as a feature, so it cannot be in data.label, data.client, data.recording or data.ignore"
        ),
        _ => format!("{chooser} the column {name:?} twice"),
    };
    Err(DataError::format(columns.file, problem))
}
