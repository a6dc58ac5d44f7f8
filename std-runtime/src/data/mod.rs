//! Samples from files or ndarray arrays, made ready for training.
//!
//! Loading takes two steps, because what a label means depends on the model's outputs, and those
//! depend on a sample's shape: [`read`] (or [`Raw::new`], for arrays), then [`Raw::prepare`].
//!
//! ```
//! use fedkern_runtime::data::{self, Source, Task};
//!
//! let raw = data::read(&Source::new("builtin:digits"))?;
//! assert_eq!(raw.shape(), [1, 8, 8]);
//!
//! let data = raw.prepare(Task::Classes { outputs: 10 }, 0)?;
//! assert_eq!(data.train.len(), 1438);
//! assert_eq!(data.test.map(|test| test.len()), Some(359));
//! # Ok::<(), data::DataError>(())
//! ```

mod categories;
mod dataset;
mod demands;
mod described;
mod doubts;
mod features;
mod files;
mod findings;
mod formats;
mod gaps;
mod hold_out;
mod join;
mod labels;
mod load;
mod memory;
mod one_hot;
pub mod partition;
mod prepare;
mod reading;
mod samples;
mod scaling;
mod set;
mod source;
mod spelling;
mod windows;

pub(crate) use categories::are_same_names;
pub use dataset::Dataset;
pub(crate) use demands::{Demands, are_other_columns};
pub use features::{Element, Features};
pub(crate) use features::{fits_model, is_same_layout};
pub(crate) use files::shown as shown_files;
pub use formats::read_matrix;
pub(crate) use formats::{Dialect, decode_text};
pub use labels::Task;
pub use load::{Raw, read, read_features};
pub(crate) use load::{Unlabelled, read_for};
pub use prepare::Data;
pub(crate) use prepare::Dealing;
pub(crate) use reading::Reading;
pub use scaling::Scaling;
pub use source::{BadRows, Categorical, Column, HoldOut, Missing, Normalize, Source, Target};

type Result<T> = std::result::Result<T, DataError>;

pub use crate::base::error::data::DataError;
