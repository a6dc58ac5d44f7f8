//! The command that reads a model's file: `inspect`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use fedkern_runtime::Inspection;

use crate::failure::{BadInput, Failure, print, tell_notes};

/// List a model's layers as fedkern reads them, with shapes, parameters and multiply-adds
#[derive(clap::Args)]
pub struct Arguments {
    /// A .tflite, an .onnx, a fedkern model.safetensors or a run's folder
    file: PathBuf,
    /// Show it as `model.train_last` would leave it
    #[arg(long, value_name = "N")]
    train_last: Option<NonZeroUsize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn inspect(Arguments { file, train_last, json }: Arguments) -> Result<(), Failure> {
    let inspection = Inspection::open(file, train_last.map(NonZeroUsize::get)).or_bad_input()?;
    tell_notes(&inspection.notes);
    let text = if json { inspection.to_json() } else { inspection.to_string() };
    print(|out| out.write_all(text.as_bytes()))
}
