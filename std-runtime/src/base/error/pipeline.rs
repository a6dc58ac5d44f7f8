//! What can be wrong with a pipeline.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Why a pipeline cannot be laid out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's fields are named in its description")]
pub enum PipelineError {
    /// The `ranks` are none, or more than the `most`.
    #[error("a pipeline has 1 to {most} ranks, not {ranks}")]
    Ranks { ranks: usize, most: usize },
    /// That `kind` of schedule on those `ranks` takes from `least` to `most` chunks, and not that many `chunks`.
    #[error("{kind} on {ranks} ranks takes {least} to {most} chunks, not {chunks}")]
    Chunks { kind: ScheduleKind, ranks: usize, chunks: usize, least: usize, most: usize },
    /// There are fewer `layers` than `stages`.
    #[error("cannot cut {layers} layers into {stages} stages of at least one layer each")]
    Stages { layers: usize, stages: usize },
}

/// A way to interleave the chunks of a batch over the ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ScheduleKind {
    /// A stage a rank. After a warm-up, each alternates one forward and one backward.
    #[serde(rename = "1f1b")]
    OneForwardOneBackward,
    /// Two stages a rank, laid out as a V, with deferred weight work to fill the gaps.
    #[serde(rename = "dualpipev")]
    DualPipeV,
}

impl fmt::Display for ScheduleKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
