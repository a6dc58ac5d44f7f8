//! Pipeline parallelism: a model cut into stages, through which a batch flows in chunks.

mod balance;
mod learner;
mod rank;
mod schedule;
mod timeline;

pub use learner::PipelineLearner;
pub use schedule::{Action, Schedule};
pub use timeline::{RankLoad, Timeline};

pub use crate::base::error::pipeline::{PipelineError, ScheduleKind};
