//! A [`Setup`] for a coordinator or a device, neither of which need hold all the rows.

use fedkern::Model;
use fedkern::link::wire::MAX_CLIENT;

use crate::base::{Error, Result};
use crate::data::{self, Data};
use crate::experiment::{Experiment, LossName, Setup};

/// θ must fit in a message, with its fields.
const MAX_PARAMETERS: usize = 60_000_000;

impl Setup {
    /// As [`new`](Self::new), but the training file may be missing if the experiment gives `shape`, `classes`, `mean`
    /// and `std`. There are then no training rows, and `clients.count` clients.
    pub fn for_coordinator(experiment: Experiment) -> Result<Self> {
        experiment.validate()?;
        let source = experiment.data.clone();
        let Some(shape) = source.shape.as_ref().filter(|_| source.is_absent()) else {
            return Self::of_raw(experiment, data::read(&source)?, check_model);
        };
        let why = format!("there is no {}", source.train.display());
        check_described(&experiment, &why)?;
        check_clients(experiment.clients.count)?;
        let described = |task| Ok(Data::described(&source, shape, task)?);
        let mut setup = Self::assemble(experiment, shape, check_model, described)?;
        setup.data.notes.push(format!("{why}, so this coordinator has no training rows"));
        Ok(setup)
    }

    /// For a device whose own rows are all of `data.train`. The experiment must give `shape`, `classes`, `mean` and
    /// `std`, since those of one device's file would be no other's.
    pub fn for_device(mut experiment: Experiment) -> Result<Self> {
        let why = "a device that trains on a file of its own must know the whole fleet's";
        check_described(&experiment, why)?;
        experiment.data = experiment.data.with_all_rows();
        experiment.clients = Default::default();
        experiment.clients.count = 1;
        Self::new(experiment)
    }
}

fn check_described(experiment: &Experiment, why: &str) -> Result<()> {
    let missing = experiment.data.first_missing_key(experiment.model.loss == LossName::CrossEntropy);
    missing.map_or(Ok(()), |key| Err(Error::setting(key, format!("is needed, as {why}"))))
}

pub(super) fn check_model(model: &Model) -> Result<()> {
    if let parameters @ MAX_PARAMETERS.. = model.trained_len() {
        let reason = format!("a fleet trains fewer than {MAX_PARAMETERS} parameters, not {parameters}");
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
