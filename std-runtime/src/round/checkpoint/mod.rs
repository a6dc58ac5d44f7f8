//! The files under `checkpoint/`: a manifest that is replaced whole, over client records that are never
//! overwritten while it names them. `docs/checkpoints.md` gives the format.

mod manifest;
mod records;

pub(crate) use manifest::Manifest;
pub(crate) use records::{Place, Record, RecordFiles};

/// The folder's name within a run's.
pub(crate) const FOLDER: &str = "checkpoint";
