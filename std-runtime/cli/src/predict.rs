//! The command that applies a run's model: `predict`.

use std::path::PathBuf;

use fedkern_runtime::SavedModel;
use fedkern_runtime::data::Source;
use fedkern_runtime::output::Predictions;

use crate::failure::{BadInput, Failure, print, tell_notes};

/// Apply a run's model to files, and print CSV
#[derive(clap::Args)]
pub struct Arguments {
    /// A run's folder
    dir: PathBuf,
    /// Tables, .npz, .npy or IDX files, or a pattern of them
    #[arg(required = true)]
    data: Vec<PathBuf>,
    /// End each line with the file, and the first and last line, of its row or window
    #[arg(long)]
    lines: bool,
}

pub fn predict(Arguments { dir, data, lines }: Arguments) -> Result<(), Failure> {
    let model = SavedModel::open(dir).or_bad_input()?;
    let predictions = Predictions::of_file(&model, Source::list(data)).or_bad_input()?.with_lines(lines);
    tell_notes(predictions.notes());
    print(|out| predictions.write_csv(out))
}
