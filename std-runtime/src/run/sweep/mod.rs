//! Runs every combination of some keys, each into a folder of its own: what `fedkern sweep` does.
//!
//! ```
//! use fedkern_runtime::sweep::{Grid, Sweep};
//! use fedkern_runtime::{Options, experiment::Experiment};
//!
//! let grid = Grid::default().set("rounds=2")?.over("algorithm.name=fedavg,feddyn")?.over("seed=0,1")?;
//! let folder = tempfile::tempdir()?;
//! let sweep = Sweep::new(&grid, Experiment::builtin, folder.path(), Options::default())?;
//! let outcome = sweep.finish(|progress| println!("{} of {} runs", progress.ended, progress.runs))?;
//! assert_eq!(outcome.runs[3].name, "algorithm.name=feddyn,seed=1");
//! assert_eq!(outcome.comparison.unwrap().to_csv()?.lines().count(), 3);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod check;
mod grid;
mod member;
mod names;
mod readings;
mod schedule;
mod shares;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use check::Checked;
pub use grid::Grid;

use crate::base::{Error, Options, Result};
use crate::experiment::{Experiment, ExperimentError};
use crate::folder::{Folder, METRICS_FILE, Summary};
use crate::report::Comparison;
use crate::report::compare::Aim;

/// Gives the experiment with some overrides.
type Load<'a> = dyn Fn(&[&str]) -> Result<Experiment, ExperimentError> + 'a;

/// The runs of a [`Grid`], and the folder that holds theirs. Each ends on the bits that it would alone.
#[derive(Debug)]
pub struct Sweep {
    checked: Checked,
    folder: Folder,
    options: Options,
    aim: Aim,
    stop: Arc<AtomicBool>,
}

/// How far a sweep has come.
#[derive(Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The number of all its runs.
    pub runs: usize,
    /// Those that have ended, now or before.
    pub ended: usize,
    /// Those that are training.
    pub under_way: usize,
    /// The rounds of the runs that it has to train.
    pub rounds: u64,
    /// Those that are done, or that a run which ended early has no need of.
    pub rounds_done: u64,
    /// The run whose end this is the news of, if it is.
    pub just_ended: Option<&'a Ended>,
}

/// A run that has finished, diverged or failed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Ended {
    /// The name of its folder.
    pub name: String,
    /// That folder.
    pub folder: PathBuf,
    /// Its summary, which tells if it [diverged](Summary::diverged), or why it failed in any other way.
    pub summary: Result<Summary>,
    /// Whether it had ended before this sweep began, and was left alone.
    pub is_from_before: bool,
    /// The name of the run that was trained in its place, if the two differ only in keys that they do not use.
    pub copy_of: Option<String>,
}

/// What came of a sweep.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The runs that have ended, in the grid's order.
    pub runs: Vec<Ended>,
    /// The number of those that a [stop](Sweep::stop_on) has left for the next time.
    pub left: usize,
    /// That of the runs that have a summary. There is none if no run has, or if any is left.
    pub comparison: Option<Comparison>,
}

impl Sweep {
    /// The page that it writes beside its runs' folders.
    pub const PAGE_FILE: &str = "compare.html";
    /// The table that it writes there.
    pub const TABLE_FILE: &str = "compare.csv";

    /// Reads the data, checks every run as far as its first round, and only then claims the folder. A run's folder that
    /// is there already must hold that run, which then goes on.
    ///
    /// `load` gives the experiment with some overrides, as [`Experiment::builtin`] does. The runs share the `options`'
    /// threads, and each may have their `state_memory`.
    pub fn new(
        grid: &Grid,
        load: impl Fn(&[&str]) -> Result<Experiment, ExperimentError>,
        folder: impl AsRef<Path>,
        options: Options,
    ) -> Result<Self> {
        let folder = folder.as_ref();
        if folder.join(METRICS_FILE).exists() {
            return Err(Error::run_file(folder, "it holds a single run; give the sweep a folder of its own"));
        }
        if folder.is_file() {
            return Err(Error::run_file(folder, "it is a file; give the sweep a folder"));
        }
        let checked = check::check(grid.combinations()?, &load, folder, &options)?;
        Ok(Self { checked, folder: Folder::lock(folder)?, options, aim: grid.aim, stop: Arc::default() })
    }

    /// Once `flag` is set no run starts, and those under way complete their rounds and take checkpoints.
    pub fn stop_on(self, flag: Arc<AtomicBool>) -> Self {
        Self { stop: flag, ..self }
    }

    /// What the user should know before it trains: the runs' [notes](crate::Setup::notes), each once, and its own.
    pub fn notes(&self) -> Vec<String> {
        self.checked.notes.iter().cloned().chain(self.folder.notes()).collect()
    }

    /// Trains what is left, goes on past any run that diverges or fails, and writes the comparison.
    ///
    /// It calls `watch` on this thread, at the end of each run and about ten times a second.
    pub fn finish(self, mut watch: impl FnMut(&Progress)) -> Result<Outcome> {
        let runs = schedule::run(&self, &mut watch);
        let left = self.checked.members.len() - runs.len();
        let usable = runs.iter().filter(|run| run.summary.is_ok());
        let folders = Vec::from_iter(usable.map(|run| (None, run.folder.clone())));
        if left > 0 || folders.is_empty() {
            return Ok(Outcome { runs, left, comparison: None });
        }
        let comparison = Comparison::with_aim(&folders, self.aim)?;
        self.folder.write(Self::PAGE_FILE, comparison.to_html()?.as_bytes())?;
        self.folder.write(Self::TABLE_FILE, comparison.to_csv()?.as_bytes())?;
        Ok(Outcome { runs, left, comparison: Some(comparison) })
    }
}
