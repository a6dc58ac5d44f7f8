//! A saved model, scored on labelled data.

use std::fs;
use std::path::{Path, PathBuf};

use fedkern::{Optimizer, Training};
use toml::{Table, toml};

use crate::base::{Error, Options, Result};
use crate::data::{Data, HoldOut, Source, Task};
use crate::experiment::Experiment;
use crate::folder::{EXPERIMENT_FILE, Summary};
use crate::model::learner::{NetworkLearner, Rows};
use crate::model::{LossName, SavedModel};
use crate::report::{ClientScores, Scores};
use crate::round::{Backend, Cpu};

/// How a saved model does on labelled data: what `fedkern evaluate` prints.
///
/// ```
/// use fedkern_runtime::output::Evaluation;
/// use fedkern_runtime::{Options, Run, SavedModel, Setup, experiment::Experiment};
///
/// let setup = Setup::new(Experiment::builtin(&["rounds=2"])?)?;
/// let folder = tempfile::tempdir()?;
/// Run::new(&setup, setup.simulation()?.build()?, Some(folder.path()))?.finish(|_, _| {})?;
///
/// let model = SavedModel::open(folder.path())?;
/// let source = Evaluation::source(folder.path(), &["builtin:digits".into()], &[])?;
/// let scores = Evaluation::new(&model, &source, &Options::default())?.scores;
/// assert!(scores.samples == 1797 && scores.macro_f1 > Some(0.3));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Evaluation {
    /// Its scores on all the rows, on each class and on each client's rows.
    pub scores: Scores,
    /// What the user should know: the [model's notes](SavedModel::notes), and rows that were left out or filled in.
    pub notes: Vec<String>,
}

impl Evaluation {
    /// Scores the model on every sample of `source.train`, on the host's cores. Nothing is held out, and the model's
    /// own columns, classes and scaling take the place of the source's.
    pub fn new(model: &SavedModel, source: &Source, options: &Options) -> Result<Self> {
        let data = Data::for_scoring(source, task(model), &model.demands())?;
        // Nothing trains, so only the loss counts.
        let training = Training::new(model.loss.into(), Optimizer::sgd(0.0));
        let learner = NetworkLearner::new(model.network.clone(), training)?;
        let mut cpu = Cpu::new(options)?;
        let mut assess_each = |sets: &[Rows]| cpu.assess_each(&learner, model.network.weights(), sets);
        // The sum over the clients would round otherwise than a run's summary does.
        let whole = assess_each(&[Rows::all(&data.train)])?.swap_remove(0);
        let clients = ClientScores::of_owners(&data.train, assess_each)?;
        Ok(Self {
            scores: Scores::new(&data.classes, &whole, clients),
            notes: model.notes().iter().cloned().chain(data.notes).collect(),
        })
    }

    /// How to read `files`, which may be patterns, just as a run read its own data. That data may be gone.
    ///
    /// `run` is a run's folder or a model file. Outside a run's folder, a model file leaves every key at its default.
    /// Each override is a `data.KEY=VALUE`, as `--set` takes it.
    pub fn source(run: impl AsRef<Path>, files: &[PathBuf], overrides: &[&str]) -> Result<Source> {
        let own = match experiment_file(run.as_ref()) {
            Some(file) => Experiment::load(file, &[])?.data,
            None => Source::new(""),
        };
        overridden(for_files(own, files[0].clone()), overrides)
    }
}

fn task(model: &SavedModel) -> Task {
    let outputs = model.network.model().output_shape().len();
    match model.loss {
        LossName::CrossEntropy => Task::Classes { outputs },
        LossName::Mse => Task::Values { outputs },
        LossName::BceWithLogits => Task::Binary { outputs },
    }
}

/// The experiment of the run that saved the model at `run`, if that is still beside it.
fn experiment_file(run: &Path) -> Option<PathBuf> {
    let model = SavedModel::file(run);
    // Without a summary, the file beside a model is more likely an experiment of the user's that starts from it.
    let is_runs_own = model.ends_with(SavedModel::FILE) || model.ends_with(SavedModel::START_FILE);
    let is_in_run = run.is_dir() || is_runs_own && model.with_file_name(Summary::FILE).is_file();
    Some(model.with_file_name(EXPERIMENT_FILE)).filter(|file| is_in_run && file.is_file())
}

/// A run's keys, for other files. Those of its labels and clients stay only with the data that they belong to.
fn for_files(own: Source, files: PathBuf) -> Source {
    let labels = match &own.test {
        Some(test) if is_same_data(test, &files) => own.test_labels.clone(),
        _ if is_same_data(&own.train, &files) => own.train_labels.clone(),
        _ => None,
    };
    Source {
        train: files,
        train_labels: labels,
        test: None,
        test_labels: None,
        test_fraction: 0.0,
        validation_fraction: 0.0,
        hold_out: HoldOut::Rows,
        held_out_clients: Vec::new(),
        ..own
    }
}

fn is_same_data(own: &Path, given: &Path) -> bool {
    let mut absolute = Source::new(given);
    absolute.resolve_paths(".");
    let is_same_file = || Some(fs::canonicalize(own).ok()? == fs::canonicalize(given).ok()?);
    absolute.train == own || is_same_file() == Some(true)
}

/// Overrides apply to an experiment, so this makes one around the source.
fn overridden(source: Source, overrides: &[&str]) -> Result<Source> {
    if overrides.is_empty() {
        return Ok(source);
    }
    overrides.iter().try_for_each(|&set| check_override(set))?;
    let mut experiment: Table = toml! { model.layers = [{ type = "relu" }] };
    experiment.insert("data".into(), toml::Value::try_from(&source).map_err(Error::custom)?);
    let data = Experiment::parse(&experiment.to_string(), ".", overrides)?.data;
    // Messages name the files as they were given.
    Ok(Source { train: source.train, ..data })
}

/// Refuses a key that would change nothing.
fn check_override(set: &str) -> Result<()> {
    let key = set.split_once('=').map_or(set, |(key, _)| key).trim();
    let reason = match key.strip_prefix("data.") {
        None => "only keys of `data` say how the samples are read",
        Some("train" | "test" | "test_labels" | "test_clients") => {
            "the files to score are given on their own, with --labels and --clients"
        }
        Some("test_fraction" | "validation_fraction" | "hold_out" | "held_out_clients") => {
            "every sample is scored, and none is held out"
        }
        Some("normalize" | "mean" | "std" | "normalize_targets") => "the saved model has its own scaling",
        Some(_) => return Ok(()),
    };
    Err(Error::setting("--set", format!("cannot set `{key}` here, since {reason}")))
}
