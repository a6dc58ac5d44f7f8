//! Reads the data once for all the runs that read it alike.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use toml::Value;

use crate::base::sync::lock;
use crate::base::{Error, Result};
use crate::data::{self, Demands, Raw, Source};
use crate::experiment::{Experiment, Setup, Start};

/// One way to read the data.
#[derive(Debug)]
pub(super) struct Reading {
    source: Source,
    demands: Demands,
    /// Those of its files that cannot be read twice.
    pipes: Vec<PathBuf>,
    raw: Mutex<Option<Raw>>,
}

impl Reading {
    /// The place among `readings` of the one that serves this experiment, which is added if it is new.
    pub fn find(readings: &mut Vec<Self>, experiment: &Experiment) -> Result<usize> {
        let Start { experiment, demands, .. } = Start::open(experiment.clone())?;
        let source = experiment.data.as_read();
        if let Some(place) =
            readings.iter().position(|known| known.source == source && known.demands == demands)
        {
            return Ok(place);
        }
        let pipes = pipes(&Value::try_from(&source).map_err(Error::custom)?);
        if let Some(pipe) = pipes.iter().find(|pipe| readings.iter().any(|known| known.pipes.contains(pipe)))
        {
            let reason = format!(
                "{} is a pipe, which can be read only once, and another run reads it in another way; save it to a file",
                pipe.display()
            );
            return Err(Error::setting("data", reason));
        }
        readings.push(Self { source, demands, pipes, raw: Mutex::new(None) });
        Ok(readings.len() - 1)
    }

    /// The setup that `fedkern run` would make. It reads the files unless their rows are at hand.
    pub fn setup(&self, experiment: &Experiment) -> Result<Setup> {
        let start = Start::open(experiment.clone())?;
        let raw = match &mut *lock(&self.raw) {
            Some(raw) => raw.clone(),
            empty => empty.insert(data::read_for(&start.experiment.data, &start.demands)?).clone(),
        };
        let raw = raw.with_source(&start.experiment.data);
        Setup::of_raw(start, raw, |_| Ok(()))
    }

    pub fn can_be_repeated(&self) -> bool {
        self.pipes.is_empty()
    }

    /// Gives up the rows' memory.
    pub fn release(&self) {
        *lock(&self.raw) = None;
    }
}

/// The paths among some keys' values that lead to neither a file nor a folder. An experiment's paths are absolute.
fn pipes(value: &Value) -> Vec<PathBuf> {
    let is_pipe = |path: &Path| {
        path.is_absolute() && path.metadata().is_ok_and(|about| !about.is_file() && !about.is_dir())
    };
    match value {
        Value::Table(table) => table.values().flat_map(pipes).collect(),
        Value::Array(items) => items.iter().flat_map(pipes).collect(),
        Value::String(text) if is_pipe(Path::new(text)) => vec![text.into()],
        _ => Vec::new(),
    }
}
