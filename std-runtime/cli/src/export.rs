use std::path::PathBuf;

use fedkern_runtime::export::{Export, Language};

use crate::failure::{BadInput, Failure, print, tell_notes};

/// Print a run's model and training settings as firmware source
#[derive(clap::Args)]
pub struct Arguments {
    /// A run's folder
    dir: PathBuf,
    /// rust or c
    #[arg(long)]
    lang: Language,
    /// Give the weights that the run started from, not those that it ended on
    #[arg(long)]
    start: bool,
}

pub fn run(Arguments { dir, lang, start }: Arguments) -> Result<(), Failure> {
    let export = Export::open(dir).and_then(|export| if start { export.at_start() } else { Ok(export) });
    let export = export.or_bad_input()?;
    tell_notes(export.notes());
    let source = export.source(lang).or_bad_input()?;
    print(|out| out.write_all(source.as_bytes()))
}
