//! The command that sets runs side by side: `compare`.

use std::path::{Path, PathBuf};

use fedkern_runtime::output::{Comparison, Target};

use crate::failure::{BadInput, Failure, print, tell};

/// Print a table of runs, and write one HTML page with their curves
#[derive(clap::Args)]
pub struct Arguments {
    /// The runs' folders, or a sweep's. Those that differ only by seed are shown as their mean. NAME=DIR names a run's
    /// row and curve
    #[arg(value_name = "[NAME=]DIR", required = true)]
    dirs: Vec<PathBuf>,
    /// The page to write. A name that ends in .csv gets the table, and one in .svg the first plot
    #[arg(long, value_name = "FILE", default_value = "compare.html")]
    out: PathBuf,
    #[command(flatten)]
    aim: AimArguments,
}

/// What runs are judged by.
#[derive(clap::Args)]
pub struct AimArguments {
    /// The score to plot first and to race on: test_accuracy, test_macro_f1, test_loss, test_mae, validation_loss,
    /// train_loss, personal_accuracy or another that the runs record [default: test accuracy, or else a loss]
    #[arg(long, value_name = "METRIC")]
    pub metric: Option<String>,
    /// Count rounds and bytes to this value of the metric, an accuracy as 0.86 or 86% [default: one that the runs reach]
    #[arg(long, value_name = "VALUE")]
    target: Option<String>,
    /// Count them to this test loss or, without a test set, this training loss
    #[arg(long, value_name = "LOSS", conflicts_with = "target")]
    target_loss: Option<f64>,
}

impl AimArguments {
    pub fn target(&self) -> Result<Option<Target>, Failure> {
        let target = self.target.as_ref().map(|text| Target::parse(text, self.metric.as_deref()));
        Ok(target.transpose().or_bad_input()?.or(self.target_loss.map(Target::Loss)))
    }
}

pub fn compare(Arguments { dirs, out, aim }: Arguments) -> Result<(), Failure> {
    let folders = dirs.iter().map(|argument| named(argument));
    let comparison = Comparison::open_named(folders, aim.metric.as_deref(), aim.target()?).or_bad_input()?;
    comparison.save(&out).or_bad_input()?;
    print(|out| out.write_all(comparison.to_text().as_bytes()))?;
    let name = out.display();
    tell(format_args!("wrote {name}"));
    let ending = out.extension().unwrap_or_default().to_ascii_lowercase();
    if !["html", "htm", "svg", "csv"].iter().any(|known| ending == *known) {
        tell(format_args!(
            "note: {name} is an HTML page, whatever its name says; the formats are .html, .csv and .svg"
        ));
    }
    Ok(())
}

/// Parts `NAME=DIR`. Both may hold a `=`, as the folders of a sweep do, so the longest path that exists wins.
fn named(argument: &Path) -> (Option<String>, &Path) {
    let text = argument.to_str().filter(|_| !argument.exists()).unwrap_or_default();
    let mut splits = text.match_indices('=').map(|(at, _)| (text[..at].trim(), Path::new(&text[at + 1..])));
    match splits.find(|(name, folder)| !name.is_empty() && folder.is_dir()) {
        Some((name, folder)) => (Some(name.into()), folder),
        None => (None, argument),
    }
}
