//! The runtime's one error, which wraps those of its parts.

pub(crate) mod data;
pub(crate) mod experiment;
pub(crate) mod pipeline;
pub(crate) mod weights;

use std::io;
use std::path::{Path, PathBuf};

use data::DataError;
use experiment::ExperimentError;
use pipeline::PipelineError;
use weights::WeightsError;

use super::{Device, RoundReport, Size};

/// The runtime's result.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something was refused, or failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's fields are named in its description")]
pub enum Error {
    /// The kernel refused.
    #[error(transparent)]
    Kernel(#[from] fedkern::Error),
    /// Samples could not be read, prepared or partitioned.
    #[error(transparent)]
    Data(#[from] DataError),
    /// An experiment could not be read, or has a bad value.
    #[error(transparent)]
    Experiment(#[from] ExperimentError),
    /// Weights could not be read, or do not fit the model.
    #[error(transparent)]
    Weights(#[from] WeightsError),
    /// A pipeline cannot be laid out.
    #[error(transparent)]
    Pipeline(#[from] PipelineError),
    /// The layer of that `name` and `kind` does not fit its `input`, as `misfit` says.
    #[error("layer {name} ({kind}) does not fit its input of shape {input}: {misfit}")]
    Layer { name: String, kind: &'static str, input: fedkern::Shape, misfit: fedkern::Misfit },
    /// The value of `key` cannot work, for that `reason`.
    #[error("`{key}`: {reason}")]
    Setting { key: &'static str, reason: String },
    /// The array `what` has the shape `found`, and not the `expected` one.
    #[error("{what} has the shape {found:?}, but {expected:?} is needed")]
    Shape { what: String, expected: Vec<usize>, found: Vec<usize> },
    /// The file at `path` holds weights, but is no [`SavedModel`](crate::SavedModel), for that `reason`.
    #[error("{} is not a model that fedkern saved: {reason}", path.display())]
    NotAModel { path: PathBuf, reason: String },
    /// The TFLite or ONNX model at `path` cannot be taken, for that `reason`.
    #[error("cannot take the model in {}: {reason}", path.display())]
    Import { path: PathBuf, reason: String },
    /// The folder at `path` holds a run, which is never overwritten.
    #[error("{} already holds a run; choose another folder, or continue it with --resume", path.display())]
    RunExists { path: PathBuf },
    /// The `run` of a sweep, by its folder's name, cannot work, with that `cause`.
    #[error("in the run {run}: {cause}")]
    Sweep { run: String, cause: Box<Error> },
    /// Another run holds the folder at `path` now.
    #[error("{} is in use by another run", path.display())]
    FolderInUse { path: PathBuf },
    /// The run in the folder at `path` cannot go on as this one, for that `reason`.
    #[error("cannot resume from {}: {reason}", path.display())]
    CannotResume { path: PathBuf, reason: String },
    /// The checkpoint's file at `path` is not as it was written, as `reason` says.
    #[error("the checkpoint's file {} is damaged: {reason}", path.display())]
    Damaged { path: PathBuf, reason: String },
    /// The `needed` memory is past the `limit` that `bound` names. `advice` tells what to change.
    #[error("the run needs about {needed} of memory, but {bound} {limit}; {advice}")]
    Memory { needed: Size, bound: &'static str, limit: Size, advice: &'static str },
    /// The checkpoint can grow to `needed`, and the disk of `path` has less `room`.
    #[error("the checkpoint can grow to {needed}, but the disk of {} has room for {room}; choose another folder", path.display())]
    Disk { path: PathBuf, needed: Size, room: Size },
    /// The MPI `rank` failed, for that `reason`.
    #[error("rank {rank} failed: {reason}")]
    Rank { rank: u32, reason: String },
    /// The run was asked to stop. It can resume from the folder at `path`, after `round`.
    #[error("stopped after round {round}; continue with --out {} --resume", path.display())]
    Stopped { round: u32, path: PathBuf },
    /// The file at `path`, in a run's folder, cannot be used, for that `reason`.
    #[error("cannot use {}: {reason}", path.display())]
    RunFile { path: PathBuf, reason: String },
    /// Training diverged in `round`, for that `reason`. The `report` is that round's.
    #[error("training diverged in round {round}: {reason}; try a lower `local.lr`, or set `local.clip`")]
    Diverged { round: u32, reason: String, report: Box<RoundReport> },
    /// The `device` is not there, or failed, for that `reason`.
    #[error("cannot use {device}: {reason}")]
    Device { device: Device, reason: String },
    /// The `action` on the file at `path` failed, with that `cause`.
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    /// A fleet's settings or files are wrong, for that `reason`.
    #[error("{reason}")]
    Fleet { reason: String },
    /// A port, a broker or a coordinator is not there, or refuses, for that `reason`.
    #[error("{reason}")]
    Link { reason: String },
    /// Threads could not be started, for that `reason`.
    #[error("cannot start threads: {reason}")]
    Threads { reason: String },
    /// From a model, an optimiser or an algorithm of the user's own.
    #[error(transparent)]
    Custom(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Wraps an error or a message of your own.
    pub fn custom(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Custom(error.into())
    }

    pub(crate) fn setting(key: &'static str, reason: impl ToString) -> Self {
        Self::Setting { key, reason: reason.to_string() }
    }

    pub(crate) fn run_file(path: &Path, reason: impl ToString) -> Self {
        Self::RunFile { path: path.into(), reason: reason.to_string() }
    }

    pub(crate) fn cannot_resume(path: &Path, reason: impl ToString) -> Self {
        Self::CannotResume { path: path.into(), reason: reason.to_string() }
    }

    pub(crate) fn damaged(path: &Path, reason: impl ToString) -> Self {
        Self::Damaged { path: path.into(), reason: reason.to_string() }
    }

    pub(crate) fn fleet(reason: impl ToString) -> Self {
        Self::Fleet { reason: reason.to_string() }
    }

    pub(crate) fn link(reason: impl ToString) -> Self {
        Self::Link { reason: reason.to_string() }
    }

    pub(crate) fn threads(reason: impl ToString) -> Self {
        // The system gives one error for too many threads, and for no room for a stack.
        super::budget::lack_of_stack().unwrap_or_else(|| Self::Threads { reason: reason.to_string() })
    }

    /// For `map_err`, on the GPU of that number.
    #[cfg(feature = "cuda")]
    pub(crate) fn gpu(ordinal: usize) -> impl Fn(fedkern_cuda::Error) -> Self + Copy {
        move |error| match error {
            fedkern_cuda::Error::Kernel(error) => error.into(),
            fedkern_cuda::Error::Unsupported { .. } => {
                Self::setting("device", format!("{error}; use the CPU"))
            }
            _ => Self::Device { device: Device::Cuda(ordinal), reason: error.to_string() },
        }
    }

    #[cfg(not(feature = "cuda"))]
    pub(crate) fn without_cuda(ordinal: usize) -> Self {
        Self::Device { device: Device::Cuda(ordinal), reason: "this build lacks the `cuda` feature".into() }
    }

    /// For `map_err`.
    pub(crate) fn file<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| Self::File { action, path: path.into(), cause: cause.into() }
    }

    /// For `map_err`, on reading a file that a checkpoint counts on.
    pub(crate) fn saved_file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| match cause.kind() {
            io::ErrorKind::NotFound => Self::damaged(path, "it is missing"),
            _ => Self::file("read", path)(cause),
        }
    }

    pub(crate) fn check_shape(what: impl ToString, expected: &[usize], found: &[usize]) -> Result<()> {
        if expected == found {
            return Ok(());
        }
        Err(Self::Shape { what: what.to_string(), expected: expected.into(), found: found.into() })
    }
}
