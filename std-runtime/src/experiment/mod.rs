//! The experiment file: everything that decides a run's result.
//!
//! ```
//! use fedkern_runtime::experiment::{AlgorithmName, Experiment};
//!
//! let experiment = Experiment::builtin(&["rounds=5", "algorithm.name=fedavg"])?;
//! assert_eq!((experiment.rounds, experiment.algorithm.name), (5, AlgorithmName::FedAvg));
//! assert_eq!(experiment.notes(), ["`algorithm.alpha` is unused: it belongs to feddyn"]);
//! # Ok::<(), fedkern_runtime::experiment::ExperimentError>(())
//! ```

// A new key is a field in `sections` or `federation`, a check in `validate` and, if some runs ignore it, a row in `unused`.
mod algorithm;
mod decode;
mod federation;
mod kernel;
mod load;
mod overrides;
pub(crate) mod program;
mod sections;
pub(crate) mod setup;
#[cfg(test)]
mod tests;
mod unused;
mod validate;
mod write;

pub use federation::{
    AggregateName, AlgorithmName, AlgorithmSection, ServerOptimizerName, ServerSection, TopologyName,
    UploadSection,
};
pub use load::TEMPLATE;
pub use sections::{
    ClientsSection, Experiment, LocalSection, ModelSection, OptimizerName, PartitionName, PipelineSection,
};
pub(crate) use setup::Setup;

pub use crate::base::error::experiment::{ExperimentError, Location, Problem};
pub use crate::model::{LayerKind, LayerSpec, LossName};
pub use crate::round::Cost;
