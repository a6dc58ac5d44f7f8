//! The command that sets runs side by side: `compare`.

use std::fs;
use std::path::PathBuf;

use fedkern_runtime::output::{Comparison, Target};

use crate::failure::{BadInput, Failure, print, tell};

/// Print a table of runs, and write one HTML page with their curves
#[derive(clap::Args)]
pub struct Arguments {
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

pub fn compare(Arguments { dirs, out, target, target_loss }: Arguments) -> Result<(), Failure> {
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
