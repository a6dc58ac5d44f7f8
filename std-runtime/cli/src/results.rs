//! The commands that read runs' folders: `compare`, `predict` and `export`.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use fedkern_runtime::SavedModel;
use fedkern_runtime::export::{Export, Language};
use fedkern_runtime::output::{Comparison, Predictions, Target};

use crate::failure::{BadInput, Failure, print, tell, tell_notes};

/// Print a table of runs, and write one HTML page with their curves
#[derive(clap::Args)]
pub struct CompareArguments {
    /// The runs' folders. Those that differ only by seed are shown as their mean
    #[arg(value_name = "DIR", required = true)]
    dirs: Vec<PathBuf>,
    /// The page to write. A name that ends in .svg gets its first plot alone
    #[arg(long, value_name = "FILE", default_value = "compare.html")]
    out: PathBuf,
    /// Count rounds and bytes to this test accuracy, as 0.86 or 86% [default: one that the runs reach]
    #[arg(long, value_name = "ACCURACY", value_parser = Target::parse_accuracy)]
    target: Option<Target>,
    /// Count them to this test loss or, without a test set, this training loss
    #[arg(long, value_name = "LOSS", conflicts_with = "target")]
    target_loss: Option<f64>,
}

pub fn compare(CompareArguments { dirs, out, target, target_loss }: CompareArguments) -> Result<(), Failure> {
    let name = out.display();
    let kind = out.extension().unwrap_or_default().to_ascii_lowercase();
    let is_known = ["html", "htm", "svg"].iter().any(|known| kind == *known);
    if out.is_file() && !is_known {
        return Err(Failure::bad_input(format_args!(
            "{name} exists, and is no .html or .svg file; choose another name"
        )));
    }
    let comparison = Comparison::open(dirs, target.or(target_loss.map(Target::Loss))).or_bad_input()?;
    let text = if kind == "svg" { comparison.to_svg() } else { comparison.to_html() }.or_bad_input()?;
    out.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(&out, text))
        .map_err(|cause| Failure::bad_input(format_args!("cannot write {name}: {cause}")))?;
    print(|out| out.write_all(comparison.to_text().as_bytes()))?;
    tell(format_args!("wrote {name}"));
    if !is_known {
        tell(format_args!(
            "note: {name} is an HTML page, whatever its name says; the formats are .html and .svg"
        ));
    }
    Ok(())
}

/// Apply a run's model to a file, and print CSV
#[derive(clap::Args)]
pub struct PredictArguments {
    /// A run's folder
    dir: PathBuf,
    /// A table, an .npz or an IDX images file
    data: PathBuf,
}

pub fn predict(PredictArguments { dir, data }: PredictArguments) -> Result<(), Failure> {
    let model = SavedModel::open(dir).or_bad_input()?;
    let predictions = Predictions::of_file(&model, &data).or_bad_input()?;
    tell_notes(predictions.notes());
    print(|out| predictions.write_csv(out))
}

/// Print a run's model and training settings as firmware source, or the model as ONNX
#[derive(clap::Args)]
pub struct ExportArguments {
    /// A run's folder
    dir: PathBuf,
    /// onnx, rust or c
    #[arg(long, value_parser = Format::parse)]
    lang: Format,
    /// Give the weights that the run started from, not those that it ended on
    #[arg(long)]
    start: bool,
    /// Give only the layers after the int8 trunk or the frozen layers, for firmware that runs those by itself
    #[arg(long)]
    head: bool,
}

#[derive(Clone, Copy)]
enum Format {
    Source(Language),
    Onnx,
}

impl Format {
    fn parse(name: &str) -> Result<Self, &'static str> {
        match name {
            "onnx" => Ok(Self::Onnx),
            _ => name.parse().map(Self::Source).map_err(|_| "it must be onnx, rust or c"),
        }
    }
}

pub fn export(ExportArguments { dir, lang, start, head }: ExportArguments) -> Result<(), Failure> {
    let export = Export::open(dir).and_then(|export| if start { export.at_start() } else { Ok(export) });
    let export = export.and_then(|export| if head { export.head() } else { Ok(export) }).or_bad_input()?;
    let bytes = match lang {
        Format::Source(language) => export.source(language).or_bad_input()?.into_bytes(),
        Format::Onnx if io::stdout().is_terminal() => {
            return Err(Failure::bad_input("an ONNX file is not text; add `> model.onnx` to the command"));
        }
        Format::Onnx => export.onnx().or_bad_input()?,
    };
    tell_notes(export.notes());
    print(|out| out.write_all(&bytes))
}
