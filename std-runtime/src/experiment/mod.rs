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

// A new key is a field in `sections`, a check in `validate` and, if some runs ignore it, a row in `unused`.
mod decode;
mod guarantee;
mod init;
mod load;
pub(crate) mod overrides;
mod parts;
pub(crate) mod program;
mod sections;
pub(crate) mod setup;
mod start;
#[cfg(test)]
mod tests;
mod training;
mod unused;
mod validate;
mod write;

pub use guarantee::Guarantee;
pub use load::TEMPLATE;
pub use sections::{
    AggregateName, AlgorithmName, AlgorithmSection, ClassWeights, ClientsSection, Experiment, Keep,
    LocalSection, ModelSection, OptimizerName, PartitionName, PersonalizeSection, PipelineSection,
    RateSchedule, ServerOptimizerName, ServerSection, TopologyName, UploadSection,
};
pub(crate) use setup::Setup;
pub(crate) use start::{Original, Start};
pub(crate) use write::dotted;

pub use crate::base::error::experiment::{ExperimentError, Location, Problem};
pub use crate::model::{LayerKind, LayerSpec, LossName, Padding};
pub use crate::round::{Attack, AttackKind, Cost, NoisePlace, Privacy};
