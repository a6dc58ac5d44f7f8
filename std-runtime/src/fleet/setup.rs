//! A [`Setup`] for a coordinator or a device, neither of which need hold all the rows.

use fedkern::Model;
use fedkern::link::wire::MAX_CLIENT;

use crate::base::{Error, Result};
use crate::data::{Data, Demands, shown_files};
use crate::experiment::{Experiment, LossName, Setup, Start};
use crate::round::NoisePlace;

/// θ must fit in a message, with its fields.
const MAX_PARAMETERS: usize = 60_000_000;

impl Setup {
    /// As [`new`](Self::new), but the training file may be missing if the experiment gives `shape`, `classes`, `mean`
    /// and `std`, or the model of `model.from` does. There are then no training rows, and `clients.count` clients.
    pub fn for_coordinator(experiment: Experiment) -> Result<Self> {
        let start = Start::open(experiment)?;
        let source = start.experiment.data.clone();
        let shape = start.demands.shape.clone().or(source.shape.clone());
        let Some(shape) = shape.filter(|_| source.is_absent()) else {
            return Self::of_files(start, check_model);
        };
        let why = format!("there is no {}", shown_files(&source.train));
        check_described(&start, &why)?;
        check_clients(start.experiment.clients.count)?;
        let described = |task, demands: &Demands| Data::described(&source, &shape, task, demands);
        let mut setup = Self::assemble(start, &shape, check_model, described)?;
        setup.data.notes.push(format!("{why}, so this coordinator has no training rows"));
        Ok(setup)
    }

    /// For a device whose own rows are all of `data.train`. The experiment must give `shape`, `classes`, `mean` and
    /// `std`, unless the model of `model.from` does, since those of one device's file would be no other's.
    pub fn for_device(mut experiment: Experiment) -> Result<Self> {
        experiment.data = experiment.data.with_all_rows();
        experiment.clients = Default::default();
        experiment.clients.count = 1;
        // The coordinator chooses the round, on rows of its own.
        experiment.keep = Default::default();
        experiment.patience = None;
        // These depend on the whole fleet. An offer tells a device its part.
        experiment.attack = None;
        experiment.privacy = experiment.privacy.filter(|privacy| privacy.place == NoisePlace::Device);
        let start = Start::open(experiment)?;
        check_described(&start, "a device that trains on a file of its own must know the whole fleet's")?;
        Self::of_files(start, |_| Ok(()))
    }
}

fn check_described(Start { experiment, demands, .. }: &Start, why: &str) -> Result<()> {
    let missing = experiment.data.first_missing_key(demands, experiment.model.loss == LossName::CrossEntropy);
    let Some(key) = missing else { return Ok(()) };
    let purpose = if key == "model.from" { " for the scaling of `data.normalize_targets`" } else { "" };
    Err(Error::setting(key, format!("is needed{purpose}, as {why}")))
}

pub(super) fn check_model(model: &Model) -> Result<()> {
    if let parameters @ MAX_PARAMETERS.. = model.trained_len() {
        let reason = format!("a fleet trains fewer than {MAX_PARAMETERS} parameters, not {parameters}");
        return Err(Error::setting("model.layers", reason));
    }
    if model.shared_len() == 0 && model.personal_len() > 0 {
        let reason = "every layer that trains is `personal`, so a fleet would have nothing to send";
        return Err(Error::setting("model.layers", reason));
    }
    Ok(())
}

pub(super) fn check_clients(count: usize) -> Result<()> {
    let most = MAX_CLIENT as usize + 1;
    if count > most {
        let reason = format!("a fleet has at most {most} clients, not {count}");
        return Err(Error::setting("clients.count", reason));
    }
    Ok(())
}
