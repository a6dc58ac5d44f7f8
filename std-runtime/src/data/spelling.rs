//! The forms that the keys of `[data]` may take: one value or a list, a word or a number.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Categorical, Column, Source, files};

pub(super) fn columns<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Column>, D::Error> {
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

pub(super) fn bare_if_one<S: Serializer>(columns: &[Column], output: S) -> Result<S::Ok, S::Error> {
    match columns {
        [column] => column.serialize(output),
        _ => columns.serialize(output),
    }
}

pub(super) fn numbers<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<f64>, D::Error> {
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

pub(super) fn labels<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a word or a number")]
    enum Label {
        Word(String),
        // As a float, a long identifier would lose digits.
        Whole(i64),
        Number(f64),
    }
    let text = |label| match label {
        Label::Word(word) => word,
        Label::Whole(number) => number.to_string(),
        Label::Number(number) => number.to_string(),
    };
    Ok(Vec::deserialize(input)?.into_iter().map(text).collect())
}

/// A path, or a list of them.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a path or a pattern, or a list of them")]
enum Paths {
    One(PathBuf),
    Many(Vec<PathBuf>),
}

pub(super) fn paths<'de, D: Deserializer<'de>>(input: D) -> Result<PathBuf, D::Error> {
    Ok(match Paths::deserialize(input)? {
        Paths::One(path) => path,
        Paths::Many(paths) => Source::list(paths),
    })
}

pub(super) fn some_paths<'de, D: Deserializer<'de>>(input: D) -> Result<Option<PathBuf>, D::Error> {
    Option::<Paths>::deserialize(input).map(|paths| match paths? {
        Paths::One(path) => Some(path),
        Paths::Many(paths) => Some(Source::list(paths)),
    })
}

pub(super) fn write_paths<S: Serializer>(list: &Path, output: S) -> Result<S::Ok, S::Error> {
    match &files::entries(list)[..] {
        [path] => path.serialize(output),
        paths => paths.serialize(output),
    }
}

pub(super) fn write_some_paths<S: Serializer>(list: &Option<PathBuf>, output: S) -> Result<S::Ok, S::Error> {
    match list {
        Some(list) => write_paths(list, output),
        None => output.serialize_none(),
    }
}

/// A column alone, or with its values.
#[derive(Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "a column, or { column = …, values = […] }")]
pub(super) enum CategoricalForm {
    Bare(Column),
    Listed {
        column: Column,
        #[serde(deserialize_with = "labels")]
        values: Vec<String>,
    },
}

impl From<CategoricalForm> for Categorical {
    fn from(form: CategoricalForm) -> Self {
        match form {
            CategoricalForm::Bare(column) => Self::new(column),
            CategoricalForm::Listed { column, values } => Self { column, values },
        }
    }
}

impl From<Categorical> for CategoricalForm {
    fn from(Categorical { column, values }: Categorical) -> Self {
        if values.is_empty() { Self::Bare(column) } else { Self::Listed { column, values } }
    }
}

pub(super) fn categoricals<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Categorical>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a list of columns, each alone or as { column = …, values = […] }")]
    enum Categoricals {
        Many(Vec<Categorical>),
        One(Categorical),
    }
    Ok(match Categoricals::deserialize(input)? {
        Categoricals::Many(columns) => columns,
        Categoricals::One(column) => vec![column],
    })
}
