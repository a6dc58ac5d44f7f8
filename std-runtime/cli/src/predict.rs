//! The command that applies a run's model: `predict`.

use std::path::PathBuf;

use fedkern_runtime::SavedModel;
use fedkern_runtime::output::Predictions;

use crate::failure::{BadInput, Failure, print, tell_notes};

/// Apply a run's model to a file, and print CSV
#[derive(clap::Args)]
pub struct Arguments {
    /// A run's folder
    dir: PathBuf,
    /// A table, an .npz or an IDX images file
    data: PathBuf,
}

pub fn predict(Arguments { dir, data }: Arguments) -> Result<(), Failure> {
    let model = SavedModel::open(dir).or_bad_input()?;
    let predictions = Predictions::of_file(&model, &data).or_bad_input()?;
    tell_notes(predictions.notes());
    print(|out| predictions.write_csv(out))
}
