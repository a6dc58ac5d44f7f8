//! The command that writes a run's model for other programs: `export`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use fedkern_runtime::export::{Export, Language};

use crate::failure::{BadInput, Failure, print, tell_notes};

/// Print a run's model and training settings as firmware source, or the model as ONNX
#[derive(clap::Args)]
pub struct Arguments {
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

pub fn export(Arguments { dir, lang, start, head }: Arguments) -> Result<(), Failure> {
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
