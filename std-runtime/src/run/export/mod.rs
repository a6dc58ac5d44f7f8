//! A run's model as firmware source, so that it is described only once.
//!
//! Users' text, such as a label, appears only inside string literals, escaped to plain ASCII.

mod c;
mod literal;
mod rust;

use std::fmt::{self, Display};
use std::path::Path;
use std::str::FromStr;

use fedkern::backend::RuleKind;
use fedkern::link::{Client, Geometry};
use fedkern::{Model, Quantizer, Training};

use crate::base::{Error, Result};
use crate::experiment::{Experiment, Setup, program};
use crate::folder::EXPERIMENT_FILE;
use crate::model::SavedModel;
use crate::run::plan::stored_parts;

/// A language that firmware is written in. As text it is `rust` or `c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Language {
    /// A module that uses the `fedkern` crate.
    Rust,
    /// A header that uses `fedkern.h`.
    C,
}

impl FromStr for Language {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "rust" => Ok(Self::Rust),
            "c" => Ok(Self::C),
            _ => Err(Error::setting("lang", format!("must be rust or c, not {name:?}"))),
        }
    }
}

/// A model and the settings that a device trains it with: what `fedkern export` writes.
///
/// ```
/// use fedkern_runtime::export::{Export, Language};
/// use fedkern_runtime::{Setup, experiment::Experiment};
///
/// let setup = Setup::new(Experiment::builtin(&[])?)?;
/// let export = Export::new(setup.saved_model(setup.network().weights())?, setup.experiment().clone());
/// assert!(export.source(Language::Rust)?.contains("Layer::linear(10)"));
/// # Ok::<(), fedkern_runtime::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Export {
    saved: SavedModel,
    experiment: Experiment,
    notes: Vec<String>,
}

impl Export {
    /// That model, with the experiment's seed, local settings and algorithm.
    pub fn new(model: SavedModel, experiment: Experiment) -> Self {
        Self { notes: model.notes().into(), saved: model, experiment }
    }

    /// The model that the run in that folder ended on. The run's data is not needed.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let model = SavedModel::open(folder.join(SavedModel::FILE))?;
        let mut export = Self::new(model, Experiment::load(folder.join(EXPERIMENT_FILE), &[])?);
        if !export.experiment.program_overrides.is_empty() {
            let ran = program::listed(&export.experiment.program_overrides);
            export.notes.push(format!("the source has the experiment's settings, but the run had {ran}"));
        }
        Ok(export)
    }

    /// What the user should know before shipping it, such as the [model's notes](SavedModel::notes).
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The same, with the weights that the experiment starts from. It reads the experiment's files.
    pub fn at_start(self) -> Result<Self> {
        let setup = Setup::new(self.experiment)?;
        let start = setup.saved_model(setup.network().weights())?;
        if start.fingerprint() != self.saved.fingerprint() {
            let reason =
                "the experiment's files no longer give the run's layers, frozen weights, scaling and labels";
            return Err(Error::setting("start", reason));
        }
        let experiment = setup.experiment().clone();
        Ok(Self { saved: start, experiment, notes: [self.notes, setup.init_notes].concat() })
    }

    /// The source file.
    pub fn source(&self, language: Language) -> Result<String> {
        let facts = Facts::new(self)?;
        Ok(match language {
            Language::Rust => rust::Module(facts).to_string(),
            Language::C => c::Header::new(facts)?.to_string(),
        })
    }
}

/// What every language writes, once it is known to fit a device.
struct Facts<'a> {
    saved: &'a SavedModel,
    experiment: &'a Experiment,
    model: Model<'a>,
    training: Training,
    digest: u64,
    /// The bytes of a store's slot, for a saved trainer or a fleet's client, in flash of any word size.
    slot_len: u64,
    rule: RuleKind,
    quantizer: Option<Quantizer>,
}

impl<'a> Facts<'a> {
    fn new(Export { saved, experiment, .. }: &'a Export) -> Result<Self> {
        experiment.validate()?;
        let network = &saved.network;
        let training = experiment.training()?;
        if experiment.model.loss != saved.loss {
            return Err(Error::setting("model.loss", "it is not the loss that the model was saved with"));
        }
        for (name, tensor) in network.named_tensors() {
            let values = &(if tensor.frozen { network.frozen() } else { network.weights() })[tensor.range];
            if let Some(value) = values.iter().find(|value| !value.is_finite()) {
                return Err(Error::setting("model", format!("the tensor {name:?} holds {value}")));
            }
        }
        let model = network.model();
        let batch = training.batch_size();
        let arena = training.arena_len(&model);
        if u32::try_from(batch.max(arena.saturating_mul(4))).is_err() {
            let reason =
                format!("a batch of {batch}, in an arena of {arena} floats, is past a 32-bit device's reach");
            return Err(Error::setting("local.batch", reason));
        }
        let rule = experiment.client_rule()?.kind();
        let coarsest = Geometry::new(Geometry::MAX_WORD, Geometry::MAX_WORD);
        let digest = network.digest()?;
        let quantizer = experiment.quantizer()?;
        let in_a_fleet = coarsest.written_len(&Client::stored_parts(&model, &training, quantizer.is_some()));
        let slot_len = coarsest.written_len(&stored_parts(&model, experiment)?).max(in_a_fleet);
        Ok(Self { saved, experiment, model, training, digest, slot_len, rule, quantizer })
    }

    /// The rows in the arena at once, if they are fewer than a batch.
    fn micro_batch(&self) -> Option<usize> {
        Some(self.training.rows_at_once()).filter(|&rows| rows < self.training.batch_size())
    }

    /// Each list of users' text, with its comment and its name.
    fn texts(&self) -> [(&'static str, &'static str, &[String]); 2] {
        [
            ("The classes, in the order of the outputs.", "labels", &self.saved.classes),
            (
                "The features, in the order of the inputs, if they came from a table.",
                "columns",
                &self.saved.columns,
            ),
        ]
    }

    /// Each vector, with its comment and its name.
    fn vectors(&self) -> [(&'static str, &'static str, &[f32]); 4] {
        let (mean, std) = self.model.scaling();
        [
            ("An input is scaled to `(x - mean) / std`.", "mean", mean),
            ("The deviation that goes with each mean.", "std", std),
            ("The parameters of the frozen layers.", "frozen", self.model.frozen()),
            ("The trained parameters, in PyTorch's order.", "weights", self.saved.network.weights()),
        ]
    }
}

/// The items of an array, each with its comma, in indented lines of a readable length.
fn write_items(f: &mut fmt::Formatter<'_>, items: impl IntoIterator<Item = impl Display>) -> fmt::Result {
    const WIDTH: usize = 100;
    let mut column = WIDTH;
    for item in items {
        let item = item.to_string();
        if column + item.len() + 2 > WIDTH {
            f.write_str("\n   ")?;
            column = 3;
        }
        write!(f, " {item},")?;
        column += item.len() + 2;
    }
    f.write_str("\n")
}
