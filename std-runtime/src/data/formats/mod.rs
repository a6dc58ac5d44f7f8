//! File formats, told apart by their first bytes rather than their names.

mod array;
mod idx;
mod input;
mod npz;
mod synthetic;
mod table;

use std::io::Cursor;
use std::path::Path;

use super::samples::Samples;
use super::source::builtin_name;
use super::{Column, DataError, Result};
use input::Input;
pub(super) use table::is_same_column;
pub use table::read_matrix;
pub(crate) use table::{Dialect, decode_text};

/// The 1,797 images of "Optical Recognition of Handwritten Digits" that scikit-learn ships, by
/// E. Alpaydin and C. Kaynak (UCI Machine Learning Repository), under CC BY 4.0. Repacked as bytes.
const DIGITS: &[u8] = include_bytes!("digits.npz");

const DEFAULT_LABEL: &str = "label";

/// What to take from a file.
#[derive(Default)]
pub(super) struct Request<'a> {
    /// A table's feature columns. Empty means all that have no other use.
    pub features: &'a [String],
    /// Whether the user expects every column that has no other use to be a feature.
    pub is_training_file: bool,
    /// `None` asks for no labels, and an empty list for the format's default.
    pub labels: Option<&'a [Column]>,
    /// A table's label columns where no labels are asked for, which are no features either. Empty means the default
    /// one, if it is there.
    pub unread_labels: &'a [Column],
    /// The key that names an IDX file's labels, and its value.
    pub labels_file: (&'static str, Option<&'a Path>),
    pub client: Option<&'a Column>,
    pub ignore: &'a [Column],
    /// The number of columns that a table must have, for their positions to mean what they did in training.
    pub width: Option<usize>,
}

impl Request<'_> {
    fn refuse_ignore(&self, file: &str) -> Result<()> {
        match self.ignore {
            [] => Ok(()),
            _ => Err(DataError::setting("data.ignore", format!("is for tables, which {file} is not"))),
        }
    }

    /// Whether `data.label` is left out, or spells out its default.
    fn has_default_label(&self) -> bool {
        match self.labels {
            Some([Column::Name(name)]) => name == DEFAULT_LABEL,
            labels => labels.unwrap_or_default().is_empty(),
        }
    }
}

pub(super) fn read(path: &Path, request: &Request, notes: &mut Vec<String>) -> Result<Samples> {
    let file = path.display().to_string();
    let mut input = match builtin_name(path) {
        Some("digits") => return npz::read(Cursor::new(DIGITS), &file, request),
        Some("synthetic") => return synthetic::generate(&file, request),
        Some(_) => {
            let problem = "there is no such data set; try \"builtin:digits\" or \"builtin:synthetic\"";
            return Err(DataError::format(file, problem));
        }
        None => Input::open(path)?,
    };
    match (input.start()?, request.labels_file) {
        ([0, 0, 8..=14, ..], _) => idx::read(input, path, request),
        (_, (key, Some(_))) => Err(DataError::setting(key, format!("is for IDX files, which {file} is not"))),
        ([b'P', b'K', 3 | 5, 4 | 6, ..], _) => {
            npz::read(std::fs::File::open(path).map_err(|cause| DataError::io(&file, cause))?, &file, request)
        }
        ([0x93, b'N', b'U', b'M', ..], _) => {
            Err(DataError::format(file, "this is one .npy array; save it with numpy.savez(file, x=…, y=…)"))
        }
        _ => table::read(input, path, request, notes),
    }
}
