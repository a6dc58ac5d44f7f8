use std::path::{Path, PathBuf};
use std::time::Duration;

use fedkern_runtime::experiment::Guarantee;
use fedkern_runtime::fedkern::Simd;
use fedkern_runtime::output::{Metrics, Replay, Summary};
use fedkern_runtime::simulation::RoundReport;
use fedkern_runtime::{Device, Setup, Simulation};
use indicatif::{ProgressBar, ProgressStyle};

use crate::cluster;
use crate::experiment::{ExperimentArguments, HostArguments};
use crate::failure::{BadInput, Failure, print, tell, tell_notes};
use crate::resume::FolderArguments;

/// Simulate a federation, and write its model and metrics
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    experiment: ExperimentArguments,
    #[command(flatten)]
    folder: FolderArguments,
    /// Take each round's clients from the accepted.csv of that run
    #[arg(long, value_name = "DIR")]
    replay: Option<PathBuf>,
    #[command(flatten)]
    pub host: HostArguments,
    /// auto, scalar, avx2, avx512 or neon. No level changes a result
    #[arg(long, value_name = "LEVEL", default_value = "auto")]
    simd: Simd,
    /// cpu, cuda or cuda:N
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// Seconds between checkpoints; 0 is every round [default: so that they take about 2% of the time]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    checkpoint_every: Option<Duration>,
    /// Spread the clients over the ranks that mpirun started
    #[arg(long)]
    mpi: bool,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    if arguments.mpi { cluster::run(arguments) } else { arguments.run_with(|_, simulation| Ok(simulation)) }
}

impl Arguments {
    pub fn setup(&self) -> Result<Setup, Failure> {
        Setup::new(self.folder.situate(self.experiment.load()?)).or_bad_input()
    }

    pub fn simulation(&self, setup: &Setup) -> Result<Simulation, Failure> {
        let mut options = self.host.options();
        options.simd = self.simd;
        options.device = self.device;
        setup.simulation().and_then(|builder| builder.options(options).build()).or_bad_input()
    }

    /// Runs the simulation that `adapt` makes of this process's own.
    pub fn run_with(
        self,
        adapt: impl FnOnce(&Setup, Simulation) -> Result<Simulation, Failure>,
    ) -> Result<(), Failure> {
        let setup = self.setup()?;
        tell_notes(setup.notes());
        let replay =
            self.replay.as_ref().map(|folder| Replay::open(folder, &setup)).transpose().or_bad_input()?;
        tell_notes(replay.iter().flat_map(Replay::note));
        let simulation = adapt(&setup, self.simulation(&setup)?)?;
        let run = self.folder.open(&setup, simulation, replay)?.checkpoint_every(self.checkpoint_every);
        let folder = run.folder();

        let bar = progress_bar(setup.experiment().rounds).with_position(run.round().into());
        let outcome = run.finish(|report, metrics| show_round(&bar, report, metrics));
        bar.finish_and_clear();
        print_results(&outcome?, &folder)
    }
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("must be a number of seconds, at least 0")
}

/// It draws only on a terminal.
pub fn progress_bar(rounds: u32) -> ProgressBar {
    let style = ProgressStyle::with_template("round {pos}/{len}{prefix} {wide_bar} {msg} ({eta} left)");
    ProgressBar::new(rounds.into()).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

pub fn show_round(bar: &ProgressBar, report: &RoundReport, metrics: &Metrics) {
    if let Some((client, cause)) = report.rejected().next() {
        let others =
            if metrics.rejected > 1 { format!(" and {} more", metrics.rejected - 1) } else { String::new() };
        bar.suspend(|| {
            tell(format_args!("note: round {} rejected client {client}{others}: {cause}", report.round))
        });
    }
    let test = match (metrics.test_accuracy, metrics.test_mae) {
        (Some(accuracy), _) => Some(format!("test accuracy {:.1}%", 100.0 * accuracy)),
        (None, Some(mae)) => Some(format!("test MAE {}", decimal(mae))),
        (None, None) => metrics.test_loss.map(|loss| format!("test loss {}", decimal(loss))),
    };
    let macro_f1 = metrics.test_macro_f1.map(|f1| format!("macro F1 {:.1}%", 100.0 * f1));
    let validation = metrics.validation_loss.map(|loss| format!("validation loss {}", decimal(loss)));
    // The scores stay until the next round that is evaluated.
    if let Some(message) = listed([test, macro_f1, validation]) {
        bar.set_message(message);
    }
    if let Some(spent) = metrics.epsilon {
        bar.set_prefix(format!(", {}", epsilon(spent)));
    }
    bar.set_position(report.round.into());
}

pub fn print_results(summary: &Summary, folder: &Path) -> Result<(), Failure> {
    tell_notes(&summary.warnings);
    let Summary { rounds, samples_trained, train_seconds, simd, threads, device, .. } = summary;
    let personal = listed([
        summary.personal_accuracy.map(|accuracy| format!("accuracy {}", percent(accuracy))),
        summary.personal_macro_f1.map(|f1| format!("macro F1 {}", percent(f1))),
        summary.personal_mae.map(|mae| format!("MAE {}", decimal(mae))),
        summary.personal_loss.map(|loss| format!("loss {}", decimal(loss))),
    ]);
    let ending = if summary.stopped_early { ", until patience ran out" } else { "" };
    // Devices that add their own noise do not tell how much they have trained.
    let samples = if *samples_trained > 0 { format!(", {samples_trained} samples") } else { String::new() };
    let trained = format!("{rounds} rounds{samples} in {train_seconds:.2} s{ending}");
    let lines = [
        ("test accuracy", summary.test_accuracy.map(percent)),
        ("test macro F1", summary.test_macro_f1.map(percent)),
        ("test MAE", summary.test_mae.map(decimal)),
        ("test loss", summary.test_loss.map(decimal)),
        ("validation loss", summary.validation_loss.map(decimal)),
        ("personal", personal.map(|means| format!("{means} (means over the clients)"))),
        ("worst tenth", summary.worst_tenth_accuracy.map(|share| format!("accuracy {}", percent(share)))),
        ("best round", summary.best_round.map(|round| format!("{round}, whose model is saved"))),
        ("epsilon", summary.privacy.map(|guarantee| guarantee.to_string())),
        ("trained", Some(trained)),
        ("on", Some(format!("{device}, {simd}, threads: {threads}"))),
        ("MPI ranks", summary.ranks.map(|ranks| ranks.to_string())),
        ("rejected", (summary.rejected > 0).then(|| format!("{} updates", summary.rejected))),
        ("digest", Some(summary.digest.clone())),
        ("output", Some(folder.display().to_string())),
    ];
    let mut lines = lines.into_iter().filter_map(|(name, value)| Some((name, value?)));
    print(|out| lines.try_for_each(|(name, value)| writeln!(out, "{name:<16} {value}")))
}

pub fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

pub fn epsilon(spent: f64) -> String {
    format!("epsilon {}", Guarantee::rounded_up(spent))
}

/// An error in the data's own units may be far from 1.
fn decimal(value: f64) -> String {
    if value == 0.0 || (1e-3..1e9).contains(&value) { format!("{value:.4}") } else { format!("{value:.3e}") }
}

/// Those that there are, if any.
fn listed(parts: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    let parts = Vec::from_iter(parts.into_iter().flatten());
    (!parts.is_empty()).then(|| parts.join(", "))
}
